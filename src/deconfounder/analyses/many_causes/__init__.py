"""Many causes of one outcome (Wang's thesis, chapters 3 and 4)."""

from typing import TYPE_CHECKING, Literal

from deconfounder.analyses.shared import parameters as p

if TYPE_CHECKING:
    from deconfounder.results import Result


@p.with_shared_parameters
def many_causes(
    data: p.Data,
    *,
    causes: p.Columns,
    outcome: p.Column,
    covariates: p.Covariates = (),
    null_causes: p.Columns = (),
    model: p.Model = "auto",
    rank: p.Rank = "auto",
    method: Literal["auto"] = "auto",
    family: Literal["gaussian"] = "gaussian",
    r2: float = 1.0,
    r2_causes: float | None = None,
    weights: p.PerRow = None,
    cluster: p.PerRow = None,
    errors: p.Errors = "auto",
    level: float = 0.95,
    seed: int = 0,
) -> "Result":
    """Effects of many causes on one outcome, adjusted for the confounding that they share.

    Parameters
    ----------
    causes
        The causes' columns, or patterns such as "gene_*".
    null_causes
        Causes that cannot affect the outcome. They reveal confounding, which is removed.
    model
        The factor model of the causes: auto, factor_analysis or ppca.
    method
        The estimator.
    family
        The distribution of the outcome.
    r2
        The largest share of the outcome's residual variance that confounders may explain.
    r2_causes
        The largest share of any cause's variance that they may explain. It bounds the effects
        for which the factor model is not identified.
    """
    from deconfounder.analyses.many_causes.fitting import fit_causes
    from deconfounder.analyses.shared.least_squares import require_errors
    from deconfounder.data.arguments import level_and_seed, number, one_of
    from deconfounder.data.names import as_names
    from deconfounder.data.study import read_study
    from deconfounder.present.progress import showing_progress

    level, seed = level_and_seed(level, seed)
    number("r2", r2, 0, 1, "[]")
    one_of("method", method, ["auto"])
    one_of("family", family, ["gaussian"])
    require_errors(errors, cluster)
    null_causes = as_names(null_causes)
    with showing_progress("Reading the data"):
        roles = {"causes": as_names(causes) + null_causes, "outcome": [outcome]}
        study = read_study(data, roles, covariates=covariates, weights=weights, cluster=cluster)
        fit = fit_causes(study, model, rank, errors, seed)
        return fit.assuming(null_causes=null_causes, r2=r2, r2_causes=r2_causes, level=level)
