"""The ratings of MovieLens and Yahoo R3, as they are distributed."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.csv

from deconfounder.data.files.opening import open_bytes, reading
from deconfounder.data.names import Name
from deconfounder.data.sources import Source, of_frame

SYNONYMS = (("user", "userId"), ("item", "movieId"))  # ours and MovieLens's
_MOVIELENS_FILES = {"u.data", "ratings.dat", "ratings.csv"}
# User, item, rating and perhaps a time, with no header: MovieLens 100K, 1M and 10M, and Yahoo R3.
_BARE_LINE = re.compile(rb"\d+(\t|::)\d+\1-?[\d.]+(\1\d+)?\s*")
_MOVIELENS_HEADER = b"userId,movieId,rating,timestamp"


def _open_log(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            found = [n for n in archive.namelist() if PurePosixPath(n).name in _MOVIELENS_FILES]
            if len(found) == 1:
                return archive.open(found[0])
    return open_bytes(path)


def distributed_log(path: Path, names: Sequence[Name]) -> Source | None:
    """The file, if it is laid out as the public data sets are."""
    with reading(path):
        with _open_log(path) as stream:
            first = stream.read(200).partition(b"\n")[0]
        is_header = {str(name).encode() for name in names} <= set(first.split())
        bare = None if is_header else _BARE_LINE.fullmatch(first)
        if not bare and not (first.strip() == _MOVIELENS_HEADER and path.suffix.lower() == ".zip"):
            return None
        separator = bare[1].decode() if bare else ","
        # A delimiter is one character, so "::" leaves an empty column after each.
        used = [f"f{at * len(separator)}" for at in range(3)]
        with _open_log(path) as stream:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(autogenerate_column_names=True, skip_rows=int(not bare)),
                pyarrow.csv.ParseOptions(delimiter=separator[0]),
                pyarrow.csv.ConvertOptions(
                    include_columns=used,
                    column_types=dict.fromkeys(used[:2], pa.dictionary(pa.int32(), pa.string())),
                    strings_can_be_null=True,
                ),
            )
    header = names if bare else _MOVIELENS_HEADER.decode().split(",")[:3]
    return of_frame(table.to_pandas().iloc[:, : len(header)].set_axis(header, axis=1), is_file=True)
