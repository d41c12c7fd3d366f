"""Synthetic control with every donor as a placebo, against pysyncon with fixed predictor weights.

Ours is the whole analysis from the long table. pysyncon gets the matrices ready made.
"""

from functools import partial

import numpy as np
from pysyncon import Synth
from timing import best_of, row

import deconfounder as dc


def with_pysyncon(table, start, units):
    """The squared misfit before treatment of each of these units, against the donors."""
    misfits, early = [], table.iloc[:start]
    for unit in units:
        donors, synth = early.drop(columns=list({unit, units[0]})), Synth()
        weights, _ = synth.w_optimize(np.eye(start), donors.to_numpy(), early[unit].to_numpy())
        misfits.append(np.mean((early[unit] - donors @ weights) ** 2))
    return np.mean(misfits[1:])


if __name__ == "__main__":
    row("units x periods", "ours, s", "pysyncon, s", "ratio", "placebos' misfit: ours", "theirs")
    for n_units, n_periods, after in [(39, 31, 12), (200, 100, 20)]:
        simulation = dc.simulate.panel(n_units, n_periods, after=after)
        ours, result = best_of(
            partial(dc.panel, simulation.data, **simulation.roles, method="sc"), 5
        )
        table = simulation.data.pivot(index="period", columns="unit", values="outcome")
        # At the larger size, pysyncon is timed on a tenth of the placebos and scaled up.
        donors = list(result.placebos.index[:: 10 if n_units > 100 else 1])
        units = [*table.columns.difference(result.placebos.index), *donors]
        theirs, misfit = best_of(partial(with_pysyncon, table, n_periods - after, units), 1)
        theirs *= n_units / len(units)
        own = (result.placebos.loc[donors, "earlier_misfit"] ** 2).mean()
        row(f"{n_units} x {n_periods}", ours, theirs, theirs / ours, f"{own:.5f}", f"{misfit:.5f}")
