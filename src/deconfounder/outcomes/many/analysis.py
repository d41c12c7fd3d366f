"""From a study to its result, with one fit for each comparison of its groups."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.naive import labels
from deconfounder.data.comparisons import Comparisons
from deconfounder.data.names import Name
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.regression import Errors
from deconfounder.outcomes.many.degenerate import unestimable, without_outcomes
from deconfounder.outcomes.many.fitting import fit_outcomes
from deconfounder.outcomes.many.fixed_page import fixed_page
from deconfounder.outcomes.many.groups import GroupsFit, error_correlation
from deconfounder.outcomes.many.groups_page import fixed_groups_page
from deconfounder.outcomes.many.result import ManyOutcomesResult
from deconfounder.outcomes.many.rows import MANY, OutcomeRows


def analyse(study: Study, contrasts: object, *given: Any, **options: Any) -> ManyOutcomesResult:
    """Among many outcomes, those that have no regression are set aside and do not stop the rest.

    They are rare and a search takes as long as the regressions, so it waits for a refusal.
    """
    try:
        return _analysed(study, contrasts, *given, **options)
    except InputError:
        names = study.names["outcomes"]
        if study.is_sample or len(names) <= MANY:
            raise
        arms = [study]
        if groups := Comparisons.of(study, contrasts):
            arms = [groups.study_of(name) for name in groups.weights]
        failed = unestimable(arms)
        if failed.all() or not failed.any():
            raise
    options["set_aside"] = labels(names, "outcome")[failed]
    return _analysed(without_outcomes(study, failed), contrasts, *given, **options)


def _analysed(
    study: Study,
    contrasts: object,
    rank: object,
    strength: tuple[Any, Any, Any, Any],
    *,
    nulls: list[Name],
    whole_residual: list[Name],
    method: str,
    standardize: bool,
    errors: Errors,
    level: float,
    seed: int,
    set_aside: pd.Index | None = None,
) -> ManyOutcomesResult:
    def fitted(own: Study, rank: object) -> tuple[Any, ...]:
        fit, findings = fit_outcomes(
            own, rank, strength, standardize=standardize, errors=errors, level=level, seed=seed
        )
        fit = replace(fit, unestimable=set_aside)
        if comparisons:
            # A logistic model of one group against all the rest is no model of a comparison.
            benchmarks = fit.scale.benchmarks.drop(columns="odds_observed", errors="ignore")
            fit = replace(fit, scale=replace(fit.scale, benchmarks=benchmarks))
        page = fixed_page(own, fit, findings, standardize)
        fit = fit.assuming(null_outcomes=nulls, whole_residual=whole_residual, method=method)
        return fit, page, findings.errors.robust

    if not (comparisons := Comparisons.of(study, contrasts)):
        fit, page, _ = fitted(study, rank)
        return ManyOutcomesResult._of(fit, page, None, OutcomeRows.of(study, standardize))

    fits, pages, is_robust = [], {}, []  # type: ignore[var-annotated]
    for name in comparisons.weights:
        fit, pages[name], robust = fitted(own := comparisons.study_of(name), rank)
        if fits:
            # All comparisons have the same residuals. Only a sampler's noise can part their ranks.
            if fit.rank != fits[0].rank:
                fit, pages[name], robust = fitted(own, fits[0].rank)
            fit = replace(fit, residual_root=fits[0].residual_root)
        fits.append(fit)
        is_robust.append(robust)
    robust = np.any(is_robust[: comparisons.n_arms], axis=0)
    correlation = error_correlation(comparisons, robust, fits[0].rank)
    groups = GroupsFit(names=tuple(pages), others=tuple(fits[1:]), correlation=correlation)
    rows = OutcomeRows.of(comparisons.study, standardize)
    return ManyOutcomesResult._of(fits[0], fixed_groups_page(comparisons, pages), groups, rows)
