"""Units followed over time, some of which become treated (Wang's thesis, section 8.2)."""

from typing import TYPE_CHECKING, Literal, get_args

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.panels.result import PanelResult

Method = Literal["auto", "kriging", "did", "sc", "sdid", "entropy", "factor", "published"]
Inference = Literal["auto", "pooled", "placebo", "bootstrap"]


@p.with_shared_parameters
def panel(
    data: p.Data,
    *,
    unit: p.Column,
    time: p.Column,
    outcome: p.Column,
    treatment: p.Column,
    covariates: p.Covariates = (),
    method: Method = "auto",
    drift: float = 1.0,
    rank: p.Rank = "auto",
    inference: Inference = "auto",
    weights: p.PerRow = None,
    cluster: p.PerRow = None,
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
        A column that is 1 where a unit is treated, and otherwise 0. Two labels also serve, with
        treated.
    covariates
        Columns that the treatment does not affect, or a formula. One that never changes within a
        unit lets trends differ by it.
    method
        auto is kriging, which predicts each unit from its own untreated periods and takes any
        pattern of treatment, as does did, difference in differences. sc is synthetic control, sdid
        synthetic difference in differences, entropy (or published) the weights of maximum entropy,
        and factor the generalised synthetic control.
    drift
        The bounds let the gap change in each period by this multiple of the most that it did
        before treatment.
    rank
        For the factor method, the number of factors, or auto to choose it by placebo error.
    inference
        Where intervals come from: placebos among the donors, the spread of the treated units
        (bootstrap), or both pooled by the number of treated units, as auto does.
    weights
        A column of weights, such as population, for the fit and for the average effect.
    cluster
        A column that groups whole units, such as the state that sets a county's policy.

    Returns
    -------
    PanelResult
        The average effect on the treated, its bounds and course over time, and the checks.

    Examples
    --------
    >>> world = dc.simulate.panel(10, 20)
    >>> dc.panel(world.data, **world.roles, method="sdid").choices.inference.value
    'placebo'
    """
    from deconfounder.data.arguments import level_and_seed, number, one_of
    from deconfounder.graph.consult import consult
    from deconfounder.panels.fitting import fit_panel
    from deconfounder.panels.page import choices_page, describe
    from deconfounder.panels.reading import read_panel
    from deconfounder.panels.result import PanelResult
    from deconfounder.report.progress import showing_progress

    level, seed = level_and_seed(level, seed)
    one_of("method", method, get_args(Method))
    one_of("inference", inference, get_args(Inference))
    drift = number("drift", drift, 0)
    with showing_progress("Reading the data"):
        causal = {"treatment": [treatment], "outcome": [outcome]}
        plan = consult(graph, "sensitivity", data, causal, covariates, built_in=[unit, time])
        roles = {"unit": unit, "time": time, "outcome": outcome, "treatment": treatment}
        table = read_panel(plan.data, roles, plan.covariates, weights, cluster, treated, missing)
        estimator = {"auto": "kriging", "published": "entropy"}.get(method, method)
        fit = fit_panel(table, estimator, rank, inference, level, seed)
        page = describe(table, fit, drift).joined(choices_page(table, fit, method, rank, inference))
        return plan.noted(PanelResult(page=page, rank=fit.estimate.rank))
