"""Variational fits of ``predictor = intercept + loadings @ z`` with normal z and mixed columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfounder.core.arrays import Floats, matrix_power, squared_norms
from deconfounder.core.blocks import sum_over_rows
from deconfounder.core.latent.covariance import Covariance
from deconfounder.core.latent.factor_fit import fit_factors
from deconfounder.core.latent.support_points import LEAST_VARIANCE
from deconfounder.core.linear.families import Families

_RIDGE = 0.04


def first_coefficients(
    x: Floats, seen: Floats, families: Families, rank: int
) -> tuple[Floats, Floats]:
    """From a linear fit: (1 + rank, columns) coefficients, and the noise variances."""
    mean = x.sum(axis=0) / seen.sum(axis=0)
    rows = (x - mean) * seen
    spread = np.sqrt((rows**2).mean(axis=0))
    factors = fit_factors(Covariance.of_rows(rows / spread, len(x), len(x)), rank, "equal")
    intercept = families.link(mean[None])
    slopes = np.clip(factors.loadings.T * spread / families.moments(intercept)[2], -1, 1)
    return np.vstack([intercept, slopes]), np.where(families.is_normal, factors.noise, 1.0)


def _outer(vectors: Floats) -> Floats:
    return (vectors[:, :, None] * vectors[:, None, :]).reshape(len(vectors), -1)


def _bounded(steps: Floats) -> Floats:
    """Newton's step overshoots far from the optimum of a logistic or Poisson likelihood."""
    return steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True), 1)


@dataclass(kw_only=True, eq=False)
class TraitState:
    families: Families
    x: Floats
    seen: Floats
    coefficients: Floats
    variances: Floats

    def __post_init__(self) -> None:
        rank = len(self.coefficients) - 1
        self.mean = np.zeros((len(self.x), rank))
        self.covariance = np.tile(0.1 * np.eye(rank), (len(self.x), 1, 1))

    def _slopes(self, rows: slice) -> tuple[Floats, Floats]:
        """The first and minus the second derivative of each entry's expected log likelihood."""
        loadings, covariance = self.coefficients[1:], self.covariance[rows]
        doubt = covariance.reshape(len(covariance), -1) @ _outer(loadings.T).T
        predictor = self.coefficients[0] + self.mean[rows] @ loadings
        _, mean, slope = self.families.moments(predictor, doubt)
        weights = self.seen[rows] / self.variances
        return (self.x[rows] - mean) * weights, slope * weights

    def _over_rows(self, function: Callable[[slice], Sequence[Any]]) -> list[Any]:
        # Each block also works on every column's products of loadings, so it cannot be too short.
        return sum_over_rows(function, len(self.x), min(4 * self.x.shape[1], 1000))

    def update_rows(self) -> float:
        """One Newton step for each row's posterior. Returns how far the means moved."""
        loadings, rank = self.coefficients[1:], self.mean.shape[1]
        products = _outer(loadings.T)

        def update(rows: slice) -> tuple[float]:
            residuals, weights = self._slopes(rows)
            covariance = np.linalg.inv(np.eye(rank) + (weights @ products).reshape(-1, rank, rank))
            gradient = residuals @ loadings.T - self.mean[rows]
            step = _bounded(np.einsum("ikl,il->ik", covariance, gradient))
            self.covariance[rows] = covariance
            self.mean[rows] += step
            return (np.sum(step**2),)

        return float(np.sqrt(self._over_rows(update)[0] / self.mean.size))

    def _column_sums(self, rows: slice) -> tuple[Floats, ...]:
        residuals, weights = self._slopes(rows)
        design = np.column_stack([np.ones(len(weights)), self.mean[rows]])
        return (
            weights.T @ self.covariance[rows].reshape(len(weights), -1),
            weights.T @ _outer(design),
            residuals.T @ design,
            squared_norms(residuals.T),
            self.seen[rows].sum(axis=0),
        )

    def update_columns(self) -> None:
        doubt, information, gradient, squares, counts = self._over_rows(self._column_sums)
        loadings, rank = self.coefficients[1:].T, self.mean.shape[1]
        doubt = doubt.reshape(-1, rank, rank)
        information = information.reshape(-1, rank + 1, rank + 1) + _RIDGE * np.eye(rank + 1)
        information[:, 1:, 1:] += doubt
        pull = (doubt @ loadings[..., None])[..., 0]
        gradient -= _RIDGE * self.coefficients.T
        gradient[:, 1:] -= pull
        squares = squares * self.variances + (pull * loadings).sum(axis=1)
        variances = np.maximum(self.variances * squares / counts, LEAST_VARIANCE)
        self.variances = np.where(self.families.is_normal, variances, 1.0)
        self.coefficients = (
            self.coefficients
            + _bounded(np.linalg.solve(information, gradient[..., None])[..., 0]).T
        )
        self._standardise()

    def _standardise(self) -> None:
        """Parameter expansion: give z its prior moments, which plain EM does only very slowly."""
        centre = self.mean.mean(axis=0)
        centred = self.mean - centre
        root = matrix_power(centred.T @ centred / len(centred) + self.covariance.mean(axis=0), 0.5)
        inverse = np.linalg.inv(root)
        self.mean, self.covariance = centred @ inverse, inverse @ self.covariance @ inverse
        loadings = self.coefficients[1:]
        self.coefficients = np.vstack([self.coefficients[0] + centre @ loadings, root @ loadings])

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
