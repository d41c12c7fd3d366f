"""A fitted analysis of many causes, which answers at any strength and for any nulls."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.analyses.many_causes.page import describe
from deconfounder.analyses.many_causes.queries import (
    SAME_SUBSTITUTE,
    Population,
    read_settings,
    read_unit,
)
from deconfounder.analyses.many_causes.regions import Regions
from deconfounder.analyses.shared.bounds import contrast_weights, positions
from deconfounder.core.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.core.bias.evidence import Evidence
from deconfounder.core.bias.sparse_effects import Posterior, sample_confounding
from deconfounder.data.arguments import number
from deconfounder.errors import InputError
from deconfounder.outcomes.curvature import Curvature
from deconfounder.present.parts import Page
from deconfounder.present.progress import announce
from deconfounder.results import Result


@dataclass(frozen=True, kw_only=True, eq=False)
class Alternative:
    """Estimates by another method than the default. The bounds are the same."""

    estimate: Floats
    draws: Floats  # (sets, draws, causes): an interval spans that of each set
    premise: str
    unsure: Bools | None = None  # the causes on which the method is silent, if it uses the nulls


@dataclass(frozen=True, kw_only=True, eq=False)
class CausesFit:
    index: pd.Index
    rank: int
    evidence: Evidence
    bounding: Floats | None  # draws of L for the bounds, where they must cover more
    naive_se: Floats
    spread: Floats  # each cause's residual sd
    # The units in which effects are thought alike. On the scale of `spread`, causes with large
    # loadings would seem to have large effects, which is the pattern that reads as confounding.
    own_scale: Floats
    residual_sd: float  # of the outcome
    unique_share: Floats  # of each cause's variance, that the other causes cannot predict
    count: float  # the number of independent rows that the data are worth
    unidentified: Bools
    noise_limit: float  # on r2, from what is known of the outcome's noise
    curvature: Curvature | None
    alternative: Alternative | None
    population: Population
    page: Page  # the parts that no assumption changes

    r2: float = 1.0
    r2_causes: float | None = None
    nulls: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    level: float = 0.95
    confounding: Floats | None = None  # (draws, rank): the posterior of w
    estimate: Floats | None = None

    def assuming(
        self,
        *,
        r2: float | None = None,
        r2_causes: float | None = None,
        null_causes: Any = None,
        level: float | None = None,
    ) -> Result:
        fit = replace(
            self,
            r2=min(self.r2 if r2 is None else number("r2", r2, 0, 1, "[]"), self.noise_limit),
            r2_causes=self.r2_causes if r2_causes is None else self._checked_limit(r2_causes),
            nulls=self.nulls
            if null_causes is None
            else positions(null_causes, list(self.index), "cause"),
            level=self.level if level is None else number("level", level, 0, 1, "()"),
        )
        is_by_proxies = self.alternative is not None and self.alternative.unsure is not None
        if is_by_proxies and self.estimate is not None and set(fit.nulls) != set(self.nulls):
            raise InputError("The proxies method needs the rows to use other nulls. Run it again.")
        posterior, naive = fit._sample_confounding(), self.evidence.naive
        # Where the data say little, the mean follows the prior, which expects strong confounding.
        # So the estimate leaves the naive one only as far as the bias stands out from its error.
        estimate = naive + posterior.clarity * (posterior.effects / fit.own_scale - naive)
        fit = replace(fit, confounding=posterior.w, estimate=estimate)
        return Result(page=describe(fit), rank=fit.rank, fit=fit)

    def _checked_limit(self, r2_causes: float) -> float:
        limit = number("r2_causes", r2_causes, 0, 1)
        # Two causes need this much each; with more, the others' share of a cause is a floor.
        shared = np.maximum(1 - self.unique_share, 0) ** (0.5 if len(self.index) == 2 else 1)
        needed = np.where(self.unidentified, shared, 0)
        if needed.max() > limit + 2 / np.sqrt(self.count):
            raise InputError(
                f"`r2_causes` is {limit:g}, but confounders must explain at least "
                f"{needed.max():.2g} of {self.index[needed.argmax()]!r} to account for its "
                "correlation with the other causes."
            )
        return limit

    def _sample_confounding(self) -> Posterior:
        announce("Averaging over the confounding")
        evidence, spread = self.evidence, self.own_scale
        naive, draws = evidence.naive * spread, evidence.loadings * spread[:, None]
        loadings = draws.mean(axis=0)
        # The part of the naive errors that lies along L is taken for confounding. What is left is
        # independent between causes, and a little larger than the standard error.
        variance = (evidence.se * spread) ** 2 + squared_norms(loadings) / self.count
        pilot = np.linalg.lstsq(loadings, naive)[0]
        pilot *= min(1, np.sqrt(self.r2) / (np.linalg.norm(pilot) + 1e-300))
        variance += (draws @ pilot).var(axis=0)
        null = np.isin(np.arange(len(naive)), self.nulls)
        limit = Regions(self).limit
        known = None if self.curvature is None else (self.curvature.observed, self.curvature.design)
        return sample_confounding(
            naive, loadings, variance, null, limit, evidence.n_draws, evidence.seed, known
        )

    def bounding_evidence(self) -> Evidence:
        """With the bias that ``r2_causes`` allows where the factor model is not identified."""
        evidence = self.evidence
        if self.bounding is not None:
            evidence = replace(
                evidence, loadings=self.bounding, remainder=np.zeros(self.bounding.shape[:2])
            )
        if self.r2_causes is None:
            return evidence
        whole = (self.residual_sd / self.spread) ** 2 * (
            1 / (1 - self.r2_causes) - 1 / self.unique_share
        )
        # Less noise in a cause adds to `L L'` on the diagonal only, which is a private loading.
        rest = np.sqrt(np.maximum(whole - squared_norms(evidence.loadings), 0))
        return replace(
            evidence,
            remainder=np.where(self.unidentified, rest, evidence.remainder),
            exposed=evidence.exposed | self.unidentified,
        )

    def _combined(
        self, matrix: Floats, names: pd.Index, offset_se: Floats | None = None
    ) -> pd.DataFrame:
        """Weighted sums of the effects, each plus an independent error of sd ``offset_se``."""
        assert self.estimate is not None
        rows = len(self.index) + np.arange(len(matrix))
        naive = self.evidence.with_contrasts(matrix, offset_se)
        free = matrix * ~np.isin(np.arange(len(self.index)), self.nulls)
        regions = Regions(self, free, offset_se)
        frame = regions.effects(rows, free @ self.estimate).set_axis(names)
        frame.insert(0, "naive", naive.naive[rows])
        frame.insert(1, "naive_se", naive.se[rows])
        return self.with_alternative(frame, matrix, offset_se)

    def with_alternative(
        self, frame: pd.DataFrame, matrix: Floats | None = None, offset_se: Floats | None = None
    ) -> pd.DataFrame:
        """The frame with another method's estimates, if one was asked for."""
        if self.alternative is None:
            return frame
        estimate, draws, tail = (
            self.alternative.estimate,
            self.alternative.draws,
            (1 - self.level) / 2,
        )
        if matrix is not None:
            estimate, draws = matrix @ estimate, draws @ matrix.T
        if offset_se is not None:
            draws = (
                draws + np.random.default_rng(0).standard_normal((draws.shape[1], 1)) * offset_se
            )
        low, high = np.quantile(draws, [tail, 1 - tail], axis=1)
        own = np.array([estimate, low.min(axis=0), high.max(axis=0)])
        if (unsure := self.alternative.unsure) is not None:
            rows = unsure if matrix is None else matrix[:, unsure].any(axis=1)
            own = np.where(rows, frame[["estimate", "bound_low", "bound_high"]].T, own)
        return frame.assign(estimate=own[0], low=own[1], high=own[2]).drop(columns="unshrunk")

    def contrast(self, weights: Any) -> pd.DataFrame:
        return self._combined(*contrast_weights(weights, list(self.index), "cause"))

    def average_outcome(self, setting: Any) -> pd.DataFrame:
        population = self.population
        if population.separating:
            raise InputError(
                f"{population.outcome!r} never varies at some level of {population.separating}, so "
                "its average on the link scale is infinite. Merge that level with another, or "
                "leave out its rows. The effects and `contrast` still hold."
            )
        values, names = read_settings(setting, self.index)
        is_set = ~np.isnan(values)
        offset_se = np.where(is_set.all(axis=1), population.residual_se, population.mean_outcome_se)
        moves = np.nan_to_num(values - population.means)
        if population.unseen is not None:
            moves = moves - population.unseen
        frame = _shifted(self._combined(moves, names, offset_se), population.mean_outcome)
        return frame.assign(
            overlap=np.where(is_set, population.noise, 1).min(axis=1),
            extrapolates=population.is_outside(values),
        )

    def counterfactual(self, unit: Any, setting: Any) -> pd.DataFrame:
        population = self.population
        if not population.is_real:
            raise InputError(
                "One unit's outcome can be moved only for the gaussian family. Use `contrast` for "
                "the change on the link scale."
            )
        before, outcome = read_unit(unit, self.index, population.outcome)
        values, names = read_settings(setting, self.index)
        after = np.where(np.isnan(values), before, values)
        moves = (after - before) @ self.evidence.loadings.mean(axis=0)
        shift = population.substitute_shift(
            before, after, np.sqrt(squared_norms(moves)) / self.residual_sd
        )
        is_known = ~(after != before)[:, self.unidentified].any(axis=1)
        return _shifted(self._combined(after - before, names), outcome).assign(
            substitute_shift=shift,
            same_substitute=(shift < SAME_SUBSTITUTE) & is_known,
            extrapolates=population.is_outside(after),
        )


def _shifted(frame: pd.DataFrame, offset: float) -> pd.DataFrame:
    return frame + offset * (frame.columns != "naive_se")
