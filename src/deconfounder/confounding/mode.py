"""The posterior of ``model`` for hundreds of effects or more, where it is close to normal.

EM fits the effects' prior and the strength, and leaves a normal likelihood of w to meet its prior.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from deconfounder.confounding.model import BiasModel, Fit, Prior, Rows
from deconfounder.numerics.arrays import Bools, Floats, squared_norms
from deconfounder.numerics.blocks import map_blocks

# The slab is at least this many times the error's variance. A narrower one would take the tails of
# the errors for effects, and leave their variance too small.
_LEAST_SLAB = 3.0
_TEMPERED_STEPS = 20
# These fix the mixture and w far better than any one effect is known.
_MOST_ROWS = 20_000
# And these are enough to find the right mode.
_SEARCHED_ROWS = 2500
_SIDES = np.array([[0.0], [1.0], [-1.0]])  # the spike, and the slab about +mu and about -mu
_SLAB = _SIDES**2


class _Mixture(NamedTuple):
    shares: Floats
    mu: float
    tau2: float

    def weigh(
        self, rest: Floats, bias_error: Floats, noise: Floats, null: Bools
    ) -> tuple[Floats, ...]:
        """For each part and effect: its chance, variance and squared error. Then log densities."""
        variances = noise + self.tau2 * _SLAB
        squares = (rest - self.mu * _SIDES) ** 2 + bias_error
        powers = np.where(null & (_SLAB > 0), -np.inf, -squares / (2 * variances))
        powers += np.where(null, 0, np.log(self.shares + 1e-300))
        top = powers.max(axis=0)
        densities = np.exp(powers - top) / np.sqrt(variances)
        total = densities.sum(axis=0)
        return densities / total, variances, squares, np.log(total) + top


class _Mode(NamedTuple):
    w: Floats
    information: Floats  # with `score`, the normal likelihood of w
    score: Floats
    strength: float
    mixture: _Mixture
    log_evidence: float  # by Schwarz's criterion


def _thinned(rows: Rows, most: int) -> Rows:
    kept = rows.null | (np.arange(len(rows.naive)) % -(-len(rows.naive) // most) == 0)
    return rows if kept.all() else Rows(*(each[kept] for each in rows))


def _find_mode(
    rows: Rows, limit: float, model: BiasModel, parts: Bools, start: _Mode | None = None
) -> _Mode:
    """``parts`` are those of the mixture that may hold effects."""
    naive, loadings, variance, loading_variance, null = rows
    w = start.w if start else np.linalg.lstsq(loadings, naive)[0]
    rest, bias_error = naive - loadings @ w, np.zeros(len(naive))
    rank, length, size = len(w), float(w @ w), float(np.mean(rest**2))
    strength = min(length, limit)
    mixture = _Mixture(parts / parts.sum(), np.copysign(size**0.5, rest.sum()), size)
    if start:
        strength, mixture = start.strength, start.mixture
    # Added noise that fades smooths away the poor modes, as in the sampler.
    fading = np.geomspace(size + variance.mean(), np.median(variance) / 20, _TEMPERED_STEPS)
    before, own_noise = -np.inf, model.noise_strength or 0.0
    for step in range(300):
        extra = fading[step] if step < _TEMPERED_STEPS and parts[0] and not start else 0.0
        noise = variance + strength * loading_variance
        chances, variances, squares, logs = mixture.weigh(rest, bias_error, noise + extra, null)
        precisions = chances / variances
        sides, totals = (precisions * _SIDES).sum(axis=0), precisions.sum(axis=0)
        weighted = loadings * np.sqrt(totals)[:, None]
        # The mean of the slab is profiled out.
        cross, own = sides @ loadings, precisions[1:].sum() + 1
        information = weighted.T @ weighted - np.outer(cross, cross) / own
        score = (totals * naive) @ loadings - cross * (sides @ naive) / own
        covariance = np.linalg.inv(information + np.eye(rank) * rank / max(length, 1e-12))
        w = covariance @ score
        rest, length = naive - loadings @ w, w @ w + np.trace(covariance)
        # Counting the error of w keeps the spike from claiming the effects that w was fitted to.
        if step % 5 == 0:
            bias_error = squared_norms(loadings @ np.linalg.cholesky(covariance))

        # Fisher scoring for the variances. Only the spike can tell errors from effects.
        weights, excess = precisions / variances, squares - variances
        tau2 = mixture.tau2 + (weights * excess)[1:].sum() / (weights[1:].sum() + 1)
        slopes = weights[0] * loading_variance
        strength += slopes @ excess[0] / (slopes @ loading_variance + 1e-100)
        strength = min(
            max(strength, w @ w), length * model.largest_inflation, max(limit, own_noise)
        )
        if not parts[0]:
            strength = max(strength, own_noise)
        counts = (chances[:, ~null].sum(axis=1, keepdims=True) + 1) * parts
        tau2 = max(tau2, _LEAST_SLAB * float(np.median(noise)) * bool(parts[0]))
        mixture = _Mixture(counts / counts.sum(), sides @ rest / own, tau2)
        if abs(before - (before := logs.sum())) < (0.5 if start else 0.01) and not extra:
            break
    # EM's information takes the labels as known. Louis's (1982) does not, and its sandwich also
    # holds where the mixture is wrong.
    slopes = (rest - mixture.mu * _SIDES) / variances
    complete, meat = (precisions * noise).sum(), (chances * slopes).sum(axis=0) ** 2 @ noise
    bread = complete + meat - (chances * slopes**2 * noise).sum()
    known = min(min(bread, meat) ** 2 / meat / complete, 1)
    return _Mode(
        w,
        known * information,
        score - (1 - known) * information @ w,
        strength,
        mixture,
        before - parts.sum() * np.log(len(naive)) / 2,
    )


def approximate(
    rows: Rows, prior: Prior, model: BiasModel, n_draws: int, rng: np.random.Generator
) -> Fit:
    """The log evidence is relative to that of no confounding."""
    few, some = _thinned(rows, _SEARCHED_ROWS), _thinned(rows, _MOST_ROWS)

    def mode_with(parts: Bools) -> _Mode:
        first = _find_mode(few, prior.limit, model, parts)
        return first if few is some else _find_mode(some, prior.limit, model, parts, first)

    # A spike fitted to dense effects would find chance clusters, and be too sure of w.
    modes = map_blocks(mode_with, (_SIDES > -2, _SIDES > 0))
    _, information, score, strength, mixture, _ = max(modes, key=lambda each: each.log_evidence)
    values, axes = np.linalg.eigh(information)
    rank, values = len(score), np.maximum(values, 0)
    # The prior of w as a scale mixture of normals, on a grid that is fine near zero.
    edges = np.geomspace(1e-7, 1, 801)
    scales = prior.quantiles(edges[1:], rank)[:, None] / rank
    variances = scales / (1 + scales * values)
    means = variances * (score @ axes)
    logs = np.log(np.diff(edges)) + (np.log(variances / scales) + means**2 / variances).sum(1) / 2
    logs[1:][squared_norms(means[1:]) > prior.limit] = -np.inf
    at = rng.choice(len(logs), n_draws // 2, p=np.exp(logs - logsumexp(logs)))
    shocks = np.sqrt(variances[at]) * rng.standard_normal((len(at), rank))
    w = np.vstack([means[at] + shocks, means[at] - shocks]) @ axes.T

    rest, bias_error = rows.naive - rows.loadings @ w.mean(axis=0), bias_variance(rows.loadings, w)
    noise = rows.variance + strength * rows.loading_variance
    chances = mixture.weigh(rest, bias_error, noise, rows.null)[0][1:]
    given = (rest * mixture.tau2 + mixture.mu * _SIDES[1:] * noise) / (mixture.tau2 + noise)
    return Fit(w, np.full(len(w), strength), (chances * given).sum(axis=0), float(logsumexp(logs)))


def bias_variance(loadings: Floats, w: Floats) -> Floats:
    """Of each effect's ``L w``, over the draws."""
    return ((loadings @ np.atleast_2d(np.cov(w.T))) * loadings).sum(axis=1)
