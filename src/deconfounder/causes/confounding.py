"""What a factor model of the causes, of any kind, tells the analysis."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from deconfounder.factors import FactorFit, Latent
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.column_summaries import column_ranges
from deconfounder.report.page import Page, Table, flagged
from deconfounder.wording import named, percent


@dataclass(frozen=True, kw_only=True, eq=False)
class Substitute:
    """The substitute confounder: the posterior of each row's latent variable."""

    posterior: Latent
    reconstruct: Callable[[Floats], Floats]  # the causes' means, in their own units
    fit: FactorFit | None = (
        None  # None for a linear model, whose substitute is linear in the causes
    )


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
    page: Page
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


def diagnostics_page(
    confounding: Confounding, causes: Floats, index: pd.Index, rows: pd.Index | None
) -> Page:
    """Overlap and pinpointability (thesis sections 3.2.3 and 3.2.4), and the substitute itself."""
    if (substitute := confounding.substitute) is None:
        return Page()
    posterior = substitute.posterior
    overlap = pd.DataFrame({"free_share": confounding.noise}, index)
    low, high = column_ranges(causes)
    if (is_binary := ((causes == low) | (causes == high)).all(axis=0)).any():
        chance = (substitute.reconstruct(posterior.mean) - low) / (high - low)
        overlap["extreme_share"] = np.where(
            is_binary, (np.abs(chance - 0.5) > 0.49).mean(axis=0), 0.0
        )
    to_unit = standardising(posterior)
    unknown = np.clip(np.linalg.eigvalsh(to_unit.T @ posterior.mean_covariance @ to_unit), 0, 1)
    share = percent(unknown[0]) + (f" to {percent(unknown[-1])}" if len(unknown) > 1 else "")
    checks = [f"The causes leave {share} of the confounder's variance unknown."]
    if (poor := confounding.noise < 0.1).any():
        checks.append(
            flagged(
                f"Overlap is poor for {named(index[poor])}: the factors fix over 90% of the "
                "variance."
            )
        )
    tables = (
        Table(
            name="overlap",
            title="Overlap",
            frame=overlap,
            caption="`free_share` is the share of a cause's variance that the factors leave free."
            + " `extreme_share` is the share of rows where a binary cause has a chance beyond 1% "
            "or 99%." * bool(is_binary.any()),
        ),
        Table(
            name="pinpointability",
            title="What the causes leave unknown",
            frame=pd.DataFrame(
                {"unknown_share": unknown}, pd.RangeIndex(1, len(unknown) + 1, name="direction")
            ),
            caption=(
                "The share of the confounder's variance that is left given the causes. The "
                "thesis's theorems need it to be zero."
            ),
        ),
        Table(
            name="substitute",
            title="The substitute confounder",
            frame=pd.DataFrame(
                posterior.mean, rows, [f"factor_{k + 1}" for k in range(confounding.rank)]
            ),
            in_report=False,
        ),
    )
    return Page(checks=tuple(checks), tables=tables[: 2 if rows is None else 3])
