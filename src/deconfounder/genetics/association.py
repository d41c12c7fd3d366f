"""One trait's scan by each method."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deconfounder.genetics.calibration import calibrated, modelled_variance
from deconfounder.genetics.joint import debiased, fit_jointly
from deconfounder.genetics.loco import is_linked, whole_genome
from deconfounder.genetics.mixed import MixedModel
from deconfounder.genetics.regression import Adjusted, NullLogistic, Tests
from deconfounder.genetics.shrinkage import shrink
from deconfounder.genetics.study_sample import Population
from deconfounder.numerics.arrays import Floats
from deconfounder.wording import percent

# Beyond this kurtosis, or this share of the degrees of freedom, a joint fit explains single people
# by their rare variants, and its residual says too little about the noise.
_MOST_KURTOSIS, _MOST_FREEDOM = 9, 0.4


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    tests: Tests
    how: str
    residual: Floats  # that the tests multiply each variant with
    shrunk: Floats | None = None  # if not from the tests, one at a time
    # For the published method, the tests of a valid one, which the bounds go round.
    valid: Tests | None = None
    heritability: tuple[float, float] = (np.nan, np.nan)

    @property
    def best_guess(self) -> Floats:
        return shrink(self.tests.estimate, self.tests.se) if self.shrunk is None else self.shrunk


def _carried_over(tests: Tests, plain: Tests, exact: Tests, slope: Floats | float = 1.0) -> Tests:
    """``exact``, changed as much as ``tests`` differ from ``plain``."""
    estimate = exact.estimate + (tests.estimate - plain.estimate) * slope
    return replace(tests, estimate=estimate, se=exact.se * tests.se / plain.se)


class Scanner:
    """Holds what the traits of one group of people share."""

    def __init__(self, population: Population, adjusted: Adjusted, loco: bool):
        self.population, self.adjusted, self.loco = population, adjusted, loco
        self.whole = whole_genome(len(adjusted.kept))
        is_mapped = population.segments.are_chromosomes
        self.others = "other chromosomes" if is_mapped else "distant parts of the genome"

    @cached_property
    def _mixed(self) -> MixedModel:
        return MixedModel(self.adjusted, self.population.common, self.population.options.seed)

    @cached_property
    def _regressions(self) -> list[Tests]:
        return self.adjusted.least_squares()

    @cached_property
    def _is_linked(self) -> bool:
        return is_linked(self.adjusted)

    def scan(self, method: str, at: int, null: NullLogistic | None) -> Outcome:
        """Of column ``at`` of the adjusted traits. For a binary one, that is the cases less their
        chances under ``null``."""
        adjusted, is_related = self.adjusted, self.population.kinship.matters
        trait = adjusted.project(adjusted.traits[:, at])
        if null is not None and (method == "pca" or (method == "auto" and not is_related)):
            how = "a logistic regression for each variant"
            return Outcome(tests=adjusted.logistic(null), how=how, residual=trait)
        exact = self._regressions[at]
        if method == "pca":
            return Outcome(tests=exact, how="a linear regression for each variant", residual=trait)
        steps = {"auto": self._automatic, "lmm": self._mixed_model, "published": self._published}
        outcome = steps[method](at, trait, null is not None)
        # Those fits put a variant's mean in place of a missing call, which can pass for an effect
        # where calls fail more often in one population's cases.
        filled = adjusted.with_filled_calls(at)
        tests = _carried_over(outcome.valid or outcome.tests, filled, exact).retested()
        slope: Floats | float = 1.0
        if null is not None:
            weights = null.fit.curvature
            slope = adjusted.squares / adjusted.weighted_squares(weights)
            tested = calibrated(adjusted, tests, outcome.residual, 1 / slope / weights.mean())
            tests = replace(
                _carried_over(tests, exact, adjusted.logistic(null), slope),
                log_p=tested.log_p,
                corrected=tested.corrected,
            )
        elif method == "auto":
            components = self.population.structure.components
            weights = modelled_variance(adjusted.basis, components, outcome.residual)
            relative = adjusted.weighted_squares(weights) / adjusted.squares
            tests = calibrated(adjusted, tests, outcome.residual, relative)
        if outcome.valid is None:
            return replace(outcome, tests=tests)
        ridge = replace(tests, estimate=outcome.tests.estimate * slope, se=outcome.tests.se * slope)
        return replace(outcome, tests=ridge, shrunk=ridge.estimate, valid=tests)

    def _mixed_model(self, at: int, trait: Floats, is_binary: bool) -> Outcome:
        spectrum = self._mixed.spectrum(trait)
        heritability = spectrum.heritability(ratio := spectrum.best_ratio())
        if heritability[0] > 0.99 and not is_binary:
            self.population.refuse_duplicates(self.adjusted.traits[:, at])
        fit = self._mixed.fit(trait, ratio, self.population.segments if self.loco else self.whole)
        how = f"a mixed model with kinship from {self.others if self.loco else 'all variants'}"
        if fit.spread:
            how += f" (each variant's information is approximate, to about {percent(fit.spread)})"
        return Outcome(tests=fit.tests, how=how, residual=fit.residual, heritability=heritability)

    def _automatic(self, at: int, trait: Floats, is_binary: bool) -> Outcome:
        adjusted = self.adjusted
        is_regular = not is_binary and np.mean(trait**4) < _MOST_KURTOSIS * np.mean(trait**2) ** 2
        joint = fit_jointly(adjusted, trait) if is_regular else None
        if joint and joint.freedom.sum() > _MOST_FREEDOM * adjusted.df:
            joint = None
        shrunk = np.where(adjusted.tested, joint.effects, np.nan) if joint else None
        if self.population.kinship.matters:
            return replace(self._mixed_model(at, trait, is_binary), shrunk=shrunk)
        if joint is None:
            how = "a regression for each variant, as a joint fit would follow single people"
            return Outcome(tests=adjusted.with_filled_calls(at), how=how, residual=trait)
        segments = self.population.segments if self.loco and self._is_linked else None
        tests, residual = debiased(adjusted, trait, joint, segments)
        fitted = self.others if segments else "all the others"
        how = f"a test of each variant beside a joint fit of {fitted}"
        return Outcome(tests=tests, shrunk=shrunk, how=how, residual=residual)

    def _published(self, at: int, trait: Floats, is_binary: bool) -> Outcome:
        """Ridge regression on all adjusted variants is the mixed model's prediction of them."""
        model = MixedModel(self.adjusted, self.adjusted.tested, self.population.options.seed)
        ratio = model.spectrum(trait).best_ratio(by_prediction=True)
        fit, prior = model.fit(trait, ratio, self.whole), ratio * model.weight
        se = np.sqrt(fit.noise * prior * np.maximum(1 - prior * fit.information, 1e-6))
        how = "ridge regression on the variants less their reconstruction (thesis equation 3.18)"
        tests = replace(fit.tests, estimate=prior * fit.score, se=se)
        return Outcome(tests=tests, how=how, valid=fit.tests, residual=fit.residual)
