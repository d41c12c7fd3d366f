"""Genotypes from any source, as rows in the coding of a PLINK .bed file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from deconfounder.genetics.reading.chromosomes import are_autosomes, ordered_chromosomes
from deconfounder.numerics.arrays import Bools, Ints
from deconfounder.numerics.packed_matrix import PackedMatrix


@dataclass(frozen=True, kw_only=True, eq=False)
class Genotypes:
    people: pd.Index  # (FID, IID) for a fileset
    # Indexed by ID: chromosome, position, allele (the one counted) and other_allele.
    variants: pd.DataFrame
    rows: Callable[[slice], Ints]  # reads some variants; it can be sent to another process
    file: Path | None = None  # that names the people
    traits: pd.DataFrame | None = None  # the text of its further columns
    is_labelled: bool = True
    notes: tuple[str, ...] = ()

    def chromosomes(self) -> tuple[Ints, Bools]:
        """A code for each variant's chromosome, and whether that is an autosome."""
        found, names = ordered_chromosomes(self.variants["chromosome"])
        return found, are_autosomes(names)[found]


class Cohort(PackedMatrix):
    """The genotypes of the people in one analysis."""

    def __init__(self, genotypes: Genotypes, people: Ints):
        super().__init__(genotypes.rows, (len(genotypes.people), len(genotypes.variants)), people)
        self.chromosomes, self.is_autosomal = genotypes.chromosomes()
