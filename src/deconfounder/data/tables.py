"""Open a frame or a file, and read only the columns that an analysis uses."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from deconfounder.data.names import Name
from deconfounder.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Source:
    columns: list[Name]
    # Reads the columns at the first positions; those at the second are labels, kept as typed.
    reader: Callable[[list[int], list[int]], pd.DataFrame]
    is_file: bool = False

    def read(self, names: Sequence[Name], labels: Collection[Name] = ()) -> pd.DataFrame:
        position = {name: at for at, name in enumerate(self.columns)}
        names = list(dict.fromkeys(names))
        frame = self.reader([position[n] for n in names], [position[n] for n in labels])
        if not len(frame):
            raise InputError("The table has no rows.")
        return frame.set_axis(pd.Index(names, dtype=object, tupleize_cols=False), axis=1)


def of_frame(frame: pd.DataFrame, is_file: bool = False) -> Source:
    return Source(
        columns=list(frame.columns), reader=lambda at, _: frame.iloc[:, at], is_file=is_file
    )


def open_table(data: Any, wanted: Sequence[Name] = ()) -> Source:
    """The ``wanted`` names say which line of a file is its header."""
    if isinstance(data, str | os.PathLike):
        from deconfounder.data.files import open_file

        return open_file(Path(data).expanduser(), wanted)
    if isinstance(data, Source):
        return data
    if isinstance(data, pd.DataFrame):
        return of_frame(data)
    import narwhals as nw

    try:
        frame = nw.from_native(data).lazy()
    except TypeError:
        raise InputError(
            "`data` must be a pandas or polars frame, an Arrow table or the path of a file, "
            f"not a {type(data).__name__}."
        ) from None
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Each column needs its own name. {error}") from None
    names = frame.collect_schema().names()
    return Source(
        columns=list(names),
        reader=lambda at, _: frame.select(nw.nth(*at)).collect().to_pandas(),
    )
