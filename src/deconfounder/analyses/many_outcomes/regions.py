"""Estimates, bounds and robustness values from the evidence, under one set of assumptions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.analyses.shared.bounds import (
    COLUMNS,
    nest,
    nulls_disagree,
    spanning,
    zero_at_nulls,
)
from deconfounder.analyses.shared.strength import Strength
from deconfounder.core.arrays import Floats, Ints
from deconfounder.core.bias import geometry
from deconfounder.core.bias.evidence import Evidence
from deconfounder.core.bias.geometry import Region
from deconfounder.core.bias.strength import radius_to_r2, squared_radius


class Regions:
    def __init__(self, evidence: Evidence, nulls: Ints, strength: Strength, level: float):
        self.evidence, self.nulls, self.strength, self.level = evidence, nulls, strength, level
        self.least = evidence.least_confounding(nulls)
        self.squared_radius = float(squared_radius(strength.r2))
        self.refuted = not strength.is_default and geometry.refutes(
            self.least.spent, self.squared_radius
        )
        self.on_top = strength.is_default or self.refuted
        self.free = geometry.free_radius(self.least.spent, self.squared_radius, self.on_top)

    def without_nulls(self) -> "Regions":
        return Regions(self.evidence, self.nulls[:0], self.strength, self.level)

    def whole(self, rows: Ints) -> "Regions":
        """With all of these outcomes' residuals open to confounding, unless they are nulls."""
        exposed = self.evidence.exposed.copy()
        exposed[np.setdiff1d(rows, self.nulls)] = True
        return Regions(
            replace(self.evidence, exposed=exposed), self.nulls, self.strength, self.level
        )

    def bounds(self, rows: Ints, free: Floats) -> Floats:
        """(2, rows)"""
        return self.evidence.bounds(self.least, [free], self.level, rows)[0]

    def effects(self, rows: Ints) -> pd.DataFrame:
        def statistics(region: Region) -> tuple[Floats, ...]:
            tail = (1 - self.level) / 2
            interval = geometry.quantile(region.centre, np.array([0.5, tail, 1 - tail]))
            return *interval, *region.bounds(self.free, self.level)

        values = self.evidence.summarise(self.least, statistics, rows)
        if nulls_disagree(self.least):
            values[3:] = spanning(
                values[3:], self.without_nulls().bounds(rows, self.least.spent + self.free)
            )
        if not len(self.nulls):
            values[0] = self.evidence.naive[rows]
        return nest(pd.DataFrame(zero_at_nulls(values, rows, self.nulls).T, columns=COLUMNS[2:]))

    def robustness(self, rows: Ints) -> pd.DataFrame:
        """On the R² scale, in the columns "" (for the estimate) and "_interval"."""
        least = self.without_nulls().least if nulls_disagree(self.least) else self.least
        needed = self.evidence.summarise(least, lambda region: region.robustness(self.level), rows)
        return pd.DataFrame(
            radius_to_r2(zero_at_nulls(needed, rows, self.nulls)).T, columns=["", "_interval"]
        )

    def curve(self, rows: Ints, steps: Floats, ignoring_nulls: bool = False) -> Floats:
        """(steps, 2, rows): the bounds at each strength, and NaN where the nulls refute it."""
        spent, radii = self.least.spent, squared_radius(steps)
        frees = [geometry.free_radius(spent, radius, self.on_top) for radius in radii]
        if ignoring_nulls:
            totals = [spent * self.on_top + radius for radius in radii]
            return self.evidence.bounds(self.without_nulls().least, totals, self.level, rows)
        ends = self.evidence.bounds(self.least, frees, self.level, rows)
        if nulls_disagree(self.least):
            ends = spanning(ends, self.curve(rows, steps, ignoring_nulls=True))
        ends = zero_at_nulls(ends, rows, self.nulls)
        ends[[not self.on_top and geometry.refutes(spent, radius) for radius in radii]] = np.nan
        return ends
