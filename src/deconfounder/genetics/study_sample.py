"""What the genotypes say before any trait is looked at: filters, ancestry and relatives."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, rank_or_auto, whole_number
from deconfounder.errors import InputError
from deconfounder.genetics.loco import halves, is_linked, split_genome
from deconfounder.genetics.reading.chromosomes import plain_chromosome
from deconfounder.genetics.reading.genotypes import Cohort, Genotypes
from deconfounder.genetics.regression import Adjusted
from deconfounder.genetics.structure import (
    FEWEST_JUDGED,
    Kinship,
    Structure,
    find_structure,
    kinship_left,
)
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.projection import Projection
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.report.progress import announce
from deconfounder.wording import counted, listed, named

MOST_RANK = 200
# Why a variant has no statistics, by code.
REASONS = ("", "no calls", "constant", "missing calls", "rare", "collinear")


@dataclass(frozen=True, kw_only=True)
class Options:
    model: Any  # None for principal components
    rank: Any
    min_frequency: float
    max_missing: float
    seed: int

    @classmethod
    def checked(cls, model: Any, rank: Any, frequency: Any, missing: Any, seed: Any) -> Self:
        if isinstance(model, str) and model in ("auto", "pca"):
            model = None
        else:
            from deconfounder.factors.catalogue import resolve_model

            model, rank = resolve_model(model, rank)
        rank_or_auto(rank, MOST_RANK, "genome-wide studies")
        return cls(
            model=model,
            rank=rank,
            min_frequency=number("min_frequency", frequency, 0, 0.5),
            max_missing=number("max_missing", missing, 0, 1, "[]"),
            seed=whole_number("seed", seed),
        )


def _reasons(cohort: Cohort, options: Options) -> Ints:
    failures = [
        cohort.called == 0,
        cohort.counts.max(axis=1) == cohort.called,
        cohort.n_people - cohort.called > options.max_missing * cohort.n_people + 1e-9,
        cohort.frequency < options.min_frequency - 1e-12,
    ]
    return np.select(failures, list(range(1, 5)), 0).astype(np.int8)


def left_out(reasons: Ints, options: Options) -> str:
    why = (
        "without any call",
        "constant",
        f"with over {100 * options.max_missing:g}% of calls missing",
        f"with an allele rarer than {options.min_frequency:g}",
        "that the covariates explain entirely",
    )
    counts = np.bincount(reasons, minlength=len(REASONS))[1:]
    return named([f"{n:,} {words}" for n, words in zip(counts, why, strict=True) if n])


class Population:
    """The analysed people's genotypes, their substitute confounder, and what it leaves."""

    def __init__(self, genotypes: Genotypes, people: Ints, covariates: Floats, options: Options):
        self.cohort = cohort = Cohort(genotypes, people)
        self.people, self.options = genotypes.people[people], options
        self.reasons = _reasons(cohort, options)
        self.kept: Bools = self.reasons == 0
        if not self.kept.any():
            raise InputError(
                f"No variant can be used among these {len(people):,} people: "
                f"{left_out(self.reasons, options)}. See `min_frequency` and `max_missing`."
            )
        # Rare variants are noisy once standardised, and sex chromosomes would make sex a factor.
        common = self.kept & cohort.is_autosomal & (cohort.frequency >= 0.01 - 1e-12)
        self.common: Bools = common if common.any() else self.kept
        largest = min(len(people) - covariates.shape[1] - 4, int(self.common.sum()) - 1)
        sizes = f"{len(people):,} people and {counted(self.common.sum(), 'common variant')}"
        asked = rank_or_auto(options.rank, max(largest, 0), sizes)
        wanted = (asked or 0) * (options.model is None)
        self.structure: Structure = find_structure(cohort, self.common, wanted, options.seed)
        self.is_one_chromosome = (
            not cohort.chromosomes.any()
            and plain_chromosome(genotypes.variants["chromosome"].iloc[0]) != "0"
        )
        self.is_region = self.common.sum() < FEWEST_JUDGED and self._is_linked()
        if self.is_region:
            self.structure = replace(self.structure, found=0)
        self.latent, self.model_page = self._substitute(asked)
        projection = Projection(np.hstack([covariates, self.latent]))
        self.basis = np.column_stack([np.full(len(people), len(people) ** -0.5), projection.basis])
        self.n_measured = 1 + int(np.sum(projection.kept < covariates.shape[1]))
        self.segments = split_genome(cohort.chromosomes, self.common)
        announce("Looking for relatives")
        sides = halves(self.segments, self.common)
        self.kinship: Kinship = kinship_left(cohort, self.common, sides, self.basis, options.seed)

    @property
    def rank(self) -> int:
        return self.latent.shape[1]

    def _is_linked(self) -> bool:
        count, vectors = self.cohort.n_people, self.structure.components[:, : self.structure.found]
        basis = np.column_stack([np.full(count, count**-0.5), vectors])
        return is_linked(Adjusted.of(self.cohort, self.common, basis, np.zeros((count, 0))))

    def refuse_duplicates(self, trait: Floats) -> None:
        """The same person twice would pass for proof that the trait is wholly inherited."""
        from scipy.spatial import KDTree

        rng = np.random.default_rng([self.options.seed, 4])
        weights = rng.standard_normal((len(self.common), 32), np.float32) * self.common[:, None]
        images = self.cohort.combine(weights)
        images -= self.basis @ (self.basis.T @ images)
        points = np.column_stack([images / images.std(), 1e6 * trait / trait.std()])
        if len(pairs := KDTree(points).query_pairs(1.2, output_type="ndarray")):
            raise InputError(
                f"{counted(len(pairs), 'pair')} of samples, such as "
                f"{listed(self.people[pairs[0]])}, have the same genotypes and the same trait "
                "value. Keep one of each."
            )

    def _substitute(self, asked: int | None) -> tuple[Floats, Page]:
        count = self.structure.found if asked is None else asked
        if self.options.model is None or not count:
            how = "by the gap in their eigenvalues" if asked is None else "as given"
            latent = self.structure.components[:, :count] * np.sqrt(self.cohort.n_people)
            return latent, Page(
                checks=(f"{counted(latent.shape[1], 'principal component')}, {how}.",)
            )
        from deconfounder.genetics.models import model_substitute

        return model_substitute(self.cohort, self.structure, self.options, asked)

    def page(self) -> Page:
        structure, kinship = self.structure, self.kinship
        names = [
            f"{'PC' if self.options.model is None else 'factor_'}{k + 1}" for k in range(self.rank)
        ]
        frame = pd.DataFrame(self.latent, self.people, names)
        checks = []
        if self.is_region:
            checks.append(
                flagged(
                    "So few linked variants cannot show ancestry. Give components from the whole "
                    "genome as covariates."
                )
            )
        if structure.set_aside:
            checks.append(
                f"{counted(structure.set_aside, 'variant')} in long stretches of linkage were kept "
                "out of the factors, and are still tested."
            )
        checks.append(
            f"People are {'related' if kinship.matters else 'not evidently related'} beyond the "
            f"factors: left alone, that would add up to {kinship.shared:.2f} to the inflation."
        )
        eigenvalues = pd.DataFrame({"score": structure.eigenvalues})
        eigenvalues.index = pd.RangeIndex(1, len(eigenvalues) + 1, name="component")
        scree = Chart(
            name="eigenvalues",
            kind="scree",
            title="Eigenvalues of kinship",
            frame=eigenvalues,
            caption=f"{structure.found} stand out. Those in the noise are approximate.",
            labels={"found": str(structure.found)},
        )
        step = -(-len(frame) // 20_000)
        scatter = Chart(
            name="components",
            kind="components",
            title="People on the first factors",
            frame=frame.iloc[::step, :4].reset_index(drop=True),
            caption="Each point is a person." + f" One in {step} is shown." * (step > 1),
        )
        own = Page(
            checks=tuple(checks),
            tables=(Table(name="components", title="Factors", frame=frame, in_report=False),),
            charts=(scatter, scree) if self.rank else (scree,),
        )
        return self.model_page.joined(own)


def allele_frequencies(cohort: Cohort) -> Floats:
    """Of the allele that the file counts."""
    frequency = np.where(cohort.flipped, 1 - cohort.frequency, cohort.frequency)
    return np.where(cohort.called > 0, frequency, np.nan)


def describe_ancestry(genotypes: Genotypes, options: Options) -> tuple[Page, int]:
    count = len(genotypes.people)
    population = Population(genotypes, np.arange(count), np.zeros((count, 0)), options)
    variants = genotypes.variants.assign(
        frequency=allele_frequencies(population.cohort),
        n=population.cohort.called,
        reason=pd.array(REASONS, dtype="string").take(population.reasons),
    )
    page, lost = population.page(), left_out(population.reasons, options)
    about = (
        f"{count:,} people and {counted(len(variants), 'variant')}."
        + f" Left out: {lost}." * bool(lost)
    )
    tables = sorted(page.tables, key=lambda table: table.name != "components")
    tables.append(Table(name="variants", title="Variants", frame=variants, in_report=False))
    page = replace(
        page,
        title="Ancestry",
        about=(about, *genotypes.notes),
        verdict=page.verdict + page.checks,
        checks=(),
        tables=tuple(tables),
    )
    return page, population.rank
