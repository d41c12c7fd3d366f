"""The files of Stata, SPSS and SAS, whose numbers may carry labels."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from deconfounder.data.files.opening import reading
from deconfounder.data.labels import with_value_labels
from deconfounder.data.sources import Source
from deconfounder.errors import InputError

# pyreadstat's function for each.
READSTAT = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def _source(
    path: Path,
    names: list[str],
    labels: Mapping[str, Mapping[Any, str]],
    read: Callable[[list[str]], pd.DataFrame],
) -> Source:
    def reader(positions: list[int], _: list[int]) -> pd.DataFrame:
        chosen = [names[at] for at in positions]
        with reading(path):
            frame = read(chosen)
        columns = [with_value_labels(frame[name], labels.get(name, {})) for name in chosen]
        # These formats have no missing text but the empty one.
        return pd.concat([c.mask(c == "") if c.dtype.kind == "O" else c for c in columns], axis=1)

    return Source(columns=list(names), reader=reader, is_file=True)


def open_stata(path: Path) -> Source:
    with pd.read_stata(path, iterator=True) as file:
        names, sets = list(file.variable_labels()), file.value_labels()
        # pandas has no public way to tell which set of labels belongs to which column.
        labels = {name: sets.get(own, {}) for name, own in zip(names, file._lbllist, strict=True)}
    return _source(
        path,
        names,
        labels,
        lambda chosen: pd.read_stata(path, columns=chosen, convert_categoricals=False),
    )


def open_readstat(path: Path) -> Source:
    """SPSS's own codes for missing values are missing."""
    if not find_spec("pyreadstat"):
        raise InputError(
            f"Reading '{path}' needs pyreadstat. Install deconfounder's `readstat` extra."
        )
    import pyreadstat

    read = getattr(pyreadstat, READSTAT[path.suffix.lower()])
    about = read(str(path), metadataonly=True)[1]
    return _source(
        path,
        about.column_names,
        about.variable_value_labels,
        lambda chosen: read(str(path), usecols=chosen)[0],
    )
