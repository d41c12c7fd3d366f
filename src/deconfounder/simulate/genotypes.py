"""Genotypes with hidden population structure, and a trait that it confounds (appendix C.6)."""

import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, one_of, whole_number
from deconfounder.errors import InputError
from deconfounder.genetics.reading.genotypes import Genotypes
from deconfounder.genetics.reading.plink import BED_START
from deconfounder.numerics.arrays import Floats, Ints, squared_norms
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.packed import to_bed
from deconfounder.numerics.packed_matrix import HeldRows
from deconfounder.report.atomic import PathLike, replacing

# The shares of variance due to the variants, the hidden group and the noise.
_SHARES = {"high": (0.4, 0.4, 0.2), "low": (0.1, 0.2, 0.7)}
_CHROMOSOMES = 22


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneticSimulation:
    """Analyse it with ``gwas(simulation.genotypes, simulation.phenotype)``."""

    genotypes: Genotypes  # packed; ``counts`` unpacks them
    phenotype: pd.Series
    effects: pd.Series  # the truth, for one more copy of each variant's allele
    confounders: pd.DataFrame  # each person's hidden coordinates and group

    def counts(self) -> Ints:
        """(people, variants), a byte each."""
        rows = self.genotypes.rows(slice(0, len(self.effects)))
        codes = (rows[:, :, None] >> np.array([0, 2, 4, 6], np.uint8) & 3).reshape(len(rows), -1)
        return np.array([2, -1, 1, 0], np.int8)[codes[:, : len(self.phenotype)]].T

    def write(self, prefix: PathLike) -> None:
        """A PLINK 1 fileset, and the trait in ``prefix.pheno``."""
        variants, people = self.genotypes.variants.reset_index(), self.genotypes.people
        bim = variants.assign(cm=0)[
            ["chromosome", "variant", "cm", "position", "allele", "other_allele"]
        ]
        ids = people.to_frame(index=False)
        trait = self.phenotype.to_numpy() + (self.phenotype.dtype.kind == "i")
        tables = {
            "bim": bim,
            "fam": ids.assign(father=0, mother=0, sex=0, trait=-9),
            "pheno": ids.assign(trait=trait),
        }
        with ExitStack() as stack:
            bed = stack.enter_context(replacing(Path(f"{prefix}.bed")))
            bed.write(BED_START)
            bed.write(self.genotypes.rows(slice(0, len(bim))).data)
            for suffix, table in tables.items():
                stream = stack.enter_context(replacing(Path(f"{prefix}.{suffix}")))
                table.to_csv(stream, sep="\t", index=False, header=suffix == "pheno")


def _balding_nichols(count: int, table: Any, rng: np.random.Generator) -> Floats:
    """(variants, 3): Balding-Nichols frequencies in three populations."""
    if table is None:
        p, fst = rng.uniform(0.1, 0.9, count), rng.beta(2, 11, count)
    else:
        pairs = np.asarray(table, float)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not np.all((pairs >= 0) & (pairs <= 1)):
            raise InputError("`frequencies` needs two columns between 0 and 1: frequency and Fst.")
        p, fst = rng.choice(pairs, count).clip(1e-6, 1 - 1e-6).T
    return rng.beta(p * (1 - fst) / fst, (1 - p) * (1 - fst) / fst, (3, count)).T


def _panel_coordinates(panel: Any, count: int, rng: np.random.Generator) -> Floats:
    if panel is None:
        raise InputError("The model 'panel' needs `panel`: each person's first two components.")
    scores = np.asarray(panel, float)
    if scores.ndim != 2 or scores.shape[1] < 2 or not np.all(np.ptp(scores[:, :2], axis=0) > 0):
        raise InputError("`panel` needs two columns of numbers that vary, with none missing.")
    scores = (scores[:, :2] - scores[:, :2].min(axis=0)) / np.ptp(scores[:, :2], axis=0)
    return rng.choice(scores, count, replace=count > len(scores))


def _k_means(points: Floats, rng: np.random.Generator) -> Ints:
    """Three groups, from starts that lie far apart."""
    from scipy.cluster.vq import kmeans2

    centres = points[[rng.integers(len(points))]]
    for _ in range(2):
        farthest = squared_norms(points[:, None] - centres).min(axis=1).argmax()
        centres = np.vstack([centres, points[farthest]])
    # A few people from two populations leave the third group empty, which does no harm.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return kmeans2(points, centres, iter=30, minit="matrix")[1].astype(int)


def gwas(
    n_people: int = 2000,
    n_variants: int = 10_000,
    *,
    model: Literal["balding_nichols", "panel", "admixture", "spatial"] = "balding_nichols",
    signal: Literal["high", "low"] = "high",
    concentration: float = 0.5,
    frequencies: Any = None,
    panel: Any = None,
    causal: float = 0.01,
    prevalence: float | None = None,
    seed: int = 0,
) -> GeneticSimulation:
    """Unlinked variants on 22 chromosomes, a share ``causal`` of which affect the trait.

    ``concentration`` is the Dirichlet parameter of admixture, or the beta parameter of the spatial
    model; small values separate people more. ``frequencies`` is a table of real (frequency, Fst)
    pairs to draw from, and ``panel`` the principal components of real people. With a
    ``prevalence``, the trait is binary, and the effects are log odds ratios given everything else.

    Returns
    -------
    GeneticSimulation
        With packed genotypes, a trait, and the true effect of each variant.

    Examples
    --------
    >>> dc.simulate.gwas(n_people=50, n_variants=200).counts().shape
    (50, 200)
    """
    one_of("model", model, ["balding_nichols", "panel", "admixture", "spatial"])
    one_of("signal", signal, _SHARES)
    n_people = whole_number("n_people", n_people, 10)
    n_variants = whole_number("n_variants", n_variants, 1)
    concentration = number("concentration", concentration, 0, ends="()")
    rng = np.random.default_rng(whole_number("seed", seed))
    if model == "balding_nichols":
        places = np.eye(3)[rng.choice(3, n_people, p=np.array([60, 60, 90]) / 210)]
    elif model == "admixture":
        places = rng.dirichlet([concentration] * 3, n_people)
    elif model == "spatial":
        places = rng.beta(concentration, concentration, (n_people, 2))
    else:
        places = _panel_coordinates(panel, n_people, rng)
    if places.shape[1] == 3:
        slopes, base = _balding_nichols(n_variants, frequencies, rng), 0.0
    else:
        slopes, base = 0.9 * rng.uniform(0, 0.5, (n_variants, 2)), 0.05
    effects = np.zeros(n_variants)
    count = max(round(number("causal", causal, 0, 1, "(]") * n_variants), 1)
    effects[rng.choice(n_variants, count, replace=False)] = rng.normal(0, 0.5, count)
    rows = np.empty((n_variants, -(-n_people // 4)), np.uint8)

    def draw(span: slice) -> Floats:
        chance = base + slopes[span].astype(np.float32) @ places.T.astype(np.float32)
        uniform = np.random.default_rng([seed, span.start, 1]).random(chance.shape, np.float32)
        counts = (uniform < chance**2).astype(np.uint8) + (uniform < chance * (2 - chance))
        rows[span] = to_bed(counts)
        return effects[span][acts := effects[span] != 0] @ counts[acts]

    genetic = np.sum(map_blocks(draw, spans(n_variants, n_people, 1 << 21)), axis=0)
    groups = _k_means(places, rng)
    noise = rng.normal(0, rng.gamma(3, 1, 3)[groups] ** -0.5)
    shares, trait = _SHARES[signal], genetic.copy()
    for part, share in ((groups + 1.0, shares[1]), (noise, shares[2])):
        trait += part / (part.std() or 1) * (genetic.std() or 1) * np.sqrt(share / shares[0])
    if prevalence is not None:
        liability = trait + rng.logistic(size=n_people)
        threshold = np.quantile(liability, 1 - number("prevalence", prevalence, 0, 1, "()"))
        trait = (liability > threshold).astype(int)

    ids = pd.Index([f"person{at + 1}" for at in range(n_people)], name="IID")
    names = pd.Index([f"snp{at + 1}" for at in range(n_variants)], name="variant")
    chromosome = np.arange(n_variants) * _CHROMOSOMES // n_variants
    place = np.arange(n_variants) - np.searchsorted(chromosome, chromosome)
    columns = {"chromosome": (chromosome + 1).astype(str), "position": 10_000 * (place + 1)}
    genotypes = Genotypes(
        people=pd.MultiIndex.from_arrays([ids, ids], names=["FID", "IID"]),
        variants=pd.DataFrame(columns | {"allele": "A", "other_allele": "G"}, names),
        rows=HeldRows(rows),
    )
    return GeneticSimulation(
        genotypes=genotypes,
        phenotype=pd.Series(trait, ids, name="trait"),
        effects=pd.Series(effects, names),
        confounders=pd.DataFrame(places, ids).add_prefix("coordinate_").assign(group=groups),
    )
