"""The model behind every default estimate: ``naive = effect + L w + error``.

    error[j]  ~ N(0, variance[j] + strength * loading_variance[j]), independently
    effect[j] ~ spike and slab: 0 with chance pi, and else from the slab
    pi        = 0 with chance 1/3, and else uniform
    the slab  = N(0, tau²), N(mu, tau²) or N(±mu, tau²), with chances 1/2, 1/4 and 1/4
    mu, tau   ~ N(0, 1), in units of the naive estimates' size
    R² of w   ~ uniform up to a limit, with a uniform direction
    strength  = |w|², times a Pareto factor for confounding that the fitted L misses

Null controls have no effect. ``particles`` and ``mode`` are two ways to the same posterior.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats, squared_norms

# The index of the Pareto factor: the strength is over twice |w|² one time in eight.
PARETO_INDEX = 3.0


@dataclass(frozen=True, kw_only=True, eq=False)
class BiasModel:
    """One row for each effect, in the data's units."""

    naive: Floats
    loadings: Floats  # (effects, factors): the estimate of L
    variance: Floats  # of the naive error, apart from its part along L, which w takes up
    loading_variance: Floats  # of each loading
    df: Floats
    scale: Floats  # makes effects comparable; its sign makes them so however they were coded
    informative: Bools  # the effects that are separate evidence on w
    count: float  # the number of independent rows that the data are worth
    # A limit on the Pareto factor, for when there are effects enough to outweigh its prior.
    largest_inflation: float = 1.0
    # If the loadings are on every direction of the residuals, how many of those are factors.
    n_factors: int | None = None
    # The strength at which errors are as large as the rows' own noise, for when no spike shows it.
    noise_strength: float | None = None

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    @property
    def t_variance(self) -> Floats:
        return 1 / (1 - 2 / np.maximum(self.df, 4))

    def combined(self, weights: Floats, variance: Floats | None = None) -> Self:
        """The model of weighted sums of the effects, whose errors are by default independent."""
        return replace(
            self,
            naive=weights @ self.naive,
            loadings=weights @ self.loadings,
            variance=weights**2 @ self.variance if variance is None else variance,
            loading_variance=weights**2 @ self.loading_variance,
            df=np.where(weights != 0, self.df, self.df.max()).min(axis=1),
            scale=np.ones(len(weights)),
            informative=np.zeros(len(weights), dtype=bool),
        )


def loading_moments(draws: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """From aligned draws of L: its estimate, and the variance of each row's entries.

    An error that all rows share, such as one in the factors' scale, only changes the meaning of w.
    So what counts is the part of each draw that is no linear map of the estimate.
    """
    mean, sd = draws.mean(axis=0), np.sqrt(variance)[:, None]
    if len(draws) == 1 or not mean.size:
        return mean, np.zeros(len(mean))
    draws, basis = draws[:: max(1, len(draws) // 400)] / sd, np.linalg.qr(mean / sd)[0]
    own = squared_norms(draws - basis @ (basis.T @ draws)).mean(axis=0) / mean.shape[1]
    return mean, own * variance / np.maximum(1 - squared_norms(basis), 1e-9)


class Prior(NamedTuple):
    """Of the confounding. R² is ``|w|² / (1 + |w|²)`` if ``is_odds``, and else ``|w|²``."""

    limit: float  # on |w|²
    is_odds: bool
    # The odds of no confounding, which only the point estimate entertains, and their growth with
    # each standard error by which the estimates would move.
    odds_of_none: float = 1.0
    odds_per_error: float = 0.0

    def quantiles(self, shares: Floats, rank: int) -> Floats:
        """Of |w|². One factor's w is itself uniform: a uniform square would rule out zero."""
        r2 = shares ** (1 + (rank == 1)) * self.limit / (1 + self.limit * self.is_odds)
        return r2 / (1 - r2 * self.is_odds)


class Rows(NamedTuple):
    """The informative effects on their common scale, where they have a size of about 1."""

    naive: Floats
    loadings: Floats
    variance: Floats
    loading_variance: Floats
    null: Bools


class Fit(NamedTuple):
    w: Floats  # (draws, factors)
    strength: Floats  # (draws,)
    effects: Floats  # their posterior mean
    log_evidence: float
