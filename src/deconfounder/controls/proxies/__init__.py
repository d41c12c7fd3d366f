"""One treatment, and two sets of proxies of its confounders (Miao and others 2018)."""

from typing import TYPE_CHECKING

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.controls.proxies.result import ProximalResult


@p.with_shared_parameters
def proximal(
    data: p.Data,
    *,
    treatment: p.Column,
    outcome: p.Column,
    treatment_proxies: p.Columns,
    outcome_proxies: p.Columns,
    covariates: p.Covariates = (),
    rank: p.Rank = "auto",
    graph: p.Graph = None,
    treated: p.Label = None,
    missing: p.Missing = None,
    weights: p.PerRow = None,
    cluster: p.PerRow = None,
    errors: p.Errors = "auto",
    level: float = 0.95,
    seed: int = 0,
) -> "ProximalResult":
    """The effect of a treatment, with hidden confounders measured through two sets of proxies.

    Parameters
    ----------
    treatment_proxies
        Measures of the confounders that do not affect the outcome or its proxies.
    outcome_proxies
        Measures of the confounders that have no other link to the treatment or its proxies.
    rank
        The number of hidden confounders. auto instruments every outcome proxy.
    seed
        Has no effect: nothing here is random.

    Returns
    -------
    ProximalResult
        The effect, and in ``by_rank`` the same for other numbers of confounders.

    Examples
    --------
    >>> world = dc.simulate.proximal(rank=2)
    >>> result = dc.proximal(world.data, **world.roles)
    >>> result.rank, result.tables
    (2, ['effects', 'by_rank', 'standard_errors'])
    """
    from deconfounder.confounding.naive import require_errors
    from deconfounder.controls.proxies.fitting import fit_proximal
    from deconfounder.controls.proxies.page import describe
    from deconfounder.controls.proxies.result import ProximalResult
    from deconfounder.data.arguments import level_and_seed
    from deconfounder.data.names import as_names
    from deconfounder.data.study import read_study
    from deconfounder.graph.consult import consult

    level, _ = level_and_seed(level, seed)
    require_errors(errors, cluster)
    roles = {
        "treatment": [treatment],
        "outcome": [outcome],
        "treatment_proxies": as_names(treatment_proxies),
        "outcome_proxies": as_names(outcome_proxies),
    }
    plan = consult(graph, "proximal", data, roles, covariates, per_row=(weights, cluster))
    study = read_study(
        plan.data,
        roles,
        covariates=plan.covariates,
        weights=weights,
        cluster=cluster,
        treated=treated,
        missing=missing,
    )
    fit = fit_proximal(study, (plan.rank or rank) if rank == "auto" else rank, errors, level)
    page = describe(study, fit, level, rank == "auto", bool(plan.rank))
    return plan.noted(ProximalResult(page=page, rank=fit.rank))
