"""Standard errors for the effect, by period and by time since treatment."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, rounded_off
from deconfounder.panels import resampling
from deconfounder.panels.estimators import Design, Estimator

LEAST_BOOTSTRAPPED = 5  # treated units
_LEAST_DRAWS = 20
_MOST_PLACEBOS = 500  # when they give the error
_MOST_SHOWN = 60  # when they do not


@dataclass(frozen=True, kw_only=True, eq=False)
class Uncertainty:
    se: Floats  # laid out as `averages` is
    df: float
    inference: str  # "placebo" or "bootstrap"
    is_larger: bool  # whether both were run, and that one gave the larger error
    placebo_donors: Ints
    placebo_gaps: Floats  # (placebos, periods): each donor's, when treated alone
    placebo_starts: Ints
    null_effects: Floats  # of placebos as numerous as the treated units

    def placebo_fits(self) -> tuple[Floats, Floats]:
        """Each donor's mean gap after its pretended start, and the root mean square before."""
        gaps = self.placebo_gaps
        after = np.arange(gaps.shape[1]) >= self.placebo_starts[:, None]
        misfit = np.nanmean(np.where(after, np.nan, gaps**2), axis=1)
        return np.nanmean(np.where(after, gaps, np.nan), axis=1), np.sqrt(misfit)


def averages(design: Design, gaps: Floats) -> Floats:
    """The effect; the mean gap in each period; and that at each time since the start.

    Once any unit is treated, a period's gap is that of the units then treated.
    """
    count, after, seen = gaps.shape[1], design.after, ~np.isnan(gaps)
    shown = np.where(after.any(axis=0), after, seen)
    since = (np.arange(count) - design.starts[:, None] + count)[seen]
    sums: list[Floats] = [
        gaps[after].sum(keepdims=True),
        np.where(shown, gaps, 0).sum(axis=0),
        np.bincount(since, gaps[seen], 2 * count),
    ]
    counts = np.concatenate(
        [[after.sum()], shown.sum(axis=0), np.bincount(since, minlength=2 * count)]
    )
    return np.concatenate(sums) / np.where(counts, counts, np.nan)


def _runs(designs: Iterable[Design], estimator: Estimator) -> Floats:
    return np.array(
        [averages(d, d.treated - estimator(d).outcomes) for d in designs if resampling.is_usable(d)]
    )


def _root_mean_square(runs: Floats, centred: bool) -> Floats:
    seen = np.maximum((~np.isnan(runs)).sum(axis=0), 1)
    if centred:
        runs = runs - np.nansum(runs, axis=0) / seen
    return np.sqrt(np.nansum(runs**2, axis=0) / seen)


def measure_uncertainty(
    design: Design, estimator: Estimator, inference: str, seed: int
) -> Uncertainty:
    """Placebos take treated units to be like donors, and the bootstrap needs several of them."""
    n_treated, n_donors = len(design.starts), len(design.donors)
    rng = np.random.default_rng([seed, 16])
    if inference == "bootstrap" and n_treated < 2:
        raise InputError("One treated unit cannot be resampled. Use `inference='placebo'`.")
    has_room = n_treated <= n_donors / 2
    if inference == "placebo" and not has_room:
        raise InputError(
            f"{n_donors:,} donors are too few to stand in for {n_treated:,} treated units. Use "
            "`inference='bootstrap'`."
        )
    most = _MOST_PLACEBOS if n_treated == 1 else _MOST_SHOWN
    singles = dict(resampling.single_placebos(design, rng, most))
    if len(singles) < 3:
        raise InputError(
            "Fewer than 3 donors have outcomes both before and after the start, which placebos "
            "need."
        )
    single_runs = _runs(singles.values(), estimator)
    options, null_effects = [], np.zeros(0)
    if n_treated == 1:
        options.append((_root_mean_square(single_runs, centred=False), len(singles) - 1, "placebo"))
        null_effects = single_runs[:, 0]
    elif inference != "bootstrap" and has_room:
        runs = _runs(resampling.group_placebos(design, rng), estimator)
        if len(runs) >= _LEAST_DRAWS:
            options.append((_root_mean_square(runs, centred=False), n_donors - 1, "placebo"))
            # Few donors allow few different draws, and a repeat is no further evidence.
            scaled = rounded_off(runs[:, 0] / (np.abs(runs[:, 0]).max() + 1e-300))
            null_effects = runs[np.unique(scaled, return_index=True)[1], 0]
    if inference != "placebo" and (not options or n_treated >= LEAST_BOOTSTRAPPED):
        fewest = min(n_treated, n_donors)
        runs = _runs(resampling.bootstraps(design, rng), estimator)
        if len(runs) >= _LEAST_DRAWS:
            se = _root_mean_square(runs, centred=True) * np.sqrt(fewest / (fewest - 1))
            options.append((se, fewest - 1, "bootstrap"))
    if not options:
        raise InputError(
            f"The gaps leave fewer than {_LEAST_DRAWS} of {resampling.DRAWS} draws of units with "
            "anything to compare, too few for an interval. Leave out the periods with few donors, "
            "or the units with few periods."
        )
    _, df, used = max(options, key=lambda option: option[0][0])
    return Uncertainty(
        se=np.max([option[0] for option in options], axis=0),
        df=df,
        inference=used,
        is_larger=len(options) > 1,
        placebo_donors=np.array(list(singles)),
        placebo_gaps=single_runs[:, 1 : 1 + design.treated.shape[1]],
        placebo_starts=np.array([p.starts[0] for p in singles.values()]),
        null_effects=null_effects,
    )
