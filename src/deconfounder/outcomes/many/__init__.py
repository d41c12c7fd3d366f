"""One treatment and many outcomes (Zheng, Wu, D'Amour and Franks 2023)."""

from typing import TYPE_CHECKING, Literal

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.outcomes.many.result import ManyOutcomesResult


@p.with_shared_parameters
def many_outcomes(
    data: p.Data,
    *,
    treatment: p.Column,
    outcomes: p.Columns,
    covariates: p.Covariates = (),
    null_outcomes: p.Columns = (),
    rank: p.Rank = "auto",
    method: Literal["auto", "published"] = "auto",
    r2: float | None = None,
    odds: float | None = None,
    benchmark: p.Benchmark = None,
    multiple: float | None = None,
    whole_residual: p.Columns = (),
    standardize: bool = False,
    graph: p.Graph = None,
    treated: p.Label = None,
    reference: p.Label = None,
    contrasts: p.Contrasts = None,
    missing: p.Missing = None,
    weights: p.PerRow = None,
    cluster: p.PerRow = None,
    errors: p.Errors = "auto",
    client: p.Client = None,
    level: float = 0.95,
    seed: int = 0,
) -> "ManyOutcomesResult":
    """Effects of one treatment on many outcomes, with bounds on the confounding they share.

    Parameters
    ----------
    outcomes
        The outcomes' columns, or patterns such as "gene_*".
    null_outcomes
        Outcomes that the treatment cannot affect. They reveal confounding, which is removed.
    method
        auto averages over the confounding. published is the slides' answer, at the least
        confounding that explains the nulls.
    r2
        The strength of confounding: the largest share of the treatment's residual variance that
        hidden confounders may explain. By default the largest of 0.1, that of the strongest
        covariate, and what the outcomes suggest. 0 adjusts nothing, as in a trial.
    multiple
        How many times as strong as the benchmark the confounders may be.
    whole_residual
        Outcomes that may have a confounder of their own, and so get the single-outcome bound.
    standardize
        Give effects in standard deviations of each outcome.

    Returns
    -------
    ManyOutcomesResult
        Its ``effects`` have a row for each outcome, and with several groups for each comparison.
        ``assuming`` answers at another strength.

    Examples
    --------
    >>> world = dc.simulate.many_outcomes(n_outcomes=40)
    >>> result = dc.many_outcomes(world.data, **world.roles, r2=0.5)
    >>> result.rank, len(result.effects)
    (2, 40)
    """
    from deconfounder.confounding.naive import require_errors
    from deconfounder.confounding.strength import require_one_strength
    from deconfounder.data.arguments import level_and_seed, one_of
    from deconfounder.data.columns import treated_or_reference
    from deconfounder.data.names import as_names
    from deconfounder.data.study import read_study
    from deconfounder.graph.consult import consult
    from deconfounder.numerics.cluster import using
    from deconfounder.outcomes.many.analysis import analyse
    from deconfounder.report.progress import showing_progress

    level, seed = level_and_seed(level, seed)
    one_of("method", method, ["auto", "published"])
    require_one_strength(r2, odds, benchmark, multiple)
    require_errors(errors, cluster)
    null_outcomes, treated = as_names(null_outcomes), treated_or_reference(treated, reference)
    with showing_progress("Reading the data"), using(client):
        roles = {"treatment": [treatment], "outcomes": as_names(outcomes) + null_outcomes}
        per_row = weights, cluster
        plan = consult(
            graph, "many_outcomes", data, roles, covariates, null_outcomes, per_row=per_row
        )
        study = read_study(
            plan.data,
            roles,
            covariates=plan.covariates,
            weights=weights,
            cluster=cluster,
            treated=treated,
            missing=missing,
            may_be_missing=["outcomes"],
            may_be_constant=["outcomes"],
            stream_seed=seed,
        )
        result = analyse(
            study,
            contrasts,
            rank,
            (r2, odds, benchmark, multiple),
            nulls=plan.nulls,
            whole_residual=as_names(whole_residual) + plan.whole_residual,
            method=method,
            standardize=standardize,
            errors=errors,
            level=level,
            seed=seed,
        )
        return plan.noted(result)
