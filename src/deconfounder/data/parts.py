"""One part of a large table: how it becomes numbers, and what it adds to the totals."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data.covariates import Covariates, Encoder, Request
from deconfounder.data.names import Name
from deconfounder.data.sources import with_names
from deconfounder.data.totals import Tally
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, squared_norms, zero_filled
from deconfounder.numerics.column_summaries import column_ranges
from deconfounder.numerics.moments import Moments

NO_WEIGHT = "a weight above zero"
NumberedPart = tuple[int, pd.DataFrame]


@dataclass(frozen=True, kw_only=True, eq=False)
class Part:
    rows: Ints  # the positions of those that can be used
    values: Floats  # of those rows: the roles' columns, then the covariates
    weights: Floats | None
    clusters: Ints | None
    covariates: Covariates
    raw: Floats  # the roles' columns, in every row
    measured: dict[Name, Floats]  # the other columns of numbers, in the rows that are used

    def take(self, rows: Any) -> "Part":
        weights, clusters = (None if v is None else v[rows] for v in (self.weights, self.clusters))
        bare = replace(self.covariates, dense=self.covariates.dense[:0].copy())
        return Part(
            rows=self.rows[rows],
            values=self.values[rows],
            weights=weights,
            clusters=clusters,
            covariates=bare,
            raw=self.raw[:0].copy(),
            measured={},
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class PartEncoder:
    """How any part becomes numbers. It is small, and is sent with each task."""

    variables: list[Name]
    # If the variables after the first may each have gaps: what a row lacks that has none of them.
    any_outcome: Name = None
    request: Request = field(default_factory=Request)
    weights: Name = None
    cluster: Name = None
    levels: dict[Name, pd.Index] = field(default_factory=dict)  # of the columns of labels
    labels: tuple[Name, ...] = ()  # those that a file must keep as they were typed
    categories: tuple[Name, ...] = ()  # the covariates among them
    treated: Floats | None = None  # the first variable's value at each of its levels

    @property
    def names(self) -> list[Name]:
        extras = [name for name in (self.weights, self.cluster) if name is not None]
        return list(dict.fromkeys([*self.variables, *self.request.names, *extras]))

    @property
    def n_clusters(self) -> int:
        return len(self.levels.get(self.cluster, ()))

    def regression_columns(self, width: int, regressors: Any, outcomes: Any) -> Ints:
        """Covariates, then regressors, then outcomes."""
        return np.array([*range(len(self.variables), width), *regressors, *outcomes], dtype=int)

    def encode(self, frame: pd.DataFrame) -> tuple[Part, Counter[Name]]:
        """The rows that can be used, and how many lack each column."""
        frame = with_names(frame, self.names)
        found = {name: levels.get_indexer(frame[name]) for name, levels in self.levels.items()}
        if self.treated is not None:
            frame = frame.copy(deep=False)
            frame[self.variables[0]] = np.append(self.treated, np.nan)[found[self.variables[0]]]
        values = columns.numbers(frame, self.variables, allow_empty=True)
        known = {n: (found[n], self.levels[n].tolist()) for n in self.categories}
        terms = Encoder(frame, self.request, known)
        empty = np.isnan(values)
        needed = self.variables[: None if self.any_outcome is None else 1]
        gaps = dict(zip(needed, empty.T, strict=False)) | terms.missing()
        weights = None if self.weights is None else columns.weights(frame[self.weights], True)
        if weights is not None:
            gaps[NO_WEIGHT] = ~(weights > 0)
        if self.any_outcome is not None:
            gaps[self.any_outcome] = empty[:, 1:].all(axis=1)
        rows = np.flatnonzero(~np.any(list(gaps.values()), axis=0))
        clusters = None if self.cluster is None else found[self.cluster][rows]
        if clusters is not None:
            columns.require_labelled(clusters, self.cluster)
        covariates = terms.encode(rows)
        measured = terms.measured | ({} if weights is None else {self.weights: weights})
        part = Part(
            rows=rows,
            values=np.hstack(
                [values if len(rows) == len(values) else values[rows], covariates.dense]
            ),
            weights=None if weights is None else weights[rows],
            clusters=clusters,
            covariates=covariates,
            raw=values,
            measured={name: column[rows] for name, column in measured.items()},
        )
        return part, Counter({name: int(gap.sum()) for name, gap in gaps.items()})


@dataclass(frozen=True, kw_only=True, eq=False)
class PartSummary:
    moments: Moments  # with zero in any gaps
    own_moments: dict[int, Moments]  # of each outcome with gaps, and the design, in its rows
    spreads: Floats  # each variable's count, mean and sum of squares, without weights
    ranges: Floats  # of the variables, and then the other columns of numbers
    measured: list[Name]  # those others
    squared_weights: float
    sample: Part
    gaps: Counter[Name]
    n_read: int
    distinct: list[float]  # up to three values of the first variable
    clusters: Ints  # those that have a complete row
    tally: Tally | None


def summarise_part(
    encoder: PartEncoder, share: float, seed: int, numbered: NumberedPart
) -> PartSummary:
    try:
        part, gaps = encoder.encode(numbered[1])
    except InputError as error:
        raise InputError(f"In part {numbered[0] + 1:,} of the table: {error}") from None
    count, width = part.values.shape
    size = min(max(round(share * count), 2 * width + 50), count)
    rows = np.random.default_rng([seed, numbered[0]]).choice(count, size, replace=False)
    first = part.values[:, 0]
    distinct: list[float] = []
    if count:
        low, high = first.min(), first.max()
        distinct = [low, high, *first[(first > low) & (first < high)][:1]]
    # A treatment's labels have no total.
    start = int(encoder.treated is not None)
    variables = part.values[:, : len(encoder.variables)]
    empty, own_moments = np.isnan(variables), {}
    for at in np.flatnonzero(empty.any(axis=0)).tolist():
        seen = ~empty[:, at]
        own = part.values[np.ix_(seen, encoder.regression_columns(width, [0], [at]))]
        own_moments[at] = Moments.of(own, None if part.weights is None else part.weights[seen])
    counts = count - empty.sum(axis=0)
    means = zero_filled(variables).sum(axis=0) / np.maximum(counts, 1)
    numbers = [variables, *(column[:, None] for column in part.measured.values())]
    return PartSummary(
        moments=Moments.of(zero_filled(part.values), part.weights),
        own_moments=own_moments,
        spreads=np.array([counts, means, squared_norms(zero_filled(variables - means).T)]),
        ranges=np.hstack(
            [column_ranges(n) if count else np.full((2, n.shape[1]), np.nan) for n in numbers]
        ),
        measured=list(part.measured),
        squared_weights=count if part.weights is None else float(part.weights @ part.weights),
        sample=part.take(rows),
        gaps=gaps,
        n_read=len(numbered[1]),
        distinct=distinct,
        clusters=np.zeros(0, dtype=int) if part.clusters is None else np.unique(part.clusters),
        tally=Tally.of(encoder.variables[start:], part.raw[:, start:]) if len(part.raw) else None,
    )
