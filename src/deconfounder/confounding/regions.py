"""Bounds and robustness values from the evidence, under one set of nulls and one strength."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc

from deconfounder.confounding.evidence import Evidence
from deconfounder.confounding.geometry import LeastConfounding, MomentRegion, Region
from deconfounder.numerics.arrays import Bools, Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Regions:
    """Strengths are squared radii, ``|w|²``."""

    evidence: Evidence
    nulls: Ints
    least: LeastConfounding
    squared_radius: float
    level: float
    is_default: bool = False  # a default strength is on top of what the nulls need
    ceiling: float = np.inf  # the most that is possible
    unbounded: Bools | None = None  # the effects whose loadings are not known

    def _refutes(self, squared_radius: float) -> bool:
        """Whether the nulls need more confounding than this total, in most draws."""
        return bool(np.median(self.least.min_squared_radius) > squared_radius)

    @property
    def refuted(self) -> bool:
        return not self.is_default and self._refutes(self.squared_radius)

    @property
    def rejected(self) -> bool:
        return self._refutes(self.ceiling)

    @property
    def on_top(self) -> bool:
        """Bounds must not collapse just when the nulls have shown confounding."""
        return self.is_default or self.refuted

    @property
    def agreement(self) -> tuple[float, int, float] | None:
        """The test that one w explains any surplus nulls: chi-squared, its df, and p."""
        if self.least.disagreement is None:
            return None
        statistic, df = self.least.disagreement
        return statistic, df, float(chdtrc(df, statistic))

    @property
    def nulls_disagree(self) -> bool:
        return self.agreement is not None and self.agreement[2] <= 0.01

    @property
    def is_distrusted(self) -> bool:
        return self.rejected or self.nulls_disagree

    @property
    def total(self) -> float:
        """The strength in all, in a typical draw."""
        min_squared_radius = float(np.median(self.least.min_squared_radius))
        return min(min_squared_radius * self.on_top + self.squared_radius, self.ceiling)

    @cached_property
    def without_nulls(self) -> Self:
        none = self.nulls[:0]
        return replace(self, nulls=none, least=self.evidence.least_confounding(none))

    def whole(self, rows: Ints) -> Self:
        """With all of these effects' residuals open to confounding."""
        whole_residual = self.evidence.whole_residual.copy()
        whole_residual[rows] = True
        return replace(self, evidence=replace(self.evidence, whole_residual=whole_residual))

    def zero_at_nulls(self, values: Floats, rows: Ints) -> Floats:
        return np.where(np.isin(rows, self.nulls), 0.0, values)

    def _ends(self, least: LeastConfounding, frees: list[Floats], rows: Ints) -> Floats:
        ends = self.evidence.bounds(least, frees, self.level, rows)
        if self.unbounded is not None:
            for step, free in zip(ends, frees, strict=True):
                step[:, self.unbounded[rows] & bool(np.any(free))] = [[-np.inf], [np.inf]]
        return ends

    def _totals(self, squared_radii: Floats) -> list[Floats]:
        min_squared_radius = self.least.min_squared_radius * self.on_top
        return [np.minimum(min_squared_radius + each, self.ceiling) for each in squared_radii]

    def curve_ignoring_nulls(self, rows: Ints, squared_radii: Floats) -> Floats:
        """(steps, 2, rows): the bounds at the same total strengths as ``curve``."""
        return self._ends(self.without_nulls.least, self._totals(squared_radii), rows)

    def curve(self, rows: Ints, squared_radii: Floats) -> Floats:
        """(steps, 2, rows): the bounds at each strength, and NaN where the nulls refute it."""
        frees = [
            np.maximum(each - self.least.min_squared_radius, 0)
            for each in self._totals(squared_radii)
        ]
        ends = self._ends(self.least, frees, rows)
        if self.is_distrusted:
            others = self.curve_ignoring_nulls(rows, squared_radii)
            ends[:, 0], ends[:, 1] = np.minimum(ends, others)[:, 0], np.maximum(ends, others)[:, 1]
        ends = self.zero_at_nulls(ends, rows)
        ends[[not self.on_top and self._refutes(each) for each in squared_radii]] = np.nan
        return ends

    def bounds(self, rows: Ints) -> Floats:
        """(2, rows)"""
        return self.curve(rows, np.array([self.squared_radius]))[0]

    def at_least_confounding(self, rows: Ints) -> Floats:
        """(3, rows): the estimate and interval at the shortest w that explains the nulls."""
        tail = (1 - self.level) / 2

        def statistics(region: Region | MomentRegion) -> tuple[Floats, ...]:
            return tuple(region.centres(np.array([0.5, tail, 1 - tail])))

        return self.evidence.summarise(self.least, statistics, rows)

    def robustness(self, rows: Ints) -> Floats:
        """(2, rows): the least strength whose region holds zero, for estimates and intervals."""
        least = self.without_nulls.least if self.is_distrusted else self.least
        needed = self.evidence.summarise(least, lambda region: region.robustness(self.level), rows)
        if self.unbounded is not None:
            needed = needed * ~self.unbounded[rows]
        return self.zero_at_nulls(np.minimum(needed, self.ceiling), rows)
