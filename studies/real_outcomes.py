"""Effects planted in NHANES's ten biomarkers, with a treatment that follows age or gender, hidden.

Its R² is 0.3, and effects are N(0, 0.5²). Units are the outcomes' sds.
"""

import numpy as np
import pandas as pd
from harness import DATA, against_truth, run

import deconfounder as dc

SETTINGS = {
    f"NHANES, {hidden} hidden, {effects}": {"hidden": hidden, "share": share}
    for hidden in ("age", "gender")
    for effects, share in (("sparse", 0.2), ("dense", 1))
}


def replicate(setting, seed):
    # The method was developed on the seeds below 100.
    rng = np.random.default_rng(1000 + seed)
    table = pd.read_csv(DATA / "nhanes/nhanes.csv")
    table = (table - table.mean()) / table.std()
    treatment = 0.3**0.5 * table[setting["hidden"]] + 0.7**0.5 * rng.normal(size=len(table))
    values = table.iloc[:, 4:].to_numpy()
    size = values.shape[1]
    truth = pd.Series(rng.normal(0, 0.5, size) * (rng.permutation(size) < setting["share"] * size))
    data = pd.DataFrame(values + np.outer(treatment, truth)).assign(t=treatment)
    return against_truth(dc.many_outcomes(data, treatment="t", outcomes=range(size)), truth)


if __name__ == "__main__":
    run(replicate, SETTINGS, 100)
