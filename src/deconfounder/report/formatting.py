"""Numbers and labels as people read them."""

import math
import re
from typing import Any

import pandas as pd

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(value: object) -> str:
    """Text that cannot move a terminal's cursor or break a drawing."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def cell(value: Any) -> str:
    if not isinstance(value, float):
        return printable(value)
    if math.isnan(value):
        return "-"
    if value == 0 or math.isinf(value):
        return f"{value + 0:g}"
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.2e}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def as_text(frame: pd.DataFrame) -> tuple[list[str], list[list[str]], int]:
    """The header, the rows, and how many leading columns are labels."""
    header = [
        printable("" if name is None else name) for name in (*frame.index.names, *frame.columns)
    ]
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    columns = [[printable(label) for label in level] for level in levels]
    columns += [[cell(value) for value in column.tolist()] for _, column in frame.items()]
    return header, [list(row) for row in zip(*columns, strict=True)], len(levels)
