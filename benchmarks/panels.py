"""Staggered panels, from the long table to the whole result, against diff-diff.

Its Callaway and Sant'Anna estimator runs in an environment of its own, on the same file. Times are
of the processor, the best of five, without reading the file.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from timing import beside, isolated, program, record, with_peak

import deconfounder as dc

PEER = """
import sys, time, numpy as np, pandas as pd
from diff_diff import CallawaySantAnna
data, times = pd.DataFrame(dict(np.load(sys.argv[1]))), []
roles = dict(outcome="outcome", unit="unit", time="period", first_treat="first")
for _ in range(5):
    start = time.process_time()
    fit = CallawaySantAnna().fit(data, **roles)
    times.append(time.process_time() - start)
print(min(times), fit.overall_att)
"""


def staggered(units, periods, n_treated, after):
    world = dc.simulate.panel(units, periods, n_treated=n_treated, after=after, staggered=True)
    data = world.data.assign(unit=np.repeat(np.arange(units), periods))
    starts = data["period"].where(data["treatment"] == 1).groupby(data["unit"]).transform("min")
    return data.assign(first=starts.fillna(0).astype(int)), world.roles


def ours(data, roles, method):
    times = []
    for _ in range(5):
        start = time.process_time()
        result = dc.panel(data, **roles, method=method)
        times.append(time.process_time() - start)
    return min(times), result.effects["estimate"].iloc[0]


if __name__ == "__main__":
    python = isolated("diff-diff", "python", "-c", PEER)
    for units in (3000, 100_000):
        data, roles = staggered(units, 10, 2 * units // 5, 5)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := Path(folder) / "panel.npz", **data)
            theirs, effect = map(float, program(*python, file)[1].split())
        for method in ("did", "auto"):
            _, peak, (seconds, estimate) = with_peak(lambda: ours(data, roles, method))  # noqa: B023
            aim = 2 if (units, method) == (100_000, "did") else ""
            accuracy = f"effect of 2: {estimate:.2f}; theirs {effect:.2f}; {peak:.2f} GB"
            beside(
                f"`panel`, `{method}`, {units:,} x 10", seconds, "diff-diff", theirs, aim, accuracy
            )
    data, roles = staggered(40, 730, 4, 100)
    _, peak, (seconds, _) = with_peak(lambda: ours(data, roles, "auto"))
    record("waiting", "`panel`, 40 units by 730 days, in Python", seconds, "", "", "", peak)
