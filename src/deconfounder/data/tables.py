"""Open any kind of frame, or a file."""

import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from deconfounder.data.names import Name
from deconfounder.data.sources import Source, arrow_frame, of_frame
from deconfounder.errors import InputError
from deconfounder.numerics.cluster import is_dask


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
        # The readers of files are slow to import, and a frame needs none.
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
