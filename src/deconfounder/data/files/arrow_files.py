"""Parquet and Feather files, and folders of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from deconfounder.data.files.opening import reading
from deconfounder.data.sources import Source, arrow_frame
from deconfounder.errors import InputError

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".feather": "ipc", ".arrow": "ipc"}


def _read(path: Path, piece: Any, schema: pa.Schema, names: list[str]) -> pd.DataFrame:
    with reading(path):
        return arrow_frame(piece.to_table(schema, columns=names))


def _schema(dataset: Any, names: list[str], path: Path) -> pa.Schema:
    """Of these columns, in types that hold every file's: one may have met only whole numbers."""
    own = [file.physical_schema for file in dataset.get_fragments()]
    schemas = [
        pa.schema([field for field in schema if field.name in names], schema.metadata)
        for schema in (dataset.schema, *own)
    ]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files in '{path}' do not hold one table: {error}.") from None


def open_arrow(path: Path) -> Source:
    """A folder with no suffix is of Parquet files."""
    kind = FORMATS.get(path.suffix.lower(), "parquet")
    dataset = pyarrow.dataset.dataset(path.resolve(), format=kind, partitioning="hive")
    if not dataset.files:
        raise InputError(f"The folder '{path}' is empty.")
    names = dataset.schema.names

    def reader(positions: list[int], _: list[int]) -> pd.DataFrame:
        chosen = [names[at] for at in positions]
        with reading(path):
            schema = _schema(dataset, chosen, path)
            whole = pyarrow.dataset.FileSystemDataset(
                list(dataset.get_fragments()), schema, dataset.format, dataset.filesystem
            )
            return arrow_frame(whole.to_table(columns=chosen))

    def parts(positions: list[int], _: list[int]) -> list[Callable[[], pd.DataFrame]]:
        chosen = [names[at] for at in positions]
        pieces = [group for file in dataset.get_fragments() for group in file.split_by_row_group()]
        schema = _schema(dataset, chosen, path)
        return [partial(_read, path, piece, schema, chosen) for piece in pieces]

    return Source(
        columns=names,
        reader=reader,
        parts=parts if kind == "parquet" else None,
        n_rows=dataset.count_rows(),
        is_file=True,
    )
