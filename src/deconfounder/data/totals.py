"""Rows of totals, which spreadsheets put among the data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.wording import listed

# How many rows at the foot of a table may sum it up.
_FOOT = 5
# Totals that do not stand out count if an ordinary row would match them less often than this.
_UNLIKELY = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False)
class Tally:
    """The first and last rows of some columns, and what the others come to. Parts add in order."""

    names: Sequence[Name]
    ends: Floats  # the first row, and then the last few
    count: int
    total: Floats
    largest: Floats
    nonzero: Ints

    @classmethod
    def of(cls, names: Sequence[Name], values: Floats) -> "Tally":
        foot = max(len(values) - _FOOT, 1)
        body = np.where(np.isfinite(values[1:foot]), values[1:foot], 0.0)
        return cls(
            names=names,
            ends=np.vstack([values[:1], values[foot:]]),
            count=len(body),
            total=body.sum(axis=0),
            largest=np.maximum(body.max(axis=0, initial=0), -body.min(axis=0, initial=0)),
            nonzero=np.count_nonzero(body, axis=0),
        )

    def __add__(self, later: "Tally") -> "Tally":
        seam = Tally.of(self.names, np.vstack([self.ends, later.ends]))
        return Tally(
            names=self.names,
            ends=seam.ends,
            count=self.count + seam.count + later.count,
            total=self.total + seam.total + later.total,
            largest=np.max([self.largest, seam.largest, later.largest], axis=0),
            nonzero=self.nonzero + seam.nonzero + later.nonzero,
        )

    def compared(self, row: int, summed: slice) -> tuple[list[Name], Floats] | None:
        """None unless this one of ``ends`` is the total of the body and the ``summed`` ends.

        Otherwise the columns that plainly show it, and each one's chance of so close a match.
        """
        own = np.where(np.isfinite(self.ends[summed]), self.ends[summed], 0.0)
        at = np.flatnonzero(np.isfinite(self.ends[row]))
        value = self.ends[row, at]
        size, gap = np.abs(value), np.abs((self.total + own.sum(axis=0))[at] - value)
        largest = np.maximum(self.largest, np.abs(own).max(axis=0, initial=0))[at]
        nonzero = (self.nonzero + np.count_nonzero(own, axis=0))[at]
        is_outlier, is_fraction = size > 2 * largest, size % 1 > 0
        # The total may be of more digits than the cells show. Only an outlier gets that doubt.
        slack = (0.01 * is_outlier + 1e-6) * size + 0.1 * (
            self.count + len(own)
        ) ** 0.5 * is_fraction
        # Or it may be of fewer.
        unit = np.select([size == size.round(d) for d in range(7)], 0.1 ** np.arange(7), 1e-7)
        if (gap > np.maximum(slack, unit / 2)).any():
            return None
        # A few small numbers can add up by chance, as can many of both signs.
        fewest = np.where((gap <= 1e-6 * size) & is_fraction, 2, 5)
        is_plain = is_outlier & (gap <= slack) & (nonzero > fewest)
        is_telling = (gap <= unit / 2) & (size > 0) & (nonzero > 2)
        chance = np.where(is_telling, unit / np.maximum(largest * nonzero**0.5, unit), 1.0)
        return [self.names[each] for each in at[is_plain]], chance


def require_no_totals(tallies: Iterable[Tally]) -> None:
    """A spreadsheet's row of totals would pass for one huge observation.

    It may come first, or at the foot among means and the like.
    """
    # By the row among the ends and the end of those that it sums: columns, and a log chance.
    found: dict[tuple[int, int], tuple[list[Name], float]] | None = None
    for tally in tallies:
        count = len(tally.ends)
        if found is None:
            pairs = [(row, stop) for row in range(count - 1, 0, -1) for stop in range(row, 0, -1)]
            found = {pair: ([], 0.0) for pair in [*pairs, (0, count)]}
        found = {
            (row, stop): (names + match[0], log_chance + np.log(match[1]).sum())
            for (row, stop), (names, log_chance) in found.items()
            if (match := tally.compared(row, slice(int(row == 0), stop)))
        }
        if not found:
            return
    for (row, _), (names, log_chance) in (found or {}).items():
        if names or log_chance < np.log(_UNLIKELY):
            below, shown = count - 1 - row, listed(names, 3) if names else "its columns"
            place = (
                "The first row"
                if not row
                else "The last row"
                if not below
                else f"Row {below + 1} from the end"
            )
            raise InputError(
                f"{place} of the table holds the totals of {shown}. Remove that row, and "
                "any other that sums up the rest."
            )
