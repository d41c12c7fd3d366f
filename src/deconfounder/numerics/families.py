"""Columns of mixed types as exponential families: normal, binomial with logits, or Poisson."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.column_summaries import column_ranges, mean_and_variance

NORMAL, POISSON = 0, -1


# These are built on numpy's exponential, which unlike scipy's functions uses vector instructions.
def _rate(predictor: Floats) -> Floats:
    return np.exp(np.minimum(predictor, 40))


def _chance(predictor: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-predictor, 700)))


def _softplus(predictor: Floats) -> Floats:
    return np.maximum(predictor, 0) + np.log1p(np.exp(-np.abs(predictor)))


def successes(trials: Ints | int, chance: Floats, rng: np.random.Generator) -> Floats:
    """Binomial draws of one trial or two, in a fraction of the general method's time."""
    draw, is_pair = rng.random(chance.shape), np.equal(trials, 2)
    return 1.0 * (draw < chance * (1 + is_pair * (1 - chance))) + (is_pair & (draw < chance**2))


@dataclass(frozen=True, kw_only=True, eq=False)
class Families:
    """A column's own values are ``shift + scale * x``, where ``x`` is what is modelled."""

    trials: Ints  # of a binomial column; otherwise NORMAL or POISSON
    shift: Floats
    scale: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Two values are binary, and 0/1/2 is two trials. Counts have zeros and a wide spread."""
        low, high = column_ranges(values)
        mean, variance = mean_and_variance(values)
        is_binary, is_count = np.ones(len(low), bool), low == 0
        # The first rows rule out most columns, which spares a pass over the rest.
        for rows in (values[:100], values):
            inner = rows[:, is_binary]
            is_between = (inner > low[is_binary]) & (inner < high[is_binary])
            is_binary[is_binary] = ~is_between.any(axis=0)
            is_count[is_count] = ~(rows[:, is_count] > np.floor(rows[:, is_count])).any(axis=0)
        trials: Ints = np.select(
            [is_binary, is_count & (high == 2), is_count & (variance > 0.8 * mean)],
            [1, 2, POISSON],
            NORMAL,
        )
        return cls(
            trials=trials,
            shift=np.asarray(np.where(trials == NORMAL, mean, low)),
            scale=np.select([trials == NORMAL, is_binary], [np.sqrt(variance), high - low], 1.0),
        )

    @property
    def is_normal(self) -> Bools:
        return self.trials == NORMAL

    def encode(self, values: Floats) -> tuple[Floats, Floats]:
        """The modelled values with zero where missing, and 1 where they are not."""
        missing = np.isnan(values)
        return np.where(missing, 0.0, (values - self.shift) / self.scale), 1.0 - missing

    def decode(self, x: Floats) -> Floats:
        return self.shift + self.scale * x

    def _by_family(self, predictor: Floats, normal: Any, binomial: Any, poisson: Any) -> Floats:
        """Each function of its own columns. That of a binomial is for one trial."""
        out = np.empty(predictor.shape)
        kinds = self.is_normal, self.trials > 0, self.trials == POISSON
        for chosen, function in zip(kinds, (normal, binomial, poisson), strict=True):
            at = slice(None) if chosen.all() else chosen
            out[:, at] = function(predictor[:, at])
        out *= np.maximum(self.trials, 1)
        return out

    def cumulant(self, predictor: Floats) -> Floats:
        return self._by_family(predictor, lambda x: x**2 / 2, _softplus, _rate)

    def mean(self, predictor: Floats) -> Floats:
        return self._by_family(predictor, np.positive, _chance, _rate)

    def slope(self, predictor: Floats) -> Floats:
        """Of the mean."""
        return self._by_family(predictor, np.ones_like, lambda x: _chance(x) * _chance(-x), _rate)

    def link(self, mean: Floats) -> Floats:
        """The predictor that gives about this mean, kept off the ends of the range."""
        share = np.clip(mean / np.maximum(self.trials, 1), 0.005, 0.995)
        choices = [mean, np.log(np.maximum(mean, 0.005))]
        return np.select(
            [self.is_normal, self.trials == POISSON], choices, np.log(share / (1 - share))
        )

    def log_likelihood(self, values: Floats, predictor: Floats, variance: Floats) -> Floats:
        """In the columns' own units. ``variance`` is 1 for all but normal columns."""
        x = (values - self.shift) / self.scale
        base = -(x**2 / variance + np.log(2 * np.pi * variance * self.scale**2)) / 2
        if (at := ~self.is_normal).any():
            counts, trials = x[:, at], self.trials[at]
            # Most entries are 0 or 1, for which the factorials are too.
            ways = np.where(counts == 1, np.log(np.abs(trials)), 0 * counts)
            large = (counts > 1) & (trials == POISSON)
            ways[large] = -gammaln(counts[large] + 1)
            # Decoding and encoding a value can round it just past the end of its range.
            ways[(counts < -1e-6) | ((counts > trials + 1e-6) & (trials != POISSON))] = -np.inf
            base[:, at] = ways
        return base + (x * predictor - self.cumulant(predictor)) / variance

    def sample(self, predictor: Floats, variance: Floats, rng: np.random.Generator) -> Floats:
        x = self.mean(predictor)
        at = self.is_normal
        x[:, at] += np.sqrt(variance[:, at]) * rng.standard_normal((len(x), at.sum()))
        if (at := self.trials > 0).any():
            x[:, at] = successes(self.trials[at], x[:, at] / self.trials[at], rng)
        x[:, self.trials == POISSON] = rng.poisson(x[:, self.trials == POISSON])
        return self.decode(x)
