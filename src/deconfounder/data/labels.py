"""Labels of categories: those that a file gives to numbers, and those that are nearly the same."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.wording import counted, listed

_NO_ANSWER = re.compile(
    r"refus|n.t know|unknown|missing|no (answer|response|data)|inapplicable|^(n/?a|dk)$"
    r"|not (applicable|asked|answered|stated|ascertained|available|reported|in universe)",
    re.IGNORECASE,
)
_UNHEEDED = r"[\s.]+$|[\s\x{ad}\x{200b}\x{200e}\x{200f}\x{2060}\x{feff}]"
# More labels than this are the names or IDs of things, not a few categories.
MOST_CATEGORIES = 50


class ValueLabel(str):
    """The label that Stata or SPSS shows for a number, with that number."""

    code: float

    @classmethod
    def of(cls, text: str, code: float) -> Self:
        label = cls(text)
        label.code = code
        return label


def with_value_labels(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Categories if every value has a label, or one of only two has. Otherwise numbers.

    Among numbers, one whose label says that there is no answer is shown as that label, so that it
    cannot pass for a measurement.
    """
    if column.dtype.kind not in "iuf" or not labels:
        return column
    values = pd.Index(column.dropna().unique()).sort_values().tolist()
    texts = {value: labels[value] for value in values if value in labels}
    if not texts or len(texts) < len(values) > 2:
        absent = {
            value: ValueLabel.of(f"{text} ({value:g})", value)
            for value, text in texts.items()
            if _NO_ANSWER.search(text)
        }
        return column.map(lambda value: absent.get(value, value)) if absent else column
    shown = pd.Series([texts.get(value, f"{value:g}") for value in values])
    levels = [
        ValueLabel.of(f"{text} ({value:g})" if is_shared else text, value)
        for text, value, is_shared in zip(shown, values, shown.duplicated(keep=False), strict=True)
    ]
    found = pd.Index(values).get_indexer(column)
    categories = pd.Categorical.from_codes(found, pd.Index(levels, dtype=object))
    return pd.Series(categories, column.index, name=column.name)


def near_duplicates(
    name: Name, levels: Sequence[Name], otherwise: str = "number them"
) -> list[str]:
    """Refuse two labels that look like one. Among many they may well differ, so say so instead."""
    words = [level for level in levels if isinstance(level, str)]
    keys = pc.utf8_lower(pc.utf8_normalize(pa.array(words, pa.string()), "NFKD"))
    keys = pd.Series(pc.replace_substring_regex(keys, _UNHEEDED, ""), dtype="string[pyarrow]")
    if not (is_repeat := keys.duplicated()).any():
        return []
    pair = [words[at] for at in np.flatnonzero(keys == keys[is_repeat].iloc[0])[:2]]
    # Two forms of one accent print alike.
    is_unseen = len({unicodedata.normalize("NFC", word) for word in pair}) == 1
    finding = (
        f"Column {name!r} has the labels {listed(pair, show=ascii if is_unseen else repr)}, which "
        "differ only in case, spacing, a full stop or Unicode form"
    )
    if len(levels) <= MOST_CATEGORIES:
        raise InputError(f"{finding}. Write them alike, or if they do differ, {otherwise}.")
    return [f"{finding} ({counted(is_repeat.sum(), 'such pair')}). They were kept apart."]
