"""Compiler options, set once, and the small matrix routines that kernels share."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, event

from deconfounder.numerics.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp"}}


class _OptionalCache(caching.FunctionCache):  # type: ignore[misc]
    """A full disk, or another user's files, cost only the time to compile again."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Infinities and NaN keep their meaning."""
    compiled: Any = numba.njit(**OPTIONS)(function)
    # numba raises this where neither the package's folder nor the user's cache can be written.
    with suppress(RuntimeError):
        compiled._cache = _OptionalCache(function)
    return compiled


def inlined(function: Function) -> Function:
    """A part of other kernels, which is compiled into them."""
    return numba.njit(inline="always")(function)


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Explain the pause. Loading from the cache raises no compilation event."""

    given = False

    def on_start(self, compilation: Any) -> None:
        if not self.given and compilation.data["dispatcher"].__module__.startswith("deconfounder"):
            self.given = True
            print("Compiling numerical code; this happens once and is cached.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())


@kernel
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inlined
def exponential(power: float) -> float:
    """By a polynomial, which compiles to vector code where ``exp`` would not.

    It has six digits or more between -24 and 24, and is constant beyond.
    """
    small, value = min(max(power, -24.0), 24.0) / 64, 1.0
    for order in (7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0):
        value = 1 + value * small / order
    for _ in range(6):
        value *= value
    return value


@kernel
def logistic(predictor: float) -> float:
    return 1 / (1 + exponential(-float(predictor)))


@inlined
def take_logs(products: Floats) -> float:
    """The sum of the logarithms of running products, which then start again from one."""
    total = 0.0
    for i in range(len(products)):
        total += np.log(products[i])
        products[i] = 1.0
    return total


@kernel
def assign(target: Floats, source: Floats) -> None:
    """``target[:] = source``, without the seconds that numba needs to compile that."""
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def cholesky(matrix: Floats) -> None:
    """Overwrite the lower triangle with its Cholesky factor (NaN if there is none)."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for earlier in range(j):
                rest -= matrix[i, earlier] * matrix[j, earlier]
            matrix[i, j] = math.sqrt(rest) if i == j else rest / matrix[j, j]


@kernel
def solve_lower(factor: Floats, rows: Floats) -> None:
    """Overwrite ``rows`` with ``inv(factor) @ rows``."""
    for i in range(len(factor)):
        for earlier in range(i):
            weight = factor[i, earlier]
            for j in range(rows.shape[1]):
                rows[i, j] -= weight * rows[earlier, j]
        for j in range(rows.shape[1]):
            rows[i, j] /= factor[i, i]


@kernel
def solve_upper(factor: Floats, rows: Floats) -> None:
    """Overwrite ``rows`` with ``inv(factor.T) @ rows``."""
    for i in range(len(factor) - 1, -1, -1):
        for later in range(i + 1, len(factor)):
            weight = factor[later, i]
            for j in range(rows.shape[1]):
                rows[i, j] -= weight * rows[later, j]
        for j in range(rows.shape[1]):
            rows[i, j] /= factor[i, i]
