"""The pass over a large table that gives its regressions' errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data.matrices import MOST_CELLS
from deconfounder.data.recipes import Part, Recipe
from deconfounder.data.tables import MOST_READ
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, matrix_power
from deconfounder.numerics.block_regression import BlockRegression, BlockSums
from deconfounder.numerics.influence import Unusual
from deconfounder.numerics.moments import condensed
from deconfounder.numerics.projection import unit_columns
from deconfounder.numerics.regression import Slopes


@dataclass(frozen=True, kw_only=True, eq=False)
class StreamedRegression:
    slopes: Slopes
    # For outcomes with gaps: their residuals in units of their sd, `condensed`.
    residuals: tuple[Floats, Floats]


def scaled_residuals(fits: Sequence[BlockRegression], part: Part) -> Floats:
    """Of outcomes that follow one treatment, in units of their sd and with their gaps."""
    residuals = np.empty((len(part.values), sum(len(fit.outcomes) for fit in fits)))
    for fit in fits:
        own = (part.values[:, fit.outcomes] - fit.fitted(part.values)) / fit.sd
        roots = 1 if part.weights is None else np.sqrt(fit.unit * part.weights)[:, None]
        residuals[:, fit.outcomes - 1] = own * roots
    return residuals


def _sums(
    recipe: Recipe,
    fits: Sequence[BlockRegression],
    places: Sequence[Ints],
    starts: Ints,
    numbered: tuple[int, pd.DataFrame],
) -> tuple[list[BlockSums], Floats, tuple[Floats, Floats]]:
    """Each fit's sums, the cross-products of the rows' scores, and any residuals with gaps."""
    part = recipe.cook(numbered[1])[0]
    found, scores = [], np.zeros((len(part.values), sum(map(len, places))))
    for fit, own in zip(fits, places, strict=True):
        present = ~np.isnan(part.values[:, fit.outcomes[0]])
        rows = part if present.all() else part.take(present)
        numbers = starts[numbered[0]] + rows.rows
        sums, own_scores = fit.sums(rows.values, numbers, rows.weights, rows.clusters)
        found.append(sums)
        scores[np.ix_(present, own) if len(fits) > 1 else ...] = own_scores
    residuals = scores[:0] if recipe.any_outcome is None else scaled_residuals(fits, part)
    products = scores.T @ scores if part.clusters is None else np.zeros(0)
    return found, products, condensed(residuals, np.ones(len(residuals)))


def regress_in_parts(
    each: Callable[[Callable[[Any], Any]], Iterator[Any]],
    recipe: Recipe,
    fits: Sequence[BlockRegression],
    places: Sequence[Ints],
    starts: Ints,
) -> StreamedRegression:
    """``places`` are those of each fit's effects, and ``starts`` the first row of each part."""
    n_clusters = len(recipe.levels.get(recipe.cluster, ()))
    if n_clusters * sum(np.prod(fit.cluster_shape, dtype=float) for fit in fits) > MOST_CELLS:
        raise InputError(
            f"{n_clusters:,} clusters, times the effects and the columns, are over the limit of "
            f"{MOST_CELLS:,} cells. Use larger clusters or fewer columns."
        )
    totals = [np.zeros((n_clusters, *fit.cluster_shape)) for fit in fits]
    blocks: list[list[Any]] = [[] for _ in fits]
    products: Any = 0
    held, size = [], 0
    for found, own_products, residuals in each(partial(_sums, recipe, fits, places, starts)):
        products, size = products + own_products, size + residuals[0].size
        held.append(residuals)
        if size > MOST_READ:
            raise InputError(
                f"The outcomes' gaps are in so many patterns that they need over {MOST_READ:,} "
                "cells. Use a sample of the rows, or fewer outcomes with gaps."
            )
        for total, kept, sums in zip(totals, blocks, found, strict=True):
            total[sums.present] += sums.clusters
            kept.append((sums.rows, sums.unusual))
    slopes, scores = [], []
    for fit, total, kept in zip(fits, totals, blocks, strict=True):
        rows, unusual = zip(*kept, strict=True)
        clusters = fit.by_cluster(total)
        slopes.append(fit.slopes(reduce(add, rows), clusters, Unusual.joined(unusual)))
        scores += [own.scores for own in clusters[:-1]]
    if n_clusters:
        root = np.hstack(scores).T[np.argsort(np.concatenate(places))]
    else:
        lengths = np.sqrt(np.diag(products))
        root = matrix_power(unit_columns(unit_columns(products, lengths).T, lengths), 0.5)
    return StreamedRegression(
        slopes=replace(Slopes.gathered(slopes, places), score_root=root),
        residuals=condensed(*map(np.concatenate, zip(*held, strict=True))),
    )
