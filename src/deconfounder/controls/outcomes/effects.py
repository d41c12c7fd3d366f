"""The effect on one group, with its error."""

from dataclasses import dataclass, replace

import numpy as np

from deconfounder.controls.outcomes.measures import Measures
from deconfounder.controls.outcomes.split_controls import Bridge, Instruments, Rows, fit_bridge
from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, squared_norms
from deconfounder.numerics.glm import fit_glm
from deconfounder.numerics.projection import unexplained
from deconfounder.numerics.regression import critical_t
from deconfounder.numerics.two_stage import WEAK

_FEW_TARGETS = 30


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupEffect:
    """The target group's outcome, less what the other group predicts for it."""

    estimate: float
    influence: Floats  # (rows,)
    low: float
    high: float
    weights_by_half: list[Floats]  # on the other group, made from each half of the controls
    borrowed_variance: float = 0.0  # beyond what the influence shows
    strength: float | None = None
    is_tilted: bool = False
    doubt: str = ""  # why it is not identified

    @property
    def is_weak(self) -> bool:
        return self.strength is not None and self.strength < WEAK


def margin(
    influence: Floats, clusters: Ints | None, level: float, extra_variance: float = 0.0
) -> float:
    scores = cluster_sums(influence, clusters)
    variance = squared_norms(scores) * len(scores) / (len(scores) - 1) + extra_variance
    # Satterthwaite's degrees of freedom, for when a few rows or clusters carry the variance.
    df = np.clip(3 * variance**2 / (np.sum(scores**4) + 1e-300) - 1, 1, len(scores) - 1)
    return float(critical_t(df, level) * np.sqrt(variance))


def _borrowed_variance(rows: Rows, residuals: Floats, groups: Ints) -> float:
    """The variance of the target's mean, if its rows and clusters vary as the others' do."""
    others, shares = ~rows.target, rows.target_shares
    rest = residuals[others] - residuals[others].mean()
    sizes, sums = np.bincount(groups[others]), np.bincount(groups[others], rest)
    between = max(float(sums @ sums - rest @ rest) / max(float(sizes @ (sizes - 1)), 1.0), 0.0)
    return float(
        between * squared_norms(np.bincount(groups, shares))
        + max(rest.var() - between, 0) * (shares @ shares)
    )


def _effect(rows: Rows, bridges: list[Bridge], clusters: Ints | None, level: float) -> GroupEffect:
    shares, groups = rows.target_shares, np.arange(len(rows.y)) if clusters is None else clusters
    group_shares = np.bincount(groups, shares)
    estimates = [(shares - bridge.weights) @ bridge.residuals for bridge in bridges]
    estimate, residuals = (
        float(np.mean(estimates)),
        np.mean([bridge.residuals for bridge in bridges], axis=0),
    )
    own = shares * (residuals - estimate) / np.sqrt(np.maximum(1 - group_shares, 1e-6))[groups]
    influence, borrowed = own - np.mean([bridge.influence for bridge in bridges], axis=0), 0.0
    # A few rows, clusters or events cannot show their own variance, so it is at least the others'.
    varied = rows.target.sum() - np.unique(rows.y[rows.target], return_counts=True)[1].max()
    if min(1 / squared_norms(group_shares), varied) < _FEW_TARGETS:
        borrowed = max(
            _borrowed_variance(rows, residuals, groups)
            - float(squared_norms(np.bincount(groups, own))),
            0.0,
        )
    half = margin(influence, clusters, level, borrowed)
    return GroupEffect(
        estimate=estimate,
        influence=influence,
        low=estimate - half,
        high=estimate + half,
        weights_by_half=[bridge.weights for bridge in bridges],
        borrowed_variance=borrowed,
        is_tilted=all(bridge.is_tilted for bridge in bridges),
    )


def imbalance(
    rows: Rows, effect: GroupEffect, controls: Floats, measures: Measures, clusters: Ints | None
) -> tuple[Floats, Floats]:
    """What is left of each control's difference, and its standard error.

    Weights made from a control lean on its own noise, so each half is judged by the other's.
    """
    after, error = np.empty((2, controls.shape[1]))
    for part, scores, weights in zip(
        measures.parts, measures.scores, effect.weights_by_half[::-1], strict=True
    ):
        part = part[part < controls.shape[1]]
        design, contrast = (
            np.column_stack([np.ones(len(rows.y)), rows.covariates, scores]),
            rows.target_shares - weights,
        )
        terms = controls[:, part]
        after[part] = contrast @ terms
        # The covariates keep their own units, so a small singular value may be real.
        terms = unexplained(terms, design, rcond=1e-15) * contrast[:, None]
        error[part] = np.linalg.norm(cluster_sums(terms, clusters), axis=0)
    return after, error


def corrected_effect(
    rows: Rows,
    measures: Measures,
    tilt: bool,
    clusters: Ints | None,
    level: float,
) -> GroupEffect:
    """Each half is the instrument for the other, and the two answers are averaged."""
    pairs = (measures.scores, measures.scores[::-1])
    effect = _effect(
        rows, [fit_bridge(rows, pair[0], pair[1], tilt) for pair in pairs], clusters, level
    )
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
    rows: Rows, substitute: Floats, weighting: bool, clusters: Ints | None, level: float
) -> GroupEffect:
    """Equation 8.17 or 8.18, with the substitute treated as if it were the confounder."""
    design = np.column_stack([np.ones(len(rows.y)), rows.covariates, substitute])
    if not weighting:
        # One regression for both groups, whose slope on the treatment is the effect.
        root = np.sqrt(rows.weights)
        design = np.column_stack([rows.target, design])
        solver = np.linalg.pinv(design * root[:, None]) * root
        slopes = solver @ rows.y
        influence = solver[0] * (rows.y - design @ slopes)
        half, estimate = margin(influence, clusters, level), float(slopes[0])
        return GroupEffect(
            estimate=estimate,
            influence=influence,
            low=estimate - half,
            high=estimate + half,
            weights_by_half=[-solver[0] * ~rows.target],
        )
    logits = fit_glm(
        design, rows.target.astype(float), "logit", weights=rows.weights, ridge=1e-6
    ).predictor
    weights = rows.weights * np.exp(logits - logits.max()) * ~rows.target
    weights /= weights.sum()
    return _effect(
        rows,
        [Bridge(weights=weights, residuals=rows.y - weights @ rows.y, is_tilted=True)],
        clusters,
        level,
    )
