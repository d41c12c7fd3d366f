"""Solve many monotone equations at once."""

from collections.abc import Callable

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats


def first_crossing(reached: Callable[[Floats], Bools], upper: Floats, steps: int = 50) -> Floats:
    """By bisection, the least value between zero and ``upper`` at which ``reached`` holds."""
    low, high = np.zeros_like(upper), upper
    for _ in range(steps):
        middle = (low + high) / 2
        done = reached(middle)
        low, high = np.where(done, low, middle), np.where(done, middle, high)
    return np.where(low > 0, high, 0.0)
