"""The No-U-Turn sampler (Hoffman and Gelman 2014; multinomial form of Betancourt 2017).

It is compiled together with the factor density: a gradient takes about a microsecond, so a
sampler that reaches it through Python spends most of its time on the call.
"""

import math

import numpy as np

from deconfounder.factors.linear.density import Target, log_density
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.compiled import assign, dot, kernel

_MAX_DEPTH = 10
_DIVERGENT_ENERGY = 1000.0


@kernel
def _leapfrog(
    position: Floats, momentum: Floats, gradient: Floats, step: float, scale: Floats, target: Target
) -> float:
    """Move in place, and return the log density in phase space. The momentum has unit variance."""
    for i in range(len(position)):
        momentum[i] += step / 2 * scale[i] * gradient[i]
        position[i] += step * scale[i] * momentum[i]
    value = log_density(position, gradient, target)
    for i in range(len(position)):
        momentum[i] += step / 2 * scale[i] * gradient[i]
    return value - dot(momentum, momentum) / 2


@kernel
def _has_turned(first: Floats, last: Floats, total: Floats, before: Floats) -> bool:
    """Whether the stretch whose momenta sum to ``total - before`` has begun to come back."""
    at_first = at_last = 0.0
    for i in range(len(total)):
        at_first += first[i] * (total[i] - before[i])
        at_last += last[i] * (total[i] - before[i])
    return at_first <= 0 or at_last <= 0


@kernel
def _transition(
    position: Floats, step: float, scale: Floats, target: Target, rng: np.random.Generator
) -> tuple[float, bool]:
    """Replace ``position`` by the next draw. Returns the mean acceptance and any divergence."""
    size = len(position)
    # The position, momentum and gradient at each end of the trajectory.
    ends = np.zeros((2, 3, size))
    # For each length of sub-tree: its first momentum, and the sum of momenta before it.
    openings = np.zeros((2, _MAX_DEPTH, size))
    vectors = np.zeros((3, size))
    total, candidate, nothing = vectors[0], vectors[1], vectors[2]
    for i in range(size):
        ends[0, 0, i] = position[i]
        total[i] = ends[0, 1, i] = rng.standard_normal()
    initial = log_density(position, ends[0, 2], target) - dot(total, total) / 2
    for row in range(3):
        assign(ends[1, row], ends[0, row])

    weight, accepted, steps = 1.0, 0.0, 0
    for depth in range(_MAX_DEPTH):
        side = 1 if rng.random() < 0.5 else 0
        point, momentum, gradient = ends[side, 0], ends[side, 1], ends[side, 2]
        signed_step = step * (2 * side - 1)
        new_weight = 0.0
        for leaf in range(1 << depth):
            gain = _leapfrog(point, momentum, gradient, signed_step, scale, target) - initial
            steps += 1
            if not gain > -_DIVERGENT_ENERGY:
                return accepted / steps, True
            leaf_weight = math.exp(min(gain, 500.0))
            accepted += min(1.0, leaf_weight)
            new_weight += leaf_weight
            if rng.random() * new_weight < leaf_weight:
                assign(candidate, point)
            # Sub-trees open at a leaf for each of its last bits that is zero, and close for each
            # that is one.
            for level in range(depth):
                if leaf >> level & 1:
                    break
                for i in range(size):
                    openings[0, level, i], openings[1, level, i] = momentum[i], total[i]
            for i in range(size):
                total[i] += momentum[i]
            for level in range(depth):
                if not leaf >> level & 1:
                    break
                if _has_turned(openings[0, level], momentum, total, openings[1, level]):
                    return accepted / steps, False
        if rng.random() * weight < new_weight:
            assign(position, candidate)
        weight += new_weight
        if _has_turned(ends[0, 1], ends[1, 1], total, nothing):
            break
    return accepted / steps, False


@kernel
def run_chain(
    position: Floats,
    draws: Floats,
    step: float,
    acceptance: float,
    scale: Floats,
    target: Target,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Fill ``draws``, and return the step size and the number of divergences.

    ``scale`` multiplies the step in each coordinate. A positive ``acceptance`` is the rate that
    the step size is tuned towards.
    """
    divergences, log_steps, averaged = 0, 0.0, 0
    for draw in range(len(draws)):
        # Varied steps let a chain into the narrow parts of the posterior.
        accepted, diverged = _transition(position, step * (0.5 + rng.random()), scale, target, rng)
        divergences += diverged
        assign(draws[draw], position)
        if acceptance > 0:
            step *= math.exp((accepted - acceptance) * 2 / math.sqrt(draw + 1))
        if draw >= len(draws) // 2:
            log_steps += math.log(step)
            averaged += 1
    return math.exp(log_steps / averaged), divergences
