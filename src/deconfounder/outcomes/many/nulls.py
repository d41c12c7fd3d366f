"""Null outcomes as users have them: a published list, which names genes that a study lacks."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from deconfounder.data.files.formats import is_text, open_file
from deconfounder.data.files.opening import open_bytes, reading, require_file
from deconfounder.data.names import Name, expand, is_pattern, unknown_name
from deconfounder.errors import InputError
from deconfounder.outcomes.many.samples import as_text
from deconfounder.wording import counted, listed, named

_HEADING = re.compile(
    r"(.*[ ._])?(gene|probe|symbol|name|id|x|outcome|null|control)s?(.?id)?", re.I
)
_LIST_FILE = re.compile(r"\.(txt|csv|tsv|xlsx?|grp)(\.gz)?$", re.I)


def as_known(names: Sequence[Name], known: Sequence[Name]) -> list[Name]:
    """With 7157 for "7157" or the reverse, where the outcomes have it so."""
    if not names or set(known).issuperset(n for n in names if isinstance(n, str | int)):
        return list(names)
    by_text = {str(name): name for name in known}
    return [by_text.get(str(name), name) for name in names]


def is_list_file(name: Name) -> bool:
    if isinstance(name, str):
        return bool(_LIST_FILE.search(name)) or os.path.isfile(os.path.expanduser(name))  # noqa: PTH111, PTH113
    return isinstance(name, os.PathLike)


def _listed_in(path: Path, known: set[str]) -> list[Name]:
    """The file's one line, or else its column that holds the most outcomes."""
    require_file(path)
    if is_text(path):
        with reading(path), open_bytes(path) as stream:
            lines = stream.read().decode("utf-8-sig").splitlines()
        rows = [
            [line.strip()] if line.strip() in known else re.split(r"[\t,;]", line)
            for line in lines
            if line.strip() and not line.startswith("#")
        ]
        rows = [[cell.strip().strip('"') for cell in row] for row in rows]
        width = max(map(len, rows), default=0)
        table = (
            rows if len(rows) < 2 else [[r[at] for r in rows if at < len(r)] for at in range(width)]
        )
    else:
        source = open_file(path, ())
        places = list(range(len(source.columns)))
        frame = source.reader(places, places)
        table = [as_text([source.columns[at], *frame.iloc[:, at]]) for at in places]
    names = [
        name for name in max(table, key=lambda c: len(known.intersection(c)), default=[]) if name
    ]
    if not names:
        raise InputError(f"'{path}' names no outcomes.")
    has_heading = len(names) > 1 and names[0] not in known and _HEADING.fullmatch(names[0])
    return list(names[bool(has_heading) :])


def find_nulls(
    given: Sequence[Name], known: Sequence[Name], is_strict: bool
) -> tuple[list[Name], list[str]]:
    """Those of the known outcomes, and a note of the rest.

    If ``is_strict``, only a file's names may be absent.
    """
    if not given:
        return [], []
    present, names = set(known), []
    for item in given:
        if is_list_file(item) and item not in present:
            names += _listed_in(Path(str(item)).expanduser(), set(map(str, known)))
        else:
            names += expand([item], known) if is_strict or is_pattern(item) else [item]
    names = list(dict.fromkeys(as_known(names, known)))
    found, absent = ([n for n in names if (n in present) is wanted] for wanted in (True, False))
    if not found:
        if len(absent) == 1:
            raise unknown_name(absent[0], known, "outcome")
        raise InputError(
            f"None of the {len(absent):,} null outcomes ({listed(absent, 3)}) is among the "
            f"outcomes ({listed(known, 3)}). Give both the same kind of ID."
        )
    note = (
        f"Of {counted(len(names), 'null outcome')}, the data lack {len(absent):,}: {named(absent)}."
    )
    return found, [note] * bool(absent)
