"""The effect on one group, from two noisy and independent measures of the confounder.

Weights on the other group are a function of one measure, and balance the other. Noise in either
then averages out, where regressing on a single measure would leave part of the confounding.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from deconfounder.numerics.arrays import Bools, Floats, matrix_power
from deconfounder.numerics.balancing import tilted_weights
from deconfounder.numerics.two_stage import anderson_rubin


@dataclass(frozen=True, kw_only=True, eq=False)
class TwoGroups:
    y: Floats
    target: Bools  # the group whose other outcome is wanted
    covariates: Floats  # standardised, without an intercept
    weights: Floats

    def design(self, *scores: Floats) -> Floats:
        return np.column_stack([np.ones(len(self.y)), self.covariates, *scores])

    @property
    def target_shares(self) -> Floats:
        return self.weights * self.target / self.weights[self.target].sum()


@dataclass(frozen=True, eq=False)
class Bridge:
    weights: Floats  # (rows,): zero in the target group, and summing to one
    residuals: Floats  # (rows,): of the outcome, from its prediction by the balanced measure
    is_tilted: bool
    leverage: Floats | float = 0.0

    @property
    def influence(self) -> Floats:
        """What leaving each row out would do. A heavy or wild row hides in its own residual."""
        return self.weights * self.residuals / np.maximum(np.abs(1 - self.leverage), 1e-10)


def fit_bridge(rows: TwoGroups, instrument: Floats, balanced: Floats, tilt: bool) -> Bridge:
    """Linear weights are two-stage least squares. Tilted ones also suit a non-linear outcome."""
    others, shares = ~rows.target, rows.target_shares
    left, right = rows.design(instrument), rows.design(balanced)
    base, goal = rows.weights[others], shares @ right
    tilted = tilted_weights(left[others, 1:], (right[others] - goal)[:, 1:], base) if tilt else None
    base = base if tilted is None else tilted[0]
    inverse = np.linalg.pinv((left[others].T * base) @ right[others], rcond=1e-11)
    weights, leverage = np.zeros((2, len(rows.y)))
    leverage[others] = base * np.sum(right[others] @ inverse * left[others], axis=1)
    weights[others] = base if tilted else base * (left[others] @ (goal @ inverse))
    slopes = inverse @ (left[others].T @ (base * rows.y[others]))
    return Bridge(weights, rows.y - right @ slopes, tilted is not None, leverage)


class Instruments:
    """The homoskedastic reduced form, which says how strong the instruments are."""

    def __init__(self, rows: TwoGroups, instrument: Floats, balanced: Floats, fitted: int = 0):
        """Each of the ``fitted`` weights behind the measures correlates them a little by chance."""
        self.fitted = fitted
        others, shares, rank = ~rows.target, rows.target_shares, instrument.shape[1]
        design = rows.design()
        root = np.sqrt(rows.weights[others] / rows.weights[others].mean())[:, None]
        solver = np.linalg.pinv(design[others] * root)
        columns = np.column_stack([rows.y, balanced, instrument])
        columns = columns - design @ (solver @ (columns[others] * root))
        both, own = columns[others, : rank + 1] * root, columns[others, rank + 1 :] * root
        explained = matrix_power(own.T @ own, -0.5) @ own.T @ both
        self.explained = explained.T @ explained
        self.noise = both.T @ both / max(others.sum() - design.shape[1], 1)
        self.gap = shares @ columns[:, : rank + 1]
        self.gap_variance = shares @ shares + np.sum((shares @ design @ solver) ** 2)
        rest = matrix_power(self.noise[1:, 1:] - self.explained[1:, 1:] / others.sum(), -0.5)
        # Cragg and Donald's statistic, on the scale of a first-stage F.
        least = float(np.linalg.eigvalsh(rest @ self.explained[1:, 1:] @ rest)[0])
        self.strength = max(least - 2 * fitted, 0) / rank

    def anderson_rubin(self, level: float, inflation: float) -> tuple[float, float]:
        """The interval that holds however weak the instruments."""
        excess = self.explained - chdtri(1 + self.fitted, 1 - level) * inflation * self.noise
        scale = np.sqrt(np.diag(self.noise)) + 1e-300
        return anderson_rubin(excess, scale, self.gap, self.gap_variance)
