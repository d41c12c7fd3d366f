"""The result of a single-outcome analysis."""

from dataclasses import dataclass, replace
from typing import Any, Self

from deconfounder.confounding.strength_page import with_source
from deconfounder.outcomes.single.fit import SensitivityFit
from deconfounder.outcomes.single.page import describe
from deconfounder.report.page import Page
from deconfounder.report.result import NamedTable, RevisableResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SensitivityResult(RevisableResult):
    """What ``sensitivity`` and ``sensitivity_from_estimates`` return."""

    fit: SensitivityFit

    effects = NamedTable("A row for each effect, in the data's own units.")
    scenarios = NamedTable("Adjusted estimates and intervals at each strength considered.")
    robustness = NamedTable("The least strength of confounding that brings each effect to zero.")
    benchmarks = NamedTable("The strength of each measured covariate, as a yardstick.")
    standard_errors = NamedTable("The rows behind each effect, and the error that was used.")

    @classmethod
    def _of(cls, fit: SensitivityFit, fixed_page: Page) -> Self:
        assert fit.strength is not None
        fit = replace(fit, strength=with_source(fit.strength, fit.scale))
        return cls(page=describe(fit).joined(fixed_page), fit=fit, fixed_page=fixed_page)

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
        """The result at another strength or level, without a refit.

        It takes the analysis's own argument names; what is not given stays as it is.
        """
        fit = self.fit.assuming(r2, odds, benchmark, r2_outcome, multiple, outcome_multiple, level)
        return self._of(fit, self.fixed_page)._protecting(self._inputs)
