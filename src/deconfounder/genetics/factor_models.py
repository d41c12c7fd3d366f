"""A substitute confounder from any factor model, fitted to as many variants as it can hold."""

from dataclasses import dataclass

import numpy as np

from deconfounder.data.arguments import rank_or_auto
from deconfounder.data.matrices import already_screened
from deconfounder.factors.catalogue import build
from deconfounder.factors.checks.predictive import HeldOut, Trial
from deconfounder.factors.models import genotypes
from deconfounder.factors.protocol import FactorModel
from deconfounder.factors.traits import traits_of
from deconfounder.genetics.reading.genotypes import Cohort
from deconfounder.genetics.structure import Structure, standardising_weights
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.cluster import off_cluster
from deconfounder.report.progress import announce

MOST_CELLS = 2_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelFactors:
    latent: Floats  # (people, factors)
    n_variants: int  # that the model was fitted to
    converged: bool
    trial: Trial  # held-out checks, on a sample of the people and variants


def _thinned(cohort: Cohort, used: Bools, count: int) -> Floats:
    """(people, variants): counts of evenly spaced variants, with NaN where missing."""
    positions, chosen = np.flatnonzero(used), np.zeros(len(used), bool)
    chosen[positions[np.linspace(0, len(positions) - 1, count).astype(int)]] = True
    return np.vstack(list(cohort.dense(chosen, centred=False))).T.astype(float, order="C")


def _fit(cohort: Cohort, used: Bools, model: FactorModel) -> tuple[Floats, int, bool]:
    """Each person's factors, how many variants were fitted, and whether the fit converged."""
    if (fitter := traits_of(model).fit_packed) and used.sum() >= genotypes.FEWEST_VARIANTS:
        sizes = f"{cohort.n_people:,} rows of {used.sum():,} columns in a {type(model).__name__}"
        rank_or_auto(model.rank, min(cohort.n_people - 2, 100), sizes)
        sides = fitter(cohort, used, model.rank, getattr(model, "seed", 0))
        return sides.people, used.sum(), sides.converged
    counts = _thinned(cohort, used, max(MOST_CELLS // cohort.n_people, 200))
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
    return latent, counts.shape[1], fit.converged


def _trial(cohort: Cohort, used: Bools, model: FactorModel, seed: int) -> Trial:
    sample = _thinned(cohort, used, 300)
    sample = sample[np.sort(np.random.default_rng(seed).permutation(len(sample))[:600])]
    sample = sample[:, np.fmax.reduce(sample, axis=0) > np.fmin.reduce(sample, axis=0)]
    with off_cluster(), serial_blas():
        trial = Trial(model, HeldOut(sample, seed))
        # Each check is made on first use, which must be under these two settings.
        _ = trial.discrepancies, trial.dependence, trial.log_scores, trial.noise_fits
    return trial


def fit_factor_model(
    cohort: Cohort, structure: Structure, model: FactorModel | type, asked: int | None, seed: int
) -> ModelFactors:
    if isinstance(model, type):
        # With no intercept, one of the factors goes to the mean.
        model = build(model, asked or structure.found + (not traits_of(model).has_intercept), seed)
    announce(f"Fitting {type(model).__name__}")
    latent, n_variants, converged = _fit(cohort, structure.used, model)
    announce(f"Checking {type(model).__name__}")
    trial = _trial(cohort, structure.used, model, seed)
    return ModelFactors(latent=latent, n_variants=n_variants, converged=converged, trial=trial)
