"""A table that is open, from which only the columns that an analysis uses are read."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deconfounder.data.names import Name
from deconfounder.data.totals import Tally, require_no_totals
from deconfounder.errors import InputError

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


def _tallies(frame: pd.DataFrame) -> Iterator[Tally]:
    """Ever more columns at a time, since the first one nearly always settles the matter."""
    places, width = np.flatnonzero([dtype.kind in "iuf" for dtype in frame.dtypes]), 1
    while len(places):
        block, places = frame.iloc[:, places[:width]], places[width:]
        yield Tally.of(list(block.columns), block.to_numpy(float, na_value=np.nan))
        width = min(4 * width, 1 + PART_CELLS // len(frame))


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
    coded = {field.name for field in table.schema if pa.types.is_dictionary(field.type)}
    for name in (chosen | coded).intersection(frame.columns):
        column = frame[name]
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if name in chosen and not is_categorical:
            frame[name] = column.astype("category")
        elif name not in chosen and is_categorical:
            frame[name] = column.cat.as_unordered()
    return frame
