"""What a panel's bounds and checks found."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import stdtr

from deconfounder.numerics.arrays import Ints
from deconfounder.panels.drift import DriftBounds
from deconfounder.panels.fitting import PanelFit
from deconfounder.panels.reading import Panel, period_text
from deconfounder.report.formatting import cell
from deconfounder.report.page import Page, Table, flagged
from deconfounder.wording import counted, named, p_value

_SIZE = 0.05  # of the tests of drift
_NOTABLY_WIDER = 1.2
_DRIFTING = "the units were already drifting apart."
_UNTESTED = (
    "Whether the units were already drifting apart could not be checked: there are too few periods "
    "before treatment."
)
_UNCONVERGED = (
    "The factor model stopped before it converged: the donors' gaps leave its factors ill "
    "determined, so the estimate should not be trusted. Try a lower `rank`."
)
_UNSETTLED = (
    "The covariates' slopes had not settled when their fit stopped: the factors can nearly stand "
    "in for them. Try a lower `rank`, or leave them out."
)


def unit_names(panel: Panel, fit: PanelFit, rows: Ints | list[int]) -> pd.Index:
    return panel.units[fit.design.units[rows]]


def checks_page(panel: Panel, fit: PanelFit) -> Page:
    extreme = [
        "Most of the outcome's noise is in "
        f"{named(panel.cell(fit.design.units[unit], period) for unit, period in cells)}, which the "
        "estimate may rest on. Check those values."
        for cells in fit.dominant_cells
    ]
    return Page(verdict=tuple(extreme), checks=tuple(_fit(panel, fit))).joined(
        _pre_trend(panel, fit), _in_time(panel, fit)
    )


def bounds_sentence(bounds: DriftBounds, drift: float, is_signed: bool) -> str:
    if bounds.trend is None:
        return "With no earlier change to go by, the data do not limit the effect under drift."
    (low, high), breakdown = bounds.at(drift), bounds.breakdown()
    pace = "as fast as" if drift == 1 else f"{drift:g} times as fast as"
    sentence = (
        f"If the gap could go on changing {pace} it ever did before treatment, the effect is "
        f"between {cell(low)} and {cell(high)}."
    )
    if not is_signed:
        return sentence
    if breakdown > 1e6:
        return f"{sentence} The gap never changed, so no multiple of that loses the sign."
    multiple = float(f"{breakdown:.2g}")
    return f"{sentence} The sign is lost at {multiple:g} times the largest earlier change."


def _fit(panel: Panel, fit: PanelFit) -> Iterator[str]:
    if found := fit.earlier_fit:
        sentence = (
            f"Before treatment, the treated units are missed by {cell(found.treated)} (root mean "
            f"square), and placebos by {cell(found.placebos)}."
        )
        if len(found.poor):
            sentence += (
                f" That is a poor fit, worst for {named(unit_names(panel, fit, found.poor))}: no "
                "donor may be a good guide. The interval is wider for it."
            )
        yield flagged(sentence, len(found.poor))
    if fit.uncertainty.widening >= _NOTABLY_WIDER:
        yield (
            "The treated units' earlier misses do not average out over them, so their later ones "
            f"may not. The standard error is {fit.uncertainty.widening:.1f} times as large for it."
        )
    if not fit.estimate.converged:
        yield flagged(_UNCONVERGED)
    if not fit.estimate.slopes_converged:
        yield flagged(_UNSETTLED)


def _pre_trend(panel: Panel, fit: PanelFit) -> Page:
    row = dict.fromkeys(["p", "F", "terms", "df", "units", "periods", "largest_change"], np.nan)
    check, notes = flagged(_UNTESTED), []
    if trend := fit.bounds.trend:
        found = (trend.p, trend.statistic, trend.terms, trend.df, trend.n_units, len(trend.changes))
        row = dict(zip(row, (*found, np.abs(trend.changes).max()), strict=True))
        check = (
            f"A joint test of the gap's last {counted(len(trend.changes), 'change')} before "
            f"treatment gives {p_value(trend.p)}"
        )
        if trend.p < _SIZE:
            most = named(unit_names(panel, fit, trend.leading))
            check = flagged(f"{check}: {_DRIFTING} That shows most in {most}.")
        else:
            check += ", which is within chance."
        if short := fit.design.n_treated - trend.n_units:
            lacking = counted(short, "treated unit")
            notes.append(f"The test of earlier trends lacks {lacking} with too few periods.")
    table = Table(
        name="pre_trend",
        title="Earlier trends",
        frame=pd.DataFrame(
            row | {"breakdown": fit.bounds.breakdown()},
            pd.Index([panel.treatment], name="treatment"),
        ),
        caption="`p` tests the earlier gaps jointly. `breakdown` is the `drift` at which the "
        "bounds reach zero.",
    )
    return Page(checks=(check, *notes), tables=(table,))


def _in_time(panel: Panel, fit: PanelFit) -> Page:
    if (found := fit.in_time) is None:
        untested = "There are too few earlier periods to pretend that treatment began sooner."
        return Page(checks=(flagged(untested),) * fit.estimate.are_fitted)
    start = period_text(panel.periods)[found.start]
    sentence = (
        f"Pretending that treatment began in {start} gives {cell(found.effect)}, where chance "
        f"gives about {cell(found.se)}"
    )
    if 2 * stdtr(found.df, -abs(found.effect) / found.se) < _SIZE:
        most = named(panel.units[found.leading])
        sentence = flagged(f"{sentence}: {_DRIFTING} That shows most in {most}.")
    else:
        sentence += "."
    index = pd.Index([start], name="pretended_start")
    frame = pd.DataFrame({"effect": found.effect, "typical": found.se}, index)
    table = Table(name="placebo_in_time", title="An earlier, pretended start", frame=frame)
    return Page(checks=(sentence,), tables=(table,))
