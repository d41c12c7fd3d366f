"""Open a frame or a file, and read only the columns that an analysis uses."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.core.cluster import is_dask
from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.wording import listed

PART_CELLS = 1 << 22
MOST_READ = 2_000_000_000


@dataclass(frozen=True, kw_only=True)
class Source:
    columns: list[Name]
    # Reads the columns at the first positions; those at the second are labels, kept as typed.
    reader: Callable[[list[int], list[int]], pd.DataFrame]
    # The same in pieces, each a function that reads a frame, or a Dask task. A list of them can
    # be sent to other machines.
    parts: Callable[[list[int], list[int]], Iterable[Any]] | None = None
    n_rows: float = 0  # roughly, where there are parts
    is_file: bool = False

    def positions(self, names: Iterable[Name]) -> list[int]:
        position = {name: at for at, name in enumerate(self.columns)}
        return [position[name] for name in names]

    def read(self, names: Sequence[Name], labels: Collection[Name] = ()) -> pd.DataFrame:
        names = list(dict.fromkeys(names))
        if self.n_rows * len(names) > MOST_READ:
            raise InputError(
                f"About {self.n_rows:,.0f} rows of {len(names):,} columns are over the limit of "
                f"{MOST_READ:,} cells for an analysis that holds its table. Use a sample of the "
                "rows."
            )
        frame = with_names(self.reader(self.positions(names), self.positions(labels)), names)
        if not len(frame):
            raise InputError("The table has no rows.")
        if self.is_file:
            _require_no_totals(frame)
        return frame


def with_names(frame: pd.DataFrame, names: Sequence[Name]) -> pd.DataFrame:
    return frame.set_axis(pd.Index(names, dtype=object, tupleize_cols=False), axis=1)


def _require_no_totals(frame: pd.DataFrame) -> None:
    """A spreadsheet's row of totals would pass for one huge observation."""
    totals = []
    for at in np.flatnonzero([dtype.kind in "iuf" for dtype in frame.dtypes]):
        values = frame.iloc[:, at].to_numpy(float, na_value=np.nan)
        if not np.isfinite(values[-1]):
            continue
        others, last = np.nan_to_num(values[:-1], posinf=0, neginf=0), values[-1]
        # The total may be of more digits than the cells show. Only an outlier gets that doubt.
        is_outlier = abs(last) > 2 * np.abs(others).max(initial=0)
        if abs(others.sum() - last) > (0.01 * is_outlier + 1e-6) * abs(last) + 0.1 * len(
            others
        ) ** 0.5 * bool(last % 1):
            return
        is_exact = abs(others.sum() - last) <= 1e-6 * abs(last)
        # A few small numbers can add up by chance.
        if np.count_nonzero(others) > (2 if is_exact and last % 1 else 5) and (
            is_exact or is_outlier
        ):
            totals.append(frame.columns[at])
    refuse_totals(totals)


def refuse_totals(names: Sequence[Name]) -> None:
    if names:
        raise InputError(
            f"The last row of the table holds the totals of {listed(names, 3)}. Remove that row."
        )


def of_frame(frame: pd.DataFrame, is_file: bool = False) -> Source:
    return Source(
        columns=list(frame.columns), reader=lambda at, _: frame.iloc[:, at], is_file=is_file
    )


def _of_dask(frame: Any) -> Source:
    if not hasattr(frame, "columns"):
        import dask.dataframe

        frame = dask.dataframe.from_dask_array(frame)
    return Source(
        columns=list(frame.columns),
        reader=lambda at, _: frame.iloc[:, at].compute(),
        parts=lambda at, _: list(frame.iloc[:, at].to_delayed()),
        n_rows=len(frame),
    )


def open_table(data: Any, wanted: Sequence[Name] = ()) -> Source:
    """The ``wanted`` names say which line of a file is its header."""
    if isinstance(data, str | os.PathLike):
        from deconfounder.data.files.formats import open_file

        return open_file(Path(data).expanduser(), [n for n in wanted if isinstance(n, Hashable)])
    if isinstance(data, Source):
        return data
    if isinstance(data, pd.DataFrame):
        return of_frame(data)
    if is_dask(data) and hasattr(data, "to_delayed"):
        return _of_dask(data)
    import narwhals as nw

    try:
        frame = nw.from_native(data).lazy()
    except TypeError:
        raise InputError(
            "`data` must be a pandas, polars or Dask frame, an Arrow table or the path of a file, "
            f"not a {type(data).__name__}."
        ) from None
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Each column needs its own name. {error}") from None
    names = frame.collect_schema().names()
    return Source(
        columns=list(names),
        reader=lambda at, _: frame.select(nw.nth(*at)).collect().to_pandas(),
    )
