"""Variances that borrow strength from each other (Smyth 2004), and the tails of their t values."""

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from deconfounder.numerics.arrays import Floats

# The degrees of freedom that are tried. A firmer prior would make no difference to any interval.
_DEGREES = np.geomspace(0.05, 200, 400)
_TREND_DEGREE = 5


def log_variance(df: Floats | float) -> Floats:
    """The variance of the logarithm of a variance that is estimated on ``df``."""
    levels, which = np.unique(df, return_inverse=True)
    return polygamma(1, levels / 2)[which].reshape(np.shape(df))


def _log_bias(df: Floats | float) -> Floats:
    return digamma(df / 2) - np.log(df / 2)


def trend_basis(means: Floats) -> Floats:
    """An orthonormal basis of smooth functions of the means' ranks, which outliers cannot bend."""
    ordered = np.sort(means)
    ranks = sum(np.searchsorted(ordered, means, side) for side in ("left", "right"))
    powers = np.polynomial.legendre.legvander(ranks / len(means) - 1, _TREND_DEGREE)
    values, axes = np.linalg.eigh(powers.T @ powers)
    kept = values > 1e-8 * values[-1]
    return powers @ (axes[:, kept] / np.sqrt(values[kept]))


def moderated(variances: Floats, df: Floats, trend: Floats) -> tuple[Floats, float]:
    """The posterior variances, and the degrees of freedom that their prior adds.

    The prior is scaled inverse chi-squared about a ``trend_basis``, and fitted by its log moments.
    """
    logs = np.log(variances) - _log_bias(df)
    typical = trend @ (logs @ trend)
    spread = np.sum((logs - typical) ** 2) / (len(logs) - trend.shape[1])
    excess = spread - log_variance(df).mean()
    prior_df = float(np.interp(-excess, -log_variance(_DEGREES), _DEGREES))
    prior = np.exp(typical + _log_bias(prior_df))
    return (prior_df * prior + df * variances) / (prior_df + df), prior_df


def tail_df(squares: Floats) -> float:
    """The degrees of freedom of the scaled t distribution that best fits these squared values."""
    # In bins, so that the cost does not grow with the number of fits.
    logs = np.log(np.clip(squares, 1e-3, 1e6).ravel() * 1e3)
    counts = np.bincount((logs * 25).astype(np.intp))
    values, shares = np.exp((np.arange(len(counts)) + 0.5) / 25) / 1e3, counts / counts.sum()
    df = _DEGREES[_DEGREES > 2][::3, None]
    scale = np.ones_like(df)
    for _ in range(10):
        scale = ((df + 1) / (df + values / scale) @ (values * shares))[:, None]
    densities = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df * scale) / 2
    best = np.argmax((densities - (df + 1) / 2 * np.log1p(values / (scale * df))) @ shares)
    return np.inf if best == len(df) - 1 else float(df[best, 0])
