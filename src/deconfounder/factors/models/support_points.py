"""Factor models whose latent variable takes finitely many values.

A mixture is one by nature, and a model with few factors is one on a grid. Rows then meet the
points in a matrix product, and the likelihood is exact however many modes the posterior has.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints, squared_norms
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.cluster import Resident
from deconfounder.numerics.families import Families

LEAST_VARIANCE = 1e-3
_COEFFICIENT_SD = 5.0
_LOG_VARIANCE_SD = 0.3  # among the components of a mixture
_TRIAL_ROWS = 5000  # enough to tell a good start from a bad one
_MOST_BLOCKS = 64  # each answers with a number for every point and statistic
_SPAN = 1 << 17

Rows = tuple[Floats, ...]  # the entries, whether each is seen, and how often each row occurs
Sums = tuple[Any, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Support:
    features: Floats  # (points, features)
    log_weights: Floats  # (points,)
    coefficients: Floats  # (features, columns)
    log_variances: Floats  # (1 or points, columns)
    score: float = -np.inf  # the penalised log likelihood per row, up to a constant
    converged: bool = False


def normal_grid(rank: int, spacing: float) -> tuple[Floats, Floats]:
    """Even points, on which the trapezoid rule is all but exact, and their log weights."""
    radius = 4.2 + 0.2 * rank
    axis = spacing * np.arange(-int(radius / spacing), int(radius / spacing) + 1)
    points = np.stack(np.meshgrid(*[axis] * rank), axis=-1).reshape(-1, rank)
    points = points[squared_norms(points) <= radius**2]
    log_weights = -squared_norms(points) / 2
    return points, log_weights - np.log(np.exp(log_weights).sum())


@dataclass(frozen=True, eq=False)
class Scorer:
    """A row meets the points through the few features, and not through each of its columns."""

    support: Support
    families: Families

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats]:
        """What multiplies the entries, their squares, and their being seen."""
        at, precision = self.support, np.exp(-self.support.log_variances)
        cumulant = self.families.cumulant(at.features @ at.coefficients)
        return (
            (at.coefficients * precision).T,
            -(precision * self.families.is_normal).T / 2,
            -(cumulant * precision + at.log_variances / 2).T,
        )

    def _weights(self, x: Floats, seen: Floats) -> tuple[Floats, Floats, Floats]:
        """The points' unscaled probabilities, each row's total of them, and its log likelihood."""
        (linear, square, constant), at = self._terms, self.support
        weights, spread = (x @ linear) @ at.features.T, x**2 @ square
        weights += at.log_weights + (constant.sum(axis=0) if seen.all() else seen @ constant)
        if spread.shape[1] > 1:
            weights, spread = weights + spread, np.zeros((1, 1))
        top = weights.max(axis=1)
        weights -= top[:, None]
        np.exp(np.maximum(weights, -60, out=weights), out=weights)
        totals = weights.sum(axis=1)
        return weights, totals, top + np.log(totals) + spread[:, 0]

    def posterior(self, x: Floats, seen: Floats) -> Floats:
        """Each point's probability in each row."""
        chances = np.empty((len(x), len(self.support.features)))

        def fill(rows: slice) -> None:
            weights, totals, _ = self._weights(x[rows], seen[rows])
            np.divide(weights, totals[:, None], out=chances[rows])

        map_blocks(fill, spans(len(x), chances.shape[1] + x.shape[1], _SPAN))
        return chances

    def _sums(self, x: Floats, seen: Floats, repeats: Ints) -> Sums:
        weights, totals, log_likelihood = self._weights(x, seen)
        at, shares = self.support, (repeats / totals)[:, None]
        members = shares.T @ weights
        return (
            repeats @ log_likelihood,
            (weights @ at.features * shares).T @ x,
            (weights * shares if len(at.log_variances) > 1 else repeats[:, None]).T @ x**2,
            members.T if seen.all() else weights.T @ (seen * shares),
            members[0],
        )

    def expected(self, block: Rows) -> Sums:
        """A block's log likelihood; its entries summed for each feature, and their squares for
        each row of variances; and each point's share of each column's entries, and of the rows."""
        count, width = block[0].shape
        parts = spans(count, len(self.support.features) + width, _SPAN)
        return _added(self._sums(*(part[rows] for part in block)) for rows in parts)


def _added(parts: Iterable[Sums]) -> Sums:
    return reduce(lambda total, part: tuple(map(add, total, part)), parts)


def _distinct_rows(x: Floats, seen: Floats) -> Rows:
    """Equal rows, which discrete columns and bootstraps are full of, are visited once.

    Those with gaps come last, since any gap slows its whole span.
    """
    mixes = np.random.default_rng(0).random((3, x.shape[1]))
    parts = zip((x, x**2, seen), mixes, strict=True)
    keys = np.sum([np.einsum("ij,j->i", part, mix) for part, mix in parts], axis=0)
    _, first, repeats = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(-seen[first].min(axis=1), kind="stable")
    return x[first[order]], seen[first[order]], repeats[order]


def _in_blocks(rows: Rows, n_points: int) -> Resident:
    count, width = len(rows[0]), n_points + 3 * rows[0].shape[1]
    budget = max(1 << 19, -(-count // _MOST_BLOCKS) * width)
    return Resident([tuple(part[s] for part in rows) for s in spans(count, width, budget)])


def fit_support(
    x: Floats, seen: Floats, families: Families, starts: list[Support], is_mixture: bool
) -> Support:
    """Give each start a short run, and finish the most promising."""
    rows, n_points = _distinct_rows(x, seen), len(starts[0].features)
    blocks = _in_blocks(rows, n_points)
    if len(starts) > 1:
        trial = blocks, len(x)
        # A mixture's best start may be the one that found a small group, which a sample would miss.
        if not is_mixture and (every := len(rows[0]) // _TRIAL_ROWS) > 1:
            shares = np.diff(rows[2].cumsum() // every, prepend=0)
            sample = tuple(part[shares > 0] for part in (*rows[:2], shares))
            trial = _in_blocks(sample, n_points), len(x) // every
        starts = [_climb(*trial, families, is_mixture, start, steps=15) for start in starts]
    best = max(starts, key=lambda start: round(start.score, 7))
    return _climb(blocks, len(x), families, is_mixture, best, steps=1000)


def _climb(
    blocks: Resident, n_rows: int, families: Families, is_mixture: bool, start: Support, steps: int
) -> Support:
    """Maximise the likelihood under faint priors, which keep every parameter finite."""
    from scipy.optimize import minimize

    cuts = np.cumsum([start.coefficients.size, start.log_variances.size])

    def unpack(vector: Floats) -> Support:
        coefficients, log_variances, logits = np.split(vector, cuts)
        return replace(
            start,
            coefficients=coefficients.reshape(start.coefficients.shape),
            log_variances=log_variances.reshape(start.log_variances.shape),
            log_weights=logits - np.logaddexp.reduce(logits) if is_mixture else start.log_weights,
        )

    def loss(vector: Floats) -> tuple[float, Floats]:
        at = unpack(vector)
        value, sums, squares, counts, members = _added(blocks.each(Scorer(at, families).expected))
        predictor, precision = at.features @ at.coefficients, np.exp(-at.log_variances)
        expected = at.features.T @ (counts * families.mean(predictor))
        fitted, crossed, counts = (
            part if is_mixture else part.sum(axis=0)
            for part in (counts * predictor**2, at.coefficients * sums, counts)
        )
        misfit = ((squares - 2 * crossed + fitted) * precision - counts) / 2
        spread = (at.log_variances - at.log_variances.mean(axis=0)) / _LOG_VARIANCE_SD
        value -= (np.sum(at.coefficients**2) / _COEFFICIENT_SD**2 + np.sum(spread**2)) / 2
        gradient = [
            (sums - expected) * precision - at.coefficients / _COEFFICIENT_SD**2,
            (misfit - spread / _LOG_VARIANCE_SD) * families.is_normal,
        ]
        if is_mixture:
            value += at.log_weights.sum()
            gradient.append(members + 1 - (n_rows + len(members)) * np.exp(at.log_weights))
        return -value / n_rows, -np.concatenate([part.ravel() for part in gradient]) / n_rows

    parts = [
        start.coefficients.ravel(),
        start.log_variances.ravel(),
        start.log_weights[: None if is_mixture else 0],
    ]
    bounds = np.tile([-100.0, 100.0], (sum(map(len, parts)), 1))
    bounds[cuts[0] : cuts[1]] = np.log([LEAST_VARIANCE, 100])
    tolerance = 2e-3 / n_rows / len(families.trials)
    options = {"maxiter": steps, "ftol": tolerance, "gtol": 1e-7, "maxcor": 20}
    best = minimize(
        loss, np.concatenate(parts), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return replace(unpack(best.x), score=-float(best.fun), converged=best.nit < steps)
