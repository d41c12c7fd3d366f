"""A fitted analysis of many causes, which answers at any strength and for any nulls."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.analyses.many_causes.page import describe
from deconfounder.analyses.many_causes.regions import Regions
from deconfounder.analyses.shared.bounds import contrast_weights, positions
from deconfounder.core.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.core.evidence import Evidence
from deconfounder.core.sparse_effects import sample_confounding
from deconfounder.data.arguments import number
from deconfounder.errors import InputError
from deconfounder.present.parts import Page
from deconfounder.present.progress import announce
from deconfounder.results import Result


@dataclass(frozen=True, kw_only=True, eq=False)
class CausesFit:
    index: pd.Index
    evidence: Evidence
    naive_se: Floats
    spread: Floats  # each cause's residual sd
    # The units in which effects are thought alike. On the scale of `spread`, causes with large
    # loadings would seem to have large effects, which is the pattern that reads as confounding.
    own_scale: Floats
    residual_sd: float  # of the outcome
    unique_share: Floats  # of each cause's variance, that the other causes cannot predict
    count: float  # the number of independent rows that the data are worth
    unidentified: Bools
    page: Page  # the parts that no assumption changes

    r2: float = 1.0
    r2_causes: float | None = None
    nulls: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    level: float = 0.95
    confounding: Floats | None = None  # (draws, rank): the posterior of w
    estimate: Floats | None = None  # the posterior mean of the effects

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
            r2=self.r2 if r2 is None else number("r2", r2, 0, 1, "[]"),
            r2_causes=self.r2_causes if r2_causes is None else self._checked_limit(r2_causes),
            nulls=self.nulls
            if null_causes is None
            else positions(null_causes, list(self.index), "cause"),
            level=self.level if level is None else number("level", level, 0, 1, "()"),
        )
        confounding, estimate = fit._sample_confounding()
        fit = replace(fit, confounding=confounding, estimate=estimate / fit.own_scale)
        return Result(page=describe(fit), rank=fit.evidence.rank, fit=fit)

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

    def _sample_confounding(self) -> tuple[Floats, Floats]:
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
        limit = Regions(self, evidence).limit
        return sample_confounding(
            naive, loadings, variance, null, limit, evidence.n_draws, evidence.seed
        )

    def bounding_evidence(self) -> Evidence:
        """With the bias that ``r2_causes`` allows where the factor model is not identified."""
        evidence = self.evidence
        if self.r2_causes is None:
            return evidence
        whole = (self.residual_sd / self.spread) ** 2 * (
            1 / (1 - self.r2_causes) - 1 / self.unique_share
        )
        rest = np.sqrt(np.maximum(whole - squared_norms(evidence.loadings), 0))
        return replace(
            evidence,
            remainder=np.where(self.unidentified, rest, evidence.remainder),
            exposed=evidence.exposed | self.unidentified,
        )

    def contrast(self, weights: Any) -> pd.DataFrame:
        assert self.estimate is not None
        matrix, names = contrast_weights(weights, list(self.index), "cause")
        evidence = self.bounding_evidence()
        rows = len(self.index) + np.arange(len(matrix))
        naive = evidence.with_contrasts(matrix)
        matrix[:, self.nulls] = 0
        unbounded = np.append(self.unidentified, matrix[:, self.unidentified].any(axis=1))
        regions = Regions(self, evidence.with_contrasts(matrix), unbounded)
        frame = regions.effects(rows, matrix @ self.estimate).set_axis(names)
        frame.insert(0, "naive", naive.naive[rows])
        frame.insert(1, "naive_se", naive.se[rows])
        return frame
