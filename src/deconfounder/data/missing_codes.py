"""Numbers such as -999 that stand for a missing value, where no one has said so.

A value is plainly a code if it is written like one and stands apart: the gap between it and the
other values, counted once for each row that holds it, is wider than their whole range and
than their own steps.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.wording import counted, named

_LONG = [
    *(10**digits - less for digits in range(2, 11) for less in (1, 2, 3, 4)),
    *(int(digit * digits) for digit in "78" for digits in range(2, 9)),
    *(float(f"{'9' * whole}.{'9' * part}") for whole in range(2, 7) for part in (1, 2)),
    *(32767, 32768, 2**31 - 1, 2**31),
]
# Small numbers are often real, so the others count only beside one of these.
_LEADING = np.array([9, -9, -1, *_LONG, *np.negative(_LONG)], dtype=float)
_LEADING = np.union1d(_LEADING, _LEADING[_LEADING % 1 != 0].astype(np.float32))
_SPELLED = np.union1d(_LEADING, [7, 8, *range(-8, -1)])
# How many distinct values at each end of a column are looked at.
_DEPTH = 12
# Where the other values are no scale but may have a long tail, the gap must be so many times wider.
_MARGIN = 3
# A scale ends abruptly, where a tail dwindles: at least this many rows hold its last value.
_ABRUPT = 5
# Two values show one step, which says little of where a third may lie: 5, 6 and 9 may be grades.
_LONE_STEPS = 4


def _trimmed(counts: pd.Series) -> pd.Series:
    return counts if len(counts) <= 2 * _DEPTH else counts.iloc[np.r_[:_DEPTH, -_DEPTH:0]]


def ends(column: Floats) -> pd.Series:
    """How many rows hold each of the lowest and the highest values."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return _trimmed(pd.Series(counts, values))


def joined_ends(parts: Iterable[pd.Series]) -> pd.Series:
    return _trimmed(pd.concat(parts).groupby(level=0).sum())


def _stands_apart(codes: Floats, n_rows: int, rest: Floats, n_last: int) -> bool:
    """Both run from this end of the column inwards. ``n_last`` rows hold ``rest[0]``."""
    gap, steps = abs(codes[-1] - rest[0]), np.abs(np.diff(rest[: _DEPTH // 2]))
    is_scale = bool((steps == 1).all() and (n_last >= _ABRUPT or len(rest) == 2))
    if len(rest) == 2 and codes[0] > 0 and gap <= _LONE_STEPS * steps[0]:
        return False
    if not (np.isin(codes, _LEADING).any() or (is_scale and len(rest) == 2 and gap > _LONE_STEPS)):
        return False
    if codes[0] <= -9 and rest[0] >= 0 and n_rows > 1:
        return True  # the only negative values of an amount, however widely it ranges
    # A small number is often a dose or the logarithm of a half, and one 99 may end a tail.
    is_small = codes[0] > -9 and codes[-1] < (10 if n_rows > 1 else 100)
    if is_small and not is_scale and not (rest[0] >= 10 and n_rows > 2):
        return False
    margin = 1 if is_scale else _MARGIN
    is_wide = gap * n_rows >= (margin if codes[0] > 0 else 1) * np.ptp(rest)
    return bool(is_wide and gap > margin * steps.max() and codes[0] != -rest[-1])


def _codes_at_start(values: Floats, counts: Ints) -> Floats:
    # A code at the far end must not widen the range by which these are judged.
    is_far = np.isin(values, _LEADING) & (np.abs(values) > 9)
    stop = len(values) - int(np.argmin(is_far[::-1]))
    run = int(np.argmin(np.append(np.isin(values, _SPELLED), False)))
    for size in range(min(run, stop - 2), 0, -1):
        if _stands_apart(values[:size], counts[:size].max(), values[size:stop], counts[size]):
            return values[:size]
    return values[:0]


def suspects(ranges: Floats) -> Ints:
    """The columns that end in something written like a code, from each one's two extremes."""
    low, high = ranges
    is_high = np.isin(high, _SPELLED) & (high > 0)
    # Among thousands of counts, where a quarter of the next numbers are some column's greatest,
    # some columns end in 9 or 99 by chance.
    tops = np.unique(high[high % 1 == 0])
    nearby = np.searchsorted(tops, 2 * high, "right") - np.searchsorted(tops, high, "right")
    return np.flatnonzero((np.isin(low, _SPELLED) & (low < 0)) | (is_high & (4 * nearby < high)))


def found_codes(counts: pd.Series) -> list[float]:
    """The codes among a column's ``ends``."""
    values, sizes = counts.index.to_numpy(float), counts.to_numpy()
    low, high = _codes_at_start(values, sizes), _codes_at_start(values[::-1], sizes[::-1])
    return sorted([*low[low < 0].tolist(), *high[high > 0].tolist()])


def _written(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}"


def declaring(name: Name, codes: str) -> str:
    return (
        f"Declare it with `missing={{{name!r}: [{codes}]}}`, or `--missing "
        f"{name}={codes.replace(' ', '')}`. If it is a real value, leave the list empty."
    )


def require_no_codes(
    names: Sequence[Name],
    counts: Iterable[pd.Series],
    fix: Callable[[Name, str], str] = declaring,
) -> None:
    """Takes the ``ends`` of each of these columns."""
    for name, own in zip(names, counts, strict=True):
        if codes := found_codes(own):
            rest = own.index.difference(codes)
            raise InputError(
                f"Column {name!r} holds {named(map(_written, codes))} in "
                f"{counted(own.loc[codes].sum(), 'row')}, and otherwise runs from "
                f"{_written(rest.min())} to {_written(rest.max())}. That looks like a code for a "
                f"missing value. {fix(name, ', '.join(map(_written, codes)))}"
            )


def require_known(
    names: Sequence[Name],
    values: Floats,
    ranges: Floats,
    advice: str = "Leave those cells empty, or give the real values.",
) -> None:
    """Refuse codes among new (rows, columns), which may be too few to judge by themselves.

    ``ranges`` holds the least and the greatest fitted value of each column.
    """
    low, high = ranges
    # A column that was constant shows no scale.
    reach = np.where(high > low, _MARGIN * (high - low), np.inf)
    rows, places = np.nonzero((values < low - reach) | (values > high + reach))
    far = values[rows, places]
    if (is_code := np.isin(far, _LEADING)).any():
        at = places[is_code].min()
        codes = far[is_code & (places == at)]
        raise InputError(
            f"Column {names[at]!r} holds {named(map(_written, np.unique(codes)))} in "
            f"{counted(len(codes), 'row')}, and ran from {_written(low[at])} to "
            f"{_written(high[at])} in the fitted rows. That looks like a code for a missing "
            f"value. {advice}"
        )
