"""From the rows to the evidence on ``naive`` and ``L``, and on to the result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from deconfounder.causes.binary import binary_confounder_estimates
from deconfounder.causes.confounding import Confounding, diagnostics_page
from deconfounder.causes.curvature import Curvature, fit_curvature, polynomial_terms
from deconfounder.causes.dominated import dominated_columns
from deconfounder.causes.families import LINKS, Family
from deconfounder.causes.few_rows import Standardised, row_model
from deconfounder.causes.fit import CausesFit
from deconfounder.causes.model import model_causes
from deconfounder.causes.noise import noise_limit
from deconfounder.causes.outcome import OutcomeRegression, regress_outcome, require_family
from deconfounder.causes.proxies import proxy_estimates
from deconfounder.causes.published import published_estimates
from deconfounder.causes.queries import summarise_population
from deconfounder.causes.result import ManyCausesResult
from deconfounder.causes.selection import among_selected, select
from deconfounder.causes.target_population import over_all_rows
from deconfounder.causes.wide import fit_wide
from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.evidence import Evidence
from deconfounder.confounding.naive import StandardErrors, choose_errors, labels, residual_sample
from deconfounder.confounding.tables import positions
from deconfounder.data.arguments import one_of
from deconfounder.data.names import Name
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.catalogue import resolve_model
from deconfounder.factors.linear.rows import Sample
from deconfounder.factors.linear.spectrum import has_few_rows
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.families import NORMAL, POISSON, Families
from deconfounder.numerics.projection import correlation_of
from deconfounder.numerics.regression import Errors
from deconfounder.report.page import Page
from deconfounder.wording import counted

_AVERAGED = (
    "Effects are {} coefficients, averaged over the confounding that the causes leave. Those "
    "given the confounders are "
    "larger, by 1/sqrt(1 - share) where share is the confounders' part of the residual."
)
_SCALES = {
    "binomial": _AVERAGED.format("logit"),
    "probit": _AVERAGED.format("probit"),
    "poisson": (
        "Effects are log rate ratios. The counts are Poisson given the causes and confounders, so "
        "only their overdispersion can be confounding; if they vary less than that, all of their "
        "residual can."
    ),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    model: Any
    rank: Any
    method: str
    family: Family
    r2: float
    r2_causes: float | None
    null_causes: list[Name]
    linear_effects: bool | None
    noise_sd: float | None
    proxy_causes: list[Name]
    null_function: list[Name]
    constant_effects: bool
    outcome_model: Any
    subset: list[Name]
    errors: Errors
    level: float
    seed: int

    def __post_init__(self) -> None:
        one_of("method", self.method, ["auto", "published", "proxies", "binary_confounder"])
        one_of("family", self.family, ["gaussian", *LINKS])
        if self.linear_effects not in (None, True, False):
            raise InputError(
                f"`linear_effects` must be True or False, not {self.linear_effects!r}."
            )
        if self.method != "published" and (self.outcome_model is not None or self.subset):
            raise InputError("`outcome_model` and `subset` belong to `method='published'`.")
        if self.method != "proxies" and (self.proxy_causes or self.null_function):
            raise InputError("`proxy_causes` and `null_function` belong to `method='proxies'`.")


def analyse(all_rows: Study, choices: Options) -> ManyCausesResult:
    fit, page = _fit(all_rows, choices)
    fit = fit.assuming(
        null_causes=choices.null_causes,
        r2=choices.r2,
        r2_causes=choices.r2_causes,
        level=choices.level,
    )
    return ManyCausesResult._of(fit, page)


def _fit(all_rows: Study, choices: Options) -> tuple[CausesFit, Page]:
    selection = select(all_rows, choices.constant_effects)
    study = selection.study
    model, rank = resolve_model(choices.model, choices.rank)
    names, seed, family = study.names["causes"], choices.seed, choices.family
    require_family(study, family)
    knows_noise = choices.noise_sd is not None or len(study.names) > 2
    is_linear_only = choices.method in ("binary_confounder", "proxies")
    if family != "gaussian" and (knows_noise or is_linear_only):
        raise InputError(
            "Known noise, further outcomes, proxies and a binary confounder need the gaussian "
            "family."
        )
    index, df = labels(names, "cause"), study.n_rows - study.projection.rank
    is_wide = len(names) > df - 2 >= 10 and family == "gaussian" and not is_linear_only
    if is_wide or scipy.sparse.issparse(study.values["causes"]):
        if knows_noise or choices.outcome_model not in (None, "reconstruction"):
            raise InputError(
                f"With {counted(study.n_rows, 'row')} and {counted(len(names), 'cause')} there is "
                "no least squares, which known noise, further outcomes and that outcome model need."
            )
        published = choices.method == "published"
        with blas_for(min(len(names), df)):
            return fit_wide(
                study, index, model, rank, published=published, errors=choices.errors, seed=seed
            )
    naive = regress_outcome(study, family, study.values["causes"], names)
    is_projected = naive.projection is study.projection
    sample, spread = _standardised_causes(study, naive.regressors if is_projected else None)
    count = sample.count
    with blas_for(len(names)):
        limit, noise_sentence = noise_limit(study, naive, choices.noise_sd, choices.level, seed)
        if study is not all_rows:
            sample, spread = _standardised_causes(all_rows)
        overall = model_causes(all_rows, sample, spread, index, model, rank, seed)
        confounding = among_selected(overall, selection, spread)

    errors = "robust" if family == "poisson" and choices.errors == "auto" else choices.errors
    standard_errors = choose_errors(study, naive.regression.slopes, errors, index)
    population = summarise_population(study, naive, confounding, family, choices.constant_effects)
    population, population_page = over_all_rows(
        population, selection, naive, overall, confounding.loadings, spread, sample.count
    )
    curvature, curvature_page = _curvature(study, naive, confounding, choices)
    is_dominated, dominated = dominated_columns(study, "causes")
    page = Page(
        title=f"Effects of {counted(len(names), 'cause')} on {study.names['outcome'][0]}",
        about=tuple(study.describe()),
        assumptions=tuple(filter(None, [_SCALES.get(family), noise_sentence])),
    ).joined(
        errors_page(study, standard_errors, index),
        Page(verdict=dominated),
        selection.page,
        population_page,
        confounding.page,
        curvature_page,
        diagnostics_page(
            overall, all_rows.values["causes"], index, None if study.is_sample else all_rows.labels
        ),
    )
    alternative, method_page = None, Page()
    if choices.method == "published":
        form = "reconstruction" if choices.outcome_model is None else choices.outcome_model
        errors = "robust" if standard_errors.robust.all() else errors
        subset = positions(choices.subset, names, "cause")
        alternative, method_page = published_estimates(
            study, confounding.substitute, form, subset, family, errors, choices.level, seed
        )
    elif choices.method == "proxies":
        alternative, method_page = proxy_estimates(
            study,
            confounding,
            choices.null_causes,
            choices.null_function,
            choices.proxy_causes,
            errors,
            seed,
        )
    elif choices.method == "binary_confounder":
        alternative, method_page = binary_confounder_estimates(study, seed)
    rows = None
    if has_few_rows(len(names), df) and family == "gaussian" and not curvature:
        rows = row_model(study, Standardised.of(study), confounding.loadings.mean(axis=0), errors)
    return CausesFit(
        index=index,
        rank=confounding.rank,
        evidence=_evidence(study, naive, standard_errors, confounding, spread, is_dominated, seed),
        naive_se=standard_errors.naive_se,
        spread=spread,
        bounding=None
        if confounding.bounding is None
        else _in_units(confounding.bounding, naive, spread),
        own_scale=_own_scale(all_rows, confounding, spread),
        residual_sd=naive.latent_sd,
        unique_share=1 / np.diag(np.linalg.inv(correlation_of(sample.rows))),
        count=count,
        unidentified=confounding.unidentified,
        noise_limit=limit,
        curvature=curvature,
        alternative=alternative,
        population=population,
        missed=confounding.missed,
        rows=rows,
    ), page.joined(method_page)


def _standardised_causes(study: Study, residuals: Floats | None = None) -> tuple[Sample, Floats]:
    """The causes given the covariates, which may be at hand, and the sd of each."""
    causes = Standardised.of(study, residuals)
    return residual_sample(study, causes.columns, causes.df), causes.spread


def _in_units(loadings: Floats, naive: OutcomeRegression, spread: Floats) -> Floats:
    """With draws of the residual's sd, where that has an error of its own."""
    count = max(len(loadings), 40 * bool(naive.latent_variance_se))
    shocks = np.random.default_rng(0).standard_normal(count)
    sd = np.sqrt(np.abs(naive.latent_sd**2 + naive.latent_variance_se * shocks))
    return loadings * (sd[:, None] / spread)[..., None]


def _own_scale(study: Study, confounding: Confounding, spread: Floats) -> Floats:
    """Counts keep their units: their noise grows with their loadings, so it is no neutral scale."""
    trials = Families.of(study.values["causes"]).trials
    are_counts = POISSON in trials and NORMAL not in trials
    return confounding.orientation * (1.0 if are_counts else spread * np.sqrt(confounding.noise))


def _evidence(
    study: Study,
    naive: OutcomeRegression,
    errors: StandardErrors,
    confounding: Confounding,
    spread: Floats,
    is_dominated: Bools,
    seed: int,
) -> Evidence:
    slopes = naive.regression.slopes
    estimate = slopes.estimate
    # Where a few rows blind the factor model to a cause, its loading may be the whole residual's.
    is_blind = is_dominated | (slopes.bounding > slopes.classical)
    scores = naive.scores(study.clusters) if errors.robust.any() else None
    loadings = _in_units(confounding.loadings, naive, spread)
    return Evidence(
        naive=estimate,
        se=errors.se,
        df=errors.df,
        error_root=errors.root(estimate, correlation_of(naive.regression.influence), scores),
        loadings=loadings,
        loading_error=is_blind * slopes.bounding * np.sqrt(slopes.df),
        remainder=np.zeros(loadings.shape[:2]),
        whole_residual=np.zeros(len(spread), dtype=bool),
        n_draws=4000 if len(spread) <= 100 else 2000,
        seed=seed,
    )


def _curvature(
    study: Study, naive: OutcomeRegression, confounding: Confounding, choices: Options
) -> tuple[Curvature | None, Page]:
    if (
        not confounding.is_exact
        or confounding.unidentified.all()
        or choices.linear_effects is False
        or choices.method != "auto"
    ):
        is_unused = choices.linear_effects and choices.method == "auto"
        return None, Page(
            checks=(
                "`linear_effects` adds nothing here: it needs an identified non-linear factor "
                "model whose posterior is exact.",
            )
            if is_unused
            else ()
        )
    remainders = [naive.latent_sd * naive.free_of_regressors(curve) for curve in confounding.curves]
    rivals = naive.free_of_regressors(polynomial_terms(study.values["causes"]))
    curvature = fit_curvature(remainders, naive.regression.residuals[:, 0], rivals, study.clusters)
    if not (choices.linear_effects or curvature.is_credible):
        sentence = (
            "Squares and interactions of the causes explain the outcome's curvature as well as "
            "confounding does, or add to it, so it is not used. If the causes act linearly, say "
            "so with `linear_effects`."
        )
        return None, Page(checks=(sentence,))
    basis = (
        "as given"
        if choices.linear_effects
        else "their squares and interactions explain it no better"
    )
    return curvature, Page(
        assumptions=(
            "For the estimate: the causes act linearly, so curvature in the outcome is "
            f"confounding ({basis}).",
        )
    )
