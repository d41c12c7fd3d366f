"""The bias of estimates, as a normal distribution that negative controls reveal.

Each control's estimate is ``N(mean, sd² + se²)`` (Schuemie and others 2014).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from deconfounder.numerics.arrays import Bools, Floats, signs
from deconfounder.numerics.blocks import spans
from deconfounder.numerics.roots import first_crossing

_POINTS = 96
_REFIT_POINTS = 2048
_MOST_SOLVED = 512


@dataclass(frozen=True, kw_only=True, eq=False)
class EmpiricalNull:
    """A mixture of normal distributions for the bias of a new estimate, along the last axis."""

    shares: Floats
    means: Floats
    variances: Floats

    @property
    def mean(self) -> float:
        return float(self.shares @ self.means)

    def p_values(self, estimates: Floats, se: Floats) -> Floats:
        z = (estimates[:, None] - self.means) / np.sqrt(self.variances + se[:, None] ** 2)
        # The nearer tail is summed, since one less the other would round to zero.
        side = -signs((z * self.shares).sum(axis=1, keepdims=True))
        tail = (ndtr(side * z) * self.shares).sum(axis=1)
        return 2 * np.minimum(tail, 1 - tail)

    def quantile(self, share: float, se: Floats) -> Floats:
        """Of an estimate with this error and no true effect."""
        errors = np.unique(se)
        if len(errors) > _MOST_SOLVED:
            errors = np.geomspace(errors[0], errors[-1], _MOST_SOLVED)
        spread = np.sqrt(self.variances + errors[:, None] ** 2)
        each = self.means + ndtri(share) * spread
        low = each.min(axis=1)

        def reached(step: Floats) -> Bools:
            return ndtr(((low + step)[:, None] - self.means) / spread) @ self.shares >= share

        found = low + first_crossing(reached, each.max(axis=1) - low)
        return np.interp(se, errors, found) if len(se) else found


def _terms(estimates: Floats, se: Floats, sds: Floats) -> Floats:
    """(5, controls, sds): what each control adds to the sums that the likelihood needs."""
    precision = 1 / (se[:, None] ** 2 + sds**2)
    weighted = precision * estimates[:, None]
    return np.array(
        [precision, weighted, weighted * estimates[:, None], np.log(precision), precision**2]
    )


def _log_likelihood(sums: Floats) -> Floats:
    """At the best mean for each sd."""
    return (sums[3] - sums[2] + sums[1] ** 2 / sums[0]) / 2


def _log_posterior(sums: Floats, sds: Floats) -> Floats:
    """Of log sd. With Jeffreys's priors, exact controls give the usual t prediction interval."""
    return _log_likelihood(sums) + (np.log(sums[4]) - np.log(sums[0])) / 2 + 2 * np.log(sds)


class NullLikelihood:
    def __init__(self, estimates: Floats, se: Floats):
        self.centre = float(np.average(estimates, weights=(se.min() / se) ** 2))
        self.estimates, self.se = estimates - self.centre, se
        extent = max(float(np.ptp(estimates)), float(np.median(se)))
        self.widest = np.geomspace(1e-4 * se.min(), 1e5 * extent, 4 * _POINTS)
        self.sds = self.widest
        for _ in range(2):
            density = _log_posterior(self._sums(self.sds), self.sds)
            kept = np.flatnonzero(density > density.max() - 25)
            ends = self.sds[np.clip([kept[0] - 1, kept[-1] + 1], 0, len(self.sds) - 1)]
            self.sds = np.geomspace(ends[0], ends[1], _POINTS)
        self.sums = self._sums(self.sds)

    def _sums(self, sds: Floats) -> Floats:
        blocks = spans(len(self.se), 5 * len(sds))
        return np.sum(
            [_terms(self.estimates[at], self.se[at], sds).sum(axis=1) for at in blocks], 0
        )

    def fitted(self) -> tuple[float, float]:
        """The mean and sd of greatest likelihood, which can have more than one peak."""
        sds = np.append(0.0, self.widest)
        for _ in range(8):
            sums = self._sums(sds)
            at = int(_log_likelihood(sums).argmax())
            mean, sd = sums[1, at] / sums[0, at], sds[at]
            sds = np.linspace(sds[max(at - 1, 0)], sds[min(at + 1, len(sds) - 1)], 15)
        return self.centre + float(mean), float(sd) * bool(sd > self.widest[0])

    def _predictive(self, sums: Floats) -> EmpiricalNull:
        return EmpiricalNull(
            shares=softmax(_log_posterior(sums, self.sds), axis=-1),
            means=self.centre + sums[1] / sums[0],
            variances=self.sds**2 + 1 / sums[0],
        )

    def predictive(self) -> EmpiricalNull:
        """With the error of the mean and sd."""
        return self._predictive(self.sums)

    def _likeliest(self, sums: Floats, sds: Floats) -> EmpiricalNull:
        at = _log_likelihood(sums).argmax(axis=-1, keepdims=True)
        means = self.centre + np.take_along_axis(sums[1] / sums[0], at, axis=-1)
        return EmpiricalNull(shares=np.ones(1), means=means, variances=sds[at] ** 2)

    def left_out_p_values(self, published: bool) -> Floats:
        """Each control's p-value under the others' null, which ``published`` takes as known."""
        sds, found = self.sds, []
        if published:
            # One grid serves every refit. Its steps are even in the logarithm of sd² + se², nearly.
            widest = np.arcsinh(np.ptp(self.estimates) / self.se.min())
            sds = self.se.min() * np.sinh(np.linspace(0, widest, _REFIT_POINTS))
        sums = self._sums(sds)
        for at in spans(len(self.se), 5 * len(sds)):
            others = sums[:, None] - _terms(self.estimates[at], self.se[at], sds)
            # A control far more precise than the rest leaves only rounding error when removed.
            others[[0, 4]] = np.maximum(others[[0, 4]], 1e-14 * sums[[0, 4], None])
            null = self._likeliest(others, sds) if published else self._predictive(others)
            found.append(null.p_values(self.centre + self.estimates[at], self.se[at]))
        return np.concatenate(found)
