"""Put periods in order of time, however they are written."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data.labels import ValueLabel
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.wording import listed

_YEAR = r"(?P<year>(?:1[5-9]|2[01])\d\d)"
# A quarter, month, week or half, such as 2020Q1, 2020m10, 2020-7 or Q1 2020.
_PART = r"[a-z]{0,8} ?(?P<part>\d{1,2})"
_PARTS_OF_YEARS = (f"{_YEAR}[-/.:_ ]?{_PART}", f"{_PART}[-/.:_ ]{_YEAR}")
# A letter or word says which number is the part, so the year may have two digits: Q3-98, 1Q20.
_MARK = r"(?:q|qtr|quarter|w|wk|week|m|h) ?"
_ANY_YEAR = r"(?:fy ?)?(?P<year>(?:1[5-9]|2[01])?\d\d)"
_MARKED_PARTS = (
    rf"{_ANY_YEAR}[-/.:_ ]?{_MARK}(?P<part>\d{{1,2}})",
    rf"{_MARK}(?P<part>\d{{1,2}})[-/.:_ ]{_ANY_YEAR}",
    rf"q(?P<part>[1-4]){_ANY_YEAR}",
    rf"(?P<part>[1-4])[qh][- ]?{_ANY_YEAR}",
)
# Ornaments that say nothing of the order, and what each is read as.
_ORNAMENTS = {
    r"(?i)^week (of|ending|beginning|starting) ": "",
    r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": r"\1",
    r"(?i)^(\d{4}-W\d\d)-1$": r"\1",
    r"(?i)\bsept\b": "Sep",
    r"(?i)(?<=[a-z]{3})[._] ?(?=\d)|(?<=\w)(, | ?')(?=\d)": " ",
    r"(?i)^(\d{4})([a-z]{3})$": r"\1 \2",
    **{
        rf"^(\d{{4}})[-: ]{roman}$": rf"\1Q{at}"
        for at, roman in enumerate(["I", "II", "III", "IV"], 1)
    },
}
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
_DAYS_OF_A_YEAR = [
    gap.join(fields)
    for gap in " -/."
    for month in ("%b", "%B", "%m")
    for fields in (("%d", month), (month, "%d"))
] + ["%b%d", "%d%b"]
_YEAR_WORD = r"(?:[a-z]?y|yr|year)?[ _]?'?"


def _round_the_clock(values: pd.Series, length: int) -> tuple[pd.Series, Floats]:
    """Values that start again after ``length``, counted from the end of their widest gap.

    Also the step up to each distinct value, of which the first is the one across the restart.
    """
    distinct = np.unique(values)
    steps = np.diff(distinct, prepend=distinct[-1] - length)
    return (values - distinct[steps.argmax()]) % length, steps


def _parsed(text: pd.Series, formats: list[str]) -> list[pd.Series]:
    """The readings that fit all the values."""
    readings = []
    for form in formats:
        dates = pd.to_datetime(text, format=form, errors="coerce", utc="%z" in form)
        if dates.notna().all():
            # pandas takes 68 for 2068 and 69 for 1969, which would cut a run of years in two.
            if "%y" in form and dates.dt.year.min() < 2000:
                years = dates.dt.year
                first = years[_round_the_clock(years % 100, 100)[0].idxmin()]
                dates = dates.mask(
                    (years >= first) & (first >= 2000), dates - pd.DateOffset(years=100)
                )
            readings.append(dates)
    return readings


def _most_regular(readings: list[pd.Series]) -> list[pd.Series]:
    """Those with even steps, or else those that fill half their span at their shortest step."""
    steps = [np.diff(np.sort(times.to_numpy())) for times in readings]
    for limit in (1.1, 2):
        if found := [
            times
            for times, own in zip(readings, steps, strict=True)
            if len(own) and own.mean() < limit * own.min()
        ]:
            return found
    return []


def _with_or_without_years(text: pd.Series, dated: list[pd.Series]) -> list[pd.Series]:
    """01-Feb and 2/15 may be a day or a month. Periods are regular under the right reading."""
    firm, weak = [], []
    for dates in _parsed(text + " 2000", [f"{form} %Y" for form in _DAYS_OF_A_YEAR]):
        days, steps = _round_the_clock(dates.dt.day_of_year, 366)
        if len(steps) > 1 and steps.max() < 1.5 * np.sort(steps)[-2]:
            weak += [days, (days - 1) % 366]  # no gap shows where in the year they start
        elif dates.dt.day.nunique() == 1:
            weak.append(days)  # a number that never changes is more likely a year
        else:
            firm.append(days)
    return (_most_regular(dated + firm) or dated + firm + weak) if firm or weak else dated


def _of_short_dates(numbers: pd.Series, digits: pd.Series) -> list[pd.Series]:
    """Numbers such as 311219 and 10120 are in doubt if they are regular only as dates."""
    is_months = numbers.max() < 10_000
    forms = ["%y%m", "%m%y"] if is_months else ["%Y%m", "%y%m%d", "%d%m%y", "%m%d%y"]
    found = _most_regular([numbers, *_parsed(digits.str.zfill(4 if is_months else 6), forms)])
    agrees = any(times.argsort().equals(numbers.argsort()) for times in found)
    return [numbers] if agrees else [numbers, *found]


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
    return _with_or_without_years(text, _parsed(text, sorted(formats.union(_DATE_FORMATS))))


def _within_years(text: pd.Series, forms: tuple[str, ...]) -> list[pd.Series]:
    found = (text.str.extract(f"^{form}$", re.IGNORECASE).astype(float) for form in forms)
    return [100 * each["year"] + each["part"] for each in found if each.notna().all(axis=None)]


def _of_marked_parts(text: pd.Series) -> list[pd.Series]:
    return [
        _round_the_clock(times // 100, 100)[0] * 100 + times % 100
        if times.max() < 10_000
        else times
        for times in _within_years(text, _MARKED_PARTS)
    ]


def _of_two_digits(numbers: pd.Series) -> list[pd.Series]:
    """They are years on both sides of 2000 if they run on from the nineties as they do elsewhere.

    Visits on days 0, 7, 28 and 90 do not.
    """
    years, steps = _round_the_clock(numbers, 100)
    widest, across = int(steps.argmax()), steps[0]
    if not widest or steps[widest] <= 20 or len(steps) < 3:
        return [years if across == 1 and widest else numbers]
    others, n_before = np.delete(steps, [0, widest]), len(steps) - widest
    is_even = len(others) > 1 and (others == across).all()
    if across == 1 or is_even or (across == 2 and n_before > 1):
        return [years]
    return [numbers, years] if across <= others.max() and n_before > 1 else [numbers]


def _of_numbers(numbers: pd.Series) -> list[pd.Series]:
    """Numbers are in their own order, unless they spell dates whose year is not first."""
    if (numbers % 1 == 0).all():
        digits = numbers.map("{:.0f}".format)
        if numbers.between(0, 99).all():
            return _of_two_digits(numbers)
        if digits.str.fullmatch(r"\d{3,4}(19|20)\d\d").all():
            return _parsed(digits.str.zfill(8), ["%d%m%Y", "%m%d%Y"]) or [numbers]
        if found := _within_years(digits, (f"(?P<part>[1-9]|1[0-2]){_YEAR}",)):
            return found
        return _of_short_dates(numbers, digits) if numbers.between(1, 999_999).all() else [numbers]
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
    plain = text
    for ornament, reading in _ORNAMENTS.items():
        plain = plain.str.replace(ornament, reading, regex=True)
    if (
        found := _of_marked_parts(plain)
        or _within_years(plain, _PARTS_OF_YEARS)
        or _dates(plain)
        or _dates(text)
    ):
        return found
    # One word and a number, as in "wave 2" and "wave 10".
    pieces = text.str.extract(r"^(\D*?)(\d+)(\D*)$")
    is_counted = pieces.notna().all(axis=None) and len(pieces[[0, 2]].drop_duplicates()) == 1
    if not is_counted or pieces[0][0].endswith("-"):
        return []
    numbers = pieces[1].astype(float)
    if re.search(r"\b(before|prior|ago|earlier)\b", pieces[2][0], re.IGNORECASE):
        return [-numbers]
    if text.str.fullmatch(_YEAR_WORD + r"\d\d", case=False).all():
        return [_round_the_clock(numbers, 100)[0]]
    return _of_two_digits(numbers) if numbers.max() < 100 else [numbers]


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


def sorted_codes(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Each row's place among the distinct values, and those. None may be missing."""
    if column.dtype.kind == "i":
        values = column.to_numpy(np.int64)
        low, high = int(values.min()), int(values.max())
        # Close integers need no hashing, which would be most of the time taken to read a panel.
        if high - low < len(values):
            is_used = np.zeros(high - low + 1, bool)
            is_used[values := values - low] = True
            return (is_used.cumsum() - 1)[values], pd.Index(
                np.flatnonzero(is_used) + low, name=column.name
            )
    found, levels = columns.codes(column)
    return found, pd.Index(levels, name=column.name, tupleize_cols=False)


def ordered_periods(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Each row's place in time, and the periods as they were written."""
    found, periods = sorted_codes(column)
    levels = (
        periods.tolist() if column.dtype.kind == "i" else columns.codes(column.drop_duplicates())[1]
    )
    orders = _orders(levels, getattr(column.dtype, "ordered", False))
    if len(orders) != 1:
        problem = (
            "could be read in two orders, such as day first or month first, or a day or a year"
            if orders
            else "cannot be put in order of time"
        )
        raise InputError(
            f"The periods in {column.name!r} ({listed(levels, 3)}) {problem}. Number them 1, 2, "
            "3, or write the year in full, as in 1999 or 2024-01-31."
        )
    order = np.array(orders.pop())
    return np.argsort(order)[found], periods[order]
