"""Numbers and missing values as people type them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pandas as pd
import pyarrow as pa

from deconfounder.errors import InputError

MISSING = frozenset(
    ["", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "\\N"]
)
# For a file with semicolons whose first rows do not show its decimal mark.
UNSURE = "?"

_POINT = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)?(?:\.\d*)?(?:[eE][-+]?\d+)?"
_COMMA = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)?(?:,\d*)?(?:[eE][-+]?\d+)?"


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that some cells show and none contradicts."""
    shown = {
        "." if is_point else ","
        for cell in cells
        if ("," in cell or "." in cell) and cell[-1].isdigit()
        if (is_point := bool(re.fullmatch(_POINT, cell))) != bool(re.fullmatch(_COMMA, cell))
    }
    if len(shown) == 1:
        return shown.pop()
    return UNSURE if delimiter == ";" and not shown else None


def tidy_text(column: pd.Series) -> pd.Series:
    text = column.astype("string[pyarrow]").str.strip("\0").str.strip()
    return text.mask(text.isin(MISSING))


def _is_comma_decimal(text: pd.Series, plain: pd.Series, decimal: str | None) -> bool:
    """The column as a whole settles it, or else the rest of its file."""
    as_point, as_comma = (plain.str.fullmatch(form, na=False) for form in (_POINT, _COMMA))
    if leaning := as_comma.sum() - as_point.sum():
        return bool(leaning > 0)
    unclear = as_point & plain.str.contains(r"\d\.\d" if decimal == UNSURE else ",", na=False)
    if decimal in (None, UNSURE) and unclear.any():
        value = text[unclear].iloc[0]
        raise InputError(
            f"Column {text.name!r} holds {value!r}, where the "
            f"{'comma' if ',' in value else 'point'} could mark decimals or thousands. Save the "
            "table with commas between its fields, a decimal point, and no thousands separators."
        )
    return decimal in (",", UNSURE)


def parse_numbers(text: pd.Series, decimal: str | None = None) -> pd.Series:
    """Floats, with NaN for what is not a number."""
    if decimal in (None, "."):
        with suppress(pa.ArrowInvalid):
            values = pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
            return pd.Series(values, text.index, name=text.name)
    # Spaces and apostrophes group digits, and word processors have their own minus sign.
    plain = text.str.replace("(\\d)[ '\u00a0\u202f\u2019](\\d{3})", r"\1\2", regex=True)
    plain = plain.str.replace("\u2212", "-", regex=False)
    form, grouping = (_COMMA, ".") if _is_comma_decimal(text, plain, decimal) else (_POINT, ",")
    is_number = plain.str.fullmatch(f"{form}|(?i:[-+]?inf(?:inity)?)", na=False)
    plain = plain.where(is_number).str.replace(grouping, "", regex=False).str.replace(",", ".")
    values = pd.Series(float("nan"), text.index, name=text.name)
    values[is_number] = pd.to_numeric(plain[is_number].astype(object), errors="coerce").to_numpy()
    return values


def retype(
    column: pd.Series, is_label: bool, decimal: str | None = None, keeps_quoted: bool = False
) -> pd.Series:
    """A text column of a file: numbers if every cell is one, and otherwise trimmed text.

    A reader that ``keeps_quoted`` has already emptied each bare NA, so any that is left was in
    quotation marks. Among words that is a label, such as North America's.
    """
    text = tidy_text(column)
    # A word near the top spares the parsing of a long column of words.
    has_words = text[:100].str.contains(r"^[^\d.]+$", na=False).sum() > 10
    if not (is_label or has_words or text.str.fullmatch(r"0\d+", na=False).any()):
        values = parse_numbers(text, decimal)
        if values.count() == text.count():
            return values
    if keeps_quoted and (is_quoted := column.isin(MISSING - {"", "."})).any():
        numbers = text.str.fullmatch(r"[-+]?[\d.,]+", na=False).sum()
        return text.mask(is_quoted, column) if 2 * numbers <= text.count() else text
    return text


def retyped(
    frame: pd.DataFrame,
    names: Sequence[str],
    labels: list[int],
    decimal: str | None,
    keeps_quoted: bool = False,
) -> pd.DataFrame:
    """For a frame whose columns are positions among ``names``."""
    for at, dtype in frame.dtypes.items():
        if dtype.kind in "OUT":
            frame[at] = retype(frame[at].rename(names[at]), at in labels, decimal, keeps_quoted)
    return frame.reset_index(drop=True)
