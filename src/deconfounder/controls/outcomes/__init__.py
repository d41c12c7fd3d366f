"""One treatment, and many outcomes that it cannot affect (Wang's thesis, section 8.1)."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.controls.outcomes.result import ControlOutcomesResult


@p.with_shared_parameters
def control_outcomes(
    data: p.Data,
    *,
    treatment: p.Column,
    outcome: p.Column,
    controls: Annotated[Any, list[str]],
    covariates: p.Covariates = (),
    model: p.Model = "auto",
    rank: p.Rank = "auto",
    method: Literal["auto", "published"] = "auto",
    adjustment: Literal["auto", "regression", "weighting"] = "auto",
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    control_names: Annotated[Iterable[Hashable], None] = (),
    graph: p.Graph = None,
    treated: p.Label = None,
    missing: p.Missing = None,
    weights: p.PerRow = None,
    cluster: p.PerRow = None,
    level: float = 0.95,
    seed: int = 0,
) -> "ControlOutcomesResult":
    """The effect of a binary treatment, with confounders measured through control outcomes.

    Parameters
    ----------
    treatment
        The column of the treatment, which has two values.
    controls
        Outcomes that share the confounders and that the treatment cannot affect: columns, or
        patterns. In Python, also a sparse or dense matrix.
    model
        The factor model of the controls, as for many causes, or shares for a sparse log. auto is
        shares where that suits, and otherwise a linear one.
    method
        auto corrects for noise in the substitute confounder. published is the thesis's algorithm
        8.1, which does not.
    adjustment
        regression, or weighting by the odds of treatment. auto weights binary and count outcomes.
    family
        Of the published method's outcome regression. Its section 8.3 uses poisson.
    control_names
        Names for the columns of a matrix of controls.

    Returns
    -------
    ControlOutcomesResult
        The effect on the treated, the average effect, and the ``balance`` that was reached.

    Examples
    --------
    >>> world = dc.simulate.control_outcomes(rank=1)
    >>> list(dc.control_outcomes(world.data, **world.roles).average_effects.index)
    ['on the treated', 'on the untreated', 'average']
    """
    from deconfounder.controls.outcomes.fitting import (
        ControlsSettings,
        fit_controls,
        without_thin_rows,
    )
    from deconfounder.controls.outcomes.page import choices_page, describe
    from deconfounder.controls.outcomes.reading import without_derived
    from deconfounder.controls.outcomes.result import ControlOutcomesResult
    from deconfounder.data.arguments import level_and_seed, one_of
    from deconfounder.data.cause_matrix import is_matrix, with_matrix
    from deconfounder.data.names import as_names
    from deconfounder.data.study import read_study
    from deconfounder.errors import InputError
    from deconfounder.graph.consult import consult
    from deconfounder.report.progress import showing_progress

    level, seed = level_and_seed(level, seed)
    one_of("method", method, ["auto", "published"])
    one_of("adjustment", adjustment, ["auto", "regression", "weighting"])
    one_of("family", family, ["gaussian", "binomial", "poisson"])
    if family != "gaussian" and (method != "published" or adjustment == "weighting"):
        raise InputError(
            "`family` belongs to the outcome regression of `method='published'`. Leave it out: "
            "weighting, which the default gives binary and count outcomes, needs none."
        )
    settings = ControlsSettings(
        model=model,
        rank=rank,
        is_published=method == "published",
        adjustment=adjustment,
        family=family,
        level=level,
        seed=seed,
    )
    with showing_progress("Reading the data"):
        if is_matrix(controls):
            data, controls = with_matrix(data, [treatment, outcome], controls, control_names)
        roles = {"treatment": [treatment], "outcome": [outcome], "controls": as_names(controls)}
        plan = consult(
            graph, "control_outcomes", data, roles, covariates, per_row=(weights, cluster)
        )
        study = read_study(
            plan.data,
            roles,
            covariates=plan.covariates,
            weights=weights,
            cluster=cluster,
            treated=treated,
            missing=missing,
            may_be_constant=["controls"],
        )
        study, shares = without_thin_rows(without_derived(study), settings)
        fit = fit_controls(study, settings, shares)
        page = describe(study, fit, settings).joined(choices_page(fit, settings))
        return plan.noted(ControlOutcomesResult(page=page, rank=fit.scores.rank))
