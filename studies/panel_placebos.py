"""Placebo treatments of real panels, where the true effect is zero.

One unit is treated, each in turn, or else several are picked with a chance that rises with their
early level, so that they differ from donors. Units that were really treated are left out.
"""

from functools import cache

import numpy as np
import pandas as pd
from harness import DATA, command_line, percentage, replicated, show

import deconfounder as dc

# The file, its unit, time and outcome, and the rows of units that were really treated.
PANELS = {
    "CPS log wage": ("cps/CPS.csv", "state", "year", "log_wage", None),
    "CPS unemployment": ("cps/CPS.csv", "state", "year", "urate", None),
    "Penn log GDP": ("penn/PENN.csv", "country", "year", "log_gdp", None),
    "Proposition 99": (
        "prop99/california_prop99.csv",
        "State",
        "Year",
        "PacksPerCapita",
        "treated > 0",
    ),
    "Basque": ("basque/basque.csv", "regionno", "year", "gdpcap", "regionno in (1, 17)"),
    "Naturalisation": ("staggered/hh2019.csv", "bfs", "year", "nat_rate_ord", "indirect > 0"),
    "CPS hours": ("cps/CPS.csv", "state", "year", "hours", None),
    "Germany": ("germany/germany.csv", "country", "year", "gdp", "country == 'West Germany'"),
    "Turnout": ("turnout/turnout.csv", "abb", "year", "turnout", "policy_edr > 0"),
    "Teen employment": ("staggered/mpdta.csv", "countyreal", "year", "lemp", "treat > 0"),
}
SETTINGS = {
    f"{name}, {size}": (name, size == "several") for name in PANELS for size in ("several", "one")
}
REPLICATES = 100


@cache
def outcomes(name):
    """Units by periods."""
    file, unit, time, outcome, treated = PANELS[name]
    data = pd.read_csv(DATA / file, sep=None, engine="python")
    table = data.pivot(index=unit, columns=time, values=outcome)
    return table.drop(data.query(treated)[unit].unique() if treated else []).to_numpy()


def assignment(values, is_several, seed):
    """The treated units, and the number of treated periods."""
    count, after = len(values), min(10, values.shape[1] // 4 + 1)
    if not is_several:
        return np.random.default_rng(0).permutation(count)[[seed % count]], after
    early = values[:, :5].mean(axis=1)
    chance = 1 / (1 + np.exp(-(early - early.mean()) / early.std()))
    rng = np.random.default_rng(seed)
    return rng.choice(count, min(10, count // 5), replace=False, p=chance / chance.sum()), after


def replicate(setting, seed):
    values = outcomes(setting[0])
    chosen, after = assignment(values, setting[1], seed)
    unit, time = np.indices(values.shape).reshape(2, -1)
    on = np.isin(unit, chosen) & (time >= values.shape[1] - after)
    data = pd.DataFrame({"unit": unit, "time": time, "y": values.ravel(), "on": on})
    scores = {}
    for method in ("did", "sdid", "auto"):
        result = dc.panel(
            data, unit="unit", time="time", outcome="y", treatment="on", method=method
        )
        row = result.effects.iloc[0]
        scores |= {method: row["estimate"], f"{method} %": row["low"] <= 0 <= row["high"]}
    return scores | {"auto drift found %": result.pre_trend["p"].iloc[0] < 0.05}


def with_trop(values, chosen, after, penalties):
    from trop.estimator import TROP_TWFE_average

    on = np.zeros(values.shape)
    on[chosen, -after:] = 1
    scaled = (values - values.mean()) / values.std()
    return values.std() * TROP_TWFE_average(scaled, on, list(chosen), *penalties, after)


@cache
def trop_penalties(name):
    """On units, periods and the nuclear norm: two cycles of search, by 30 other placebos."""
    values = outcomes(name)
    # With hundreds of units, one fit with a nuclear norm takes many seconds.
    norms = (0.05, 0.01, 0.3, np.inf) if len(values) < 200 else (np.inf,)
    grids, best = ((0, 0.3, 1, 2), (0, 0.1, 0.3, 0.6, 1), norms), [0.3, 0.3, norms[0]]

    @cache
    def error(*penalties):
        draws = (assignment(values, True, seed) for seed in range(1000, 1030))
        return sum(with_trop(values, *draw, penalties) ** 2 for draw in draws)

    for at in (1, 2, 0) * 2:
        best[at] = min(grids[at], key=lambda value: error(*best[:at], value, *best[at + 1 :]))
    return best


def replicate_trop(setting, seed):
    values = outcomes(setting[0])
    draw = assignment(values, setting[1], seed)
    return {"trop": with_trop(values, *draw, trop_penalties(setting[0]))}


def count(setting):
    return REPLICATES if setting[1] else min(REPLICATES, len(outcomes(setting[0])))


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--trop", action="store_true", help="run the package trop instead")
    options, rows = parser.parse_args(), {}
    for name, runs in replicated(
        replicate_trop if options.trop else replicate, SETTINGS, count, options
    ):
        scores = pd.DataFrame(runs)
        rows[name] = {"runs": len(scores)} | {
            column if "%" in column else f"{column} RMSE": percentage(values)
            if "%" in column
            else f"{np.sqrt((values**2).mean()):.4g}"
            for column, values in scores.items()
        }
    show("Placebo errors and coverage", pd.DataFrame(rows).T.rename_axis("setting"))
