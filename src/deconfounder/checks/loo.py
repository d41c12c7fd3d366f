"""Leave-one-out scores of a posterior over covariances (Vehtari, Gelman and Gabry 2017)."""

import numpy as np
from scipy.special import logsumexp

from deconfounder.core.arrays import Floats
from deconfounder.core.posterior.diagnostics import smoothed_weights
from deconfounder.core.posterior.factor_posterior import FactorDraws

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
    in_sample = (
        -(np.einsum("ij,ij->i", rows @ precisions.mean(axis=0), rows) + log_volume.mean()) / 2
    )

    first = rows[:MOST_ROWS]
    products = (first[:, :, None] * first[:, None, :]).reshape(len(first), -1)
    log_density = -(products @ precisions.reshape(len(precisions), -1).T + log_volume) / 2
    # Plain importance weights are the inverse densities.
    least = log_density.min(axis=1)
    ratios = np.exp((least[:, None] - log_density).astype(np.float32))
    left_out = least - np.log(ratios.mean(axis=1, dtype=float))
    if (heavy := log_density.std(axis=1) > _SMOOTHED_FROM).any():
        weights = smoothed_weights(-log_density[heavy])
        left_out[heavy] = logsumexp(
            log_density[heavy], axis=1, b=weights / weights.sum(axis=1, keepdims=True)
        )
    if len(rows) == len(first):
        return left_out
    return in_sample + (left_out - in_sample[:MOST_ROWS]).mean()


def difference(scores: Floats, reference: Floats) -> tuple[float, float]:
    """The total difference and its standard error."""
    gaps = scores - reference
    return float(gaps.sum()), float(gaps.std() * np.sqrt(len(gaps)))
