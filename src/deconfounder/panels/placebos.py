"""Untreated units analysed as if they were treated, by an estimator that has not seen them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.panels.design import Design, any_of, by_group

_ENOUGH_DONORS = 10  # clusters; with fewer, treated units stand in too while they are untreated

# The gaps of some rows, given the cells that count as untreated and as treated.
Predict = Callable[[Ints, Bools, Bools], Floats]


@dataclass(frozen=True, eq=False)
class Placebos:
    """A row for each cluster that stands in for each cohort."""

    gaps: Floats  # (rows, periods): the cluster's mean, NaN where it has none
    like: Ints  # the treated unit whose pattern it took
    cohort: Ints
    unit: Ints  # the cluster's first


def comparison_units(design: Design) -> Ints:
    """The donors and, if they are few, the other units that are untreated while some are not."""
    donors = np.arange(design.n_treated, len(design.units))
    if len(pd.unique(design.clusters[donors])) >= _ENOUGH_DONORS:
        return donors
    return np.flatnonzero(any_of(design.untreated & design.treated.any(axis=0)))


def folds(design: Design, rows: Ints, count: int, most: int, seed: int) -> list[Ints]:
    """Some of the clusters of these rows, dealt into folds."""
    clusters, distinct = pd.factorize(design.clusters[rows])
    fold = np.full(len(distinct), -1)
    chosen = np.arange(len(distinct))
    if len(distinct) > most:
        chosen = np.sort(np.random.default_rng(seed).choice(len(distinct), most, replace=False))
    fold[chosen] = np.arange(len(chosen)) % count
    is_chosen = fold[clusters] >= 0
    rows, fold = rows[is_chosen], fold[clusters[is_chosen]]
    return [rows[fold == at] for at in range(min(count, len(chosen)))]


def pretended(
    design: Design, rows: Ints, patterns: Ints, turns: Ints
) -> tuple[Ints, Ints, Bools, Bools]:
    """Give each row the pattern of the treated unit whose turn it is.

    Returns the rows' positions that then have both kinds of cell, and for those the treated units
    and the cells that count as untreated and as treated.
    """
    like = patterns[
        turns * 7919 % len(patterns)
    ]  # they are in order of spread, so take long strides
    seen = design.untreated[rows]
    untreated, treated = seen & design.untreated[like], seen & design.treated[like]
    usable = np.flatnonzero(any_of(untreated) & any_of(treated))
    return usable, like[usable], untreated[usable], treated[usable]


def run_placebos(
    design: Design, held_out: Iterable[Ints], fit_without: Callable[[Ints], Predict]
) -> Placebos:
    """Each cluster takes the start, gaps and reversals of each cohort's units in rotation."""
    none, turn = np.zeros(0, int), 0
    parts = [(np.zeros((0, design.on.shape[1])), none, none, none)]
    for rows in held_out:
        predict, clusters = fit_without(rows), pd.factorize(design.clusters[rows])[0]
        for at, cohort in enumerate(design.cohorts):
            usable, like, untreated, treated = pretended(design, rows, cohort, turn + clusters)
            if not len(usable):
                continue
            own = rows[usable]
            gaps = np.where(untreated | treated, predict(own, untreated, treated), np.nan)
            groups = pd.factorize(clusters[usable])[0]
            first = np.unique(groups, return_index=True)[1]
            means = group_means(gaps, design.weights[own], groups)
            parts.append((means, like[first], np.full(len(first), at), own[first]))
        turn += clusters.max() + 1
    return Placebos(*map(np.concatenate, zip(*parts, strict=True)))


def group_means(values: Floats, weights: Floats, groups: Ints) -> Floats:
    """Of the values that are not NaN, in groups that are numbered in order of appearance."""
    if groups[-1] == len(groups) - 1:
        return values
    weights = weights * ~np.isnan(values)
    return ratio(by_group(np.nan_to_num(values) * weights, groups), by_group(weights, groups))


def ratio(totals: Floats, counts: Floats, otherwise: float = np.nan) -> Floats:
    shape = np.broadcast_shapes(np.shape(totals), np.shape(counts))
    return np.divide(totals, counts, out=np.full(shape, otherwise, float), where=counts > 0)
