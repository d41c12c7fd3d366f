"""Tables in files: which reader each takes, and workbooks."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from deconfounder.data.files.arrow_files import FORMATS, open_arrow
from deconfounder.data.files.headers import HEAD_ROWS, as_asked, header_score
from deconfounder.data.files.labelled_files import READSTAT, open_readstat, open_stata
from deconfounder.data.files.opening import reading, require_file
from deconfounder.data.files.spelling import MISSING, retyped
from deconfounder.data.files.text_files import open_text
from deconfounder.data.names import Name
from deconfounder.data.sources import Source
from deconfounder.errors import InputError

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def has_types(path: Path) -> bool:
    """Whether the file says which of its columns are text."""
    return path.suffix.lower() in {*FORMATS, *READSTAT, ".dta"} or path.is_dir()


def is_text(path: Path) -> bool:
    return not has_types(path) and path.suffix.lower() not in WORKBOOKS


def open_file(path: Path, wanted: Sequence[Name]) -> Source:
    require_file(path)
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in WORKBOOKS:
            source = _open_workbook(path, wanted)
        elif suffix in FORMATS or path.is_dir():
            source = open_arrow(path)
        elif suffix == ".dta":
            source = open_stata(path)
        elif suffix in READSTAT:
            source = open_readstat(path)
        else:
            source = open_text(path, wanted)
    return replace(source, columns=as_asked(source.columns, wanted))


def read_sheets(path: Path) -> dict[str, pd.DataFrame]:
    options: dict[str, Any] = {"header": None, "dtype": object, "keep_default_na": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The default load_merged_cells")  # pandas's to heed
        return pd.read_excel(path, sheet_name=None, engine="calamine", **options)


def _open_workbook(path: Path, wanted: Sequence[Name]) -> Source:
    sheets = read_sheets(path)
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
