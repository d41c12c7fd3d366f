"""A mixture: each row belongs to one hidden group."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfounder.factors.models.mixed import MixedColumnsModel, PointFit, encode_mixed
from deconfounder.factors.models.support_points import Support, fit_support
from deconfounder.factors.traits import Traits
from deconfounder.numerics.arrays import Floats, rounded_off, squared_norms, stable_argsort
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.families import Families

_STARTS = 4


class GaussianMixture(MixedColumnsModel[PointFit]):
    """``rank`` groups, within which columns are independent. The latent variable is one-hot.

    Real columns are normal with a variance for each group; others keep their type.
    """

    traits = Traits(
        name="mixture",
        suits=lambda columns: columns.count >= 3,
        sums_to_one=True,
        any_columns=True,
        identified_by_shape=True,
        exact_up_to=np.inf,
    )

    def _fit(self, values: Floats, columns: tuple[Any, ...] | None) -> PointFit:
        x, seen, families = encode_mixed(values, columns)
        self.require_rank(x.shape, min(len(x) // 2, 500))
        rng = np.random.default_rng(self.seed)
        with serial_blas():
            starts = list(_k_means_starts(x, seen, families, self.rank, rng))
            support = fit_support(x, seen, families, starts, is_mixture=True)
        return PointFit.of(support, "mixture", np.eye(self.rank), families, columns)


def _k_means_starts(
    x: Floats, seen: Floats, families: Families, count: int, rng: np.random.Generator
) -> Iterator[Support]:
    overall = x.sum(axis=0) / seen.sum(axis=0)
    rows = (x - overall) * seen
    rows /= rows.std(axis=0)
    # Seeds are drawn from the rows in an order of their own making.
    ordered = rows[stable_argsort(rounded_off(squared_norms(rows)))]
    for _ in range(_STARTS):
        members = _k_means(rows, _seeds(ordered, count, rng))
        means = (members.T @ x + overall) / (members.T @ seen + 1)
        variances = squared_norms(((x - members @ means) * seen).T) / seen.sum(axis=0)
        log_variances = np.log(np.maximum(variances, 0.01)) * families.is_normal
        yield Support(
            features=np.eye(count),
            log_weights=np.log((members.sum(axis=0) + 1) / (len(x) + count)),
            coefficients=families.link(means),
            log_variances=np.tile(log_variances, (count, 1)),
        )


def _seeds(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Rows far from each other (k-means++)."""
    centres, distance = np.zeros((count, rows.shape[1])), np.ones(len(rows))
    for at in range(count):
        centres[at] = rows[rng.choice(len(rows), p=distance / distance.sum())]
        apart = squared_norms(rows - centres[at]) + 1e-12
        distance = np.minimum(distance, apart) if at else apart
    return centres


def _k_means(rows: Floats, centres: Floats) -> Floats:
    """Each row's group, one-hot."""
    from scipy.cluster.vq import kmeans2

    # A group that ends up empty does no harm: the mixture gives it the overall mean.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        groups = kmeans2(rows, centres, iter=10, minit="matrix", check_finite=False)[1]
    return np.eye(len(centres))[groups]
