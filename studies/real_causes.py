"""Real causes, a simulated outcome, and one real variable hidden as the confounder.

All are standardised. Effects are N(0, 0.5²), on all causes or on a fifth of them; the hidden
variable has a coefficient of 2 with a random sign; noise is N(0, 1).
"""

import numpy as np
import pandas as pd
from harness import DATA, against_truth, run

import deconfounder as dc

FILES = {
    "NHANES": ("nhanes/nhanes.csv", slice(4, 14)),
    "mouse genes": ("mouse_obesity/micedata.csv", slice(2, 19)),
    "NMES": ("nmes/nmes_data.csv", [1, 8]),
}
SETTINGS = {
    f"{name}, {hidden} hidden, {effects}": (name, hidden, effects)
    for name, hidden in [
        ("NHANES", "age"),
        ("NHANES", "gender"),
        ("mouse genes", "one gene"),
        ("NMES", "LASTAGE"),
    ]
    for effects in ("sparse", "dense")[name == "NMES" :]
}


def replicate(setting, seed):
    name, hidden, effects = setting
    file, columns = FILES[name]
    table, rng = pd.read_csv(DATA / file), np.random.default_rng(seed)
    names = list(table.columns[columns])
    if hidden == "one gene":
        hidden = names.pop(seed % len(names))
    data = table[[*names, hidden]].apply(lambda column: (column - column.mean()) / column.std())
    truth = pd.Series(rng.normal(0, 0.5, len(names)), names)
    if effects == "sparse":
        truth.iloc[rng.permutation(len(names))[round(len(names) / 5) :]] = 0
    data["y"] = (
        data[names] @ truth + rng.choice([-2, 2]) * data[hidden] + rng.normal(size=len(data))
    )
    result = dc.many_causes(data, causes=names, outcome="y")
    return against_truth(result, truth) | {
        "finite bounds %": np.isfinite(result.effects["bound_low"]).mean(),
        "rank": result.rank,
    }


if __name__ == "__main__":
    run(replicate, SETTINGS, 17)
