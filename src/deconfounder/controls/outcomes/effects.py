"""The effect on one group, with its error."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from deconfounder.controls.outcomes.scores import FactorScores
from deconfounder.controls.outcomes.split_controls import Bridge, Instruments, TwoGroups, fit_bridge
from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, squared_norms
from deconfounder.numerics.glm import fit_glm
from deconfounder.numerics.regression import critical_t
from deconfounder.numerics.two_stage import WEAK

_FEW_TARGETS = 30


@dataclass(frozen=True, eq=False)
class GroupEffect:
    """The target group's outcome, less what the other group predicts for it."""

    estimate: float
    influence: Floats  # (rows,)
    low: float
    high: float
    weights_by_half: list[Floats]  # on the other group, made from each half of the controls
    extra_variance: float = 0.0  # beyond what the influence shows
    is_tilted: bool = False
    strength: float | None = None  # of the halves as instruments for each other
    failure: Literal["unbalanced", "no_overlap"] | None = None  # why it is not identified

    @property
    def is_weak(self) -> bool:
        return self.strength is not None and self.strength < WEAK


def margin_of_error(
    influence: Floats, clusters: Ints | None, level: float, extra_variance: float = 0.0
) -> float:
    scores = cluster_sums(influence, clusters)
    variance = squared_norms(scores) * len(scores) / (len(scores) - 1) + extra_variance
    # Satterthwaite's degrees of freedom, for when a few rows or clusters carry the variance.
    df = np.clip(3 * variance**2 / (np.sum(scores**4) + 1e-300) - 1, 1, len(scores) - 1)
    return float(critical_t(df, level) * np.sqrt(variance))


def _pooled_variance(rows: TwoGroups, residuals: Floats, groups: Ints) -> float:
    """The variance of the target's mean, if its rows and clusters vary as the others' do."""
    others, shares = ~rows.target, rows.target_shares
    rest = residuals[others] - residuals[others].mean()
    sizes, sums = np.bincount(groups[others]), np.bincount(groups[others], rest)
    between = max(float(sums @ sums - rest @ rest) / max(float(sizes @ (sizes - 1)), 1.0), 0.0)
    return float(
        between * squared_norms(np.bincount(groups, shares))
        + max(rest.var() - between, 0) * (shares @ shares)
    )


def _effect(
    rows: TwoGroups, bridges: list[Bridge], clusters: Ints | None, level: float
) -> GroupEffect:
    shares, groups = rows.target_shares, np.arange(len(rows.y)) if clusters is None else clusters
    group_shares = np.bincount(groups, shares)
    estimates = [(shares - bridge.weights) @ bridge.residuals for bridge in bridges]
    estimate = float(np.mean(estimates))
    residuals = np.mean([bridge.residuals for bridge in bridges], axis=0)
    own = shares * (residuals - estimate) / np.sqrt(np.maximum(1 - group_shares, 1e-6))[groups]
    influence, extra = own - np.mean([bridge.influence for bridge in bridges], axis=0), 0.0
    # A few rows, clusters or events cannot show their own variance, so it is at least the others'.
    varied = rows.target.sum() - np.unique(rows.y[rows.target], return_counts=True)[1].max()
    if min(1 / squared_norms(group_shares), varied) < _FEW_TARGETS:
        shown = float(squared_norms(np.bincount(groups, own)))
        extra = max(_pooled_variance(rows, residuals, groups) - shown, 0.0)
    half = margin_of_error(influence, clusters, level, extra)
    weights, is_tilted = [each.weights for each in bridges], all(each.is_tilted for each in bridges)
    return GroupEffect(
        estimate, influence, estimate - half, estimate + half, weights, extra, is_tilted
    )


def corrected_effect(
    rows: TwoGroups, measures: FactorScores, tilt: bool, clusters: Ints | None, level: float
) -> GroupEffect:
    """Each half is the instrument for the other, and the two answers are averaged."""
    pairs = (measures.scores, measures.scores[::-1])
    bridges = [fit_bridge(rows, pair[0], pair[1], tilt) for pair in pairs]
    effect = _effect(rows, bridges, clusters, level)
    inflation = 1.0
    if clusters is not None:
        clustered = squared_norms(cluster_sums(effect.influence, clusters))
        inflation = max(float(clustered / squared_norms(effect.influence)), 1.0)
    instruments = [Instruments(rows, pair[0], pair[1], measures.fitted) for pair in pairs]
    effect = replace(effect, strength=min(each.strength for each in instruments) / inflation)
    if not effect.is_weak:
        return effect
    # Both sets hold the effect together, each at half the error rate.
    lows, highs = zip(
        *(each.anderson_rubin((1 + level) / 2, inflation) for each in instruments), strict=True
    )
    return replace(effect, low=min(effect.low, max(lows)), high=max(effect.high, min(highs)))


def published_effect(
    rows: TwoGroups, substitute: Floats, weighting: bool, clusters: Ints | None, level: float
) -> GroupEffect:
    """Equation 8.17 or 8.18, with the substitute treated as if it were the confounder."""
    design = rows.design(substitute)
    if not weighting:
        # One regression for both groups, whose slope on the treatment is the effect.
        root = np.sqrt(rows.weights)
        design = np.column_stack([rows.target, design])
        solver = np.linalg.pinv(design * root[:, None]) * root
        slopes = solver @ rows.y
        influence = solver[0] * (rows.y - design @ slopes)
        half, estimate = margin_of_error(influence, clusters, level), float(slopes[0])
        implied = -solver[0] * ~rows.target
        return GroupEffect(estimate, influence, estimate - half, estimate + half, [implied])
    logits = fit_glm(design, 1.0 * rows.target, "logit", weights=rows.weights, ridge=1e-6).predictor
    weights = rows.weights * np.exp(logits - logits.max()) * ~rows.target
    weights /= weights.sum()
    bridge = Bridge(weights=weights, residuals=rows.y - weights @ rows.y, is_tilted=True)
    return _effect(rows, [bridge], clusters, level)
