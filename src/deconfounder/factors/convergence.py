"""Convergence of chains, and Pareto-smoothed importance weights.

They follow Vehtari and others (2021, 2024), and are tested against ArviZ, which takes longer to
import than a small analysis takes to run.
"""

import numpy as np
from scipy.special import ndtri, softmax

from deconfounder.numerics.arrays import Floats


def _normal_scores(chains: Floats) -> Floats:
    """Each quantity's draws, replaced by the normal quantiles of their ranks."""
    flat = chains.reshape(len(chains), -1)
    order, count = flat.argsort(axis=1), flat.shape[1]
    ordered, places = np.take_along_axis(flat, order, axis=1), np.arange(count)
    # A chain that stays where it is repeats a value, and equal values share their mean rank.
    is_first = np.diff(ordered, prepend=-np.inf) > 0
    first = np.maximum.accumulate(np.where(is_first, places, 0), axis=1)
    is_last = np.roll(is_first, -1, axis=1)
    last = np.minimum.accumulate(np.where(is_last, places, count)[:, ::-1], axis=1)[:, ::-1]
    quantiles = ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25))
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, quantiles[first + last], axis=1)
    return scores.reshape(chains.shape)


def _variances(chains: Floats) -> tuple[Floats, Floats]:
    """Within chains, and as estimated from within and between them."""
    within, length = chains.var(axis=2, ddof=1).mean(axis=1), chains.shape[2]
    return within, within * (length - 1) / length + chains.mean(axis=2).var(axis=1, ddof=1)


def r_hat_and_effective_draws(chains: Floats) -> tuple[Floats, Floats]:
    """For (quantities, chains, draws), with an even number of draws."""
    halves = chains.reshape(len(chains), -1, chains.shape[2] // 2)
    bulk, length = _normal_scores(halves), halves.shape[2]
    tails = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    (within, total), (tail_within, tail_total) = _variances(bulk), _variances(tails)
    with np.errstate(divide="ignore"):
        r_hat = np.sqrt(np.maximum(total / within, tail_total / tail_within))
    power = np.abs(np.fft.rfft(bulk - bulk.mean(axis=2, keepdims=True), 2 * length)) ** 2
    covariance = np.fft.irfft(power.mean(axis=1))[:, : length // 2 * 2] / length
    correlation = 1 - (within[:, None] - covariance) / total[:, None]
    correlation[:, 0] = 1
    # Geyer's estimator: sums of neighbouring lags, while they are positive and falling.
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    time, count = 2 * np.maximum(pairs, 0).sum(axis=1) - 1, bulk[0].size
    return r_hat, count / np.maximum(time, 1 / np.log10(count))


def _pareto_fit(excess: Floats) -> tuple[Floats, Floats]:
    """Shape and scale for each sorted row, by Zhang and Stephens's (2009) posterior mean."""
    size = excess.shape[1]
    grid = 1 - np.sqrt((count := 30 + int(size**0.5)) / (np.arange(count) + 0.5))
    slopes = 1 / excess[:, -1:] + grid / (3 * excess[:, [int(size / 4 + 0.5) - 1]])
    shapes = np.column_stack(
        [np.log1p(-slope[:, None] * excess).mean(axis=1) for slope in slopes.T]
    )
    weights = softmax(size * (np.log(-slopes / shapes) - shapes - 1), axis=1)
    slope = (weights * slopes).sum(axis=1, keepdims=True)
    shape = np.log1p(-slope * excess).mean(axis=1, keepdims=True)
    return (size * shape + 5) / (size + 10), -shape / slope


def smoothed_weights(log_ratios: Floats) -> Floats:
    """For each row, weights whose largest are replaced by quantiles of a fitted Pareto tail."""
    weights = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    size = int(min(weights.shape[1] / 5, 3 * weights.shape[1] ** 0.5))
    top = np.argsort(weights, axis=1)[:, -size - 1 :]
    cutoff, tail = np.split(np.take_along_axis(weights, top, axis=1), [1], axis=1)
    with np.errstate(all="ignore"):
        shape, scale = _pareto_fit(tail - cutoff)
        fitted = cutoff + scale / shape * np.expm1(
            -shape * np.log1p(-(np.arange(size) + 0.5) / size)
        )
    np.put_along_axis(
        weights, top[:, 1:], np.where(np.isfinite(fitted), np.minimum(fitted, 1), tail), axis=1
    )
    return weights
