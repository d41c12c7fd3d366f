"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from deconfounder.errors import InputError

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike, inputs: Iterable[Path] = ()) -> Path:
    """The file that a write would replace, following any link."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise InputError(f"Cannot write '{path}': it is a folder.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write '{path}': there is no folder '{target.parent}'.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write '{path}': it is not an ordinary file.")
    for file in inputs:
        if target.exists() and file.exists() and target.samefile(file):
            raise InputError(f"'{path}' is an input, and will not be overwritten.")
        if file in target.parents:
            raise InputError(f"Cannot write '{path}': the folder '{file}' is an input.")
    if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
        raise InputError(f"Cannot write '{path}': permission denied.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream that takes the file's place only once all of it is on disk."""
    target = require_writable(path)
    temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror or error}.") from error
    finally:
        temporary.unlink(missing_ok=True)
