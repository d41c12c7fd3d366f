"""Test for correlation that a factor model leaves unexplained."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deconfounder.factors.linear.fit import Noise, fit_factors
from deconfounder.factors.linear.posterior import canonical_form
from deconfounder.numerics.covariance import Covariance, wishart_roots

SIGNIFICANCE = 0.01


@dataclass(frozen=True, kw_only=True)
class Dependence:
    eigenvalue: float  # the largest, of the residuals' correlation matrix
    expected: float  # its mean in data drawn from the model
    p: float

    @property
    def remains(self) -> bool:
        return self.p <= SIGNIFICANCE


def against_bootstrap(observed: float, simulate: Callable[[], float]) -> Dependence:
    """Draw only until the answer is plain (Besag and Clifford 1991).

    A value far beyond all draws is given the smallest p that the full 199 could give.
    """
    draws: list[float] = []
    while len(draws) < 199:
        draws.append(simulate())
        above = sum(draw >= observed for draw in draws)
        if above >= 5:
            return Dependence(
                eigenvalue=observed, expected=float(np.mean(draws)), p=above / len(draws)
            )
        if len(draws) >= 15 and not above and observed > max(draws) + 6 * np.std(draws):
            break
    return Dependence(eigenvalue=observed, expected=float(np.mean(draws)), p=(above + 1) / 200)


def linear_dependence(covariance: Covariance, rank: int, noise: Noise, seed: int) -> Dependence:
    """From cross-products alone. Each bootstrap sample is refitted, as the data were."""
    matrix = covariance.dense if noise == "equal" else canonical_form(covariance.dense)[0]
    count, tolerance = round(covariance.count, 4), 1e-3 * len(matrix)
    fitted = fit_factors(Covariance.of_matrix(matrix, count), rank, noise, tolerance=tolerance)
    root = np.linalg.cholesky(fitted.covariance)
    rng = np.random.default_rng([seed, 6])

    def statistic(sample: Covariance) -> float:
        refit = fit_factors(sample, rank, noise, start=fitted, tolerance=tolerance)
        return float(sample.leading(np.sqrt(refit.noise), rank + 1, refit.axes)[0][rank])

    def simulate() -> float:
        drawn = root @ wishart_roots(len(root), count, 1, rng)[0]
        return statistic(Covariance.of_matrix(drawn @ drawn.T, count))

    return against_bootstrap(statistic(Covariance.of_matrix(matrix, count)), simulate)
