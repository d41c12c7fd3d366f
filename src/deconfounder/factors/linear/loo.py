"""Leave-one-out scores of a posterior over covariances (Vehtari, Gelman and Gabry 2017)."""

import numpy as np
from scipy.special import logsumexp

from deconfounder.factors.convergence import smoothed_weights
from deconfounder.factors.linear.posterior import FactorDraws
from deconfounder.numerics.arrays import Floats, squared_norms
from deconfounder.numerics.blocks import map_blocks, spans

MOST_ROWS = 2000
_DRAWS = 1000
# Below this sd of the log importance ratios, they have no tail to smooth.
_SMOOTHED_FROM = 0.25


def _left_out(log_density: Floats) -> Floats:
    """From each row's log density under each draw. Plain importance weights are its inverse."""
    least = log_density.min(axis=1)
    log_ratios = (least[:, None] - log_density).astype(np.float32)
    left_out = least - np.log(np.exp(log_ratios).mean(axis=1, dtype=float))
    if (heavy := log_ratios.std(axis=1) > _SMOOTHED_FROM).any():
        weights = smoothed_weights(-log_density[heavy])
        left_out[heavy] = logsumexp(
            log_density[heavy], axis=1, b=weights / weights.sum(axis=1, keepdims=True)
        )
    return left_out


def pointwise_scores(
    rows: Floats, first: Floats, draws: FactorDraws, inflation: Floats | float = 1.0
) -> Floats:
    """Each row's log predictive density given the others, by Pareto-smoothed importance sampling.

    Every row is scored under the posterior. What leaving a row out costs shrinks as 1 / n, so
    it is averaged over ``first``, a random sample of the rows. If that has them all, the scores
    are in its order. ``inflation`` multiplies the squares of ``rows``, to save a copy of them.
    """
    covariances = draws.covariances[:: max(1, len(draws.noise) // _DRAWS)]
    scale = np.sqrt(np.diag(covariances[0]))
    first, covariances = first / scale, covariances / np.outer(scale, scale)
    precisions = np.linalg.inv(covariances)
    log_volume = np.linalg.slogdet(covariances)[1] + np.log(2 * np.pi * scale**2).sum()
    upper, lower = np.triu_indices(len(scale))
    weights = precisions[:, upper, lower].T / np.where(upper == lower, -2, -1)[:, None]

    def of_block(span: slice) -> tuple[Floats, Floats]:
        log_density = (first[span, upper] * first[span, lower]) @ weights
        log_density -= log_volume / 2
        return _left_out(log_density), log_density.mean(axis=1)

    left_out, in_sample = np.hstack(map_blocks(of_block, spans(len(first), _DRAWS, 1 << 18)))
    if len(rows) == len(first):
        return left_out
    root = np.linalg.cholesky(precisions.mean(axis=0)).T / scale
    distances = map_blocks(
        lambda span: squared_norms((root @ rows[span].T).T), spans(len(rows), len(scale), 1 << 17)
    )
    cost = (left_out - in_sample).mean()
    return cost - (np.concatenate(distances) * inflation + log_volume.mean()) / 2


def difference(scores: Floats, reference: Floats) -> tuple[float, float]:
    """The total difference and its standard error."""
    gaps = scores - reference
    return float(gaps.sum()), float(gaps.std() * np.sqrt(len(gaps)))
