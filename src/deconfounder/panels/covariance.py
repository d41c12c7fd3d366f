"""The covariance over the periods, learnt from the units that the treated are compared with.

It is the donors' own cross-products, plus a structural covariance times the number of donors that
it counts for: an inverse-Wishart prior, whose strength placebos choose.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.linalg

from deconfounder.numerics.arrays import Bools, Floats, Ints, matrix_power, squared_norms
from deconfounder.panels.design import Design
from deconfounder.panels.kriging import Kriging, Precision, of_changes
from deconfounder.panels.placebos import folds, pretended
from deconfounder.panels.two_way import TwoWayFit, UnitLevels

_SEASONS = (4, 7, 12, 52)
_STEPS = 20  # of the fit of the components, beyond which predictions barely change
_LONGEST_FIT = 200  # the latest periods, to which the components are fitted
_LEAST_NOISE = 1e-5  # as a share of the variance, which keeps a smooth series' matrix invertible
_MOST_STRUCTURAL = 1000  # clusters, to which the components are fitted
_PRIOR_UNITS = np.array([0.03, 0.5, 5, 15, 50, 150, 500])
# Few units make placebo errors noisy, and too small a count costs more than too large a one.
_LOG_PRIOR = -((np.log(_PRIOR_UNITS / 50) / 1.3) ** 2) / 2


def _autocovariances(length: int) -> Iterator[Floats]:
    """Of each component's changes, from lag 0."""
    lags = np.abs(np.arange(-1, length))
    # Noise, two autoregressions, a random walk, and a unit's own seasons.
    for level in (lags == 0, 0.5**lags, 0.85**lags, -lags / 2):
        yield -np.diff(1.0 * level, 2)
    for season in _SEASONS:
        if 3 * season <= length:
            yield -np.diff(1.0 * (lags % season == 0), 2)
    # Two walks whose steps persist, and a straight trend.
    for persistence in (0.5, 0.85, 1.0):
        yield persistence ** lags[1:-1]


def structural_covariance(residuals: Floats, fitted: Bools, path: Floats) -> Floats:
    """The sum of the components above, and of a loading on the common path, that is likeliest."""
    length = fitted.shape[1]
    shapes = np.array([each / each[0] for each in _autocovariances(length)])
    is_known = np.count_nonzero(fitted, axis=0) > 0
    steps = np.diff(path) * is_known[1:] * is_known[:-1]
    spread = np.sqrt(np.mean(steps**2))
    steps = steps / spread if spread > 1e-9 * np.abs(residuals[fitted]).max() else 0 * steps

    def covariance(sizes: Floats, count: int) -> Floats:
        sizes = sizes + _LEAST_NOISE * sizes.sum() * np.isin(np.arange(len(sizes)), (0, 3))
        last = steps[-count:]
        return scipy.linalg.toeplitz(sizes[:-1] @ shapes[:, :count]) + sizes[-1] * np.outer(
            last, last
        )

    sizes, count = np.ones(len(shapes) + 1), min(length, _LONGEST_FIT) - 1
    usable = fitted[:, -count - 1 :].sum(axis=1) > 1
    residuals, fitted = residuals[usable, -count - 1 :], fitted[usable, -count - 1 :]
    lags = np.abs(np.subtract.outer(np.arange(count), np.arange(count))).ravel()

    def traces(matrix: Floats) -> Floats:
        """Of each component times a matrix whose rows sum to zero."""
        changes, last = matrix.cumsum(axis=0).cumsum(axis=1)[:-1, :-1], steps[-count:]
        stationary = shapes[:, :count] @ np.bincount(lags, changes.ravel())
        return np.maximum(np.append(stationary, last @ changes @ last), 0)

    model = Kriging(Precision(np.zeros(0)), fitted, np.ones(1))
    for _ in range(_STEPS):
        model.precision = Precision.of_changes(covariance(sizes, count))
        scores = model.scores(residuals)
        seen, expected = traces(scores.T @ scores), traces(model.information(np.ones(len(scores))))
        if not seen.any():
            break
        # At the maximum the two are equal.
        sizes *= seen / np.maximum(expected, 1e-9 * expected.max())
    return covariance(sizes, length - 1)


class PeriodCovariance:
    def __init__(self, design: Design, fit: TwoWayFit, rows: Ints, held_out: list[Ints], seed: int):
        (sample,) = folds(design, rows, 1, _MOST_STRUCTURAL, seed)
        residuals, fitted = fit.residuals, design.untreated[sample]
        # Where the period effects fit exactly, rounding error has no covariance to learn.
        noise = UnitLevels(fitted, np.ones(1)).scores(residuals[sample])
        if np.abs(noise).max() <= 1e-8 * np.abs(design.outcomes[sample] * fitted).max():
            residuals = np.zeros(residuals.shape)
        self._structure = structural_covariance(
            residuals[sample], fitted, fit.path * residuals.any()
        )
        # A treated unit's later cells would only repeat the structure, so its row stays empty.
        self.series = np.zeros(residuals.shape)  # times the roots of their weights
        self.roots, self._basis = np.zeros(len(residuals)), np.zeros(design.baseline.shape)
        self._products = np.zeros(self._structure.shape)
        if design.n_treated < len(design.units):
            self._add_donors(design, residuals)
        errors = np.array([self._placebo_error(design, each, held_out) for each in _PRIOR_UNITS])
        # Each candidate counts by its prior and the likelihood of its placebos' errors.
        count = len(pd.unique(design.clusters[np.concatenate(held_out)]))
        scores = _LOG_PRIOR - count / 2 * np.log(errors + 1e-300)
        shares = np.exp(scores - scores.max())
        self.prior_units = float(np.exp(shares @ np.log(_PRIOR_UNITS) / shares.sum()))
        self.precision = self._precision(self.prior_units)

    def _add_donors(self, design: Design, residuals: Floats) -> None:
        donors, size = slice(design.n_treated, None), np.trace(self._structure)
        model = Precision.of_changes(self._structure).given(design.untreated[donors], np.ones(1))
        series = model.filled(residuals[donors])
        series -= series.mean(axis=1, keepdims=True)
        # Weights between a normal's and a Student's, so that no wild unit decides the matrix.
        spread = squared_norms(np.diff(series)) / size
        weights = (spread + 4 / series.shape[1] * np.median(spread) + 1e-3) ** -0.5
        weights /= weights.mean()
        self.roots[donors] = np.sqrt(weights)
        series *= self.roots[donors, None]
        columns = design.baseline[donors] * self.roots[donors, None]
        self._basis[donors] = basis = columns @ matrix_power(columns.T @ columns, -0.5)
        self.series[donors] = series - basis @ (basis.T @ series)
        changes = np.diff(self.series[donors])
        self._products = changes.T @ changes + of_changes(model.unexplained(weights))
        self._structure *= max(np.trace(self._products) / len(series) / size, 1e-6)

    def _precision(self, prior_units: float) -> Precision:
        return Precision.of_changes(self._products + prior_units * self._structure)

    def without(self, rows: Ints, precision: Precision | None = None) -> Precision:
        series, basis = self.series[rows], self._basis[rows]
        # The period effects move too. Otherwise the rest would still add up to minus these rows.
        values, vectors = np.linalg.eigh(np.eye(basis.shape[1]) - basis.T @ basis)
        shift = (vectors / np.sqrt(np.maximum(values, 1e-9))).T @ basis.T @ series
        return (precision or self.precision).without(np.vstack([series, shift]))

    def _placebo_error(self, design: Design, prior_units: float, held_out: list[Ints]) -> float:
        """The sum of the held-out donors' squared effects, each with a treated unit's pattern."""
        precision, squares, everyone = (
            self._precision(prior_units),
            0.0,
            np.arange(design.n_treated),
        )
        for rows in held_out:
            turns = pd.factorize(design.clusters[rows])[0] + rows[0]
            usable, _, untreated, treated = pretended(design, rows, everyone, turns)
            if len(usable):
                series = self.series[rows[usable]]
                filled = self.without(rows, precision).given(untreated, np.ones(1)).filled(series)
                squares += float(squared_norms(((series - filled) * treated).sum(axis=1)))
        return squares
