"""A mixture: each row belongs to one hidden group."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfounder.core.arrays import Floats, settled, squared_norms, stable_argsort
from deconfounder.core.blocks import serial_blas
from deconfounder.core.cluster import using
from deconfounder.core.latent.support_points import Support, fit_support
from deconfounder.core.linear.families import Families
from deconfounder.data.matrices import read_first
from deconfounder.factors.mixed import PointFit, encode_mixed
from deconfounder.factors.settings import Settings

_STARTS = 4


class GaussianMixture(Settings):
    """``rank`` groups, within which columns are independent. The latent variable is one-hot.

    Real columns are normal with a variance for each group; others keep their type.
    """

    def fit(self, data: Any, client: Any = None, *, missing: Any = None) -> PointFit:
        """With a Dask ``client``, its workers make the passes over the rows."""
        with using(client):
            values, reading = read_first(data, missing)
            return self._fit(values, reading.columns).read_as(reading)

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
    ordered = rows[stable_argsort(settled(squared_norms(rows)))]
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
    """Each row's group, one-hot, after at most ten rounds."""
    for _ in range(10):
        groups = np.argmax(rows @ centres.T - squared_norms(centres) / 2, axis=1)
        members = np.eye(len(centres))[groups]
        before, centres = centres, members.T @ rows / np.maximum(members.sum(axis=0), 1)[:, None]
        if np.array_equal(before, centres):
            break
    return members
