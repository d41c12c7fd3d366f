"""Columns that are made from others, and are therefore kept out of a factor model."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from deconfounder.data.study import Study
from deconfounder.factors.linear.redundancy import MOST_RELATED, independent_basis
from deconfounder.numerics.arrays import Bools, Floats, Ints, zero_filled
from deconfounder.numerics.projection import unexplained

_MOST_NEIGHBOURS = 30


@dataclass(frozen=True, eq=False)
class Basis:
    kept: Ints
    weights: scipy.sparse.csr_array  # (columns, kept), for residuals of unit variance

    @property
    def is_derived(self) -> Bools:
        return ~np.isin(np.arange(self.weights.shape[0]), self.kept)

    def of(self, columns: Floats) -> Floats:
        """The kept columns, without a copy if they are all."""
        return columns[..., self.kept] if self.is_derived.any() else columns

    def expand(self, values: Floats, power: int = 1) -> Floats:
        """From the kept columns to all, along the second axis. Variances take ``power`` 2."""
        if not self.is_derived.any():
            return values
        moved = np.moveaxis(values, 1, 0)
        flat = self.weights.power(power) @ moved.reshape(len(moved), -1)
        return np.moveaxis(flat.reshape(len(flat), *moved.shape[1:]), 0, 1)

    def derived_weights(self, sd: Floats) -> Floats:
        """(derived, columns): the same weights for columns with these residual sds."""
        parts = np.zeros((self.is_derived.sum(), len(sd)))
        parts[:, self.kept] = self.weights[np.flatnonzero(self.is_derived)].toarray()
        return parts * sd[self.is_derived, None] / sd

    def sources(self, column: int) -> Ints:
        """The kept columns that make this one."""
        return np.sort(self.kept[self.weights[[column]].indices])


def _among(study: Study, values: Floats) -> Basis:
    """In the rows that have all of these columns."""
    whole, size = ~np.isnan(values.sum(axis=1)), values.shape[1]
    if whole.sum() < study.projection.rank + 10:
        return Basis(np.arange(size), scipy.sparse.eye_array(size, format="csr"))
    projection = study.projection if whole.all() else study.design_of(whole).projection
    both = projection.residuals(np.hstack([study.values["treatment"], values])[whole])
    residuals = unexplained(both[:, 1:], both[:, :1])
    return Basis(*independent_basis(residuals, whole.sum() - projection.rank - 1))


def _neighbourhoods(rows: Floats) -> list[Ints]:
    """Each column with its most correlated, and with those that are present wherever it is."""
    seen, filled = 1.0 * ~np.isnan(rows), zero_filled(rows)
    shared, squares = seen.T @ seen, (filled**2).T @ seen
    closeness = (filled.T @ filled) ** 2 / (squares * squares.T + 1e-300) * (shared >= 10)
    found = set()
    for at, order in enumerate(np.argsort(-closeness, axis=1, kind="stable")):
        found.add(tuple(sorted(order[shared[at, order] == shared[at, at]][:_MOST_NEIGHBOURS])))
        found.add(tuple(sorted(order[:2][closeness[at, order[:2]] > 0.99])))
    return [np.array(group) for group in sorted(found) if len(group) > 1]


def find_basis(study: Study, role: str, residuals: Floats | None = None) -> Basis:
    """Given the treatment and covariates. With gaps, it needs the ``residuals`` on those."""
    values = study.values[role]
    size, df = values.shape[1], study.n_rows - study.projection.rank - 1
    n_whole = np.sum(~np.isnan(values.sum(axis=1)))
    if residuals is not None and n_whole == study.n_rows:
        return Basis(*independent_basis(residuals, df))
    basis = _among(study, values)
    if residuals is None or n_whole > 2 * size + study.projection.rank + 10 or size > MOST_RELATED:
        return basis
    # Too few rows have every column, so relations are sought among a few at a time.
    for group in _neighbourhoods(residuals):
        places = np.flatnonzero(np.isin(basis.kept, group))
        if (
            len(places) > 1
            and (own := _among(study, values[:, basis.kept[places]])).is_derived.any()
        ):
            step = np.eye(len(basis.kept))
            step[np.ix_(places, places[own.kept])] = own.weights.toarray()
            stays = np.setdiff1d(np.arange(len(step)), places[own.is_derived])
            basis = Basis(basis.kept[stays], basis.weights @ scipy.sparse.csr_array(step[:, stays]))
    return basis
