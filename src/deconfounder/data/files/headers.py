"""Find the row of a file that names its columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from deconfounder.data.files.spelling import MISSING
from deconfounder.data.names import Name, is_pattern

HEAD_ROWS = 40
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def _plain(name: Name) -> str:
    """Without what a reader cannot see or does not heed: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def header_score(cells: Sequence[str], wanted: Sequence[Name]) -> tuple[int, int]:
    """A header holds the names that were asked for; failing that, the most words."""
    present = set(map(_plain, cells))
    matches = sum(
        _plain(name) in present
        or (is_pattern(name) and any(fnmatchcase(cell, str(name)) for cell in cells))
        for name in wanted
    )
    return matches, sum(cell not in MISSING and not _NUMBER.fullmatch(cell) for cell in cells)


def as_asked(names: Sequence[Name], wanted: Sequence[Name]) -> list[Name]:
    """The names, with the user's spelling for the only column that one of theirs can mean."""
    present = set(names)
    absent = {_plain(n): n for n in reversed(wanted) if isinstance(n, str) and n not in present}
    if not absent:
        return list(names)
    plain, exact = list(map(_plain, names)), set(wanted)
    counts = Counter(plain)
    return [
        absent.get(key, name) if counts[key] == 1 and name not in exact else name
        for name, key in zip(names, plain, strict=True)
    ]
