"""Tables too large to hold, read a part at a time.

What is kept is their means and cross-products, and a sample of rows that is moved to have exactly
those. An analysis that depends on cross-products runs on that sample as on any other table.
Outcomes with gaps have cross-products for each pattern of gaps, which are kept beside the sample.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data.covariates import MOST_EXPANDED, as_they_are
from deconfounder.data.labels import near_duplicates
from deconfounder.data.missing import Missing
from deconfounder.data.missing_codes import declaring, ends, joined_ends, require_no_codes
from deconfounder.data.names import Name
from deconfounder.data.products import require_no_products
from deconfounder.data.recipes import Part, Recipe
from deconfounder.data.streamed_regression import (
    StreamedRegression,
    regress_in_parts,
    scaled_residuals,
)
from deconfounder.data.surveys import Survey, survey_part, with_design
from deconfounder.data.tables import PART_CELLS, Source, Tally, require_no_totals, with_names
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, squared_norms, zero_filled
from deconfounder.numerics.block_regression import BlockRegression
from deconfounder.numerics.cluster import each_part, is_dask, is_distributed
from deconfounder.numerics.column_summaries import column_ranges
from deconfounder.numerics.components import (
    COUNTED_COMPONENTS,
    cluster_products,
    count_from,
    leading_axes,
    leading_components,
)
from deconfounder.numerics.moments import Moments
from deconfounder.numerics.projection import unit_columns
from deconfounder.numerics.regression import Slopes
from deconfounder.wording import counted

MOST_HELD = 100_000_000  # cells


def is_streamed(source: Source, width: int) -> bool:
    """A cluster is given all but the smallest tables."""
    most = PART_CELLS if is_distributed() else MOST_HELD
    return source.parts is not None and source.n_rows * width > most


def _whole(numbered: tuple[int, pd.DataFrame]) -> pd.DataFrame:
    return numbered[1]


def _distinct(numbered: tuple[int, pd.DataFrame]) -> list[Any]:
    return [np.asarray(column.dropna().unique()) for _, column in numbered[1].items()]


def _like(part: pd.Series, levels: pd.Index) -> pd.Series:
    """The levels as a column, which is categorical if the part is, in any order that it gives."""
    column = pd.Series(levels, name=part.name)
    if not isinstance(part.dtype, pd.CategoricalDtype):
        return column
    return column.astype(part.dtype if levels.isin(part.cat.categories).all() else "category")


def _ends(recipe: Recipe, names: list[Name], numbered: tuple[int, pd.DataFrame]) -> list[pd.Series]:
    part = recipe.cook(numbered[1])[0]
    numbers = part.measured | dict(zip(recipe.variables, part.values.T, strict=False))
    return [ends(numbers[name]) for name in names]


def _gapped_components(fits: Sequence[BlockRegression], axes: Floats, part: Part) -> Floats:
    return zero_filled(scaled_residuals(fits, part)) @ axes


def _components(mean: Floats, axes: Floats, part: Part) -> Floats:
    return (
        (part.values - mean) @ axes * (1 if part.weights is None else part.weights[:, None] ** 0.5)
    )


def _products(
    recipe: Recipe, components_of: Callable[[Part], Floats], numbered: tuple[int, pd.DataFrame]
) -> tuple[Floats, Any, Floats]:
    """Of some components: their squared lengths, and the products of each two by cluster."""
    part = recipe.cook(numbered[1])[0]
    components = components_of(part)
    lengths, pairs = squared_norms(components.T), np.triu_indices(components.shape[1], 1)
    if part.clusters is None or not len(components):
        return lengths, None, (components.T**2 @ components**2)[pairs]
    present, clusters = np.unique(part.clusters, return_inverse=True)
    return lengths, present, cluster_products(components, clusters)


class Stream:
    """One pass finds any categories, and one adds up. Errors, codes and counts take one each."""

    def __init__(
        self, source: Source, recipe: Recipe, treated: object = NotImplemented, seed: int = 0
    ):
        """``treated`` is given, if only as None, where the first variable is a treatment."""
        self.source, self.notes = source, list[str]()
        recipe, self.contrast = self._with_levels(recipe, treated)
        self.recipe = recipe
        width = len(recipe.variables) + sum(
            len(recipe.levels.get(name, [name])) for name in recipe.request.names
        )
        share = max(PART_CELLS / width, 20 * width) / source.n_rows
        self.gaps, self.n_read, samples, kinds = Counter[Name](), 0, list[Part](), set()
        tally: Tally | None = None
        is_seen = np.zeros(len(recipe.levels.get(recipe.cluster, ())), dtype=bool)
        self._own_moments: dict[int, Moments] = {}
        sizes, spreads, ranges, squared_weights = [0], [], [], 0.0
        for survey in self._each(partial(survey_part, recipe, share, seed)):
            if samples:
                self._add(survey)
            else:
                self.moments: Moments = survey.moments
                self._own_moments = survey.own_moments
            sizes.append(survey.n_read)
            spreads.append(survey.spreads)
            ranges.append(survey.ranges)
            squared_weights += survey.squared_weights
            self.gaps, self.n_read = self.gaps + survey.gaps, self.n_read + survey.n_read
            samples.append(survey.sample)
            kinds.update(survey.kinds)
            is_seen[survey.clusters] = True
            if survey.tally:
                tally = tally + survey.tally if tally else survey.tally
        self.kinds, self.covariates, self.seed = sorted(kinds), samples[0].covariates, seed
        self._starts, self.ranges = np.cumsum(sizes), column_ranges(np.vstack(ranges))
        self._numbers = [*recipe.variables, *survey.measured]
        self.effective_rows = self.moments.weight**2 / (squared_weights or 1)
        counts, means, squares = np.swapaxes(spreads, 0, 1)
        mean = (counts * means).sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        squares = (squares + counts * (means - mean) ** 2).sum(axis=0)
        self.spread = np.sqrt(squares / np.maximum(counts.sum(axis=0) - 1, 1))
        self.n_clusters = int(is_seen.sum())
        require_no_totals([tally] if tally else [])
        self._rows = np.vstack([sample.values for sample in samples])
        self.weights, self.clusters = (
            None
            if getattr(samples[0], name) is None
            else np.concatenate([getattr(s, name) for s in samples])
            for name in ("weights", "clusters")
        )

    def _add(self, survey: Survey) -> None:
        for at in {*self._own_moments, *survey.own_moments}:
            own = with_design(self.recipe, len(self.moments.mean), [0], [at])
            before = self._own_moments.get(at) or self.moments.take(own)
            self._own_moments[at] = before + (
                survey.own_moments.get(at) or survey.moments.take(own)
            )
        self.moments += survey.moments

    def require_declared(
        self, missing: Missing, fix: Callable[[Name, str], str] = declaring
    ) -> None:
        """Refuse any code for a missing value."""
        if names := [self._numbers[at] for at in missing.suspects(self.ranges, self._numbers)]:
            parts = self._each(partial(_ends, self.recipe, names))
            require_no_codes(names, map(joined_ends, zip(*parts, strict=True)), fix)

    def require_no_products(self) -> None:
        """Of the first variable, in the sample as it was read."""
        variables, names = self.recipe.variables, self.covariates.column_names
        require_no_products(self._rows[:, 0], self._rows[:, len(variables) :], variables[0], names)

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
        request, treatment = recipe.request, recipe.variables[0]
        first = self._first_values(list(dict.fromkeys([treatment, *request.names])))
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
        for name in (name for name in names if name not in request.forced):
            otherwise = as_they_are(name) if name in categories else "number them"
            own = levels.setdefault(name, pd.Index([])).tolist()
            self.notes += near_duplicates(name, own, otherwise)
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
        rng = np.random.default_rng(self.seed)
        if not self.has_gaps:
            return self.moments.matched(self._rows, self.weights, rng)
        # Only the design is matched, and the outcomes move with it. `residuals` has the rest.
        design, rows = with_design(self.recipe, len(self.moments.mean), [0], []), self._rows.copy()
        rows[:, design] = self.moments.take(design).matched(rows[:, design], self.weights, rng)
        for fit in self._gapped_fits:
            rows[:, fit.outcomes] += fit.fitted(rows) - fit.fitted(self._rows)
        return rows

    @property
    def has_gaps(self) -> bool:
        return bool(self._own_moments)

    def _fit(self, regressors: Any, outcomes: Any) -> BlockRegression:
        own = with_design(self.recipe, len(self.moments.mean), regressors, outcomes)
        moments = self._own_moments.get(outcomes[0]) or self.moments.take(own)
        return BlockRegression(moments, own, len(regressors), len(outcomes))

    @cached_property
    def _gapped_fits(self) -> list[BlockRegression]:
        """One for each outcome with gaps, and one for the others."""
        whole = [at for at in range(1, len(self.recipe.variables)) if at not in self._own_moments]
        groups = [[at] for at in sorted(self._own_moments)]
        return [self._fit([0], own) for own in (*groups, whole) if own]

    @cached_property
    def _gapped(self) -> StreamedRegression:
        places = [fit.outcomes - 1 for fit in self._gapped_fits]
        return regress_in_parts(self._each, self.recipe, self._gapped_fits, places, self._starts)

    @property
    def residuals(self) -> tuple[Floats, Floats]:
        """Of outcomes with gaps, as few rows and their repeats."""
        return self._gapped.residuals

    @property
    def shows_every_outcome(self) -> bool:
        """Whether each outcome with gaps varies, and has plenty of rows in the sample."""
        if not self.has_gaps:
            return True
        counts = (~np.isnan(self._rows)).sum(axis=0)
        return counts.min() > 2 * self._rows.shape[1] + 10 and all(
            fit.design[-1:].tolist() == [0] and fit.sd.all() for fit in self._gapped_fits
        )

    @property
    def prevalence(self) -> float | None:
        """The share at the higher value, if the first variable has two."""
        if len(self.kinds) != 2:
            return None
        return float((self.moments.mean[0] - self.kinds[0]) / (self.kinds[1] - self.kinds[0]))

    def slopes(self, regressors: Sequence[Name], outcomes: Sequence[Name]) -> Slopes:
        """As the whole table would give them."""
        if self.has_gaps:
            return self._gapped.slopes
        variables = self.recipe.variables
        fit = self._fit(
            *([variables.index(name) for name in own] for own in (regressors, outcomes))
        )
        places = [np.arange(len(regressors) * len(outcomes))]
        complete = replace(self.recipe, any_outcome=None)
        return regress_in_parts(self._each, complete, [fit], places, self._starts).slopes

    def _leading(self, residuals: Floats) -> tuple[Callable[[Part], Floats], int]:
        """What gives any part's scores on the leading components of these, and how many."""
        if self.has_gaps:
            rows, repeats = self.residuals
            axes = leading_axes(zero_filled(rows) * np.sqrt(repeats)[:, None], COUNTED_COMPONENTS)
            return partial(_gapped_components, self._gapped_fits, axes), axes.shape[1]
        components = leading_components(residuals, COUNTED_COMPONENTS)
        if self.weights is not None:
            components = components / np.sqrt(self.weights)[:, None]
        mean, spread = self.moments.mean, self.moments.spread
        solved = np.linalg.lstsq(unit_columns(self.rows - mean, spread), components)[0]
        return partial(_components, mean, unit_columns(solved.T, spread).T), solved.shape[1]

    def effective_count(self, residuals: Floats, df: float) -> float:
        """That of the whole table, given the residuals of some of the variables in ``rows``."""
        components_of, width = self._leading(residuals)
        if width < 2:
            return df
        pairs = np.triu_indices(width, 1)
        lengths, variances = np.zeros(width), np.zeros(len(pairs[0]))
        sums = np.zeros((len(self.recipe.levels.get(self.recipe.cluster, ())), len(variances)))
        for squares, present, products in self._each(
            partial(_products, self.recipe, components_of)
        ):
            lengths += squares
            if present is None:
                variances += products
            else:
                sums[present] += products
        variances += squared_norms(sums.T)
        return count_from(variances / np.outer(lengths, lengths)[pairs], df)
