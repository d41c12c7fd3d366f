"""The association tests of one trait, by each method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import ndtri_exp

from deconfounder.genetics.joint import debiased, fit_jointly
from deconfounder.genetics.loco import is_linked, whole_genome
from deconfounder.genetics.mixed import MixedModel
from deconfounder.genetics.p_values import saddlepoint_log_p, student_log_p
from deconfounder.genetics.regression import Adjusted, NullLogistic, Tests
from deconfounder.genetics.shrinkage import shrink
from deconfounder.genetics.study_sample import StudySample
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.glm import fit_glm

# Beyond this kurtosis, or this share of the degrees of freedom, a joint fit explains single people
# by their rare variants, and its residual says too little about the noise.
_MOST_KURTOSIS, _MOST_DF = 9, 0.4


@dataclass(frozen=True)
class Procedure:
    """How a trait was tested. ``marginal`` is a linear regression where a joint fit was unsafe."""

    name: Literal["linear", "logistic", "marginal", "joint", "mixed", "ridge"]
    loco: bool = False
    spread: float = 0.0  # of a mixed model's information about its approximation


@dataclass(frozen=True, eq=False)
class Association:
    tests: Tests
    procedure: Procedure
    residual: Floats  # that the tests multiply each variant with
    shrunk: Floats | None = None  # if not from the tests, one at a time
    # For the published method, the tests of a valid one, which the bounds go round.
    valid: Tests | None = None
    heritability: tuple[float, float] = (np.nan, np.nan)

    @property
    def posterior_mean(self) -> Floats:
        return shrink(self.tests.estimate, self.tests.se) if self.shrunk is None else self.shrunk


def _carried_over(tests: Tests, plain: Tests, exact: Tests, slope: Floats | float = 1.0) -> Tests:
    """``exact``, changed as much as ``tests`` differ from ``plain``."""
    estimate = exact.estimate + (tests.estimate - plain.estimate) * slope
    return replace(tests, estimate=estimate, se=exact.se * tests.se / plain.se)


def _modelled_variance(basis: Floats, components: Floats, residual: Floats) -> Floats:
    """Each person's variance relative to the mean, from their covariates and ancestry.

    Only through those can it be related to a variant that has no effect. Each person's own
    squared residual would instead cap the statistic of a rare variant at the root of its carriers.
    """
    leading = components[:, :3] * np.sqrt(len(basis))
    first, second = np.triu_indices(leading.shape[1])
    curves = np.minimum(np.abs(products := leading[:, first] * leading[:, second]), 9)
    design = np.hstack([basis * np.sqrt(len(basis)), curves * np.sign(products)])
    fit = fit_glm(design, residual**2 / np.mean(residual**2), "log", ridge=10.0)
    return fit.curvature / fit.curvature.mean()


def _calibrated(adjusted: Adjusted, tests: Tests, residual: Floats, relative: Floats) -> Tests:
    """Tests from a linear fit, made to hold where the residuals are unequal, skewed or binary.

    ``relative`` is each variant's residual variance, as a multiple of the mean.
    """
    se = tests.se * np.sqrt(relative)
    t = tests.estimate / se
    log_p, score = student_log_p(t, tests.df), t * np.sqrt((tests.df + 1) / (tests.df + t**2))
    skewed, tails = saddlepoint_log_p(residual, relative * adjusted.squares / adjusted.df, score)
    log_p[skewed] = tails
    # The interval agrees with the test.
    se[skewed] = np.abs(tests.estimate[skewed] / ndtri_exp(np.minimum(tails, -0.1) - np.log(2)))
    return replace(tests, se=se, log_p=log_p, corrected=int(skewed.sum()))


class Scanner:
    """Holds what the traits of one group of people share."""

    def __init__(self, sample: StudySample, adjusted: Adjusted, loco: bool):
        self.sample, self.adjusted, self.loco = sample, adjusted, loco
        self.whole = whole_genome(len(adjusted.kept))

    @cached_property
    def _mixed(self) -> MixedModel:
        return MixedModel(self.adjusted, self.sample.common, self.sample.options.seed)

    @cached_property
    def _regressions(self) -> list[Tests]:
        return self.adjusted.least_squares()

    @cached_property
    def _is_linked(self) -> bool:
        return is_linked(self.adjusted)

    def scan(self, method: str, at: int, null: NullLogistic | None) -> Association:
        """Of column ``at`` of the adjusted traits. For a binary one, that is the cases less their
        chances under ``null``."""
        adjusted, is_related = self.adjusted, self.sample.kinship.matters
        trait = adjusted.project(adjusted.traits[:, at])
        if null is not None and (method == "pca" or (method == "auto" and not is_related)):
            return Association(adjusted.logistic(null), Procedure("logistic"), trait)
        exact = self._regressions[at]
        if method == "pca":
            return Association(exact, Procedure("linear"), trait)
        steps = {"auto": self._automatic, "lmm": self._mixed_model, "published": self._published}
        found = steps[method](at, trait, null is not None)
        # Those fits put a variant's mean in place of a missing call, which can pass for an effect
        # where calls fail more often in one population's cases.
        filled = adjusted.with_filled_calls(at)
        tests = _carried_over(found.valid or found.tests, filled, exact).retested()
        slope: Floats | float = 1.0
        if null is not None:
            weights = null.fit.curvature
            slope = adjusted.squares / adjusted.weighted_squares(weights)
            tested = _calibrated(adjusted, tests, found.residual, 1 / slope / weights.mean())
            tests = replace(
                _carried_over(tests, exact, adjusted.logistic(null), slope),
                log_p=tested.log_p,
                corrected=tested.corrected,
            )
        elif method == "auto":
            components = self.sample.structure.components
            weights = _modelled_variance(adjusted.basis, components, found.residual)
            relative = adjusted.weighted_squares(weights) / adjusted.squares
            tests = _calibrated(adjusted, tests, found.residual, relative)
        if found.valid is None:
            return replace(found, tests=tests)
        ridge = replace(tests, estimate=found.tests.estimate * slope, se=found.tests.se * slope)
        return replace(found, tests=ridge, shrunk=ridge.estimate, valid=tests)

    def _mixed_model(self, at: int, trait: Floats, is_binary: bool) -> Association:
        spectrum = self._mixed.spectrum(trait)
        heritability = spectrum.heritability(ratio := spectrum.best_ratio())
        if heritability[0] > 0.99 and not is_binary:
            self.sample.refuse_duplicates(self.adjusted.traits[:, at])
        fit = self._mixed.fit(trait, ratio, self.sample.segments if self.loco else self.whole)
        procedure = Procedure("mixed", self.loco, fit.spread)
        return Association(fit.tests, procedure, fit.residual, heritability=heritability)

    def _automatic(self, at: int, trait: Floats, is_binary: bool) -> Association:
        adjusted = self.adjusted
        is_regular = not is_binary and np.mean(trait**4) < _MOST_KURTOSIS * np.mean(trait**2) ** 2
        joint = fit_jointly(adjusted, trait) if is_regular else None
        if joint and joint.df.sum() > _MOST_DF * adjusted.df:
            joint = None
        shrunk = np.where(adjusted.tested, joint.effects, np.nan) if joint else None
        if self.sample.kinship.matters:
            return replace(self._mixed_model(at, trait, is_binary), shrunk=shrunk)
        if joint is None:
            return Association(adjusted.with_filled_calls(at), Procedure("marginal"), trait)
        segments = self.sample.segments if self.loco and self._is_linked else None
        tests, residual = debiased(adjusted, trait, joint, segments)
        return Association(tests, Procedure("joint", segments is not None), residual, shrunk)

    def _published(self, at: int, trait: Floats, is_binary: bool) -> Association:
        """Ridge regression on all adjusted variants is the mixed model's prediction of them."""
        model = MixedModel(self.adjusted, self.adjusted.tested, self.sample.options.seed)
        ratio = model.spectrum(trait).best_ratio(by_prediction=True)
        fit, prior = model.fit(trait, ratio, self.whole), ratio * model.weight
        se = np.sqrt(fit.noise * prior * np.maximum(1 - prior * fit.information, 1e-6))
        tests = replace(fit.tests, estimate=prior * fit.score, se=se)
        return Association(tests, Procedure("ridge"), fit.residual, valid=fit.tests)
