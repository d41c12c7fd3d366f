"""Posterior draws of a factor model, run until they have converged."""

from dataclasses import dataclass

import numpy as np

from deconfounder.errors import ConvergenceError
from deconfounder.factors.convergence import r_hat_and_effective_draws
from deconfounder.factors.linear import density as factor_density
from deconfounder.factors.linear.fit import best_of_starts
from deconfounder.factors.linear.nuts import run_chain
from deconfounder.numerics.arrays import (
    Floats,
    Ints,
    aligned,
    matrix_power,
    rounded_off,
    signs,
    squared_norms,
)
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.covariance import Covariance, wishart_roots

CHAINS = 4
LONGEST_CHAIN = 64_000
_KEPT_DRAWS = 2000

# The largest R-hat and fewest effective draws: for a result, and for comparing ranks.
STRICT = (1.01, 400.0)
ROUGH = (1.05, 100.0)


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """The worst over the columns' total and noise variances, which rotation does not change."""

    draws: int
    r_hat: float
    effective_draws: float
    divergences: int

    def meets(self, r_hat: float, effective_draws: float) -> bool:
        return (
            self.r_hat <= r_hat
            and self.effective_draws >= effective_draws
            and self.divergences <= self.draws / 100
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class FactorDraws:
    loadings: Floats  # (draws, columns, rank), rotated to agree
    noise: Floats  # (draws, columns)
    diagnostics: Diagnostics | None = None

    @property
    def covariances(self) -> Floats:
        size = self.noise.shape[1]
        return self.loadings @ self.loadings.mT + self.noise[:, :, None] * np.eye(size)


def canonical_form(matrix: Floats) -> tuple[Floats, Ints, Floats]:
    """A correlation matrix that no change of units, signs or order alters.

    Returns it, the original position of each of its columns, and their signed scales.
    """
    scale = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(scale, scale)
    order = np.argsort(-rounded_off(squared_norms(correlation)), kind="stable")
    sign = signs(correlation[order[0], order])
    canonical = rounded_off(correlation[np.ix_(order, order)] * np.outer(sign, sign))
    return canonical, order, scale[order] * sign


class FactorSampler:
    """Chains that share their tuning. Asking for a stricter standard carries on from the last."""

    def __init__(self, covariance: Covariance, rank: int, seed: int):
        correlation, self._order, self._units = canonical_form(covariance.dense)
        count = round(covariance.count, 4)
        self._shape = (len(correlation), rank)
        self._rngs = np.random.default_rng([seed, rank]).spawn(CHAINS)
        self._targets = [factor_density.workspace(correlation, count, rank) for _ in self._rngs]
        mode = best_of_starts(Covariance.of_matrix(correlation, count), rank)
        self._positions = np.tile(
            factor_density.to_position(mode.loadings, mode.noise), (CHAINS, 1)
        )
        self._scale = np.full(self._positions.shape[1], count**-0.5)
        self._step, self._acceptance = 0.2, 0.8
        self._latest = self._advance(30, tuning=True)[0]
        self._diagnostics: Diagnostics | None = None
        self._made: dict[int, FactorDraws] = {}

    def draw(self, standard: tuple[float, float] = STRICT) -> FactorDraws:
        """Double the chains until they meet the standard."""
        count = _KEPT_DRAWS // (2 if standard == ROUGH else 1)
        while not (
            self._diagnostics
            and self._diagnostics.meets(*standard)
            and self._diagnostics.draws >= count
        ):
            self._run_longer(count, LONGEST_CHAIN // (16 if standard == ROUGH else 1))
        if (made := self._made.get(count)) and made.diagnostics is self._diagnostics:
            return made
        kept = self._latest[:, :: self._diagnostics.draws // count].reshape(count, -1)
        loadings, noise = factor_density.from_positions(kept, *self._shape)
        restore = np.argsort(self._order)
        self._made[count] = FactorDraws(
            loadings=(aligned(loadings) * self._units[:, None])[:, restore],
            noise=(noise * self._units**2)[:, restore],
            diagnostics=self._diagnostics,
        )
        return self._made[count]

    def _run_longer(self, first: int, longest: int) -> None:
        last = self._diagnostics
        if last and last.draws >= CHAINS * longest:
            raise ConvergenceError(
                f"The factor model of rank {self._shape[1]} did not converge in {last.draws:,} "
                f"draws (R-hat {last.r_hat:.3f}, {last.effective_draws:.0f} effective draws). The "
                "data may fit several different models of that rank: try another rank."
            )
        length = (last.draws if last else first) // CHAINS
        if last and last.divergences > last.draws / 100:
            # Draws that could not enter part of the posterior are no start for better ones.
            self._acceptance, last = (1 + self._acceptance) / 2, None
            length *= 2
        earlier = self._latest
        if not last or not last.meets(*ROUGH):
            for window in (60, 40):
                self._learn_scale()
                self._latest = self._advance(window, tuning=True)[0]
        self._latest, divergences = self._advance(length)
        if last:
            self._latest = np.concatenate([earlier, self._latest], axis=1)
            divergences += last.divergences
        self._diagnostics = _diagnose(self._latest, *self._shape, divergences)

    def _advance(self, length: int, tuning: bool = False) -> tuple[Floats, int]:
        """Run in short bursts, between which Ctrl-C is heard."""
        draws = np.empty((CHAINS, length, len(self._scale)))
        acceptance, divergences = self._acceptance if tuning else 0.0, 0
        for span in spans(length, len(self._scale), 32_000):

            def run(chain: int, span: slice = span) -> tuple[float, int]:
                return run_chain(
                    self._positions[chain],
                    draws[chain, span],
                    self._step,
                    acceptance,
                    self._scale,
                    self._targets[chain],
                    self._rngs[chain],
                )

            steps, diverged = zip(*map_blocks(run, range(CHAINS)), strict=True)
            divergences += sum(diverged)
            if tuning:
                self._step = float(np.median(steps))
        return draws, divergences

    def _learn_scale(self) -> None:
        """Scale each coordinate by its curvature, the same for all loadings of one column."""
        flat = self._latest.reshape(-1, len(self._scale))
        flat = np.ascontiguousarray(flat[:: max(1, len(flat) // 200)])
        gradients = np.empty_like(flat)
        for position, gradient in zip(flat, gradients, strict=True):
            factor_density.log_density(position, gradient, self._targets[0])
        size, rank = self._shape
        curvature = (gradients**2).mean(axis=0)
        by_loading = curvature[: size * rank].reshape(rank, size)
        by_loading[:] = by_loading.sum(axis=0) / max(rank, 1)
        self._scale = curvature**-0.5


def _diagnose(positions: Floats, size: int, rank: int, divergences: int) -> Diagnostics:
    loadings, noise = factor_density.from_positions(positions, size, rank)
    watched = np.moveaxis(np.concatenate([noise, squared_norms(loadings) + noise], axis=2), 2, 0)
    r_hat, effective = r_hat_and_effective_draws(watched)
    return Diagnostics(
        draws=positions.shape[0] * positions.shape[1],
        r_hat=float(r_hat.max()),
        effective_draws=float(effective.min()),
        divergences=divergences,
    )


def sample_unstructured(covariance: Covariance, seed: int) -> FactorDraws:
    """The posterior of a covariance with no factor structure, as loadings of full rank."""
    correlation, order, units = canonical_form(covariance.dense)
    rng = np.random.default_rng([seed, 4])
    roots = wishart_roots(len(order), round(covariance.count, 4), _KEPT_DRAWS, rng)
    loadings = matrix_power(correlation, 0.5) @ matrix_power(roots @ roots.mT, -0.5)
    return FactorDraws(
        loadings=(loadings * units[:, None])[:, np.argsort(order)],
        noise=np.zeros((_KEPT_DRAWS, len(order))),
    )
