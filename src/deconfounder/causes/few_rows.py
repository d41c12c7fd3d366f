"""The causes and outcome as the model of the rows takes them, dense or sparse."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.sparse

from deconfounder.confounding.evidence import Evidence
from deconfounder.confounding.naive import errors_for
from deconfounder.confounding.rows import RowModel, RowPosterior
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, squared_norms, summing_matrix
from deconfounder.numerics.column_summaries import mean_and_variance
from deconfounder.numerics.covariance import EXACT_COLUMNS, Covariance
from deconfounder.numerics.projection import COLLINEAR
from deconfounder.numerics.regression import Errors


@dataclass(frozen=True, eq=False)
class Standardised:
    """The causes given the covariates are ``(I - basis basis') columns``, with unit variance."""

    columns: Any  # a sparse matrix would fill up if the covariates were taken out of it
    basis: Floats
    spread: Floats  # each cause's residual sd
    df: float
    count: float  # the rows that those are worth, given their weights

    @classmethod
    def of(cls, study: Study, residuals: Floats | None = None) -> Self:
        """``residuals`` are the causes given the covariates, if they are at hand."""
        causes, projection = study.values["causes"], study.projection
        df, basis = study.n_rows - projection.rank, np.zeros((study.n_rows, 0))
        if scipy.sparse.issparse(causes):
            design = np.column_stack(
                [np.ones(study.n_rows), study.covariates.expanded(projection.kept)]
            )
            basis = scipy.linalg.orth(design * projection.root_weights[:, None])
            columns = scipy.sparse.csc_array(causes * projection.root_weights[:, None])
            whole = columns.power(2).sum(axis=0)
            squares = whole - squared_norms(columns.T @ basis)
        else:
            columns = projection.residuals(causes) if residuals is None else residuals
            squares, whole = squared_norms(columns.T), mean_and_variance(causes)[1] * df
        if (absorbed := squares <= 100 * COLLINEAR**2 * whole).any():
            raise InputError(
                f"Column {study.names['causes'][int(absorbed.argmax())]!r} is constant, or "
                "determined by the covariates. Leave it out."
            )
        spread = np.sqrt(squares / df)
        return cls(
            columns * (1 / spread), basis, spread, df, df / np.mean(projection.root_weights**4)
        )

    def times(self, vectors: Floats) -> Floats:
        product = self.columns @ vectors
        return product - self.basis @ (self.basis.T @ product)

    @cached_property
    def covariance(self) -> Covariance:
        size = len(self.spread)
        if size <= EXACT_COLUMNS:
            return Covariance.of_matrix(
                self.columns.T @ self.times(np.eye(size)) / self.df, self.count
            )
        return _Implied(variances=np.ones(size), count=self.count, causes=self)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Implied(Covariance):
    causes: Standardised

    def times(self, vectors: Floats) -> Floats:
        return self.causes.columns.T @ self.causes.times(vectors) / self.causes.df


def _informing(study: Study) -> Floats:
    """Kish's count of the rows, or clusters, in which each cause departs from its median."""
    raw, weights = study.values["causes"], study.projection.root_weights**2
    moves: Any = (
        raw if scipy.sparse.issparse(raw) else scipy.sparse.csc_array(raw - np.median(raw, axis=0))
    )
    groups = np.arange(study.n_rows) if study.clusters is None else study.clusters
    mass = summing_matrix(groups, weights) @ moves.power(2)
    return mass.sum(axis=0) ** 2 / mass.power(2).sum(axis=0)


def row_model(study: Study, causes: Standardised, loadings: Floats, errors: Errors) -> RowModel:
    """``loadings`` are L for standardised causes and unit noise."""
    y = study.projection.residuals(study.values["outcome"])[:, 0]
    y_sd = np.sqrt(y @ y / causes.df)
    if y_sd <= COLLINEAR * study.values["outcome"].std():
        raise InputError(f"The covariates determine {study.names['outcome'][0]!r}. Leave one out.")
    factors, singular, _ = np.linalg.svd(causes.times(loadings), full_matrices=False)
    columns = scipy.sparse.csc_array(causes.columns)
    return RowModel(
        values=columns.data,
        places=columns.indices.astype(np.int32),
        starts=columns.indptr.astype(np.int64),
        y=y / y_sd,
        covariates=causes.basis,
        factors=factors,
        signal=singular**2 / max(len(singular), 1),
        scale=y_sd / causes.spread,
        df=float(causes.df),
        clusters=study.clusters,
        effective_count=_informing(study),
        errors=errors_for(study, errors),
    )


def debiased_evidence(fit: RowPosterior, seed: int) -> Evidence:
    size = len(fit.se)
    return Evidence(
        naive=fit.debiased,
        se=fit.se,
        df=fit.df,
        error_root=fit.error_root,
        loadings=np.zeros((1, size, 0)),
        loading_error=np.zeros(size),
        remainder=np.zeros((1, size)),
        whole_residual=np.zeros(size, dtype=bool),
        n_draws=1000,
        seed=seed,
    )
