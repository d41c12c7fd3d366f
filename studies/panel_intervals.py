"""Coverage in panels of the shapes that are hard on an interval. The true effect is zero.

Unless a setting says otherwise, each unit is a random walk plus noise.
"""

import numpy as np
import pandas as pd
from harness import DATA, run

import deconfounder as dc

NEVER = 99


def walks(rng, units, periods):
    return rng.normal(size=(units, periods)) + rng.normal(0, 0.5, (units, periods)).cumsum(axis=1)


def long(outcomes, starts):
    unit, time = np.indices(outcomes.shape).reshape(2, -1)
    on = time >= np.asarray(starts)[unit]
    return pd.DataFrame({"unit": unit, "time": time, "y": outcomes.ravel(), "on": on})


def ten_times_the_size(rng):
    size = np.r_[10, np.exp(0.3 * rng.normal(size=19))]
    sales = 100 * size[:, None] * (1 + 0.02 * rng.normal(size=(20, 20)))
    return long(sales, [16] + [NEVER] * 19), {}


def three_donors(rng):
    return long(walks(rng, 4, 15), [11] + [NEVER] * 3), {}


def one_unit_reaches_the_end(rng):
    return long(walks(rng, 50, 11), [6] + [7] * 13 + [8] * 7 + [NEVER] * 29), {}


def set_by_state(rng):
    states = np.repeat(np.arange(24), rng.integers(3, 15, 24))
    outcomes = walks(rng, len(states), 10) + 0.7 * walks(rng, 24, 10)[states]
    data = long(outcomes, np.array([5, 5, 6, 7, 7, 7] + [NEVER] * 18)[states])
    return data.assign(state=states[data["unit"]]), {"cluster": "state"}


def covariate_shifts(rng):
    data = long(walks(rng, 30, 12), [8] * 5 + [NEVER] * 25)
    price = rng.normal(size=len(data)) + 20 * data["on"]
    return data.assign(price=price, y=data["y"] + price), {"covariates": ["price"]}


def baseline_covariate(rng):
    size = rng.normal(size=60) + (np.arange(60) < 15)
    data = long(walks(rng, 60, 8) + np.outer(size, np.arange(8)), [5] * 15 + [NEVER] * 45)
    return data.assign(size=size[data["unit"]]), {"covariates": ["size"]}


def all_are_treated(rng):
    return long(walks(rng, 25, 20), rng.integers(3, 20, 25)), {}


def gaps_and_reversals(rng):
    data = long(walks(rng, 40, 15), np.r_[rng.integers(1, 12, 20), [NEVER] * 20])
    data["on"] &= data["time"] < rng.integers(8, 20, 40)[data["unit"]]
    return data[rng.random(len(data)) > 0.15], {}


def unequal_weights(rng):
    data = long(walks(rng, 50, 12), [8] * 12 + [NEVER] * 38)
    return data.assign(people=rng.lognormal(size=50)[data["unit"]]), {"weights": "people"}


def selected_on_factors(rng):
    data = dc.simulate.panel(60, n_treated=10, seed=int(rng.integers(2**31))).data
    data = data.set_axis(["unit", "time", "y", "on"], axis=1)
    return data.assign(y=data["y"] - 2 * data["on"]), {}


def many_selected_on_factors(rng):
    data = dc.simulate.panel(1000, 12, n_treated=200, after=4, seed=int(rng.integers(2**31))).data
    data = data.set_axis(["unit", "time", "y", "on"], axis=1)
    return data.assign(y=data["y"] - 2 * data["on"]), {}


def staggered_on_factors(rng):
    seed = int(rng.integers(2**31))
    data = dc.simulate.panel(500, 10, n_treated=200, after=5, staggered=True, seed=seed).data
    data = data.set_axis(["unit", "time", "y", "on"], axis=1)
    return data.assign(y=data["y"] - 2 * data["on"]), {}


def real_counties(rng):
    data = pd.read_csv(DATA / "staggered/mpdta.csv").query("treat == 0")
    data = data.assign(
        unit=data["countyreal"], time=data["year"], y=data["lemp"], state=data["countyreal"] // 1000
    )
    starts = dict(
        zip(rng.permutation(data["state"].unique()), [2005, 2006, 2006, 2007], strict=False)
    )
    return data.assign(on=data["year"] >= data["state"].map(starts)), {"cluster": "state"}


def real_wages(rng):
    wages = pd.read_csv(DATA / "cps/CPS.csv", sep=";").pivot(
        index="state", columns="year", values="log_wage"
    )
    data = long(rng.permutation(wages.to_numpy()), np.r_[rng.integers(25, 38, 15), [NEVER] * 35])
    return data[rng.random(len(data)) > 0.1], {}


SETTINGS = {
    "a unit ten times its donors' size": ten_times_the_size,
    "three donors": three_donors,
    "an event time that one unit reaches": one_unit_reaches_the_end,
    "6 of 24 states, measured by county": set_by_state,
    "a covariate that shifts among the treated": covariate_shifts,
    "trends that differ by a baseline covariate": baseline_covariate,
    "no unit is never treated": all_are_treated,
    "gaps and reversals": gaps_and_reversals,
    "unequal weights": unequal_weights,
    "10 of 60 selected on hidden factors": selected_on_factors,
    "200 of 1,000 selected so, with 8 earlier periods": many_selected_on_factors,
    "200 of 500 selected so, with 5 to 7 earlier periods": staggered_on_factors,
    "real: teen employment in 4 of 16 states, by county": real_counties,
    "real: CPS wages, staggered and with gaps": real_wages,
}


def replicate(setting, seed):
    (data, options), scores = setting(np.random.default_rng(seed)), {}
    for method in ("auto", "did"):
        result = dc.panel(
            data, unit="unit", time="time", outcome="y", treatment="on", method=method, **options
        )
        effect, last = result.effects.iloc[0], result.by_event_time.iloc[-1]
        scores |= {
            f"{method} %": effect["low"] <= 0 <= effect["high"],
            f"{method} last time %": last["low"] <= 0 <= last["high"],
            f"{method} drift found %": result.pre_trend["p"].iloc[0] < 0.05,
        }
    return scores


if __name__ == "__main__":
    run(replicate, SETTINGS, 200)
