"""Factor models other than principal components, and their checks."""

from typing import TYPE_CHECKING

import numpy as np

from deconfounder.factors.catalogue import build
from deconfounder.factors.checks.page import comparison_table, dependence_sentence, predictive_chart
from deconfounder.factors.checks.predictive import HeldOut, Trial
from deconfounder.factors.traits import traits_of
from deconfounder.genetics.factor_models import fit_substitute, thinned
from deconfounder.genetics.reading.genotypes import Cohort
from deconfounder.genetics.structure import Structure
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.cluster import off_cluster
from deconfounder.report.page import Page, flagged
from deconfounder.report.progress import announce
from deconfounder.wording import counted

if TYPE_CHECKING:
    from deconfounder.genetics.study_sample import Options


def model_substitute(
    cohort: Cohort, structure: Structure, options: "Options", asked: int | None
) -> tuple[Floats, Page]:
    model = options.model
    if isinstance(model, type):
        # With no intercept, one of the factors goes to the mean.
        rank = asked or structure.found + (not traits_of(model).has_intercept)
        model = build(model, rank, options.seed)
    announce(f"Fitting {type(model).__name__}")
    substitute = fit_substitute(cohort, structure.used, model)
    sentence = f"{type(model).__name__} with {counted(model.rank, 'factor')}"
    if substitute.n_variants < structure.used.sum():
        sentence += (
            f", fitted to {substitute.n_variants:,} evenly spaced variants; each person's factors "
            "were then re-estimated from all"
        )
    sentence += "." + " It stopped before it converged." * (not substitute.converged)

    announce(f"Checking {type(model).__name__}")
    sample = thinned(cohort, structure.used, 300)
    sample = sample[np.sort(np.random.default_rng(options.seed).permutation(len(sample))[:600])]
    sample = sample[:, np.fmax.reduce(sample, axis=0) > np.fmin.reduce(sample, axis=0)]
    with off_cluster(), serial_blas():
        trial = Trial(model, HeldOut(sample, options.seed))
        check = (
            f"On {len(sample):,} people and {sample.shape[1]:,} variants, its predictive score is "
            f"{trial.predictive_score:.2f}. {dependence_sentence(trial.dependence)}"
        )
        page = Page(
            checks=(
                flagged(sentence, not substitute.converged),
                flagged(check, trial.dependence.remains),
            ),
            tables=(comparison_table([trial]),),
            charts=(predictive_chart(trial),),
        )
    return substitute.latent, page
