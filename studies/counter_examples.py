"""many_causes in worlds that break its assumptions. Scores are of the first cause's effect."""

from typing import get_args

import numpy as np
from harness import against_truth, run

import deconfounder as dc
from deconfounder.simulate.counter_examples import World


def replicate(name, seed):
    simulation = dc.simulate.counter_example(name, seed=seed)
    result = dc.many_causes(simulation.data, **simulation.roles)
    finite = np.isfinite(result.effects["bound_low"].iloc[0])
    return against_truth(result, simulation.effects[:1]) | {"finite %": finite}


if __name__ == "__main__":
    run(replicate, {name: name for name in get_args(World)}, 20)
