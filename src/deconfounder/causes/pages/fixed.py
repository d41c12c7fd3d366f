"""The parts of the page that no assumption changes."""

from dataclasses import replace

import pandas as pd

from deconfounder.causes.fit import CausesFit
from deconfounder.causes.fitting import Findings
from deconfounder.causes.options import Default, Method, Options
from deconfounder.causes.pages.methods import method_page
from deconfounder.causes.pages.model import LINEAR_REASONS, diagnostics_page, model_page, trial_rank
from deconfounder.causes.pages.rows import dominated_page, extrapolation_page, selection_page
from deconfounder.causes.wide import WideFindings
from deconfounder.confounding.errors_page import errors_page
from deconfounder.data.study import Study
from deconfounder.factors.checks.page import loadings_page, rank_page
from deconfounder.factors.linear.structure import RankChoice
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.influence import FEW
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.page import Page, Table
from deconfounder.wording import counted, named, percent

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


_RIDGE = (
    "a ridge regression on the causes less their reconstruction (equation 3.18) is the right "
    "outcome model. It has no valid interval, and the bounds stand in for one"
)


def described(
    fit: CausesFit, found: Findings | WideFindings, options: Options, method: Method
) -> tuple[CausesFit, Page]:
    """The fit with its method's premise in words, and the page."""
    with blas_for(len(fit.index)):
        if isinstance(found, WideFindings):
            study, premise, page = found.study, _RIDGE, _wide_page(fit, found, options)
        else:
            study, premise, page = found.selection.study, "", _page(fit, found, options, method)
            if found.method:
                premise, own = method_page(found.method, fit.index, options.level)
                page = page.joined(own)
    if fit.alternative:
        fit = replace(fit, alternative=replace(fit.alternative, premise=premise))
    return fit, Page(
        title=f"Effects of {counted(len(fit.index), 'cause')} on {study.names['outcome'][0]}",
        about=tuple(study.describe()),
        choices=Choices(method=_estimator(fit, options) if isinstance(method, Default) else None),
    ).joined(page)


def _estimator(fit: CausesFit, options: Options) -> Choice:
    if fit.rows:
        return Choice("sparse_regression", "There are few rows to each cause, or too many cells.")
    if fit.curvature:
        return Choice("curvature", "The outcome's curvature is read as confounding.")
    name = "least_squares" if options.family == "gaussian" else "maximum_likelihood"
    return Choice(name, "There are enough rows for each cause to regress on them all.")


def _page(fit: CausesFit, found: Findings, options: Options, method: Method) -> Page:
    study, all_rows = found.selection.study, found.selection.all_rows
    scale, noise = _SCALES.get(options.family), _noise_sentence(study, options, fit.noise_limit)
    errors = errors_page(study, found.errors, fit.index)
    if options.errors == "auto" and not errors.choices.errors:
        counts = Choice("robust", "Counts often vary more than Poisson ones do.")
        errors = replace(errors, choices=Choices(errors=counts))
    return Page(assumptions=tuple(filter(None, [scale, noise]))).joined(
        errors,
        dominated_page(study, found.dominated),
        selection_page(found.selection),
        extrapolation_page(found.extrapolation),
        model_page(found.confounding, found.search, fit.index, options.rank),
        _curvature_page(fit, found, method) if isinstance(method, Default) else Page(),
        diagnostics_page(
            found.confounding,
            all_rows.values["causes"],
            fit.index,
            None if study.is_sample else all_rows.labels,
        ),
    )


def _noise_sentence(study: Study, options: Options, limit: float) -> str:
    if options.noise_sd is not None:
        source = f"The outcome's own noise has an sd of {options.noise_sd:g}"
    elif replicates := study.names.get("replicates"):
        source = f"{named(replicates)} measure the same outcome with independent noise"
    elif others := study.names.get("other_outcomes"):
        source = f"Every confounder of the outcome also affects two of {named(others)}"
    else:
        return ""
    share = percent(limit)
    return f"{source}. That limits the confounders' share to {share}, and not their direction."


def _curvature_page(fit: CausesFit, found: Findings, method: Default) -> Page:
    if fit.curvature:
        basis = (
            "as given"
            if method.linear_effects
            else "their squares and interactions explain it no better"
        )
        sentence = (
            "For the estimate: the causes act linearly, so curvature in the outcome is "
            f"confounding ({basis})."
        )
        return Page(assumptions=(sentence,))
    if found.curvature:
        sentence = (
            "Squares and interactions of the causes explain the outcome's curvature as well as "
            "confounding does, or add to it, so it is not used. If the causes act linearly, say "
            "so with `linear_effects`."
        )
        return Page(checks=(sentence,))
    sentence = (
        "`linear_effects` adds nothing here: it needs an identified non-linear factor model whose "
        "posterior is exact."
    )
    return Page(checks=(sentence,) * bool(method.linear_effects))


def _wide_page(fit: CausesFit, found: WideFindings, options: Options) -> Page:
    study, index = found.study, fit.index
    groups = named(" = ".join(map(str, index[group])) for group in found.identical)
    identical = (
        f"Identical causes have only a joint effect, which `merge_identical` gives: {groups}."
    )
    obstacle = "cannot separate" if len(index) > fit.count - 2 else "is too large for"
    sparsity = (
        f"Least squares {obstacle} {counted(len(index), 'cause')} in "
        f"{counted(study.n_rows, 'row')}, so every column, the bounds included, assumes that few "
        "have sizeable effects. `naive` is the debiased slope of that sparse regression."
    )
    linear = Choice("factor_analysis", LINEAR_REASONS["few_rows"])
    return dominated_page(study, found.dominated).joined(
        Page(verdict=(identical,) * bool(groups), assumptions=(sparsity,)),
        _row_errors_page(study, fit, options),
        rank_page(found.choice)
        if isinstance(found.choice, RankChoice)
        else Page(choices=trial_rank(found.choice, options.rank)),
        loadings_page(found.loadings, index),
        Page(choices=Choices(model=linear if options.model is None else None)),
    )


def _row_errors_page(study: Study, fit: CausesFit, options: Options) -> Page:
    assert fit.rows and fit.debiased
    rows, units = fit.rows, "rows" if study.clusters is None else "clusters"
    columns = {
        "se": fit.debiased.se,
        "df": fit.debiased.df,
        f"effective_{units}": rows.effective_count,
    }
    about = {
        "auto": "Standard errors are robust wherever classical ones would be too small.",
        "classical": "Standard errors are classical, as asked.",
        "robust": "Standard errors are robust to unequal variances"
        + ("." if study.clusters is None else f" and {counted(study.n_clusters, 'cluster')}."),
    }[rows.errors]
    thin = fit.index[rows.effective_count < FEW]
    ending = (
        "which classical errors ignore" if rows.errors == "classical" else "so intervals are wide"
    )
    frame = pd.DataFrame(columns, fit.index)
    used = Choice("mixed" if rows.errors == "auto" else rows.errors, about)
    return Page(
        about=(about,),
        verdict=(f"Under {FEW} effective {units} inform {named(thin)}, {ending}.",)
        * bool(len(thin)),
        tables=(Table(name="standard_errors", title="Rows and standard errors", frame=frame),),
        choices=Choices(errors=used if options.errors == "auto" else None),
    )
