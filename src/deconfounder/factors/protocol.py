"""What the rest of the library asks of a factor model. Any object that meets it will do.

Data are (rows, columns) floats with NaN where missing; a held-out entry is a missing entry.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from deconfounder.numerics.arrays import Floats


class Latent(Protocol):
    """The posterior of each row's latent variable."""

    @property
    def mean(self) -> Floats:
        """(rows, rank)"""

    @property
    def mean_covariance(self) -> Floats:
        """(rank, rank): the posterior covariance, averaged over the rows."""

    def draw(self, rng: np.random.Generator) -> Floats:
        """(rows, rank): one draw for each row."""


@runtime_checkable
class FactorFit(Protocol):
    """A fitted model, in which a row's entries are independent given its latent variable.

    It may also have ``refit(data)``, which starts from this fit. Bootstraps then use that.
    """

    @property
    def converged(self) -> bool: ...

    def infer(self, data: Any) -> Latent:
        """The posterior for these rows, new or not. An empty row gets the prior."""

    def reconstruct(self, latent: Floats) -> Floats:
        """(rows, columns): the mean of each entry, given the latent variable."""

    def sample(self, latent: Floats, rng: np.random.Generator) -> Floats:
        """(rows, columns): a draw of each entry, given the latent variable."""

    def log_likelihood(self, data: Any, latent: Floats) -> Floats:
        """(rows, columns): each entry's log density given the latent variable; NaN if missing."""


@runtime_checkable
class FactorModel(Protocol):
    """Frozen settings."""

    @property
    def rank(self) -> int: ...

    def fit(self, data: Any) -> FactorFit: ...
