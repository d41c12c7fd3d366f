"""When there are too few rows for least squares, or a sparse matrix too large to fill in."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from deconfounder.causes.alternative import Alternative
from deconfounder.causes.dominated import dominated_columns
from deconfounder.causes.few_rows import Standardised, debiased_evidence, row_model
from deconfounder.causes.fit import CausesFit
from deconfounder.causes.linear import bias_loadings
from deconfounder.causes.model import linear_choice, named_trial
from deconfounder.causes.queries import Population
from deconfounder.causes.reading import identical_groups
from deconfounder.causes.ridge import ridge_slopes
from deconfounder.confounding.naive import residual_sample
from deconfounder.confounding.rows import RowModel, RowPosterior, fit_rows
from deconfounder.data.arguments import rank_or_auto
from deconfounder.data.study import Study
from deconfounder.factors.catalogue import is_linear, noise_of
from deconfounder.factors.checks.page import loadings_page, rank_page
from deconfounder.factors.linear.fit import Factors, moderated_noise
from deconfounder.factors.linear.posterior import FactorDraws
from deconfounder.factors.linear.spectrum import Spectrum
from deconfounder.numerics.arrays import Bools, Floats, cluster_sums, squared_norms
from deconfounder.numerics.components import leading_components
from deconfounder.numerics.influence import FEW
from deconfounder.numerics.projection import unexplained
from deconfounder.numerics.regression import Errors
from deconfounder.report.page import Page, Table
from deconfounder.report.progress import announce
from deconfounder.wording import counted, named

_SPARSITY = (
    "Least squares {} {} in {}, so every column, the bounds included, assumes "
    "that few have sizeable effects. `naive` is the debiased slope of that sparse regression."
)


def _factors(
    study: Study, causes: Standardised, model: Any, rank: Any, seed: int
) -> tuple[Factors, Floats | None, Page]:
    """The causes' linear model, any other family's reconstruction of them, and the checks."""
    if is_linear(model) and noise_of(model) != "equal":
        spectrum = Spectrum(causes.covariance, causes.df)
        sizes = f"{counted(spectrum.size, 'cause')} and {counted(study.n_rows, 'row')}"
        choice = spectrum.choice(rank_or_auto(rank, int(min(spectrum.size, causes.df)) - 2, sizes))
        return spectrum.factors(choice.rank), None, rank_page(choice)
    sample = residual_sample(study, causes.columns, causes.df)
    if is_linear(model):
        structure, choice = linear_choice(study, sample, model, rank, seed)
        return structure.mode(choice.rank), None, rank_page(choice)
    trial = named_trial(study, sample, model, rank, seed)
    latent = trial.fit.infer(trial.data.values).mean
    scores = leading_components(study.projection.residuals(latent), latent.shape[1])
    loadings = causes.columns.T @ scores / np.sqrt(causes.df)
    expected = study.projection.residuals(trial.fit.reconstruct(latent)[:, : len(loadings)])
    noise = np.maximum(1 - squared_norms(loadings), 1e-8)
    return Factors(loadings=loadings, noise=noise), expected / causes.spread, Page()


def _published(study: Study, causes: Standardised, expected: Floats) -> Alternative:
    y = study.projection.residuals(study.values["outcome"])[:, 0]
    estimate = ridge_slopes(causes.columns - expected, y, causes.df) / causes.spread
    premise = (
        "a ridge regression on the causes less their reconstruction (equation 3.18) is the right "
        "outcome model. It has no valid interval, and the bounds stand in for one"
    )
    return Alternative(estimate=estimate, draws=np.zeros((0, 0, len(estimate))), premise=premise)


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


def _steepness(study: Study, is_dominated: Bools) -> Floats:
    """One over the typical spread of each cause that a few rows dominate, and else zero."""
    steepness = np.zeros(len(is_dominated))
    for at in np.flatnonzero(is_dominated):
        column = scipy.sparse.csc_array(study.values["causes"][:, [at]]).toarray()
        moves = np.abs(column - np.median(column))
        steepness[at] = 1 / np.median(moves[moves > 0]) / np.sqrt(np.mean(moves > 0))
    return steepness


def _identical(study: Study) -> tuple[str, ...]:
    names = study.names["causes"]
    groups = [group for group in identical_groups(study.values["causes"]) if group[1:]]
    sentence = (
        "Identical causes have only a joint effect, which `merge_identical` gives: "
        f"{named(' = '.join(str(names[at]) for at in group) for group in groups)}."
    )
    return (sentence,) * bool(groups)


def _errors_page(study: Study, rows: RowModel, fit: RowPosterior, index: pd.Index) -> Page:
    units = "rows" if study.clusters is None else "clusters"
    frame = pd.DataFrame({"se": fit.se, "df": fit.df, f"effective_{units}": rows.informing}, index)
    about = {
        "auto": "Standard errors are robust wherever classical ones would be too small.",
        "classical": "Standard errors are classical, as asked.",
        "robust": "Standard errors are robust to unequal variances"
        + ("." if study.clusters is None else f" and {counted(study.n_clusters, 'cluster')}."),
    }[rows.errors]
    thin = index[rows.informing < FEW]
    ending = (
        "which classical errors ignore" if rows.errors == "classical" else "so intervals are wide"
    )
    return Page(
        about=(about,),
        verdict=(f"Under {FEW} effective {units} inform {named(thin)}, {ending}.",)
        * bool(len(thin)),
        tables=(Table(name="standard_errors", title="Rows and standard errors", frame=frame),),
    )


def fit_wide(
    study: Study,
    index: pd.Index,
    model: Any,
    rank: Any,
    *,
    published: bool,
    errors: Errors,
    seed: int,
) -> tuple[CausesFit, Page]:
    causes = Standardised.of(study)
    announce("Finding the factors of the causes")
    factors, expected, page = _factors(study, causes, model, rank, seed)
    noise = moderated_noise(factors, causes.df)
    loadings = bias_loadings(FactorDraws(loadings=factors.loadings[None], noise=noise[None]))[0]
    rows = row_model(study, causes, loadings, errors)
    announce("Averaging over the effects and the confounding")
    fit = fit_rows(rows, np.zeros(len(index), dtype=bool), 1.0, seed)

    y_sd = rows.scale[0] * causes.spread[0]
    w = np.linalg.lstsq(rows.factors.T @ causes.times(loadings), fit.confounding)[0]
    loadings = loadings * rows.scale[:, None]
    is_dominated, dominated = dominated_columns(study, "causes")
    debiased = debiased_evidence(fit, seed)
    evidence = replace(
        debiased,
        naive=fit.debiased + loadings @ w,
        loading_error=y_sd * _steepness(study, is_dominated),
        loadings=loadings[None] * fit.noise_sd * (1 + 2 / np.sqrt(2 * causes.df)),
    )
    if published and expected is None:
        scores = causes.times(factors.loadings / factors.noise[:, None])
        expected = causes.columns - unexplained(causes.columns, scores)
    causes_counted = counted(len(index), "cause")
    obstacle = "cannot separate" if len(index) > causes.df - 2 else "is too large for"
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
    ), Page(
        title=f"Effects of {causes_counted} on {study.names['outcome'][0]}",
        about=tuple(study.describe()),
        verdict=(*dominated, *_identical(study)),
        assumptions=(_SPARSITY.format(obstacle, causes_counted, counted(study.n_rows, "row")),),
    ).joined(_errors_page(study, rows, fit, index), page, loadings_page(factors.loadings, index))
