"""Each estimator predicts treated units from never-treated donors and their own early periods."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.balancing import tilted_weights
from deconfounder.panels.simplex import simplex_weights


@dataclass(frozen=True, eq=False)
class Design:
    donors: Floats  # (donors, periods)
    treated: Floats  # (treated units, periods)
    starts: Ints  # the first treated period of each

    @property
    def after(self) -> Floats:
        """The treated cells that were observed."""
        return (np.arange(self.treated.shape[1]) >= self.starts[:, None]) & ~np.isnan(self.treated)

    @property
    def before(self) -> Floats:
        """The treated units' earlier cells that were observed."""
        return ~np.isnan(self.treated) & ~self.after


@dataclass(frozen=True, eq=False)
class Synthetic:
    outcomes: Floats  # (treated units, periods)
    unit_weights: Floats  # (treated units, donors)
    time_weights: Floats  # (treated units, periods): how the earlier gaps are carried forward
    converged: bool = True

    def effect(self, design: Design) -> float:
        return float((design.treated - self.outcomes)[design.after].mean())


Estimator = Callable[[Design], Synthetic]
# From the donors, the treated units' early periods and their start: unit and time weights.
Weighting = Callable[[Floats, Floats, int], tuple[Floats, Floats]]


def by_cohort(weigh: Weighting) -> Estimator:
    """Units that start together share their weights."""

    def estimate(design: Design) -> Synthetic:
        units = np.zeros((len(design.starts), len(design.donors)))
        times = np.zeros(design.treated.shape)
        for start in set(design.starts.tolist()):
            cohort = design.starts == start
            units[cohort], times[cohort, :start] = weigh(
                design.donors, design.treated[cohort, :start], start
            )
        return _from_weights(design, units, times)

    return estimate


def _from_weights(design: Design, units: Floats, times: Floats) -> Synthetic:
    paths = units @ design.donors
    return Synthetic(
        paths + ((design.treated - paths) * times).sum(axis=1, keepdims=True), units, times
    )


def _noise_level(donors: Floats, start: int) -> float:
    changes = np.diff(donors[:, :start], axis=1)
    return float(changes.std(ddof=1)) if changes.size > 1 else 0.0


def synthetic_control(donors: Floats, early: Floats, start: int) -> tuple[Floats, Floats]:
    """Abadie's weights, fitted to the outcomes alone."""
    return simplex_weights((donors[:, :start] - early.mean(axis=0)).T, 0.0), np.zeros(start)


def synthetic_did(donors: Floats, early: Floats, start: int) -> tuple[Floats, Floats]:
    """Arkhangelsky, Athey, Hirshberg, Imbens and Wager (2021), with their penalty."""
    gaps = (donors[:, :start] - early.mean(axis=0)).T
    units = simplex_weights(gaps - gaps.mean(axis=0), _penalty(donors, early, start))
    return units, _time_weights(donors, start)


def _penalty(donors: Floats, early: Floats, start: int) -> float:
    return (
        np.sqrt(len(early) * (donors.shape[1] - start)) * _noise_level(donors, start) ** 2 * start
    )


def _time_weights(donors: Floats, start: int) -> Floats:
    drifts = donors[:, :start] - donors[:, start:].mean(axis=1, keepdims=True)
    return simplex_weights(drifts - drifts.mean(axis=0), 0.0)


def recent_did(donors: Floats, early: Floats, start: int) -> tuple[Floats, Floats]:
    """Synthetic DID whose unit weights discount the earlier periods, for series that wander."""
    gaps, times = (donors[:, :start] - early.mean(axis=0)).T, _time_weights(donors, start)
    discount = 0.75 ** np.arange(start)[::-1, None]
    gaps = (gaps - times @ gaps) * np.sqrt(discount / discount.mean())
    return simplex_weights(gaps, _penalty(donors, early, start)), times


def ridge_corrected(donors: Floats, early: Floats, start: int) -> tuple[Floats, Floats]:
    """Synthetic DID, with a ridge regression of what its time weights leave unpredicted.

    The time weights may then be negative, and so carry a trend forward.
    """
    units, times = synthetic_did(donors, early, start)
    before = donors[:, :start] - donors[:, :start].mean(axis=0)
    rest = donors[:, start:].mean(axis=1) - donors[:, start:].mean() - before @ times
    left, singular, right = np.linalg.svd(before - (before @ times)[:, None], full_matrices=False)
    if not singular[0] > 0:
        return units, times
    # The penalty with the least leave-one-out error.
    penalties = singular[0] ** 2 * np.geomspace(1e-4, 1e2, 13)[:, None]
    shrinkage = singular**2 / (singular**2 + penalties)
    residuals = rest - shrinkage * (rest @ left) @ left.T
    errors = residuals / np.maximum(1 - shrinkage @ left.T**2 - 1 / len(rest), 1e-6)
    best = shrinkage[np.argmin((errors**2).sum(axis=1))]
    change = best * (rest @ left) / np.maximum(singular, 1e-12 * singular[0]) @ right
    return units, times + change - change.sum() * times


def maximum_entropy(donors: Floats, early: Floats, start: int) -> tuple[Floats, Floats]:
    """Theorem 8.2.1's weights: exact balance if that is feasible, and otherwise a penalised one."""
    gaps = donors[:, :start] - early.mean(axis=0)
    size = np.sqrt(np.mean(gaps**2)) + 1e-300
    gaps, found = gaps / size, None
    # The last penalty prices an imbalance of one noise level in a period at half a nat.
    least = max((_noise_level(donors, start) / size) ** 2, 1e-4)
    for ridge in (*np.geomspace(100 + least, least, 6), 0.0):
        found = tilted_weights(gaps, gaps, ridge=ridge, start=found and found[1]) or found
    return np.full(len(gaps), 1 / len(gaps)) if found is None else found[0], np.zeros(start)


def _two_way_dummies(donors: Floats) -> tuple[csr_array, Floats]:
    """Of the unit and the period of each cell that is not a gap, and what each was scaled by."""
    units, periods = np.nonzero(~np.isnan(donors))
    columns = np.column_stack([units, len(donors) + periods]).ravel()
    # Columns of equal length let least squares converge in a few steps.
    scales = np.maximum(np.bincount(columns, minlength=sum(donors.shape)), 1) ** -0.5
    starts = np.arange(0, len(columns) + 1, 2)
    return csr_array((scales[columns], columns, starts), (len(units), len(scales))), scales


def did_weights(design: Design) -> Floats:
    """(treated units, donors): how far a cohort's prediction follows each donor's later outcomes.

    With gaps these are unequal: a donor counts only as far as it is seen on both sides of a start.
    """
    dummies, scales = _two_way_dummies(design.donors)
    units, periods = np.nonzero(~np.isnan(design.donors))
    after, before = design.after, design.before
    counts = after.sum(axis=1, keepdims=True)
    contrasts = after - counts * before / before.sum(axis=1, keepdims=True)
    weights = np.zeros((len(design.starts), len(design.donors)))
    for start in set(design.starts.tolist()):
        cohort = design.starts == start
        contrast = contrasts[cohort].sum(axis=0) / max(counts[cohort].sum(), 1)
        target = scales * np.append(np.zeros(len(design.donors)), contrast)
        cells = lsqr(dummies.T, target, atol=1e-13, btol=1e-13)[0]
        weights[cohort] = np.bincount(units, cells * (periods >= start), len(design.donors))
    return weights


def _two_way_effects(donors: Floats) -> Floats:
    """The least-squares fit of unit and period effects to the cells that are not gaps."""
    values, (dummies, scales) = donors[~np.isnan(donors)], _two_way_dummies(donors)
    effects = scales * lsqr(dummies, values - values.mean(), atol=1e-13, btol=1e-13)[0]
    return values.mean() + effects[: len(donors), None] + effects[len(donors) :]


def two_way_factors(donors: Floats, rank: int) -> tuple[Floats, Floats, Floats, bool]:
    """Fitted values, period effects, (periods, 1 + rank) paths, and whether the iteration that
    fills any gaps converged."""
    missing = np.isnan(donors)
    # Where units overlap little, iteration alone would not reach even these effects.
    filled = np.where(missing, _two_way_effects(donors), donors) if missing.any() else donors
    for _ in range(500):
        periods = filled.mean(axis=0)
        rest = filled - periods
        centred = rest - rest.mean(axis=1, keepdims=True)
        axes = (
            np.linalg.eigh(centred.T @ centred)[1][:, : -rank - 1 : -1] if rank else centred[:0].T
        )
        fitted = filled - centred + centred @ axes @ axes.T
        step = np.abs(fitted - filled)[missing].max(initial=0)
        if step <= 1e-7 * centred.std():
            break
        filled = np.where(missing, fitted, donors)
    paths = np.column_stack([np.full(len(periods), len(periods) ** -0.5), axes])
    # Steps may stay above the tolerance and still be too small to matter.
    return fitted, periods, paths, not rank or bool(step <= 1e-5 * centred.std())


def factor_estimator(rank: int) -> Estimator:
    """Xu's (2017) generalised synthetic control. At rank 0 it is difference in differences."""

    def estimate(design: Design) -> Synthetic:
        fitted, periods, paths, converged = two_way_factors(design.donors, rank)
        solvers = np.linalg.pinv(design.before[:, :, None] * paths, rcond=1e-9)
        loadings = (solvers @ np.nan_to_num(design.treated - periods)[..., None])[..., 0]
        # The weights are those that the fit implies, and can be negative.
        units = 1 / len(fitted) + loadings[:, 1:] @ np.linalg.pinv(
            (fitted - periods) @ paths[:, 1:], rcond=1e-9
        )
        later = design.after @ paths / np.maximum(design.after.sum(axis=1, keepdims=True), 1)
        times = (later[:, None, :] @ solvers)[:, 0]
        return Synthetic(periods + loadings @ paths.T, units, times, converged)

    return estimate


def blend(estimators: list[Estimator], shares: Floats) -> Estimator:
    def estimate(design: Design) -> Synthetic:
        parts = [
            (s, estimator(design)) for estimator, s in zip(estimators, shares, strict=True) if s
        ]
        names = ("outcomes", "unit_weights", "time_weights")
        outcomes, units, times = (
            np.sum([share * getattr(part, name) for share, part in parts], axis=0) for name in names
        )
        return Synthetic(outcomes, units, times, all(part.converged for _, part in parts))

    return estimate
