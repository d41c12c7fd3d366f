"""The factors of many columns, from the eigenvalues of their covariance.

With few rows for each column, a held-out score keeps only the strongest factors, since it pays for
every loading. Confounding acts through the weak ones too, and all columns together measure them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from deconfounder.factors.linear.dependence import Dependence
from deconfounder.factors.linear.fit import Factors, moderated_noise
from deconfounder.factors.linear.structure import (
    MOST_SAMPLED_COLUMNS,
    MOST_SEARCHED_RANK,
    LinearStructure,
    RankChoice,
)
from deconfounder.numerics.arrays import Bools, Floats, squared_norms
from deconfounder.numerics.covariance import Covariance

# Of the Tracy-Widom law, which is close enough to normal for a test at 1%.
_LARGEST_MEAN, _LARGEST_SD = -1.21, 1.39


def has_few_rows(n_columns: int, df: float) -> bool:
    return n_columns > MOST_SAMPLED_COLUMNS and df < 5 * n_columns


def against_noise(value: float, mean: float, rows: float, columns: float) -> Dependence:
    """An eigenvalue against the largest that noise would give (Johnstone 2001).

    ``mean`` is the total of it and the smaller ones, over the rows.
    """
    unit, root = mean / columns, np.sqrt(rows) + np.sqrt(columns)
    scale = unit * root * (rows**-0.5 + columns**-0.5) ** (1 / 3)
    expected = unit * root**2 + _LARGEST_MEAN * scale
    p = float(ndtr((expected - value) / (_LARGEST_SD * scale)))
    return Dependence(eigenvalue=float(value), expected=expected, p=p)


def left_out_noise(rows: Floats, scores: Floats, leverage: Floats) -> Floats:
    """What the factors would leave of each row had they been fitted without it, as in HC3.

    Rows with much noise are taken for factors, which leaves them almost none. The rows are divided
    by each column's noise, and ``leverage`` is that of the regression that they are residuals of.
    """
    basis = np.linalg.qr(scores)[0]
    along = basis.T @ rows
    values, turn = np.linalg.eigh(along @ along.T)
    free = max((1 - leverage).sum() - len(values), 1)
    noise = max(squared_norms(rows).sum() - values.sum(), 1e-12) / free
    shares = np.maximum(1 - noise / np.maximum(values, noise), 0)
    basis, along, room = basis @ turn, turn.T @ along, np.maximum(1 - leverage, 1e-9)
    left = np.maximum(1 - basis**2 @ shares / room, 1e-3)
    return (rows - (basis * shares) @ along) / left[:, None]


class _Components(NamedTuple):
    values: Floats
    axes: Floats
    noise: Floats  # the variances by which the columns were divided


class Spectrum:
    """Principal components of the columns over their noise, which is refitted in turn."""

    def __init__(self, covariance: Covariance, df: float):
        self.covariance, self.size = covariance, len(covariance.variances)
        self.most = int(min(MOST_SEARCHED_RANK, df // 2, self.size // 4))
        # The rank grows slowly, or columns with much noise would pass for factors and keep them.
        self._found, self.rank = self._components(covariance.variances, 1, None), 0
        for _ in range(12):
            looked = min(2 * self.rank + 1, self.most)
            clear = [self._left(self._found, k).remains for k in range(looked)]
            if self.rank == (rank := [*clear, False].index(False)):
                break
            self.rank, noise = rank, moderated_noise(self._factors(self._found, rank), df)
            self._found = self._components(noise, min(2 * rank + 1, self.most), self._found.axes)

    def _components(self, noise: Floats, rank: int, start: Floats | None) -> _Components:
        return _Components(*self.covariance.leading(np.sqrt(noise), rank + 1, start), noise)

    def _factors(self, found: _Components, rank: int) -> Factors:
        lengths = np.sqrt(np.maximum(found.values[:rank] - 1, 0))
        loadings = found.axes[:, :rank] * lengths * np.sqrt(found.noise)[:, None]
        variances = self.covariance.variances
        noise = np.maximum(variances - squared_norms(loadings), 1e-8 * variances)
        return Factors(loadings=loadings, noise=noise)

    def _left(self, found: _Components, rank: int) -> Dependence:
        rows, columns = max(self.covariance.count - rank, 1), self.size - rank
        rest = (self.covariance.variances / found.noise).sum() - found.values[:rank].sum()
        return against_noise(found.values[rank], max(rest, 1e-12) / rows, rows, columns)

    def _at(self, rank: int) -> _Components:
        found = self._found
        return (
            found if rank < len(found.values) else self._components(found.noise, rank, found.axes)
        )

    def factors(self, rank: int) -> Factors:
        return self._factors(self._at(rank), rank)

    def left(self, rank: int) -> Dependence:
        return self._left(self._at(rank), rank)

    def choice(self, given: int | None) -> RankChoice:
        rank = self.rank if given is None else given
        return RankChoice(
            rank=rank,
            method="eigenvalues" if given is None else "given",
            dependence=(left := self.left(rank)),
            incomplete=left.remains and rank < self.rank,
        )

    def largest_inflation(self, rank: int) -> float:
        """One over the share of the weakest factor's eigenvalue that is not noise."""
        left = self.left(rank)
        if left.remains or not rank:
            return np.inf
        weakest = self._at(rank).values[rank - 1]
        return float(weakest / max(weakest - left.expected, 1e-6 * weakest))


class SpectralStructure(LinearStructure):
    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.sample.covariance, self.sample.total)

    def mode(self, rank: int) -> Factors:
        if rank not in self._modes:
            factors = self.spectrum.factors(rank)
            if self.sample.incomplete.any():
                factors = self.sample.fit(rank, start=factors, tolerance=1e-2 * self.size)
            self._modes[rank] = factors
        return self._modes[rank]

    def unidentified(self, rank: int) -> Bools:
        """A factor on two of so many columns does not stand out from the noise."""
        return np.zeros(self.size, dtype=bool)

    def given(self, rank: int) -> RankChoice:
        return self.spectrum.choice(rank)

    def chosen(self) -> RankChoice:
        return self.spectrum.choice(None)

    def largest_inflation(self, rank: int) -> float:
        return self.spectrum.largest_inflation(rank)

    def least_noise(self, rank: int) -> Floats:
        return self.mode(max(rank, self.spectrum.rank)).noise
