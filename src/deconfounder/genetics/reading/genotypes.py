"""Genotypes from any source, as rows in the coding of a PLINK .bed file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from deconfounder.genetics.reading.chromosomes import are_autosomes, ordered_chromosomes
from deconfounder.numerics.arrays import Ints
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


class Cohort(PackedMatrix):
    """The genotypes of the people in one analysis."""

    def __init__(self, genotypes: Genotypes, people: Ints):
        super().__init__(genotypes.rows, (len(genotypes.people), len(genotypes.variants)), people)
        self.chromosomes, names = ordered_chromosomes(genotypes.variants["chromosome"])
        self.is_autosomal = are_autosomes(names)[self.chromosomes]
