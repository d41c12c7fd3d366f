"""Held-out checks of any factor model (thesis equations 3.12 to 3.14)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from deconfounder.checks.dependence import Dependence, against_bootstrap
from deconfounder.checks.held_out import stable_order
from deconfounder.core.arrays import Floats, Ints
from deconfounder.core.covariance import Covariance
from deconfounder.factors.protocol import FactorFit, FactorModel

HELD_SHARE = 0.2
_REPLICATES = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictive:
    score: float  # the chance that replicated entries are less likely than the real ones
    log_score: float  # per held-out entry
    observed: Floats  # (rows,): the expected log likelihood of each row's held-out entries
    replicated: Floats  # (replicates, rows)


def hold_out(values: Floats, seed: int, most_cells: int) -> tuple[Floats, Ints, Floats]:
    """The data with entries blanked in some rows; those rows; and the blanked entries alone."""
    rng = np.random.default_rng([seed, 7])
    rows = stable_order(values - np.nanmean(values, axis=0), seed)
    rows = rows[: max(most_cells // values.shape[1], 20)]
    block = values[rows]
    held = (rng.random(block.shape) < HELD_SHARE) & ~np.isnan(block)
    training = values.copy()
    training[rows] = np.where(held, np.nan, block)
    # A column that would be left constant keeps its entries.
    spoilt = ~(np.fmax.reduce(training, axis=0) > np.fmin.reduce(training, axis=0))
    training[:, spoilt], held[:, spoilt] = values[:, spoilt], False
    tested = held.any(axis=1)
    return training, rows[tested], np.where(held, block, np.nan)[tested]


def predictive_check(
    model: FactorModel, values: Floats, seed: int, most_cells: int = 50_000, n_draws: int = 100
) -> Predictive | None:
    """None if there are too few entries to hold any out."""
    training, rows, held = hold_out(values, seed, most_cells)
    if not len(rows):
        return None
    rng = np.random.default_rng([seed, 8])
    fit = model.fit(training)
    posterior = fit.infer(training[rows])
    draws = [posterior.draw(rng) for _ in range(n_draws)]
    is_held = ~np.isnan(held)

    def discrepancy(entries: Floats) -> Floats:
        scores = [np.where(is_held, fit.log_likelihood(entries, z), 0) for z in draws[:8]]
        return np.mean(scores, axis=0).sum(axis=1) / is_held.sum(axis=1)

    observed = discrepancy(held)
    replicated = np.array(
        [discrepancy(fit.sample(posterior.draw(rng), rng)) for _ in range(_REPLICATES)]
    )
    # Discrete entries tie, and a tie counts half.
    ties = np.isclose(replicated, observed)
    entries = np.array([fit.log_likelihood(held, z)[is_held] for z in draws])
    return Predictive(
        score=float(np.where(ties, 0.5, replicated < observed).mean()),
        log_score=float(logsumexp(entries, axis=0).mean() - np.log(n_draws)),
        observed=observed,
        replicated=replicated,
    )


def residual_dependence(fit: FactorFit, values: Floats, seed: int) -> Dependence:
    """If the model is right, residuals from a posterior draw are independent like its own noise."""
    rng = np.random.default_rng([seed, 9])
    rows = stable_order(values - np.nanmean(values, axis=0), seed)
    values = values[rows[: max(2_000_000 // values.shape[1], 200)]]
    latent = fit.infer(values).draw(rng)
    expected, missing = fit.reconstruct(latent), np.isnan(values)

    def statistic(entries: Floats) -> float:
        residuals = np.where(missing, 0.0, entries - expected)
        covariance = Covariance.of_rows(residuals, len(values), len(values))
        return float(covariance.leading(np.sqrt(covariance.variances + 1e-300), 1, None)[0][0])

    return against_bootstrap(statistic(values), lambda: statistic(fit.sample(latent, rng)))
