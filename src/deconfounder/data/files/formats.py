"""Tables in files: text, Excel, Parquet and Stata."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from deconfounder.data.files.headers import HEAD_ROWS, as_asked, header_score
from deconfounder.data.files.opening import reading
from deconfounder.data.files.spelling import MISSING, retyped
from deconfounder.data.files.text_files import open_text
from deconfounder.data.names import Name
from deconfounder.data.tables import Source, of_frame
from deconfounder.errors import InputError

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}


def has_types(path: Path) -> bool:
    """Whether the file says which of its columns are text."""
    return path.suffix.lower() in {*_PARQUET, ".dta"}


def is_text(path: Path) -> bool:
    return not has_types(path) and path.suffix.lower() not in _WORKBOOKS


def open_file(path: Path, wanted: Sequence[Name]) -> Source:
    if not path.exists():
        raise InputError(f"There is no file '{path}'.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"'{path}' is empty.")
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in _WORKBOOKS:
            source = _open_workbook(path, wanted)
        elif suffix in _PARQUET:
            source = _open_parquet(path)
        elif suffix == ".dta":
            source = of_frame(pd.read_stata(path), is_file=True)
        else:
            source = open_text(path, wanted)
    return replace(source, columns=as_asked(source.columns, wanted))


def _read_parquet(path: Path, piece: Any, names: list[str]) -> pd.DataFrame:
    with reading(path):
        table = piece(columns=names)
        frame = table.to_pandas(ignore_metadata=True)
    # Parquet itself keeps only categories of text. pandas notes the others beside the data.
    noted = (table.schema.pandas_metadata or {}).get("columns", [])
    kinds = {column["field_name"]: column["pandas_type"] for column in noted}
    return frame.astype({name: "category" for name in names if kinds.get(name) == "categorical"})


def _open_parquet(path: Path) -> Source:
    """A file, or a folder of them."""
    import pyarrow.dataset

    dataset = pyarrow.dataset.dataset(path.resolve(), format="parquet", partitioning="hive")
    names = dataset.schema.names

    def parts(positions: list[int], _: list[int]) -> list[Callable[[], pd.DataFrame]]:
        groups = [group for file in dataset.get_fragments() for group in file.split_by_row_group()]
        chosen = [names[at] for at in positions]
        return [
            partial(_read_parquet, path, partial(_piece, g, dataset.schema), chosen) for g in groups
        ]

    return Source(
        columns=names,
        reader=lambda at, _: _read_parquet(path, dataset.to_table, [names[a] for a in at]),
        parts=parts,
        n_rows=dataset.count_rows(),
        is_file=True,
    )


def _piece(group: Any, schema: Any, columns: list[str]) -> Any:
    return group.to_table(schema, columns=columns)


def _open_workbook(path: Path, wanted: Sequence[Name]) -> Source:
    options: dict[str, Any] = {"header": None, "dtype": object, "keep_default_na": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The default load_merged_cells")  # pandas's to heed
        sheets = pd.read_excel(path, sheet_name=None, engine="calamine", **options)
    headers = {
        (sheet, row): [" ".join(str(cell).splitlines()).strip() for cell in cells.iloc[row]]
        for sheet, cells in sheets.items()
        for row in range(min(len(cells), HEAD_ROWS))
    }
    if not headers:
        raise InputError(f"'{path}' is empty.")
    sheet, row = max(headers, key=lambda place: header_score(headers[place], wanted))
    if twins := {s for (s, _), cells in headers.items() if cells == headers[sheet, row]} - {sheet}:
        raise InputError(
            f"Sheets {sheet!r} and {twins.pop()!r} of '{path}' have the same columns. "
            "Save the one to use as a file of its own."
        )
    body = sheets[sheet].iloc[row + 1 :]
    body = body[(body != "").any(axis=1)]

    def reader(positions: list[int], labels: list[int]) -> pd.DataFrame:
        columns = {at: body[at].where(~body[at].isin(MISSING)).infer_objects() for at in positions}
        return retyped(pd.DataFrame(columns), headers[sheet, row], labels, None)

    return Source(columns=list(headers[sheet, row]), reader=reader, is_file=True)
