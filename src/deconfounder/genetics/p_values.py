"""Two-sided p-values as natural logarithms, which do not underflow."""

import math

import numpy as np
from scipy.special import betaln, log_ndtr, stdtr

from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.compiled import kernel


def normal_log_p(z: Floats) -> Floats:
    return np.log(2) + log_ndtr(-np.abs(z))


def student_log_p(t: Floats, df: Floats | float) -> Floats:
    t, df = np.broadcast_arrays(np.abs(t), df)
    p = 2 * stdtr(df, -t)
    log_p, far = np.log(np.maximum(p, 1e-300)), p < 1e-290
    # The incomplete beta function by its series in df / t**2, whose terms fall like 1 / t**2.
    half, ratio = df[far] / 2, df[far] / t[far] ** 2
    series = 1 + np.cumprod([-ratio * (k + 0.5) / (half + 1 + k) for k in range(5)], 0).sum(0)
    log_p[far] = np.log(series * np.sqrt(1 + ratio) / half) - betaln(half, 0.5)
    log_p[far] -= half * np.log1p(1 / ratio)
    return log_p


@kernel
def _equivalent_z(values: Floats, counts: Floats, frequency: float, z: float) -> float:
    """The normal deviate with the same tail as a standardised score (Barndorff-Nielsen's r*)."""
    variance = 2 * frequency * (1 - frequency) * (counts * values**2).sum()
    score, odds = z * math.sqrt(variance), math.log(frequency / (1 - frequency))
    low, high, tilt = 0.0, math.inf, min(score / variance, 3 / np.abs(values).max())
    for _ in range(100):
        cumulant = slope = curvature = 0.0
        for at in range(len(values)):
            logit = odds + tilt * values[at]
            small = math.exp(-abs(logit))
            chance = 1 / (1 + small) if logit > 0 else small / (1 + small)
            cumulant += 2 * counts[at] * (max(logit, 0) + math.log((1 + small) * (1 - frequency)))
            slope += 2 * counts[at] * values[at] * chance
            curvature += 2 * counts[at] * values[at] ** 2 * small / (1 + small) ** 2
        if abs(score - slope) < 1e-7 * math.sqrt(curvature):
            root = math.sqrt(2 * (tilt * score - cumulant))
            return root + math.log(tilt * math.sqrt(curvature) / root) / root
        low, high = (tilt, high) if slope < score else (low, tilt)
        proposed = min(tilt + (score - slope) / curvature, 4 * tilt)
        tilt = proposed if low < proposed < high else (low + high) / 2
    return math.inf  # no genotypes give a score this large


@kernel
def _both_tails(values: Floats, counts: Floats, frequencies: Floats, z: Floats) -> Floats:
    out = np.empty((2, len(z)))
    for j in range(len(z)):
        out[0, j] = _equivalent_z(values, counts, frequencies[j], z[j])
        out[1, j] = _equivalent_z(-values, counts, frequencies[j], z[j])
    return out


def saddlepoint_log_p(residuals: Floats, variances: Floats, z: Floats) -> tuple[Bools, Floats]:
    """Which scores of a variant are too skewed for the normal tail, and their own p-values.

    The residuals are held fixed and the genotypes are binomial, which serves rare cases and
    skewed measurements alike. ``variances`` are those of the genotypes where the residuals are
    large: an allele that is common overall may be rare in the population that has the cases.
    """
    scaled = (residuals - residuals.mean()) / residuals.std()
    variances = np.clip(variances, 0.1 / len(scaled), 0.5)
    frequencies = (1 - np.sqrt(1 - 2 * variances)) / 2
    skew = np.mean(scaled**3) * (1 - 2 * frequencies) / np.sqrt(variances * len(scaled))
    kurtosis = (np.mean(scaled**4) - 3) / (variances * len(scaled))
    needed = (np.abs(z) > 2) & ((np.abs(skew) > 0.04) | (kurtosis > 0.02))
    if not needed.any():
        return needed, np.zeros(0)
    counts, edges = np.histogram(scaled, 128)
    values = np.histogram(scaled, edges, weights=scaled)[0][counts > 0] / counts[counts > 0]
    size = np.abs(z[needed])
    tails = _both_tails(values, counts[counts > 0].astype(float), frequencies[needed], size)
    log_p = np.logaddexp(*log_ndtr(-tails))
    # At the edge of what genotypes can give, the approximation collapses. No outcome is rarer than
    # two copies in each of the few people who carry the residuals.
    rarest = 2 * len(scaled) / np.mean(scaled**4) * np.log(frequencies[needed])
    return needed, np.minimum(np.maximum.reduce([log_p, rarest, normal_log_p(size)]), 0)
