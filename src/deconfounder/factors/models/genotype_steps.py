"""Newton steps for binomial factor models of packed genotypes.

A variant's allele frequency in a person is the product of their two vectors, or its logistic
function. Given either side, the other is many small regressions, whose sums are matrix products.
"""

from functools import cache

import numpy as np

from deconfounder.numerics import packed
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.compiled import kernel, logistic, take_logs

LEAST = 1e-5
# In one step a share or frequency may lose all but this part of its distance from a limit.
_KEPT = 0.05
_RIDGE = 0.04


@kernel
def _derivatives(calls: Floats, predictors: Floats, weights: Floats, is_logit: bool) -> float:
    """Overwrite ``predictors`` with each call's slope, and ``weights`` with its curvature. Calls
    are one more than the count, and zero if missing. Returns the log likelihood."""
    one, two, total = np.float32(1), np.float32(2), 0.0
    likelihood = np.ones(calls.shape[1])
    for j in range(len(calls)):
        row, slopes, curvatures = calls[j], predictors[j], weights[j]
        if is_logit:
            for i in range(len(row)):
                slopes[i] = logistic(slopes[i])
        for i in range(len(row)):
            chance = min(max(slopes[i], np.float32(LEAST / 2)), np.float32(1 - LEAST / 2))
            rest, seen = one - chance, min(row[i], one)
            count, others = row[i] - seen, seen * (two + one - row[i])
            first = chance if count > 0 else rest
            second = chance if count > 1 else rest
            likelihood[i] *= first * second if seen > 0 else one
            inverse = one / (chance * rest)
            up, down = count * rest * inverse, others * chance * inverse
            slopes[i] = count - two * seen * chance if is_logit else up - down
            curvatures[i] = (
                two * seen * chance * rest if is_logit else (up * rest + down * chance) * inverse
            )
        # Logarithms are slow, and 24 likelihoods cannot underflow.
        if j % 24 == 23 or j == len(calls) - 1:
            total += take_logs(likelihood)
    return total


@cache
def _triangle(rank: int) -> tuple[Ints, Ints, Ints]:
    first, second = np.triu_indices(rank)
    places = np.zeros((rank, rank), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def _pairs(vectors: Floats) -> Floats:
    first, second, _ = _triangle(vectors.shape[1])
    return vectors[:, first] * vectors[:, second]


def matrices(pairs: Floats, rank: int) -> Floats:
    """Symmetric matrices, from their upper triangles."""
    return np.ascontiguousarray(pairs[:, _triangle(rank)[2]], float)


@kernel
def within_limits(values: Floats, slopes: Floats, curvatures: Floats, is_simplex: bool) -> Floats:
    """Maximise each row's quadratic between 0 and 1, or on the simplex, by exact moves of one
    coordinate, or of one against another."""
    out, rank = values.copy(), values.shape[1]
    for row in range(len(out)):
        now, slope, curvature = out[row], slopes[row].copy(), curvatures[row]
        for _ in range(200):
            largest = 0.0
            for a in range(rank):
                low = max(_KEPT * values[row, a], LEAST) - now[a]
                for b in range(a + 1, rank) if is_simplex else range(a, a + 1):
                    if is_simplex:
                        pull, high = (
                            slope[a] - slope[b],
                            now[b] - max(_KEPT * values[row, b], LEAST),
                        )
                        bend = curvature[a, a] + curvature[b, b] - 2 * curvature[a, b]
                    else:
                        pull, bend = slope[a], curvature[a, a]
                        high = 1 - max(_KEPT * (1 - values[row, a]), LEAST) - now[a]
                    move = min(max(pull / (bend + 1e-6), low), high)
                    now[a], low, largest = now[a] + move, low - move, max(largest, abs(move))
                    now[b] -= move * is_simplex
                    for c in range(rank):
                        slope[c] -= move * (curvature[a, c] - is_simplex * curvature[b, c])
            if largest < 1e-6:
                break
    return out


def penalised_step(values: Floats, slopes: Floats, curvatures: Floats, ridge: float) -> Floats:
    """Newton's step overshoots far from the optimum of a logistic likelihood, so it is bounded."""
    system = curvatures + ridge * np.eye(values.shape[1])
    steps = np.linalg.solve(system, (slopes - ridge * values)[..., None])[..., 0]
    return values + steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True), 1)


def block_step(
    words: Ints,
    _: Floats,
    used: Bools,
    variants: Floats,
    *,
    people: Floats,
    is_logit: bool,
    learn: bool,
) -> tuple[Floats, Floats, float]:
    """The variants' vectors after one step; then, at those, this block's part of each person's
    slope and curvature, and of the log likelihood."""
    (n_people, rank), which = people.shape, np.flatnonzero(used)
    people, variants, shifts = people.astype(np.float32), variants.copy(), np.full(len(used), -1.0)
    across = np.pad(people.T, ((0, 0), (0, -n_people % packed.PER_WORD)), mode="edge").copy()
    down, down_pairs = across.T.copy(), _pairs(across.T)
    sums, total = np.zeros((rank + down_pairs.shape[1], len(down))), 0.0
    height = max(200_000 // n_people, 96)
    for start in range(0, len(which), height):
        at = which[start : start + height]
        calls = packed.dense(words, shifts, at, n_people)
        weights = np.empty_like(calls)
        if learn:
            slopes = variants[at].astype(np.float32) @ across
            _derivatives(calls, slopes, weights, is_logit)
            terms = (
                variants[at],
                (slopes @ down).astype(float),
                matrices(weights @ down_pairs, rank),
            )
            variants[at] = (
                penalised_step(*terms, _RIDGE) if is_logit else within_limits(*terms, False)
            )
        own = variants[at].astype(np.float32)
        slopes = own @ across
        total += _derivatives(calls, slopes, weights, is_logit)
        # Shares sum to one, so only differences count; centring keeps their digits.
        own -= 0 if is_logit else own.mean(axis=1, keepdims=True)
        sums[:rank] += own.T @ slopes
        sums[rank:] += _pairs(own).T @ weights
    return variants, sums[:, :n_people].T, total
