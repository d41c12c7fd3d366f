"""Each unit's untreated series as a draw from one normal distribution, with a free level.

A covariance is held as that of the changes between periods, and a precision as that of the series
themselves, whose rows then sum to zero.
"""

from functools import cached_property

import numpy as np
import scipy.linalg

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.compiled import kernel
from deconfounder.panels.summaries import Summaries


@kernel
def _add_rows(
    precision: Floats,
    unknown: Bools,
    units: Ints,
    periods: Ints,
    weights: Floats,
    places: Ints,
    totals: Floats,
) -> None:
    """For each entry, add its period's row of its unit's conditional covariance to its place."""
    length = len(precision)
    cells, position = np.zeros(length, np.int64), np.zeros(length, np.int64)
    inverse, count, last = np.zeros((1, 1)), 0, -1
    for entry in range(len(units)):
        unit = units[entry]
        if unit != last:
            is_new = last < 0
            for period in range(length):
                is_new |= unknown[unit, period] != unknown[last, period]
            last = unit
            if is_new:
                count = 0
                for period in range(length):
                    if unknown[unit, period]:
                        cells[count], position[period] = period, count
                        count += 1
                block = np.empty((count, count))
                for i in range(count):
                    for j in range(count):
                        block[i, j] = precision[cells[i], cells[j]]
                inverse = np.ascontiguousarray(np.linalg.inv(block))
        row, place, weight = position[periods[entry]], places[entry], weights[entry]
        for j in range(count):
            totals[place, cells[j]] += weight * inverse[row, j]


class Precision:
    def __init__(self, matrix: Floats):
        self.matrix = matrix

    @classmethod
    def of_changes(cls, covariance: Floats) -> "Precision":
        root = scipy.linalg.cholesky(covariance, check_finite=False)
        upper = scipy.linalg.lapack.dpotri(root)[0]
        inverse = upper + np.triu(upper, 1).T
        return cls(of_changes(np.pad(inverse, 1)))

    def without(self, rows: Floats) -> "Precision":
        """With these series' cross-products taken out of the covariance, by Woodbury's identity."""
        if len(rows) > len(self.matrix):
            rows = np.asarray(np.linalg.qr(rows, mode="r"))
        scores = rows @ self.matrix
        rest = np.eye(len(rows)) - scores @ rows.T
        return Precision(self.matrix + scores.T @ np.linalg.solve(rest, scores))

    @cached_property
    def filter(self) -> Floats:
        """The matrix that turns a series into its errors of prediction one period ahead."""
        backwards = self.matrix[:0:-1, :0:-1].copy()
        backwards.flat[:: len(backwards) + 1] *= 1 + 1e-10
        root = scipy.linalg.cholesky(backwards, check_finite=False)[::-1, ::-1]
        errors = np.zeros(self.matrix.shape)
        errors[1:, 1:] = root / root.diagonal()[:, None]
        errors[:, 0] = -errors.sum(axis=1)
        return errors

    def given(self, fitted: Bools, weights: Floats) -> "Kriging":
        return Kriging(self, fitted, weights)


def of_changes(covariance: Floats) -> Floats:
    return np.diff(np.diff(covariance, axis=0), axis=1)


class Kriging:
    """The `SeriesModel` that predicts by the conditional mean. A unit has its cells' mean weight.

    The gap in a fitted cell is the error of its prediction from the earlier periods.
    """

    def __init__(self, precision: Precision, fitted: Bools, weights: Floats):
        self.precision, self.fitted, self.unknown = precision, fitted, ~fitted
        self.weights = (weights * fitted).sum(axis=1) / fitted.sum(axis=1)
        # Units of one pattern are made neighbours, so that they share an inverse.
        self._pattern = self.unknown @ np.cos(np.arange(fitted.shape[1]))
        order = np.argsort(self._pattern, kind="stable")
        units, self._periods = np.divmod(np.flatnonzero(self.unknown[order]), fitted.shape[1])
        self._units = order[units]

    def _totals(
        self, count: int, units: Ints, periods: Ints, weights: Floats, places: Ints
    ) -> Floats:
        totals = np.zeros((count, self.fitted.shape[1]))
        _add_rows(self.precision.matrix, self.unknown, units, periods, weights, places, totals)
        return totals

    def filled(self, values: Floats) -> Floats:
        """With the conditional mean in place of each cell that is not fitted."""
        known, units, periods = values * self.fitted, self._units, self._periods
        scores = (known @ self.precision.matrix)[units, periods]
        return known - self._totals(len(known), units, periods, scores, units)

    def unexplained(self, weights: Floats) -> Floats:
        """The weighted sum of the conditional covariances."""
        units, periods = self._units, self._periods
        return self._totals(self.fitted.shape[1], units, periods, weights[units], periods)

    def scores(self, values: Floats) -> Floats:
        return self.filled(values) @ self.precision.matrix * self.fitted * self.weights[:, None]

    def information(self, multipliers: Floats) -> Floats:
        weights, matrix = self.weights * multipliers, self.precision.matrix
        some = np.flatnonzero(np.bincount(self._periods))
        lost = matrix[:, some] @ self.unexplained(weights)[np.ix_(some, some)] @ matrix[some]
        return weights.sum() * matrix - lost

    def gaps(self, values: Floats) -> Floats:
        filled = self.filled(values)
        errors = filled @ self.precision.filter.T
        errors[np.arange(len(errors)), self.fitted.argmax(axis=1)] = 0
        return np.where(self.fitted, errors, values - filled)

    def gradient(self, summaries: Summaries, multipliers: Floats) -> Floats:
        cells, means, weights = summaries.entries(self._units, self._periods)
        units, periods = self._units[cells], self._periods[cells]
        totals = self._totals(summaries.count, units, periods, weights * multipliers[units], means)
        earlier = summaries.by_period(multipliers[:, None] * self.fitted) @ self.precision.filter
        return totals @ self.precision.matrix + earlier
