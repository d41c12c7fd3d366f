"""Error and coverage of many_causes, with defaults, on linear simulations of 2,000 rows."""

from harness import against_truth, run

import deconfounder as dc

KINDS = {
    "sparse": {"effects": "sparse"},
    "dense": {"effects": "dense"},
    "sparse, no confounding": {"effects": "sparse", "confounding": 0},
    "dense, no confounding": {"effects": "dense", "confounding": 0},
    "aligned": {"effects": "aligned"},
}
SETTINGS = {
    f"{n_causes}, {rank}, {kind}": {"n_causes": n_causes, "rank": rank, **options}
    for n_causes, rank in [(6, 1), (20, 2), (60, 5), (200, 20)]
    for kind, options in KINDS.items()
} | {"20, 2, dense and positive": {"n_causes": 20, "rank": 2, "effects": "dense", "positive": True}}


def replicate(setting, seed):
    simulation = dc.simulate.many_causes(**setting, seed=seed)
    result = dc.many_causes(simulation.data, **simulation.roles)
    return against_truth(result, simulation.effects) | {"rank": result.rank}


if __name__ == "__main__":
    run(replicate, SETTINGS, lambda s: {6: 100, 20: 50, 60: 30, 200: 6}[s["n_causes"]])
