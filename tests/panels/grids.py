"""Long tables from arrays of units by periods."""

import numpy as np
import pandas as pd

import deconfounder as dc

NEVER = 999
METHODS = ["auto", "did", "sc", "sdid", "entropy", "factor"]


def long(outcomes, starts):
    unit, time = np.indices(outcomes.shape).reshape(2, -1)
    on = time >= np.asarray(starts)[unit]
    return pd.DataFrame({"unit": unit, "time": time, "y": outcomes.ravel(), "on": on})


def walks(rng, units, periods):
    return rng.normal(size=(units, periods)) + rng.normal(0, 0.5, (units, periods)).cumsum(axis=1)


def run(data, method="auto", **options):
    return dc.panel(
        data, unit="unit", time="time", outcome="y", treatment="on", method=method, **options
    )


def estimate(result):
    return result.effects["estimate"].iloc[0]


def half_width(result):
    return (result.effects["high"] - result.effects["low"]).iloc[0] / 2


def verdict(result):
    return " ".join(result.page.verdict)
