"""Placebo and bootstrap runs of an estimator, and the choices that are made by placebos."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.panels.estimators import (
    Design,
    Estimator,
    blend,
    by_cohort,
    factor_estimator,
    recent_did,
    ridge_corrected,
    synthetic_did,
)
from deconfounder.panels.simplex import simplex_weights

DRAWS = 100
_MOST_TUNING_PLACEBOS = 60
_MOST_FACTORS = 5


def _placebo(design: Design, chosen: Ints, like: Ints) -> Design:
    """Donors stand in for the treated units ``like``, with their starts and their gaps."""
    stand_ins = np.where(np.isnan(design.treated[like]), np.nan, design.donors[chosen])
    return Design(np.delete(design.donors, chosen, axis=0), stand_ins, design.starts[like])


def single_placebos(
    design: Design, rng: np.random.Generator, most: int
) -> Iterator[tuple[int, Design]]:
    """Each usable donor as the treated unit, with the treated units' starts in rotation."""
    treated = np.argsort(design.starts, kind="stable")
    for turn, donor in enumerate(np.sort(rng.permutation(len(design.donors))[:most])):
        placebo = _placebo(design, np.array([donor]), treated[[turn % len(treated)]])
        if is_usable(placebo):
            yield int(donor), placebo


def group_placebos(design: Design, rng: np.random.Generator) -> Iterator[Design]:
    """Random donors in place of all the treated units."""
    count, before, seen = len(design.starts), design.before, ~np.isnan(design.donors)
    for _ in range(DRAWS):
        chosen, rest = np.split(rng.permutation(len(design.donors)), [count])
        # One donor that entered too late would spoil the draw, so the next takes its place.
        spares = iter(rest)
        for at in np.flatnonzero(~(seen[chosen] & before).any(axis=1)):
            chosen[at] = next((d for d in spares if (seen[d] & before[at]).any()), chosen[at])
        yield _placebo(design, chosen, np.arange(count))


def bootstraps(design: Design, rng: np.random.Generator) -> Iterator[Design]:
    """Donors and treated units are each resampled."""
    for _ in range(DRAWS):
        donors, treated = (
            rng.integers(len(rows), size=len(rows)) for rows in (design.donors, design.treated)
        )
        yield Design(design.donors[donors], design.treated[treated], design.starts[treated])


def disconnected(design: Design) -> Bools:
    """The treated units with two periods that no chain of overlapping donors joins."""
    if not (missing := np.isnan(design.donors)).any():
        return np.zeros(len(design.starts), dtype=bool)
    (units, periods), (count, length) = np.array(np.nonzero(~missing), np.int32), missing.shape
    links = coo_array((np.ones(len(units)), (units, count + periods)), (count + length,) * 2)
    parts, seen = connected_components(links, directed=False)[1][count:], ~np.isnan(design.treated)
    return (seen & (parts != parts[seen.argmax(axis=1), None])).any(axis=1)


def is_usable(design: Design) -> bool:
    """With gaps, a draw can leave a period without donors, or nothing to compare."""
    if not np.isnan(design.donors.sum() + design.treated.sum()):
        return True
    return bool(
        design.before.any(axis=1).all()
        and design.after.any()
        and (~np.isnan(design.donors)).any(axis=0).all()
        and not disconnected(design).any()
    )


def _tuning_errors(design: Design, estimators: list[Estimator], seed: int) -> Floats:
    """(placebos, estimators)"""
    placebos = single_placebos(design, np.random.default_rng([seed, 15]), _MOST_TUNING_PLACEBOS)
    errors = [[estimator(p).effect(p) for estimator in estimators] for _, p in placebos]
    return np.array(errors).reshape(-1, len(estimators))


def largest_factor_rank(design: Design) -> int:
    early = design.before.sum(axis=1).min()
    return max(min(int(early) - 2, len(design.donors) - 3), 0)


def choose_factor_rank(design: Design, seed: int) -> int:
    """The number of factors with the least placebo error."""
    ranks = range(min(largest_factor_rank(design), _MOST_FACTORS) + 1)
    errors = _tuning_errors(design, [factor_estimator(rank) for rank in ranks], seed)
    return int(np.argmin((errors**2).sum(axis=0)))


def choose_blend(design: Design, seed: int) -> tuple[Estimator, Floats, int]:
    """Shares of synthetic DID, its two variants and the factor estimator, and the last's rank.

    The shares minimise placebo error, and move from synthetic DID only as far as the gain is
    clear beside its own standard error.
    """
    rank = choose_factor_rank(design, seed)
    estimators = [
        *map(by_cohort, (synthetic_did, ridge_corrected, recent_did)),
        factor_estimator(rank),
    ]
    shares = np.eye(len(estimators))[0]
    if len(design.donors) >= 10:
        errors = _tuning_errors(design, estimators, seed)
        best = simplex_weights(errors, 0.0)
        gains = errors[:, 0] ** 2 - (errors @ best) ** 2
        squared_z = len(gains) * gains.mean() ** 2 / (gains.var() + 1e-300)
        shares += (best - shares) * squared_z / (1 + squared_z)
    shares = np.where(shares < 0.01, 0.0, shares)
    shares /= shares.sum()
    return blend(estimators, shares), shares, rank
