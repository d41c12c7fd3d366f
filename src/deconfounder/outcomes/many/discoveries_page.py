"""The ranked table, and for many outcomes the count of discoveries and the charts of them all."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from deconfounder.confounding.estimates import t_intervals
from deconfounder.confounding.regions import Regions
from deconfounder.confounding.verdict import DISTRUST
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.outcomes.many.fit import OutcomesFit
from deconfounder.outcomes.many.rows import MANY
from deconfounder.report.page import Chart, Page, Table
from deconfounder.wording import counted, named, percent

_RANKED = ["estimate", "low", "high", "p", "q", "bound_low", "bound_high"]
_MOST_NAMED, _MOST_LABELLED = 5, 10
_ACROSS, _UP = 240, 130
_BINS = 20


def _ranking(effects: pd.DataFrame, nulls: Ints) -> Ints:
    """By p, and by t where that has underflowed. Nulls are not tested, so they have no place."""
    size = np.abs(effects["estimate"]) / (effects["se"] + 1e-300)
    order = np.lexsort((-size, effects["p"]))
    return order[~np.isin(order, nulls)]


def _excludes_zero(effects: pd.DataFrame) -> Bools:
    return ((effects["bound_low"] > 0) | (effects["bound_high"] < 0)).to_numpy()


def discovery_sentences(
    effects: pd.DataFrame,
    survived: Floats,
    regions: Regions,
    of_what: str,
    phrase: Callable[[float], str],
) -> list[str]:
    """In place of ``sign_sentences``, for more effects than can be named."""
    ranking, rate = _ranking(effects, regions.nulls), percent(1 - regions.level)
    found = ranking[effects["q"].to_numpy()[ranking] <= 1 - regions.level]
    safe, is_up = found[_excludes_zero(effects)[found]], effects["estimate"].to_numpy() > 0
    doubt, tested = [DISTRUST] * regions.is_distrusted, counted(len(ranking), "outcome")

    def leading(rows: Ints) -> str:
        names = named(f"{effects.index[at]} ({'-+'[int(is_up[at])]})" for at in rows[:_MOST_NAMED])
        return f", led by {names}" if len(rows) > _MOST_NAMED else f": {names}"

    if not len(found):
        return [*doubt, f"No effect is evident among {tested} at a false discovery rate of {rate}."]
    up = np.count_nonzero(is_up[found])
    sentence = (
        f"At a false discovery rate of {rate} there are effects on {len(found):,} of {tested}, "
        f"{up:,} up and {len(found) - up:,} down{leading(found)}."
    )
    if not regions.total:
        return [*doubt, sentence]
    strength = (
        f"up to {phrase(regions.total / (1 + regions.total))} of the {of_what}'s residual variance"
    )
    if not len(safe):
        bounds = f"None survives the bounds: confounding of {strength} could explain each one."
    else:
        bounds = (
            f"Of those, {len(safe):,} survive{'s' * (len(safe) == 1)} the bounds, which allow "
            f"confounding of {strength}"
            f"{leading(safe[np.argsort(-survived[safe], kind='stable')])}."
        ) + " The others rest on the estimate's assumption." * (len(safe) < len(found))
    return [*doubt, sentence, bounds]


def discoveries_page(fit: OutcomesFit, regions: Regions, effects: pd.DataFrame) -> Page:
    ranking, is_many = _ranking(effects, regions.nulls), len(effects) > MANY
    table = Table(
        name="ranked",
        title="Outcomes in order of evidence",
        frame=effects[_RANKED].assign(survives_bounds=_excludes_zero(effects)).iloc[ranking],
        caption="By `p`, without any nulls. `survives_bounds` is whether the bounds exclude zero. "
        "They make no allowance for the number of tests, so read it together with `q`.",
        in_report=is_many,
    )
    if not (is_many and len(ranking)):
        return Page(tables=(table,))
    evidence = regions.evidence
    naive = t_intervals(evidence.naive, fit.naive_se, evidence.df, fit.level)[3][ranking]
    charts = _volcano(table.frame, fit.level), _p_values(naive, table.frame["p"].to_numpy())
    return Page(tables=(table,), charts=charts)


def _volcano(ranked: pd.DataFrame, level: float) -> Chart:
    x, y = ranked["estimate"].to_numpy(), -np.log10(np.maximum(ranked["p"].to_numpy(), 1e-300))
    is_found = ranked["q"].to_numpy() <= 1 - level
    kinds = is_found * (1 + ranked["survives_bounds"].to_numpy())
    column, row = (
        ((v - v.min()) / (np.ptp(v) + 1e-300) * (cells - 1)).astype(int)
        for v, cells in ((x, _ACROSS), (y, _UP))
    )
    # One point of each kind for each cell of a grid over the plot.
    grid = np.zeros((3, _ACROSS, _UP), dtype=int)
    grid[kinds, column, row] = np.arange(len(x))
    at = np.union1d(grid, np.arange(min(_MOST_LABELLED, len(x))))
    names = np.array(["not evident", "discovery", "survives the bounds"], dtype=object)
    frame = pd.DataFrame(
        {"estimate": x[at], "minus_log10_p": y[at], "kind": names[kinds[at]]}, ranked.index[at]
    )
    counts = np.bincount(kinds, minlength=3)
    return Chart(
        name="volcano",
        kind="volcano",
        title="Effects and their evidence",
        frame=frame,
        caption=f"Discoveries have `q` of at most {percent(1 - level)}, and the leading ones are "
        "named. Points that would hide each other are drawn once.",
        labels={
            names[0]: f"not evident ({counts[0]:,})",
            names[1]: f"discovery only ({counts[1]:,})",
            names[2]: f"also survives the bounds ({counts[2]:,})",
        },
        marks=frame.iloc[: min(_MOST_LABELLED, is_found.sum()), :2],
    )


def _p_values(naive: Floats, adjusted: Floats) -> Chart:
    counts = {
        name: np.histogram(p, _BINS, (0, 1))[0]
        for name, p in (("naive", naive), ("adjusted", adjusted))
    }
    return Chart(
        name="p_values",
        kind="p_values",
        title="p-values before and after adjustment",
        frame=pd.DataFrame(counts, pd.Index(np.arange(_BINS) / _BINS, name="from")),
        caption="Outcomes with no effect spread evenly, and effects add a peak at zero. The line "
        "is an even spread of them all. Shared factors tilt the whole histogram, either way.",
    )
