"""Admixture: each row is a blend of hidden populations (Pritchard, Stephens and Donnelly 2000)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from deconfounder.data.matrices import read_first
from deconfounder.errors import InputError
from deconfounder.factors.models import genotypes
from deconfounder.factors.settings import Fitted, Settings
from deconfounder.factors.traits import Traits
from deconfounder.numerics.arrays import Bools, Floats, zero_filled
from deconfounder.numerics.blocks import sum_over_rows
from deconfounder.numerics.cluster import using, warn_if_distributed
from deconfounder.numerics.compiled import kernel, take_logs
from deconfounder.numerics.families import successes
from deconfounder.numerics.fixed_point import accelerate

_CONCENTRATION = 0.5  # of the Dirichlet prior on each row's shares


@dataclass(frozen=True, eq=False)
class Dirichlet:
    concentration: Floats  # (rows, populations)

    @property
    def mean(self) -> Floats:
        return self.concentration / self.concentration.sum(axis=1, keepdims=True)

    @property
    def mean_covariance(self) -> Floats:
        mean = self.mean
        damped = mean / (self.concentration.sum(axis=1, keepdims=True) + 1)
        return np.diag(damped.mean(axis=0)) - damped.T @ mean / len(mean)

    def draw(self, rng: np.random.Generator) -> Floats:
        draws = rng.gamma(self.concentration)
        return draws / draws.sum(axis=1, keepdims=True)


def _alleles(values: Floats, trials: int, columns: tuple[Any, ...] | None) -> tuple[Floats, Floats]:
    """The counts of both alleles, which are both zero where a call is missing."""
    if (wrong := ~np.isin(values, np.arange(trials + 1)) & ~np.isnan(values)).any():
        column = int(wrong.any(axis=0).argmax())
        raise InputError(
            f"Column {columns[column] if columns else column!r} holds "
            f"{values[wrong[:, column], column][0]:g}, but admixture needs allele counts: 0, 1 or "
            "2."
        )
    values = np.ascontiguousarray(values)
    return zero_filled(values), zero_filled(trials - values)


def _for_alleles(frequencies: Floats, flipped: Bools) -> Floats:
    return np.where(flipped[:, None], 1 - frequencies, frequencies)


@kernel
def _per_chance(counts: Floats, chances: Floats) -> float:
    """Overwrite the chances with the counts divided by them. Returns the log likelihood."""
    total, likelihood = 0.0, np.ones(counts.shape[1])
    for i in range(len(counts)):
        count, chance = counts[i], chances[i]
        for j in range(len(count)):
            likelihood[j] *= (chance[j] if count[j] else 1.0) * (chance[j] if count[j] > 1 else 1.0)
            chance[j] = count[j] / chance[j]
        # Logarithms are slow, and twelve likelihoods cannot underflow.
        if i % 12 == 11 or i == len(counts) - 1:
            total += take_logs(likelihood)
    return total


def _step(
    ones: Floats, others: Floats, concentration: Floats, frequencies: Floats
) -> tuple[Floats, Floats, float]:
    """One variational EM step, and the bound on the log likelihood before it."""
    log_shares = digamma(concentration) - digamma(concentration.sum(axis=1, keepdims=True))
    shares = np.exp(log_shares)
    pulls = np.empty_like(shares)

    def of_span(rows: slice) -> tuple[float, Floats, Floats]:
        by_one, by_other = shares[rows] @ frequencies.T, shares[rows] @ (1 - frequencies).T
        value = _per_chance(ones[rows], by_one) + _per_chance(others[rows], by_other)
        pulls[rows] = by_one @ frequencies + by_other @ (1 - frequencies)
        return value, by_one.T @ shares[rows], by_other.T @ shares[rows]

    bound, for_one, for_other = sum_over_rows(of_span, len(ones), 2 * ones.shape[1])
    bound += np.log(frequencies * (1 - frequencies)).sum() / 2
    bound += (gammaln(concentration) + (_CONCENTRATION - concentration) * log_shares).sum()
    bound -= gammaln(concentration.sum(axis=1)).sum()
    carried = frequencies * for_one + 0.5
    return (
        _CONCENTRATION + shares * pulls,
        carried / (carried + (1 - frequencies) * for_other + 0.5),
        float(bound),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class AdmixtureFit(Fitted):
    """``count ~ Binomial(trials, frequencies @ shares)``"""

    frequencies: Floats  # (columns, populations)
    trials: int

    def _values(self, data: Any) -> Floats:
        return self.read_new(data, len(self.frequencies))

    def _packed(self, values: Floats, learn: bool) -> genotypes.Sides | None:
        if self.trials < 2 or not (cohort := genotypes.pack(values)):
            return None
        start = _for_alleles(self.frequencies, cohort.flipped)
        used = np.ones(len(start), bool)
        sides = genotypes.fit_admixture(
            cohort, used, start.shape[1], frequencies=start, learn=learn
        )
        return replace(sides, variants=_for_alleles(sides.variants, cohort.flipped))

    def _climb(self, data: Any, learn: bool) -> tuple[Floats, Floats, bool]:
        ones, others = _alleles(self._values(data), self.trials, self.columns)
        rank, cut = self.frequencies.shape[1], len(ones)
        start = np.repeat(
            _CONCENTRATION + (ones + others).sum(axis=1)[:, None] / rank, rank, axis=1
        )

        def unpack(state: Floats) -> tuple[Floats, Floats]:
            return np.maximum(np.exp(np.minimum(state[:cut], 30)), _CONCENTRATION), np.clip(
                state[cut:], 1e-9, 1 - 1e-9
            )

        def step(state: Floats) -> tuple[Floats, float]:
            concentration, frequencies, bound = _step(ones, others, *unpack(state))
            return np.vstack(
                [np.log(concentration), frequencies if learn else self.frequencies]
            ), bound

        state, converged = accelerate(
            step, np.vstack([np.log(start), self.frequencies]), 1e-7 * ones.size
        )
        return *unpack(step(state)[0]), converged

    def infer(self, data: Any) -> Dirichlet:
        """Mean field counts each allele as if its population were seen, and is far too sure.

        So only its shares are kept, and weighed by the information that the alleles really hold.
        """
        if sides := self._packed(values := self._values(data), learn=False):
            shares, pull = sides.people, np.einsum("ikl,il->ik", sides.curvatures, sides.people)
            information = (
                np.einsum("ikk->ik", sides.curvatures)
                - 2 * pull
                + (pull * shares).sum(axis=1)[:, None]
            )
        else:
            carried = self._climb(data, learn=False)[0] - _CONCENTRATION + 1e-9
            shares = carried / carried.sum(axis=1, keepdims=True)
            chance = shares @ self.frequencies.T
            weights = self.trials * ~np.isnan(values) / (chance * (1 - chance))
            information = weights @ self.frequencies**2 - 2 * (weights * chance) @ self.frequencies
            information += (weights * chance**2).sum(axis=1)[:, None]
        # A share inside the simplex has a binomial's variance. One at a corner has an sd of about
        # one over the Dirichlet's total.
        information, others = np.maximum(information, 0), max(shares.shape[1] - 1, 1)
        total = (shares * information).sum(axis=1) / others + np.sqrt(
            information.sum(axis=1) / others
        )
        return Dirichlet(_CONCENTRATION + shares * total[:, None])

    def refit(self, data: Any) -> Self:
        if sides := self._packed(self._values(data), learn=True):
            return replace(self, frequencies=sides.variants, converged=sides.converged)
        _, frequencies, converged = self._climb(data, learn=True)
        return replace(self, frequencies=frequencies, converged=converged)

    def reconstruct(self, latent: Floats) -> Floats:
        return self.trials * latent @ self.frequencies.T

    def sample(self, latent: Floats, rng: np.random.Generator) -> Floats:
        return successes(self.trials, latent @ self.frequencies.T, rng)

    def log_likelihood(self, data: Any, latent: Floats) -> Floats:
        counts, chance = self._values(data), latent @ self.frequencies.T
        ways = np.log(self.trials) * (counts == 1)
        return ways + xlogy(counts, chance) + xlogy(self.trials - counts, 1 - chance)


class Admixture(Settings):
    """``rank`` populations, for allele counts 0/1/2 or 0/1. The latent shares sum to one."""

    traits = Traits(
        name="admixture",
        suits=lambda columns: columns.are_alleles,
        sums_to_one=True,
        non_negative=True,
        fit_packed=genotypes.fit_admixture,
    )

    def fit(self, data: Any, client: Any = None, *, missing: Any = None) -> AdmixtureFit:
        """A Dask ``client`` only reads Dask data. ``ancestry`` shares out the fit of a fileset."""
        with using(client):
            warn_if_distributed("Admixture of a table")
            values, reading = read_first(data, missing)
        return self._fit(values, reading.columns).read_as(reading)

    def _fit(self, values: Floats, columns: tuple[Any, ...] | None) -> AdmixtureFit:
        self.require_rank(values.shape, min(*values.shape, 100))
        trials = 2 if (values > 1).any() else 1
        if trials == 2 and (cohort := genotypes.pack(values)):
            sides = genotypes.fit_admixture(
                cohort, np.ones(values.shape[1], bool), self.rank, self.seed
            )
            frequencies = _for_alleles(sides.variants, cohort.flipped)
            return AdmixtureFit(
                frequencies=frequencies, trials=2, columns=columns, converged=sides.converged
            )
        ones, others = _alleles(values, trials, columns)
        overall = (ones.sum(axis=0) + 0.5) / ((ones + others).sum(axis=0) + 1)
        noise = np.random.default_rng(self.seed).uniform(-0.8, 0.8, (len(overall), self.rank))
        frequencies = overall[:, None] + noise * (overall * (1 - overall))[:, None]
        return AdmixtureFit(
            frequencies=frequencies, trials=trials, columns=columns, converged=False
        ).refit(values)
