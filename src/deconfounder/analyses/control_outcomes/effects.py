"""The effect on one group, with its error."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from deconfounder.core.arrays import Floats, Ints, squared_norms, summing_matrix
from deconfounder.core.glm import fit_glm
from deconfounder.outcomes.split_controls import Bridge, Instruments, Rows, fit_bridge

# Below this first-stage F, the usual interval is joined by one that needs no strong instruments.
WEAK = 30.0
_FEW_TARGETS = 30


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupEffect:
    """The target group's outcome, less what the other group predicts for it."""

    estimate: float
    influence: Floats  # (rows,)
    low: float
    high: float
    weights: Floats  # on the other group
    strength: float | None = None
    is_tilted: bool = False


def margin(
    influence: Floats, clusters: Ints | None, level: float, extra_variance: float = 0.0
) -> float:
    scores = influence if clusters is None else summing_matrix(clusters) @ influence
    variance = squared_norms(scores) * len(scores) / (len(scores) - 1) + extra_variance
    # Satterthwaite's degrees of freedom, for when a few rows or clusters carry the variance.
    df = np.clip(3 * variance**2 / (np.sum(scores**4) + 1e-300) - 1, 1, len(scores) - 1)
    return float(stdtrit(df, (1 + level) / 2) * np.sqrt(variance))


def _effect(rows: Rows, bridges: list[Bridge], clusters: Ints | None, level: float) -> GroupEffect:
    shares = rows.target_shares
    estimates = [(shares - bridge.weights) @ bridge.residuals for bridge in bridges]
    parts = [
        shares * (b.residuals - e) - b.weights * b.residuals
        for b, e in zip(bridges, estimates, strict=True)
    ]
    estimate, influence, borrowed = float(np.mean(estimates)), np.mean(parts, axis=0), 0.0
    if rows.target.sum() < _FEW_TARGETS:
        # A few rows cannot show their own variance, so they have at least the other group's.
        residuals = np.mean([bridge.residuals for bridge in bridges], axis=0)[~rows.target]
        borrowed = max(
            residuals.var() * (shares @ shares) - squared_norms(influence[rows.target]), 0.0
        )
    half = margin(influence, clusters, level, borrowed)
    return GroupEffect(
        estimate=estimate,
        influence=influence,
        low=estimate - half,
        high=estimate + half,
        weights=np.mean([bridge.weights for bridge in bridges], axis=0),
        is_tilted=all(bridge.is_tilted for bridge in bridges),
    )


def corrected_effect(
    rows: Rows,
    halves: list[Floats],
    n_controls: int,
    tilt: bool,
    clusters: Ints | None,
    level: float,
) -> GroupEffect:
    """Each half is the instrument for the other, and the two answers are averaged."""
    pairs = (halves, halves[::-1])
    effect = _effect(
        rows, [fit_bridge(rows, pair[0], pair[1], tilt) for pair in pairs], clusters, level
    )
    inflation = 1.0
    if clusters is not None:
        clustered = squared_norms(summing_matrix(clusters) @ effect.influence)
        inflation = max(float(clustered / squared_norms(effect.influence)), 1.0)
    instruments = [Instruments(rows, pair[0], pair[1], n_controls) for pair in pairs]
    strength = min(each.strength for each in instruments) / inflation
    if strength >= WEAK:
        return replace(effect, strength=strength)
    # Both sets hold the effect together, each at half the error rate.
    lows, highs = zip(
        *(each.anderson_rubin((1 + level) / 2, inflation) for each in instruments), strict=True
    )
    return replace(
        effect, strength=strength, low=min(effect.low, max(lows)), high=max(effect.high, min(highs))
    )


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
            weights=-solver[0] * ~rows.target,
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
