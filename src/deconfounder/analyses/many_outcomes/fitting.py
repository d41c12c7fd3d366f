"""From the rows to the evidence on ``naive`` and ``L``, at each rank that is shown."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.analyses.many_outcomes.fit import OutcomesFit
from deconfounder.analyses.many_outcomes.residuals import residuals_page
from deconfounder.analyses.shared.benchmarks import (
    benchmark_table,
    measure_benchmarks,
    prevalence_of,
)
from deconfounder.analyses.shared.factor_parts import linear_page
from deconfounder.analyses.shared.least_squares import (
    OutcomeRegressions,
    StandardErrors,
    choose_errors,
    labels,
    regress_outcomes,
    residual_sample,
)
from deconfounder.analyses.shared.strength import Scale
from deconfounder.checks.structure import LinearStructure, RankChoice
from deconfounder.core.arrays import Floats, squared_norms, zero_filled
from deconfounder.core.bias.evidence import Evidence, compact_root
from deconfounder.core.blocks import blas_for
from deconfounder.core.linear.projection import correlation_of, unit_columns
from deconfounder.core.linear.regression import Errors
from deconfounder.core.posterior.factor_posterior import ROUGH, FactorDraws
from deconfounder.data.arguments import rank_or_auto
from deconfounder.data.study import Study
from deconfounder.errors import ConvergenceError
from deconfounder.present.parts import Page
from deconfounder.present.progress import announce
from deconfounder.wording import counted, named


def fit_outcomes(
    study: Study,
    rank: object,
    strength: tuple[Any, Any, Any, Any],
    *,
    standardize: bool,
    errors: Errors,
    level: float,
    seed: int,
) -> OutcomesFit:
    index = labels(study.names["outcomes"], "outcome")
    outcomes = study.values["outcomes"]
    spread = study.spread("outcomes")
    if standardize:
        outcomes /= spread
    regressions = regress_outcomes(study, "outcomes")
    if standardize and study.stream:
        regressions = replace(regressions, slopes=regressions.slopes.divided(spread))
    slopes = regressions.slopes
    standard_errors = choose_errors(study, slopes, errors, index)
    benchmarks, strongest, redundant = measure_benchmarks(study, strength[2])
    scale = Scale(
        prevalence=prevalence_of(study),
        benchmarks=benchmarks,
        strongest=strongest,
        redundant=redundant,
    )
    assumed = scale.resolve(*strength)

    df = study.n_rows - study.projection.rank - 1
    # An outcome with fewer rows has lost a larger share of them to the regression.
    regressions.residuals[:] *= np.sqrt(slopes.n_rows / slopes.df * df / study.n_rows)
    structure = LinearStructure(
        residual_sample(study, regressions.residuals, df), study.clusters, seed
    )
    with blas_for(len(index)):
        choice = _choose_rank(study, structure, regressions, rank)
        announce(f"Drawing from the model with {counted(choice.rank, 'factor')}")
        builder = _EvidenceBuilder(study, structure, regressions, standard_errors, choice.rank)
        evidence, diagnostics, reason = builder.chosen(choice, index)
        by_rank = builder.other_ranks(choice) | {choice.rank: evidence}
        factor_page = linear_page(structure, choice, diagnostics, index)
    page = Page(
        title=f"Effects of {study.contrast} on {counted(len(index), 'outcome')}"
        + (", in standard deviations" if standardize else ""),
        about=(
            *study.describe(),
            *_missing_outcomes(slopes.n_rows, study.n_represented, index),
            standard_errors.sentence,
        ),
        verdict=standard_errors.doubts,
        assumptions=reason,
        tables=(benchmark_table(benchmarks), standard_errors.table),
    )
    return OutcomesFit(
        index=index,
        rank=choice.rank,
        by_rank=dict(sorted(by_rank.items())),
        naive_se=standard_errors.naive_se,
        whole_loading=builder.whole_loading,
        residual_root=builder.residual_root,
        score_root=builder.score_root,
        spread=np.ones(len(index)) if standardize else spread,
        scale=scale,
        page=page.joined(factor_page, residuals_page(study, regressions.residuals, index)),
        strength=assumed,
        level=level,
    )


def _choose_rank(
    study: Study, structure: LinearStructure, regressions: OutcomeRegressions, rank: object
) -> RankChoice:
    sizes = f"{counted(structure.size, 'outcome')} and {counted(study.n_rows, 'row')}"
    if (given := rank_or_auto(rank, structure.largest, sizes)) is not None:
        return structure.given(given)
    # Importance sampling leaves out one row of an exact posterior, not a cluster or a weight.
    is_exact = (
        study.weights is None
        and study.stream is None
        and study.clusters is None
        and structure.sample.incomplete.mean() <= 0.1
    )
    if structure.is_sampled and is_exact:
        return structure.choose_by_loo(regressions.leverage)
    return structure.choose_by_held_out()


def _missing_outcomes(counts: Floats, n_rows: int, index: pd.Index) -> list[str]:
    short = [f"{index[at]} ({counts[at]:,.0f})" for at in np.flatnonzero(counts < n_rows)]
    return [f"Outcomes with gaps use the rows that they have: {named(short)}."] if short else []


class _EvidenceBuilder:
    def __init__(
        self,
        study: Study,
        structure: LinearStructure,
        regressions: OutcomeRegressions,
        errors: StandardErrors,
        rank: int,
    ):
        self.structure, self.errors, self.naive = structure, errors, regressions.slopes.estimate
        # The residual sd of each outcome over that of the treatment, which turns loadings into L.
        self.whole_loading = regressions.slopes.bounding * np.sqrt(regressions.slopes.df)
        has_gaps = structure.sample.incomplete.any()
        scores = regressions.scores(study.clusters) if errors.robust.any() or has_gaps else None
        self.residual_root = None if has_gaps else compact_root(regressions.residuals)
        if structure.is_sampled and structure.sample.total > 2 * structure.size:
            # The root has the residuals' correlation, and spares another pass over them.
            columns = (
                zero_filled(regressions.residuals)
                if self.residual_root is None
                else self.residual_root
            )
            self.root = errors.root(self.naive, correlation_of(columns), scores)
            self.score_root: Floats | None = self.root
        else:
            self.root = self._root_through_factors(
                regressions.residuals if scores is None else scores, rank
            )
            self.score_root = None if scores is None else compact_root(scores)

    def _root_through_factors(self, scores: Floats, rank: int) -> Floats:
        """With many outcomes, draws of the errors are correlated only through the factors."""
        mode = self.structure.mode(rank)
        lengths = np.sqrt(squared_norms(scores.T))
        common = np.linalg.qr(
            scores @ unit_columns((mode.loadings / mode.noise[:, None]).T, lengths).T
        )[0]
        return 0.9999 * unit_columns(common.T @ scores, lengths)

    def _evidence(
        self, draws: FactorDraws, loading_error: Floats, exposed: Any = False
    ) -> Evidence:
        return Evidence(
            naive=self.naive,
            se=self.errors.se,
            df=self.errors.df,
            error_root=self.root,
            loadings=draws.loadings * self.whole_loading[:, None],
            loading_error=loading_error * self.whole_loading,
            remainder=np.sqrt(draws.noise) * self.whole_loading,
            exposed=np.zeros(len(self.naive), dtype=bool) | exposed,
            n_draws=4000 if len(self.naive) <= 200 else 1000,
            seed=self.structure.seed,
        )

    def _without_factors(self, rank: int) -> Evidence:
        """Any part of any outcome's residual may be confounding."""
        if draws := self.structure.unstructured():
            if len(self.naive) == 2:
                # One correlation cannot put two outcomes in an order of their own; t values can.
                order = np.argsort(-np.abs(self.naive) / self.errors.se, kind="stable")
                sd = np.sqrt(self.structure.covariance(0).variances)[:, None]
                draws = replace(draws, loadings=(draws.loadings / sd)[:, order] * sd)
            return self._evidence(draws, np.zeros(len(self.naive)), True)
        return self._evidence(*self.structure.uncertain(rank, ROUGH), True)

    def chosen(self, choice: RankChoice, index: pd.Index) -> tuple[Evidence, Any, tuple[str, ...]]:
        """The evidence, its sampler's diagnostics, and why any outcome has no factor bound."""
        if not self.structure.is_connected:
            sentence = (
                "Some outcomes never share a row with the others, so each gets the single-outcome "
                "bound, and nulls are not used."
            )
            size = len(self.naive)
            draws = FactorDraws(loadings=np.zeros((1, size, 0)), noise=np.ones((1, size)))
            return self._evidence(draws, np.zeros(size), True), None, (sentence,)
        if choice.rank == 0 or choice.incomplete:
            if not self.structure.largest:
                reason = "There are too few outcomes to identify a factor"
            elif choice.incomplete:
                reason = "The factors do not explain all of the outcomes' correlation"
            else:
                reason = "No factor is used, which does not show that there is no confounding"
            sentence = (
                f"{reason}. The bounds therefore let confounders explain any outcome's whole "
                "residual."
            )
            return self._without_factors(choice.rank), None, (sentence,)
        draws, loading_error = self.structure.uncertain(choice.rank)
        unidentified = self.structure.unidentified(choice.rank)
        sentence = (
            f"A factor needs three outcomes, and one rests on {named(index[unidentified])} with at "
            "most one other. Their loadings are not identified, so they get the single-outcome "
            "bound."
        )
        evidence = self._evidence(draws, loading_error, unidentified)
        return evidence, draws.diagnostics, (sentence,) if unidentified.any() else ()

    def other_ranks(self, choice: RankChoice) -> dict[int, Evidence]:
        """The ranks that were sampled to choose one, or else the neighbours of the one used."""
        ranks = choice.scores if choice.method == "loo" else (choice.rank - 1, choice.rank + 1)
        found = {}
        for rank in ranks:
            if (
                0 < rank <= self.structure.largest
                and rank != choice.rank
                and self.structure.is_connected
            ):
                with suppress(ConvergenceError):
                    draws, loading_error = self.structure.uncertain(rank, ROUGH)
                    thinned = replace(draws, loadings=draws.loadings[::2], noise=draws.noise[::2])
                    found[rank] = replace(self._evidence(thinned, loading_error), n_draws=1000)
        return found
