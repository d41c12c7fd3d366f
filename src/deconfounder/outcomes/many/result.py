"""The result of an analysis of many outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import pandas as pd

from deconfounder.confounding.strength_page import with_source
from deconfounder.numerics.blocks import serial_blas
from deconfounder.outcomes.many.fit import OutcomesFit
from deconfounder.outcomes.many.page import describe
from deconfounder.report.page import Page
from deconfounder.report.result import NamedTable, RevisableResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ManyOutcomesResult(RevisableResult):
    """What ``many_outcomes`` returns."""

    rank: int
    fit: OutcomesFit

    effects = NamedTable("A row for each effect, in the data's own units.")
    robustness = NamedTable("The least strength of confounding that brings each effect to zero.")
    strength = NamedTable("The strength of the bounds, as assumed and in total.")
    benchmarks = NamedTable("The strength of each measured covariate, as a yardstick.")
    by_rank = NamedTable("Estimates and bounds at other ranks.")
    least_confounding = NamedTable("The least strength that explains the nulls.")
    ranks = NamedTable("The score of each rank that was tried.")
    loadings = NamedTable("Each column's correlation with the factors.")
    residual_correlations = NamedTable("Of the outcomes, given the treatment and covariates.")
    group_variances = NamedTable("The residuals' spread in each treatment group.")
    standard_errors = NamedTable("The rows behind each effect, and the error that was used.")

    @classmethod
    def _of(cls, fit: OutcomesFit, fixed_page: Page) -> Self:
        fit = replace(fit, strength=with_source(fit.strength, fit.scale))
        with serial_blas():
            page = describe(fit).joined(fixed_page)
        return cls(page=page, rank=fit.rank, fit=fit, fixed_page=fixed_page)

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
        method: Literal["auto", "published"] | None = None,
    ) -> Self:
        """The result at another strength, level, method or set of nulls, without a refit.

        It takes the analysis's own argument names; what is not given stays as it is.
        """
        fit = self.fit.assuming(
            r2, odds, benchmark, multiple, null_outcomes, whole_residual, level, method
        )
        return self._of(fit, self.fixed_page)._protecting(self._inputs)

    def contrast(self, weights: Mapping[Any, Any]) -> pd.DataFrame:
        """A weighted sum of effects, such as ``{"a": 1, "b": -1}``, with its bounds.

        For several at once, give a mapping from each contrast's name to its weights.

        Returns
        -------
        DataFrame
            A row for each contrast: its estimate, interval, bounds and robustness values.
        """
        return self.fit.contrast(weights)
