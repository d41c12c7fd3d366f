"""Held-out checks of any factor model (thesis equations 3.12 to 3.14)."""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from deconfounder.data.matrices import already_screened
from deconfounder.factors.linear.dependence import Dependence, against_bootstrap
from deconfounder.factors.protocol import FactorModel, Latent
from deconfounder.numerics.arrays import (
    Floats,
    Ints,
    rounded_off,
    squared_norms,
    stable_argsort,
    zero_filled,
)
from deconfounder.numerics.covariance import Covariance
from deconfounder.numerics.families import Families
from deconfounder.numerics.folds import stable_order

HELD_SHARE = 0.2
_REPLICATES = 12


def _places(block: Floats) -> Ints:
    """A place for each column that their order, units and signs cannot change."""
    centred = zero_filled(
        block - np.nansum(block, axis=0) / np.maximum((~np.isnan(block)).sum(axis=0), 1)
    )
    mark = np.random.default_rng(0).standard_normal(len(block)) @ centred
    return np.argsort(stable_argsort(rounded_off(mark**2 / (squared_norms(centred.T) + 1e-300))))


class HeldOut:
    """The data with some entries blanked, among the first ``width`` columns of some rows."""

    def __init__(
        self,
        values: Floats,
        seed: int,
        most_cells: int = 30_000,
        width: int | None = None,
        by_content: bool = False,
    ):
        """With ``by_content``, the same entries are blanked in any order of the columns."""
        self.values, self.seed, self.width = values, seed, width or values.shape[1]
        self.order = stable_order(values - np.nanmean(values, axis=0), seed)
        rows = self.order[: max(most_cells // values.shape[1], 100)]
        block = values[rows]
        held = np.random.default_rng([seed, 7]).random(block.shape) < HELD_SHARE
        if by_content:
            held = held[:, _places(block)]
        held &= ~np.isnan(block)
        # A column's extremes stay, so that it keeps its type and never becomes constant.
        for extreme in (
            np.where(np.isnan(block), np.inf, block).argmin(axis=0),
            np.where(np.isnan(block), -np.inf, block).argmax(axis=0),
        ):
            held[extreme, np.arange(block.shape[1])] = False
        held[:, self.width :] = False
        self.training = values.copy()
        self.training[rows] = np.where(held, np.nan, block)
        self.rows, self.is_held = rows[held.any(axis=1)], held[held.any(axis=1)]

    @cached_property
    def families(self) -> Families:
        """Of the first ``width`` columns."""
        return Families.of(self.values[:, : self.width])

    def sample(self, count: int) -> "HeldOut":
        """About so many rows. They include each column's extremes, so that it keeps its type."""
        ordered = self.values[self.order]
        extremes = np.nanargmin(ordered, axis=0), np.nanargmax(ordered, axis=0)
        return HeldOut(ordered[np.union1d(np.arange(count), extremes)], self.seed, width=self.width)


class Trial:
    """One model, fitted without the held-out entries. Each check is made when it is asked for."""

    def __init__(self, model: FactorModel, data: HeldOut):
        self.model, self.data = model, data
        with already_screened():
            self.fit = model.fit(data.training)
        self._posterior = self.fit.infer(data.training[data.rows])

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.data.seed, 8, stream])

    def _log_scores(self, posterior: Latent) -> Floats:
        # Few columns leave the posterior broad, and need the most draws.
        n_draws = int(np.clip(1_200_000 // self.data.is_held.size, 40, 400))
        rng, entries = self._rng(0), self.data.values[self.data.rows]
        draws = [
            self.fit.log_likelihood(entries, posterior.draw(rng))[self.data.is_held]
            for _ in range(n_draws)
        ]
        return logsumexp(draws, axis=0) - np.log(n_draws)

    @cached_property
    def log_scores(self) -> Floats:
        """The log predictive density of each held-out entry."""
        return self._log_scores(self._posterior)

    @cached_property
    def unaided_log_scores(self) -> Floats:
        """The same without the rest of the row, which the factors should be able to improve on."""
        return self._log_scores(self.fit.infer(np.full(self.data.is_held.shape, np.nan)))

    @cached_property
    def discrepancies(self) -> Floats:
        """Each row's expected log likelihood: for the held-out entries, then for replicates."""
        rng, is_held = self._rng(1), self.data.is_held
        draws = [self._posterior.draw(rng) for _ in range(5)]
        tables = [self.data.values[self.data.rows]]
        tables += [self.fit.sample(self._posterior.draw(rng), rng) for _ in range(_REPLICATES)]
        totals = [
            sum(np.where(is_held, self.fit.log_likelihood(table, z), 0).sum(axis=1) for z in draws)
            for table in tables
        ]
        return np.array(totals) / (len(draws) * is_held.sum(axis=1))

    @property
    def predictive_score(self) -> float:
        """The chance that replicates are less likely than the real entries. Ties count half."""
        observed, replicated = self.discrepancies[0], self.discrepancies[1:]
        return float(np.where(np.isclose(replicated, observed), 0.5, replicated < observed).mean())

    @cached_property
    def _completed(self) -> tuple[Floats, Floats, Floats]:
        """Rows, a posterior draw for each, and its reconstruction.

        If the model is right, the residuals from such a draw are distributed like its own noise.
        """
        values = self.data.values[self.data.order[: max(500_000 // self.data.values.shape[1], 500)]]
        latent = self.fit.infer(values).draw(self._rng(2))
        return values, latent, self.fit.reconstruct(latent)

    @property
    def latent(self) -> Floats:
        """Posterior draws, which across rows follow the prior if the model is right."""
        return self._completed[1]

    def _residuals(self, rng: np.random.Generator | None) -> Floats:
        """Of the data, or with a generator, of a replicate."""
        values, latent, expected = self._completed
        entries = values if rng is None else self.fit.sample(latent, rng)
        return np.where(np.isnan(values), 0.0, entries - expected)[:, : self.data.width]

    @cached_property
    def dependence(self) -> Dependence:
        def statistic(residuals: Floats) -> float:
            covariance = Covariance.of_rows(residuals, len(residuals), len(residuals))
            return float(covariance.leading(np.sqrt(covariance.variances + 1e-300), 1, None)[0][0])

        rng = self._rng(3)
        return against_bootstrap(
            statistic(self._residuals(None)), lambda: statistic(self._residuals(rng))
        )

    @cached_property
    def noise_fits(self) -> bool:
        """Whether each column's residuals have the size, skew and tails of the model's noise."""
        rng = self._rng(4)
        spread = np.sqrt((self._residuals(rng) ** 2).mean(axis=0)) + 1e-300

        def shapes(residuals: Floats) -> Floats:
            """The mean and mean square of four powers, bounded so that their averages are close
            to normal even for rare counts."""
            squashed = np.tanh(residuals / spread / 2)
            square = squashed**2
            powers = np.array([squashed, square, square * squashed, square**2])
            return np.array([powers.mean(axis=1), squared_norms(powers.mT) / len(square)])

        mean, second = np.mean([shapes(self._residuals(rng)) for _ in range(4)], axis=0)
        observed = self._residuals(None)
        error = np.sqrt(np.maximum(second - mean**2, 0) * 1.25 / len(observed))
        return bool(np.all(np.abs(shapes(observed)[0] - mean) <= 4.5 * error + 1e-12))


def gain(scores: Floats, rival: Floats) -> float:
    """How far one set of held-out scores beats another, in standard errors."""
    # An entry that no draw happened to come near must not decide.
    gaps = np.clip(scores - rival, -5, 5)
    return float(gaps.mean() * np.sqrt(len(gaps)) / (gaps.std() + 1e-300))
