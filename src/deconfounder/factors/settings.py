"""What the iteratively fitted models share."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from deconfounder.data.arguments import rank_or_auto, whole_number
from deconfounder.data.matrices import Reading


@dataclass(frozen=True, kw_only=True)
class Settings:
    rank: int
    seed: int = 0  # of the starting values

    def __post_init__(self) -> None:
        whole_number("rank", self.rank, 1)
        whole_number("seed", self.seed)

    def require_rank(self, shape: tuple[int, ...], largest: int) -> None:
        rank_or_auto(
            self.rank,
            largest,
            f"{shape[0]:,} rows of {shape[1]:,} columns in a {type(self).__name__}",
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted(Reading):
    converged: bool

    def read_as(self, reading: Reading) -> Self:
        return replace(self, ranges=reading.ranges, missing=reading.missing)

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(array := getattr(self, field.name), np.ndarray):
                array.setflags(write=False)
