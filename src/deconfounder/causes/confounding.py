"""What a factor model of the causes, of any kind, tells the analysis."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from deconfounder.factors import FactorFit, Latent
from deconfounder.factors.checks.predictive import Trial
from deconfounder.factors.linear.posterior import Diagnostics
from deconfounder.factors.linear.structure import LinearStructure, RankChoice
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.column_summaries import column_ranges


@dataclass(frozen=True, kw_only=True, eq=False)
class Substitute:
    """The substitute confounder: the posterior of each row's latent variable."""

    posterior: Latent
    reconstruct: Callable[[Floats], Floats]  # the causes' means, in their own units
    # None for a linear model, whose substitute is linear in the causes.
    fit: FactorFit | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearFindings:
    structure: LinearStructure
    choice: RankChoice
    diagnostics: Diagnostics | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class FamilyFindings:
    trial: Trial
    converged: bool
    fits: bool  # in every respect, so that the bounds need not be widened


@dataclass(frozen=True, kw_only=True, eq=False)
class Confounding:
    """For causes and an outcome whose residuals have unit variance."""

    rank: int
    loadings: Floats  # (draws, causes, directions): L
    bounding: Floats | None  # the same for the bounds, where they must cover more than L
    noise: Floats  # each cause's variance given the factors
    orientation: Floats  # the sign of each cause's loading on the first factor
    unidentified: Bools
    substitute: Substitute | None
    model: LinearFindings | FamilyFindings
    missed: float = 0.0  # the eigenvalue of a factor that the rank leaves out
    # The part of the substitute that is not linear in the causes, and its bootstrap replicates.
    curves: list[Floats] = field(default_factory=list)
    # An approximate posterior bends those curves in a way that no bootstrap sees.
    is_exact: bool = False


def standardising(posterior: Latent, directions: int | None = None) -> Floats:
    """The map to uncorrelated unit-variance coordinates, of which a simplex has one fewer."""
    mean = posterior.mean - posterior.mean.mean(axis=0)
    values, axes = np.linalg.eigh(mean.T @ mean / len(mean) + posterior.mean_covariance)
    count = int(np.sum(values > 1e-9 * values[-1])) if directions is None else directions
    return axes[:, -count:] / np.sqrt(np.maximum(values[-count:], 1e-9 * values[-1]))


def any_bias(covariance: Floats, noise: Floats) -> Floats:
    """L for the worst that anything but this noise can do: ``L L' = inv(Psi) - inv(Sigma)``."""
    values, axes = np.linalg.eigh(np.diag(1 / noise) - np.linalg.inv(covariance))
    return (axes * np.sqrt(np.maximum(values, 0)))[:, ::-1]


def widest_bias(rows: Floats, df: float, noise: Floats) -> Floats:
    """The same, as one draw, with the noise shrunk until factors can explain every correlation."""
    covariance = rows.T @ rows / df
    shrinkage = min(np.linalg.eigvalsh(covariance / np.sqrt(np.outer(noise, noise)))[0], 1)
    return any_bias(covariance, shrinkage * noise)[None]


def extreme_shares(substitute: Substitute, causes: Floats) -> Floats | None:
    """If any cause is binary, the share of rows in which its chance is beyond 1% or 99%."""
    low, high = column_ranges(causes)
    if not (is_binary := ((causes == low) | (causes == high)).all(axis=0)).any():
        return None
    chance = (substitute.reconstruct(substitute.posterior.mean) - low) / (high - low)
    return np.where(is_binary, (np.abs(chance - 0.5) > 0.49).mean(axis=0), 0.0)


def unknown_shares(posterior: Latent) -> Floats:
    """Of the confounder's variance in each direction, what is left given the causes."""
    to_unit = standardising(posterior)
    return np.clip(np.linalg.eigvalsh(to_unit.T @ posterior.mean_covariance @ to_unit), 0, 1)
