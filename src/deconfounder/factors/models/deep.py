"""The deep exponential family with Poisson counts and gamma layers (Ranganath and others 2015)."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np

from deconfounder.data.arguments import whole_number
from deconfounder.errors import InputError
from deconfounder.factors.models.poisson import SHAPE, PoissonFactorization
from deconfounder.factors.traits import Traits
from deconfounder.numerics.arrays import Floats

# Upper layers are kept at their mode in the logarithm, which a firmer prior steadies.
_UPPER_SHAPE = 1.0


@dataclass(kw_only=True, eq=False)
class GammaLayers:
    """Each layer is gamma with mean ``layer_above @ weights``; the top has mean 1.

    Layers and weights climb by multiplicative steps, as in Itakura-Saito factorisation.
    """

    weights: list[Floats]  # (width above, width below), from the bottom up
    layers: list[Floats] = field(default_factory=list)  # the rows' upper layers

    def rates(self, mean: Floats, learn: bool) -> Floats:
        if not self.layers:
            self.layers = [np.ones((len(mean), len(weights))) for weights in self.weights]
        below, shape = mean, SHAPE
        for at, weights in enumerate(self.weights):
            layer = self.layers[at]
            is_top = at + 1 == len(self.weights)
            above = 1.0 if is_top else self.layers[at + 1] @ self.weights[at + 1]
            inverse = 1 / (layer @ weights)
            up, down = shape * (below * inverse**2) @ weights.T, shape * inverse @ weights.T
            layer *= np.sqrt((up + _UPPER_SHAPE / layer) / (down + _UPPER_SHAPE / above))
            if learn:
                inverse = 1 / (layer @ weights)
                up, down = layer.T @ (below * inverse**2), layer.T @ inverse
                weights *= np.sqrt((up + 1 / weights) / (down + 1 / weights.mean()))
            below, shape = layer, _UPPER_SHAPE
        return SHAPE / (self.layers[0] @ self.weights[0])

    def for_new_rows(self) -> Self:
        return type(self)(weights=[weights.copy() for weights in self.weights])


@dataclass(frozen=True, kw_only=True)
class DeepExponentialFamily(PoissonFactorization):
    """Give ``layers=(100, 30, 15)`` from the bottom up, or a ``rank`` under one smaller layer.

    The bottom layer is the latent variable, and has gamma posteriors.
    """

    traits = Traits(name="deep", non_negative=True)

    rank: int = 0
    layers: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        layers = tuple(self.layers) or (self.rank, -(-whole_number("rank", self.rank, 1) // 3))
        if len(layers) < 2 or max(whole_number("layers", width, 1) for width in layers) > 500:
            raise InputError(f"`layers` needs two or more widths of at most 500, not {layers}.")
        if self.rank not in (0, layers[0]):
            raise InputError(f"`rank` is {self.rank}, but the bottom layer has width {layers[0]}.")
        object.__setattr__(self, "layers", layers)
        object.__setattr__(self, "rank", layers[0])
        super().__post_init__()

    def _prior(self, rng: np.random.Generator) -> GammaLayers:
        return GammaLayers(
            weights=[
                rng.gamma(2, 0.5 / above, (above, below)) for below, above in pairwise(self.layers)
            ]
        )
