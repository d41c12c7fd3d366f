"""Units followed over time, some of which become treated (Wang's thesis, section 8.2)."""

from typing import TYPE_CHECKING, Literal

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.panels.result import PanelResult


@p.with_shared_parameters
def panel(
    data: p.Data,
    *,
    unit: p.Column,
    time: p.Column,
    outcome: p.Column,
    treatment: p.Column,
    covariates: p.Covariates = (),
    method: Literal["auto", "did", "sc", "sdid", "entropy", "factor", "published"] = "auto",
    rank: p.Rank = "auto",
    inference: Literal["auto", "placebo", "bootstrap"] = "auto",
    graph: p.Graph = None,
    treated: p.Label = None,
    missing: p.Missing = None,
    level: float = 0.95,
    seed: int = 0,
) -> "PanelResult":
    """The effect of a treatment that some units start, against a synthetic control of the others.

    Parameters
    ----------
    unit
        The column that names each unit.
    time
        The column of periods: numbers or dates.
    treatment
        A column that is 1 from the period in which a unit's treatment starts, and otherwise 0.
        Two labels also serve, with treated.
    covariates
        Columns that vary over time and that the treatment does not affect, or a formula.
    method
        auto improves on sdid as far as placebos show a gain. did is difference in differences, sc
        synthetic control, sdid synthetic difference in differences, entropy (or published) the
        weights of maximum entropy, and factor the generalised synthetic control.
    rank
        For the factor method, the number of factors, or auto to choose it by placebo error.
    inference
        Where intervals come from. auto suits the number of treated units.

    Returns
    -------
    PanelResult
        The average effect on the treated, its course over time, the weights and the placebos.

    Examples
    --------
    >>> world = dc.simulate.panel(10, 20)
    >>> dc.panel(world.data, **world.roles, method="sdid").choices.inference.value
    'placebo'
    """
    from deconfounder.data.arguments import level_and_seed, one_of
    from deconfounder.graph.consult import consult
    from deconfounder.panels.fitting import fit_panel
    from deconfounder.panels.page import choices_page, describe
    from deconfounder.panels.reading import read_panel
    from deconfounder.panels.result import PanelResult
    from deconfounder.report.progress import showing_progress

    level, seed = level_and_seed(level, seed)
    one_of("method", method, ["auto", "did", "sc", "sdid", "entropy", "factor", "published"])
    one_of("inference", inference, ["auto", "placebo", "bootstrap"])
    with showing_progress("Reading the data"):
        roles = {"treatment": [treatment], "outcome": [outcome]}
        plan = consult(graph, "sensitivity", data, roles, covariates, built_in=[unit, time])
        table = read_panel(
            plan.data, unit, time, outcome, treatment, plan.covariates, treated, missing
        )
        fit = fit_panel(
            table, "entropy" if method == "published" else method, rank, inference, seed
        )
        page = describe(table, fit, level).joined(choices_page(fit, rank, inference))
        return plan.noted(PanelResult(page=page, rank=fit.rank))
