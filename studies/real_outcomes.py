"""Effects planted in real outcomes, with a treatment that follows something real and hidden.

For NHANES's ten biomarkers that is age or gender, with an R² of 0.3 and effects of N(0, 0.5²). For
2,000 genes (500 in `gender`) it is the batch, or where none is recorded the three leading
components; half the samples are treated, and effects are N(0, 1). Units are the outcomes' sds.
"""

import numpy as np
import pandas as pd
from harness import DATA, against_truth, discoveries, expression, run

import deconfounder as dc

SETTINGS = {
    f"NHANES, {hidden} hidden, {effects}": {"hidden": hidden, "share": share}
    for hidden in ("age", "gender")
    for effects, share in (("sparse", 0.2), ("dense", 1))
} | {
    f"{name}, {kind}": {"name": name, **options}
    for kind, options in (
        ("a tenth of genes", {"share": 0.1}),
        ("half of genes raised", {"share": 0.5, "raised": True}),
        ("a tenth of genes, 100 nulls", {"share": 0.1, "nulls": 100}),
        ("no effects", {"share": 0}),
    )
    for name in ("bladder", "gender", "pickrell")
}


def standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def biomarkers(hidden, rng):
    table = standard(pd.read_csv(DATA / "nhanes/nhanes.csv"))
    treatment = 0.3**0.5 * table[hidden] + 0.7**0.5 * rng.normal(size=len(table))
    return table.iloc[:, 4:].to_numpy(), treatment.to_numpy(), 0.5


def genes(name, rng):
    values, batch = expression(name)
    values = standard(values[:, rng.permutation(values.shape[1])[:2000]])
    if batch is None:
        pull = np.linalg.svd(values, full_matrices=False)[0][:, :3] @ rng.normal(size=3)
    else:
        pull = rng.normal(size=batch.max() + 1)[batch]
    pull = 2.5 * standard(pull) + rng.normal(size=len(pull))
    return values, 1.0 * (pull > np.median(pull)), 1.0


def replicate(setting, seed):
    # The method was developed on the seeds below 100.
    rng = np.random.default_rng(1000 + seed)
    is_genes, n_nulls = "name" in setting, setting.get("nulls", 0)
    values, treatment, sd = (
        genes(setting["name"], rng) if is_genes else biomarkers(setting["hidden"], rng)
    )
    size = values.shape[1]
    truth = rng.normal(0, sd, size) * (rng.permutation(size) < setting["share"] * size)
    truth = pd.Series(np.abs(truth) if setting.get("raised") else truth)
    truth[:n_nulls] = 0
    data = pd.DataFrame(values + np.outer(treatment, truth)).assign(t=treatment)
    result = dc.many_outcomes(
        data, treatment="t", outcomes=range(size), null_outcomes=range(n_nulls)
    )
    truth = truth[n_nulls:]
    return against_truth(result, truth) | (discoveries(result, truth) if is_genes else {})


if __name__ == "__main__":
    run(replicate, SETTINGS, 100)
