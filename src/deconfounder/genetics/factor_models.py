"""A substitute confounder from any factor model, fitted to as many variants as it can hold."""

from dataclasses import dataclass

import numpy as np

from deconfounder.data.arguments import rank_or_auto
from deconfounder.data.matrices import already_screened
from deconfounder.factors.models import genotypes
from deconfounder.factors.protocol import FactorModel
from deconfounder.factors.traits import traits_of
from deconfounder.genetics.reading.genotypes import Cohort
from deconfounder.genetics.structure import standardising_weights
from deconfounder.numerics.arrays import Bools, Floats

MOST_CELLS = 2_000_000


def thinned(cohort: Cohort, used: Bools, count: int) -> Floats:
    """(people, variants): counts of evenly spaced variants, with NaN where missing."""
    positions, chosen = np.flatnonzero(used), np.zeros(len(used), bool)
    chosen[positions[np.linspace(0, len(positions) - 1, count).astype(int)]] = True
    return np.vstack(list(cohort.dense(chosen, centred=False))).T.astype(float, order="C")


@dataclass(frozen=True, kw_only=True, eq=False)
class Substitute:
    latent: Floats  # (people, factors)
    n_variants: int
    converged: bool


def fit_substitute(cohort: Cohort, used: Bools, model: FactorModel) -> Substitute:
    if (fitter := traits_of(model).fit_packed) and used.sum() >= genotypes.FEWEST_VARIANTS:
        sizes = f"{cohort.n_people:,} rows of {used.sum():,} columns in a {type(model).__name__}"
        rank_or_auto(model.rank, min(cohort.n_people - 2, 100), sizes)
        sides = fitter(cohort, used, model.rank, getattr(model, "seed", 0))
        return Substitute(latent=sides.people, n_variants=used.sum(), converged=sides.converged)
    counts = thinned(cohort, used, max(MOST_CELLS // cohort.n_people, 200))
    with already_screened():
        fit = model.fit(counts)
    latent = fit.infer(counts).mean
    if counts.shape[1] < used.sum():
        # The error of factors from some variants would confound all the others. So each variant
        # is regressed on the factors, and each person's factors on those slopes.
        weights, centre = standardising_weights(cohort, used), latent.mean(axis=0)
        left, singular, right = np.linalg.svd(latent - centre, full_matrices=False)
        varies = singular > 1e-6 * singular[0]
        image = cohort.kinship(left[:, varies], weights)
        slopes = np.linalg.solve(left[:, varies].T @ image, singular[varies, None] * right[varies])
        latent = centre + image @ slopes
    return Substitute(latent=latent, n_variants=counts.shape[1], converged=fit.converged)
