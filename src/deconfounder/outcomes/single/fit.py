"""A single-outcome analysis, which answers at any strength."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from deconfounder.confounding.strength import Scale, Strength
from deconfounder.data.arguments import number
from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats
from deconfounder.outcomes.omitted_variable import Estimates, benchmark_strength


@dataclass(frozen=True, kw_only=True, eq=False)
class SensitivityFit:
    index: pd.Index
    estimates: Estimates
    naive_se: Floats
    scale: Scale

    strength: Strength | None = None
    r2_outcome: float | None = None
    outcome_multiple: float | None = None
    level: float = 0.95

    def like(self, covariate: Name, multiple: float) -> tuple[float, float]:
        """Both partial R² of a confounder that is so many times as strong as a covariate."""
        row = self.scale.benchmarks.iloc[self.scale.benchmarks.index.get_loc(covariate)]
        r2, r2_outcome = benchmark_strength(
            row["partial_r2"],
            row["partial_r2_outcome"],
            multiple,
            self.outcome_multiple or multiple,
        )
        return (
            float(r2),
            float(r2_outcome)
            if self.r2_outcome is None or self.strength_is_stated
            else self.r2_outcome,
        )

    @property
    def strength_is_stated(self) -> bool:
        """As a number, so that the benchmarks are shown only for comparison."""
        return self.strength is None or self.strength.benchmark is None

    def assuming(
        self,
        *,
        r2: float | None = None,
        odds: float | None = None,
        benchmark: Any = None,
        r2_outcome: float | None = None,
        multiple: Any = None,
        outcome_multiple: float | None = None,
        level: float | None = None,
    ) -> Self:
        fit = replace(
            self, strength=self.scale.resolve(r2, odds, benchmark, multiple, self.strength)
        )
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
            fit = replace(
                fit,
                r2_outcome=None,
                outcome_multiple=number("outcome_multiple", outcome_multiple, 0, ends="()"),
            )
        if level is not None:
            fit = replace(fit, level=number("level", level, 0, 1, "()"))
        return fit
