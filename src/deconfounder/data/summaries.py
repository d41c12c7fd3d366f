"""Tables that describe rows, given in place of the rows."""

import numpy as np
import pandas as pd

from deconfounder.core.arrays import Floats
from deconfounder.data.tables import Source
from deconfounder.errors import InputError

_STATISTICS = {"mean", "std", "sd", "min", "max", "median", "count", "50%"}
# No summary of a column has more rows than this.
_MOST_STATISTICS = 30


def _refuse(what: str) -> InputError:
    return InputError(
        f"The table is {what}, not the rows themselves. Give a row for each unit. For a published "
        "estimate, see `sensitivity_from_estimates`."
    )


def require_no_covariance(values: Floats) -> None:
    """Rows are never square and symmetric."""
    if (
        len(values) == values.shape[1] > 2
        and np.allclose(values[0], values[:, 0], atol=0)
        and np.allclose(values, values.T, atol=0)
        and (np.diag(values) > 0).all()
        and np.ptp(values)
    ):
        raise _refuse("a correlation or covariance matrix")


def require_rows_of_units(source: Source, frame: pd.DataFrame) -> None:
    """``frame`` holds some of the source's columns."""
    n_rows, n_columns = len(frame), len(source.columns)
    if n_rows <= _MOST_STATISTICS:
        # The statistics are named in the index, or in a first column that need not be in use.
        for names in (frame.index, source.reader([0], [0]).iloc[:, 0]):
            if len(_STATISTICS.intersection(str(name).lower() for name in names)) >= 3:
                raise _refuse("a summary of each column, such as `describe` gives")
    if n_columns - n_rows in (0, 1):
        own = source.reader(list(range(n_columns - n_rows, n_columns)), [])
        if all(dtype.kind in "iuf" for dtype in own.dtypes):
            require_no_covariance(own.to_numpy(float, na_value=np.nan))
