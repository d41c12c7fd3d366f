"""The means that are reported: over all treated cells, by period and by time since the start."""

from functools import cached_property

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.compiled import kernel


@kernel
def _place(treated: Bools, untreated: Bools, on: Bools, is_after: Bools, places: Ints) -> None:
    """Number the effect 0, the periods from 1, and then the event times from minus their count."""
    length = on.shape[1]
    for unit in range(len(on)):
        start = 0
        while not on[unit, start]:
            start += 1
        for period in range(length):
            if period and on[unit, period] and not on[unit, period - 1]:
                start = period
            is_treated, is_untreated = treated[unit, period], untreated[unit, period]
            is_shown = is_treated or (is_untreated and not is_after[period])
            is_timed = is_treated or (is_untreated and period < start)
            places[0, unit, period] = 0 if is_treated else -1
            places[1, unit, period] = 1 + period if is_shown else -1
            places[2, unit, period] = 1 + 2 * length + period - start if is_timed else -1


@kernel
def _tally(
    places: Ints, numbers: Ints, values: Floats, by_unit: int, by_period: int, totals: Floats
) -> None:
    """Add each value to its means' columns, in its unit's row, its period's or the first."""
    for kind in range(len(places)):
        for unit in range(places.shape[1]):
            for period in range(places.shape[2]):
                place, row = places[kind, unit, period], unit * by_unit + period * by_period
                if place >= 0:
                    totals[row, numbers[place]] += values[unit, period]


class Summaries:
    """Weighted means of the treated units' cells. The first is the effect.

    Once any unit is treated, a period's mean is over the units then treated. Event time counts from
    the start of the current spell of treatment, and is negative before the first. Untreated cells
    after that have none.
    """

    def __init__(self, treated: Bools, untreated: Bools, on: Bools, weights: Floats):
        self.shape, self.weights, length = treated.shape, weights, treated.shape[1]
        self._places = np.empty((3, *self.shape), np.int16)
        is_after = np.ones(len(treated), bool) @ treated
        treated, untreated, on = map(np.ascontiguousarray, (treated, untreated, on))
        _place(treated, untreated, on, is_after, self._places)
        self._numbers, self.count = np.arange(1 + 3 * length), 1 + 3 * length
        (totals,) = self._tally(weights, 0, 0)
        # Only the means that have any cell are kept.
        used = np.flatnonzero(totals)
        self._numbers, self.count, self._totals = np.cumsum(totals > 0) - 1, len(used), totals[used]
        self.periods = used[(used > 0) & (used <= length)] - 1
        self.event_times = used[used > length] - 1 - 2 * length
        self.of_periods = slice(1, 1 + len(self.periods))
        self.of_event_times = slice(self.of_periods.stop, None)

    def _tally(
        self, values: Floats, by_unit: int, by_period: int, units: Ints | slice = np.s_[:]
    ) -> Floats:
        totals = np.zeros((max(len(values) * by_unit, self.shape[1] * by_period, 1), self.count))
        places, values = map(np.ascontiguousarray, (self._places[:, units], values))
        _tally(places, self._numbers, values, by_unit, by_period, totals)
        return totals

    def means(self, values: Floats) -> Floats:
        return self._tally(self.weights * values, 0, 0)[0] / self._totals

    def by_unit(self, values: Floats | float) -> Floats:
        """(units, means): what each unit adds to each."""
        parts = self._tally(self.weights * values, 1, 0)
        parts /= self._totals
        return parts

    def by_period(self, values: Floats | float) -> Floats:
        """(means, periods): what each period adds to each."""
        return (self._tally(self.weights * values, 0, 1) / self._totals).T

    @cached_property
    def shares(self) -> Floats:
        return self.by_unit(1.0)

    @cached_property
    def period_shares(self) -> Floats:
        return self.by_period(1.0)

    def entries(self, units: Ints, periods: Ints) -> tuple[Ints, Ints, Floats]:
        """For each mean that one of these cells is in: which cell, which mean, and its weight."""
        places = self._places[:, units, periods].T
        cells, means = np.nonzero(places >= 0)[0], self._numbers[places[places >= 0]]
        return cells, means, self.weights[units, periods][cells] / self._totals[means]

    def like(self, units: Ints, values: Floats) -> tuple[Floats, Floats]:
        """(rows, means): the sums and counts of rows of values, each laid out as one of the units.

        NaN is left out.
        """
        seen = ~np.isnan(values)
        sums, counts = (
            self._tally(each, 1, 0, units) for each in (np.where(seen, values, 0), 1.0 * seen)
        )
        return sums[: len(units)], counts[: len(units)]
