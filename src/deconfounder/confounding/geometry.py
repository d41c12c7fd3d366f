"""The bias geometry: ``naive = effect + L w``, where only the length of ``w`` is limited.

Arrays have one leading entry per draw, so that the error of ``naive`` and ``L`` is carried along.
"""

from dataclasses import dataclass

import numpy as np

from deconfounder.numerics.arrays import Floats, signs, squared_norms
from deconfounder.numerics.regression import critical_t


@dataclass(frozen=True, eq=False)
class Draws:
    naive: Floats  # (draws, effects)
    loadings: Floats  # (draws or 1, effects, factors)
    # (draws, effects): the loading on a confounder that no other effect shares.
    private: Floats
    # Loadings are ``scale * loadings + error * shock``, too large to form for many effects.
    scale: Floats | float = 1.0  # (draws, 1)
    error: Floats | float = 0.0  # (effects,)
    shock: Floats | None = None  # (draws, factors)


@dataclass(frozen=True, kw_only=True, eq=False)
class LeastConfounding:
    """The shortest ``w`` that explains the null controls, and what it leaves free."""

    shift: Floats  # (draws, factors): w0
    min_squared_radius: Floats  # (draws,): its squared length, private directions included
    fixed: Floats  # (draws, factors, r): the directions of w that the nulls determine
    disagreement: tuple[float, int] | None = None  # chi-squared, and its degrees of freedom


def unconstrained(n_draws: int, rank: int) -> LeastConfounding:
    return LeastConfounding(
        shift=np.zeros((n_draws, rank)),
        min_squared_radius=np.zeros(n_draws),
        fixed=np.zeros((n_draws, rank, 0)),
    )


def least_confounding(nulls: Draws, own_error: Floats) -> LeastConfounding:
    """Solve ``L_C w = naive_C``, by generalised least squares if there are too many nulls.

    The part of the nulls' errors that lies along L drops out of that, which leaves weights from
    ``own_error``, the sd of the rest. Whitening by the whole covariance would instead shrink the
    loadings until their own error swamped them.
    """
    count, rank = nulls.loadings.shape[1:]
    alone = np.flatnonzero(nulls.private.any(axis=0))
    own_directions = nulls.private[:, :, None] * (np.arange(count)[:, None] == alone)
    loadings = np.concatenate([nulls.loadings, own_directions], axis=2) / own_error[:, None]
    naive = nulls.naive / own_error
    system = loadings, naive
    if surplus := count > loadings.shape[2]:
        # Weighing by the mean keeps each draw's noise from being squared into a bias.
        span = np.linalg.qr(loadings.mean(axis=0))[0]
        system = span.T @ loadings, naive @ span
    left, singular, right = np.linalg.svd(system[0], full_matrices=False)
    informative = singular > 1e-10 * singular[:, :1]
    along = (system[1][:, None, :] @ left)[:, 0] / np.where(informative, singular, np.inf)
    shift = (along[:, None, :] @ right)[:, 0]
    return LeastConfounding(
        shift=shift[:, :rank],
        min_squared_radius=squared_norms(shift),
        fixed=(right * informative[..., None]).mT[:, :rank],
        disagreement=_disagreement(loadings, naive, shift) if surplus else None,
    )


def _disagreement(loadings: Floats, naive: Floats, shift: Floats) -> tuple[float, int]:
    """Of weighted nulls, allowing for the part of the loadings' error that is their own."""
    mean, biases = loadings.mean(axis=0), loadings @ np.median(shift, axis=0)
    span = np.linalg.qr(mean)[0]
    own = (biases - biases @ span @ span.T).var(axis=0) / np.maximum(1 - squared_norms(span), 1e-9)
    return disagreement(mean, naive.mean(axis=0), 1 + own)


def disagreement(loadings: Floats, naive: Floats, variance: Floats) -> tuple[float, int]:
    """Test that one ``w`` explains all the nulls: chi-squared, and its degrees of freedom."""
    design, target = loadings / np.sqrt(variance)[:, None], naive / np.sqrt(variance)
    statistic = float(squared_norms(target - design @ np.linalg.lstsq(design, target)[0]))
    return statistic, len(naive) - loadings.shape[1]


@dataclass(frozen=True, kw_only=True, eq=False)
class Region:
    """Each effect lies in ``centre ± max_bias * sqrt(free)``, for free squared radius ``free``."""

    centre: Floats  # (draws, effects)
    max_bias: Floats  # (draws, effects)
    min_squared_radius: Floats  # (draws,)

    def centres(self, shares: Floats) -> Floats:
        return quantile(self.centre, shares)

    def bounds(self, free: Floats | float, level: float) -> tuple[Floats, Floats]:
        radius = np.sqrt(np.reshape(free, (-1, 1)))
        half = self.max_bias * radius
        tail = (1 - level) / 2
        return quantile(self.centre - half, tail), quantile(self.centre + half, 1 - tail)

    def robustness(self, level: float) -> tuple[Floats, Floats]:
        """The least squared radius whose region holds zero: for the estimate, and the interval."""
        gap = np.maximum(self.centre * signs(quantile(self.centre, 0.5)), 0)
        needed = (
            self.min_squared_radius[:, None]
            + (gap / np.maximum(self.max_bias, 1e-12 * gap + 1e-300)) ** 2
        )
        point, interval = quantile(needed, np.array([0.5, (1 - level) / 2]))
        return point, interval


@dataclass(frozen=True, kw_only=True, eq=False)
class MomentRegion:
    """The same from means and variances, for when draws of every effect would take too long."""

    centre: Floats  # (effects,)
    variance: Floats
    max_bias: Floats
    bias_variance: Floats
    df: Floats
    min_squared_radius: Floats  # (draws,)

    def _critical(self, share: float) -> Floats:
        return critical_t(self.df, 2 * share - 1)

    def centres(self, shares: Floats) -> Floats:
        return np.array([self.centre + self._critical(s) * np.sqrt(self.variance) for s in shares])

    def bounds(self, free: Floats | float, level: float) -> tuple[Floats, Floats]:
        radius = np.sqrt(free)
        variance = self.variance + self.bias_variance * np.mean(free)
        sd = np.sqrt(variance + self.max_bias**2 * np.var(radius))
        half = self.max_bias * np.mean(radius) + self._critical((1 + level) / 2) * sd
        return self.centre - half, self.centre + half

    def robustness(self, level: float) -> tuple[Floats, Floats]:
        gap, t = np.abs(self.centre), self._critical((1 + level) / 2)
        bias = np.maximum(self.max_bias, 1e-12 * gap + 1e-100)
        # The radius at which a bound is zero is the smaller root of a quadratic.
        room = np.maximum(gap**2 - t**2 * self.variance, 0)
        root = np.sqrt(room * self.bias_variance + self.variance * bias**2)
        least = quantile(self.min_squared_radius, np.array([0.5, (1 - level) / 2]))
        radius = room / (gap * bias + t * root + 1e-300)
        return least[0] + (gap / bias) ** 2, least[1] + radius**2


def region(effects: Draws, least: LeastConfounding) -> Region:
    centre, loadings, shock = effects.naive, effects.loadings, effects.shock
    shared, is_free = squared_norms(loadings), True
    if least.fixed.size:
        shift = least.shift
        bias = (
            shift @ loadings[0].T if len(loadings) == 1 else (loadings @ shift[..., None])[..., 0]
        )
        centre = centre - effects.scale * bias
        if shock is not None:
            centre -= effects.error * (shock * shift).sum(axis=1, keepdims=True)
        is_free = squared_norms(least.fixed).min() < 1 - 1e-9
        shared = (
            np.maximum(shared - squared_norms(loadings @ least.fixed), 0) if is_free else 0 * shared
        )
    if shock is not None and is_free:
        shared = (effects.scale * np.sqrt(shared) + effects.error * shock[:, :1]) ** 2
    return Region(
        centre=centre,
        max_bias=np.sqrt(shared + effects.private**2),
        min_squared_radius=least.min_squared_radius,
    )


def quantile(draws: Floats, share: Floats | float) -> Floats:
    """Over the first axis. Hazen's positions make this exact for stratified draws."""
    if np.ndim(share):
        return np.array([quantile(draws, each) for each in np.asarray(share)])
    position = float(np.clip(share * len(draws) - 0.5, 0, len(draws) - 1))
    values, at = np.moveaxis(draws, 0, -1).copy(), int(position)
    # Only a partition at one place uses vector instructions.
    values.partition(at)
    below = values[..., at]
    above = np.fmin.reduce(values[..., at + 1 :], axis=-1) if position > at else below
    return below + (above - below) * (position - at)
