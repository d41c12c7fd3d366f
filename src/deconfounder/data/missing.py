"""The codes that a user declares as missing values."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data.columns import as_number
from deconfounder.data.files.spelling import retype
from deconfounder.data.labels import ValueLabel
from deconfounder.data.missing_codes import ends, require_no_codes, suspects
from deconfounder.data.names import Name, as_names, expand
from deconfounder.data.sources import Source, holds_collections
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.cluster import is_dask
from deconfounder.numerics.column_summaries import column_ranges


def _as_code(given: object) -> float | str:
    if not isinstance(given, str | int | float | np.number) or isinstance(given, bool):
        raise InputError(f"`missing` takes numbers and text, not {given!r}.")
    try:
        return float(given)
    except ValueError:
        return str(given).strip()


def as_given(missing: object) -> Any:
    """The argument as plain lists, which can be saved."""
    if isinstance(missing, Mapping):
        return {name: as_names(codes) for name, codes in missing.items()}
    return as_names(missing)


def _is_code(values: Any, codes: Collection[float | str]) -> Bools:
    """Of distinct values that are not all numbers. Text matches as it is, or as a number."""
    text = pd.Series(values, dtype=object).astype("string").str.strip()
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    behind = [isinstance(value, ValueLabel) and value.code in codes for value in values]
    is_match = text.astype(object).isin(codes) | numbers.isin(codes)
    return is_match.to_numpy() | np.array(behind, dtype=bool)


def _blanked(column: pd.Series, codes: Collection[float | str], is_label: bool) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        return column.cat.set_categories(levels[~_is_code(levels, codes)])
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        numbers = np.array([code for code in codes if isinstance(code, float)])
        if column.dtype.kind == "f" and column.dtype.itemsize == 4:
            numbers = numbers.astype(np.float32)
        return column.mask(found) if (found := np.isin(values, numbers)).any() else column
    if column.dtype.kind not in "OUT" or holds_collections(column):
        return column
    distinct = column.dropna().unique()
    gone = distinct[_is_code(distinct, codes)]
    column = column.mask(column.isin(gone))
    # A word among numbers made text of them all, and they are numbers again without it.
    had_words = any(isinstance(as_number(value), str | ValueLabel) for value in gone)
    if had_words and not is_label and (typed := retype(column, False)).dtype.kind == "f":
        return typed
    return column


def _blank(
    codes: Sequence[Collection[float | str]], are_labels: Sequence[bool], frame: pd.DataFrame
) -> pd.DataFrame:
    columns = [
        _blanked(column, own, is_label) if own else column
        for (_, column), own, is_label in zip(frame.items(), codes, are_labels, strict=True)
    ]
    return pd.concat(columns, axis=1) if any(codes) else frame


def _read_then(change: Callable[[pd.DataFrame], pd.DataFrame], read: Any) -> pd.DataFrame:
    return change(read())


@dataclass(frozen=True, kw_only=True)
class Missing:
    everywhere: tuple[float | str, ...] = ()
    # An empty entry vouches for the column: nothing in it is a code.
    by_column: dict[Name, tuple[float | str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, given: object, columns: Sequence[Name] | None) -> "Missing":
        """From codes, a mapping by column, or the command line's ``column=code``.

        With no ``columns``, only the codes that are for all of them.
        """
        if isinstance(given, Missing):
            return given
        everywhere, pairs = [], list(given.items()) if isinstance(given, Mapping) else []
        for item in [] if isinstance(given, Mapping) else as_names(given):
            if isinstance(item, str) and "=" in item:
                column, _, code = item.rpartition("=")
                pairs.append((column, code.split(",") if code else []))
            else:
                everywhere.append(_as_code(item))
        if columns is None:
            return cls(everywhere=tuple(everywhere))
        by_column: dict[Name, tuple[float | str, ...]] = {}
        for pattern, codes in pairs:
            own = tuple(map(_as_code, as_names(codes)))
            for name in expand([pattern], columns):
                by_column[name] = by_column.get(name, ()) + own
        return cls(everywhere=tuple(everywhere), by_column=by_column)

    def codes(self, name: Name, is_id: bool = False) -> tuple[float | str, ...]:
        is_spared = is_id or self.by_column.get(name) == ()
        return self.by_column.get(name, ()) + (() if is_spared else self.everywhere)

    def applied(self, source: Source, ids: Collection[Name] = ()) -> Source:
        """The source without the codes. Columns of ``ids`` lose only those given for them."""
        if not self.everywhere and not any(self.by_column.values()):
            return source

        def change(at: list[int], labels: list[int]) -> Callable[[pd.DataFrame], pd.DataFrame]:
            codes = [self.codes(source.columns[a], source.columns[a] in ids) for a in at]
            return partial(_blank, codes, [a in labels for a in at])

        def parts(at: list[int], labels: list[int]) -> Any:
            assert source.parts
            own, blank = source.parts(at, labels), change(at, labels)
            if isinstance(own, list) and own and is_dask(own[0]):
                import dask

                return [dask.delayed(blank)(part) for part in own]
            changed = (partial(_read_then, blank, part) for part in own)
            return list(changed) if isinstance(own, list) else changed

        return replace(
            source,
            reader=lambda at, labels: change(at, labels)(source.reader(at, labels)),
            parts=source.parts and parts,
        )

    def suspects(self, ranges: Floats, names: Sequence[Hashable]) -> list[int]:
        return [at for at in suspects(ranges).tolist() if self.by_column.get(names[at]) != ()]

    def require_declared(self, values: Floats, names: Sequence[Name]) -> None:
        """Refuse any code that is left among these (rows, columns)."""
        if values.size:
            found = self.suspects(column_ranges(values), names)
            require_no_codes([names[at] for at in found], (ends(values[:, at]) for at in found))
