"""Open any file, and name it in whatever goes wrong."""

import lzma
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from deconfounder.errors import InputError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
COMPRESSED = {*_CODECS, ".xz", ".zip"}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Each reading library has its own exceptions."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeDecodeError:
        raise InputError(
            f"'{path}' is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror or error}.") from None
    except Exception as error:
        raise InputError(f"Cannot read '{path}' as a table: {str(error)[:300]}") from None


def require_file(path: Path) -> None:
    if not path.exists():
        raise InputError(f"There is no file '{path}'.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"'{path}' is empty.")


def open_bytes(path: Path) -> IO[bytes]:
    """The file's bytes, unpacked as its extension says."""
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return lzma.open(path)
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(members) != 1:
                raise InputError(f"'{path}' holds {len(members)} files. Unpack the one to use.")
            return archive.open(members[0])
    return pa.input_stream(path, _CODECS.get(suffix))
