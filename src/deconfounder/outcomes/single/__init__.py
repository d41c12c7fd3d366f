"""One treatment and one outcome (Cinelli and Hazlett 2020)."""

from typing import TYPE_CHECKING, Annotated, Any

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.outcomes.single.result import SensitivityResult


@p.with_shared_parameters
def sensitivity(
    data: p.Data,
    *,
    treatment: p.Column,
    outcome: p.Column = None,
    covariates: p.Covariates = (),
    r2: float | None = None,
    odds: float | None = None,
    benchmark: p.Benchmark = None,
    r2_outcome: float | None = None,
    multiple: p.Multiples = None,
    outcome_multiple: float | None = None,
    graph: p.Graph = None,
    treated: p.Label = None,
    missing: p.Missing = None,
    weights: p.PerRow = None,
    cluster: p.PerRow = None,
    errors: p.Errors = "auto",
    client: p.Client = None,
    level: float = 0.95,
    seed: int = 0,
) -> "SensitivityResult":
    """How strong a hidden confounder must be to overturn one regression estimate.

    In Python, the data may also be a fitted statsmodels OLS or WLS result, which is analysed as its
    rows would be with its outcome, covariates, weights and clusters.

    Parameters
    ----------
    r2
        The share of the treatment's residual variance that the confounder explains. Without a
        strength the verdict gives robustness values, and the bounds are for comparison: at that of
        the strongest covariate, and at least 0.1.
    r2_outcome
        The share of the outcome's residual variance that it explains. By default all of it, or
        what the benchmark implies.
    multiple
        How many times as strong as the benchmark it may be. Bounds use the largest.
    outcome_multiple
        The multiple for the outcome, if it differs from that for the treatment.
    seed
        Has no effect: nothing here is random.
    """
    from deconfounder.confounding.naive import require_errors
    from deconfounder.confounding.strength import require_one_strength
    from deconfounder.data.arguments import level_and_seed
    from deconfounder.data.names import as_names
    from deconfounder.data.study import read_study
    from deconfounder.errors import InputError
    from deconfounder.graph.consult import Plan, consult
    from deconfounder.numerics.cluster import using
    from deconfounder.outcomes.single import fitting
    from deconfounder.outcomes.single.result import SensitivityResult

    level_and_seed(level, seed)
    require_one_strength(r2, odds, benchmark, multiple)
    require_errors(errors, cluster)
    if type(data).__module__.startswith("statsmodels."):
        if (
            as_names(covariates)
            or errors != "auto"
            or any(a is not None for a in (graph, treated, weights, cluster))
        ):
            raise InputError(
                "A fitted model brings its own covariates, weights and errors. Set them there; a "
                "graph needs the rows."
            )
        plan = Plan(data=data, covariates=(), nulls=[])
        fit, page = fitting.from_statsmodels(data, treatment, outcome, benchmark, missing)
    else:
        roles = {"treatment": [treatment], "outcome": [] if outcome is None else [outcome]}
        plan = consult(graph, "sensitivity", data, roles, covariates, per_row=(weights, cluster))
        with using(client):
            study = read_study(
                plan.data,
                roles,
                covariates=plan.covariates,
                weights=weights,
                cluster=cluster,
                treated=treated,
                missing=missing,
                stream_seed=seed,
            )
            fit, page = fitting.from_study(study, errors, benchmark)
    fit = fit.assuming(
        r2=r2,
        odds=odds,
        benchmark=benchmark,
        r2_outcome=r2_outcome,
        multiple=multiple,
        outcome_multiple=outcome_multiple,
        level=level,
    )
    return plan.noted(SensitivityResult._of(fit, page))


@p.with_shared_parameters
def sensitivity_from_estimates(
    estimate: Annotated[Any, float | str],
    *,
    se: Annotated[Any, float] = None,
    df: Annotated[Any, float] = None,
    covariance: p.Data = None,
    treatment: p.Column = None,
    r2: float | None = None,
    r2_outcome: float | None = None,
    benchmark: p.Benchmark = None,
    multiple: p.Multiples = None,
    outcome_multiple: float | None = None,
    level: float = 0.95,
) -> "SensitivityResult":
    """The same analysis from published regression estimates, without the rows.

    Parameters
    ----------
    estimate
        A number, a labelled Series, or a table with the columns estimate, se and df.
    se
        The classical standard error.
    df
        The regression's residual degrees of freedom.
    covariance
        In place of se, the classical covariance matrix of the estimates, labelled on both sides.
    treatment
        Which estimate to analyse. With a covariance matrix, the others are its benchmarks.
    r2
        The share of the treatment's residual variance that the confounder explains.
    r2_outcome
        The share of the outcome's residual variance that it explains; by default all of it.
    multiple
        How many times as strong as the benchmark it may be. Bounds use the largest.
    outcome_multiple
        The multiple for the outcome, if it differs from that for the treatment.
    """
    from deconfounder.outcomes.single.fitting import from_estimates
    from deconfounder.outcomes.single.result import SensitivityResult

    fit, page = from_estimates(estimate, se, df, covariance, treatment, benchmark)
    fit = fit.assuming(
        r2=r2,
        benchmark=benchmark,
        r2_outcome=r2_outcome,
        multiple=multiple,
        outcome_multiple=outcome_multiple,
        level=level,
    )
    return SensitivityResult._of(fit, page)
