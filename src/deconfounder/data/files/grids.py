"""Files that are mostly numbers, such as a row for each gene, whose header no name can find."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from deconfounder.data.files.arrow_files import FORMATS
from deconfounder.data.files.formats import WORKBOOKS, is_text, open_file, read_sheets
from deconfounder.data.files.headers import HEAD_ROWS
from deconfounder.data.files.opening import reading, require_file
from deconfounder.data.files.spelling import decimal_mark, retype
from deconfounder.data.files.text_files import Layout, head_lines, read_spaced
from deconfounder.data.sources import MOST_READ, with_names
from deconfounder.errors import InputError


def require_room(n_rows: float, n_columns: int) -> None:
    if n_rows * n_columns > MOST_READ:
        raise InputError(
            f"A matrix of {n_rows:,.0f} by {n_columns:,} is over the limit of {MOST_READ:,} cells. "
            "Analyse a part of its outcomes at a time."
        )


def read_grid(path: Path) -> pd.DataFrame:
    """The whole table. In text and workbooks the first column is labels, kept as typed."""
    require_file(path)
    with reading(path):
        if is_text(path):
            return _text(path)
        if path.suffix.lower() in WORKBOOKS:
            return _workbook(path)
        source = open_file(path, ())
        require_room(source.n_rows, len(source.columns))
        if FORMATS.get(path.suffix.lower()) == "parquet" and path.is_file():
            return pd.read_parquet(path)  # which restores the index of a frame that pandas wrote
        return with_names(source.reader(list(range(len(source.columns))), []), source.columns)


def _is_filled(cells: Sequence[object]) -> bool:
    """A spreadsheet pads a title with empty cells to the width of the table."""
    return 2 * sum(cell != "" for cell in cells) > len(cells)


def _fields(line: str, delimiter: str) -> list[str]:
    try:
        return [
            cell.strip()
            for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
    except csv.Error:  # with the wrong delimiter, a wide line is one field of forbidden length
        return []


def _header(lines: list[str], delimiter: str, width: int) -> tuple[int, list[str]] | None:
    """The first line as wide as the data, or one field short of it as R writes it."""
    for at, line in enumerate(lines[:-1]):
        cells = _fields(line, delimiter)
        is_comment = delimiter == " " and line.startswith("#")
        if width - len(cells) in (0, 1) and _is_filled(cells) and not is_comment:
            return at, cells
    return None


def _text(path: Path) -> pd.DataFrame:
    lines = head_lines(path)
    filled = [line for line in lines if line.strip()]
    for delimiter in "\t;,| ":
        sample = [_fields(line, delimiter) for line in filled[-2:]]
        width = len(sample[0])
        if width > 2 and (found := _header(lines, delimiter, width)):
            break
    else:
        raise InputError(
            f"'{path}' is not a matrix. It needs a header line, a first column of labels, and a "
            "row or a column for each sample."
        )
    at, names = found
    if len(names) < width:
        ends_bare = all(line.rstrip("\r\n").endswith(delimiter) for line in filled[at + 1 :])
        names = [*names, ""] if ends_bare and delimiter != " " else ["", *names]
    if delimiter == " ":
        return _typed(read_spaced(path, at + 1).set_axis(names, axis=1), None)
    cells = (cell for line in lines[at + 1 :] for cell in _fields(line, delimiter)[1:50])
    layout = Layout(
        path=path,
        skip=at + 1,
        delimiter=delimiter,
        names=names,
        decimal=decimal_mark(cells, delimiter),
        codes=frozenset(),
        line_length=max(map(len, lines)),
    )
    require_room(layout.n_lines - layout.skip, width)
    return _typed(layout.read_labelled(), layout.decimal)


def _typed(cells: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """With numbers wherever text spells them, and without empty rows and columns."""
    for at in _texts(cells.dtypes):
        cells.isetitem(at, retype(cells.iloc[:, at], False, decimal))
    labels = cells.iloc[:, 0].astype("string").str.strip()
    cells.isetitem(0, labels)
    if (unnamed := (labels == "").to_numpy(bool)).any():
        unnamed = unnamed & cells.iloc[:, 1:].isna().all(axis=1).to_numpy()
        cells = cells[~unnamed].reset_index(drop=True)
    while cells.columns[-1] == "" and cells.iloc[:, -1].isna().all():
        cells = cells.iloc[:, :-1]
    return cells


def _texts(dtypes: Iterable[object]) -> list[int]:
    return [at for at, dtype in enumerate(dtypes) if at and getattr(dtype, "kind", "O") in "OUT"]


def _workbook(path: Path) -> pd.DataFrame:
    sheets = read_sheets(path)
    first, *others = sorted(sheets, key=lambda name: -sheets[name].size)
    if others and 2 * sheets[others[0]].size >= sheets[first].size > 0:
        raise InputError(
            f"Either of the sheets {first!r} and {others[0]!r} of '{path}' could be the matrix. "
            "Save the one to use as a file of its own."
        )
    cells = sheets[first].loc[:, (sheets[first] != "").any()]
    rows = (at for at in range(min(len(cells), HEAD_ROWS)) if _is_filled(cells.iloc[at].tolist()))
    if (at := next(rows, None)) is None:
        raise InputError(f"'{path}' is empty.")
    names = [str(cell).strip() for cell in cells.iloc[at]]
    body = cells.iloc[at + 1 :].reset_index(drop=True).infer_objects()
    return _typed(body.set_axis(names, axis=1), None)
