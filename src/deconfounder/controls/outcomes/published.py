"""The thesis's algorithm 8.1 after its substitute: the effect, and the two predictive checks."""

from typing import Any, Literal

import numpy as np
from scipy.special import ndtr

from deconfounder.controls.outcomes.effects import (
    GroupEffect,
    bridged_effect,
    margin_of_error,
    pooled_effect,
)
from deconfounder.controls.outcomes.split_controls import Bridge, TwoGroups
from deconfounder.factors.catalogue import build, is_linear, noise_of
from deconfounder.factors.checks.predictive import HeldOut, Trial
from deconfounder.factors.models.gaussian import PPCA, PooledFactorAnalysis
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.folds import assign_folds, stable_order
from deconfounder.numerics.glm import Link, fit_glm, inverse_link
from deconfounder.report.progress import announce

Family = Literal["gaussian", "binomial", "poisson"]

_LINKS: dict[str, Link] = {"binomial": "logit", "poisson": "log"}
_RIDGE = 1e-6  # keeps the slopes finite where a column separates the outcomes
_CHECKED_ROWS = 2000


def _design(rows: TwoGroups, substitute: Floats) -> Floats:
    return np.column_stack([rows.target, rows.design(substitute)])


def g_formula(
    rows: TwoGroups, substitute: Floats, family: Family, clusters: Ints | None, level: float
) -> GroupEffect:
    """Equation 8.17: one regression for both groups, averaged over the target's rows."""
    if not (link := _LINKS.get(family)):
        return pooled_effect(rows, substitute, clusters, level)
    design, shares = _design(rows, substitute), rows.target_shares
    fit = fit_glm(design, rows.y, link, weights=rows.weights, ridge=_RIDGE)
    own, other = (inverse_link(link, fit.predictor - k * fit.coefficients[0]) for k in (0, 1))
    steep, flat = (mean if link == "log" else mean * (1 - mean) for mean in (own, other))
    gradient = np.append(shares @ steep, shares * (steep - flat) @ design[:, 1:])
    information = (design.T * fit.curvature) @ design + _RIDGE * np.eye(len(gradient))
    solver = rows.weights * (design @ np.linalg.solve(information, gradient))
    estimate, implied = float(shares @ (own - other)), solver * ~rows.target
    influence = solver * (rows.y - own) + shares * (own - other - estimate)
    margin = margin_of_error(influence, clusters, level)
    return GroupEffect(estimate, influence, margin, [implied / implied.sum()])


def inverse_propensity(
    rows: TwoGroups, substitute: Floats, clusters: Ints | None, level: float
) -> GroupEffect:
    """Equation 8.18."""
    design, target = rows.design(substitute), 1.0 * rows.target
    logits = fit_glm(design, target, "logit", weights=rows.weights, ridge=_RIDGE).predictor
    weights = rows.weights * np.exp(logits - logits.max()) * ~rows.target
    weights /= weights.sum()
    bridge = Bridge(weights=weights, residuals=rows.y - weights @ rows.y, is_tilted=True)
    return bridged_effect(rows, [bridge], clusters, level)


def check_factor_model(values: Floats, model: Any, rank: int, seed: int) -> float | None:
    """The predictive score of held-out entries, or None if there are too few to hold any out."""
    if is_linear(model):
        model = PPCA if noise_of(model) == "equal" else PooledFactorAnalysis
        if rank > model.largest_rank(*values.shape):
            return None
    data = HeldOut(values, seed, by_content=True)
    if len(values) > 2 * _CHECKED_ROWS:
        data = data.sample(_CHECKED_ROWS)
    if not len(data.rows):
        return None
    announce("Checking the factor model")
    settings = build(model, rank, seed) if isinstance(model, type) else model
    return Trial(settings, data).predictive_score


def check_outcome_model(
    rows: TwoGroups, substitute: Floats, family: Family, clusters: Ints | None, seed: int
) -> float:
    """The chance that a replicate is less likely than a held-out outcome. Ties count half."""
    from scipy.stats import bernoulli, poisson

    design, y = _design(rows, substitute), rows.y
    order = stable_order(np.column_stack([y - y.mean(), substitute]), seed, clusters)
    held = assign_folds(order, clusters) == 0
    weights = rows.weights * ~held
    if link := _LINKS.get(family):
        fit = fit_glm(design, y, link, weights=weights, ridge=_RIDGE)
        law = (poisson if link == "log" else bernoulli)(inverse_link(link, fit.predictor[held]))
        replicated = law.logpmf(law.ppf(np.linspace(0.005, 0.995, 100)[:, None]))
        scores = (1 + np.sign(law.logpmf(y[held]) - replicated).mean(axis=0)) / 2
    else:
        root = np.sqrt(weights)
        errors = y - design @ np.linalg.lstsq(design * root[:, None], y * root)[0]
        sd = np.sqrt(np.average(errors**2, weights=weights)) + 1e-300
        scores = 2 * ndtr(-np.abs(errors[held]) / sd)
    return float(np.average(scores, weights=rows.weights[held]))
