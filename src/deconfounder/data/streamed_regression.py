"""Least squares on a table in parts: solved from its moments, with one more pass for the errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from deconfounder.data.matrices import MOST_CELLS
from deconfounder.data.parts import NumberedPart, Part, PartEncoder
from deconfounder.data.sources import MOST_READ
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, matrix_power, squared_norms
from deconfounder.numerics.influence import RowBlock, Solution
from deconfounder.numerics.moments import Moments, condensed
from deconfounder.numerics.projection import independent_columns, unit_columns
from deconfounder.numerics.regression import Slopes
from deconfounder.numerics.sandwich import ClusterSums, RowSums


class MomentFit:
    """``moments`` are of the ``columns``: covariates, then regressors, then outcomes."""

    def __init__(self, moments: Moments, columns: Ints, n_regressors: int, n_outcomes: int):
        self.unit, root = moments.count / moments.weight, moments.root * np.sqrt(moments.count)
        lengths = np.sqrt(squared_norms(root.T))[:-n_outcomes]
        kept, triangle = independent_columns(root[:, :-n_outcomes], lengths)
        self.design, self.outcomes = columns[kept], columns[-n_outcomes:]
        self.design_mean, self.outcome_mean = moments.mean[kept], moments.mean[-n_outcomes:]
        self.inverse = np.linalg.inv(triangle) / lengths[kept, None]
        self.own = self.inverse[-n_regressors:]
        basis, outcomes = root[:, kept] @ self.inverse, root[:, -n_outcomes:]
        self.scores, df = basis.T @ outcomes, moments.count - len(kept) - 1
        self.solution = Solution(
            estimate=self.own @ self.scores,
            lengths=np.sqrt(squared_norms(self.own)),
            sd=np.sqrt(squared_norms((outcomes - basis @ self.scores).T) / max(df, 1)),
            df=df,
            count=moments.count,
        )
        self.cells_per_cluster = (n_regressors + 1) * (len(kept) + 4 + n_outcomes)

    def fitted(self, rows: Floats) -> Floats:
        slopes = self.inverse @ self.scores
        return self.outcome_mean + (rows[:, self.design] - self.design_mean) @ slopes

    def block(self, part: Part, first_row: int) -> RowBlock:
        weights = None if part.weights is None else part.weights * self.unit
        roots = (np.ones(len(part.rows)) if weights is None else np.sqrt(weights))[:, None]
        basis = (part.values[:, self.design] - self.design_mean) * roots @ self.inverse
        residuals = (part.values[:, self.outcomes] - self.outcome_mean) * roots
        residuals -= basis @ self.scores
        with_intercept = np.hstack([basis, roots / self.solution.count**0.5])
        return RowBlock(
            rows=first_row + part.rows,
            basis=with_intercept,
            influence=basis @ self.own.T,
            leverage=squared_norms(with_intercept),
            residuals=residuals,
            weights=weights,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class StreamedRegression:
    slopes: Slopes
    # For outcomes with gaps: their residuals in units of their sd, `condensed`.
    residuals: tuple[Floats, Floats]


def scaled_residuals(fits: Sequence[MomentFit], part: Part) -> Floats:
    """Of outcomes that follow one treatment, in units of their sd and with their gaps."""
    residuals = np.empty((len(part.values), sum(len(fit.outcomes) for fit in fits)))
    for fit in fits:
        own = (part.values[:, fit.outcomes] - fit.fitted(part.values)) / fit.solution.sd
        roots = 1 if part.weights is None else np.sqrt(fit.unit * part.weights)[:, None]
        residuals[:, fit.outcomes - 1] = own * roots
    return residuals


def _sums(
    encoder: PartEncoder,
    fits: Sequence[MomentFit],
    places: Sequence[Ints],
    starts: Ints,
    numbered: NumberedPart,
) -> tuple[dict[int, tuple[RowSums, Ints, list[ClusterSums]]], Floats, tuple[Floats, Floats]]:
    """Each fit's sums, the cross-products of the rows' scores, and any residuals with gaps."""
    part = encoder.encode(numbered[1])[0]
    found, scores = {}, np.zeros((len(part.values), sum(map(len, places))))
    for at, (fit, own) in enumerate(zip(fits, places, strict=True)):
        if not (present := ~np.isnan(part.values[:, fit.outcomes[0]])).any():
            continue
        rows = part if present.all() else part.take(present)
        block, seen, by_cluster = fit.block(rows, starts[numbered[0]]), rows.rows[:0], []
        if rows.clusters is not None:
            seen, clusters = np.unique(rows.clusters, return_inverse=True)
            by_cluster = ClusterSums.of(block, clusters)
        found[at] = RowSums.of(fit.solution, block), seen, by_cluster
        scores[np.ix_(present, own) if len(fits) > 1 else ...] = block.influence * block.residuals
    residuals = scores[:0] if encoder.any_outcome is None else scaled_residuals(fits, part)
    products = scores.T @ scores if part.clusters is None else np.zeros(0)
    return found, products, condensed(residuals, np.ones(len(residuals)))


def regress_in_parts(
    each: Callable[[Callable[[Any], Any]], Iterator[Any]],
    encoder: PartEncoder,
    fits: Sequence[MomentFit],
    places: Sequence[Ints],
    starts: Ints,
) -> StreamedRegression:
    """``places`` are those of each fit's effects, and ``starts`` the first row of each part."""
    n_clusters = encoder.n_clusters
    if n_clusters * sum(fit.cells_per_cluster for fit in fits) > MOST_CELLS:
        raise InputError(
            f"{n_clusters:,} clusters, times the effects and the columns, are over the limit of "
            f"{MOST_CELLS:,} cells. Use larger clusters or fewer columns."
        )
    rows: dict[int, RowSums] = {}
    clusters: dict[int, list[ClusterSums]] = {}
    products: Any = 0
    held, size = [], 0
    for found, own_products, residuals in each(partial(_sums, encoder, fits, places, starts)):
        products, size = products + own_products, size + residuals[0].size
        held.append(residuals)
        if size > MOST_READ:
            raise InputError(
                f"The outcomes' gaps are in so many patterns that they need over {MOST_READ:,} "
                "cells. Use a sample of the rows, or fewer outcomes with gaps."
            )
        for at, (by_row, seen, by_cluster) in found.items():
            rows[at] = rows[at] + by_row if at in rows else by_row
            clusters[at] = clusters.get(at) or [own.zeros(n_clusters) for own in by_cluster]
            for total, own in zip(clusters[at], by_cluster, strict=True):
                total.add(seen, own)
    slopes = [Slopes.of(fit.solution, rows[at], clusters[at]) for at, fit in enumerate(fits)]
    if n_clusters:
        scores = [own.scores for at in range(len(fits)) for own in clusters[at][:-1]]
        root = np.hstack(scores).T[np.argsort(np.concatenate(places))]
    else:
        lengths = np.sqrt(np.diag(products))
        root = matrix_power(unit_columns(unit_columns(products, lengths).T, lengths), 0.5)
    return StreamedRegression(
        slopes=replace(Slopes.gathered(slopes, places), score_root=root),
        residuals=condensed(*map(np.concatenate, zip(*held, strict=True))),
    )
