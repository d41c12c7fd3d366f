"""Placebo treatments of real panels, where the true effect is zero.

Units are picked with a chance that rises with their early level, so that they differ from donors.
"""

import numpy as np
import pandas as pd
from harness import DATA, run

import deconfounder as dc

SETTINGS = {
    "CPS log wage, 10 treated": ("cps/CPS.csv", "state", "year", "log_wage", 10, 10),
    "Penn log GDP, 10 treated": ("penn/PENN.csv", "country", "year", "log_gdp", 10, 10),
    "Proposition 99 donors, 1 treated": (
        "prop99/california_prop99.csv",
        "State",
        "Year",
        "PacksPerCapita",
        1,
        12,
    ),
}


def replicate(setting, seed):
    file, unit, time, outcome, n_treated, after = setting
    data = pd.read_csv(DATA / file, sep=";")
    data = data[(data[unit] != "California") | (n_treated > 1)]
    table = data.pivot(index=unit, columns=time, values=outcome)
    early = table.iloc[:, :5].mean(axis=1)
    chance = 1 / (1 + np.exp(-(early - early.mean()) / early.std()))
    chosen = np.random.default_rng(seed).choice(
        table.index, n_treated, replace=False, p=chance / chance.sum()
    )
    data = data.assign(placebo=data[unit].isin(chosen) & (data[time] >= table.columns[-after]))
    scores = {}
    for method in ("sdid", "auto"):
        row = dc.panel(
            data, unit=unit, time=time, outcome=outcome, treatment="placebo", method=method
        ).effects.iloc[0]
        scores |= {
            "DID RMSE": row["naive"] ** 2,
            f"{method} RMSE": row["estimate"] ** 2,
            f"{method} %": row["low"] <= 0 <= row["high"],
        }
    return scores


if __name__ == "__main__":
    run(replicate, SETTINGS, 80)
