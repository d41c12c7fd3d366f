"""Generalised least squares for period effects and slopes, where each unit has a free level."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np
import scipy.linalg

from deconfounder.numerics.arrays import Bools, Floats, Ints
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


class UnitLevels:
    """Independent noise about each unit's level, which is ordinary least squares."""

    def __init__(self, fitted: Bools, weights: Floats):
        self.weights = weights * fitted
        totals = self.weights @ np.ones(fitted.shape[1])
        self.shares = self.weights / np.where(totals > 0, totals, 1)[:, None]

    def scores(self, values: Floats) -> Floats:
        scores = self.gaps(values)
        scores *= self.weights
        return scores

    def information(self, multipliers: Floats) -> Floats:
        weights = self.weights * multipliers[:, None]
        return np.diag(multipliers @ self.weights) - weights.T @ self.shares

    def gaps(self, values: Floats) -> Floats:
        return values - np.einsum("it,it->i", values, self.shares)[:, None]

    def gradient(self, summaries: Summaries, multipliers: Floats) -> Floats:
        levels = summaries.shares.T @ (self.shares * multipliers[:, None])
        return summaries.by_period(multipliers) - levels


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
        return values - self.baseline @ self.slopes(values)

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
    slope_errors: Floats  # (clusters, covariates): what each cluster adds to the slopes' error


def fit_two_way(
    model: SeriesModel, outcomes: Floats, covariates: Floats, baseline: Floats, clusters: Ints
) -> TwoWayFit:
    """``covariates`` are (columns, units, periods). Cells that are not fitted may hold anything
    finite."""
    periods = PeriodEffects(model, baseline)
    rest = np.array([periods.residuals(each) for each in covariates]).reshape(covariates.shape)
    scores = np.array([model.scores(each) for each in rest]).reshape(covariates.shape)
    products = np.tensordot(scores, rest, [(1, 2), (1, 2)])
    kept = _independent(products, np.array([np.vdot(model.scores(x), x) for x in covariates]))
    if len(kept) < len(covariates):
        covariates, rest, scores = covariates[kept], rest[kept], scores[kept]
    inverse = np.linalg.inv(products[np.ix_(kept, kept)])
    slopes = inverse @ np.tensordot(scores, outcomes, 2)
    adjusted = outcomes - np.tensordot(slopes, covariates, 1) if len(kept) else outcomes
    effects = periods.slopes(adjusted)
    residuals = adjusted - baseline @ effects
    errors = np.zeros((clusters.max() + 1, len(kept)))
    for at, (score, values) in enumerate(zip(scores, rest, strict=True)):
        own, length = (
            np.bincount(clusters, np.einsum("it,it->i", score, v)) for v in (residuals, values)
        )
        # As in HC2: a cluster's residuals lack the share of its noise that went into the slope.
        errors[:, at] = own / np.sqrt(np.maximum(1 - length / length.sum(), 0.01))
    return TwoWayFit(
        periods=periods,
        path=effects[0],
        residuals=residuals,
        kept=kept,
        slopes=slopes,
        covariates=rest,
        slope_errors=errors @ inverse,
    )


def _independent(products: Floats, squared_lengths: Floats) -> Ints:
    """Of columns with these cross-products, and these lengths before anything was taken out."""
    lengths = np.sqrt(np.where(squared_lengths > 1e-20, squared_lengths, np.inf))
    values, vectors = np.linalg.eigh(products / np.outer(lengths, lengths))
    root = np.sqrt(np.where(values > 1e-11, values, 0))[:, None] * vectors.T
    return independent_columns(root, np.full(len(root), 10.0))[0]
