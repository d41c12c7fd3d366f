"""What the outcomes' residuals show before any factor is fitted."""

import numpy as np
import pandas as pd

from deconfounder.data.study import Study
from deconfounder.numerics.arrays import Floats, zero_filled
from deconfounder.numerics.blocks import sum_over_rows
from deconfounder.outcomes.many.equal_covariance import equal_covariance_p
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.wording import p_value

MOST_CORRELATED = 60


def residuals_page(study: Study, residuals: Floats, index: pd.Index) -> Page:
    return _correlations(residuals, index).joined(_equal_covariance(study, residuals, index))


def _correlations(residuals: Floats, index: pd.Index) -> Page:
    if not 1 < len(index) <= MOST_CORRELATED:
        return Page()

    def sums(span: slice) -> tuple[Floats, Floats]:
        filled = zero_filled(residuals[span])
        return filled.T @ filled, (filled**2).T @ ~np.isnan(residuals[span])

    products, squares = sum_over_rows(sums, *residuals.shape)
    with np.errstate(invalid="ignore"):
        frame = pd.DataFrame(products / np.sqrt(squares * squares.T), index, index.rename(None))
    title = "Residual correlations"
    caption = (
        "Given the treatment and covariates. A hidden confounder is one thing that could cause "
        "them."
    )
    chart = Chart(
        name="residual_correlations",
        kind="heatmap",
        title=title,
        frame=frame.mask(np.eye(len(index), dtype=bool)),
        caption=caption,
        labels={"value": "correlation"},
    )
    return Page(
        tables=(Table(name=chart.name, title=title, frame=frame, caption=caption),), charts=(chart,)
    )


def _equal_covariance(study: Study, residuals: Floats, index: pd.Index) -> Page:
    treatment = study.values["treatment"][:, 0]
    upper = treatment > treatment.mean()
    rows = zero_filled(residuals)
    if study.weights is not None:
        # A difference in weights must not pass for one in variance.
        rows = rows / study.projection.root_weights[:, None]
    p = equal_covariance_p(rows, upper, study.clusters)

    def sums(span: slice) -> tuple[Floats, Floats]:
        sides = np.array([upper[span], ~upper[span]], dtype=float)
        return sides @ rows[span] ** 2, sides @ ~np.isnan(residuals[span])

    squares, counts = sum_over_rows(sums, *rows.shape)
    with np.errstate(all="ignore"):
        above, below = np.sqrt(squares / counts)
        frame = pd.DataFrame({"sd_ratio": above / below}, index)
    groups = "high and low doses" if study.prevalence is None else "treated and untreated rows"
    sentence = f"The residual covariance is about the same in {groups} ({p_value(p)})."
    if p <= 0.05:
        sentence = (
            f"The residual covariance differs between {groups} ({p_value(p)}; see "
            "`.group_variances`). The bounds then concern the regression's weighted average of "
            "effects, not the plain average."
        )
    caption = "The residual sd where the treatment is above its mean, over that where it is below."
    table = Table(
        name="group_variances", title="Residual spread by treatment", frame=frame, caption=caption
    )
    return Page(checks=(flagged(sentence, p <= 0.05),), tables=(table,))
