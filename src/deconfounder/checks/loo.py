"""Leave-one-out scores of a posterior over covariances (Vehtari, Gelman and Gabry 2017)."""

import numpy as np

from deconfounder.core.arrays import Floats
from deconfounder.core.factor_posterior import FactorDraws

MOST_ROWS = 2000
_DRAWS = 1000
# Below this sd of the log importance ratios, they have no tail to smooth.
_SMOOTHED_FROM = 0.25


def pointwise_scores(rows: Floats, draws: FactorDraws) -> Floats:
    """Each row's log predictive density given the others, by Pareto-smoothed importance sampling.

    Every row is scored under the posterior. What leaving a row out costs shrinks as 1 / n, so
    beyond ``MOST_ROWS`` it is averaged over the first rows, which must be in random order.
    """
    covariances = draws.covariances[:: max(1, len(draws.noise) // _DRAWS)]
    scale = np.sqrt(np.diag(covariances[0]))
    rows, covariances = rows / scale, covariances / np.outer(scale, scale)
    precisions = np.linalg.inv(covariances)
    log_volume = np.linalg.slogdet(covariances)[1] + np.log(2 * np.pi * scale**2).sum()
    in_sample = -(((rows @ precisions.mean(axis=0)) * rows).sum(axis=1) + log_volume.mean()) / 2

    first = rows[:MOST_ROWS]
    products = (first[:, :, None] * first[:, None, :]).reshape(len(first), -1)
    log_density = -(products @ precisions.reshape(len(precisions), -1).T + log_volume) / 2
    log_weights = -log_density
    if (heavy := log_density.std(axis=1) > _SMOOTHED_FROM).any():
        from arviz_stats.base import array_stats

        with np.errstate(all="ignore"):
            log_weights[heavy] = array_stats.psislw(log_density[heavy])[0]
    left_out = _log_sum(log_weights + log_density) - _log_sum(log_weights)
    if len(rows) == len(first):
        return left_out
    return in_sample + (left_out - in_sample[:MOST_ROWS]).mean()


def _log_sum(values: Floats) -> Floats:
    top = values.max(axis=1)
    return top + np.log(np.exp(values - top[:, None]).sum(axis=1))


def difference(scores: Floats, reference: Floats) -> tuple[float, float]:
    """The total difference and its standard error."""
    gaps = scores - reference
    return float(gaps.sum()), float(gaps.std() * np.sqrt(len(gaps)))
