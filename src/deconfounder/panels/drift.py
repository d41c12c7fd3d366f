"""How the gap changed before treatment: a joint test, and bounds that let it go on changing.

The bounds are Rambachan and Roth's (2023) relative magnitudes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc, fdtri

from deconfounder.numerics.arrays import Bools, Floats, Ints, matrix_power
from deconfounder.numerics.regression import critical_t
from deconfounder.panels.design import Design, by_group
from deconfounder.panels.estimate import PanelEstimate
from deconfounder.panels.placebos import group_means, ratio
from deconfounder.panels.uncertainty import (
    MisfitScales,
    Uncertainty,
    effective_count,
    misfit,
    resampled_share,
)

_MOST_TERMS = 5  # of the joint test; more would spend its power on noise
_MOST_NAMED = 3
_CHANCE = 0.8  # the quantile up to which the treated's mean misfit is taken for noise


@dataclass(frozen=True, kw_only=True, eq=False)
class EarlierTrend:
    changes: Floats  # in the mean gap, one, two and more periods before the start
    changes_se: Floats
    last_gap: float  # which the estimate counts as effect, and the bounds do not
    last_gap_se: float
    statistic: float  # F
    terms: int
    df: float
    p: float
    n_units: int  # that have any such change
    leading: Ints  # the treated units that add most to the statistic


def _changes(gaps: Floats, untreated: Bools, are_forecasts: bool) -> Floats:
    """Into each period from the one before, where both are untreated. Otherwise NaN."""
    steps = np.full(gaps.shape, np.nan)
    is_known = untreated[:, 1:] & untreated[:, :-1]
    steps[:, 1:] = np.where(is_known, gaps[:, 1:] if are_forecasts else np.diff(gaps), np.nan)
    return steps


def _contrasts(count: int, terms: int) -> Floats:
    """(changes, terms). The first is a straight trend in the gap, the second its last step, and
    the rest are ever faster waves."""
    waves = np.sin(np.pi * np.outer(np.arange(1, count + 1), np.arange(1, terms + 1)) / (count + 1))
    return np.column_stack([waves[:, :1], np.eye(count, 1), waves[:, 1:]])[:, :terms]


def _about_their_mean(changes: Floats) -> tuple[Floats, Floats]:
    """So that a steady drift does not pass for noise."""
    seen = ~np.isnan(changes)
    means = ratio(np.einsum("it->i", np.where(seen, changes, 0)), seen @ np.ones(seen.shape[1]), 0)
    return misfit(changes - means[:, None], seen)


def _by_lead(
    design: Design, values: Floats, count: int, are_fitted: bool
) -> tuple[Floats, Floats, Floats]:
    """(treated units, leads) of values and of their weights, then (units, leads) of what each unit
    adds to the weighted sum of what they were measured from.

    Where every unit has a row, a cohort is measured from the mean of the others in each period,
    since it has moved the period effects towards itself.
    """
    seen = ~np.isnan(values)
    weights, values = design.weights[: len(values)] * seen, np.where(seen, values, 0)
    totals = np.ones(len(values)) @ weights
    weighted = values * weights
    sums = np.ones(len(values)) @ weighted
    own, shares, overlap = np.zeros((3, design.n_treated, count))
    pulls, centres = np.zeros((2, values.shape[1], count))
    for cohort in design.cohorts:
        periods = np.arange(design.starts[cohort[0]])[::-1][:count]
        leads = np.arange(len(periods))
        gaps, cells = (each.take(cohort, axis=0)[:, periods] for each in (values, weights))
        if not are_fitted:
            size = np.ones(len(cohort)) @ cells
            others = totals[periods] - size * (1 + 1e-12)
            centres[periods, leads] = ratio(
                sums[periods] - np.einsum("il,il->l", gaps, cells), others, 0
            )
            pulls[periods, leads] = ratio(size, others, 0)
            gaps -= centres[periods, leads]
            cells *= others > 0
            overlap[cohort, : len(leads)] = gaps * cells * pulls[periods, leads]
        own[cohort, : len(leads)], shares[cohort, : len(leads)] = gaps, cells
    influence = weighted @ pulls - weights @ (pulls * centres)
    influence[: design.n_treated] -= overlap
    return own, shares, influence


def _moments(
    design: Design, values: Floats, weights: Floats, pulls: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean at each lead, the clusters' shares in it, its covariance over samples of clusters,
    and the part of that which comes from what it was measured from."""
    totals, clusters = np.ones(len(weights)) @ weights, design.clusters[: design.n_treated]
    shares = weights / totals
    means = np.einsum("il,il->l", shares, values)
    spread, shares = by_group(shares * (values - means), clusters), by_group(shares, clusters)
    spread /= np.sqrt(np.maximum(1 - shares, 1e-9))
    others = by_group(pulls, design.clusters[: len(pulls)])
    common, crossed = (
        others.T @ others / np.outer(totals, totals),
        spread.T @ others[: len(spread)] / totals,
    )
    return means, shares, common + spread.T @ spread - crossed - crossed.T, common


def _placebo_covariance(
    design: Design,
    estimate: PanelEstimate,
    uncertainty: Uncertainty,
    values: Floats,
    scales: MisfitScales,
    shares: Floats,
    leads: Ints,
) -> tuple[Floats, float]:
    """Of the means at these leads, from the placebos' ``values``. Also its degrees of freedom."""
    groups, covariance, df = uncertainty.groups, np.zeros((len(leads), len(leads))), 0.0
    shares = by_group(shares, groups.of_unit)
    for at, cohort in enumerate(design.cohorts):
        rows, own = estimate.placebos.cohort == at, np.flatnonzero(groups.cohort == at)
        # The first period has no change, and so stands for any before it.
        periods = np.maximum(design.starts[cohort[0]] - 1 - leads, 0)
        steps = values[rows][:, periods] / np.sqrt(scales.placebos[rows, None])
        seen, steps, part = 1.0 * ~np.isnan(steps), np.nan_to_num(steps), shares.take(own, axis=0)
        counts = seen.T @ seen
        covariance += ratio(steps.T @ steps, counts, 0) * (part.T * scales.treated[own] @ part)
        df = max(df, counts.max() - 1)
    return covariance, df


def earlier_trend(
    design: Design, estimate: PanelEstimate, uncertainty: Uncertainty, inference: str
) -> EarlierTrend | None:
    """None if no treated unit has two periods in a row before its start."""
    own, placebos, gaps = slice(design.n_treated), estimate.placebos, estimate.earlier_gaps
    untreated, count = design.untreated[: len(gaps)], int(design.starts.max()) - 1
    if count < 1:
        return None
    changes = _changes(gaps, untreated, estimate.are_forecasts)
    spreads = _about_their_mean(group_means(changes[own], design.weights[own], estimate.groups))
    if estimate.are_forecasts:
        # The first third of the forecasts have too little to go on to be like the later ones.
        first = design.untreated[own].argmax(axis=1)
        last_early = first + (design.starts - first - 1) // 3
        changes[own][np.arange(gaps.shape[1]) <= last_early[:, None]] = np.nan
    values, weights, pulls = _by_lead(design, changes, count, estimate.are_fitted)
    totals = np.ones(len(weights)) @ weights
    if not totals.any():
        return None
    # A lead that few units reach would set the bounds by its noise alone.
    used = np.flatnonzero(totals >= totals.max() / 2)
    values, weights, pulls = (each.take(used, axis=1) for each in (values, weights, pulls))
    means, shares, resampled, common = _moments(design, values, weights, pulls)

    steps = _changes(placebos.gaps, design.untreated[placebos.like], estimate.are_forecasts)
    scales = MisfitScales.of(spreads, _about_their_mean(steps), uncertainty.groups, placebos.cohort)
    from_placebos, placebo_df = _placebo_covariance(
        design, estimate, uncertainty, steps, scales, weights / totals[used], used
    )
    treated_df = effective_count(shares).min() - 1
    share = float(resampled_share(treated_df, inference, np.array(placebo_df > 0)))
    if placebo_df < 1 and treated_df < 1e-6:
        return None
    covariance = share * resampled + (1 - share) * (from_placebos + common)
    donors_df = max(placebo_df, design.controls[0] - 1, 1)
    of_treated = share * ratio(np.trace(resampled - common), np.trace(covariance), 0).clip(0, 1)
    # A cohort without a misfit has a scale of 1, which is not in the outcome's units.
    squares = uncertainty.groups.shares[:, 0] ** 2 * scales.is_known[uncertainty.groups.cohort]
    of_scales = float(ratio(squares**2 @ scales.errors, (squares @ scales.treated) ** 2, 0))
    df = 1 / (
        of_treated**2 / max(treated_df, 1)
        + (1 - of_treated) ** 2 / donors_df
        + (1 - share) ** 2 * of_scales
    )
    df = max(df, 1)

    contrasts = _contrasts(len(means), min(len(means), _MOST_TERMS, 1 + int(df // 4)))
    terms, found = contrasts.shape[1], means @ contrasts
    # Without any noise, rounding error would be a finding.
    floor = (1e-9 * np.abs(design.outcomes).max()) ** 2 * np.eye(terms)
    direction = matrix_power(contrasts.T @ covariance @ contrasts + floor, -1) @ found
    statistic = float(found @ direction * (df - terms + 1) / (df * terms))
    parts = values * weights / totals[used] @ (contrasts @ direction)
    leading = np.argsort(-parts)[:_MOST_NAMED]
    last, last_se = (
        (0.0, 0.0) if estimate.are_forecasts else _last_gap(design, estimate, uncertainty)
    )
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if estimate.are_fitted:
        # Weights can close a gap that is there, so its error is at least a first prediction's.
        after = np.searchsorted(design.summaries.event_times, 0)
        errors = np.maximum(errors, uncertainty.se[design.summaries.of_event_times][after])
    return EarlierTrend(
        changes=means,
        changes_se=errors,
        last_gap=last,
        last_gap_se=last_se,
        statistic=statistic,
        terms=terms,
        df=float(df - terms + 1),
        p=float(fdtrc(terms, df - terms + 1, statistic)),
        n_units=int(np.count_nonzero(weights @ np.ones(len(used)))),
        leading=leading[parts[leading] >= parts.max() / 3],
    )


def with_shared_misfit(uncertainty: Uncertainty, trend: EarlierTrend) -> Uncertainty:
    """Let the treated units' mean stray in proportion to its own misfit, as one unit does.

    A forecast from a noisy history recovers only part of a unit's hidden loadings. If units are
    treated for those loadings, the rest has one sign in all of them and does not average out.
    """
    count = len(trend.changes)
    chance = fdtri(count, trend.df + trend.terms - 1, _CHANCE) * np.mean(trend.changes_se**2)
    added = max(np.mean(trend.changes**2) - chance, 0) * uncertainty.growth
    own, df = uncertainty.se**2, uncertainty.df
    share = ratio(added, own + added, 0)
    return replace(
        uncertainty,
        se=np.sqrt(own + added),
        df=1 / ((1 - share) ** 2 / df + share**2 / count),
        widening=float(np.sqrt(1 + ratio(added[0], own[0], 0))),
    )


def _last_gap(
    design: Design, estimate: PanelEstimate, uncertainty: Uncertainty
) -> tuple[float, float]:
    """The mean gap just before the start, and its standard error."""
    summaries, total, stretches = design.summaries, 0.0, 0.0
    everyone = np.einsum("it,it->t", design.weights, design.untreated)
    for cohort in design.cohorts:
        last = design.starts[cohort[0]] - 1
        known = cohort[design.untreated[cohort, last] & (last >= 0)]
        others = everyone[last] - design.weights[known, last].sum() * (1 + 1e-9)
        stretch = 1.0 if estimate.are_fitted else float(ratio(everyone[last], others, 0))
        total += stretch * summaries.shares[known, 0] @ estimate.gaps[known, last]
        stretches += stretch * summaries.shares[known, 0].sum()
    errors = uncertainty.se[summaries.of_event_times][summaries.event_times == -1]
    return float(total), float(stretches * errors[np.isfinite(errors)].sum())


def mean_horizon(design: Design) -> float:
    """How many periods a treated cell is from its unit's last untreated one, or else its next."""
    untreated, summaries = design.untreated[: design.n_treated], design.summaries
    periods = np.arange(untreated.shape[1])
    latest = np.maximum.accumulate(np.where(untreated, periods, -1), axis=1)
    nearest = np.where(latest < 0, untreated.argmax(axis=1)[:, None], latest)
    return float(summaries.means(np.abs(periods - nearest))[0])


@dataclass(frozen=True, kw_only=True)
class DriftBounds:
    effect: float
    se: float
    df: float
    level: float
    horizon: float
    trend: EarlierTrend | None

    def at(self, drift: float) -> tuple[float, float]:
        """The union of the intervals that result if any one earlier change is the largest."""
        critical, trend = float(critical_t(self.df, self.level)), self.trend
        low, high = self.effect - critical * self.se, self.effect + critical * self.se
        if not drift:
            return low, high
        if trend is None:
            return -np.inf, np.inf
        # The changes add up from the last earlier gap. At no drift that gap is noise, as the
        # estimate assumes, and so it comes in by degrees.
        counted, steps = min(drift, 1), drift * self.horizon
        variance = self.se**2 + (counted * trend.last_gap_se) ** 2 + (steps * trend.changes_se) ** 2
        margin = np.max(steps * np.abs(trend.changes) + critical * np.sqrt(variance))
        centre = self.effect - counted * trend.last_gap
        return float(min(centre - margin, low)), float(max(centre + margin, high))

    def breakdown(self) -> float:
        """The drift at which the bounds reach zero."""

        def has_sign(drift: float) -> bool:
            low, high = self.at(drift)
            return not low <= 0 <= high

        if self.trend is None or not has_sign(0):
            return 0.0
        holds, fails = 1e-9, 1e9
        if has_sign(fails):
            return np.inf
        for _ in range(50):
            middle = np.sqrt(holds * fails)
            holds, fails = (middle, fails) if has_sign(middle) else (holds, middle)
        return float(fails)
