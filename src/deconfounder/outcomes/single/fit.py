"""A single-outcome analysis, which answers at any strength."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from deconfounder.confounding.scales import squared_radius
from deconfounder.confounding.strength import Scale, Strength
from deconfounder.confounding.tables import COLUMNS, nest
from deconfounder.data.arguments import number
from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.regression import critical_t
from deconfounder.numerics.roots import first_crossing
from deconfounder.outcomes.omitted_variable import Estimates, benchmark_strength


@dataclass(frozen=True, eq=False)
class SensitivityFit:
    index: pd.Index
    estimates: Estimates
    naive_se: Floats
    scale: Scale

    strength: Strength | None = None
    r2_outcome: float | None = None
    outcome_multiple: float | None = None
    level: float = 0.95

    def at_benchmark(self, covariate: Name, multiple: float) -> tuple[float, float]:
        """Both partial R² of a confounder that is so many times as strong as a covariate."""
        row = self.scale.benchmarks.iloc[self.scale.benchmarks.index.get_loc(covariate)]
        shares = row["partial_r2"], row["partial_r2_outcome"]
        r2, r2_outcome = benchmark_strength(*shares, multiple, self.outcome_multiple or multiple)
        if self.r2_outcome is not None and not self.strength_is_stated:
            r2_outcome = self.r2_outcome
        return float(r2), float(r2_outcome)

    @property
    def strength_is_stated(self) -> bool:
        """As a number, so that the benchmarks are shown only for comparison."""
        return self.strength is None or self.strength.benchmark is None

    def effects(self, r2: float, r2_outcome: float) -> pd.DataFrame:
        naive = self.estimates.naive
        margin = critical_t(self.estimates.se_df, self.level) * self.estimates.se
        bounds = self.estimates.bounds(r2, r2_outcome, self.level)
        columns = naive, self.naive_se, naive, naive - margin, naive + margin, *bounds
        return nest(pd.DataFrame(np.column_stack(columns), self.index, COLUMNS))

    def scenarios(self, strength: Strength, r2_outcome: float) -> pd.DataFrame:
        if len(self.index) > 1:
            frame = pd.DataFrame({"r2": strength.r2, "r2_outcome": r2_outcome}, self.index)
            return self._adjusted(frame)
        benchmarks = self.scale.benchmarks["r2"]
        pairs = [(strength.benchmark, multiple) for multiple in strength.multiples or (1, 2, 3)]
        rows = {}
        if self.strength_is_stated:
            rows["assumed"] = (strength.r2, r2_outcome)
            pairs = [(name, 1) for name in benchmarks.nlargest(3).index]
        for name, multiple in pairs:
            if multiple * benchmarks.iloc[benchmarks.index.get_loc(name)] < 1:
                rows[f"{multiple:g}x {name}"] = self.at_benchmark(name, multiple)
        frame = pd.DataFrame.from_dict(rows, "index", columns=["r2", "r2_outcome"])
        return self._adjusted(frame.rename_axis("confounder"))

    def _adjusted(self, strengths: pd.DataFrame) -> pd.DataFrame:
        r2, r2_outcome = strengths.to_numpy().T
        return strengths.assign(**self.estimates.adjusted(r2, r2_outcome, self.level))

    def overturning_multiples(self) -> pd.Series:
        """How many times as strong as each covariate a confounder must be to overturn the sign."""
        size, benchmarks = abs(self.estimates.naive[0]), self.scale.benchmarks
        shares = benchmarks[benchmarks["partial_r2"].between(1e-12, 1 - 1e-6)]
        if shares.empty:
            return pd.Series(dtype=float)
        with_treatment, with_outcome = shares[["partial_r2", "partial_r2_outcome"]].to_numpy().T
        each = squared_radius(with_treatment)

        def reaches_zero(r2: Floats) -> Bools:
            r2_outcome = benchmark_strength(with_treatment, with_outcome, r2 / each, r2 / each)[1]
            return self.estimates.worst_margin(r2, r2_outcome, self.level) >= size

        least = first_crossing(reaches_zero, np.full(len(each), 1 - 1e-9))
        return pd.Series(least / each, shares.index)

    def assuming(
        self,
        r2: float | None = None,
        odds: float | None = None,
        benchmark: Any = None,
        r2_outcome: float | None = None,
        multiple: Any = None,
        outcome_multiple: float | None = None,
        level: float | None = None,
    ) -> Self:
        strength = self.scale.resolve(r2, odds, benchmark, multiple, self.strength)
        fit = replace(self, strength=strength)
        if benchmark is not None:
            fit = replace(fit, r2_outcome=None)
        if benchmark is not None or fit.strength_is_stated:
            fit = replace(fit, outcome_multiple=None)
        if r2_outcome is not None:
            fit = replace(fit, r2_outcome=number("r2_outcome", r2_outcome, 0, 1, "[]"))
        if outcome_multiple is not None:
            if fit.strength_is_stated or r2_outcome is not None:
                raise InputError(
                    "`outcome_multiple` needs a `benchmark`, and replaces `r2_outcome`."
                )
            times = number("outcome_multiple", outcome_multiple, 0, ends="()")
            fit = replace(fit, r2_outcome=None, outcome_multiple=times)
        if level is not None:
            fit = replace(fit, level=number("level", level, 0, 1, "()"))
        return fit
