"""Put periods in order of time, however they are written."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.core.arrays import Ints
from deconfounder.data import columns
from deconfounder.data.labels import ValueLabel
from deconfounder.errors import InputError
from deconfounder.wording import listed

_YEAR = r"(?P<year>(?:1[5-9]|2[01])\d\d)"
# A quarter, month, week or half, such as 2020Q1, 2020m10, 2020-7 or Q1 2020.
_PART = r"[a-z]{0,8} ?(?P<part>\d{1,2})"
_PARTS_OF_YEARS = (f"{_YEAR}[-/.:_ ]?{_PART}", f"{_PART}[-/.:_ ]{_YEAR}")
# pandas guesses neither two-digit years nor a month without its day.
_DATE_FORMATS = [
    gap.join(fields)
    for gap in " -/."
    for month in ("%b", "%B", "%m")
    for year in ("%Y", "%y")
    for fields in (
        (month, year),
        (year, month),
        ("%d", month, year),
        (month, "%d", year),
        (year, month, "%d"),
    )
] + ["%b%Y", "%b%y", "%d%b%Y", "%d%b%y"]


def _parsed(text: pd.Series, formats: list[str]) -> list[pd.Series]:
    """The readings that fit all the values."""
    readings = []
    for form in formats:
        dates = pd.to_datetime(text, format=form, errors="coerce", utc="%z" in form)
        if dates.notna().all():
            # pandas takes 68 for 2068 and 69 for 1969, which would cut a run of years in two.
            if "%y" in form and {1969, 2068} <= set(dates.dt.year):
                dates = dates.mask(dates.dt.year > 2040, dates - pd.DateOffset(years=100))
            readings.append(dates)
    return readings


def _dates(text: pd.Series) -> list[pd.Series]:
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        guessed = {guess_datetime_format(v, dayfirst=d) for v in text[:20] for d in (False, True)}
    # No one writes the year, the day and then the month.
    formats = {
        form
        for form in guessed
        if form and "%y" in form.lower() and not re.match("%Y.*%d.*%m", form)
    }
    return _parsed(text, sorted(formats.union(_DATE_FORMATS)))


def _within_years(text: pd.Series, forms: tuple[str, ...]) -> list[pd.Series]:
    found = (text.str.extract(f"^{form}$", re.IGNORECASE).astype(float) for form in forms)
    return [100 * each["year"] + each["part"] for each in found if each.notna().all(axis=None)]


def _of_numbers(numbers: pd.Series) -> list[pd.Series]:
    """Numbers are in their own order, unless they spell dates whose year is not first."""
    if (numbers % 1 == 0).all():
        digits = numbers.map("{:.0f}".format)
        if numbers.min() == 0 and numbers.max() == 99 and not numbers.between(40, 59).any():
            return [(numbers + 50) % 100]  # years on both sides of 2000
        if digits.str.fullmatch(r"\d{3,4}(19|20)\d\d").all():
            return _parsed(digits.str.zfill(8), ["%d%m%Y", "%m%d%Y"]) or [numbers]
        return _within_years(digits, (f"(?P<part>[1-9]|1[0-2]){_YEAR}",)) or [numbers]
    # As numbers, 3.2020 is March and 2020.1 may be January or October.
    parts = (numbers % 1).round(6)
    months = np.isin(parts, [*np.arange(1, 10) / 10, 0.11, 0.12])
    if months.all() and parts.isin([0.11, 0.12]).any() and (parts >= 0.2).any():
        return []
    is_short = (parts == parts.round(4)).all() and numbers.max() < 13
    spelled = _within_years(numbers.map("{:.4f}".format), _PARTS_OF_YEARS[1:]) if is_short else []
    return spelled or [numbers]


def _of_text(text: pd.Series) -> list[pd.Series]:
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.notna().all() and numbers.is_unique:
        return _of_numbers(numbers)
    if found := _within_years(text, _PARTS_OF_YEARS) or _dates(text):
        return found
    # One word and a number, as in "wave 2" and "wave 10".
    pieces = text.str.extract(r"^(\D*?)(\d+)(\D*)$")
    is_counted = pieces.notna().all(axis=None) and len(pieces[[0, 2]].drop_duplicates()) == 1
    return [pieces[1].astype(float)] if is_counted and not pieces[0][0].endswith("-") else []


def _orders(levels: list[Any], is_ordered: bool) -> set[tuple[int, ...]]:
    given = pd.Series(levels)
    if isinstance(levels[0], ValueLabel):
        return {tuple(range(len(levels)))}
    if isinstance(levels[0], str):
        readings = _of_text(given.astype(object).str.strip())
    else:
        readings = _of_numbers(given) if given.dtype.kind in "iuf" else [given]
    orders = {tuple(reading.argsort()) for reading in readings if reading.is_unique}
    # An order of categories is often only that of the alphabet, so dates overrule it.
    return {tuple(range(len(levels)))} if is_ordered and len(orders) != 1 else orders


def ordered_periods(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Each row's place in time, and the periods as they were written."""
    found, levels = columns.codes(column)
    orders = _orders(levels, getattr(column.dtype, "ordered", False))
    if len(orders) != 1:
        problem = (
            "could be read in two orders, such as day first or month first"
            if orders
            else "cannot be put in order of time"
        )
        raise InputError(
            f"The periods in {column.name!r} ({listed(levels, 3)}) {problem}. Number them 1, 2, "
            "3, or give dates such as 2024-01-31."
        )
    order = np.array(orders.pop())
    return np.argsort(order)[found], pd.Index(levels, name=column.name)[order]
