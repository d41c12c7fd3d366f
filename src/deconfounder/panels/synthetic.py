"""The published estimators, which predict treated units from donors that are never treated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.balancing import tilted_weights
from deconfounder.panels.simplex import simplex_weights
from deconfounder.panels.two_way import PeriodEffects, UnitLevels, is_moved


@dataclass(frozen=True, eq=False)
class Synthetic:
    """The weights are averaged over the treated cells."""

    gaps: Floats  # (units, periods); NaN for a unit whose periods the donors do not join
    unit_weights: Floats
    time_weights: Floats  # how the earlier gaps are carried forward
    converged: bool = True


# From some units' outcomes, their untreated and treated cells, and the cells' weights.
Synthesis = Callable[[Floats, Bools, Bools, Floats], Synthetic]
# From the donors' outcomes, and the cells in which they have one.
Estimator = Callable[[Floats, Bools], Synthesis]
# From the donors, a cohort's mean before its start, and its size: unit and time weights.
Weighting = Callable[[Floats, Floats, float], tuple[Floats, Floats]]


def by_cohort(weigh: Weighting) -> Estimator:
    """Units that start together share their weights."""

    def given(donors: Floats, _: Bools) -> Synthesis:
        def synthesise(
            outcomes: Floats, untreated: Bools, treated: Bools, weights: Floats
        ) -> Synthetic:
            starts, sizes = untreated.sum(axis=1), (weights * treated).sum(axis=1)
            gaps, units, times = (
                np.empty(outcomes.shape),
                np.zeros(len(donors)),
                np.zeros(donors.shape[1]),
            )
            for start in set(starts.tolist()):
                cohort = starts == start
                total = sizes[cohort].sum()
                shares = sizes[cohort] / total
                across, along = weigh(
                    donors, shares @ outcomes[cohort, :start], 1 / (shares @ shares)
                )
                rest = outcomes[cohort] - across @ donors
                gaps[cohort] = rest - rest[:, :start] @ along[:, None]
                units += total * across
                times[:start] += total * along
            return Synthetic(gaps, units / sizes.sum(), times / sizes.sum())

        return synthesise

    return given


def _noise_level(donors: Floats) -> float:
    changes = np.diff(donors, axis=1)
    return float(changes.std(ddof=1)) if changes.size > 1 else 0.0


def synthetic_control(donors: Floats, early: Floats, _: float) -> tuple[Floats, Floats]:
    """Abadie's weights, fitted to the outcomes alone."""
    return simplex_weights((donors[:, : len(early)] - early).T, 0.0), np.zeros(len(early))


def synthetic_did(donors: Floats, early: Floats, size: float) -> tuple[Floats, Floats]:
    """Arkhangelsky, Athey, Hirshberg, Imbens and Wager (2021), with their penalty."""
    before, after = np.hsplit(donors, [len(early)])
    penalty = np.sqrt(size * after.shape[1]) * _noise_level(before) ** 2 * len(early)
    gaps, drifts = (before - early).T, before - after.mean(axis=1, keepdims=True)
    units = simplex_weights(gaps - gaps.mean(axis=0), penalty)
    return units, simplex_weights(drifts - drifts.mean(axis=0), 0.0)


def maximum_entropy(donors: Floats, early: Floats, _: float) -> tuple[Floats, Floats]:
    """Theorem 8.2.1's weights: exact balance if that is feasible, and otherwise a penalised one."""
    before = donors[:, : len(early)]
    size = np.sqrt(np.mean((before - early) ** 2)) + 1e-9 * _noise_level(before) + 1e-300
    gaps, found = (before - early) / size, None
    # The last penalty prices an imbalance of one noise level in a period at half a nat.
    least = max((_noise_level(before) / size) ** 2, 1e-4)
    for ridge in (*np.geomspace(100 + least, least, 6), 0.0):
        found = tilted_weights(gaps, gaps, ridge=ridge, start=found and found[1]) or found
    weights = np.full(len(gaps), 1 / len(gaps)) if found is None else found[0]
    return weights, np.zeros(len(early))


def two_way_factors(donors: Floats, seen: Bools, rank: int) -> tuple[Floats, Floats, Floats, bool]:
    """Fitted values, period effects, (periods, 1 + rank) paths, and whether the iteration that
    fills any gaps converged."""
    filled = donors
    if not seen.all():
        # Where units overlap little, iteration alone would not reach even these effects.
        levels = UnitLevels(seen, np.ones(1))
        rest = PeriodEffects(levels, np.ones((len(seen), 1))).residuals(donors)
        filled = donors - levels.gaps(rest) * ~seen
    for _ in range(500):
        periods = filled.mean(axis=0)
        rest = filled - periods
        centred = rest - rest.mean(axis=1, keepdims=True)
        axes = (
            np.linalg.eigh(centred.T @ centred)[1][:, : -rank - 1 : -1] if rank else centred[:0].T
        )
        fitted = filled - centred + centred @ axes @ axes.T
        step = np.abs(fitted - filled)[~seen].max(initial=0)
        if step <= 1e-7 * centred.std():
            break
        filled = np.where(seen, donors, fitted)
    paths = np.column_stack([np.full(len(periods), len(periods) ** -0.5), axes])
    # Steps may stay above the tolerance and still be too small to matter.
    return fitted, periods, paths, not rank or bool(step <= 1e-5 * centred.std())


def factor_estimator(rank: int) -> Estimator:
    """Xu's (2017) generalised synthetic control."""

    def given(donors: Floats, seen: Bools) -> Synthesis:
        fitted, periods, paths, converged = two_way_factors(donors, seen, rank)
        effects = PeriodEffects(UnitLevels(seen, np.ones(1)), np.ones((len(seen), 1)))
        undetermined = effects.undetermined()[:1]

        def synthesise(
            outcomes: Floats, untreated: Bools, treated: Bools, weights: Floats
        ) -> Synthetic:
            solvers = np.linalg.pinv(untreated[:, :, None] * paths, rcond=1e-9)
            loadings = (solvers @ (outcomes - periods)[..., None])[..., 0]
            gaps, cells = outcomes - periods - loadings @ paths.T, weights * treated
            moved = UnitLevels(untreated, np.ones(1)).gaps(np.tile(undetermined, (len(gaps), 1)))
            gaps[(is_moved(moved) & (untreated | treated)).any(axis=1)] = np.nan
            cells /= cells.sum()
            # The weights are those that the fit implies, and can be negative.
            inverse = np.linalg.pinv((fitted - periods) @ paths[:, 1:], rcond=1e-9)
            units = 1 / len(fitted) + cells.sum(axis=1) @ loadings[:, 1:] @ inverse
            return Synthetic(gaps, units, np.tensordot(cells @ paths, solvers, 2), converged)

        return synthesise

    return given
