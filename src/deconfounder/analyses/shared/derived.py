"""Columns that are made from others, and are therefore kept out of a factor model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from deconfounder.checks.redundancy import independent_basis
from deconfounder.core.arrays import Bools, Floats, Ints
from deconfounder.core.linear.projection import unexplained
from deconfounder.data.names import Name
from deconfounder.data.study import Study
from deconfounder.wording import named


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

    def sentences(self, names: Sequence[Name], consequence: str) -> tuple[str, ...]:
        derived = np.flatnonzero(self.is_derived)
        parts = [self.kept[self.weights[[at]].indices] for at in derived[:4]]
        relations = [
            f"{names[int(at)]} (from {named((names[int(k)] for k in np.sort(own)), 5)})"
            for at, own in zip(derived, parts, strict=False)
        ]
        sentence = f"Other columns determine {named([*relations, *derived[4:]], 4)}. {consequence}"
        return (sentence,) * bool(relations)


def find_basis(study: Study, role: str, residuals: Floats | None = None) -> Basis:
    """Given the treatment and covariates, in the rows that have all of the role's columns.

    ``residuals`` spare the work of finding them again, if there are no gaps.
    """
    values = study.values[role]
    if not (whole := ~np.isnan(values.sum(axis=1))).all():
        size = values.shape[1]
        if whole.sum() < study.projection.rank + 10:
            return Basis(np.arange(size), scipy.sparse.eye_array(size, format="csr"))
        residuals = None
    projection = study.projection if whole.all() else study.design_of(whole).projection
    if residuals is None:
        both = projection.residuals(np.hstack([study.values["treatment"], values])[whole])
        residuals = unexplained(both[:, 1:], both[:, :1])
    return Basis(*independent_basis(residuals, whole.sum() - projection.rank - 1))
