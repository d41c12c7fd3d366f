"""Open a frame or a file, and read only the columns that an analysis uses."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.cluster import is_dask
from deconfounder.wording import listed

PART_CELLS = 1 << 22
MOST_READ = 2_000_000_000
# How many rows at the foot of a table may sum it up.
_FOOT = 5
# Totals that do not stand out count if an ordinary row would match them less often than this.
_UNLIKELY = 1e-5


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
    """The first and last rows of some columns, and what the others come to. Parts add in order."""

    names: Sequence[Name]
    ends: Floats  # the first row, and then the last few
    count: int
    total: Floats
    largest: Floats
    nonzero: Ints

    @classmethod
    def of(cls, names: Sequence[Name], values: Floats) -> "Tally":
        foot = max(len(values) - _FOOT, 1)
        body = np.where(np.isfinite(values[1:foot]), values[1:foot], 0.0)
        return cls(
            names=names,
            ends=np.vstack([values[:1], values[foot:]]),
            count=len(body),
            total=body.sum(axis=0),
            largest=np.maximum(body.max(axis=0, initial=0), -body.min(axis=0, initial=0)),
            nonzero=np.count_nonzero(body, axis=0),
        )

    def __add__(self, later: "Tally") -> "Tally":
        seam = Tally.of(self.names, np.vstack([self.ends, later.ends]))
        return Tally(
            names=self.names,
            ends=seam.ends,
            count=self.count + seam.count + later.count,
            total=self.total + seam.total + later.total,
            largest=np.max([self.largest, seam.largest, later.largest], axis=0),
            nonzero=self.nonzero + seam.nonzero + later.nonzero,
        )

    def compared(self, row: int, summed: slice) -> tuple[list[Name], Floats] | None:
        """None unless this one of ``ends`` is the total of the body and the ``summed`` ends.

        Otherwise the columns that plainly show it, and each one's chance of so close a match.
        """
        own = np.where(np.isfinite(self.ends[summed]), self.ends[summed], 0.0)
        at = np.flatnonzero(np.isfinite(self.ends[row]))
        value = self.ends[row, at]
        size, gap = np.abs(value), np.abs((self.total + own.sum(axis=0))[at] - value)
        largest = np.maximum(self.largest, np.abs(own).max(axis=0, initial=0))[at]
        nonzero = (self.nonzero + np.count_nonzero(own, axis=0))[at]
        is_outlier, is_fraction = size > 2 * largest, size % 1 > 0
        # The total may be of more digits than the cells show. Only an outlier gets that doubt.
        slack = (0.01 * is_outlier + 1e-6) * size + 0.1 * (
            self.count + len(own)
        ) ** 0.5 * is_fraction
        # Or it may be of fewer.
        unit = np.select([size == size.round(d) for d in range(7)], 0.1 ** np.arange(7), 1e-7)
        if (gap > np.maximum(slack, unit / 2)).any():
            return None
        # A few small numbers can add up by chance, as can many of both signs.
        fewest = np.where((gap <= 1e-6 * size) & is_fraction, 2, 5)
        is_plain = is_outlier & (gap <= slack) & (nonzero > fewest)
        is_telling = (gap <= unit / 2) & (size > 0) & (nonzero > 2)
        chance = np.where(is_telling, unit / np.maximum(largest * nonzero**0.5, unit), 1.0)
        return [self.names[each] for each in at[is_plain]], chance


def _tallies(frame: pd.DataFrame) -> Iterator[Tally]:
    """Ever more columns at a time, since the first one nearly always settles the matter."""
    places, width = np.flatnonzero([dtype.kind in "iuf" for dtype in frame.dtypes]), 1
    while len(places):
        block, places = frame.iloc[:, places[:width]], places[width:]
        yield Tally.of(list(block.columns), block.to_numpy(float, na_value=np.nan))
        width = min(4 * width, 1 + PART_CELLS // len(frame))


def require_no_totals(tallies: Iterable[Tally]) -> None:
    """A spreadsheet's row of totals would pass for one huge observation.

    It may come first, or at the foot among means and the like.
    """
    # By the row among the ends and the end of those that it sums: columns, and a log chance.
    found: dict[tuple[int, int], tuple[list[Name], float]] | None = None
    for tally in tallies:
        count = len(tally.ends)
        if found is None:
            pairs = [(row, stop) for row in range(count - 1, 0, -1) for stop in range(row, 0, -1)]
            found = {pair: ([], 0.0) for pair in [*pairs, (0, count)]}
        found = {
            (row, stop): (names + match[0], log_chance + np.log(match[1]).sum())
            for (row, stop), (names, log_chance) in found.items()
            if (match := tally.compared(row, slice(int(row == 0), stop)))
        }
        if not found:
            return
    for (row, _), (names, log_chance) in (found or {}).items():
        if names or log_chance < np.log(_UNLIKELY):
            below, shown = count - 1 - row, listed(names, 3) if names else "its columns"
            place = (
                "The first row"
                if not row
                else "The last row"
                if not below
                else f"Row {below + 1} from the end"
            )
            raise InputError(
                f"{place} of the table holds the totals of {shown}. Remove that row, and "
                "any other that sums up the rest."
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
