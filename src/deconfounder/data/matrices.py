"""Whole tables of numbers, as factor models take them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from deconfounder.data.columns import LARGEST_VALUE, numbers, require_finite, require_variation
from deconfounder.data.missing import Missing, as_given
from deconfounder.data.missing_codes import ends, require_known, require_no_codes
from deconfounder.data.names import Name, assign_roles
from deconfounder.data.sources import Source
from deconfounder.data.summaries import require_no_covariance, require_rows_of_units
from deconfounder.data.tables import open_table
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.cells import Counts
from deconfounder.numerics.column_summaries import column_ranges

MOST_CELLS = 200_000_000
_is_screened = ContextVar("is_screened", default=False)
_EMPTYING = "Leave those cells empty, or fit with `missing`, which can also vouch for a column."


@contextmanager
def already_screened() -> Iterator[None]:
    """For an analysis that has looked for codes itself, and knows which values are vouched for.

    Models that are fitted meanwhile look for none, then or in later rows.
    """
    token = _is_screened.set(True)
    try:
        yield
    finally:
        _is_screened.reset(token)


@dataclass(frozen=True, kw_only=True, eq=False)
class Reading:
    """How a model's first rows were read, so that new rows are read alike."""

    columns: tuple[Any, ...] | None  # their names, if the data had any
    ranges: Floats | None = None  # (2, columns), if codes are to be looked for
    missing: Any = None

    def read_new(self, data: Any, width: int) -> Floats:
        values = read_matrix(data, self.columns, width, self.missing)[0]
        if self.ranges is None:
            return values
        names = self.columns or range(width)
        ranges = column_ranges(np.vstack([self.ranges, column_ranges(values)]))
        is_wider = (ranges != self.ranges).any(axis=0)
        found = [
            at for at in Missing.of(self.missing, names).suspects(ranges, names) if is_wider[at]
        ]
        own = [names[at] for at in found]
        require_known(own, values[:, found], self.ranges[:, found], _EMPTYING)
        # Many new rows can show a code that is nearer than that.
        counts = (ends(np.append(values[:, at], self.ranges[:, at])) for at in found)
        require_no_codes(own, counts, lambda *_: _EMPTYING)
        return values


def named_columns(source: Source) -> list[Name]:
    """A file's column with no heading holds the rows' labels, or nothing."""
    return [name for name in source.columns if name != "" or not source.is_file]


def read_matrix(
    data: Any, names: Sequence[Any] | None = None, width: int | None = None, missing: object = None
) -> tuple[Floats, tuple[Any, ...] | None]:
    """Floats with NaN where missing, and the column names if there are any.

    ``names`` picks and orders the columns of a table. A float array is not copied.
    """
    found = None
    if scipy.sparse.issparse(data):
        require_dense_room(*data.shape)
        data = data.toarray()
    if isinstance(data, np.ndarray | list):
        try:
            # The outer call makes a plain array of the np.matrix that `todense` gives.
            values: Floats = np.asarray(np.ma.filled(np.ma.asarray(data, dtype=float), np.nan))
        except (TypeError, ValueError) as error:
            raise InputError(f"The data must be a matrix of numbers: {error}.") from None
        if missing:
            _require_shape(values.shape, width)
            values = read_matrix(pd.DataFrame(values, columns=names), names, width, missing)[0]
    else:
        source = open_table(data, names or ())
        found = tuple(
            assign_roles({"data": list(names or named_columns(source))}, source.columns)["data"]
        )
        if missing:
            source = Missing.of(missing, source.columns).applied(source)
        frame = source.read(found)
        if width is None:
            require_rows_of_units(source, frame)
        values = numbers(frame, found, allow_empty=width is not None)
    _require_shape(values.shape, width)
    if width is None:
        require_no_covariance(values)
    if width is not None and (np.abs(values) >= LARGEST_VALUE).any():
        require_finite(values, names or range(width), allow_empty=True)
    return values, found


def read_first(data: Any, missing: object) -> tuple[Floats, Reading]:
    """The rows that a model is fitted to, which hold no undeclared code."""
    missing = as_given(missing)
    values, columns = read_matrix(data, missing=missing)
    if _is_screened.get():
        return values, Reading(columns=columns)
    names, ranges = columns or range(values.shape[1]), column_ranges(values)
    found = Missing.of(missing, names).suspects(ranges, names)
    require_no_codes([names[at] for at in found], (ends(values[:, at]) for at in found))
    return values, Reading(columns=columns, ranges=ranges, missing=missing)


def read_checked_matrix(data: Any, missing: object) -> Floats:
    """A table or array, for a function that takes ``missing``."""
    if isinstance(data, np.ndarray | list) or scipy.sparse.issparse(data):
        data = pd.DataFrame(read_matrix(data)[0], copy=False)
    source = open_table(data)
    declared = Missing.of(missing, source.columns)
    names = assign_roles({"data": named_columns(source)}, source.columns)["data"]
    frame = declared.applied(source).read(names)
    require_rows_of_units(source, frame)
    values = numbers(frame, names)
    declared.require_declared(values, names)
    require_variation(values, names)
    return values


def require_usable(values: Floats, names: Sequence[Any] | None) -> None:
    """Refuse infinite, empty and constant columns."""
    labels = range(values.shape[1]) if names is None else names
    require_finite(values, labels)
    require_variation(values, labels)


def read_counts(data: Any, names: Sequence[Any] | None, width: int | None = None) -> Counts:
    """Counts, kept sparse. An absent entry is zero, and a stored NaN is missing."""
    matrix = scipy.sparse.csr_array(data, dtype=np.float32, copy=True)
    _require_shape(matrix.shape, width)
    matrix.sum_duplicates()
    missing = None
    if (gaps := np.isnan(matrix.data)).any():
        missing = scipy.sparse.csr_array(
            (gaps.astype(np.float32), matrix.indices.copy(), matrix.indptr.copy()), matrix.shape
        )
        missing.eliminate_zeros()
        matrix.data[gaps] = 0
    if (
        wrong := (matrix.data < 0) | (matrix.data != np.floor(matrix.data)) | np.isinf(matrix.data)
    ).any():
        column = int(matrix.indices[np.argmax(wrong)])
        raise InputError(
            f"Column {names[column] if names else column!r} holds {matrix.data[wrong][0]:g}, but "
            "this model needs counts: whole numbers, 0 or more."
        )
    matrix.eliminate_zeros()
    return Counts(matrix, missing)


def _require_shape(shape: tuple[int, ...], width: int | None) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"The data must have rows and columns, not the shape {shape}.")
    if width is not None and shape[1] != width:
        raise InputError(f"The model was fitted to {width:,} columns, not {shape[1]:,}.")


def require_dense_room(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MOST_CELLS:
        raise InputError(
            f"{n_rows:,} rows of {n_columns:,} columns are over the limit of {MOST_CELLS:,} cells "
            "for a matrix that is held in full. Leave out the rarest columns."
        )
