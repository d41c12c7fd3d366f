"""Leave one chromosome out (LOCO): the parts left out of a fit while their variants are tested."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from deconfounder.genetics.regression import Adjusted
from deconfounder.numerics import packed
from deconfounder.numerics.arrays import Bools, Floats, Ints, renumbered

_MOST_GROUPS = 32
_STRETCHES = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Segments:
    group: Ints  # of each variant
    counts_for: Bools  # [a, b]: whether group a stays in the fit while group b is tested
    are_chromosomes: bool = False

    def own(self, columns: Floats) -> Floats:
        """From (variants, groups), each variant's entry for its own group."""
        return columns[np.arange(len(columns)), self.group]


def whole_genome(n_variants: int) -> Segments:
    return Segments(group=np.zeros(n_variants, int), counts_for=np.ones((1, 1), bool))


def split_genome(chromosomes: Ints, used: Bools) -> Segments:
    """Chromosomes. With only one, stretches of it, each left out along with its neighbours."""
    sizes = np.bincount(chromosomes)
    if len(np.unique(chromosomes[used])) < 2:
        apart = np.abs(np.subtract.outer(*[np.arange(_STRETCHES)] * 2)) > 1
        return Segments(group=np.arange(len(used)) * _STRETCHES // len(used), counts_for=apart)
    if len(sizes) > _MOST_GROUPS:
        # Scaffolds share a group, since each group costs a solution of its own.
        merged = (sizes.cumsum() - sizes) * _MOST_GROUPS // sizes.sum()
        chromosomes = renumbered(merged)[chromosomes]
    others = ~np.eye(chromosomes.max() + 1, dtype=bool)
    return Segments(group=chromosomes, counts_for=others, are_chromosomes=True)


def halves(segments: Segments, used: Bools) -> Ints:
    """0 or 1 for each variant, with about as many used variants in each."""
    sizes = np.bincount(segments.group, used)
    return (sizes.cumsum() - sizes / 2 > sizes.sum() / 2).astype(int)[segments.group]


def _neighbours(words: Ints, mean: Floats, tested: Bools, *, n_people: int) -> Floats:
    products = packed.neighbour_products(words, mean, np.flatnonzero(tested), n_people)
    products[tested.argmax()] = np.nan  # its neighbour is in another block
    return products


def is_linked(adjusted: Adjusted) -> bool:
    """Whether any two neighbouring variants are correlated beyond all chance."""
    tested, step = adjusted.tested, partial(_neighbours, n_people=adjusted.cohort.n_people)
    products = adjusted.cohort.stacked(step, tested)[tested][1:]
    scores, squares = adjusted.scores[tested], adjusted.squares[tested]
    products -= np.einsum("jk,jk->j", scores[1:], scores[:-1])
    return bool(np.any(products**2 / (squares[1:] * squares[:-1]) > min(60 / adjusted.df, 0.8)))
