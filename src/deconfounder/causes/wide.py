"""When there are too few rows for least squares, or a sparse matrix too large to fill in."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from deconfounder.causes.dominated import dominated_causes
from deconfounder.causes.few_rows import Standardised, debiased_evidence, row_model
from deconfounder.causes.fit import CausesFit
from deconfounder.causes.linear import bias_loadings
from deconfounder.causes.methods.alternative import Alternative
from deconfounder.causes.methods.ridge import ridge_slopes
from deconfounder.causes.model_choice import linear_choice, named_trial
from deconfounder.causes.options import Options
from deconfounder.causes.queries import Population
from deconfounder.causes.reading import identical_groups
from deconfounder.confounding.naive import labels, residual_sample
from deconfounder.confounding.rows import fit_rows
from deconfounder.data.arguments import rank_or_auto
from deconfounder.data.study import Study
from deconfounder.factors.catalogue import is_linear, noise_of
from deconfounder.factors.checks.predictive import Trial
from deconfounder.factors.linear.fit import Factors, moderated_noise
from deconfounder.factors.linear.posterior import FactorDraws
from deconfounder.factors.linear.spectrum import Spectrum
from deconfounder.factors.linear.structure import RankChoice
from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, squared_norms
from deconfounder.numerics.components import leading_components
from deconfounder.numerics.projection import unexplained
from deconfounder.report.progress import announce
from deconfounder.wording import counted


@dataclass(frozen=True, kw_only=True, eq=False)
class WideFindings:
    study: Study
    choice: RankChoice | Trial  # a trial, if the family is not the linear one
    loadings: Floats
    dominated: dict[int, Ints]
    identical: list[list[int]]


def _factors(
    study: Study, causes: Standardised, model: Any, rank: Any, seed: int
) -> tuple[Factors, Floats | None, RankChoice | Trial]:
    """The causes' linear model, any other family's reconstruction of them, and its rank."""
    if is_linear(model) and noise_of(model) != "equal":
        spectrum = Spectrum(causes.covariance, causes.df)
        sizes = f"{counted(spectrum.size, 'cause')} and {counted(study.n_rows, 'row')}"
        choice = spectrum.choice(rank_or_auto(rank, int(min(spectrum.size, causes.df)) - 2, sizes))
        return spectrum.factors(choice.rank), None, choice
    sample = residual_sample(study, causes.columns, causes.df)
    if is_linear(model):
        structure, choice = linear_choice(study, sample, model, rank, seed)
        return structure.mode(choice.rank), None, choice
    trial = named_trial(study, sample, model, rank, seed)
    latent = trial.fit.infer(trial.data.values).mean
    scores = leading_components(study.projection.residuals(latent), latent.shape[1])
    loadings = causes.columns.T @ scores / np.sqrt(causes.df)
    expected = study.projection.residuals(trial.fit.reconstruct(latent)[:, : len(loadings)])
    noise = np.maximum(1 - squared_norms(loadings), 1e-8)
    return Factors(loadings=loadings, noise=noise), expected / causes.spread, trial


def _published(study: Study, causes: Standardised, expected: Floats) -> Alternative:
    y = study.projection.residuals(study.values["outcome"])[:, 0]
    estimate = ridge_slopes(causes.columns - expected, y, causes.df) / causes.spread
    return Alternative(estimate=estimate, draws=np.zeros((0, 0, len(estimate))))


def _population(study: Study, noise: Floats) -> Population:
    causes, y = study.values["causes"], study.values["outcome"][:, 0]
    weights = study.projection.root_weights**2 / study.n_rows
    mean = float(weights @ y)
    se = float(np.linalg.norm(cluster_sums(weights * (y - mean), study.clusters)))
    ends = causes.min(axis=0), causes.max(axis=0)
    return Population(
        outcome=study.names["outcome"][0],
        is_real=True,
        mean_outcome=mean,
        mean_outcome_se=se,
        residual_se=se,
        means=weights @ causes,
        ranges=np.vstack([end.toarray() if scipy.sparse.issparse(end) else end for end in ends]),
        noise=noise,
    )


def _steepness(study: Study, dominated: Iterable[int]) -> Floats:
    """One over the typical spread of each cause that a few rows dominate, and else zero."""
    steepness = np.zeros(len(study.names["causes"]))
    for at in dominated:
        column = scipy.sparse.csc_array(study.values["causes"][:, [at]]).toarray()
        moves = np.abs(column - np.median(column))
        steepness[at] = 1 / np.median(moves[moves > 0]) / np.sqrt(np.mean(moves > 0))
    return steepness


def fit_wide(study: Study, options: Options, published: bool) -> tuple[CausesFit, WideFindings]:
    index, seed = labels(study.names["causes"], "cause"), options.seed
    causes = Standardised.of(study)
    announce("Finding the factors of the causes")
    factors, expected, choice = _factors(study, causes, options.model, options.rank, seed)
    noise = moderated_noise(factors, causes.df)
    loadings = bias_loadings(FactorDraws(loadings=factors.loadings[None], noise=noise[None]))[0]
    rows = row_model(study, causes, loadings, options.errors)
    announce("Averaging over the effects and the confounding")
    fit = fit_rows(rows, np.zeros(len(index), dtype=bool), 1.0, seed)

    y_sd = rows.scale[0] * causes.spread[0]
    w = np.linalg.lstsq(rows.factors.T @ causes.times(loadings), fit.confounding)[0]
    loadings = loadings * rows.scale[:, None]
    dominated = dominated_causes(study)
    debiased = debiased_evidence(fit, seed)
    evidence = replace(
        debiased,
        naive=fit.debiased + loadings @ w,
        loading_error=y_sd * _steepness(study, dominated),
        loadings=loadings[None] * fit.noise_sd * (1 + 2 / np.sqrt(2 * causes.df)),
    )
    if published and expected is None:
        scores = causes.times(factors.loadings / factors.noise[:, None])
        expected = causes.columns - unexplained(causes.columns, scores)
    return CausesFit(
        index=index,
        rank=factors.rank,
        evidence=evidence,
        bounding=None,
        naive_se=fit.se,
        spread=causes.spread,
        own_scale=causes.spread,
        residual_sd=float(y_sd * fit.noise_sd),
        unique_share=noise,
        count=causes.df,
        unidentified=np.zeros(len(index), dtype=bool),
        noise_limit=1.0,
        curvature=None,
        alternative=_published(study, causes, expected)
        if published and expected is not None
        else None,
        population=_population(study, noise),
        rows=rows,
        estimate=fit.effects,
        debiased=debiased,
    ), WideFindings(
        study=study,
        choice=choice,
        loadings=factors.loadings,
        dominated=dominated,
        identical=[group for group in identical_groups(study.values["causes"]) if group[1:]],
    )
