"""The means that are reported: over all treated cells, by period and by time since the start."""

from functools import cached_property

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats, Ints


def event_times(on: Bools) -> Ints:
    """Periods since the current spell of treatment began, and negative before the first one."""
    periods = np.arange(on.shape[1])
    begins = on & ~np.pad(on[:, :-1], ((0, 0), (1, 0)))
    first = on.argmax(axis=1)[:, None]
    if np.count_nonzero(begins) == len(on):
        return periods - first
    return periods - np.maximum(np.maximum.accumulate(begins * periods, axis=1), first)


class Summaries:
    """Weighted means of the treated units' cells. The first is the effect.

    Once any unit is treated, a period's mean is over the units then treated. Untreated cells after
    a unit's start have no event time.
    """

    def __init__(self, treated: Bools, untreated: Bools, since: Ints, weights: Floats):
        shown = treated | (untreated & ~treated.any(axis=0))
        timed = treated | (untreated & (since < 0))
        length = treated.shape[1]
        self.periods = np.flatnonzero(shown.any(axis=0))
        self.event_times = np.flatnonzero(np.bincount(since[timed] + length)) - length
        self.of_periods = slice(1, 1 + len(self.periods))
        self.of_event_times = slice(self.of_periods.stop, None)
        self.count = 1 + len(self.periods) + len(self.event_times)
        by_time = np.searchsorted(self.event_times, np.arange(-length, length))
        by_period = np.searchsorted(self.periods, np.arange(length))
        # For each kind of mean, the one that each cell is in; `count` if it is in none.
        self.places = np.stack(
            [
                np.where(treated, 0, self.count),
                np.where(shown, 1 + by_period, self.count),
                np.where(timed, self.of_periods.stop + by_time[since + length], self.count),
            ]
        )
        inside = np.flatnonzero(self.places < self.count)
        self.place, self._cell = self.places.ravel()[inside], inside % treated.size
        self.unit, self.period = np.divmod(self._cell, length)
        self.shape, weight = treated.shape, weights.ravel()[self._cell]
        self.weight = weight / np.bincount(self.place, weight)[self.place]

    def means(self, values: Floats) -> Floats:
        return np.bincount(self.place, self.weight * values.ravel()[self._cell])

    def by_unit(self, values: Floats) -> Floats:
        """(units, means): what each unit adds to each."""
        return self._tally(self.unit, self.shape[0], self.weight * values.ravel()[self._cell])

    @cached_property
    def shares(self) -> Floats:
        """(units, means): each unit's share of the weight."""
        return self._tally(self.unit, self.shape[0], self.weight)

    def by_period(self, multipliers: Floats, entries: Bools | float = 1.0) -> Floats:
        """(means, periods): each period's share of the weight, with the units' multiplied."""
        weights = self.weight * multipliers[self.unit] * entries
        return self._tally(self.period, self.shape[1], weights).T

    def like(self, units: Ints, values: Floats) -> tuple[Floats, Floats]:
        """(rows, means): the sums and counts of rows of values, each laid out as one of the units.

        NaN is left out.
        """
        size, seen = self.count + 1, ~np.isnan(values)
        places = (self.places[:, units] + size * np.arange(len(units))[:, None])[:, seen].ravel()
        sums, counts = (
            np.bincount(places, each, size * len(units)).reshape(-1, size)[:, :-1]
            for each in (np.tile(values[seen], 3), None)
        )
        return sums, counts

    def _tally(self, rows: Ints, count: int, weights: Floats) -> Floats:
        totals = np.bincount(rows * self.count + self.place, weights, count * self.count)
        return totals.reshape(count, self.count)
