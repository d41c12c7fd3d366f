"""Many causes of one outcome (Wang's thesis, chapters 3 and 4)."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.causes.result import ManyCausesResult


@p.with_shared_parameters
def many_causes(
    data: p.Data,
    *,
    causes: Annotated[Any, list[str]],
    outcome: p.Column,
    covariates: p.Covariates = (),
    null_causes: p.Columns = (),
    model: p.Model = "auto",
    rank: p.Rank = "auto",
    method: Literal["auto", "published", "proxies", "binary_confounder"] = "auto",
    family: Literal["gaussian", "binomial", "probit", "poisson"] = "gaussian",
    r2: float = 1.0,
    r2_causes: float | None = None,
    linear_effects: bool | None = None,
    noise_sd: float | None = None,
    replicates: p.Columns = (),
    other_outcomes: p.Columns = (),
    proxy_causes: p.Columns = (),
    null_function: p.Covariates = (),
    constant_effects: bool = False,
    graph: p.Graph = None,
    outcome_model: p.Model = None,
    subset: p.Columns = (),
    merge_identical: bool = False,
    pairs: p.Data = None,
    unit: p.Column = None,
    cause_names: Annotated[Iterable[Hashable], None] = (),
    missing: p.Missing = None,
    weights: p.PerRow = None,
    cluster: p.PerRow = None,
    errors: p.Errors = "auto",
    client: p.Client = None,
    level: float = 0.95,
    seed: int = 0,
) -> "ManyCausesResult":
    """Effects of many causes on one outcome, adjusted for the confounding that they share.

    Parameters
    ----------
    causes
        The causes' columns, or patterns such as "gene_*". In Python, also a sparse or dense matrix.
    null_causes
        Causes that cannot affect the outcome. They reveal confounding, which is removed.
    model
        The factor model of the causes: auto, factor_analysis, ppca, logistic, mixture, quadratic,
        poisson, admixture or deep. In Python, also a model such as GaussianMixture(rank=3).
    method
        auto is the default estimator, published the thesis's algorithm 3.1, proxies its theorem
        5.1.1, and binary_confounder its appendix C.2.
    family
        The outcome's distribution. Effects are on the scale of the link: logit, probit or log.
    r2
        The largest share of the outcome's residual variance that confounders may explain.
    r2_causes
        The largest share of any cause's variance that they may explain. It bounds the effects
        for which the factor model is not identified.
    linear_effects
        Assert that the causes act linearly, so that curvature in the outcome is confounding.
        By default the data decide.
    noise_sd
        The known sd of the outcome's own noise, which limits r2.
    replicates
        Further measurements of the same outcome with independent noise, which limit r2.
    other_outcomes
        Two or more other outcomes with the same confounders and independent noise, which limit r2.
    proxy_causes
        For the proxies method: causes that stand in for the confounders of the others. By default
        half of them.
    null_function
        For the proxies method: functions of causes that say nothing of the outcome given the
        confounders, as a formula such as "I(bread - butter)".
    constant_effects
        Assert that the effects are the same in every row. Rows with an outcome then need not be
        weighted to stand for the others, and average_outcome has narrower intervals.
    outcome_model
        For the published method: reconstruction, substitute, subset, subset_reconstruction, bins,
        propensity_bins or ipw. In Python, also a scikit-learn regressor.
    subset
        Causes that a subset outcome model fits together. Others are fitted one at a time.
    merge_identical
        Treat causes that are equal in every row as one, with their joint effect.
    pairs
        A long table with a row for each unit and each cause that it has. Its column of causes is
        then given as causes.
    unit
        The column that matches pairs to the data.
    cause_names
        Names for the columns of a matrix of causes.
    """
    from deconfounder.causes.fitting import Options, analyse
    from deconfounder.causes.reading import read_causes
    from deconfounder.confounding.naive import require_errors
    from deconfounder.data.arguments import level_and_seed, number
    from deconfounder.data.names import as_names
    from deconfounder.numerics.cluster import using
    from deconfounder.report.progress import showing_progress

    level, seed = level_and_seed(level, seed)
    require_errors(errors, cluster)
    choices = Options(
        model=model,
        rank=rank,
        method=method,
        family=family,
        r2=number("r2", r2, 0, 1, "[]"),
        r2_causes=r2_causes,
        null_causes=as_names(null_causes),
        linear_effects=linear_effects,
        noise_sd=noise_sd,
        proxy_causes=as_names(proxy_causes),
        null_function=as_names(null_function),
        constant_effects=constant_effects,
        outcome_model=outcome_model,
        subset=as_names(subset),
        errors=errors,
        level=level,
        seed=seed,
    )
    roles = {
        "outcome": [outcome],
        "replicates": as_names(replicates),
        "other_outcomes": as_names(other_outcomes),
    }
    is_linear = (method, family) == ("auto", "gaussian") and model in (
        "auto",
        "factor_analysis",
        "ppca",
    )
    is_plain = is_linear and not (roles["replicates"] or roles["other_outcomes"])
    with showing_progress("Reading the data"), using(client):
        study, plan = read_causes(
            data,
            causes,
            roles,
            choices.null_causes,
            choices.proxy_causes,
            pairs=pairs,
            unit=unit,
            cause_names=cause_names,
            merge_identical=merge_identical,
            graph=graph,
            covariates=covariates,
            missing=missing,
            weights=weights,
            cluster=cluster,
            may_stay_sparse=is_plain and model != "ppca",
            stream_seed=seed if is_plain and not merge_identical else None,
        )
        return plan.noted(analyse(study, replace(choices, null_causes=plan.nulls)))
