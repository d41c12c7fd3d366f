"""Tables that describe rows, given in place of the rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from deconfounder.data.sources import Source
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats

_STATISTICS = {"mean", "std", "sd", "min", "max", "median", "count", "50%"}
# No summary of a column has more rows than this.
_MOST_STATISTICS = 30
# Nor is part of a matrix of more variables than this looked for.
_MOST_VARIABLES = 1000


def _refuse(what: str) -> InputError:
    return InputError(
        f"The table is {what}, not the rows themselves. Give a row for each unit. For a published "
        "estimate, see `sensitivity_from_estimates`."
    )


def _is_symmetric(values: Floats) -> bool:
    return bool(
        np.allclose(values[0], values[:, 0], atol=0)
        and np.allclose(values, values.T, atol=0)
        and np.ptp(values)
    )


def _is_lower_half(values: Floats) -> bool:
    """Flags of who was treated when are triangular too, but have only one value in that half."""
    if np.nan_to_num(values[0, 1:]).any() or np.nan_to_num(np.triu(values, 1)).any():
        return False
    spread = np.sqrt(np.diag(values))
    correlations = (values / np.outer(spread, spread))[np.tril_indices(len(values), -1)]
    return bool((np.abs(correlations) <= 1).all() and (np.abs(correlations) % 1).any())


def require_no_covariance(values: Floats, fewest: int = 3) -> None:
    """Rows are never square and symmetric, nor one half of such a matrix."""
    if (
        len(values) == values.shape[1] >= fewest
        and (np.diag(values) > 0).all()
        and (_is_symmetric(values) or _is_lower_half(values) or _is_lower_half(values.T))
    ):
        raise _refuse("a correlation or covariance matrix")


def _require_no_block(frame: pd.DataFrame, labels: Iterable[object]) -> None:
    """Part of a covariance matrix shows in the rows that are named after its columns."""
    rows = {label: at for at, label in enumerate(labels) if isinstance(label, str)}
    shared = sorted((rows[name], at) for at, name in enumerate(frame.columns) if name in rows)
    block = frame.iloc[[row for row, _ in shared], [at for _, at in shared]]
    if all(dtype.kind in "iuf" for dtype in block.dtypes):
        require_no_covariance(block.to_numpy(float, na_value=np.nan), 2)


def require_rows_of_units(source: Source, frame: pd.DataFrame) -> None:
    """``frame`` holds some of the source's columns."""
    n_rows, n_columns = len(frame), len(source.columns)
    if n_rows <= _MOST_STATISTICS or n_columns - 1 <= n_rows <= _MOST_VARIABLES:
        # The rows are named in the index, or in a first column that need not be in use.
        for names in (frame.index, source.reader([0], [0]).iloc[:, 0]):
            _require_no_block(frame, names)
            statistics = _STATISTICS.intersection(str(name).lower() for name in names)
            if n_rows <= _MOST_STATISTICS and len(statistics) >= 3:
                raise _refuse("a summary of each column, such as `describe` gives")
    if n_columns - n_rows in (0, 1):
        own = source.reader(list(range(n_columns - n_rows, n_columns)), [])
        if all(dtype.kind in "iuf" for dtype in own.dtypes):
            require_no_covariance(own.to_numpy(float, na_value=np.nan))
