"""Coverage of the default intervals when errors are clustered, unequal or weighted.

`sensitivity` has the same intervals as the published method of `many_outcomes` without nulls.
"""

import numpy as np
import pandas as pd
from harness import run

import deconfounder as dc

SETTINGS = {
    "equal variances": {},
    "treated sd 3 times": {"treated_sd": 3},
    "treated sd 1.15 times": {"treated_sd": 1.15},
    "sd 3 times, 1% treated": {"treated_sd": 3, "share": 0.01},
    "40 clusters": {"clusters": 40},
    "12 clusters of unequal size": {"clusters": 12, "unequal": True},
    "lognormal weights": {"weighted": True},
}


def replicate(setting, seed, n=1000, size=6):
    rng = np.random.default_rng(seed)
    count = setting.get("clusters", n)
    sizes = rng.lognormal(0, 0.7 * setting.get("unequal", 0), count)
    group = np.arange(n) if count == n else rng.choice(count, n, p=sizes / sizes.sum())

    def noise(width):
        return rng.standard_normal((count, width))[group] + rng.standard_normal((n, width))

    share = setting.get("share", 0.2 if count == n else 0.5)
    treated = (rng.permutation(count) < share * count)[group].astype(float)
    sd = np.where(treated, setting.get("treated_sd", 1), 1)[:, None]
    truth = np.eye(size)[0]
    outcomes = treated[:, None] * truth + sd * (noise(1) + noise(size))
    causes = noise(1) + noise(size) + 2 * treated[:, None] * (count == n)
    frame = pd.concat(
        [pd.DataFrame(outcomes).add_prefix("y"), pd.DataFrame(causes).add_prefix("a")], axis=1
    ).assign(t=treated, y=causes[:, 0] + (sd * noise(1))[:, 0])
    options = {
        "cluster": group if count < n else None,
        "weights": rng.lognormal(size=n) if "weighted" in setting else None,
    }
    default = dc.many_outcomes(frame, treatment="t", outcomes="y?", rank=1, **options)
    results = {
        "published": default.assuming(method="published").effects,
        "many_outcomes": default.effects,
        "many_causes": dc.many_causes(frame, causes="a?", outcome="y", **options).effects,
    }
    return {
        f"{name} %": ((table["low"] <= truth) & (truth <= table["high"])).mean()
        for name, table in results.items()
    }


if __name__ == "__main__":
    run(replicate, SETTINGS, 100)
