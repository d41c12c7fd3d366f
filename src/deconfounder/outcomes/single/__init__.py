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

    Returns
    -------
    SensitivityResult
        The estimate with its bounds, and its ``robustness`` values.

    Examples
    --------
    >>> data = dc.simulate.proximal().data
    >>> result = dc.sensitivity(data, treatment="treatment", outcome="outcome", covariates="age")
    >>> list(result.robustness)[:4]
    ['rv', 'xrv', 'rv_interval', 'xrv_interval']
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
    from deconfounder.outcomes.single.fitted_models import read_fitted
    from deconfounder.outcomes.single.page import model_page, study_page
    from deconfounder.outcomes.single.result import SensitivityResult

    level_and_seed(level, seed)
    require_one_strength(r2, odds, benchmark, multiple)
    require_errors(errors, cluster)
    if type(data).__module__.startswith("statsmodels."):
        others = graph, treated, weights, cluster
        if as_names(covariates) or errors != "auto" or any(a is not None for a in others):
            raise InputError(
                "A fitted model brings its own covariates, weights and errors. Set them there; a "
                "graph needs the rows."
            )
        plan = Plan(data=data, covariates=(), nulls=[])
        model = read_fitted(data, treatment, outcome, missing)
        fit, chosen = fitting.from_model(model, benchmark)
        page = model_page(model, fit, chosen)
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
            fit, chosen = fitting.from_study(study, errors, benchmark)
            page = study_page(study, fit, chosen)
    fit = fit.assuming(r2, odds, benchmark, r2_outcome, multiple, outcome_multiple, level)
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

    Returns
    -------
    SensitivityResult
        As from ``sensitivity``, with a row for each estimate.

    Examples
    --------
    >>> result = dc.sensitivity_from_estimates(0.5, se=0.125, df=100)
    >>> round(result.robustness["rv"].item(), 3)
    0.328
    """
    from deconfounder.outcomes.single.fitting import from_estimates
    from deconfounder.outcomes.single.page import estimates_page
    from deconfounder.outcomes.single.result import SensitivityResult

    fit = from_estimates(estimate, se, df, covariance, treatment, benchmark)
    fit = fit.assuming(r2, None, benchmark, r2_outcome, multiple, outcome_multiple, level)
    return SensitivityResult._of(fit, estimates_page(fit))
