"""Generalised least squares for period effects and slopes, where each unit has a free level."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np
import scipy.linalg

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.compiled import kernel
from deconfounder.numerics.projection import independent_columns
from deconfounder.panels.summaries import Summaries


class SeriesModel(Protocol):
    """How a unit's fitted cells vary about the period effects, and so predict its others."""

    def scores(self, values: Floats) -> Floats:
        """Each unit's row times its weighted precision matrix, which is zero off those cells."""

    def information(self, multipliers: Floats) -> Floats:
        """The sum of those matrices, each times its unit's multiplier."""

    def gaps(self, values: Floats) -> Floats:
        """Each value less its prediction."""

    def gradient(self, summaries: Summaries, multipliers: Floats) -> Floats:
        """(summaries, periods): how each mean gap follows a period's values times the units'
        multipliers."""


@kernel
def _less_levels(values: Floats, weights: Floats, totals: Floats, is_weighted: bool) -> Floats:
    rest = np.empty(values.shape)
    for unit in range(len(values)):
        level = 0.0
        for period in range(values.shape[1]):
            level += values[unit, period] * weights[unit, period]
        level /= totals[unit]
        for period in range(values.shape[1]):
            gap = values[unit, period] - level
            rest[unit, period] = gap * weights[unit, period] if is_weighted else gap
    return rest


class UnitLevels:
    """Independent noise about each unit's level, which is ordinary least squares."""

    def __init__(self, fitted: Bools, weights: Floats):
        self.weights = np.multiply(weights, fitted, order="C")
        self.totals = self.weights @ np.ones(fitted.shape[1])
        self.totals[self.totals == 0] = 1

    def scores(self, values: Floats) -> Floats:
        return _less_levels(np.ascontiguousarray(values), self.weights, self.totals, True)

    def information(self, multipliers: Floats) -> Floats:
        levels = self.weights.T * (multipliers / self.totals) @ self.weights
        return np.diag(multipliers @ self.weights) - levels

    def gaps(self, values: Floats) -> Floats:
        return _less_levels(np.ascontiguousarray(values), self.weights, self.totals, False)

    def gradient(self, summaries: Summaries, multipliers: Floats) -> Floats:
        levels = summaries.shares.T @ (self.weights * (multipliers / self.totals)[:, None])
        return summaries.by_period(multipliers[:, None]) - levels


class PeriodEffects:
    """For each column of ``baseline`` (units, columns), a slope in every period.

    Its first column is of ones. Where the cells leave a choice of slopes, any one is taken.
    """

    def __init__(self, model: SeriesModel, baseline: Floats):
        self.model, self.baseline, width = model, baseline, baseline.shape[1]
        blocks = {
            (a, b): model.information(baseline[:, a] * baseline[:, b])
            for a, b in combinations_with_replacement(range(width), 2)
        }
        normal = np.block(
            [[blocks[min(a, b), max(a, b)] for b in range(width)] for a in range(width)]
        )
        tolerance = 1e-11 * max(normal.diagonal().max(), 1e-300)
        self._root, order, rank, _ = scipy.linalg.lapack.dpstrf(normal, tol=tolerance)
        self._solved, self._free = order[:rank] - 1, order[rank:] - 1

    def solve(self, totals: Floats) -> Floats:
        """The normal equations, for right-hand sides in the columns."""
        rank, slopes = len(self._solved), np.zeros(totals.shape)
        if rank:
            factor = (self._root[:rank, :rank], False)
            slopes[self._solved] = scipy.linalg.cho_solve(
                factor, totals[self._solved], False, False
            )
        return slopes

    def slopes(self, values: Floats) -> Floats:
        """(columns, periods)"""
        totals = self.baseline.T @ self.model.scores(values)
        return self.solve(totals.ravel()).reshape(totals.shape)

    def residuals(self, values: Floats) -> Floats:
        return self.less(values, self.slopes(values))

    def less(self, values: Floats, slopes: Floats) -> Floats:
        return values - (self.baseline @ slopes if len(slopes) > 1 else slopes)

    def undetermined(self) -> Floats:
        """(units, periods): a change in the fit that the cells cannot rule out.

        It is in a random direction, so it moves every prediction that any such change would.
        """
        rank, change = len(self._solved), np.zeros(len(self._root))
        change[self._free] = np.random.default_rng(0).normal(size=len(self._free))
        if rank:
            moved = self._root[:rank, rank:] @ change[self._free]
            change[self._solved] = -scipy.linalg.solve_triangular(self._root[:rank, :rank], moved)
        return self.baseline @ change.reshape(self.baseline.shape[1], -1)


def is_moved(gaps: Floats) -> Bools:
    """Whether the gaps of an undetermined change are more than rounding error."""
    return np.abs(gaps) > 1e-6


ModelOf = Callable[[Bools, Floats], SeriesModel]  # from the fitted cells and their weights


@dataclass(frozen=True, kw_only=True, eq=False)
class TwoWayFit:
    periods: PeriodEffects
    path: Floats  # the period effects of the average unit
    residuals: Floats  # (units, periods), each with its unit's level still in it
    kept: Ints  # the covariates that the rest do not determine
    slopes: Floats
    covariates: Floats  # those kept, less their period effects
    information: Floats  # on the slopes
    slope_errors: Floats  # (clusters, covariates): what each cluster adds to the slopes' error


def fit_two_way(
    model: SeriesModel, outcomes: Floats, covariates: Floats, baseline: Floats, clusters: Ints
) -> TwoWayFit:
    """``covariates`` are (columns, units, periods). Cells that are not fitted may hold anything
    finite."""
    periods = PeriodEffects(model, baseline)
    rest, scores, lengths = *np.empty((2, *covariates.shape)), np.empty(len(covariates))
    for at, values in enumerate(covariates):
        totals = baseline.T @ (plain := model.scores(values))
        rest[at] = periods.less(values, periods.solve(totals.ravel()).reshape(totals.shape))
        scores[at], lengths[at] = model.scores(rest[at]), np.vdot(plain, values)
    products = np.tensordot(scores, rest, ((1, 2), (1, 2)))
    kept = _independent(products, lengths)
    if len(kept) < len(covariates):
        covariates, rest, scores = covariates[kept], rest[kept], scores[kept]
    inverse = np.linalg.inv(products := products[np.ix_(kept, kept)])
    slopes = inverse @ np.tensordot(scores, outcomes, 2)
    adjusted = outcomes - np.tensordot(slopes, covariates, 1) if len(kept) else outcomes
    effects = periods.slopes(adjusted)
    residuals = periods.less(adjusted, effects)
    errors = np.zeros((clusters.max() + 1, 0))
    if len(kept):
        errors = _slope_errors(scores, rest, residuals, clusters, inverse)
    return TwoWayFit(
        periods=periods,
        path=effects[0],
        residuals=residuals,
        kept=kept,
        slopes=slopes,
        covariates=rest,
        information=products,
        slope_errors=errors,
    )


def _slope_errors(
    scores: Floats, covariates: Floats, residuals: Floats, clusters: Ints, inverse: Floats
) -> Floats:
    """As in HC2, each cluster's is enlarged for its leverage, in the direction that it pulls."""
    pulls = np.column_stack(
        [np.bincount(clusters, np.einsum("it,it->i", each, residuals)) for each in scores]
    )
    errors = pulls @ inverse
    if len(scores) == 1:
        leverage = inverse[0] * np.bincount(
            clusters, np.einsum("it,it->i", scores[0], covariates[0])
        )
    else:
        moved = (np.einsum("ik,kit->it", errors[clusters], each) for each in (scores, covariates))
        leverage = np.bincount(clusters, np.einsum("it,it->i", *moved))
        leverage = leverage / (np.einsum("gk,gk->g", pulls, errors) + 1e-300)
    return errors / np.sqrt(np.clip(1 - leverage, 0.01, 1))[:, None]


def _independent(products: Floats, squared_lengths: Floats) -> Ints:
    """Of columns with these cross-products, and these lengths before anything was taken out."""
    lengths = np.sqrt(np.where(squared_lengths > 1e-20, squared_lengths, np.inf))
    values, vectors = np.linalg.eigh(products / np.outer(lengths, lengths))
    root = np.sqrt(np.where(values > 1e-11, values, 0))[:, None] * vectors.T
    return independent_columns(root, np.full(len(root), 10.0))[0]
