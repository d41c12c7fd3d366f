"""Estimates, intervals and p-values that average over the confounding."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, stdtr

from deconfounder.confounding import mode, particles
from deconfounder.confounding.evidence import MOST_SAMPLED_EFFECTS
from deconfounder.confounding.model import BiasModel, Fit, Prior, Rows
from deconfounder.numerics.arrays import Bools, Floats, Ints, rounded_off, signs, squared_norms
from deconfounder.numerics.blocks import map_blocks
from deconfounder.numerics.regression import critical_t
from deconfounder.numerics.roots import first_crossing

# Any clear conflict with the nulls overturns these odds. Even ones would let a weak null, which
# cannot show agreement, widen every interval.
_ODDS_OF_PATTERN = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior:
    # Draws given that there is confounding.
    w: Floats  # (draws, factors)
    strength: Floats  # (draws,)
    # Means that allow for there being none.
    mean_w: Floats
    effects: Floats
    overruled: float = 0.0  # the chance that the nulls contradict the other effects


def _canonical(
    model: BiasModel, null: Bools, known: tuple[Floats, Floats] | None
) -> tuple[Rows, Ints, Floats, Floats]:
    """The same problem whatever the order, units and rotation that it came in.

    Also the effects that its rows stand for, their scales, and the rotation.
    """
    order = np.flatnonzero(model.informative)
    order = order[np.argsort(-np.abs(model.naive * model.scale)[order], kind="stable")]
    scale = model.scale[order]
    naive, variance = model.naive[order] * scale, model.variance[order] * scale**2
    scale = scale * signs(naive[0]) / (np.sqrt(np.mean(naive**2)) + np.sqrt(variance).mean())
    naive, loadings = model.naive[order] * scale, model.loadings[order] * scale[:, None]
    rotation = np.linalg.eigh(loadings.T @ loadings)[1]
    rotation = rotation * signs(naive @ loadings @ rotation)
    # The likelihood is normal, with the variance of the t distribution that intervals have.
    squares = scale**2 * model.t_variance[order]
    variances = [each[order] * squares for each in (model.variance, model.loading_variance)]
    parts = [naive, loadings, *variances, null[order]]
    if known:
        # Each such row is one more null. Its scale only decides when the path lets it speak.
        size, ones = np.sqrt(np.median(variances[0])), np.ones(len(known[0]))
        more = [known[0] * size, known[1] * size, ones * size**2, 0 * ones, ones > 0]
        parts = [np.concatenate(pair) for pair in zip(parts, more, strict=True)]
    rounded = [np.exp(rounded_off(np.log(each + 1e-300))) for each in parts[2:4]]
    rows = Rows(
        rounded_off(parts[0]), rounded_off(parts[1] @ rotation), rounded[0], rounded[1], parts[4]
    )
    return rows, order, scale, rotation


def _unconfounded(rows: Rows, rng: np.random.Generator) -> Fit:
    """At w = 0, where the nulls say nothing of the mixture."""
    free, null = ~rows.null, rows.null
    effects = np.zeros(len(free))
    log_evidence = -(rows.naive**2 / rows.variance + np.log(rows.variance))[null].sum() / 2
    if free.any():
        others = Rows(*(each[free] for each in rows))._replace(loadings=rows.loadings[free, :0])
        fit = particles.sample(others, Prior(0.0, False), 800, rng)
        effects[free], log_evidence = fit.effects, log_evidence + fit.log_evidence
    return Fit(np.zeros((1, rows.loadings.shape[1])), np.zeros(1), effects, log_evidence)


def _heeding_nulls(
    w: Floats, nulls: Rows, strength: float, spread: float, rng: np.random.Generator
) -> tuple[Floats, Bools]:
    """Draws in which the nulls prevail over the other effects, however many those are.

    At small prior odds, the other effects share a pattern ``L a`` that passes for confounding, with
    ``a ~ N(0, spread I)``. The part of it that the nulls can see is then taken back out of w.
    """
    sd = np.sqrt(nulls.variance + strength * nulls.loading_variance)
    left, singular, right = np.linalg.svd(nulls.loadings / sd[:, None], full_matrices=False)
    right, left = (each * signs(right.sum(axis=1))[:, None] for each in (right, left.T))
    misfit = left @ (nulls.naive / sd) - w @ right.T * singular
    seen = spread * singular**2 / (1 + spread * singular**2)
    log_odds = (misfit**2 * seen + np.log1p(-seen)).sum(axis=1) / 2
    moved = rng.random(len(w)) < expit(log_odds + np.log(_ODDS_OF_PATTERN))
    sd = np.sqrt(spread * (1 - seen))
    shift = misfit * singular * sd**2 + np.sqrt(seen) * sd * rng.standard_normal(misfit.shape)
    return w + moved[:, None] * (shift @ right), moved


def pattern_at_nulls(
    model: BiasModel, nulls: Ints, limit: float, n_draws: int, seed: int
) -> tuple[Floats, float]:
    """Draws of the w that the nulls show to be left in estimates that were adjusted already.

    Also the chance that there is any.
    """
    parts = model.naive, model.loadings, model.variance, model.loading_variance, model.informative
    none, rng = np.zeros((n_draws, model.rank)), np.random.default_rng([seed, 3])
    own = Rows(*(each[nulls] for each in parts))
    w, moved = _heeding_nulls(none, own, 0.0, limit / model.rank, rng)
    return w, float(moved.mean())


def average_over_confounding(
    model: BiasModel,
    nulls: Ints,
    prior: Prior,
    n_draws: int,
    seed: int,
    known: tuple[Floats, Floats] | None = None,
) -> Posterior | None:
    """None if there is nothing to adjust for.

    ``known`` is further evidence on w, as ``known[0] ~ N(known[1] @ w, I)``.
    """
    if not (model.rank and prior.limit and model.informative.any()):
        return None
    # The sample's confounding differs from the population's by chance.
    factors = model.n_factors or model.rank
    limit = float((np.sqrt(prior.limit) + np.sqrt(2 * factors / model.count)) ** 2)
    prior = prior._replace(limit=round(limit, 8))
    rows, order, scale, rotation = _canonical(model, np.isin(range(len(model.naive)), nulls), known)
    rng = np.random.default_rng([seed, 3])
    if len(order) <= MOST_SAMPLED_EFFECTS and not model.n_factors:
        fits = particles.sample(rows, prior, n_draws, rng), _unconfounded(rows, rng)
    else:
        fit = mode.approximate(rows, prior, model, n_draws, rng)
        fits = fit, Fit(0 * fit.w[:1], np.zeros(1), rows.naive, 0.0)
    # Intervals that gave any weight to no confounding would miss weak confounding. An estimate that
    # gave it none would mistake the chance pattern of dense effects for confounding.
    moves = (rows.loadings @ fits[0].w.mean(axis=0)) ** 2 / rows.variance
    odds = prior.odds_of_none + prior.odds_per_error * np.sqrt(moves[: len(order)].mean())
    chance = expit(fits[0].log_evidence - fits[1].log_evidence - np.log(odds))

    null = np.flatnonzero(rows.null[: len(order)])
    draws, effects, overruled = [], np.zeros(len(rows.naive)), 0.0
    for fit, weight in zip(fits, (chance, 1 - chance), strict=True):
        w, moved = np.broadcast_to(fit.w, fits[0].w.shape), np.zeros(len(fits[0].w), dtype=bool)
        if len(null):
            spread, own = min(limit, 1) / factors, Rows(*(each[null] for each in rows))
            w, moved = _heeding_nulls(w, own, float(np.median(fit.strength)), spread, rng)
        w = w * np.sqrt(limit / np.maximum(squared_norms(w), limit))[:, None]
        unshrunk = moved.sum() * rows.naive - rows.loadings @ (moved @ w)
        effects += weight * (fit.effects * (1 - moved.mean()) + unshrunk / len(w))
        overruled += weight * moved.mean()
        draws.append(w @ rotation.T)
    mean_w = chance * draws[0].mean(axis=0) + (1 - chance) * draws[1].mean(axis=0)
    shrunk = model.naive - model.loadings @ mean_w
    shrunk[order] = effects[: len(order)] / scale
    return Posterior(
        w=draws[0], strength=fits[0].strength, mean_w=mean_w, effects=shrunk, overruled=overruled
    )


def _components(model: BiasModel, w: Floats, strength: Floats, rows: Ints) -> tuple[Floats, Floats]:
    """The distribution of ``naive - L w + error``, as (parts, rows) centres and scales.

    The draws of each effect are sorted and pooled into parts. Many effects need only one.
    """
    naive, loadings = model.naive[rows], model.loadings[rows]
    variance, loading_variance = model.variance[rows], model.loading_variance[rows]
    if len(rows) > MOST_SAMPLED_EFFECTS:
        doubt = mode.bias_variance(loadings, w)
        variance = variance + strength.mean() * loading_variance + doubt
        return (naive - loadings @ w.mean(axis=0))[None], np.sqrt(variance)[None]
    biases = loadings @ w.T
    order = np.argsort(biases, axis=1)
    parts = np.take_along_axis(biases, order, axis=1).reshape(len(rows), 50, -1).T
    strength = strength[order].reshape(len(rows), 50, -1).T.mean(axis=0)
    variance = variance + strength * loading_variance + parts.var(axis=0)
    return naive - parts.mean(axis=0), np.sqrt(variance)


def intervals(model: BiasModel, w: Floats, strength: Floats, rows: Ints, level: float) -> Floats:
    """(4, rows): the ends of each interval, the standard error, and the p-value.

    An effect's own prior is left out, so that intervals cover large effects as well as zeros.
    """
    centres, scales = _components(model, w, strength, rows)
    df, tail, scales = model.df[rows], (1 - level) / 2, scales + 1e-300
    margins = critical_t(df, level) * scales

    def lower_end(sign: float) -> Floats:
        own = sign * centres - margins
        start = own.min(axis=0)
        if len(own) == 1:
            return start

        def reached(step: Floats) -> Bools:
            return stdtr(df, (start + step - sign * centres) / scales).mean(axis=0) >= tail

        return start + first_crossing(reached, own.max(axis=0) - start, 24)

    low, high = map_blocks(lower_end, (1.0, -1.0))
    tails = [stdtr(df, sign * centres / scales).mean(axis=0) for sign in (1, -1)]
    se = np.sqrt(centres.var(axis=0) + (scales**2).mean(axis=0))
    return np.array([low, -high, se, np.minimum(2 * np.minimum(*tails), 1)])
