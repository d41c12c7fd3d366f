"""Variational fits of ``predictor = intercept + loadings @ z`` with normal z and mixed columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfounder.factors.linear.fit import fit_factors
from deconfounder.factors.models.support_points import LEAST_VARIANCE
from deconfounder.numerics.arrays import Floats, Ints, matrix_power, squared_norms
from deconfounder.numerics.blocks import sum_over_rows
from deconfounder.numerics.compiled import exponential, kernel
from deconfounder.numerics.covariance import Covariance
from deconfounder.numerics.families import NORMAL, Families

_RIDGE = 0.04
# With a needless factor, one column's loading can grow until the rows' Newton steps diverge.
_LONGEST_LOADING = 6.0


def first_coefficients(
    x: Floats, seen: Floats, families: Families, rank: int
) -> tuple[Floats, Floats]:
    """From a linear fit: (1 + rank, columns) coefficients, and the noise variances."""
    mean = x.sum(axis=0) / seen.sum(axis=0)
    rows = (x - mean) * seen
    spread = np.sqrt((rows**2).mean(axis=0))
    factors = fit_factors(Covariance.of_rows(rows / spread, len(x), len(x)), rank, "equal")
    intercept = families.link(mean[None])
    slopes = np.clip(factors.loadings.T * spread / families.slope(intercept), -1, 1)
    return np.vstack([intercept, slopes]), np.where(families.is_normal, factors.noise, 1.0)


@kernel
def _outer(vectors: Floats) -> Floats:
    count, size = vectors.shape
    out = np.empty((count, size * size))
    for i in range(count):
        for a in range(size):
            for b in range(size):
                out[i, a * size + b] = vectors[i, a] * vectors[i, b]
    return out


@kernel
def _to_slopes(
    predictors: Floats, doubts: Floats, x: Floats, seen: Floats, trials: Ints, variances: Floats
) -> None:
    """Overwrite each predictor's mean and variance with the first and minus the second derivative
    of the entry's expected log likelihood. A logistic curve is averaged as a probit would be."""
    for i in range(len(x)):
        predictor, doubt, values, is_seen = predictors[i], doubts[i], x[i], seen[i]
        for j in range(len(trials)):
            centre, count = predictor[j], trials[j]
            flattening = 1 / math.sqrt(1 + math.pi / 8 * doubt[j])
            rate = exponential(centre * flattening if count > 0 else centre + doubt[j] / 2)
            rest = 1 / (1 + rate)
            mean = count * rate * rest if count > 0 else (centre if count == NORMAL else rate)
            slope = mean * rest * flattening if count > 0 else (1.0 if count == NORMAL else rate)
            weight = is_seen[j] / variances[j]
            predictor[j], doubt[j] = (values[j] - mean) * weight, slope * weight


@kernel
def _newton(values: Floats, gradients: Floats, curvatures: Floats) -> float:
    """Move each row of ``values``, and overwrite its curvature with the inverse. Returns the
    squared length of all steps.

    Newton's step overshoots far from the optimum of a logistic or Poisson likelihood, so it is
    bounded.
    """
    size, total = values.shape[1], 0.0
    step = np.empty(size)
    for i in range(len(values)):
        # The sweep operator, which needs no pivoting on a positive definite matrix.
        for a in range(size):
            pivot, curvatures[i, a, a] = 1 / curvatures[i, a, a], 1.0
            for c in range(size):
                curvatures[i, a, c] *= pivot
            for b in range(size):
                if b != a:
                    multiple, curvatures[i, b, a] = curvatures[i, b, a], 0.0
                    for c in range(size):
                        curvatures[i, b, c] -= multiple * curvatures[i, a, c]
        longest = 1.0
        for a in range(size):
            step[a] = 0.0
            for b in range(size):
                step[a] += curvatures[i, a, b] * gradients[i, b]
            longest = max(longest, abs(step[a]))
        for a in range(size):
            values[i, a] += step[a] / longest
            total += (step[a] / longest) ** 2
    return total


@dataclass(kw_only=True, eq=False)
class TraitState:
    families: Families
    x: Floats
    seen: Floats
    coefficients: Floats
    variances: Floats

    def __post_init__(self) -> None:
        rank = len(self.coefficients) - 1
        self.x, self.seen = np.ascontiguousarray(self.x), np.ascontiguousarray(self.seen)
        self._counts = self.seen.sum(axis=0)
        self.mean = np.zeros((len(self.x), rank))
        self.covariance = np.tile(0.1 * np.eye(rank), (len(self.x), 1, 1))

    def _over_rows(self, function: Callable[[slice, Floats, Floats], Sequence[Any]]) -> list[Any]:
        """Sum a function of each span of rows, and of its entries' two derivatives."""
        loadings = self.coefficients[1:]
        products = _outer(loadings.T.copy()).T

        def of_span(rows: slice) -> Sequence[Any]:
            first = self.mean[rows] @ loadings
            first += self.coefficients[0]
            second = self.covariance[rows].reshape(len(first), -1) @ products
            entries = self.x[rows], self.seen[rows], self.families.trials, self.variances
            _to_slopes(first, second, *entries)
            return function(rows, first, second)

        # Each span also works on every column's products of loadings, so it cannot be too short.
        return sum_over_rows(of_span, len(self.x), min(2 * self.x.shape[1], 1000))

    def update_rows(self) -> float:
        """One Newton step for each row's posterior. Returns how far the means moved."""
        loadings = self.coefficients[1:].T.copy()
        products, prior = _outer(loadings), np.eye(loadings.shape[1])

        def update(rows: slice, residuals: Floats, weights: Floats) -> tuple[float]:
            self.covariance[rows] = (weights @ products).reshape(-1, *prior.shape) + prior
            gradients = residuals @ loadings - self.mean[rows]
            return (_newton(self.mean[rows], gradients, self.covariance[rows]),)

        return float(np.sqrt(self._over_rows(update)[0] / self.mean.size))

    def _column_sums(self, rows: slice, residuals: Floats, weights: Floats) -> tuple[Floats, ...]:
        design = np.column_stack([np.ones(len(weights)), self.mean[rows]])
        return (
            weights.T @ self.covariance[rows].reshape(len(weights), -1),
            weights.T @ _outer(design),
            residuals.T @ design,
            squared_norms(residuals.T),
        )

    def update_columns(self) -> None:
        doubt, information, gradient, squares = self._over_rows(self._column_sums)
        loadings, rank = self.coefficients[1:].T, self.mean.shape[1]
        doubt = doubt.reshape(-1, rank, rank)
        information = information.reshape(-1, rank + 1, rank + 1) + _RIDGE * np.eye(rank + 1)
        information[:, 1:, 1:] += doubt
        pull = (doubt @ loadings[..., None])[..., 0]
        gradient -= _RIDGE * self.coefficients.T
        gradient[:, 1:] -= pull
        squares = squares * self.variances + (pull * loadings).sum(axis=1)
        variances = np.maximum(self.variances * squares / self._counts, LEAST_VARIANCE)
        self.variances = np.where(self.families.is_normal, variances, 1.0)
        by_column = self.coefficients.T.copy()
        _newton(by_column, gradient, information)
        self.coefficients = by_column.T
        self._standardise()

    def _standardise(self) -> None:
        """Parameter expansion: give z its prior moments, which plain EM does only very slowly."""
        centre = self.mean.mean(axis=0)
        centred = self.mean - centre
        root = matrix_power(centred.T @ centred / len(centred) + self.covariance.mean(axis=0), 0.5)
        inverse = np.linalg.inv(root)
        self.mean, shape = centred @ inverse, self.covariance.shape
        # Two large products, where broadcasting would make two small ones for each row.
        for _ in range(2):
            self.covariance = (self.covariance.reshape(-1, len(root)) @ inverse).reshape(shape).mT
        self.covariance = np.ascontiguousarray(self.covariance)
        loadings = self.coefficients[1:]
        self.coefficients = np.vstack([self.coefficients[0] + centre @ loadings, root @ loadings])
        lengths = np.sqrt(squared_norms(self.coefficients[1:].T))
        self.coefficients /= np.maximum(lengths / _LONGEST_LOADING, 1)

    def settle_rows(self) -> None:
        for _ in range(50):
            if self.update_rows() < 1e-5:
                break

    def fit(self) -> bool:
        """Alternate until the rows' means stand still, and say whether they did."""
        self.settle_rows()
        for _ in range(500):
            self.update_columns()
            if self.update_rows() < 1e-3:
                return True
        return False
