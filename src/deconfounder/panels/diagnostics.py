"""Checks of a panel estimate: its fit, an earlier start, fewer donors, and cells that dominate."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, squared_norms
from deconfounder.numerics.influence import dominant_rows
from deconfounder.panels.design import Design, any_of
from deconfounder.panels.estimate import PanelEstimate
from deconfounder.panels.placebos import ratio
from deconfounder.panels.resampling import synthesise
from deconfounder.panels.uncertainty import Uncertainty, measure_uncertainty, misfit

MOST_LEFT_OUT = 15
LEAST_WEIGHT = 1e-3  # of a donor that is worth leaving out
_POOR_FIT = 2.5  # times the placebos' misfit
_MOST_NAMED = 3


@dataclass(frozen=True, eq=False)
class EarlierFit:
    """Root mean squares of the gaps while untreated."""

    treated: float
    placebos: float
    poor: Ints  # the units that are fitted worst, if the fit is poor


def earlier_fit(
    design: Design, estimate: PanelEstimate, uncertainty: Uncertainty
) -> EarlierFit | None:
    """None if no unit has two untreated periods."""
    shares = uncertainty.groups.shares[:, 0] * ~np.isnan(uncertainty.misfits)
    others = uncertainty.placebo_misfits[~np.isnan(uncertainty.placebo_misfits)]
    if not shares.any() or not len(others):
        return None
    own = np.sqrt(shares @ np.nan_to_num(uncertainty.misfits) ** 2 / shares.sum())
    usual, poor = np.sqrt(np.mean(others**2)), np.zeros(0, int)
    if own > _POOR_FIT * usual + 1e-9 * np.abs(design.outcomes).max():
        parts = ratio(*misfit(estimate.gaps, design.untreated[: design.n_treated]), 0)
        parts *= design.summaries.shares[:, 0]
        poor = np.argsort(-parts)[:_MOST_NAMED]
        poor = poor[parts[poor] >= parts.max() / 3]
    return EarlierFit(float(own), float(usual), poor)


def placebo_rank(uncertainty: Uncertainty, effect: float) -> tuple[int, int]:
    """How many placebos have as large an effect for their scale as the one treated unit, of all."""
    sizes = np.abs(uncertainty.placebo_effects) / np.sqrt(uncertainty.scales.placebos)
    sizes = sizes[~np.isnan(sizes)]
    own = abs(effect) / np.sqrt(uncertainty.scales.treated[0])
    return int(np.count_nonzero(sizes >= own)), len(sizes)


@dataclass(frozen=True, eq=False)
class TimePlacebo:
    start: int
    effect: float
    se: float
    df: float
    leading: Ints  # positions in the panel, of the units that add most to the effect


def placebo_in_time(design: Design, method: str, rank: int | None, seed: int) -> TimePlacebo | None:
    """Pretend that treatment began earlier, using only periods before it really did.

    Units that start too early to allow that are left out. None if all do.
    """
    needed = (rank or 0) + 2
    is_late = design.starts >= max(needed + 1, np.median(design.starts) / 2)
    if not is_late.any():
        return None
    end = int(design.starts[is_late].min())
    start = max(end - min(end // 3, design.on.shape[1] - end), needed)
    own = design.untreated[: design.n_treated]
    is_late &= (own[:, :start].sum(axis=1) >= needed) & any_of(own[:, start:end])
    is_donor = any_of(design.untreated[design.n_treated :, :end])
    if not is_late.any() or is_donor.sum() < 3:
        return None
    early = design.take(np.flatnonzero(np.append(is_late, is_donor))).until(end)
    on = (np.arange(end) >= start) & (np.arange(len(early.units)) < early.n_treated)[:, None]
    early = replace(early, on=on, treated=early.untreated & on, untreated=early.untreated & ~on)
    try:
        estimate = synthesise(early, method, rank, seed)
        uncertainty = measure_uncertainty(early, estimate, "auto")
    except InputError:
        return None
    if np.isnan(effect := early.summaries.means(estimate.gaps)[0]):
        return None
    parts = early.summaries.by_unit(estimate.gaps)[:, 0] * np.sign(effect)
    leading = np.argsort(-parts)[:_MOST_NAMED]
    leading = early.units[leading[parts[leading] >= parts.max() / 3]]
    se = uncertainty.se[0] + 1e-9 * np.abs(design.outcomes).max()
    return TimePlacebo(start, float(effect), float(se), float(uncertainty.df[0]), leading)


def leave_one_out(estimate: PanelEstimate, order: Ints) -> dict[int, float]:
    """The estimate without each of the first donors in this order."""
    heavy = [at for at in order[:MOST_LEFT_OUT] if abs(estimate.unit_weights[at]) > LEAST_WEIGHT]
    effects = {int(at): estimate.effect_without(at) for at in heavy}
    return {at: effect for at, effect in effects.items() if not np.isnan(effect)}


def dominant_cells(design: Design, residuals: Floats) -> list[Ints]:
    """Medians take out the units, the periods and the effect, since no few cells can move them.

    They are slow, and needless if least squares has no residual that stands out.
    """
    if np.abs(residuals).max() ** 2 < squared_norms(residuals.ravel()) / 1000:
        return []
    cells = pd.DataFrame(np.where(design.seen, design.outcomes, np.nan))
    rest = cells.sub(cells.median(axis=1), axis=0)
    rest -= rest.median()
    is_treated = (np.arange(len(rest)) < design.n_treated)[:, None]
    for span in (design.treated, design.untreated & is_treated):
        rest -= span * rest.where(span).median(axis=1).fillna(0).to_numpy()[:, None]
    found = dominant_rows(rest.to_numpy()[design.seen][:, None])
    return [np.argwhere(design.seen)[rows] for rows in found.values()]
