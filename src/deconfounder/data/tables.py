"""Open a frame or a file, and read only the columns that an analysis uses."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deconfounder.core.arrays import Floats, Ints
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
        for at in np.flatnonzero(frame.dtypes == np.dtype(object)):
            if holds_collections(frame.iloc[:, at]):
                raise InputError(
                    f"Column {names[at]!r} holds lists or other collections. Give one value a cell."
                )
        require_no_totals(_tallies(frame))
        return frame


def holds_collections(column: pd.Series) -> bool:
    is_mixed = pd.api.types.infer_dtype(column).startswith(("mixed", "unknown"))
    return is_mixed and not all(isinstance(value, Hashable) for value in column)


def with_names(frame: pd.DataFrame, names: Sequence[Name]) -> pd.DataFrame:
    return frame.set_axis(pd.Index(names, dtype=object, tupleize_cols=False), axis=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Tally:
    """The last row of some columns, and what the rows above it come to. Parts add up in order."""

    names: Sequence[Name]
    last: Floats
    count: int
    total: Floats
    largest: Floats
    nonzero: Ints

    @classmethod
    def of(cls, names: Sequence[Name], values: Floats) -> "Tally":
        above = np.where(np.isfinite(values[:-1]), values[:-1], 0.0)
        return cls(
            names=names,
            last=values[-1].copy(),
            count=len(above),
            total=above.sum(axis=0),
            largest=np.maximum(above.max(axis=0, initial=0), -above.min(axis=0, initial=0)),
            nonzero=np.count_nonzero(above, axis=0),
        )

    def __add__(self, later: "Tally") -> "Tally":
        seam = Tally.of(self.names, np.array([self.last, later.last]))
        return Tally(
            names=self.names,
            last=later.last,
            count=self.count + seam.count + later.count,
            total=self.total + seam.total + later.total,
            largest=np.max([self.largest, seam.largest, later.largest], axis=0),
            nonzero=self.nonzero + seam.nonzero + later.nonzero,
        )


def _tallies(frame: pd.DataFrame) -> Iterator[Tally]:
    """A column at a time, since the first one nearly always settles the matter."""
    for at in np.flatnonzero([dtype.kind in "iuf" for dtype in frame.dtypes]):
        values = frame.iloc[:, at].to_numpy(float, na_value=np.nan)
        yield Tally.of([frame.columns[at]], values[:, None])


def require_no_totals(tallies: Iterable[Tally]) -> None:
    """A spreadsheet's row of totals would pass for one huge observation."""
    totals = []
    for tally in tallies:
        for at in np.flatnonzero(np.isfinite(tally.last)).tolist():
            size, gap = abs(tally.last[at]), abs(tally.total[at] - tally.last[at])
            # The total may be of more digits than the cells show. Only an outlier gets that doubt.
            is_outlier, is_fraction = size > 2 * tally.largest[at], bool(size % 1)
            if gap > (0.01 * is_outlier + 1e-6) * size + 0.1 * tally.count**0.5 * is_fraction:
                return
            is_exact = gap <= 1e-6 * size
            # A few small numbers can add up by chance.
            by_chance = 2 if is_exact and is_fraction else 5
            if tally.nonzero[at] > by_chance and (is_exact or is_outlier):
                totals.append(tally.names[at])
    if totals:
        raise InputError(
            f"The last row of the table holds the totals of {listed(totals, 3)}. Remove that row."
        )


def of_frame(frame: pd.DataFrame, is_file: bool = False) -> Source:
    return Source(
        columns=list(frame.columns), reader=lambda at, _: frame.iloc[:, at], is_file=is_file
    )


def arrow_frame(table: Any) -> pd.DataFrame:
    """Categories are ordered only if pandas wrote them so: polars orders every Enum."""
    frame = table.to_pandas(ignore_metadata=True)
    noted = (table.schema.pandas_metadata or {}).get("columns", [])
    # Parquet itself keeps only categories of text. pandas notes the others beside the data.
    chosen = {column["field_name"] for column in noted if column["pandas_type"] == "categorical"}
    for name, column in frame.items():
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if name in chosen and not is_categorical:
            frame[name] = column.astype("category")
        elif name not in chosen and is_categorical:
            frame[name] = column.cat.as_unordered()
    return frame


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
    if isinstance(data, pa.Table):
        return Source(columns=data.column_names, reader=lambda at, _: arrow_frame(data.select(at)))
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
        reader=lambda at, _: arrow_frame(frame.select(nw.nth(*at)).collect().to_arrow()),
    )
