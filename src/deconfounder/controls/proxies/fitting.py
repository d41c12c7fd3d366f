"""From the rows to the effect, at each number of confounders that the proxies can measure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.naive import (
    StandardErrors,
    checked_regression,
    choose_errors,
    independent_residuals,
    labels,
)
from deconfounder.data.arguments import rank_or_auto, whole_number
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.regression import Errors, critical_t
from deconfounder.numerics.two_stage import REFUTED, Proxies, ProxyFit
from deconfounder.wording import named

MOST_PROXIES = 200
_MOST_RANKS_SHOWN = 5
_ROLES = ("treatment", "treatment_proxies", "outcome_proxies")


@dataclass(frozen=True, eq=False)
class ProximalFit:
    effects: pd.DataFrame
    by_rank: pd.DataFrame
    errors: StandardErrors
    instrumented: int  # the rank behind the estimate and its error
    rank: int  # that behind the interval and the checks, which is lower if the proxies show fewer
    at_rank: ProxyFit


def _rank(given: Any, n_instruments: int, n_measures: int) -> int:
    counts = f"{n_instruments:,} treatment and {n_measures:,} outcome proxies"
    if max(n_instruments, n_measures) > MOST_PROXIES:
        raise InputError(
            f"There are {counts}, over the limit of {MOST_PROXIES} each. `control_outcomes` takes "
            "more."
        )
    if (rank := rank_or_auto(given, min(n_instruments, n_measures), counts)) is not None:
        return whole_number("rank", rank, 1)
    if n_instruments < n_measures:
        raise InputError(
            f"There are {counts}, and each outcome proxy needs a treatment proxy. Give more, or "
            f"the number of hidden confounders as `rank` (at most {n_instruments:,})."
        )
    return n_measures


def _columns(study: Study) -> Floats:
    values = np.hstack([study.values[role] for role in _ROLES])
    names = [name for role in _ROLES for name in study.names[role]]
    return independent_residuals(study, study.projection, values, names)


def _proxies(study: Study, columns: Floats) -> Proxies:
    ends = [1, 1 + len(study.names["treatment_proxies"])]
    treatment, instruments, measures = np.split(columns, ends, axis=1)
    outcome = study.projection.residuals(study.values["outcome"])
    return Proxies(outcome, treatment, instruments, measures, study.projection, study.clusters)


def _refitted_without_influential(
    study: Study, fit: ProxyFit, rank: int, errors: Errors
) -> ProxyFit:
    """Rows that carry the second stage have bent the first too, so both are fitted without them."""
    slopes = fit.slopes
    if not slopes.widened[0]:
        return fit
    try:
        rest = study.take(~np.isin(np.arange(study.n_rows), slopes.carriers[0]))
        again = _proxies(rest, _columns(rest)).fit(rank, errors != "classical")
    except InputError:  # the other rows have no estimate of their own
        return fit
    if again is None:
        return fit
    without, se = again.slopes.estimate, again.slopes.chosen("auto")[0]
    widened = se + np.abs(slopes.estimate - without) / critical_t(slopes.df, 0.95)
    return replace(fit, slopes=replace(slopes, without=without, widened=widened))


def fit_proximal(study: Study, given_rank: Any, errors: Errors, level: float) -> ProximalFit:
    instruments, measures = study.names["treatment_proxies"], study.names["outcome_proxies"]
    rank = _rank(given_rank, len(instruments), len(measures))
    index = labels(study.names["treatment"], "treatment")
    columns, outcome = _columns(study), study.values["outcome"]
    naive = checked_regression(
        columns, outcome, study.names["outcome"], study.projection, study.clusters
    )
    proxies = _proxies(study, columns)
    shown = min(max(proxies.shown, 1), rank)
    most = min(len(instruments), len(measures), _MOST_RANKS_SHOWN)
    ranks = sorted({*range(1, most + 1), shown, rank})
    fits = {
        r: _refitted_without_influential(study, fit, r, errors)
        for r in ranks
        if (fit := proxies.fit(r, errors != "classical"))
    }
    if rank not in fits:
        raise InputError(
            f"Given the treatment and covariates, {named(instruments)} cannot predict "
            f"{named(measures)} at all, so they measure no common confounder. Choose other proxies."
        )

    def row(r: int) -> dict[str, float]:
        chosen = choose_errors(study, fits[r].slopes, errors, index)
        low, high = fits[r].interval(chosen.se[0], chosen.df[0], level)
        if fits[r].agreement <= REFUTED or proxies.suffices[r] <= REFUTED:
            low, high = -np.inf, np.inf
        return {
            "estimate": fits[r].slopes.estimate[0],
            "se": chosen.se[0],
            "low": low,
            "high": high,
            "strength": fits[r].strength,
            "p_agree": fits[r].agreement,
            "p_enough": proxies.suffices[r],
        }

    by_rank = pd.DataFrame([row(r) for r in fits], pd.Index(list(fits), name="rank"))
    chosen, found = choose_errors(study, fits[rank].slopes, errors, index), by_rank.loc[rank].copy()
    used = rank
    # Spare outcome proxies look like weak measures of a confounder of which there is no sign.
    if given_rank == "auto" and shown < rank and not fits[rank].is_strong and fits[shown].is_strong:
        used, usual = shown, replace(fits[rank], strength=np.inf)
        low, high = usual.interval(chosen.se[0], chosen.df[0], level)
        found["low"] = min(low, by_rank.loc[used, "low"])
        found["high"] = max(high, by_rank.loc[used, "high"])
    every_column = labels([name for role in _ROLES for name in study.names[role]], "column")
    naive_se = choose_errors(study, naive.slopes, errors, every_column).naive_se[0]
    effect = {"naive": naive.slopes.estimate[0], "naive_se": naive_se, **found[:"high"]}
    return ProximalFit(pd.DataFrame(effect, index), by_rank, chosen, rank, used, fits[used])
