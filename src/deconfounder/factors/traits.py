"""What a family of factor models declares about itself, so that no code asks which class it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from deconfounder.factors.linear.fit import Noise


@dataclass(frozen=True, kw_only=True)
class ColumnKinds:
    """The causes, as ``model="auto"`` describes them to each family."""

    count: int
    are_real: bool
    are_counts: bool  # whole numbers from zero, some of them without an upper limit
    are_alleles: bool  # 0, 1 or 2


@dataclass(frozen=True, kw_only=True)
class Traits:
    """A model's ``traits``. The defaults are safe for any model that meets the protocol.

    Parameters
    ----------
    name
        What ``model=`` calls it.
    suits
        Whether ``auto`` tries it on such columns.
    ranks
        The ranks to try, given that of a linear model. By default those near it.
    sums_to_one
        The latent variable is shares, which have one direction fewer than their rank.
    non_negative
        It is amounts that add up to each column's mean, with no intercept.
    any_columns
        It models columns of any type, so covariates can join the causes.
    identified_by_shape
        The shape of the columns' distribution identifies it, where their correlations do not.
    exact_up_to
        The largest rank at which its posterior is exact, so that curvature can be trusted.
    generalised_linear
        Normal factors act linearly through each column's link. Others must beat such a model.
    linear_noise
        It is the linear normal model with this kind of noise, which analyses fit for themselves.
    fit_packed
        ``fit_packed(genotypes, used, rank, seed)`` fits it to thousands of packed variants.
    """

    name: str = ""
    suits: Callable[[ColumnKinds], bool] = lambda _: False
    ranks: Callable[[int], range] | None = None
    sums_to_one: bool = False
    non_negative: bool = False
    any_columns: bool = False
    identified_by_shape: bool = False
    exact_up_to: float = 0
    generalised_linear: bool = False
    linear_noise: Noise | None = None
    fit_packed: Callable[..., Any] | None = None

    @property
    def lowest_rank(self) -> int:
        return 1 + self.sums_to_one

    @property
    def has_intercept(self) -> bool:
        return not (self.sums_to_one or self.non_negative)

    def ranks_near(self, linear_rank: int) -> range:
        if self.ranks:
            return self.ranks(linear_rank)
        return range(self.lowest_rank + max(linear_rank - 2, 0), self.lowest_rank + linear_rank + 3)


def traits_of(model: object) -> Traits:
    """Of a model or its class. One that declares none has the defaults."""
    declared = getattr(model, "traits", None)
    if not isinstance(declared, Traits):
        return Traits()
    # Two traits stand in for ``fit``, so a subclass that writes its own does not inherit them.
    lineage = (model if isinstance(model, type) else type(model)).__mro__
    heirs = takewhile(lambda each: "traits" not in vars(each), lineage)
    if any("fit" in vars(each) for each in heirs):
        return replace(declared, linear_noise=None, fit_packed=None)
    return declared
