"""Least-squares slopes and their errors, for columns that have had the covariates taken out."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.special import stdtrit

from deconfounder.core.arrays import Bools, Floats, Ints, squared_norms, summing_matrix
from deconfounder.core.blocks import map_blocks, spans
from deconfounder.core.linear.projection import Projection, subtract_product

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
        basis = (inverse.T @ regressors.T).T
    else:
        basis, triangle = np.linalg.qr(regressors)
        inverse = np.linalg.inv(triangle)
    influence = (inverse @ basis.T).T
    leverage = projection.leverage + squared_norms(basis)
    df = len(basis) - projection.rank - basis.shape[1]

    mass = influence.T**2
    by_row = RowVariance(mass, leverage)

    def finish(span: slice) -> tuple[Floats, Floats, Floats]:
        block = outcomes[:, span]
        own = basis.T @ block
        subtract_product(block, basis, own)
        sd = np.sqrt(squared_norms(block.T) / df)
        return own, sd, by_row.of(block, sd)

    parts = map_blocks(finish, spans(outcomes.shape[1], len(outcomes), 1 << 18))
    scores, residual_sd, variance = (
        np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
    )
    if clusters is not None:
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


def _correction(left: Floats) -> tuple[Floats, Bools]:
    """What multiplies a unit's squared score, given the share of it that the fit leaves; and the
    units that are fitted exactly, which get the pooled variance."""
    exact = left < 1e-8
    return ~exact / np.maximum(left, 1e-8), exact


class RowVariance:
    """Some rows' part of the robust variances, from their squared influence on each slope."""

    def __init__(self, mass: Floats, leverage: Floats):
        self.mass = mass
        self.correction, exact = _correction(1 - leverage)
        self.pooled = mass[:, exact].sum(axis=1)

    def of(self, residuals: Floats, sd: Floats) -> Floats:
        squares = residuals**2
        squares *= self.correction[:, None]
        return self.mass @ squares + np.outer(self.pooled, sd**2)


def cluster_variance(mass: Floats, fitted: Floats, scores: Floats, sd: Floats) -> Floats:
    """For one regressor, from each cluster's squared influence, its fitted part, and its scores."""
    correction, exact = _correction(1 - fitted / np.maximum(mass, 1e-300))
    return correction @ scores**2 + mass[exact].sum() * sd**2


def critical_t(df: Floats | float, level: float) -> Floats:
    """The half-width of a two-sided interval, in standard errors."""
    return stdtrit(df, (1 + level) / 2)
