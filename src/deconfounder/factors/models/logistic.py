"""Logistic factor analysis, and its kin for columns of other types."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from deconfounder.factors.models import genotypes
from deconfounder.factors.models.gaussian import GaussianLatent
from deconfounder.factors.models.latent_traits import TraitState, first_coefficients
from deconfounder.factors.models.mixed import (
    MixedColumnsModel,
    MixedFit,
    PointFit,
    encode_mixed,
    features,
)
from deconfounder.factors.models.support_points import Support, fit_support, normal_grid
from deconfounder.factors.traits import Traits
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.cluster import warn_if_distributed
from deconfounder.numerics.families import Families
from deconfounder.numerics.packed_matrix import PackedMatrix

# With few columns the posterior is far from normal, and broad enough for a grid.
_SPACING = {1: 0.12, 2: 0.45}
_MOST_GRID_COLUMNS = 40


@dataclass(frozen=True, kw_only=True, eq=False)
class TraitFit(MixedFit):
    """Each row's posterior is approximated by a normal distribution."""

    def _state(self, data: Any) -> TraitState:
        x, seen = self._encoded(data)
        return TraitState(
            families=self.families,
            x=x,
            seen=seen,
            coefficients=self.coefficients,
            variances=self.variances[0],
        )

    def infer(self, data: Any) -> GaussianLatent:
        state = self._state(data)
        state.settle_rows()
        return GaussianLatent(state.mean, state.covariance)

    def refit(self, data: Any) -> Self:
        state = self._state(data)
        converged = state.fit()
        return replace(
            self,
            coefficients=state.coefficients,
            variances=state.variances[None],
            converged=converged,
        )


class LogisticFactorAnalysis(MixedColumnsModel[PointFit | TraitFit]):
    """Standard normal factors act linearly on the logit of binary and 0/1/2 columns.

    Beside them, count columns are Poisson with a log link and real columns are normal.
    """

    traits = Traits(
        name="logistic",
        suits=lambda columns: not columns.are_real,
        # To a linear model, the products and powers of curved factors look like further factors.
        ranks=lambda linear: range(max(math.isqrt(linear) - 1, 1), linear + 4),
        any_columns=True,
        # One or two factors are variational only with so many columns that it is as good.
        exact_up_to=max(_SPACING),
        generalised_linear=True,
        fit_packed=genotypes.fit_logistic,
    )

    def _of_genotypes(self, cohort: PackedMatrix, columns: tuple[Any, ...] | None) -> TraitFit:
        ones = np.ones(cohort.n_variants)
        sides = genotypes.fit_logistic(cohort, ones > 0, self.rank, self.seed)
        return TraitFit(
            form="linear",
            families=Families.of(np.outer(np.arange(3), ones)),
            coefficients=sides.variants.T * np.where(cohort.flipped, -1, 1),
            variances=ones[None],
            columns=columns,
            converged=sides.converged,
        )

    def _fit(self, values: Floats, columns: tuple[Any, ...] | None) -> PointFit | TraitFit:
        self.require_rank(values.shape, min(values.shape[1] - 1, len(values) - 2, 100))
        if (values == 2).any() and (cohort := genotypes.pack(values)):
            warn_if_distributed("LogisticFactorAnalysis of a table of genotypes")
            return self._of_genotypes(cohort, columns)
        x, seen, families = encode_mixed(values, columns)
        with blas_for(x.shape[1]):
            coefficients, variances = first_coefficients(x, seen, families, self.rank)
            if self.rank not in _SPACING or x.shape[1] > _MOST_GRID_COLUMNS:
                warn_if_distributed(
                    f"LogisticFactorAnalysis of over {max(_SPACING)} factors or "
                    f"{_MOST_GRID_COLUMNS} columns"
                )
                start = TraitFit(
                    form="linear",
                    families=families,
                    coefficients=coefficients,
                    variances=variances[None],
                    columns=columns,
                    converged=False,
                )
                return start.refit(values)
            points, log_weights = normal_grid(self.rank, _SPACING[self.rank])
            support = Support(
                features=features("linear", points),
                log_weights=log_weights,
                coefficients=coefficients,
                log_variances=np.log(variances)[None],
            )
            support = fit_support(x, seen, families, [support], is_mixture=False)
        return PointFit.of(support, "linear", points, families, columns)
