"""Checks of a panel estimate: an earlier start, fewer donors, and cells that dominate."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.influence import dominant_rows
from deconfounder.panels.estimators import Design, Estimator
from deconfounder.panels.reading import Panel
from deconfounder.panels.resampling import is_usable, single_placebos

_MOST_LEFT_OUT = 15


@dataclass(frozen=True)
class TimePlacebo:
    start: int
    effect: float
    typical: float  # the size of such an effect among the donors
    is_drifting: bool


# What there is too little of, for a placebo in time.
Shortage = Literal["periods", "donors"]


def placebo_in_time(design: Design, estimator: Estimator, rank: int) -> TimePlacebo | Shortage:
    """Pretend that treatment began earlier, using only periods before it really did."""
    first, n_treated = int(design.starts.min()), len(design.starts)
    start = first - min(first // 3, design.donors.shape[1] - first)
    early = Design(design.donors[:, :first], design.treated[:, :first], np.full(n_treated, start))
    if start == first or start < rank + 2 or not is_usable(early):
        return "periods"
    placebos = single_placebos(early, np.random.default_rng(0), 20)
    if not (errors := [estimator(p).effect(p) for _, p in placebos]):
        return "donors"
    effect = estimator(early).effect(early)
    typical = float(np.sqrt(np.mean(np.square(errors)) * (1 / n_treated + 1 / len(design.donors))))
    is_drifting = abs(effect) > 2.1 * typical + 1e-9 * np.nanstd(design.donors)
    return TimePlacebo(start, effect, typical, bool(is_drifting))


def leave_one_out(
    design: Design, estimator: Estimator, weights: Floats, order: Ints
) -> dict[int, float]:
    """The estimate without each of the first donors in this order that have any weight."""
    reduced = {
        at: replace(design, donors=np.delete(design.donors, at, axis=0))
        for at in order[:_MOST_LEFT_OUT]
        if weights[at] > 1e-6
    }
    return {at: estimator(each).effect(each) for at, each in reduced.items() if is_usable(each)}


def dominant_cells(panel: Panel) -> list[Ints]:
    """Medians take out the units, the periods and the effect, since no few cells can move them."""
    cells = pd.DataFrame(panel.outcomes)
    rest = cells.sub(cells.median(axis=1), axis=0)
    values = (rest - rest.median()).to_numpy(copy=True)
    seen = ~np.isnan(values)
    for own, start in zip(values, panel.starts, strict=True):
        for span in (own[:start], own[start:]) if start < len(own) else ():
            span -= np.nanmedian(span) if not np.isnan(span).all() else 0
    return [np.argwhere(seen)[rows] for rows in dominant_rows(values[seen][:, None]).values()]
