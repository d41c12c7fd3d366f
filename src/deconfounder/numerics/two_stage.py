"""Two-stage least squares with proxies, on columns that have had the covariates taken out."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtri

from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, matrix_power, squared_norms
from deconfounder.numerics.components import effective_count
from deconfounder.numerics.projection import Projection
from deconfounder.numerics.regression import Slopes, critical_t, regress

# Below this first-stage F, the usual interval is joined by one that needs no strong instruments.
WEAK = 30.0
# A test of the proxies with this p-value or less leaves the effect unidentified.
REFUTED = 0.001


def anderson_rubin(
    excess: Floats, scale: Floats, gap: Floats, gap_variance: float
) -> tuple[float, float]:
    """The effects that some value of the other slopes reconciles with the data.

    This is the subset test (Guggenberger and others 2012), valid however weak the instruments.
    The arrays are over the outcome and then the instrumented columns: ``excess`` is what the
    instruments explain of them beyond the critical value, and ``gap`` their slopes on the
    treatment. The set is unbounded, or else given as such, when it is not an interval.
    """
    excess = excess / np.outer(scale, scale)
    if np.linalg.eigvalsh(excess)[1] <= 0:
        return -np.inf, np.inf
    inverse = np.linalg.inv(excess) / np.outer(scale, scale)
    square, linear = inverse[0, 0], inverse[0] @ gap
    if square >= 0:
        return -np.inf, np.inf
    spread = np.sqrt(max(linear**2 - square * (gap_variance + gap @ inverse @ gap), 0))
    return float((linear + spread) / square), float((linear - spread) / square)


@dataclass(frozen=True, kw_only=True, eq=False)
class ProxyFit:
    """The slopes of the treatments, and the reduced form behind them."""

    slopes: Slopes
    scores: Floats  # (clusters or rows, treatments): what each adds to each slope's error
    explained: Floats  # by the instruments, in units of the moments' real variance
    noise: Floats
    gap: Floats  # (1 + rank,): the first treatment's slopes
    gap_variance: float
    strength: float  # Cragg and Donald's statistic, on the scale of a first-stage F
    surplus: int  # instruments beyond those needed
    chosen: int  # directions of the proxies that the data passed over
    agreement: float  # the p-value of the surplus instruments; NaN if there are none

    @property
    def is_strong(self) -> bool:
        # Each surplus instrument adds to the bias of two-stage least squares.
        return self.strength >= max(WEAK, 10 * self.surplus)

    def interval(self, se: float, df: float, level: float) -> tuple[float, float]:
        """For the first treatment, given the error to use if the proxies are strong."""
        estimate, half = self.slopes.estimate[0], critical_t(df, level) * se
        if self.is_strong:
            return estimate - half, estimate + half
        count = 1 + self.surplus + self.chosen
        excess = self.explained - count * fdtri(count, df, level) * self.noise
        scale = np.sqrt(np.diag(self.noise))
        low, high = anderson_rubin(excess, scale, self.gap, self.gap_variance)
        return min(low, estimate - half), max(high, estimate + half)


class Proxies:
    """Outcome proxies stand in for the confounders, with treatment proxies as their instruments."""

    def __init__(
        self,
        outcome: Floats,
        treatments: Floats,
        instruments: Floats,
        proxies: Floats,
        projection: Projection,
        clusters: Ints | None,
    ):
        self.outcome, self.treatments, self.instruments = outcome, treatments, instruments
        self.projection, self.clusters = projection, clusters
        own, others = (
            np.linalg.qr(proxies)[0],
            np.linalg.qr(np.hstack([treatments, instruments]))[0],
        )
        axes, correlations, _ = np.linalg.svd(own.T @ others)
        # The proxies' canonical variates: first those that say most about the confounders.
        self.variates = own @ axes
        df = len(own) - projection.rank - others.shape[1]
        count = effective_count(np.hstack([proxies, treatments, instruments]), df, clusters)
        ratios = correlations**2 / np.maximum(1 - correlations**2, 1e-12)
        ranks = np.arange(len(ratios))
        cells = (own.shape[1] - ranks) * (others.shape[1] - ranks)
        # For each rank from zero, the p-value of the proxies' showing no further confounder.
        self.suffices = np.append(chdtrc(cells, count * np.cumsum(ratios[::-1])[::-1]), np.nan)

    @property
    def shown(self) -> int:
        """How many confounders the proxies clearly show."""
        return int(np.argmin(self.suffices <= 0.01))

    def _inflation(self, directions: Floats, errors: Floats) -> float:
        """The most by which unequal variances or clusters raise these moments' variance."""
        products = np.zeros((errors.shape[1],) * 2)
        for direction in directions.T:
            scores = cluster_sums(errors * direction[:, None], self.clusters)
            products += scores.T @ scores * len(scores) / (len(scores) - 1)
        return max(float(np.linalg.eigvalsh(products)[-1] / np.sum(directions**2)), 1.0)

    def fit(self, rank: int, robust: bool) -> ProxyFit | None:
        """With this many confounders, or None if the instruments say nothing at all of one.

        The other variates are noise, and serve as covariates. That is valid however they were
        chosen, since the proxies' noise is independent of the treatments and instruments.
        """
        size, n_instruments = self.treatments.shape[1], self.instruments.shape[1]
        exogenous = np.hstack([self.treatments, self.variates[:, rank:]])
        both = np.hstack([self.outcome, self.variates[:, :rank]])
        width = exogenous.shape[1]
        basis, triangle = np.linalg.qr(np.hstack([exogenous, self.instruments]))
        along = basis.T @ both
        relevant = along[width:]
        if np.linalg.svd(relevant[:, 1:], compute_uv=False)[-1] < 1e-7:
            return None
        solver = np.linalg.inv(triangle[:width, :width])[0]
        gap, rest = solver @ along[:width], both - basis @ along
        noise = rest.T @ rest / (len(rest) - self.projection.rank - basis.shape[1])

        bridge = np.linalg.lstsq(relevant[:, 1:], relevant[:, 0])[0]
        fitted = both[:, 1:] - rest[:, 1:]
        # Regressing this on the fitted proxies leaves the residual of the real ones.
        shifted = self.outcome - rest[:, 1:] @ bridge[:, None]
        second = regress(np.hstack([exogenous, fitted]), shifted, self.projection, self.clusters)

        scale = np.sqrt(np.diag(noise))
        whiten = matrix_power(noise / np.outer(scale, scale), -0.5) / scale[:, None]
        explained, gap_variance = relevant.T @ relevant, float(solver @ solver)
        if robust:
            # Residuals with each row left out, since one wild row can pass for a strong instrument.
            left = 1 - squared_norms(basis) / np.maximum(1 - self.projection.leverage, 1e-8)
            errors = rest @ whiten / np.maximum(left, 1e-8)[:, None]
            explained /= self._inflation(basis[:, width:], errors)
            gap_variance *= self._inflation(basis[:, :width] @ solver[:, None], errors)
        first = matrix_power(noise[1:, 1:], -0.5)
        least = np.linalg.eigvalsh(first @ explained[1:, 1:] @ first)[0]
        chosen, surplus = self.variates.shape[1] - rank, n_instruments - rank
        unexplained = max(np.linalg.eigvalsh(whiten.T @ explained @ whiten)[0], 0)
        return ProxyFit(
            slopes=second.slopes.first(size),
            scores=cluster_sums(second.influence[:, :size] * second.residuals, self.clusters),
            explained=explained,
            noise=noise,
            gap=gap,
            gap_variance=gap_variance,
            strength=max(float(least) - 2 * chosen, 0.0) / n_instruments,
            surplus=surplus,
            chosen=chosen,
            agreement=float(chdtrc(surplus, unexplained)) if surplus else np.nan,
        )
