"""The files that a name stands for."""

import os
from collections.abc import Iterable
from pathlib import Path

from deconfounder.data.files.arrow_files import FORMATS

# Each file of genotypes, with its files of variants and people.
PLINK_MEMBERS = {".bed": (".bim", ".fam"), ".pgen": (".pvar", ".psam")}


def _holds_a_table(folder: Path) -> bool:
    """A column may be named like a folder of something else, which is then no input."""
    parts = (inner for inner in folder.glob("*") if inner.suffix in FORMATS or "=" in inner.name)
    return folder.suffix.lower() in FORMATS or any(parts)


def files_among(arguments: Iterable[object]) -> tuple[Path, ...]:
    """The files and Parquet folders that some arguments name, with all of any PLINK fileset."""
    # The command line gives a file of names as a list of one.
    arguments = [
        each[0] if isinstance(each, list) and len(each) == 1 else each for each in arguments
    ]
    # Most text is not a path at all, and pathlib would raise an error for some of it.
    names = [os.path.expanduser(item) for item in arguments if isinstance(item, str | os.PathLike)]  # noqa: PTH111
    folders = [name for name in names if os.path.isdir(name) and _holds_a_table(Path(name))]  # noqa: PTH112
    prefixes = [*names, *(name.rpartition(".")[0] for name in names)]
    for kind, (variants, people) in PLINK_MEMBERS.items():
        endings = kind, variants, f"{variants}.zst", people
        names += [prefix + ending for prefix in prefixes for ending in endings]
    return tuple(Path(name).resolve() for name in (*filter(os.path.isfile, names), *folders))
