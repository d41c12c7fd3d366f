"""A prior for many effects, learned from them: a spike at zero and normal slabs."""

import math

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.compiled import dot, kernel
from deconfounder.numerics.fixed_point import accelerate
from deconfounder.numerics.packed import single_dot, unpack


def prior_variances(estimates: Floats, errors: Floats) -> Floats:
    """Zero, then doubling standard deviations that reach past the largest clear effect."""
    least = np.median(errors) / 4
    most = 2 * max(np.max(np.abs(estimates) - 2 * errors), 8 * least)
    count = min(math.ceil(math.log2(most / least)) + 1, 16)
    return np.append(0, np.geomspace(least, most, count) ** 2)


def fit_weights(estimates: Floats, errors: Floats, variances: Floats) -> Floats:
    """By maximum likelihood. Like estimates are pooled, so that their number costs nothing."""
    sizes = np.arcsinh(np.abs(estimates) / errors / 4)
    scales = np.log(errors / errors.min())
    cell = (8 * scales).astype(int) * 1024 + np.minimum(64 * sizes, 1023).astype(int)
    counts = np.bincount(cell).astype(float)
    used = counts > 0
    squares, noise = (np.bincount(cell, v**2)[used] / counts[used] for v in (estimates, errors))
    total = noise[:, None] + variances
    logs = -(squares[:, None] / total + np.log(total)) / 2
    likelihood, counts = np.exp(logs - logs.max(axis=1, keepdims=True)), counts[used]

    def step(logits: Floats) -> tuple[Floats, float]:
        weights = np.exp(np.maximum(logits - logits.max(), -40))
        weights /= weights.sum()
        density = likelihood @ weights
        shares = weights * (counts / density @ likelihood) / counts.sum()
        # Nine extra observations of zero decide what the data cannot tell apart.
        shares[0] += 9 / counts.sum()
        return np.log(shares + 1e-18), counts @ np.log(density) + 9 * np.log(weights[0])

    logits = accelerate(step, -np.arange(len(variances), dtype=float), 1e-3, 100)[0]
    return np.exp(logits) / np.exp(logits).sum()


@kernel
def posterior(
    estimate: float, noise: float, variances: Floats, weights: Floats
) -> tuple[float, float]:
    """The mean and variance of an effect, given an estimate with this sampling variance."""
    total = first = second = 0.0
    widest = estimate**2 / (noise + variances[-1])
    for k in range(len(variances)):
        spread = noise + variances[k]
        chance = weights[k] * math.exp((widest - estimate**2 / spread) / 2) / math.sqrt(spread)
        kept = variances[k] / spread
        total += chance
        first += chance * kept
        second += chance * kept * (noise + kept * estimate**2)
    mean = estimate * first / total
    return mean, second / total - mean**2


@kernel
def _means(estimates: Floats, errors: Floats, variances: Floats, weights: Floats) -> Floats:
    means = np.empty(len(estimates))
    for j in range(len(means)):
        means[j] = posterior(estimates[j], errors[j] ** 2, variances, weights)[0]
    return means


def shrink(estimates: Floats, errors: Floats) -> Floats:
    """The posterior mean of each effect, taken by itself. NaN stays NaN."""
    usable, means = np.isfinite(estimates) & (errors > 0), np.full(len(estimates), np.nan)
    if usable.any():
        given = estimates[usable], errors[usable]
        variances = prior_variances(*given)
        means[usable] = _means(*given, variances, fit_weights(*given, variances))
    return means


@kernel
def sweep(
    words: Ints,
    mean: Floats,
    which: Ints,
    scores: Floats,
    squares: Floats,
    prior: tuple[float, Floats, Floats],
    residual: tuple[int, Floats, Floats],
    state: Floats,
) -> None:
    """One round of coordinate ascent over some variants, with the covariates taken out of them.

    The residual is kept with the covariates still in it, beside its scores on their basis, so
    that a variant need not be projected. ``state`` holds each variant's posterior mean and
    variance, and its estimate given the others.
    """
    (noise, variances, weights), (n_people, raw, raw_scores) = prior, residual
    x = np.empty_like(raw)
    for j in which:
        unpack(words, j, mean[j], n_people, x)
        alone = state[j, 0] + (single_dot(x, raw) - dot(scores[j], raw_scores)) / squares[j]
        effect, variance = posterior(alone, noise / squares[j], variances, weights)
        change = np.float32(effect - state[j, 0])
        state[j, 1], state[j, 2] = variance, alone
        # A change of under a ten-thousandth of a standard error can wait until it has grown.
        if change**2 * squares[j] > 1e-8 * noise:
            state[j, 0] += change
            for i in range(len(x)):
                raw[i] -= change * x[i]
            for a in range(len(raw_scores)):
                raw_scores[a] -= change * scores[j, a]
