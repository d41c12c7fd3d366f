"""Least squares on the simplex, which gives a synthetic control its weights."""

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
