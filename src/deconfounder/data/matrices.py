"""Whole tables of numbers, as factor models take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from deconfounder.core.arrays import Floats
from deconfounder.core.latent.poisson import Counts
from deconfounder.core.linear.moments import Moments
from deconfounder.errors import InputError

MOST_CELLS = 200_000_000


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
        from deconfounder.data.columns import numbers
        from deconfounder.data.names import assign_roles
        from deconfounder.data.tables import open_table

        source = open_table(data, names or ())
        found = tuple(assign_roles({"data": list(names or source.columns)}, source.columns)["data"])
        values = numbers(source.read(found), found, allow_empty=width is not None)
    _require_shape(values.shape, width)
    if width is not None and np.isinf(values).any():
        from deconfounder.data.columns import require_finite

        require_finite(values, names or range(width), allow_empty=True)
    return values, found


def read_moments_or_matrix(data: Any) -> tuple[Moments | None, Floats, tuple[Any, ...] | None]:
    """As ``read_matrix``, but of a table too large to hold, only its moments."""
    if isinstance(data, np.ndarray | list) or scipy.sparse.issparse(data):
        return None, *read_matrix(data)
    from deconfounder.data.streaming import Recipe, Stream, is_streamed
    from deconfounder.data.tables import open_table

    source = open_table(data)
    if not is_streamed(source, len(names := source.columns)):
        return None, *read_matrix(source)
    stream = Stream(source, Recipe(variables=names))
    if stream.gaps:
        name, count = stream.gaps.most_common(1)[0]
        raise InputError(
            f"Column {name!r} is missing in {count:,} rows. A table that is read in parts must be "
            "complete: leave out those rows, or fit a sample."
        )
    require_usable(stream.rows, names)
    return stream.moments, stream.rows, tuple(names)


def require_usable(values: Floats, names: Sequence[Any] | None) -> None:
    """Refuse infinite, empty and constant columns."""
    from deconfounder.data.columns import require_finite, require_variation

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
