"""The tables, charts and sentences of a panel analysis."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.confounding.tables import COLUMNS, effect_sentence
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.regression import critical_t
from deconfounder.panels.diagnostics import Shortage, TimePlacebo
from deconfounder.panels.fitting import PanelFit
from deconfounder.panels.reading import Panel, period_text
from deconfounder.panels.uncertainty import averages
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.formatting import cell
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.wording import counted, named, percent

_METHODS = {
    "did": "Difference in differences",
    "sc": "Synthetic control",
    "sdid": "Synthetic difference in differences",
    "entropy": "Weights of maximum entropy",
}
_BLENDED = (
    "synthetic difference in differences",
    "its ridge correction",
    "its fit to recent periods",
)
_INFERENCES = {"placebo": "placebos among the donors", "bootstrap": "a bootstrap of units"}
_UNTESTED = "Whether the units were already drifting apart could not be checked: there are too few"
_SHORTAGES = {"periods": "periods before treatment", "donors": "donors for placebos"}
_UNCONVERGED = (
    "The factor model stopped before it converged: the donors' gaps leave its factors ill "
    "determined, so the estimate should not be trusted. Try a lower `rank`."
)


def describe(panel: Panel, fit: PanelFit, level: float) -> Page:
    design, count = fit.design, len(panel.periods)
    gaps = design.treated - fit.synthetic.outcomes
    means = averages(design, gaps)
    margin = critical_t(fit.uncertainty.df, level) * fit.uncertainty.se
    ranges = np.column_stack([means, means - margin, means + margin])
    index = pd.Index([panel.treatment], name="treatment")
    effects = pd.DataFrame([[*fit.naive, *ranges[0]]], index, COLUMNS[:5])
    observed = averages(design, panel.outcomes[fit.treated])[1 : 1 + count]
    columns = {"observed": observed, "synthetic": observed - means[1 : 1 + count]}
    columns |= dict(zip(["effect", "low", "high"], ranges[1 : 1 + count].T, strict=True))
    by_period = pd.DataFrame(columns | {"treated": design.after.sum(axis=0)}, panel.periods)
    since = np.flatnonzero(~np.isnan(means[1 + count :]))
    index = pd.Index(since - count, name="since_start")
    by_event = pd.DataFrame(ranges[1 + count + since], index, ["effect", "low", "high"])

    times = period_text(panel.periods)
    source = _INFERENCES[fit.uncertainty.inference]
    source += ", which gave the larger error of two methods" * fit.uncertainty.is_larger
    caption = (
        f"The average effect over the treated units and periods, with a {percent(level)} interval "
        f"from {source}. `naive` is the regression with unit and period effects."
    )
    extreme = [
        f"Most of the outcome's noise is in {named(panel.cell(*at) for at in cells)}, which the "
        "estimate may rest on. Check those values."
        for cells in fit.dominant_cells
    ]
    labels = {"x": str(panel.periods.name), "y": str(panel.outcome)}
    marks = pd.DataFrame({"position": np.unique(design.starts) - 0.5})
    paths = Chart(
        name="paths",
        kind="paths",
        title="Observed and synthetic",
        frame=by_period[["observed", "synthetic"]].set_axis(times),
        labels=labels,
        marks=marks,
        caption="With staggered starts, the lines average the units then treated."
        * (len(marks) > 1),
    )
    event_study = Chart(
        name="event_study",
        kind="event_study",
        title="Effect by time since the start",
        frame=by_event,
        labels=labels | {"x": "periods since the start"},
        caption="Intervals are for each period alone. The earlier periods were fitted, so their "
        "closeness to zero is no test.",
    )
    over = "Means over the units then treated; before any is, over all that will be."
    return Page(
        title=f"Effect of {panel.contrast} on {panel.outcome}",
        about=(*_about(panel, fit, times), *panel.notes),
        verdict=(effect_sentence(ranges[0], "On the treated units"), *extreme),
        assumptions=(
            "Without treatment, the treated units would have kept the relation to the donors that "
            "they had before it. Anything else that happened to them alone at the same time is "
            "counted as the effect.",
            "The treatment affects no donor, and nothing before its start.",
        ),
        checks=(
            "Before treatment, the synthetic control misses a treated unit by "
            f"{cell(float(np.sqrt(np.mean(gaps[design.before] ** 2))))} (root mean square).",
            *(() if fit.synthetic.converged else (flagged(_UNCONVERGED),)),
        ),
        tables=(
            Table(name="effects", title="Effect", frame=effects, caption=caption, in_summary=True),
            Table(name="by_period", title="By period", frame=by_period, caption=over),
            Table(
                name="by_event_time",
                title="By time since the start",
                frame=by_event,
                caption="The first treated period is 0.",
            ),
        ),
        charts=(paths, event_study),
    ).joined(
        _placebos(panel, fit, means, paths),
        _in_time(fit.in_time, times),
        _weights(panel, fit, float(means[0])),
    )


def choices_page(fit: PanelFit, rank: object, inference: str) -> Page:
    """What was chosen for the settings that were left at auto."""
    made, used = {}, fit.uncertainty.inference
    if fit.shares is not None:
        made["method"] = Choice("sdid" if fit.shares[0] == 1 else "blend", f"{_method(fit)}.")
    if rank == "auto" and fit.rank is not None:
        made["rank"] = Choice(fit.rank, "It gave the factor estimator the least placebo error.")
    if inference == "auto":
        reason = "It gave the larger error of the two methods."
        if not fit.uncertainty.is_larger and used == "placebo":
            reason = "The treated units are too few, or have too many gaps, for a bootstrap."
        elif not fit.uncertainty.is_larger:
            reason = "The donors are too few, or have too many gaps, to stand in for the treated."
        made["inference"] = Choice(used, reason)
    return Page(choices=Choices(**made))


def _method(fit: PanelFit) -> str:
    factors = counted(fit.rank or 0, "factor")
    if fit.shares is None:
        return _METHODS.get(fit.method, f"The factor estimator, with {factors}")
    parts = zip((*_BLENDED, f"the factor estimator with {factors}"), fit.shares, strict=True)
    return f"Chosen by placebo error: {named(f'{name} ({percent(s)})' for name, s in parts if s)}"


def _about(panel: Panel, fit: PanelFit, times: list[str]) -> Iterator[str]:
    starts = [f"{panel.units[unit]} ({times[panel.starts[unit]]})" for unit in np.sort(fit.treated)]
    sizes = f"{counted(len(fit.donors), 'donor')} and {counted(len(times), 'period')}"
    yield f"{sizes}. Treated: {named(starts)}."
    yield f"{_method(fit)}."
    if len(kept := fit.adjustment.kept):
        yield f"Adjusted for {named(panel.covariate_names[at] for at in kept)}."
    if not fit.adjustment.converged:
        yield (
            "The covariates' slopes had not settled when their fit stopped: the factors can nearly "
            "stand in for them. Try a lower `rank`, or leave them out."
        )
    if dropped := [name for at, name in enumerate(panel.covariate_names) if at not in kept]:
        yield (
            "Dropped, since among the donors they vary only by unit, by period or with other "
            f"covariates: {named(dropped)}."
        )
    if len(gaps := np.argwhere(np.isnan(panel.outcomes))):
        yield f"{counted(len(gaps), 'gap')} left out, the first for {panel.cell(*gaps[0])}."


def _placebos(panel: Panel, fit: PanelFit, means: Floats, paths: Chart) -> Page:
    uncertainty, donors = fit.uncertainty, panel.units[fit.donors[fit.uncertainty.placebo_donors]]
    frame = pd.DataFrame(
        np.transpose(uncertainty.placebo_fits()), donors, ["effect", "earlier_misfit"]
    )
    null = uncertainty.null_effects
    count, larger = len(null), np.sum(np.abs(null) >= abs(means[0]))
    verdict = (
        f"{larger} of {count} placebo treatments of donors give an effect as large (p = "
        f"{(larger + 1) / (count + 1):.2g})."
    )
    gaps = np.column_stack([means[1 : 1 + len(panel.periods)], uncertainty.placebo_gaps[:60].T])
    chart = replace(
        paths,
        name="placebos",
        kind="placebos",
        title="Gaps, beside placebos",
        frame=pd.DataFrame(gaps, paths.frame.index, ["treated", *donors[:60]]),
        caption="Each grey line is a donor, analysed as if it alone were treated.",
    )
    table = Table(name="placebos", title="Each donor as if treated", frame=frame)
    return Page(verdict=(verdict,) if count else (), tables=(table,), charts=(chart,))


def _in_time(found: TimePlacebo | Shortage, times: list[str]) -> Page:
    if isinstance(found, str):
        return Page(checks=(flagged(f"{_UNTESTED} {_SHORTAGES[found]}."),))
    warning = "a warning: the units were already drifting apart"
    sentence = (
        f"Pretending that treatment began in {times[found.start]} gives {cell(found.effect)}, "
        f"where placebos give about {cell(found.typical)}. That is "
        f"{warning if found.is_drifting else 'within chance'}."
    )
    index = pd.Index([times[found.start]], name="pretended_start")
    frame = pd.DataFrame({"effect": found.effect, "typical": found.typical}, index)
    table = Table(name="placebo_in_time", title="An earlier, pretended start", frame=frame)
    return Page(checks=(flagged(sentence, found.is_drifting),), tables=(table,))


def _weights(panel: Panel, fit: PanelFit, effect: float) -> Page:
    weights, estimates = fit.weights.to_frame(), [effect, *fit.without]
    periods = pd.DataFrame({"weight": fit.time_weights}, panel.periods[: len(fit.time_weights)])
    caption = (
        "Averaged over the treated cells."
        + " The factor estimator's are implied, and can be negative." * (fit.rank is not None)
        + " They treat the gaps as filled." * bool(fit.rank and np.isnan(fit.design.donors).any())
    )
    carried = "How each earlier gap is carried into the treated periods."
    tables = (
        Table(name="weights", title="Donors' weights", frame=weights, caption=caption),
        Table(name="time_weights", title="Periods' weights", frame=periods, caption=carried),
        Table(name="leave_one_out", title="Without each donor", frame=fit.without.to_frame()),
    )
    chart = Chart(
        name="weights",
        kind="bars",
        title="Donors' weights",
        frame=weights[:30],
        caption="The 30 heaviest at most.",
        labels={"x": "weight"},
    )
    check = (
        f"Leaving out any one of the {len(fit.without)} heaviest donors gives "
        f"{cell(min(estimates))} to {cell(max(estimates))}."
    )
    return Page(checks=(check,), tables=tables, charts=(chart,))
