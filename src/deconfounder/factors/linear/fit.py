"""Fit ``covariance = loadings loadings' + diag(noise)``."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from deconfounder.numerics.arrays import Floats, signs, squared_norms
from deconfounder.numerics.covariance import EXACT_COLUMNS, Covariance

# "free" is maximum likelihood. "pooled" is the posterior mode when each log noise variance is
# N(their mean, 1) on the correlation scale, which keeps them off zero. "equal" is PPCA.
Noise = Literal["free", "pooled", "equal"]

_LEAST_NOISE = 1e-8


@dataclass(frozen=True, kw_only=True, eq=False)
class Factors:
    loadings: Floats  # (columns, rank)
    noise: Floats  # (columns,) variances
    axes: Floats | None = None  # eigenvectors to start a nearby fit from
    converged: bool = True

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    @property
    def covariance(self) -> Floats:
        return self.loadings @ self.loadings.T + np.diag(self.noise)

    @property
    def latent_precision(self) -> Floats:
        """The precision of the factors given a complete row."""
        return np.eye(self.rank) + self.loadings.T @ (self.loadings / self.noise[:, None])

    def log_score(self, covariance: Covariance) -> float:
        """The mean log density of rows that have these second moments."""
        weights = self.loadings / self.noise[:, None]
        precision = self.latent_precision
        explained = np.trace(np.linalg.solve(precision, weights.T @ covariance.times(weights)))
        log_volume = np.log(2 * np.pi * self.noise).sum() + np.linalg.slogdet(precision)[1]
        return float(-(log_volume + (covariance.variances / self.noise).sum() - explained) / 2)


def largest_rank(n_columns: int) -> int:
    """Ledermann's bound: the largest k with ``(columns - k)**2 >= columns + k``."""
    return math.floor((2 * n_columns + 1 - math.sqrt(8 * n_columns + 1)) / 2)


def moderated_noise(factors: Factors, df: float) -> Floats:
    """Each column's noise variance, on all ``df`` degrees of freedom and not only those left.

    Beside its residuals, a column's loading on each factor is one more measure of its scale, once
    it is divided by the typical loading.
    """
    noise, squares = factors.noise * df / (df - factors.rank), factors.loadings**2
    for _ in range(3):
        typical = (squares / noise[:, None]).mean(axis=0) + 1e-300
        noise = factors.noise + squares @ (1 / typical) / df
    return noise


def noise_information(axes: Floats, ridge: float) -> Floats:
    """Fisher information of the log noise variances, per two rows, with the loadings profiled."""
    information = (np.eye(len(axes)) - axes @ axes.T) ** 2
    return information + ridge * np.eye(len(axes))


@dataclass(frozen=True, eq=False)
class _Profile:
    """Minus twice the mean log posterior at the best loadings for given noise variances."""

    log_noise: Floats  # relative to each column's variance
    value: float
    gradient: Floats
    spectrum: Floats
    axes: Floats
    next_factor: float  # how much one more would lower the value, where its eigenvalue is at hand


def _profile(
    covariance: Covariance, rank: int, log_noise: Floats, prior: float, start: Floats | None
) -> _Profile:
    share = np.exp(log_noise)
    values, axes = covariance.leading(np.sqrt(share * covariance.variances), rank, start)
    spectrum, following = np.maximum(values[:rank], 1.0), values[rank:].max(initial=1.0)
    spread = log_noise - log_noise.mean()
    value = (log_noise + 1 / share).sum() + (np.log(spectrum) - spectrum + 1).sum()
    gradient = 1 - 1 / share + axes[:, :rank] ** 2 @ (spectrum - 1)
    value, gradient = value + prior * spread @ spread, gradient + 2 * prior * spread
    return _Profile(log_noise, value, gradient, spectrum, axes, following - 1 - math.log(following))


def _scoring_step(at: _Profile, ridge: float) -> Floats:
    axes = at.axes[:, : len(at.spectrum)][:, at.spectrum > 1]
    at_floor = (at.log_noise <= math.log(_LEAST_NOISE)) & (at.gradient > 0)
    gradient = np.where(at_floor, 0.0, at.gradient)
    # Far from the optimum the curvature exceeds the information by about minus the gradient.
    excess = np.maximum(-gradient, 0) / 2
    if len(axes) > EXACT_COLUMNS:
        return -gradient / (1 - squared_norms(axes) + ridge + excess)
    information = noise_information(axes, ridge) + np.diag(excess + 1e9 * at_floor)
    return -np.linalg.solve(information, gradient)


def fit_factors(
    covariance: Covariance,
    rank: int,
    noise: Noise = "pooled",
    *,
    start: Factors | None = None,
    tolerance: float = 1e-4,
    slack: float = 0.0,
) -> Factors:
    """Fit by damped Fisher scoring on the log noise variances (Lawley and Maxwell 1971).

    It stops when a step would gain less than ``tolerance`` in total log likelihood, or less than
    the share ``slack`` of what one more factor would gain.
    """
    variances = covariance.variances
    axes = None if start is None else start.axes
    if noise == "equal":
        values, axes = covariance.leading(np.ones(len(variances)), rank, axes)
        left_over = (variances.sum() - values[:rank].sum()) / (len(variances) - rank)
        level = max(left_over, _LEAST_NOISE * variances.mean())
        return _factors(np.full(len(variances), level), values[:rank] / level, axes, True)

    prior = 1 / covariance.count if noise == "pooled" else 0.0
    share = _first_guess(covariance, rank) if start is None else start.noise / variances
    floor = math.log(_LEAST_NOISE)
    current = _profile(covariance, rank, np.clip(np.log(share), floor, 0), prior, axes)
    damping, converged = 1e-3, False
    for _ in range(500):
        step = _scoring_step(current, 2 * prior + damping)
        least = max(2 * tolerance / covariance.count, slack * current.next_factor)
        if converged := bool(-(step @ current.gradient) / 2 < least):
            break
        log_noise = np.maximum(current.log_noise + np.clip(step, -2, 2), floor)
        trial = _profile(covariance, rank, log_noise, prior, current.axes)
        if trial.value < current.value:
            current, damping = trial, max(damping / 4, 1e-9)
        else:
            damping = max(damping * 8, 1e-3)
    fitted_noise = np.exp(current.log_noise) * variances
    return _factors(fitted_noise, current.spectrum, current.axes, converged)


def best_of_starts(covariance: Covariance, rank: int) -> Factors:
    """The posterior mode from several starts: with few factors, each choice of them is a mode."""
    shares = np.random.default_rng(0).uniform(0.1, 1, (3, len(covariance.variances)))
    empty = np.zeros((shares.shape[1], 0))
    starts = [None, *(Factors(loadings=empty, noise=s * covariance.variances) for s in shares)]
    fits = [fit_factors(covariance, rank, start=start, tolerance=1e-2) for start in starts]
    return max(fits, key=lambda fit: round(fit.log_score(covariance) * covariance.count))


def _first_guess(covariance: Covariance, rank: int) -> Floats:
    """Joreskog's start: a little below the share that the other columns cannot predict."""
    size = len(covariance.variances)
    if not rank or size > min(EXACT_COLUMNS, covariance.count / 2):
        return np.full(size, 0.5 if rank else 1.0)
    scale = np.sqrt(covariance.variances)
    precision = np.linalg.inv(covariance.dense / np.outer(scale, scale) + 1e-9 * np.eye(size))
    return (1 - rank / (2 * size)) / np.diag(precision)


def _factors(noise: Floats, spectrum: Floats, axes: Floats, converged: bool) -> Factors:
    leading = axes[:, : len(spectrum)]
    lengths = np.sqrt(np.maximum(spectrum - 1, 0)) * signs((leading**3).sum(axis=0))
    loadings = np.sqrt(noise)[:, None] * leading * lengths
    return Factors(loadings=loadings, noise=noise, axes=axes, converged=converged)
