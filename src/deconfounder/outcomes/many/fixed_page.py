"""The parts of the page that no assumption changes: the data, the factors and the residuals."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.strength_page import benchmark_table
from deconfounder.data.study import Study
from deconfounder.factors.checks.page import linear_page, loadings_page, rank_page
from deconfounder.factors.linear.derived_page import derived_sentences
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import blas_for
from deconfounder.outcomes.many.fit import OutcomesFit
from deconfounder.outcomes.many.fitting import ModeratedFindings, OutcomeFindings
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.wording import counted, named, p_value

_WHOLE = "The bounds therefore let confounders explain any outcome's whole residual."
_LIMITATIONS = {
    "disconnected": "Some outcomes never share a row with the others, so each gets the "
    "single-outcome bound, and nulls are not used.",
    "too_small": f"There are too few outcomes or rows to identify a factor. {_WHOLE}",
    "incomplete": f"The factors do not explain all of the outcomes' correlation. {_WHOLE}",
    "no_factor": f"No factor is used, which does not show that there is no confounding. {_WHOLE}",
    "unidentified": "A factor needs three outcomes, and one rests on {} with at most one other. "
    "Their loadings are not identified, so they get the single-outcome bound.",
}
_DERIVED = "The factors are fitted without them, and their confounding is that of their parts."
_FAILED = "The sampler did not converge at rank {}, so the results there are not known."


def fixed_page(
    study: Study, fit: OutcomesFit, found: OutcomeFindings | ModeratedFindings, standardize: bool
) -> Page:
    index, counts = fit.index, found.errors.slopes.n_rows
    short = np.flatnonzero(counts < study.n_represented)
    words = [*(f"{index[at]} ({counts[at]:,.0f})" for at in short[:6]), *short[6:]]
    gaps = [f"Outcomes with gaps use the rows that they have: {named(words)}."] if words else []
    page = Page(
        title=f"Effects of {study.contrast} on {counted(len(study.asked['outcomes']), 'outcome')}"
        + ", in standard deviations" * bool(standardize),
        about=(*study.describe(), *gaps),
        tables=(benchmark_table(fit.scale.benchmarks),),
    )
    if isinstance(found, ModeratedFindings):
        return page.joined(_wide_page(study, fit, found))
    chosen = found.chosen
    unidentified = named(index[chosen.unidentified])
    with blas_for(len(index)):
        kept = index[found.basis.kept]
        factors = linear_page(found.structure, found.choice, chosen.diagnostics, kept)
    return page.joined(
        Page(
            about=tuple(derived_sentences(found.basis, list(index), _DERIVED)),
            assumptions=(_LIMITATIONS[chosen.limitation].format(unidentified),)
            if chosen.limitation
            else (),
        ),
        errors_page(study, found.errors, index),
        Page(
            checks=(flagged(_FAILED.format(named(found.failed_ranks))),) * bool(found.failed_ranks)
        ),
        factors,
        Page() if found.correlations is None else _correlations(found.correlations, index),
        _group_variances(fit, found.sd_ratios, found.equal_covariance_p),
    )


def _wide_page(study: Study, fit: OutcomesFit, found: ModeratedFindings) -> Page:
    assert fit.models
    model, choice = fit.models[fit.rank], found.choice
    limitation = "incomplete" if choice.incomplete else None if choice.rank else "no_factor"
    errors = errors_page(study, found.errors, fit.index)
    sentence = (
        "Variances are moderated across the outcomes, which gives the tests "
        f"{np.median(model.df):,.1f} degrees of freedom."
    )
    # The estimate has its own rule for unequal variances, so these are least squares' alone.
    about = errors.about if found.errors.kind != "auto" else ()
    choices = Choices(errors=Choice("moderated", sentence) if found.errors.is_automatic else None)
    count = model.rank - study.is_normalised
    checks = [f"The estimate uses {counted(count, 'direction')} of the residuals."]
    empty = flagged(
        "Some rows are copies or combinations of others, as when batches were already taken out. "
        f"The tests have {counted(found.n_empty, 'degree')} of freedom fewer for that."
    )
    return replace(errors, about=(*about, sentence), choices=choices).joined(
        Page(checks=(empty,) * bool(found.n_empty)),
        Page(assumptions=(_LIMITATIONS[limitation],) if limitation else ()),
        rank_page(choice),
        Page(checks=tuple(checks) * (count != fit.rank)),
        loadings_page(found.loadings, fit.index),
    )


def _correlations(correlations: Floats, index: pd.Index) -> Page:
    frame = pd.DataFrame(correlations, index, index.rename(None))
    title = "Residual correlations"
    caption = (
        "Given the treatment and covariates. A hidden confounder is one thing that could cause "
        "them."
    )
    table = Table(name="residual_correlations", title=title, frame=frame, caption=caption)
    shown, labels = frame.mask(np.eye(len(index), dtype=bool)), {"value": "correlation"}
    chart = Chart(
        name=table.name, kind="heatmap", title=title, frame=shown, caption=caption, labels=labels
    )
    return Page(tables=(table,), charts=(chart,))


def _group_variances(fit: OutcomesFit, sd_ratios: Floats, p: float) -> Page:
    groups = "high and low doses" if fit.scale.prevalence is None else "treated and untreated rows"
    sentence = f"The residual covariance is about the same in {groups} ({p_value(p)})."
    if p <= 0.05:
        sentence = flagged(
            f"The residual covariance differs between {groups} ({p_value(p)}; see "
            "`.group_variances`). The bounds then concern the regression's weighted average of "
            "effects, not the plain average."
        )
    title, frame = "Residual spread by treatment", pd.DataFrame({"sd_ratio": sd_ratios}, fit.index)
    caption = "The residual sd where the treatment is above its mean, over that where it is below."
    table = Table(name="group_variances", title=title, frame=frame, caption=caption)
    return Page(checks=(sentence,), tables=(table,))
