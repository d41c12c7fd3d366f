"""How one part of a large table becomes numbers."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data.covariates import Covariates, Encoder, Request
from deconfounder.data.names import Name
from deconfounder.data.tables import with_names
from deconfounder.numerics.arrays import Floats, Ints

NO_WEIGHT = "a weight above zero"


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
class Recipe:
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

    def cook(self, frame: pd.DataFrame) -> tuple[Part, Counter[Name]]:
        """The rows that can be used, and how many lack each column."""
        frame = with_names(frame, self.names)
        found = {name: levels.get_indexer(frame[name]) for name, levels in self.levels.items()}
        if self.treated is not None:
            frame = frame.copy(deep=False)
            frame[self.variables[0]] = np.append(self.treated, np.nan)[found[self.variables[0]]]
        values = columns.numbers(frame, self.variables, allow_empty=True)
        known = {n: (found[n], self.levels[n].tolist()) for n in self.categories}
        encoder = Encoder(frame, self.request, known)
        empty = np.isnan(values)
        needed = self.variables[: None if self.any_outcome is None else 1]
        gaps = dict(zip(needed, empty.T, strict=False)) | encoder.missing()
        weights = None if self.weights is None else columns.weights(frame[self.weights], True)
        if weights is not None:
            gaps[NO_WEIGHT] = ~(weights > 0)
        if self.any_outcome is not None:
            gaps[self.any_outcome] = empty[:, 1:].all(axis=1)
        rows = np.flatnonzero(~np.any(list(gaps.values()), axis=0))
        clusters = None if self.cluster is None else found[self.cluster][rows]
        if clusters is not None:
            columns.require_labelled(clusters, self.cluster)
        covariates = encoder.encode(rows)
        measured = encoder.measured | ({} if weights is None else {self.weights: weights})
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
