"""Eigenvalues and solutions from products with a symmetric matrix that is never formed."""

from collections.abc import Callable

import numpy as np

from deconfounder.errors import ConvergenceError
from deconfounder.numerics.arrays import Floats, squared_norms

Operator = Callable[[Floats], Floats]


def _directions(columns: Floats, least: float) -> Floats:
    """An orthonormal basis of the directions in which the columns are longer than ``least``."""
    squares, axes = np.linalg.eigh(columns.T @ columns)
    kept = squares > least**2
    return columns @ (axes[:, kept] / np.sqrt(squares[kept]))


class Lanczos:
    """Block Lanczos with full reorthogonalisation. Each ``step`` costs one product."""

    def __init__(self, operator: Operator, start: Floats):
        self.operator, self.steps = operator, 0
        self._next = _directions(start, 1e-7 * np.abs(start).max())
        self.basis, self._projected = np.zeros((len(start), 0)), np.zeros((0, 0))

    @property
    def exhausted(self) -> bool:
        """Whether the basis holds all that the start can reach, so that the values are exact."""
        return not self._next.shape[1]

    def step(self) -> None:
        image, width = self.operator(self._next), self._next.shape[1]
        self.basis, self.steps = np.hstack([self.basis, self._next]), self.steps + 1
        overlap = self.basis.T @ image
        self._projected = np.pad(self._projected, (0, width))
        self._projected[:, -width:] = overlap
        rest = image - self.basis @ overlap
        values, axes = np.linalg.eigh(self._projected, UPLO="U")
        self.values, self.axes = values[::-1], axes[:, ::-1]
        last = self.axes[-width:]
        # How far each pair is from being an eigenpair.
        self.residuals = np.sqrt(np.maximum((last * (rest.T @ rest @ last)).sum(axis=0), 0))
        # Products may be in single precision, so anything shorter than this is rounding error.
        fresh = _directions(rest, 1e-5 * abs(self.values[0]) + 1e-150)
        self._next = _directions(fresh - self.basis @ (self.basis.T @ fresh), 0.5)

    def vectors(self, count: int) -> Floats:
        return self.basis @ self.axes[:, :count]


def conjugate_gradients(operator: Operator, targets: Floats, tolerance: float = 1e-4) -> Floats:
    """Solve for each column. The operator may apply a different positive matrix to each."""
    solution, rest, direction = np.zeros_like(targets), targets.copy(), targets.copy()
    start = size = squared_norms(targets.T) + 1e-300
    for _ in range(2000):
        image = operator(direction)
        stride = size / (np.einsum("ij,ij->j", direction, image) + 1e-300)
        solution += stride * direction
        rest -= stride * image
        previous, size = size, squared_norms(rest.T) + 1e-300
        if np.all(size <= tolerance**2 * start + 1e-299):
            return solution
        direction = rest + size / previous * direction
    raise ConvergenceError("The mixed model's equations could not be solved. Raise `rank`.")
