"""Estimates, bounds and robustness values from the evidence, under one set of assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from deconfounder.analyses.shared.bounds import (
    COLUMNS,
    nest,
    nulls_disagree,
    spanning,
    zero_at_nulls,
)
from deconfounder.core.arrays import Floats, Ints
from deconfounder.core.bias import geometry
from deconfounder.core.bias.geometry import Draws, LeastConfounding

if TYPE_CHECKING:
    from deconfounder.analyses.many_causes.fit import CausesFit


class Regions:
    """``|w|²`` is the confounders' share of the outcome's residual variance, so at most 1."""

    def __init__(
        self, fit: CausesFit, contrasts: Floats | None = None, offset_se: Floats | None = None
    ):
        """Any ``contrasts`` follow the causes as further rows."""
        self.fit, unidentified = fit, fit.unidentified
        self.estimating, evidence = fit.evidence, fit.bounding_evidence()
        if contrasts is not None:
            self.estimating, evidence = (
                each.with_contrasts(contrasts, offset_se) for each in (self.estimating, evidence)
            )
            unidentified = np.append(unidentified, contrasts[:, unidentified].any(axis=1))
        self.evidence = evidence
        self.unbounded = unidentified & (fit.r2_causes is None)
        # A null whose own loading is unknown cannot say how large w is.
        self.least = evidence.least_confounding(fit.nulls[~self.unbounded[fit.nulls]])
        self.unconstrained = evidence.least_confounding(fit.nulls[:0])
        spent = self.least.spent
        self.refuted, self.rejected = geometry.refutes(spent, fit.r2), geometry.refutes(spent, 1)
        self.is_distrusted = self.rejected or nulls_disagree(self.least)
        self.limit = min(float(np.median(spent)) + fit.r2, 1.0) if self.refuted else fit.r2

    def _free(self, r2: float) -> Floats:
        spent = self.least.spent
        return np.minimum(geometry.free_radius(spent, r2, on_top=False), np.maximum(1 - spent, 0))

    def _bounds(self, least: LeastConfounding, frees: list[Floats], rows: Ints) -> Floats:
        ends = self.evidence.bounds(least, frees, self.fit.level, rows)
        for step, free in zip(ends, frees, strict=True):
            step[:, self.unbounded[rows] & bool(np.any(free))] = [[-np.inf], [np.inf]]
        return ends

    def curve(self, rows: Ints, steps: Floats, with_nulls: bool = True) -> Floats:
        """(steps, 2, rows): the bounds at each strength, and NaN where the nulls refute it."""
        if not with_nulls:
            return self._bounds(self.unconstrained, list(steps), rows)
        ends = self._bounds(self.least, [self._free(r2) for r2 in steps], rows)
        if self.is_distrusted:
            return zero_at_nulls(
                spanning(ends, self.curve(rows, steps, with_nulls=False)), rows, self.fit.nulls
            )
        ends = zero_at_nulls(ends, rows, self.fit.nulls)
        ends[[geometry.refutes(self.least.spent, r2) for r2 in steps]] = np.nan
        return ends

    def effects(self, rows: Ints, estimate: Floats | None) -> pd.DataFrame:
        evidence, w, tail = self.estimating, self.fit.confounding, (1 - self.fit.level) / 2
        assert w is not None and estimate is not None

        def interval(draws: Draws) -> Floats:
            adjusted = draws.naive - (draws.loadings @ w[..., None])[..., 0]
            return geometry.quantile(adjusted, np.array([tail, 1 - tail]))

        unshrunk = evidence.naive[rows] - evidence.loadings[:, rows].mean(axis=0) @ w.mean(axis=0)
        bounds = self._bounds(self.least, [self._free(self.fit.r2)], rows)[0]
        if self.is_distrusted:
            bounds = spanning(bounds, self.curve(rows, np.array([self.limit]), with_nulls=False)[0])
        ends = evidence.map_draws(interval, rows, alone=True)
        # The interval leans on the prior less than the mean does, so it has the last word.
        values = np.vstack([np.clip(estimate, *ends), ends, bounds, unshrunk])
        return nest(
            pd.DataFrame(
                zero_at_nulls(values, rows, self.fit.nulls).T, columns=[*COLUMNS[2:], "unshrunk"]
            )
        )

    def robustness(self, rows: Ints) -> pd.DataFrame:
        least = self.unconstrained if self.is_distrusted else self.least
        needed = self.evidence.summarise(
            least, lambda region: region.robustness(self.fit.level), rows
        )
        needed = zero_at_nulls(np.minimum(needed, 1) * ~self.unbounded[rows], rows, self.fit.nulls)
        return pd.DataFrame(needed.T, columns=["rv_factor", "rv_factor_interval"])
