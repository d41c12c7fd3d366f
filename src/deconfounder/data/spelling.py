"""Numbers and missing values as people type them."""

import pandas as pd

from deconfounder.errors import InputError

MISSING = frozenset(
    ["", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "\\N"]
)

_POINT = r"[-+]?(?:\d+|\d{1,3}(?:,\d{3})+)?(?:\.\d*)?(?:[eE][-+]?\d+)?"
_COMMA = r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+)?(?:,\d*)?(?:[eE][-+]?\d+)?"


def tidy_text(column: pd.Series) -> pd.Series:
    text = column.astype("string[pyarrow]").str.strip()
    return text.mask(text.isin(MISSING))


def parse_numbers(text: pd.Series, decimal_comma: bool = False) -> pd.Series:
    """Floats, with NaN for what is not a number. The column as a whole settles what a comma is."""
    # Spaces and apostrophes group digits, and word processors have their own minus sign.
    plain = text.str.replace("(\\d)[ '\u00a0\u202f\u2019](\\d{3})", r"\1\2", regex=True)
    plain = plain.str.replace("\u2212", "-", regex=False)
    if (has_comma := plain.str.contains(",", regex=False, na=False)).any():
        as_point, as_comma = (plain.str.fullmatch(form, na=False) for form in (_POINT, _COMMA))
        leaning = as_comma.sum() - as_point.sum()
        if not leaning and not decimal_comma and (both := has_comma & as_point & as_comma).any():
            raise InputError(
                f"Column {text.name!r} holds {text[both].iloc[0]!r}, where the comma could mark "
                "decimals or thousands. Save the numbers with a decimal point and no separators."
            )
        if leaning > 0 or (not leaning and decimal_comma):
            plain = plain.where(as_comma).str.replace(".", "", regex=False).str.replace(",", ".")
        else:
            plain = plain.where(as_point).str.replace(",", "", regex=False)
    return pd.to_numeric(plain.astype(object), errors="coerce").astype(float)


def retype(column: pd.Series, is_label: bool, decimal_comma: bool) -> pd.Series:
    """A text column of a file: numbers if every cell is one, and otherwise trimmed text."""
    text = tidy_text(column)
    if is_label or text.str.fullmatch(r"0\d+", na=False).any():
        return text
    values = parse_numbers(text, decimal_comma)
    return values if values.count() == text.count() else text
