"""The fit of any model whose columns are normal, binomial or Poisson given a predictor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np

from deconfounder.data.matrices import read_first, require_usable
from deconfounder.errors import InputError
from deconfounder.factors.models.support_points import Scorer, Support, fit_support
from deconfounder.factors.settings import Fitted, Settings
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.cluster import using
from deconfounder.numerics.families import POISSON, Families
from deconfounder.wording import named

Form = Literal["linear", "quadratic", "mixture"]
_Fit = TypeVar("_Fit", bound="MixedFit")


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
        return self.read_new(data, self.coefficients.shape[1])

    def _encoded(self, data: Any) -> tuple[Floats, Floats]:
        """New rows must be of the kinds that the first rows showed."""
        values, trials = self._values(data), self.families.trials
        x, seen = self.families.encode(values)
        at = np.flatnonzero(~self.families.is_normal)
        own, most = x[:, at], np.where(trials[at] == POISSON, np.inf, trials[at])
        if (wrong := np.abs(own - np.clip(own.round(), 0, most)) > 1e-6).any():
            row, column = np.argwhere(wrong)[0]
            column = at[column]
            allowed = self.families.shift[column] + self.families.scale[column] * np.arange(
                trials[column] + 1
            )
            kind = (
                "counts"
                if trials[column] == POISSON
                else f"only {named(f'{v:g}' for v in allowed)}"
            )
            raise InputError(
                f"Column {self.columns[column] if self.columns else int(column)!r} holds "
                f"{values[row, column]:g}, but the model was fitted to {kind} there. Correct it, "
                "or leave it empty."
            )
        return x, seen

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
        encoded = self._encoded(data)
        return PointLatent(Scorer(self._support, self.families).posterior(*encoded), self.points)

    def refit(self, data: Any) -> Self:
        encoded = self._encoded(data)
        support = fit_support(*encoded, self.families, [self._support], self.form == "mixture")
        return self.of(support, self.form, self.points, self.families, self.columns).read_as(self)


class MixedColumnsModel(Settings, ABC, Generic[_Fit]):
    """A model of such columns, which reads its data and leaves the fitting to ``_fit``."""

    def fit(self, data: Any, client: Any = None, *, missing: Any = None) -> _Fit:
        """With a Dask ``client``, its workers make the passes of a fit on a grid or to groups."""
        with using(client):
            values, reading = read_first(data, missing)
            return self._fit(values, reading.columns).read_as(reading)

    @abstractmethod
    def _fit(self, values: Floats, columns: tuple[Any, ...] | None) -> _Fit: ...
