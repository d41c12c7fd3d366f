"""The same model fitted to the rows, for when there are few of them to each cause.

Least squares then has errors too correlated to be taken one at a time, or does not exist. Instead
``y = X (effect + L w) + noise``, with w integrated out and the effects drawn one by one:

    effect[j] ~ N(0, tau²) with chance pi, and else 0;  pi ~ Beta(1, causes)
    w ~ N(0, |w|² / rank),  |w|² ~ U(0, limit), in units of the noise

A uniform pi would hold the chain among dense fits, of which more causes than rows have many.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms, summing_matrix
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.compiled import dot, kernel
from deconfounder.numerics.influence import FEW
from deconfounder.numerics.regression import TOLERATED_RATIO, Errors

_CHAINS = 4
_DENSE_SWEEPS = 20  # with every effect in, so that a dense truth is not missed
_TAU2 = 0.05  # the prior's guess at one effect's share of the outcome's variance
_SIMULATED_ERRORS = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class RowModel:
    """The outcome has unit variance, and is free of the covariates."""

    # The causes, by compressed columns.
    values: Floats
    places: Ints
    starts: Ints
    y: Floats
    covariates: Floats  # an orthonormal basis of those that are still in the causes
    factors: Floats  # and of X L
    signal: Floats  # the variance along each of the latter, for each unit of |w|²
    scale: Floats  # from an effect here to one in the data's units
    df: float
    clusters: Ints | None
    effective_count: Floats  # the effective number of rows, or clusters, that inform each effect
    errors: Errors

    @cached_property
    def causes(self) -> scipy.sparse.csc_array:
        shape = len(self.y), len(self.scale)
        return scipy.sparse.csc_array((self.values, self.places, self.starts), shape)

    @cached_property
    def lengths(self) -> Floats:
        """Squared, of each cause given the covariates."""
        return self.causes.power(2).sum(axis=0) - squared_norms(self.causes.T @ self.covariates)


class RowPosterior(NamedTuple):
    effects: Floats  # their posterior mean
    debiased: Floats
    se: Floats  # of the latter
    df: Floats
    error_root: Floats  # of the correlation of its errors
    confounding: Floats  # the mean of X L w, along `factors`
    noise_sd: float


@kernel
def _chain(
    values: Floats,
    places: Ints,
    starts: Ints,
    y: Floats,
    along: Floats,
    lengths: Floats,
    signal: Floats,
    free: Ints,
    df: float,
    limit: float,
    sweeps: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Sums of the effects and their squares; and of the noise's variance, |w|² and confounding.

    ``along`` has each cause, and last the outcome, along the covariates and then the factors.
    """
    size, width = len(lengths), along.shape[1]
    fixed = width - len(signal)
    moments, others = np.zeros((2, size)), np.zeros((1, 2 + len(signal)))[0]
    effects, taken = np.zeros((1, size))[0], np.ones((1, width))[0]
    rest, rest_along = y.copy(), along[size].copy()
    strength, odds = limit / 100, 1e9
    tau2 = _TAU2
    for sweep in range(sweeps):
        # The strength, with the noise's variance integrated out, and then that variance.
        total = dot(rest, rest) - dot(rest_along[:fixed], rest_along[:fixed]) + 0.01
        current, misfit = -np.inf, total
        for attempt in range(4):
            trial = strength * math.exp(rng.standard_normal() * min(attempt, 1))
            left, density = total, math.log(trial + 1e-300)
            for f in range(len(signal)):
                left -= rest_along[fixed + f] ** 2 * (1 - 1 / (1 + trial * signal[f]))
                density -= math.log1p(trial * signal[f]) / 2
            density -= df * math.log(left) / 2
            if trial <= limit and math.log(rng.random()) < density - current:
                strength, current, misfit = trial, density, left
        noise = misfit / (2 * rng.standard_gamma(df / 2))
        for f in range(len(signal)):
            taken[fixed + f] = 1 - 1 / (1 + strength * signal[f])

        is_kept, count = sweep >= sweeps // 4, 0
        for j in free:
            first, last = starts[j], starts[j + 1]
            own, score = lengths[j], 0.0
            if last - first == len(rest):
                score = dot(values[first:last], rest)
            else:
                for at in range(first, last):
                    score += values[at] * rest[places[at]]
            for f in range(width):
                score -= taken[f] * along[j, f] * rest_along[f]
                own -= taken[f] * along[j, f] ** 2 * (f >= fixed)
            variance = 1 / (own / noise + 1 / tau2)
            mean = variance * (score + own * effects[j]) / noise
            against = math.exp(-(mean**2) / (2 * variance)) * math.sqrt(tau2 / variance) / odds
            new = 0.0
            if rng.random() * (1 + against) < 1:
                new = mean + math.sqrt(variance) * rng.standard_normal()
                count += 1
            if is_kept:
                moments[0, j] += mean / (1 + against)
                moments[1, j] += (mean**2 + variance) / (1 + against)
            step = new - effects[j]
            if step != 0:
                effects[j] = new
                for at in range(first, last):
                    rest[places[at]] -= step * values[at]
                for f in range(width):
                    rest_along[f] -= step * along[j, f]
        tau2 = (2 * _TAU2 + dot(effects, effects)) / (2 * rng.standard_gamma(1 + count / 2))
        if sweep >= _DENSE_SWEEPS:
            odds = rng.standard_gamma(1.0 + count) / rng.standard_gamma(2.0 * len(free) - count)
        if is_kept:
            others[0] += noise
            others[1] += strength
            for f in range(len(signal)):
                others[2 + f] += taken[fixed + f] * rest_along[fixed + f]
    return moments, others


def _debias(
    model: RowModel, squares: Floats, noise: float, strength: float, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Each effect by generalised least squares, with the others as random effects.

    Their variances are their posterior second moments, so a likely effect is adjusted for and a
    doubtful one widens the errors of the causes that resemble it. The slight ones count as noise.
    """
    causes, (n_rows, size) = model.causes, model.causes.shape
    weights = squares * model.lengths / model.df
    order = np.argsort(-weights)
    count = min(np.sum(np.cumsum(weights[order[::-1]]) > noise / 20), 4 * n_rows, 2e7 // n_rows)
    large, noise = order[: int(count)], noise + weights[order[int(count) :]].sum()
    own = np.zeros(size)
    own[large] = squares[large]

    def freed(columns: Floats) -> Floats:
        return columns - model.covariates @ (model.covariates.T @ columns)

    root = np.hstack(
        [
            freed(causes[:, large].toarray()) * np.sqrt(own[large] / noise),
            model.factors * np.sqrt(strength * model.signal),
        ]
    )
    axes, singular, _ = np.linalg.svd(root, full_matrices=False)
    shrunk = axes * np.sqrt(singular**2 / (1 + singular**2))
    blocks = spans(size, root.shape[1] + 1)
    taken = map_blocks(lambda span: squared_norms(causes[:, span].T @ shrunk), blocks)
    information = np.maximum(model.lengths - np.concatenate(taken), 1e-12 * model.lengths)

    # The estimator is linear, so data drawn from its model show how its errors are correlated.
    shocks = rng.standard_normal((root.shape[1], _SIMULATED_ERRORS))
    drawn = freed(rng.standard_normal((n_rows, _SIMULATED_ERRORS))) + root @ shocks
    outcomes = np.column_stack([model.y, drawn])
    estimates = causes.T @ (outcomes - shrunk @ (shrunk.T @ outcomes)) / information[:, None]
    errors = estimates[:, 1:]
    errors[large] -= shocks[: len(large)] * np.sqrt(own[large] / noise)[:, None]
    variance = np.maximum(noise / information - own, noise / model.lengths)
    return estimates[:, 0], np.sqrt(variance), errors.T / np.sqrt(squared_norms(errors))


def _robust(
    model: RowModel, residuals: Floats, debiased: Floats, se: Floats
) -> tuple[Floats, Floats]:
    """The errors and their degrees of freedom, by the same rule as for least squares."""
    groups = np.arange(len(residuals)) if model.clusters is None else model.clusters
    scores = (summing_matrix(groups, residuals) @ model.causes).power(2).sum(axis=0)
    df, is_thin = np.clip(model.effective_count - 1, 1, model.df), model.effective_count < FEW
    ratio = scores / (model.causes.power(2).sum(axis=0) * np.mean(residuals**2) + 1e-300)
    robust = se * np.sqrt(np.maximum(ratio * (df + 1) / df, 1))
    if model.clusters is not None:
        # An effect that compares a few clusters has taken their chance differences for its own.
        robust = np.hypot(robust, is_thin * debiased / np.sqrt(model.effective_count))
    is_needed = is_thin | (robust > TOLERATED_RATIO * se)
    is_used = is_needed if model.errors == "auto" else model.errors == "robust"
    return np.where(is_used, robust, se), np.where(is_used, df, model.df)


def fit_rows(model: RowModel, null: Bools, limit: float, seed: int) -> RowPosterior:
    basis, rng = np.hstack([model.covariates, model.factors]), np.random.default_rng([seed, 19])
    along, lengths = np.vstack([model.causes.T @ basis, model.y @ basis]), model.lengths
    # The order of the visits, like everything else, does not depend on that of the columns.
    free = np.argsort(-np.abs(model.causes.T @ model.y), kind="stable")
    free = free[~null[free]]
    sweeps = int(np.clip(1e9 / (len(model.values) + along.size + 100 * len(free)), 200, 3000))
    fixed = model.values, model.places, model.starts, model.y, along, lengths, model.signal, free
    chains = map_blocks(
        lambda stream: _chain(*fixed, model.df, limit, sweeps, stream), rng.spawn(_CHAINS)
    )
    moments, others = (
        np.mean(each, axis=0) / (sweeps - sweeps // 4) for each in zip(*chains, strict=True)
    )
    debiased, se, root = _debias(model, moments[1], others[0], others[1], rng)
    residuals = model.y - model.causes @ moments[0] - model.factors @ others[2:]
    residuals -= model.covariates @ (model.covariates.T @ residuals)
    (se, df), scale = _robust(model, residuals, debiased, se), model.scale
    return RowPosterior(
        moments[0] * scale, debiased * scale, se * scale, df, root, others[2:], others[0] ** 0.5
    )
