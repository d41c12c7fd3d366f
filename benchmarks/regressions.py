"""A thousand outcomes with robust (HC2) errors, against statsmodels and pyfixest.

The peers only regress, so that step is timed alone too, from the frame; it has no public name.
"""

import numpy as np
import pyfixest
import statsmodels.api as sm
from timing import beside, best_of

import deconfounder as dc
from deconfounder.confounding.naive import regress_outcomes
from deconfounder.data.study import read_study

ROWS = 10_000
simulation = dc.simulate.many_outcomes(ROWS, n_outcomes=1000, rank=5)
outcomes, covariates = simulation.roles["outcomes"], [f"x{at}" for at in range(20)]
measured = np.random.default_rng(0).normal(size=(20, ROWS))
data = simulation.data.copy().assign(**dict(zip(covariates, measured, strict=True)))
roles = {"treatment": ["treatment"], "outcomes": outcomes}


def ours():
    return regress_outcomes(
        read_study(data, roles, covariates=covariates), "outcomes"
    ).slopes.robust


def with_statsmodels():
    design = sm.add_constant(data[["treatment", *covariates]].to_numpy())
    return [sm.OLS(data[name].to_numpy(), design).fit(cov_type="HC2").bse[1] for name in outcomes]


def with_pyfixest():
    """In batches, as it copies the whole frame for each outcome."""
    errors, right = [], ["treatment", *covariates]
    for start in range(0, len(outcomes), 20):
        left = outcomes[start : start + 20]
        formula = f"{' + '.join(left)} ~ {' + '.join(right)}"
        fits = pyfixest.feols(formula, data[left + right], vcov="HC2").to_list()
        errors += [fit.se()["treatment"] for fit in fits]
    return errors


if __name__ == "__main__":
    seconds, errors = best_of(ours)
    job = f"1,000 robust regressions, {ROWS:,} rows, 20 covariates"
    for name, peer in {"pyfixest": with_pyfixest, "statsmodels": with_statsmodels}.items():
        theirs, found = best_of(peer, 1)
        beside(
            job, seconds, name, theirs, 50, f"errors within {np.abs(found / errors - 1).max():.0e}"
        )
    options = {"treatment": "treatment", "outcomes": outcomes, "covariates": covariates}
    whole, _ = best_of(lambda: dc.many_outcomes(data, **options, errors="robust"), 2)
    beside("The same with the factors and bounds", whole, name, theirs, "", "it only regresses")
