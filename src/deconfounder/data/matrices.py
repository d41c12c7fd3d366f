"""Whole tables of numbers, as factor models take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from deconfounder.core.arrays import Floats
from deconfounder.errors import InputError


def read_matrix(
    data: Any, names: Sequence[Any] | None = None, width: int | None = None
) -> tuple[Floats, tuple[Any, ...] | None]:
    """Floats with NaN where missing, and the column names if there are any.

    ``names`` picks and orders the columns of a table. A float array is not copied.
    """
    found = None
    if scipy.sparse.issparse(data):
        data = data.toarray()
    if isinstance(data, np.ndarray | list):
        try:
            values: Floats = np.ma.filled(np.ma.asarray(data, dtype=float), np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"The data must be a matrix of numbers: {error}.") from None
    else:
        from deconfounder.data.columns import numbers
        from deconfounder.data.names import assign_roles
        from deconfounder.data.tables import open_table

        source = open_table(data, names or ())
        found = tuple(assign_roles({"data": list(names or source.columns)}, source.columns)["data"])
        values = numbers(source.read(found), found, allow_empty=width is not None)
    if values.ndim != 2 or not values.size:
        raise InputError(f"The data must have rows and columns, not the shape {values.shape}.")
    if width is not None and values.shape[1] != width:
        raise InputError(f"The model was fitted to {width:,} columns, not {values.shape[1]:,}.")
    return values, found


def require_usable(values: Floats, names: Sequence[Any] | None) -> None:
    """Refuse infinite, empty and constant columns."""
    from deconfounder.data.columns import require_finite, require_variation

    labels = range(values.shape[1]) if names is None else names
    require_finite(values, labels)
    require_variation(values, labels)
