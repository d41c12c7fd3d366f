"""Least-squares slopes and their errors, for columns that have had the covariates taken out."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.special import stdtrit

from deconfounder.core.arrays import Floats, Ints, squared_norms, summing_matrix
from deconfounder.core.blocks import map_blocks, spans
from deconfounder.core.latent.covariance import Covariance
from deconfounder.core.linear.projection import Projection

Errors = Literal["auto", "classical", "robust"]

# A 95% interval whose standard error is too small by this factor still covers 93%.
TOLERATED_RATIO = 1.075


@dataclass(frozen=True, kw_only=True, eq=False)
class Slopes:
    """One entry per effect: several outcomes of one treatment, or several causes of one outcome."""

    estimate: Floats
    classical: Floats
    robust: Floats
    df: Floats
    robust_df: Floats
    residual_sd: Floats
    n_rows: Floats

    @classmethod
    def of(
        cls,
        inverse: Floats,
        scores: Floats,
        variance: Floats,
        informing: Floats,
        sd: Floats,
        df: int,
        count: int,
    ) -> Self:
        """``inverse`` turns the outcomes' ``scores`` on an orthonormal basis into slopes."""

        def per_effect(values: Floats | float) -> Floats:
            return np.broadcast_to(values, variance.shape).astype(float).ravel()

        return cls(
            estimate=per_effect(inverse @ scores),
            classical=per_effect(np.outer(np.sqrt(squared_norms(inverse)), sd)),
            robust=per_effect(np.sqrt(variance)),
            df=per_effect(df),
            robust_df=per_effect(np.clip(informing - 1, 1, df)[:, None]),
            residual_sd=per_effect(sd),
            n_rows=per_effect(count),
        )

    def divided(self, scale: Floats) -> Self:
        """For outcomes in other units."""
        names = ("estimate", "classical", "robust", "residual_sd")
        return replace(self, **{name: getattr(self, name) / scale for name in names})

    def chosen(self, errors: Errors) -> tuple[Floats, Floats, np.ndarray]:
        """The standard errors to use, their degrees of freedom, and which of them are robust."""
        if errors == "auto":
            # A handful of rows cannot show whether their variance is that of the rest.
            is_thin = self.robust_df < np.minimum(5, self.df / 4)
            robust = is_thin | (self.robust > TOLERATED_RATIO * self.classical)
        else:
            robust = np.full(len(self.estimate), errors == "robust")
        floor = self.classical if errors == "auto" else 0.0
        se = np.where(robust, np.maximum(self.robust, floor), self.classical)
        return se, np.where(robust, self.robust_df, self.df), robust


@dataclass(frozen=True, kw_only=True, eq=False)
class Regression:
    slopes: Slopes
    residuals: Floats  # (rows, outcomes)
    influence: Floats  # (rows, regressors): a slope is its column times the outcome
    leverage: Floats  # (rows,)


def regress(
    regressors: Floats, outcomes: Floats, projection: Projection, clusters: Ints | None
) -> Regression:
    """Regress residualised outcomes, which are overwritten, on residualised regressors.

    The robust error of a slope divides each cluster's score by the root of the share of it that
    the fit leaves. That is HC2 without clusters, and like CR2 it is unbiased when errors are
    independent with one variance. The degrees of freedom count the clusters (or rows) that
    really inform the slope, so five treated rows give about four.
    """
    lengths = np.sqrt(squared_norms(regressors.T))
    correlation = regressors.T @ regressors / np.outer(lengths, lengths)
    if np.linalg.cond(correlation) < 1e5:
        inverse = np.linalg.inv(np.linalg.cholesky(correlation).T) / lengths[:, None]
        basis = regressors @ inverse
    else:
        basis, triangle = np.linalg.qr(regressors)
        inverse = np.linalg.inv(triangle)
    influence = basis @ inverse.T
    leverage = projection.leverage + squared_norms(basis)
    df = len(basis) - projection.rank - basis.shape[1]

    def finish(span: slice) -> tuple[Floats, Floats, Floats]:
        block = outcomes[:, span]
        own = basis.T @ block
        block -= (own.T @ basis.T).T
        sd = np.sqrt(squared_norms(block.T) / df)
        return own, sd, row_variance(influence, leverage, block, sd)[1] if clusters is None else own

    parts = map_blocks(finish, spans(outcomes.shape[1], len(outcomes), 1 << 18))
    scores, residual_sd, variance = (
        np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
    )
    if clusters is None:
        mass = influence.T**2
    else:
        masses, variances = [], []
        for column in influence.T:
            sums = summing_matrix(clusters, column)
            own = sums @ column
            fitted = projection.captured(column, clusters) + squared_norms(sums @ basis)
            variances.append(cluster_variance(own, fitted, sums @ outcomes, residual_sd))
            masses.append(own)
        mass, variance = np.array(masses), np.vstack(variances)
    informing = mass.sum(axis=1) ** 2 / squared_norms(mass)
    slopes = Slopes.of(inverse, scores, variance, informing, residual_sd, df, len(basis))
    return Regression(slopes=slopes, residuals=outcomes, influence=influence, leverage=leverage)


def row_variance(
    influence: Floats, leverage: Floats, residuals: Floats, sd: Floats
) -> tuple[Floats, Floats]:
    """Each row's squared influence on each slope, and these rows' part of the robust variances."""
    mass, left = influence.T**2, np.maximum(1 - leverage, 0)
    return mass, _with_exact_fits(mass, left, residuals**2, sd, per_row=True)


def cluster_variance(mass: Floats, fitted: Floats, scores: Floats, sd: Floats) -> Floats:
    """For one regressor, from each cluster's squared influence, its fitted part, and its scores."""
    left = 1 - fitted / np.maximum(mass, 1e-300)
    return _with_exact_fits(mass[None], left, scores**2, sd, per_row=False)


def _with_exact_fits(
    mass: Floats, left: Floats, squares: Floats, residual_sd: Floats, per_row: bool
) -> Floats:
    """Sum corrected squared scores. A unit that is fitted exactly gets the pooled variance."""
    exact = left < 1e-8
    correction = np.where(exact, 0.0, 1 / np.maximum(left, 1e-8))
    seen = (mass * correction if per_row else correction[None]) @ squares
    return seen + np.outer(mass @ exact, residual_sd**2)


def critical_t(df: Floats | float, level: float) -> Floats:
    """The half-width of a two-sided interval, in standard errors."""
    return stdtrit(df, (1 + level) / 2)


def leading_components(rows: Floats, most: int) -> Floats:
    """Orthonormal scores on the leading principal components of the standardised columns."""
    lengths = np.sqrt(squared_norms(rows.T)) + 1e-300
    covariance = Covariance.of_rows(rows, 1.0, len(rows))
    values, axes = covariance.leading(lengths, min(most, *rows.shape), None)
    kept = np.flatnonzero(values[:most] > 1e-10 * values[0])
    return rows @ (axes[:, kept] / lengths[:, None] / np.sqrt(values[kept]))


def effective_count(rows: Floats, df: float, clusters: Ints | None) -> float:
    """How many independent Gaussian rows would fix the correlations of these columns as well.

    Weights, clusters and heavy tails all show in how much the products of the leading principal
    components vary from cluster to cluster.
    """
    components = leading_components(rows, 8)
    if (width := components.shape[1]) < 2:
        return df
    if clusters is None:
        variances = (components**2).T @ components**2
    else:
        variances = np.array(
            [squared_norms((summing_matrix(clusters, c) @ components).T) for c in components.T]
        )
    count = 1 / max(variances[np.triu_indices(width, 1)].mean(), 1e-300)
    return float(np.clip(count, min(df, 3), df))
