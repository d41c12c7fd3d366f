"""The tables, charts and sentences of a panel analysis."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.confounding.tables import effect_sentence
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.influence import dominant_rows
from deconfounder.numerics.regression import critical_t
from deconfounder.panels.estimators import Design
from deconfounder.panels.fitting import PanelFit
from deconfounder.panels.reading import Panel, period_text
from deconfounder.panels.resampling import is_usable, single_placebos
from deconfounder.panels.uncertainty import averages
from deconfounder.report.formatting import cell
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.wording import counted, named, percent

_MOST_LEFT_OUT = 15
_UNTESTED = "Whether the units were already drifting apart could not be checked"
_UNSETTLED = (
    "The factor model stopped before it converged: the donors' gaps leave its factors ill "
    "determined, so the estimate should not be trusted. Try a lower `rank`."
)


def describe(panel: Panel, fit: PanelFit, level: float) -> Page:
    design, count = fit.design, len(panel.periods)
    gaps = design.treated - fit.synthetic.outcomes
    means = averages(design, gaps)
    margin = critical_t(fit.uncertainty.df, level) * fit.uncertainty.se
    ranges = np.column_stack([means, means - margin, means + margin])
    effects = pd.DataFrame(
        [[*fit.naive, *ranges[0]]],
        pd.Index([panel.treatment], name="treatment"),
        ["naive", "naive_se", "estimate", "low", "high"],
    )
    observed = averages(design, panel.outcomes[fit.treated])[1 : 1 + count]
    columns = {"observed": observed, "synthetic": observed - means[1 : 1 + count]}
    columns |= dict(zip(["effect", "low", "high"], ranges[1 : 1 + count].T, strict=True))
    by_period = pd.DataFrame(columns | {"treated": design.after.sum(axis=0)}, panel.periods)
    since = np.flatnonzero(~np.isnan(means[1 + count :]))
    by_event = pd.DataFrame(
        ranges[1 + count + since],
        pd.Index(since - count, name="since_start"),
        ["effect", "low", "high"],
    )

    times, first = period_text(panel.periods), int(design.starts.min())
    starts = [f"{panel.units[unit]} ({times[panel.starts[unit]]})" for unit in np.sort(fit.treated)]
    about = [
        f"{counted(len(fit.donors), 'donor')} and {counted(count, 'period')}. Treated: "
        f"{named(starts)}.",
        f"{fit.description}.",
        *fit.notes,
    ]
    if missing := np.isnan(panel.outcomes).sum():
        about.append(
            f"{counted(missing, 'gap')} left out, the first for "
            f"{panel.cell(*np.argwhere(np.isnan(panel.outcomes))[0])}."
        )
    caption = (
        f"The average effect over the treated units and periods, with a {percent(level)} interval "
        f"from {fit.uncertainty.source}. `naive` is the regression with unit and period effects."
    )
    early = gaps[design.before]
    marks = pd.DataFrame({"position": np.unique(design.starts) - 0.5})
    labels = {"x": str(panel.periods.name), "y": str(panel.outcome)}
    page = Page(
        title=f"Effect of {panel.contrast} on {panel.outcome}",
        about=(*about, *panel.notes),
        verdict=(effect_sentence(ranges[0], "On the treated units"), *_extreme_cells(panel)),
        assumptions=(
            "Without treatment, the treated units would have kept the relation to the donors that "
            "they had before it. Anything else that happened to them alone at the same time is "
            "counted as the effect.",
            "The treatment affects no donor, and nothing before its start.",
        ),
        checks=(
            "Before treatment, the synthetic control misses a treated unit by "
            f"{cell(float(np.sqrt(np.mean(early**2))))} (root mean square).",
            *(() if fit.synthetic.converged else (flagged(_UNSETTLED),)),
        ),
        tables=(
            Table(name="effects", title="Effect", frame=effects, caption=caption, in_summary=True),
            Table(
                name="by_period",
                title="By period",
                frame=by_period,
                caption="Means over the units then treated; before any is, over all that will be.",
            ),
            Table(
                name="by_event_time",
                title="By time since the start",
                frame=by_event,
                caption="The first treated period is 0.",
            ),
        ),
        charts=(
            Chart(
                name="paths",
                kind="paths",
                title="Observed and synthetic",
                frame=by_period[["observed", "synthetic"]].set_axis(times),
                labels=labels,
                marks=marks,
                caption="With staggered starts, the lines average the units then treated."
                if len(marks) > 1
                else "",
            ),
            Chart(
                name="event_study",
                kind="event_study",
                title="Effect by time since the start",
                frame=by_event,
                labels=labels | {"x": "periods since the start"},
                caption=(
                    "Intervals are for each period alone. The earlier periods were fitted, so "
                    "their closeness to zero is no test."
                ),
            ),
        ),
    )
    placebos = _placebos(
        panel, fit, means, replace(page.charts[0], frame=by_period[["effect"]].set_axis(times))
    )
    return page.joined(placebos, _in_time(fit, first, times), _weights(panel, fit, float(means[0])))


def _extreme_cells(panel: Panel) -> list[str]:
    """Medians take out the units, the periods and the effect, since no few cells can move them."""
    cells = pd.DataFrame(panel.outcomes)
    rest = cells.sub(cells.median(axis=1), axis=0)
    values = (rest - rest.median()).to_numpy(copy=True)
    seen = ~np.isnan(values)
    places = np.argwhere(seen)
    for own, start in zip(values, panel.starts, strict=True):
        for span in (own[:start], own[start:]) if start < len(own) else ():
            span -= np.nanmedian(span) if not np.isnan(span).all() else 0
    return [
        f"Most of the outcome's noise is in {named(panel.cell(*at) for at in places[rows])}, "
        "which the estimate may rest on. Check those values."
        for rows in dominant_rows(values[seen][:, None]).values()
    ]


def _placebos(panel: Panel, fit: PanelFit, means: Floats, own: Chart) -> Page:
    uncertainty, donors = fit.uncertainty, panel.units[fit.donors[fit.uncertainty.placebo_donors]]
    gaps = uncertainty.placebo_gaps
    after = np.arange(gaps.shape[1]) >= uncertainty.placebo_starts[:, None]
    effects, misfit = (
        np.nanmean(np.where(cells, values, np.nan), axis=1)
        for cells, values in ((after, gaps), (~after, gaps**2))
    )
    frame = pd.DataFrame({"effect": effects, "earlier_misfit": np.sqrt(misfit)}, donors)
    verdict = []
    if len(null := uncertainty.null_effects):
        larger = int(np.sum(np.abs(null) >= abs(means[0])))
        verdict.append(
            f"{larger} of {len(null)} placebo treatments of donors give an effect as large (p = "
            f"{(larger + 1) / (len(null) + 1):.2g})."
        )
    lines = pd.DataFrame(
        np.column_stack([own.frame, gaps[:60].T]), own.frame.index, ["treated", *donors[:60]]
    )
    caption = "Each grey line is a donor, analysed as if it alone were treated."
    return Page(
        verdict=tuple(verdict),
        tables=(Table(name="placebos", title="Each donor as if treated", frame=frame),),
        charts=(
            replace(
                own,
                name="placebos",
                kind="placebos",
                title="Gaps, beside placebos",
                frame=lines,
                caption=caption,
            ),
        ),
    )


def _in_time(fit: PanelFit, first: int, times: list[str]) -> Page:
    """Pretend that treatment began earlier, using only periods before it really did."""
    design = fit.design
    start = first - min(first // 3, len(times) - first)
    early = Design(
        design.donors[:, :first], design.treated[:, :first], np.full(len(design.starts), start)
    )
    if start == first or start < (fit.rank or 0) + 2 or not is_usable(early):
        return Page(checks=(flagged(f"{_UNTESTED}: there are too few periods before treatment."),))
    effect = fit.estimator(early).effect(early)
    errors = [
        fit.estimator(p).effect(p)
        for _, p in single_placebos(early, np.random.default_rng(0), 20)
        if is_usable(p)
    ]
    if not errors:
        return Page(checks=(flagged(f"{_UNTESTED}: there are too few donors for placebos."),))
    typical = float(
        np.sqrt(np.mean(np.square(errors)) * (1 / len(design.starts) + 1 / len(design.donors)))
    )
    is_drifting = abs(effect) > 2.1 * typical + 1e-9 * np.nanstd(design.donors)
    finding = (
        "That is a warning: the units were already drifting apart."
        if is_drifting
        else "That is within chance."
    )
    frame = pd.DataFrame(
        {"effect": [effect], "typical": [typical]}, pd.Index([times[start]], name="pretended_start")
    )
    return Page(
        checks=(
            flagged(
                f"Pretending that treatment began in {times[start]} gives {cell(effect)}, where "
                f"placebos give about {cell(typical)}. {finding}",
                is_drifting,
            ),
        ),
        tables=(Table(name="placebo_in_time", title="An earlier, pretended start", frame=frame),),
    )


def _weights(panel: Panel, fit: PanelFit, effect: float) -> Page:
    design, synthetic = fit.design, fit.synthetic
    shares = design.after.sum(axis=1) / design.after.sum()
    units = shares @ synthetic.unit_weights
    order = np.lexsort((fit.donors, -units.round(12)))
    weights = pd.DataFrame({"weight": units[order]}, panel.units[fit.donors[order]])
    reduced = {
        at: replace(design, donors=np.delete(design.donors, at, axis=0))
        for at in order[:_MOST_LEFT_OUT]
        if units[at] > 1e-6
    }
    without = {
        at: fit.estimator(each).effect(each) for at, each in reduced.items() if is_usable(each)
    }
    left_out = pd.DataFrame(
        {"estimate": list(without.values())}, panel.units[fit.donors[list(without)]]
    )
    low, high = min([effect, *without.values()]), max([effect, *without.values()])
    last = design.starts.max()
    time_weights = pd.DataFrame(
        {"weight": (shares @ synthetic.time_weights)[:last]}, panel.periods[:last]
    )
    caption = (
        "Averaged over the treated cells."
        + " The factor estimator's are implied, and can be negative." * (fit.rank is not None)
        + " They treat the gaps as filled." * bool(fit.rank and np.isnan(design.donors).any())
    )
    return Page(
        checks=(
            f"Leaving out any one of the {len(without)} heaviest donors gives {cell(low)} to "
            f"{cell(high)}.",
        ),
        tables=(
            Table(name="weights", title="Donors' weights", frame=weights, caption=caption),
            Table(
                name="time_weights",
                title="Periods' weights",
                frame=time_weights,
                caption="How each earlier gap is carried into the treated periods.",
            ),
            Table(name="leave_one_out", title="Without each donor", frame=left_out),
        ),
        charts=(
            Chart(
                name="weights",
                kind="bars",
                title="Donors' weights",
                frame=weights[:30],
                caption="The 30 heaviest at most.",
                labels={"x": "weight"},
            ),
        ),
    )
