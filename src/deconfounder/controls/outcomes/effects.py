"""The effect on one group, with its error."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import stdtr

from deconfounder.controls.outcomes.scores import FactorScores
from deconfounder.controls.outcomes.shares import LogFactors, log_halves
from deconfounder.controls.outcomes.split_controls import Bridge, Instruments, TwoGroups, fit_bridge
from deconfounder.factors.linear.dependence import SIGNIFICANCE
from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, squared_norms
from deconfounder.numerics.regression import critical_t
from deconfounder.numerics.two_stage import WEAK

_FEW_TARGETS = 30


@dataclass(frozen=True, eq=False)
class GroupEffect:
    """The target group's outcome, less what the other group predicts for it."""

    estimate: float
    influence: Floats  # (rows,)
    margin: float  # of sampling error
    weights_by_half: list[Floats]  # on the other group, that balance each half of the controls
    extra_variance: float = 0.0  # beyond what the influence shows
    is_tilted: bool = False
    beyond: tuple[float, float] = (0.0, 0.0)  # how far below and above the margin it may also lie
    answers: tuple["GroupEffect", ...] = ()  # the two that were combined
    agreement: float | None = None  # the p-value of their difference, if they should be equal
    is_refuted: bool = False  # the halves cannot be two independent measures
    strength: float | None = None  # of the halves as instruments for each other
    failure: Literal["unbalanced", "no_overlap"] | None = None  # why it is not identified

    @property
    def low(self) -> float:
        return self.estimate - self.margin - self.beyond[0]

    @property
    def high(self) -> float:
        return self.estimate + self.margin + self.beyond[1]

    @property
    def is_weak(self) -> bool:
        return self.strength is not None and self.strength < WEAK

    def widened(self, low: float, high: float, share: float = 1.0) -> "GroupEffect":
        """With its interval moved this share of the way out to each end that it does not hold."""
        below, above = share * max(self.low - low, 0), share * max(high - self.high, 0)
        return replace(self, beyond=(self.beyond[0] + below, self.beyond[1] + above))


def _variance(influence: Floats, clusters: Ints | None, extra: float = 0.0) -> tuple[float, float]:
    """With Satterthwaite's degrees of freedom, for when a few rows or clusters carry it."""
    scores = cluster_sums(influence, clusters)
    variance = squared_norms(scores) * len(scores) / (len(scores) - 1) + extra
    df = np.clip(3 * variance**2 / (np.sum(scores**4) + 1e-300) - 1, 1, len(scores) - 1)
    return float(variance), float(df)


def margin_of_error(
    influence: Floats, clusters: Ints | None, level: float, extra_variance: float = 0.0
) -> float:
    variance, df = _variance(influence, clusters, extra_variance)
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


def bridged_effect(
    rows: TwoGroups,
    bridges: list[Bridge],
    clusters: Ints | None,
    level: float,
    parts: Floats | None = None,
) -> GroupEffect:
    """The sum of these ``parts`` of the bridges' answers, by default their mean."""
    shares, groups = rows.target_shares, np.arange(len(rows.y)) if clusters is None else clusters
    group_shares = np.bincount(groups, shares)
    parts = np.full(len(bridges), 1 / len(bridges)) if parts is None else parts
    estimate = float(parts @ [(shares - bridge.weights) @ bridge.residuals for bridge in bridges])
    residuals = parts @ [bridge.residuals for bridge in bridges]
    own = shares * (residuals - estimate) / np.sqrt(np.maximum(1 - group_shares, 1e-6))[groups]
    influence, extra = own - parts @ [bridge.influence for bridge in bridges], 0.0
    # A few rows, clusters or events cannot show their own variance, so it is at least the others'.
    varied = rows.target.sum() - np.unique(rows.y[rows.target], return_counts=True)[1].max()
    if min(1 / squared_norms(group_shares), varied) < _FEW_TARGETS:
        shown = float(squared_norms(np.bincount(groups, own)))
        extra = max(_pooled_variance(rows, residuals, groups) - shown, 0.0)
    margin = margin_of_error(influence, clusters, level, extra)
    weights, is_tilted = [each.weights for each in bridges], all(each.is_tilted for each in bridges)
    return GroupEffect(estimate, influence, margin, weights, extra, is_tilted)


def pooled_effect(
    rows: TwoGroups, scores: Floats, clusters: Ints | None, level: float
) -> GroupEffect:
    """One linear regression for both groups, whose slope on the treatment is the effect."""
    root, design = np.sqrt(rows.weights), np.column_stack([rows.target, rows.design(scores)])
    solver = np.linalg.pinv(design * root[:, None]) * root
    slopes = solver @ rows.y
    influence = solver[0] * (rows.y - design @ slopes)
    margin = margin_of_error(influence, clusters, level)
    return GroupEffect(float(slopes[0]), influence, margin, [-solver[0] * ~rows.target])


def _against_chance(
    difference: float, influence: Floats, clusters: Ints | None, extra_variance: float = 0.0
) -> tuple[float, float]:
    """Its p-value, and the share of its square that chance does not explain."""
    variance, df = _variance(influence, clusters, extra_variance)
    ratio = abs(difference) / np.sqrt(variance + 1e-300)
    return float(2 * stdtr(df, -ratio)), float(1 - 1 / max(ratio, 1) ** 2)


def _with_strength(
    effect: GroupEffect, instruments: list[Instruments], clusters: Ints | None, level: float
) -> GroupEffect:
    """If the instruments are weak, the interval also holds what all their robust sets do."""
    inflation = 1.0
    if clusters is not None:
        clustered = squared_norms(cluster_sums(effect.influence, clusters))
        inflation = max(float(clustered / squared_norms(effect.influence)), 1.0)
    effect = replace(effect, strength=min(each.strength for each in instruments) / inflation)
    if not effect.is_weak:
        return effect
    # The sets hold the effect together, so they share the error rate.
    each_level = 1 - (1 - level) / len(instruments)
    lows, highs = zip(
        *(each.anderson_rubin(each_level, inflation) for each in instruments), strict=True
    )
    return effect.widened(max(lows), min(highs))


def effect_from_halves(
    rows: TwoGroups, measures: FactorScores, tilt: bool, clusters: Ints | None, level: float
) -> GroupEffect:
    """Each half is the instrument for the other, and the two answers should differ by chance.

    The interval of their mean moves out towards both of theirs, by the share of their squared
    difference that chance does not explain.
    """
    pairs = (measures.scores[::-1], measures.scores)
    bridges = [fit_bridge(rows, pair[0], pair[1], tilt) for pair in pairs]
    instruments = [Instruments(rows, pair[0], pair[1], measures.fitted) for pair in pairs]
    answers = [bridged_effect(rows, [each], clusters, level) for each in bridges]
    gap = bridged_effect(rows, bridges, clusters, level, np.array([1.0, -1.0]))
    agreement, unexplained = _against_chance(
        gap.estimate, gap.influence, clusters, gap.extra_variance
    )
    if is_refuted := agreement <= SIGNIFICANCE or bool(measures.recoded):
        # Whatever makes the less precise answer so also magnifies its bias.
        squares = np.array([each.margin for each in answers[::-1]]) ** 2 + 1e-300
        effect = bridged_effect(rows, bridges, clusters, level, squares / squares.sum())
        answers = [
            _with_strength(answer, [each], clusters, level)
            for answer, each in zip(answers, instruments, strict=True)
        ]
    else:
        effect = bridged_effect(rows, bridges, clusters, level)
    effect = _with_strength(effect, instruments, clusters, level)
    effect = effect.widened(*_hull(answers), 1.0 if is_refuted else unexplained)
    return replace(effect, answers=tuple(answers), agreement=agreement, is_refuted=is_refuted)


def _hull(answers: list[GroupEffect]) -> tuple[float, float]:
    return min(each.low for each in answers), max(each.high for each in answers)


def effect_from_log(
    rows: TwoGroups, log: LogFactors, chance: float, tilt: bool, clusters: Ints | None, level: float
) -> GroupEffect:
    """Adjusted for the scores as they are, and with this ``chance`` corrected for their noise."""
    halves, indices = log_halves(rows, log)
    pairs = [[log.scores] * 2, halves, halves[::-1]]
    bridges = [fit_bridge(rows, pair[0], pair[1], tilt) for pair in pairs]
    instruments = [Instruments(rows, pair[0], pair[1]) for pair in (indices, indices[::-1])]
    plain, corrected = (
        bridged_effect(rows, some, clusters, level) for some in (bridges[:1], bridges[1:])
    )
    answers = [plain, _with_strength(corrected, instruments, clusters, level)]
    parts = np.array([1 - chance, chance / 2, chance / 2])
    effect = bridged_effect(rows, bridges, clusters, level, parts)
    if not tilt:
        # The target's own rows sharpen the slopes, as far as the groups differ in them by chance.
        pooled = pooled_effect(rows, log.scores, clusters, level)
        shift = pooled.estimate - plain.estimate
        unexplained = _against_chance(shift, pooled.influence - plain.influence, clusters)[1]
        effect = replace(effect, estimate=effect.estimate + (1 - unexplained) * shift)
    return replace(
        effect.widened(*_hull(answers)),
        weights_by_half=plain.weights_by_half,
        is_tilted=plain.is_tilted,
        answers=tuple(answers),
        strength=answers[1].strength,
    )
