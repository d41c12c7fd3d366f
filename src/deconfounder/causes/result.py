"""The result of an analysis of many causes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from deconfounder.causes.fit import CausesFit
from deconfounder.causes.pages.answer import describe
from deconfounder.errors import InputError
from deconfounder.numerics.blocks import serial_blas
from deconfounder.report.page import Page
from deconfounder.report.result import NamedTable, RevisableResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ManyCausesResult(RevisableResult):
    """What ``many_causes`` returns."""

    rank: int
    fit: CausesFit | None

    effects = NamedTable("A row for each effect, in the data's own units.")
    robustness = NamedTable("The least strength of confounding that brings each effect to zero.")
    overlap = NamedTable("The share of each cause's variance that the factors leave free.")
    pinpointability = NamedTable("The share of the confounder's variance that the causes leave.")
    substitute = NamedTable("Each row's posterior mean of the latent variable.")
    substitute_draws = NamedTable("For the published method, estimates over draws of it.")
    proxies = NamedTable("For the proxies method, the strength of each group's instruments.")
    selection = NamedTable("Each row's chance of having an outcome, if some have none.")
    comparison = NamedTable("Held-out checks of the factor models that were tried.")
    ranks = NamedTable("The score of each rank that was tried.")
    loadings = NamedTable("Each column's correlation with the factors.")
    standard_errors = NamedTable(
        "The rows behind each effect, and the standard error that was used."
    )

    @property
    def _fit(self) -> CausesFit:
        if self.fit is None:
            raise InputError("This result was saved without a fit. Run the analysis again.")
        return self.fit

    @classmethod
    def _of(cls, fit: CausesFit, fixed_page: Page) -> Self:
        with serial_blas():
            page = describe(fit).joined(fixed_page)
        return cls(page=page, rank=fit.rank, fit=fit, fixed_page=fixed_page)

    def assuming(
        self,
        *,
        r2: float | None = None,
        r2_causes: float | None = None,
        null_causes: Any = None,
        level: float | None = None,
    ) -> Self:
        """The result at another strength, level or set of nulls, without a refit.

        It takes the analysis's own argument names; what is not given stays as it is.
        """
        fit = self._fit.assuming(r2=r2, r2_causes=r2_causes, null_causes=null_causes, level=level)
        return self._of(fit, self.fixed_page)._protecting(self._inputs)

    def contrast(self, weights: Mapping[Any, Any]) -> pd.DataFrame:
        """A weighted sum of effects, such as ``{"a": 1, "b": -1}``, with its bounds.

        For several at once, give a mapping from each contrast's name to its weights.
        """
        return self._fit.contrast(weights)

    def average_outcome(self, setting: Any) -> pd.DataFrame:
        """The mean outcome if some or all causes were set, as in ``{"a": 1}``, with its bounds.

        The other causes stay as they are. For several settings, give a frame with a row for each.
        """
        return self._fit.average_outcome(setting)

    def counterfactual(self, unit: Any, setting: Any) -> pd.DataFrame:
        """One row's outcome had some of its causes been set otherwise, with its bounds."""
        return self._fit.counterfactual(unit, setting)
