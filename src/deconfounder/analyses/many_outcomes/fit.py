"""A fitted analysis of many outcomes, which answers at any strength and for any nulls."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.analyses.many_outcomes.page import describe
from deconfounder.analyses.many_outcomes.regions import Regions
from deconfounder.analyses.shared.bounds import contrast_weights, positions
from deconfounder.analyses.shared.strength import Scale, Strength
from deconfounder.core.arrays import Floats, Ints, squared_norms
from deconfounder.core.bias.evidence import Evidence
from deconfounder.data.arguments import number
from deconfounder.present.parts import Page
from deconfounder.results import Result


@dataclass(frozen=True, kw_only=True, eq=False)
class OutcomesFit:
    index: pd.Index
    rank: int
    by_rank: dict[int, Evidence]
    naive_se: Floats
    whole_loading: Floats  # |L| if the whole residual is confounding
    spread: Floats  # each outcome's standard deviation
    scale: Scale
    page: Page  # the parts that no assumption changes

    strength: Strength
    level: float
    nulls: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    whole_residual: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    # Contrasts need all of the correlation, and not only the factors' part. These are roots of
    # that of the residuals, if they have no gaps, and of the errors, if it may be another.
    residual_root: Floats | None = None
    score_root: Floats | None = None

    def evidence(self, rank: int) -> Evidence:
        evidence = self.by_rank[rank]
        exposed = evidence.exposed.copy()
        exposed[self.whole_residual] = True
        return replace(evidence, exposed=exposed)

    def regions(self, evidence: Evidence) -> Regions:
        return Regions(evidence, self.nulls, self.strength, self.level)

    def assuming(
        self,
        *,
        r2: float | None = None,
        odds: float | None = None,
        benchmark: Any = None,
        multiple: float | None = None,
        null_outcomes: Any = None,
        whole_residual: Any = None,
        level: float | None = None,
    ) -> Result:
        def outcomes(given: Any, current: Ints) -> Ints:
            return current if given is None else positions(given, list(self.index), "outcome")

        fit = replace(
            self,
            strength=self.scale.resolve(r2, odds, benchmark, multiple, self.strength),
            nulls=outcomes(null_outcomes, self.nulls),
            whole_residual=outcomes(whole_residual, self.whole_residual),
            level=self.level if level is None else number("level", level, 0, 1, "()"),
        )
        return Result(page=describe(fit), rank=fit.rank, fit=fit)

    def _with_contrasts(self, weights: Floats) -> Evidence:
        evidence = self.evidence(self.rank)
        # One confounder may be behind several remainders, so they add up in full.
        remainder = (evidence.remainder * evidence.exposed) @ np.abs(weights).T
        if self.residual_root is not None:
            # They cannot exceed what the factors leave of the contrast's own residual.
            whole = squared_norms((weights * self.whole_loading) @ self.residual_root.T)
            left = np.maximum(whole - squared_norms(weights @ evidence.loadings).mean(axis=0), 0)
            added = (remainder**2).mean(axis=0)
            over = (added > left) & (np.count_nonzero(weights * evidence.exposed, axis=1) > 1)
            remainder[:, over] *= np.sqrt(left[over] / added[over])
        root = self.residual_root if self.score_root is None else self.score_root
        return evidence.with_contrasts(weights, whole_root=root, remainder=remainder)

    def contrast(self, weights: Any) -> pd.DataFrame:
        matrix, names = contrast_weights(weights, list(self.index), "outcome")
        rows = len(self.index) + np.arange(len(matrix))
        naive = self._with_contrasts(matrix)
        # A null outcome's effect is zero, so it adds nothing to a contrast.
        matrix[:, self.nulls] = 0
        regions = self.regions(self._with_contrasts(matrix))
        frame = regions.effects(rows).set_axis(names)
        frame.insert(0, "naive", naive.naive[rows])
        frame.insert(1, "naive_se", naive.se[rows])
        shares = regions.robustness(rows).set_axis(names).add_prefix("rv_factor")
        return pd.concat([frame, shares], axis=1)
