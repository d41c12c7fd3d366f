"""The parts of the page that no assumption changes: the data, the factors and the residuals."""

import numpy as np
import pandas as pd

from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.strength_page import benchmark_table
from deconfounder.data.study import Study
from deconfounder.factors.checks.page import linear_page
from deconfounder.factors.linear.derived_page import derived_sentences
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import blas_for
from deconfounder.outcomes.many.fit import OutcomesFit
from deconfounder.outcomes.many.fitting import OutcomeFindings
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


def fixed_page(study: Study, fit: OutcomesFit, found: OutcomeFindings, standardize: bool) -> Page:
    index, chosen, counts = fit.index, found.chosen, found.errors.slopes.n_rows
    short = [
        f"{index[at]} ({counts[at]:,.0f})" for at in np.flatnonzero(counts < study.n_represented)
    ]
    gaps = [f"Outcomes with gaps use the rows that they have: {named(short)}."] if short else []
    unidentified = named(index[chosen.unidentified])
    page = Page(
        title=f"Effects of {study.contrast} on {counted(len(study.asked['outcomes']), 'outcome')}"
        + ", in standard deviations" * bool(standardize),
        about=(*study.describe(), *gaps, *derived_sentences(found.basis, list(index), _DERIVED)),
        assumptions=(_LIMITATIONS[chosen.limitation].format(unidentified),)
        if chosen.limitation
        else (),
        tables=(benchmark_table(fit.scale.benchmarks),),
    )
    with blas_for(len(index)):
        kept = index[found.basis.kept]
        factors = linear_page(found.structure, found.choice, chosen.diagnostics, kept)
    return page.joined(
        errors_page(study, found.errors, index),
        Page(
            checks=(flagged(_FAILED.format(named(found.failed_ranks))),) * bool(found.failed_ranks)
        ),
        factors,
        Page() if found.correlations is None else _correlations(found.correlations, index),
        _group_variances(fit, found.sd_ratios, found.equal_covariance_p),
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
