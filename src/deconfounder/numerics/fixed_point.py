"""Speed up EM by extrapolation (SQUAREM: Varadhan and Roland 2008)."""

from collections.abc import Callable

import numpy as np

from deconfounder.numerics.arrays import Floats


def accelerate(
    step: Callable[[Floats], tuple[Floats, float]],
    state: Floats,
    tolerance: float,
    rounds: int = 500,
) -> tuple[Floats, bool]:
    """``step`` gives the next state and the objective of the one it was given, which it raises."""
    previous, longest = -np.inf, 4.0
    for _ in range(rounds):
        first, value = step(state)
        if value - previous < tolerance:
            return first, True
        second, previous = step(first)[0], value
        move, bend = first - state, second - 2 * first + state
        stride = np.clip(np.linalg.norm(move) / (np.linalg.norm(bend) + 1e-300), 1, longest)
        landed, reached = step(state + 2 * stride * move + stride**2 * bend)
        state, longest = (landed, 2 * longest) if reached >= value else (second, max(stride / 4, 1))
    return state, False
