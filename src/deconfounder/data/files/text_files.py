"""Tables in text, with fields between delimiters or white space."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deconfounder.data.files.headers import HEAD_ROWS, header_score
from deconfounder.data.files.opening import COMPRESSED, open_bytes, reading
from deconfounder.data.files.spelling import MISSING, decimal_mark, retype, retyped
from deconfounder.data.names import Name
from deconfounder.data.sources import PART_CELLS, Source
from deconfounder.errors import InputError

# A few lines of thousands of fields show a file's layout, and each takes long to look through.
_WIDE_LINE, _MOST_WIDE_LINES = 50_000, 5


def read_spaced(
    path: Path, skip: int = 0, rows: int | None = None, separator: str = r"\s+"
) -> pd.DataFrame:
    """The text of fields that runs of spaces or tabs separate, where none can be empty."""
    options = {"header": None, "dtype": "string[pyarrow]", "na_filter": False}
    with reading(path), open_bytes(path) as stream:
        cells = pd.read_csv(stream, sep=separator, skiprows=skip, nrows=rows, **options)
    cells = cells[(cells != "").any(axis=1)]
    if (short := (cells.iloc[:, -1] == "").to_numpy(bool)).any():
        raise InputError(
            f"Data row {short.argmax() + 1:,} of '{path}' has fewer fields than the first, which "
            f"has {cells.shape[1]}. Write NA for a missing value."
        )
    return cells.reset_index(drop=True)


def of_text(cells: pd.DataFrame) -> Source:
    def reader(positions: list[int], labels: list[int]) -> pd.DataFrame:
        return pd.DataFrame({at: retype(cells.iloc[:, at], at in labels) for at in positions})

    return Source(columns=list(cells.columns), reader=reader, is_file=True)


@dataclass(frozen=True, kw_only=True)
class Layout:
    path: Path
    skip: int  # lines, up to and including the header
    delimiter: str
    names: list[str]
    decimal: str | None
    codes: frozenset[int]  # columns such as 01001, which are labels though nothing else says so
    line_length: int
    keeps_text: bool = False  # even NA and nan, which are the names of genes

    @cached_property
    def _lines(self) -> tuple[int, bool]:
        """How many the file has, and whether any has a quotation mark."""
        count, has_quotes = 0, False
        with reading(self.path), open_bytes(self.path) as stream:
            for chunk in iter(partial(stream.read, 1 << 20), b""):
                count += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10))
                has_quotes |= b'"' in chunk
        return count, has_quotes

    @property
    def n_lines(self) -> int:
        return self._lines[0]

    def _call(self, read: Callable[..., Any], stream: Any, types: dict[int, Any], size: int) -> Any:
        ragged: list[Any] = []

        def skip_blank(line: Any) -> str:
            if not line.text.strip(f' \t"{self.delimiter}'):
                return "skip"
            ragged.append(line)
            return "error"

        try:
            return read(
                stream,
                pyarrow.csv.ReadOptions(
                    skip_rows=self.skip,
                    column_names=[str(at) for at in range(len(self.names))],
                    block_size=min(max(size, 500 * self.line_length), 1 << 30),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    invalid_row_handler=skip_blank,
                    newlines_in_values=self._lines[1],  # which takes twice as long
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(map(str, types)),
                    column_types={str(at): kind for at, kind in types.items() if kind},
                    null_values=sorted(MISSING),
                    strings_can_be_null=not self.keeps_text,
                    quoted_strings_can_be_null=False,
                    decimal_point="." if self.decimal in (".", None) else ",",
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            raise InputError(
                f"The line {ragged[0].text[:60]!r} of '{self.path}' has {ragged[0].actual_columns} "
                f"fields where {len(self.names)} are expected. Remove it if it is not data, and "
                f"put any value that holds {self.delimiter!r} in quotation marks."
            ) from None

    def _table(self, types: dict[int, Any]) -> pa.Table:
        with reading(self.path), open_bytes(self.path) as stream:
            table = self._call(pyarrow.csv.read_csv, stream, types, 1 << 22)
            if table.schema.types.count(pa.binary()) > list(types.values()).count(pa.binary()):
                raise UnicodeDecodeError("utf-8", b"", 0, 1, "")
        return table

    def _types(self, positions: list[int], labels: list[int]) -> dict[int, Any]:
        return {at: pa.string() if at in labels or at in self.codes else None for at in positions}

    def _frame(self, table: Any, labels: list[int]) -> pd.DataFrame:
        frame = table.to_pandas().set_axis(list(map(int, table.schema.names)), axis=1)
        return retyped(frame, self.names, labels, self.decimal, keeps_quoted=True)

    def _require_own_lines(self, n_rows: int) -> None:
        """A quotation mark that is never closed makes one value of all the rows after it."""
        n_lines, has_quotes = self._lines
        if not has_quotes or n_lines <= self.skip + n_rows:
            return
        field, gap = f"[^\\n{self.delimiter}]*", f"[{self.delimiter}]"
        row = f"\\n(?:{field}{gap}){{{min(max(len(self.names) - 1, 1), 999)}}}"
        with reading(self.path), open_bytes(self.path) as stream:
            types = dict.fromkeys(range(len(self.names)), pa.binary())
            for batch in self._call(pyarrow.csv.open_csv, stream, types, 1 << 22):
                for name, column in zip(self.names, batch.columns, strict=True):
                    if len(found := column.filter(pc.match_substring_regex(column, row))):
                        raise InputError(
                            f"In '{self.path}', a value of {name!r} starts with a quotation mark "
                            "and takes in the rows after it: "
                            f"{found[0].as_py()[:40].decode(errors='replace')!r}. Close or remove "
                            "the mark."
                        )

    def read(self, positions: list[int], labels: list[int]) -> pd.DataFrame:
        table = self._table(self._types(positions, labels))
        self._require_own_lines(len(table))
        # A row of bare delimiters is no row. Only the other columns can tell it from a gap.
        if all(_empty(column).any() for column in table.columns) and _blank(table).any():
            others = dict.fromkeys(range(len(self.names)), pa.binary())
            table = table.filter(~_blank(self._table(others)))
        return self._frame(table, labels)

    def read_labelled(self) -> pd.DataFrame:
        """Every column, with the first as text, and any other text as it was typed."""
        types = self._types(list(range(len(self.names))), [0])
        table = replace(self, keeps_text=True)._table(types)
        self._require_own_lines(len(table))
        return table.to_pandas().set_axis(self.names, axis=1)

    def parts(
        self, positions: list[int], labels: list[int]
    ) -> Iterator[Callable[[], pd.DataFrame]]:
        """Read as text and typed part by part, since a later part may hold the first decimal."""
        size = PART_CELLS * self.line_length // len(self.names)
        with reading(self.path), open_bytes(self.path) as stream:
            types, n_rows = dict.fromkeys(positions, pa.string()), 0
            for batch in self._call(pyarrow.csv.open_csv, stream, types, size):
                n_rows += len(batch)
                yield partial(self._frame, batch, [*labels, *self.codes])
        self._require_own_lines(n_rows)


def _empty(column: pa.ChunkedArray) -> Any:
    if column.type in (pa.string(), pa.binary()):
        return pc.fill_null(pc.equal(pc.binary_length(column), 0), True).to_numpy()
    return column.is_null().to_numpy()


def _blank(table: pa.Table) -> Any:
    return np.all([_empty(column) for column in table.columns], axis=0)


def _has_row_names(sample: list[list[str]], delimiter: str) -> bool:
    """R starts each row with a name of its own, and gives those no heading."""
    first = [cells[0] for cells in sample]
    # Between commas, whole numbers may instead be the two halves of a decimal.
    is_split = delimiter == "," and all(
        c.lstrip("-").isdecimal() for c in (*first, *(cells[-1] for cells in sample))
    )
    is_split = is_split and not any("." in cell for cells in sample for cell in cells)
    is_measured = all(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in first)
    return len(set(first)) == len(first) and not is_split and not is_measured


def _records(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """The cells of each record, by the number of the line on which it ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records = {}
    try:
        for record in reader:
            records[reader.line_num] = [" ".join(cell.splitlines()).strip() for cell in record]
    except csv.Error:  # with the wrong delimiter, a wide line is one field of forbidden length
        pass
    return records


def _spaced(path: Path, lines: list[str], layout: Layout, wanted: Sequence[Name]) -> Source | None:
    """PLINK and R separate fields with any white space, and may mix spaces with tabs."""
    words = [[word.strip('"') for word in re.findall(r'"[^"]*"|\S+', line)] for line in lines]
    row = max(range(len(lines)), key=lambda at: header_score(words[at], wanted)[0])
    gain = header_score(words[row], wanted)[0] - header_score(layout.names, wanted)[0]
    is_mixed = layout.delimiter == "\t" and any(
        len(found) == len(layout.names) != line.count("\t") + 1
        for line, found in zip(lines[row:], words[row:], strict=True)
    )
    body = [found for found in words[row + 1 :] if found]
    widths = set(map(len, body))
    names = [""] * (widths == {len(words[row]) + 1} and _has_row_names(body, " ")) + words[row]
    if not (gain > 0 or is_mixed) or widths != {len(names)}:
        return None
    # Only the reader of delimited text can tell a quoted "NA" from a bare one.
    if '"' in lines[row] and all(
        len(r) in (0, len(names)) for r in csv.reader(lines[row + 1 :], delimiter=" ")
    ):
        spaced = replace(layout, skip=row + 1, delimiter=" ", names=names, codes=_codes(body))
        return Source(columns=list(names), reader=spaced.read, is_file=True)
    return of_text(read_spaced(path, row + 1).set_axis(names, axis=1))


def _codes(sample: list[list[str]]) -> frozenset[int]:
    return frozenset(
        at for cells in sample for at, cell in enumerate(cells) if re.fullmatch(r"0\d+", cell)
    )


def head_lines(path: Path) -> list[str]:
    lines: list[str] = []
    # Bytes that are not UTF-8 matter only in the columns that are used.
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", errors="replace") as text:
        for line in islice(text, HEAD_ROWS):
            lines.append(line)
            if sum(len(each) > _WIDE_LINE for each in lines) == _MOST_WIDE_LINES:
                break
    if not "".join(lines).strip():
        raise InputError(f"'{path}' is empty.")
    return lines


def open_text(path: Path, wanted: Sequence[Name]) -> Source:
    lines = head_lines(path)
    head = "".join(lines)
    records = {d: _records(lines, d) for d in ",;\t|" if d in head or d == ","}
    places = sorted((end, at, d) for at, d in enumerate(records) for end in records[d])
    skip, _, delimiter = max(places, key=lambda p: header_score(records[p[2]][p[0]], wanted))
    names = records[delimiter][skip]
    if "\ufffd" in head and header_score(names, wanted)[0] < max(len(wanted), 1):
        raise UnicodeDecodeError("utf-8", b"", 0, 1, "")
    sample = [cells for end, cells in records[delimiter].items() if end > skip and any(cells)]
    if sample and all(len(cells) == len(names) + 1 for cells in sample):
        # Each row ends in a delimiter, or else starts with a label that R gives no heading.
        if not any(cells[-1] for cells in sample):
            names = [*names, ""]
        elif lines[skip].startswith('"') or _has_row_names(sample, delimiter):
            names = ["", *names]
    # Between commas, a value such as "1,2" in another column is more likely a list than a decimal.
    shown = [
        cell
        for cells in sample
        for name, cell in zip(names, cells, strict=False)
        if delimiter != "," or "," not in cell or not wanted or header_score([name], wanted)[0]
    ]
    layout = Layout(
        path=path,
        skip=skip,
        delimiter=delimiter,
        names=names,
        decimal=decimal_mark(shown, delimiter),
        codes=_codes(sample),
        line_length=max(map(len, lines)),
    )
    # A compressed file is taken to be a fifth of its text.
    is_packed = path.suffix.lower() in COMPRESSED
    body = lines[skip:] or lines
    rows = path.stat().st_size * (5 if is_packed else 1) * len(body) // sum(map(len, body))
    return _spaced(path, lines, layout, wanted) or Source(
        columns=list(names), reader=layout.read, parts=layout.parts, n_rows=rows, is_file=True
    )
