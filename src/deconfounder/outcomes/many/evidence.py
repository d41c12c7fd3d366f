"""From a factor model of the residuals to the evidence on ``naive`` and ``L``, at any rank."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from deconfounder.confounding.evidence import Evidence, compact_root
from deconfounder.confounding.model import BiasModel, loading_moments
from deconfounder.confounding.naive import OutcomeRegressions, StandardErrors
from deconfounder.data.study import Study
from deconfounder.errors import ConvergenceError
from deconfounder.factors.checks.page import orientation
from deconfounder.factors.linear.derived import Basis
from deconfounder.factors.linear.fit import Factors, moderated_noise
from deconfounder.factors.linear.posterior import ROUGH, Diagnostics, FactorDraws
from deconfounder.factors.linear.spectrum import SpectralStructure, left_out_noise
from deconfounder.factors.linear.structure import LinearStructure, RankChoice
from deconfounder.numerics.arrays import Bools, Floats, aligned, squared_norms, zero_filled
from deconfounder.numerics.projection import correlation_of, unit_columns

# Why some outcomes, or all, have no bound through the factors.
Limitation = Literal["disconnected", "too_small", "incomplete", "no_factor", "unidentified"]


class RankEvidence(NamedTuple):
    evidence: Evidence
    model: BiasModel
    unidentified: Bools
    limitation: Limitation | None
    diagnostics: Diagnostics | None = None


class EvidenceBuilder:
    def __init__(
        self,
        study: Study,
        structure: LinearStructure,
        basis: Basis,
        regressions: OutcomeRegressions,
        errors: StandardErrors,
        rank: int,
    ):
        self.structure, self.basis, self.errors = structure, basis, errors
        self.naive, residuals = regressions.slopes.estimate, regressions.residuals
        # The residual sd of each outcome over that of the treatment, which turns loadings into L.
        self.whole_loading = regressions.slopes.bounding * np.sqrt(regressions.slopes.df)
        has_gaps = np.isnan(residuals.sum())
        scores = regressions.scores(study.clusters) if errors.robust.any() or has_gaps else None
        self.residual_root = None if has_gaps else compact_root(residuals)
        if structure.is_sampled and structure.sample.total > 2 * structure.size:
            # The root has the residuals' correlation, and spares another pass over them.
            columns = zero_filled(residuals) if self.residual_root is None else self.residual_root
            self.root = errors.root(self.naive, correlation_of(columns), scores)
            self.score_root: Floats | None = self.root
        else:
            self.root = self._root_through_factors(residuals if scores is None else scores, rank)
            self.score_root = None if scores is None else compact_root(scores)
        self.scores, self.regressions, self.clusters = scores, regressions, study.clusters

    def _root_through_factors(self, scores: Floats, rank: int) -> Floats:
        """With many outcomes, draws of the errors are correlated only through the factors."""
        mode, lengths = self.structure.mode(rank), np.sqrt(squared_norms(scores.T))
        weights = unit_columns((mode.loadings / mode.noise[:, None]).T, self.basis.of(lengths))
        root = unit_columns(np.linalg.qr(self.basis.of(scores) @ weights.T)[0].T @ scores, lengths)
        # Fitted factors take up some of each outcome's own error too.
        own = self.basis.expand(moderated_noise(mode, self.structure.sample.total)[None], 2)[0]
        return root * np.sqrt(np.clip((1 - own) / (squared_norms(root.T) + 1e-300), 0, 1))

    def _evidence(
        self, draws: FactorDraws, loading_error: Floats, whole_residual: Any = False
    ) -> Evidence:
        expand, whole = self.basis.expand, self.whole_loading
        return Evidence(
            naive=self.naive,
            se=self.errors.se,
            df=self.errors.df,
            error_root=self.root,
            loadings=expand(draws.loadings) * whole[:, None],
            loading_error=np.sqrt(expand(loading_error[None] ** 2, 2)[0]) * whole,
            scale_error=0
            if self.structure.is_sampled
            else (2 * self.structure.sample.count) ** -0.5,
            remainder=np.sqrt(expand(draws.noise, 2)) * whole,
            whole_residual=np.zeros(len(whole), dtype=bool) | whole_residual,
            n_draws=4000 if len(whole) <= 200 else 1000,
            seed=self.structure.seed,
        )

    def _own_variance(self, factors: Factors, share: Floats) -> Floats:
        """Of each naive error, apart from the factors. ``share`` is the residual's noise."""
        errors, regressions = self.errors, self.regressions
        is_pooled = isinstance(self.structure, SpectralStructure)
        if not (factors.rank and (is_pooled or errors.robust.any())):
            return errors.se**2 * share
        rows = zero_filled(regressions.residuals)
        own = left_out_noise(
            rows / np.sqrt(share),
            self.basis.of(rows) @ self.basis.of((factors.loadings / share[:, None]).T).T,
            regressions.leverage,
        )
        scores = replace(regressions, residuals=own).scores(self.clusters)
        whole = regressions.scores(self.clusters) if self.scores is None else self.scores
        slopes, ratio = regressions.slopes, squared_norms(scores.T) / squared_norms(whole.T)
        robust, classical = slopes.robust**2 * ratio, slopes.classical**2
        # Many outcomes show together which rows are noisy, as no one of them can.
        floor = classical * (np.mean(robust / classical) if is_pooled else ~errors.robust)
        # The factors do not excuse what was added for a few rows that carry the estimate.
        widening = np.maximum(errors.se**2 - np.maximum(slopes.robust**2, classical), 0)
        return share * np.maximum(floor, robust * errors.robust) + widening

    def _model(self, evidence: Evidence, missed: float = 0.0) -> BiasModel:
        """``missed`` is the eigenvalue, in units of the noise, of a factor that was left out."""
        structure, whole, rank = self.structure, self.whole_loading, evidence.rank
        noise = (evidence.remainder**2).mean(axis=0) / whole**2
        sd = (np.sqrt(noise) * whole)[:, None]
        draws = aligned(evidence.loadings[:: max(1, len(evidence.loadings) // 400)] / sd) * sd
        loadings, loading_variance = loading_moments(draws, sd[:, 0] ** 2)
        loading_variance += evidence.loading_error**2
        factors = Factors(loadings=loadings / whole[:, None], noise=noise)
        share = moderated_noise(factors, structure.sample.total)
        return BiasModel(
            naive=self.naive,
            loadings=loadings,
            variance=self._own_variance(factors, share),
            loading_variance=loading_variance + whole**2 * share * missed / structure.size,
            df=evidence.df,
            scale=orientation(factors.loadings) / (whole * np.sqrt(share)),
            informative=~self.basis.is_derived,
            count=float(np.median((whole / evidence.se) ** 2)),
            largest_inflation=structure.largest_inflation(rank),
        )

    def _no_factors(self) -> Evidence:
        size = self.structure.size
        draws = FactorDraws(loadings=np.zeros((1, size, 0)), noise=np.ones((1, size)))
        return self._evidence(draws, np.zeros(size), True)

    def _any_factors(self, fitted: Evidence) -> Evidence:
        """Any part of any outcome's residual may be confounding."""
        if not (draws := self.structure.unstructured()):
            return replace(fitted, whole_residual=np.ones(len(self.naive), dtype=bool))
        if self.structure.size == 2:
            # One correlation cannot put two outcomes in an order of their own; t values can.
            order = np.argsort(-self.basis.of(np.abs(self.naive) / self.errors.se), kind="stable")
            sd = np.sqrt(self.structure.covariance(0).variances)[:, None]
            draws = replace(draws, loadings=(draws.loadings / sd)[:, order] * sd)
        return self._evidence(draws, np.zeros(self.structure.size), True)

    def chosen(self, choice: RankChoice) -> RankEvidence:
        structure, all_outcomes = self.structure, np.ones(len(self.naive), dtype=bool)
        if not structure.is_connected:
            evidence = self._no_factors()
            return RankEvidence(evidence, self._model(evidence), all_outcomes, "disconnected")
        if choice.rank == 0 or choice.incomplete:
            fitted = self._no_factors()
            if choice.rank:
                # Chains mix badly for a model that does not fit.
                fitted = self._evidence(*structure.about_mode(choice.rank))
            model = self._model(fitted, choice.missed)
            evidence = self._any_factors(fitted)
            if not structure.largest:
                return RankEvidence(evidence, model, all_outcomes, "too_small")
            return RankEvidence(
                evidence, model, ~all_outcomes, "incomplete" if choice.incomplete else "no_factor"
            )
        draws, loading_error = structure.uncertain(choice.rank)
        unidentified = self.basis.expand(1.0 * structure.unidentified(choice.rank)[None], 2)[0] > 0
        evidence = self._evidence(draws, loading_error, unidentified)
        limitation: Limitation | None = "unidentified" if unidentified.any() else None
        model = self._model(evidence, choice.missed)
        return RankEvidence(evidence, model, unidentified, limitation, draws.diagnostics)

    def other_ranks(
        self, choice: RankChoice
    ) -> tuple[dict[int, tuple[Evidence, BiasModel]], list[int]]:
        """At the ranks that were sampled to choose one, or else the neighbours of the one used.

        Also the ranks at which the sampler failed.
        """
        ranks = choice.scores if choice.method == "loo" else (choice.rank - 1, choice.rank + 1)
        found, failed = {}, list(choice.unsampled)
        for rank in ranks if self.structure.is_connected else ():
            if 0 < rank <= self.structure.largest and rank != choice.rank:
                try:
                    draws, loading_error = self.structure.uncertain(rank, ROUGH)
                except ConvergenceError:
                    failed.append(rank)
                    continue
                thinned = replace(draws, loadings=draws.loadings[::2], noise=draws.noise[::2])
                evidence = replace(self._evidence(thinned, loading_error), n_draws=600)
                found[rank] = evidence, self._model(evidence)
        return found, failed
