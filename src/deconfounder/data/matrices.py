"""Whole tables of numbers, as factor models take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from deconfounder.core.arrays import Floats
from deconfounder.core.column_summaries import column_ranges
from deconfounder.core.latent.poisson import Counts
from deconfounder.core.linear.moments import Moments
from deconfounder.data.columns import LARGEST_VALUE, numbers, require_finite, require_variation
from deconfounder.data.missing import Missing
from deconfounder.data.missing_codes import ends, require_no_codes, suspects
from deconfounder.data.names import Name, assign_roles
from deconfounder.data.summaries import require_no_covariance, require_rows_of_units
from deconfounder.data.tables import Source, open_table
from deconfounder.errors import InputError

MOST_CELLS = 200_000_000
# Among a frame's ``attrs``, says that an analysis has already looked for codes in it.
SCREENED = "deconfounder.screened"


def _emptying(name: Name, codes: str) -> str:
    return "Leave those cells empty. If it is a real value, give the table as an array."


def _require_no_codes(values: Floats, names: Sequence[Name]) -> None:
    found = suspects(column_ranges(values))
    require_no_codes([names[at] for at in found], (ends(values[:, at]) for at in found), _emptying)


def _named(source: Source) -> list[Name]:
    """A file's column with no heading holds the rows' labels, or nothing."""
    return [name for name in source.columns if name != "" or not source.is_file]


def read_matrix(
    data: Any, names: Sequence[Any] | None = None, width: int | None = None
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
    else:
        source = open_table(data, names or ())
        found = tuple(assign_roles({"data": list(names or _named(source))}, source.columns)["data"])
        frame = source.read(found)
        if width is None:
            require_rows_of_units(source, frame)
        values = numbers(frame, found, allow_empty=width is not None)
        if not frame.attrs.get(SCREENED):
            _require_no_codes(values, found)
    _require_shape(values.shape, width)
    if width is None:
        require_no_covariance(values)
    if width is not None and (np.abs(values) >= LARGEST_VALUE).any():
        require_finite(values, names or range(width), allow_empty=True)
    return values, found


def read_checked_matrix(data: Any, missing: object) -> Floats:
    """A table or array, for a function that takes ``missing``."""
    if isinstance(data, np.ndarray | list) or scipy.sparse.issparse(data):
        data = pd.DataFrame(read_matrix(data)[0], copy=False)
    source = open_table(data)
    declared = Missing.of(missing, source.columns)
    names = assign_roles({"data": _named(source)}, source.columns)["data"]
    frame = declared.applied(source).read(names)
    require_rows_of_units(source, frame)
    values = numbers(frame, names)
    declared.require_declared(values, names)
    require_variation(values, names)
    return values


def read_moments_or_matrix(data: Any) -> tuple[Moments | None, Floats, tuple[Any, ...] | None]:
    """As ``read_matrix``, but of a table too large to hold, only its moments."""
    if isinstance(data, np.ndarray | list) or scipy.sparse.issparse(data):
        return None, *read_matrix(data)
    from deconfounder.data.recipes import Recipe
    from deconfounder.data.streaming import Stream, is_streamed

    source = open_table(data)
    if not is_streamed(source, len(names := _named(source))):
        return None, *read_matrix(source)
    stream = Stream(source, Recipe(variables=names))
    if stream.gaps:
        name, count = stream.gaps.most_common(1)[0]
        raise InputError(
            f"Column {name!r} is missing in {count:,} rows. A table that is read in parts must be "
            "complete: leave out those rows, or fit a sample."
        )
    stream.require_declared(Missing(), _emptying)
    require_usable(stream.rows, names)
    return stream.moments, stream.rows, tuple(names)


def require_usable(values: Floats, names: Sequence[Any] | None) -> None:
    """Refuse infinite, empty and constant columns."""
    labels = range(values.shape[1]) if names is None else names
    require_finite(values, labels)
    require_variation(values, labels)


def read_counts(
    data: Any, names: Sequence[Any] | None = None, width: int | None = None
) -> tuple[Counts, tuple[Any, ...] | None]:
    """Counts, kept sparse. An absent entry is zero, and a stored NaN is missing."""
    found = None
    if not scipy.sparse.issparse(data):
        data, found = read_matrix(data, names, width)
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
            f"Column {found[column] if found else column!r} holds {matrix.data[wrong][0]:g}, but "
            "this model needs counts: whole numbers, 0 or more."
        )
    matrix.eliminate_zeros()
    return Counts(matrix, missing), found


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
