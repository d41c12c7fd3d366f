"""Factor models whose latent variable takes finitely many values.

A mixture is one by nature, and a model with few factors is one on a grid. Rows then meet the
points in a matrix product, and the likelihood is exact however many modes the posterior has.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from deconfounder.core.arrays import Floats, Ints, squared_norms
from deconfounder.core.blocks import spans
from deconfounder.core.cluster import Resident
from deconfounder.core.linear.families import Families

LEAST_VARIANCE = 1e-3
_COEFFICIENT_SD = 5.0
_LOG_VARIANCE_SD = 0.3  # among the components of a mixture
_TRIAL_ROWS = 5000  # enough to tell a good start from a bad one
_MOST_BLOCKS = 64  # each answers with a number for every point and statistic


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


def statistics(x: Floats, seen: Floats) -> Floats:
    return np.hstack([x, x**2, seen])


def posterior(rows: Floats, support: Support, families: Families) -> tuple[Floats, Floats]:
    """From rows of ``statistics``: each point's probability, and each row's log likelihood."""
    predictor = support.features @ support.coefficients
    precision = np.broadcast_to(np.exp(-support.log_variances), predictor.shape)
    constant = families.cumulant(predictor) * precision + support.log_variances / 2
    chances = (
        rows @ np.hstack([predictor * precision, -precision * families.is_normal / 2, -constant]).T
    )
    chances += support.log_weights
    top = chances.max(axis=1)
    chances -= top[:, None]
    np.exp(np.maximum(chances, -60, out=chances), out=chances)
    totals = chances.sum(axis=1)
    chances /= totals[:, None]
    return chances, top + np.log(totals)


def _distinct_rows(x: Floats, seen: Floats) -> tuple[Floats, Ints]:
    """Equal rows, which discrete columns and bootstraps are full of, are visited once."""
    rows = statistics(x, seen)
    keys = np.einsum("ij,j->i", rows, np.random.default_rng(0).random(rows.shape[1]))
    _, first, repeats = np.unique(keys, return_index=True, return_counts=True)
    return rows[first], repeats


def _in_blocks(rows: Floats, repeats: Ints, n_points: int) -> Resident:
    width = n_points + rows.shape[1]
    budget = max(1 << 20, -(-len(rows) // _MOST_BLOCKS) * width)
    return Resident([(rows[s], repeats[s]) for s in spans(len(rows), width, budget)])


def _expected(
    at: Support, families: Families, block: tuple[Floats, Ints]
) -> tuple[float, Floats, Floats]:
    """A block's log likelihood, and each point's share of its statistics and of its rows."""
    (rows, repeats), value = block, 0.0
    totals, members = np.zeros((len(at.features), rows.shape[1])), np.zeros(len(at.features))
    for span in spans(len(rows), len(at.features), 1 << 16):
        chances, log_likelihood = posterior(rows[span], at, families)
        value += float(repeats[span] @ log_likelihood)
        totals += chances.T @ (rows[span] * repeats[span, None])
        members += repeats[span] @ chances
    return value, totals, members


def fit_support(
    x: Floats, seen: Floats, families: Families, starts: list[Support], is_mixture: bool
) -> Support:
    """Give each start a short run, and finish the most promising."""
    (rows, repeats), n_points = _distinct_rows(x, seen), len(starts[0].features)
    blocks = _in_blocks(rows, repeats, n_points)
    if len(starts) > 1:
        trial = blocks, len(x)
        # A mixture's best start may be the one that found a small group, which a sample would miss.
        if not is_mixture and (every := len(rows) // _TRIAL_ROWS) > 1:
            shares = np.diff(repeats.cumsum() // every, prepend=0)
            trial = _in_blocks(rows[shares > 0], shares[shares > 0], n_points), len(x) // every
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
        value, totals, members = reduce(
            lambda total, part: tuple(map(add, total, part)),
            blocks.each(partial(_expected, at, families)),
        )
        sums, squares, counts = np.split(totals, 3, axis=1)
        predictor, precision = at.features @ at.coefficients, np.exp(-at.log_variances)
        by_predictor = (sums - counts * families.mean(predictor)) * precision
        misfit = ((squares - 2 * predictor * sums + counts * predictor**2) * precision - counts) / 2
        spread = (at.log_variances - at.log_variances.mean(axis=0)) / _LOG_VARIANCE_SD
        value -= (np.sum(at.coefficients**2) / _COEFFICIENT_SD**2 + np.sum(spread**2)) / 2
        gradient = [
            at.features.T @ by_predictor - at.coefficients / _COEFFICIENT_SD**2,
            ((misfit if is_mixture else misfit.sum(axis=0)) - spread / _LOG_VARIANCE_SD)
            * families.is_normal,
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
