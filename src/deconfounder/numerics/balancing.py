"""Weights that make one set of rows look like another."""

import numpy as np

from deconfounder.numerics.arrays import Floats


def simplex_weights(gaps: Floats, ridge: float) -> Floats:
    """Minimise ``|gaps @ w|² + ridge |w|²`` over weights that are non-negative and sum to one."""
    from scipy.optimize import nnls

    size = gaps.shape[1]
    scale = np.abs(gaps).max(initial=0.0) + np.sqrt(ridge) + 1e-300
    gaps, ridge = gaps / scale, (np.sqrt(ridge) / scale) ** 2
    if ridge > 1e-7 and (weights := _by_active_set(gaps, ridge)) is not None:
        return weights
    # The objective is homogeneous, so a penalty on the sum gives the exact weights up to scale.
    system = np.vstack(
        [gaps, *([np.sqrt(ridge) * np.eye(size)] if ridge > 1e-7 else []), np.ones(size)]
    )
    target = np.zeros(len(system))
    target[-1] = 1
    weights = nnls(system, target, maxiter=50 * size)[0]
    return weights / weights.sum()


def _by_active_set(gaps: Floats, ridge: float) -> Floats | None:
    """Newton's method on the dual, which needs few steps when many weights are positive."""
    active = np.ones(gaps.shape[1], dtype=bool)
    for _ in range(30):
        part = gaps[:, active]
        # By Woodbury's identity, the solve is among the periods however many units there are.
        slack = (
            1 - np.linalg.solve(part @ part.T + ridge * np.eye(len(part)), part.sum(axis=1)) @ gaps
        )
        if np.array_equal(slack > 0, active):
            return slack * active / slack[active].sum()
        if not (active := slack > 0).any():
            break
    return None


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
        jacobian = (gaps.T * weights) @ (instruments - weights @ instruments) + ridge * np.eye(
            len(slopes)
        )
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
