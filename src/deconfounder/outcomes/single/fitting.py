"""The three ways in: rows, a fitted statsmodels result, or estimates alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfounder.confounding.benchmarks import (
    benchmark_frame,
    benchmark_groups,
    measure_benchmarks,
    partial_r2,
    strongest_covariate,
    terms_by_column,
)
from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.naive import choose_errors, labels, regress_outcomes
from deconfounder.confounding.strength import Scale
from deconfounder.confounding.tables import positions
from deconfounder.data.covariates import columns_behind
from deconfounder.data.estimates import read_covariance, read_estimates, require_rows
from deconfounder.data.names import Name, as_names
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.regression import Errors
from deconfounder.outcomes.omitted_variable import Estimates
from deconfounder.outcomes.single.fit import SensitivityFit
from deconfounder.outcomes.single.fitted_models import read_fitted, require_main_effect
from deconfounder.report.page import Page
from deconfounder.wording import counted, listed

_INTERCEPTS = {"Intercept", "(Intercept)", "const", "_cons"}


def from_study(study: Study, errors: Errors, benchmark: object) -> tuple[SensitivityFit, Page]:
    index = labels(study.names["outcome"], "outcome")
    slopes = regress_outcomes(study, "outcome").slopes
    chosen = choose_errors(study, slopes, errors, index)
    benchmarks, strongest, redundant = measure_benchmarks(study, benchmark, study.values["outcome"])
    return SensitivityFit(
        index=index,
        estimates=Estimates(
            naive=slopes.estimate,
            classical=slopes.bounding,
            df=slopes.df,
            se=chosen.se,
            se_df=chosen.df,
            robust=chosen.robust,
        ),
        naive_se=chosen.naive_se,
        scale=Scale(
            prevalence=study.prevalence,
            benchmarks=benchmarks,
            strongest=strongest,
            redundant=redundant,
        ),
    ), Page(
        title=f"Sensitivity of the effect of {study.contrast} on {index[0]}",
        about=tuple(study.describe()),
    ).joined(errors_page(study, chosen, index))


def _scale(
    estimates: Floats,
    covariance: Floats,
    df: float,
    at: int,
    terms: dict[Name, list[int]],
    benchmark: object,
) -> Scale:
    """Benchmarks from the coefficients alone, whose covariance holds the cross-products."""
    se = np.sqrt(np.diag(covariance))
    se = np.where(se > 0, se, np.inf)
    t_values, correlation = estimates / se, covariance / np.outer(se, se)

    def cross_products(columns: list[int]) -> Floats:
        """Of the treatment and the outcome, given all but these columns."""
        inner = np.linalg.pinv(correlation[np.ix_(columns, columns)], rcond=1e-10, hermitian=True)
        both = np.array([np.eye(len(columns))[0], t_values[columns]])
        return both @ inner @ both.T + np.diag([0, df])

    def places(members: list[Name]) -> list[int]:
        return sorted({position for term in members for position in terms[term]})

    reads = {term: columns_behind(term, terms) for term in terms}
    shares = {
        name: partial_r2(cross_products([at]), cross_products([at, *places(members)]))
        for name, members in benchmark_groups(reads, benchmark).items()
    }
    frame = benchmark_frame(shares, None)
    widths = [len(places(members)) for members in terms_by_column(reads).values()]
    return Scale(
        prevalence=None,
        benchmarks=frame,
        strongest=strongest_covariate(frame, widths, df + 1),
    )


def _only(treatment: Name, names: list[Name]) -> int:
    if len(found := positions([treatment], names, "term")) > 1:
        raise InputError(
            f"`treatment` must name one term, and matches {listed(names[at] for at in found)}."
        )
    return int(found[0])


def from_statsmodels(
    fitted: Any, treatment: Name, outcome: Name, benchmark: object, missing: object
) -> tuple[SensitivityFit, Page]:
    """As the model's rows give it. Its own robust error is `naive_se`, as its summary shows."""
    model = read_fitted(fitted, treatment, outcome, missing)
    fit, page = from_study(
        model.study, "auto" if fitted.cov_type == "nonrobust" else "robust", benchmark
    )
    if model.se is None:
        return fit, page
    se, estimates = np.array([model.se]), fit.estimates
    sentence = (
        f"`naive_se` is the model's own ({fitted.cov_type}); the bias uses the classical one."
    )
    if model.is_foreign and model.se > estimates.se[0]:
        estimates = replace(estimates, se=se, se_df=np.minimum(estimates.se_df, model.df))
        sentence += " Since the model's is larger, the interval uses it."
    page = page.joined(Page(about=(sentence,)))
    return replace(fit, estimates=estimates, naive_se=se), page


def from_estimates(
    estimate: Any, se: Any, df: Any, covariance: Any, treatment: Name, benchmark: object
) -> tuple[SensitivityFit, Page]:
    if se is not None and covariance is not None:
        raise InputError("Give `se` or `covariance`, not both.")
    frame = read_estimates(estimate, df=df, **({"se": se} if covariance is None else {}))
    if covariance is not None:
        matrix = read_covariance(covariance, frame.index)
        frame["se"] = np.sqrt(np.diag(matrix))
    require_rows(frame, "se", frame["se"] > 0, "above zero")
    require_rows(frame, "df", frame["df"] >= 1, "at least 1")
    scale = Scale(prevalence=None, benchmarks=benchmark_frame({}, None), strongest=0.0)
    if treatment is not None:
        at = _only(treatment, list(frame.index))
        require_main_effect(frame.index[at], list(frame.index))
        if covariance is not None:
            terms = {
                name: [i]
                for i, name in enumerate(frame.index)
                if i != at and name not in _INTERCEPTS
            }
            scale = _scale(
                frame["estimate"].to_numpy(),
                matrix,
                frame["df"].iloc[at],
                at,
                terms,
                benchmark,
            )
        frame = frame.iloc[[at]]
    if benchmark is not None and not len(scale.benchmarks):
        raise InputError(
            f"The benchmark {listed(as_names(benchmark))} needs `covariance` and `treatment`."
        )
    naive, errors, degrees = (frame[field].to_numpy() for field in ("estimate", "se", "df"))
    return SensitivityFit(
        index=labels(list(frame.index), "outcome"),
        estimates=Estimates(
            naive=naive,
            classical=errors,
            df=degrees,
            se=errors,
            se_df=degrees,
            robust=np.zeros(len(frame), dtype=bool),
        ),
        naive_se=errors,
        scale=scale,
    ), Page(
        title=f"Sensitivity of {counted(len(frame), 'published estimate')}",
        about=(
            "The standard errors are taken to be classical; the formulas do not hold for "
            "robust ones.",
        ),
    )
