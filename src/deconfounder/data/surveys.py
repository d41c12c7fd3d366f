"""The pass over a large table that adds up its moments, and keeps a sample."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data.names import Name
from deconfounder.data.recipes import Part, Recipe
from deconfounder.data.tables import Tally
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, squared_norms, zero_filled
from deconfounder.numerics.column_summaries import column_ranges
from deconfounder.numerics.moments import Moments


@dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """What the pass that adds up learns from one part."""

    moments: Moments  # with zero in any gaps
    own_moments: dict[int, Moments]  # of each outcome with gaps, and the design, in its rows
    spreads: Floats  # each variable's count, mean and sum of squares, without weights
    ranges: Floats  # of the variables, and then the other columns of numbers
    measured: list[Name]  # those others
    squared_weights: float
    sample: Part
    gaps: Counter[Name]
    n_read: int
    kinds: list[float]  # up to three values of the first variable
    clusters: Ints  # those that have a complete row
    tally: Tally | None


def with_design(recipe: Recipe, width: int, regressors: Any, outcomes: Any) -> Ints:
    """The columns of a regression: covariates, then regressors, then outcomes."""
    return np.concatenate([np.arange(len(recipe.variables), width), regressors, outcomes]).astype(
        int
    )


def survey_part(
    recipe: Recipe, share: float, seed: int, numbered: tuple[int, pd.DataFrame]
) -> Survey:
    try:
        part, gaps = recipe.cook(numbered[1])
    except InputError as error:
        raise InputError(f"In part {numbered[0] + 1:,} of the table: {error}") from None
    count, width = part.values.shape
    size = min(max(round(share * count), 2 * width + 50), count)
    rows = np.random.default_rng([seed, numbered[0]]).choice(count, size, replace=False)
    first = part.values[:, 0]
    kinds: list[float] = []
    if count:
        low, high = first.min(), first.max()
        kinds = [low, high, *first[(first > low) & (first < high)][:1]]
    # A treatment's labels have no total.
    start = int(recipe.treated is not None)
    variables = part.values[:, : len(recipe.variables)]
    empty, own_moments = np.isnan(variables), {}
    for at in np.flatnonzero(empty.any(axis=0)).tolist():
        seen = ~empty[:, at]
        own = part.values[np.ix_(seen, with_design(recipe, width, [0], [at]))]
        own_moments[at] = Moments.of(own, None if part.weights is None else part.weights[seen])
    counts = count - empty.sum(axis=0)
    means = zero_filled(variables).sum(axis=0) / np.maximum(counts, 1)
    numbers = [variables, *(column[:, None] for column in part.measured.values())]
    return Survey(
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
        kinds=kinds,
        clusters=np.zeros(0, dtype=int) if part.clusters is None else np.unique(part.clusters),
        tally=Tally.of(recipe.variables[start:], part.raw[:, start:]) if len(part.raw) else None,
    )
