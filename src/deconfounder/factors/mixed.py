"""The fit of any model whose columns are normal, binomial or Poisson given a predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from deconfounder.core.arrays import Floats
from deconfounder.core.latent.support_points import Scorer, Support, fit_support
from deconfounder.core.linear.families import Families
from deconfounder.data.matrices import read_matrix, require_usable
from deconfounder.factors.settings import Fitted

Form = Literal["linear", "quadratic", "mixture"]


def features(form: Form, latent: Floats) -> Floats:
    """What the predictor is linear in."""
    if form == "mixture":
        return latent
    squares = [latent**2 - 1] if form == "quadratic" else []
    return np.column_stack([np.ones(len(latent)), latent, *squares])


def encode_mixed(
    values: Floats, columns: tuple[Any, ...] | None
) -> tuple[Floats, Floats, Families]:
    require_usable(values, columns)
    families = Families.of(values)
    return *families.encode(values), families


@dataclass(frozen=True, kw_only=True, eq=False)
class MixedFit(Fitted):
    form: Form
    families: Families
    coefficients: Floats  # (features, columns), for standardised normal columns
    variances: Floats  # (1 or components, columns)

    def _values(self, data: Any) -> Floats:
        return read_matrix(data, self.columns, self.coefficients.shape[1])[0]

    def _given(self, latent: Floats) -> tuple[Floats, Floats]:
        variances = latent @ self.variances if self.form == "mixture" else self.variances
        return features(self.form, latent) @ self.coefficients, variances

    def reconstruct(self, latent: Floats) -> Floats:
        if self.form == "mixture":
            return latent @ self.families.decode(self.families.mean(self.coefficients))
        return self.families.decode(self.families.mean(self._given(latent)[0]))

    def sample(self, latent: Floats, rng: np.random.Generator) -> Floats:
        return self.families.sample(*self._given(latent), rng)

    def log_likelihood(self, data: Any, latent: Floats) -> Floats:
        return self.families.log_likelihood(self._values(data), *self._given(latent))


@dataclass(frozen=True, eq=False)
class PointLatent:
    chances: Floats  # (rows, points)
    points: Floats  # (points, rank)

    @property
    def mean(self) -> Floats:
        return self.chances @ self.points

    @property
    def mean_covariance(self) -> Floats:
        mean = self.mean
        return (self.points.T * self.chances.mean(axis=0)) @ self.points - mean.T @ mean / len(mean)

    @cached_property
    def _edges(self) -> Floats:
        """Cumulative chances, each row's raised by its number so that one search serves all."""
        return (self.chances.cumsum(axis=1) + np.arange(len(self.chances))[:, None]).ravel()

    def draw(self, rng: np.random.Generator) -> Floats:
        rows, count = np.arange(len(self.chances)), len(self.points)
        chosen = np.searchsorted(self._edges, rows + rng.random(len(rows))) - rows * count
        return self.points[np.clip(chosen, 0, count - 1)]


@dataclass(frozen=True, kw_only=True, eq=False)
class PointFit(MixedFit):
    """The latent variable is one of ``points``: a grid, or the indicators of a mixture."""

    points: Floats
    weights: Floats

    @classmethod
    def of(
        cls,
        support: Support,
        form: Form,
        points: Floats,
        families: Families,
        columns: tuple[Any, ...] | None,
    ) -> Self:
        return cls(
            form=form,
            families=families,
            coefficients=support.coefficients,
            variances=np.exp(support.log_variances),
            points=points,
            weights=np.exp(support.log_weights),
            columns=columns,
            converged=support.converged,
        )

    @property
    def _support(self) -> Support:
        return Support(
            features=features(self.form, self.points),
            log_weights=np.log(self.weights),
            coefficients=self.coefficients,
            log_variances=np.log(self.variances),
        )

    def infer(self, data: Any) -> PointLatent:
        encoded = self.families.encode(self._values(data))
        return PointLatent(Scorer(self._support, self.families).posterior(*encoded), self.points)

    def refit(self, data: Any) -> Self:
        encoded = self.families.encode(self._values(data))
        support = fit_support(*encoded, self.families, [self._support], self.form == "mixture")
        return self.of(support, self.form, self.points, self.families, self.columns)
