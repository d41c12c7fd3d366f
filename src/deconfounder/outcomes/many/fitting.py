"""From the rows to a fit: the regressions, the rank, and the evidence at each rank shown."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.benchmarks import benchmark_table, measure_benchmarks
from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.naive import (
    OutcomeRegressions,
    choose_errors,
    labels,
    regress_outcomes,
    residual_sample,
)
from deconfounder.confounding.strength import Scale
from deconfounder.data.arguments import rank_or_auto
from deconfounder.data.study import Study
from deconfounder.factors.checks.page import linear_page
from deconfounder.factors.linear.derived import find_basis
from deconfounder.factors.linear.spectrum import SpectralStructure, has_few_rows
from deconfounder.factors.linear.structure import LinearStructure, RankChoice
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.covariance import EXACT_COLUMNS
from deconfounder.numerics.regression import Errors
from deconfounder.outcomes.many.evidence import EvidenceBuilder
from deconfounder.outcomes.many.fit import OutcomesFit
from deconfounder.outcomes.many.residuals import residuals_page
from deconfounder.report.page import Page, flagged
from deconfounder.report.progress import announce
from deconfounder.wording import counted, named

_UNSAMPLED = "The sampler did not converge at rank {}, so the results there are not known."


def fit_outcomes(
    study: Study,
    rank: object,
    strength: tuple[Any, Any, Any, Any],
    *,
    standardize: bool,
    errors: Errors,
    level: float,
    seed: int,
) -> tuple[OutcomesFit, Page]:
    index = labels(study.names["outcomes"], "outcome")
    outcomes = study.values["outcomes"]
    spread = study.spread("outcomes")
    regressions = regress_outcomes(study, "outcomes")
    if standardize:
        outcomes /= spread
        regressions = replace(regressions, slopes=regressions.slopes.divided(spread))
    slopes = regressions.slopes
    standard_errors = choose_errors(study, slopes, errors, index)
    benchmarks, strongest, redundant = measure_benchmarks(study, strength[2])
    scale = Scale(
        prevalence=study.prevalence,
        benchmarks=benchmarks,
        strongest=strongest,
        redundant=redundant,
    )
    assumed = scale.resolve(*strength)

    df = study.n_rows - study.projection.rank - 1
    # An outcome with fewer rows has lost a larger share of them to the regression.
    regressions.residuals[:] *= np.sqrt(slopes.n_rows / slopes.df * df / study.n_rows)
    basis = find_basis(study, "outcomes", regressions.residuals)
    size, sample = len(basis.kept), residual_sample(study, basis.of(regressions.residuals), df)
    is_spectral = size > EXACT_COLUMNS or has_few_rows(size, df)
    structure = (SpectralStructure if is_spectral else LinearStructure)(
        sample, study.clusters, seed
    )
    with blas_for(len(index)):
        choice = _choose_rank(study, structure, regressions, rank)
        announce(f"Drawing from the model with {counted(choice.rank, 'factor')}")
        builder = EvidenceBuilder(
            study, structure, basis, regressions, standard_errors, choice.rank
        )
        chosen = builder.chosen(choice, index)
        others, failed = builder.other_ranks(choice)
        by_rank = others | {choice.rank: (chosen.evidence, chosen.model)}
        factor_page = linear_page(structure, choice, chosen.diagnostics, index[basis.kept])
    asked = labels(study.asked["outcomes"], "outcome")
    derived = "The factors are fitted without them, and their confounding is that of their parts."
    page = Page(
        title=f"Effects of {study.contrast} on {counted(len(asked), 'outcome')}"
        + (", in standard deviations" if standardize else ""),
        about=(
            *study.describe(),
            *_missing_outcomes(slopes.n_rows, study.n_represented, index),
            *basis.sentences(list(index), derived),
        ),
        assumptions=chosen.reasons,
        tables=(benchmark_table(benchmarks),),
    ).joined(
        errors_page(study, standard_errors, index),
        Page(checks=(flagged(_UNSAMPLED.format(named(failed))),) * bool(failed)),
    )
    return OutcomesFit(
        index=index,
        rank=choice.rank,
        by_rank={rank: by_rank[rank][0] for rank in sorted(by_rank)},
        models={rank: by_rank[rank][1] for rank in sorted(by_rank)},
        unidentified=chosen.unidentified,
        derived=np.flatnonzero(basis.is_derived),
        parts=basis.parts(slopes.residual_sd),
        asked=None if len(asked) == len(index) else asked,
        naive_se=standard_errors.naive_se,
        whole_loading=builder.whole_loading,
        residual_root=builder.residual_root,
        score_root=builder.score_root,
        spread=np.ones(len(index)) if standardize else spread,
        scale=scale,
        strength=assumed,
        level=level,
    ), page.joined(factor_page, residuals_page(study, regressions.residuals, index))


def _choose_rank(
    study: Study, structure: LinearStructure, regressions: OutcomeRegressions, rank: object
) -> RankChoice:
    sizes = f"{counted(structure.size, 'outcome')} and {counted(study.n_rows, 'row')}"
    if (given := rank_or_auto(rank, structure.largest, sizes)) is not None:
        return structure.given(given)
    # Importance sampling leaves out one row of an exact posterior, not a cluster or a weight.
    is_exact = (
        (study.weights is None or not np.ptp(study.weights))
        and not study.is_sample
        and study.clusters is None
        and structure.sample.incomplete.mean() <= 0.1
    )
    if structure.is_sampled and is_exact:
        return structure.choose_by_loo(regressions.leverage)
    return structure.chosen()


def _missing_outcomes(counts: Floats, n_rows: int, index: pd.Index) -> list[str]:
    short = [f"{index[at]} ({counts[at]:,.0f})" for at in np.flatnonzero(counts < n_rows)]
    return [f"Outcomes with gaps use the rows that they have: {named(short)}."] if short else []
