"""Weights that make one set of rows look like another."""

import numpy as np

from deconfounder.numerics.arrays import Floats


def tilted_weights(
    instruments: Floats,
    gaps: Floats,
    base: Floats | float = 1.0,
    ridge: float = 0.0,
    start: Floats | None = None,
) -> tuple[Floats, Floats] | None:
    """Weights ``base * exp(instruments @ slopes)`` that bring ``gaps`` to ``-ridge * slopes``.

    With the gaps as their own instruments, these are the weights of maximum entropy. Returns the
    weights, which sum to one, and the slopes; or None if there are no such weights.
    """

    def evaluate(slopes: Floats) -> tuple[Floats, Floats]:
        # Where there are no such weights a step can overflow. Its NaN is then no improvement.
        with np.errstate(over="ignore", invalid="ignore"):
            logits = instruments @ slopes
            weights = base * np.exp(logits - logits.max())
        weights /= weights.sum()
        return weights, weights @ gaps + (ridge * slopes if ridge else 0)

    slopes = np.zeros(gaps.shape[1]) if start is None else start
    weights, miss = evaluate(slopes)
    tolerance = 1e-9 * np.abs(gaps).max(initial=1.0)
    for _ in range(60):
        if np.linalg.norm(miss) < tolerance:
            return weights, slopes
        jacobian = (gaps.T * weights) @ (instruments - weights @ instruments)
        jacobian += ridge * np.eye(len(slopes))
        step = -np.linalg.lstsq(jacobian, miss, rcond=1e-13)[0]
        for _ in range(12):
            trial = evaluate(slopes + step)
            if np.linalg.norm(trial[1]) < np.linalg.norm(miss):
                break
            step /= 3
        else:
            return None
        slopes, (weights, miss) = slopes + step, trial
    return None
