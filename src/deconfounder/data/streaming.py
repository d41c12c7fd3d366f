"""Tables too large to hold, read a part at a time.

What is kept is their means and cross-products, and a sample of rows that is moved to have exactly
those. An analysis that depends on cross-products runs on that sample as on any other table.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.core.arrays import Floats, Ints
from deconfounder.core.cluster import each_part, is_dask, is_distributed
from deconfounder.core.linear.moments import BlockRegression, Moments
from deconfounder.core.linear.regression import Slopes
from deconfounder.data import columns
from deconfounder.data.covariates import MOST_EXPANDED, Covariates, Encoder, Request
from deconfounder.data.matrices import MOST_CELLS
from deconfounder.data.names import Name
from deconfounder.data.tables import PART_CELLS, Source, Tally, require_no_totals, with_names
from deconfounder.errors import InputError
from deconfounder.wording import counted

MOST_HELD = 100_000_000  # cells
NO_WEIGHT = "a weight above zero"


def is_streamed(source: Source, width: int) -> bool:
    """A cluster is given all but the smallest tables."""
    most = PART_CELLS if is_distributed() else MOST_HELD
    return source.parts is not None and source.n_rows * width > most


@dataclass(frozen=True, kw_only=True, eq=False)
class _Part:
    values: Floats  # of the complete rows: the roles' columns, then the covariates
    weights: Floats | None
    clusters: Ints | None
    covariates: Covariates
    raw: Floats  # the roles' columns, in every row

    def take(self, rows: Any) -> "_Part":
        weights, clusters = (None if v is None else v[rows] for v in (self.weights, self.clusters))
        bare = replace(self.covariates, dense=self.covariates.dense[:0].copy())
        return _Part(
            values=self.values[rows],
            weights=weights,
            clusters=clusters,
            covariates=bare,
            raw=self.raw[:0].copy(),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """How any part becomes numbers. It is small, and is sent with each task."""

    variables: list[Name]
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

    def cook(self, frame: pd.DataFrame) -> tuple[_Part, Counter[Name]]:
        """The complete rows, and how many lack each column."""
        frame = with_names(frame, self.names)
        found = {name: levels.get_indexer(frame[name]) for name, levels in self.levels.items()}
        if self.treated is not None:
            frame = frame.copy(deep=False)
            frame[self.variables[0]] = np.append(self.treated, np.nan)[found[self.variables[0]]]
        values = columns.numbers(frame, self.variables, allow_empty=True)
        known = {n: (found[n], self.levels[n].tolist()) for n in self.categories}
        encoder = Encoder(frame, self.request, known)
        gaps = dict(zip(self.variables, np.isnan(values).T, strict=True)) | encoder.missing()
        weights = None if self.weights is None else columns.weights(frame[self.weights], True)
        if weights is not None:
            gaps[NO_WEIGHT] = ~(weights > 0)
        rows = np.flatnonzero(~np.any(list(gaps.values()), axis=0))
        clusters = None if self.cluster is None else found[self.cluster][rows]
        if clusters is not None:
            columns.require_labelled(clusters, self.cluster)
        covariates = encoder.encode(rows)
        part = _Part(
            values=np.hstack(
                [values if len(rows) == len(values) else values[rows], covariates.dense]
            ),
            weights=None if weights is None else weights[rows],
            clusters=clusters,
            covariates=covariates,
            raw=values,
        )
        return part, Counter({name: int(gap.sum()) for name, gap in gaps.items()})


def _whole(numbered: tuple[int, pd.DataFrame]) -> pd.DataFrame:
    return numbered[1]


def _distinct(numbered: tuple[int, pd.DataFrame]) -> list[Any]:
    return [np.asarray(column.dropna().unique()) for _, column in numbered[1].items()]


@dataclass(frozen=True, kw_only=True, eq=False)
class _Survey:
    """What the pass that adds up learns from one part."""

    moments: Moments
    sample: _Part
    gaps: Counter[Name]
    n_read: int
    kinds: list[float]  # up to three values of the first variable
    clusters: Ints  # those that have a complete row
    tally: Tally | None


def _survey(
    recipe: Recipe, share: float, seed: int, is_file: bool, numbered: tuple[int, pd.DataFrame]
) -> _Survey:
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
    start, has_end = int(recipe.treated is not None), is_file and len(part.raw)
    return _Survey(
        moments=Moments.of(part.values, part.weights),
        sample=part.take(rows),
        gaps=gaps,
        n_read=len(numbered[1]),
        kinds=kinds,
        clusters=np.zeros(0, dtype=int) if part.clusters is None else np.unique(part.clusters),
        tally=Tally.of(recipe.variables[start:], part.raw[:, start:]) if has_end else None,
    )


def _like(part: pd.Series, levels: pd.Index) -> pd.Series:
    """The levels as a column, which is categorical if the part is, in any order that it gives."""
    column = pd.Series(levels, name=part.name)
    if not isinstance(part.dtype, pd.CategoricalDtype):
        return column
    return column.astype(part.dtype if levels.isin(part.cat.categories).all() else "category")


def _robust(recipe: Recipe, fit: BlockRegression, numbered: tuple[int, pd.DataFrame]) -> Any:
    part = recipe.cook(numbered[1])[0]
    if part.clusters is None or not len(part.clusters):
        return None, fit.sums(part.values, part.weights, None)
    present, clusters = np.unique(part.clusters, return_inverse=True)
    return present, fit.sums(part.values, part.weights, clusters)


class Stream:
    """One pass finds any categories, one adds up, and ``slopes`` takes one more."""

    def __init__(
        self, source: Source, recipe: Recipe, treated: object = NotImplemented, seed: int = 0
    ):
        """``treated`` is given, if only as None, where the first variable is a treatment."""
        self.source = source
        recipe, self.contrast = self._with_levels(recipe, treated)
        self.recipe = recipe
        width = len(recipe.variables) + sum(
            len(recipe.levels.get(name, [name])) for name in recipe.request.names
        )
        share = max(PART_CELLS / width, 20 * width) / source.n_rows
        self.gaps, self.n_read, samples, kinds = Counter[Name](), 0, list[_Part](), set()
        tally: Tally | None = None
        is_seen = np.zeros(len(recipe.levels.get(recipe.cluster, ())), dtype=bool)
        for survey in self._each(partial(_survey, recipe, share, seed, source.is_file)):
            self.moments: Moments = self.moments + survey.moments if samples else survey.moments
            self.gaps, self.n_read = self.gaps + survey.gaps, self.n_read + survey.n_read
            samples.append(survey.sample)
            kinds.update(survey.kinds)
            is_seen[survey.clusters] = True
            if survey.tally:
                tally = tally + survey.tally if tally else survey.tally
        self.kinds, self.covariates, self.seed = sorted(kinds), samples[0].covariates, seed
        self.n_clusters = int(is_seen.sum())
        require_no_totals([tally] if tally else [])
        self._rows = np.vstack([sample.values for sample in samples])
        self.weights, self.clusters = (
            None
            if getattr(samples[0], name) is None
            else np.concatenate([getattr(s, name) for s in samples])
            for name in ("weights", "clusters")
        )

    def _parts(self, names: Sequence[Name], labels: Sequence[Name]) -> Any:
        assert self.source.parts
        return self.source.parts(self.source.positions(names), self.source.positions(labels))

    def _each(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        return each_part(function, self._parts(self.recipe.names, self.recipe.labels))

    def _first_values(self, names: list[Name]) -> dict[Name, pd.Series]:
        """Each column, from the first part in which it has a value."""
        found: dict[Name, pd.Series] = {}
        for part in self._parts(names, []):
            frame = with_names(
                next(each_part(_whole, [part] if is_dask(part) else iter([part]))), names
            )
            found = {name: frame[name] for name in names if frame[name].notna().any()} | found
            if len(found) == len(names):
                return found
        raise InputError(f"Column {next(n for n in names if n not in found)!r} has no values.")

    def _with_levels(self, recipe: Recipe, treated: object) -> tuple[Recipe, str]:
        """Also the contrast of a treatment that has labels."""
        first, request, treatment = (
            self._first_values(recipe.names),
            recipe.request,
            recipe.variables[0],
        )
        text = [name for name in request.names if columns.is_categorical(first[name])]
        categories = tuple(dict.fromkeys([*text, *request.forced]))
        is_coded = treated is not NotImplemented and (
            treated is not None or first[treatment].dtype.kind not in "biuf"
        )
        others = [recipe.cluster] * (recipe.cluster is not None) + [treatment] * is_coded
        if not (names := list(dict.fromkeys([*categories, *others]))):
            return recipe, ""
        labels = (*text, *(name for name in others if name not in request.names))
        levels: dict[Name, pd.Index] = {}
        for found in each_part(_distinct, self._parts(names, labels)):
            for name, values in zip(names, map(pd.Index, found), strict=True):
                if len(values):
                    levels[name] = levels.get(name, values).union(values).sort_values()
                if name in categories and len(levels.get(name, ())) > MOST_EXPANDED:
                    raise InputError(
                        f"Covariate {name!r} has over {MOST_EXPANDED} levels, the limit for a "
                        "table that is too large to hold."
                    )
        coded, contrast = None, ""
        if is_coded:
            column = _like(first[treatment], levels[treatment])
            coded, contrast = columns.treatment_values(column, treated)
        recipe = replace(recipe, levels=levels, labels=labels, categories=categories, treated=coded)
        return recipe, contrast

    @cached_property
    def rows(self) -> Floats:
        if len(self._rows) < self._rows.shape[1] + 3:
            raise InputError(
                f"Only {counted(self.moments.count, 'row')} of {self.n_read:,} are complete."
            )
        return self.moments.matched(self._rows, self.weights, np.random.default_rng(self.seed))

    @property
    def prevalence(self) -> float | None:
        """The share at the higher value, if the first variable has two."""
        if len(self.kinds) != 2:
            return None
        return float((self.moments.mean[0] - self.kinds[0]) / (self.kinds[1] - self.kinds[0]))

    def slopes(self, regressors: Sequence[Name], outcomes: Sequence[Name]) -> Slopes:
        """As the whole table would give them."""
        variables, cluster = self.recipe.variables, self.recipe.cluster
        places = (
            np.array([variables.index(name) for name in role]) for role in (regressors, outcomes)
        )
        fit = BlockRegression(
            self.moments, np.arange(len(variables), len(self.moments.mean)), *places
        )
        if cluster is None:
            return fit.slopes(
                np.sum([sums for _, sums in self._each(partial(_robust, self.recipe, fit))], axis=0)
            )
        shape = (
            len(self.recipe.levels[cluster]),
            len(regressors),
            len(fit.design) + 2 + len(outcomes),
        )
        if np.prod(shape, dtype=float) > MOST_CELLS:
            raise InputError(
                f"{shape[0]:,} clusters, times the effects and the columns, are over the limit of "
                f"{MOST_CELLS:,} cells. Use larger clusters or fewer columns."
            )
        total = np.zeros(shape)
        for present, sums in self._each(partial(_robust, self.recipe, fit)):
            if present is not None:
                total[present] += sums
        return fit.slopes(total)
