"""The mean outcome over all rows, when only some have one (thesis equation 5.17)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from deconfounder.causes.confounding import Confounding
from deconfounder.causes.outcome import OutcomeRegression
from deconfounder.causes.queries import Population
from deconfounder.causes.selection import Selection, covariance_along, factor_axes
from deconfounder.numerics.arrays import Floats, cluster_sums, squared_norms
from deconfounder.numerics.projection import Projection

# A factor is taken to have at least this much variance, in units of the causes' noise.
_WEAKEST = 0.1


@dataclass(frozen=True)
class Extrapolation:
    """What makes the step from the selected rows to all of them doubtful."""

    rejection: float | None = None  # the p-value, if selection is not through the factors alone
    unmatched: float = 0.0  # the share of rows with a covariate level that no selected row has


class _Extension:
    """A regression on the covariates among the selected rows, which predicts for everyone."""

    def __init__(self, selection: Selection, weights: Floats):
        all_rows, self.seen = selection.all_rows, selection.seen
        self.shares = all_rows.projection.root_weights**2 / all_rows.n_rows
        # With next to no weight, a row gets a fitted value and has no say in the fit.
        faint = np.full(all_rows.n_rows, 1e-9)
        faint[self.seen] = weights
        self.projection = Projection(
            all_rows.covariates.dense, all_rows.covariates.groupings, faint
        )
        matching = faint * self._fitted(self.shares / faint)
        self.unmatched = float(np.abs(matching[~self.seen]).sum())
        # Weights on the selected rows that give them everyone's mean covariates.
        self.matching = matching[self.seen] / matching[self.seen].sum()

    def _fitted(self, values: Floats) -> Floats:
        root = self.projection.root_weights
        return values - self.projection.residuals(values[:, None])[:, 0] / root

    def predict(self, values: Floats) -> Floats:
        filled = np.full(len(self.seen), self.matching @ values)
        filled[self.seen] = values
        return self._fitted(filled)

    def gap(self, columns: Floats) -> Floats:
        """How far everyone's mean is from what the selected rows predict for it."""
        return self.shares @ columns - self.matching @ columns[self.seen]


def _linear_gap(
    selection: Selection, confounding: Confounding, spread: Floats, count: float
) -> tuple[Floats, float, float]:
    """The shift of the causes whose bias is the part of the confounders' gap that they miss.

    Also its error for each unit of residual sd, and the p-value of selection's acting through the
    factors alone.
    """
    all_rows, seen = selection.all_rows, selection.seen
    plain = all_rows.take(seen)
    extension = _Extension(selection, plain.projection.root_weights**2)
    unit = spread * np.sqrt(confounding.noise)
    gap = extension.gap(all_rows.values["causes"]) / unit
    axes = factor_axes(confounding.loadings, confounding.noise)
    values, turn = np.linalg.eigh(covariance_along(plain, axes / unit[:, None]))
    axes, signal = axes @ turn, np.maximum(values - 1, _WEAKEST)
    along, contrast = gap @ axes, extension.shares.copy()
    contrast[seen] -= extension.matching
    variance = squared_norms(contrast) * max(1 / squared_norms(extension.shares) / count, 1)
    # The factors' directions have an error too, which moves some of their gap off them.
    blur = along**2 @ ((1 + signal) / signal**2) / count
    statistic = squared_norms(gap - axes @ along) / (variance + blur)
    error = np.sqrt(variance * np.max(1 / (signal * (1 + signal)), initial=0))
    return unit * (axes @ (along / signal)), error, chdtrc(len(gap) - len(along), statistic)


def over_all_rows(
    population: Population,
    selection: Selection,
    naive: OutcomeRegression,
    confounding: Confounding,
    loadings: Floats,
    spread: Floats,
    count: float,
) -> tuple[Population, Extrapolation]:
    """``confounding`` is that of everyone, and ``loadings`` are L among the selected rows."""
    if (seen := selection.seen).all():
        return population, Extrapolation()
    causes, slopes = selection.all_rows.values["causes"], naive.regression.slopes.estimate
    extension = _Extension(selection, selection.study.projection.root_weights**2)
    shares, gap = extension.shares, extension.gap(causes)
    base = extension.predict(naive.predictor - causes[seen] @ slopes)
    mean = float(shares @ (base + causes @ slopes))
    parts = np.column_stack([base + causes @ slopes, base])
    errors = shares[:, None] * (parts - shares @ parts)
    residuals = naive.regression.residuals
    errors[seen] += (extension.matching / naive.projection.root_weights)[:, None] * residuals
    errors[seen] += (naive.regression.influence @ gap)[:, None] * residuals
    total_se, fixed_se = np.linalg.norm(cluster_sums(errors, selection.all_rows.clusters), axis=0)

    rejection = None
    if confounding.curves:
        slopes_of_curve = loadings.mean(axis=0) / spread[:, None]
        missed = extension.gap(confounding.curves[0]) - gap @ slopes_of_curve
        selection_shift, error = spread * np.linalg.lstsq(loadings.mean(axis=0).T, missed)[0], 0.0
    else:
        selection_shift, error, p = _linear_gap(selection, confounding, spread, count)
        if p <= 0.001:
            selection_shift, error = np.zeros(len(slopes)), 0.0
            rejection = p
    return replace(
        population,
        mean_outcome=mean + float(selection_shift @ slopes),
        mean_outcome_se=float(np.hypot(max(total_se, fixed_se), error * naive.latent_sd)),
        residual_se=float(np.hypot(fixed_se, error * naive.latent_sd)),
        means=shares @ causes,
        selection_shift=selection_shift,
    ), Extrapolation(rejection, extension.unmatched)
