"""When there are too few rows for least squares, and so for any interval or bound."""

from typing import Any

import numpy as np
import pandas as pd

from deconfounder.analyses.many_causes.model import linear_choice, named_trial
from deconfounder.analyses.shared.bounds import COLUMNS, effects_table, forest_chart
from deconfounder.analyses.shared.models import is_linear
from deconfounder.core.arrays import Floats
from deconfounder.core.latent.factor_rows import Sample, infer_latent
from deconfounder.core.linear.projection import unexplained
from deconfounder.data.study import Study
from deconfounder.outcomes.ridge import ridge_slopes
from deconfounder.present.parts import Page
from deconfounder.results import Result
from deconfounder.wording import counted


def regularised_result(
    study: Study,
    sample: Sample,
    spread: Floats,
    index: pd.Index,
    model: Any,
    rank: Any,
    published: bool,
    seed: int,
) -> Result:
    rows, y = sample.rows, study.projection.residuals(study.values["outcome"])[:, 0]
    if is_linear(model):
        structure, choice = linear_choice(study, sample, model, rank, seed)
        mode = structure.mode(choice.rank)
        substitute = infer_latent(rows, mode)[0]
        expected = substitute @ mode.loadings.T
    else:
        trial = named_trial(study, sample, model, rank, seed)
        latent = trial.fit.infer(trial.data.values).mean
        substitute = study.projection.residuals(latent)
        expected = (
            study.projection.residuals(trial.fit.reconstruct(latent)[:, : len(index)]) / spread
        )
    count = substitute.shape[1]
    if published:
        estimate, form = (
            ridge_slopes(rows - expected, y, sample.total),
            "the causes less their reconstruction (equation 3.18)",
        )
    else:
        both = unexplained(np.column_stack([rows, y]), substitute)
        estimate, form = (
            ridge_slopes(both[:, :-1], both[:, -1], sample.total - count),
            "the causes, with the substitute unpenalised",
        )
    columns = [
        ridge_slopes(rows, y, sample.total) / spread,
        np.inf,
        estimate / spread,
        -np.inf,
        np.inf,
        -np.inf,
        np.inf,
    ]
    effects = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), index)
    caption = (
        "Ridge estimates, pulled towards zero. No interval or bound is valid for them, so all are "
        "infinite."
    )
    leading = tuple(np.argsort(-np.abs(estimate))[:200].tolist())
    page = Page(
        title=(
            f"Ridge estimates of the effects of {counted(len(index), 'cause')} on "
            f"{study.names['outcome'][0]}"
        ),
        about=tuple(study.describe()),
        verdict=(
            f"{counted(study.n_rows, 'row')} cannot separate {counted(len(index), 'cause')}: least "
            "squares does not exist, and no single effect is identified, even without "
            "confounding. The estimates rank the causes, and no more.",
        ),
        assumptions=(
            f"`estimate` is a ridge regression on {form}, and `naive` one on the causes alone. "
            "Both take the standardised effects to be drawn from one normal distribution, whose "
            "variance is fitted by marginal likelihood.",
            f"The substitute has {counted(count, 'factor')}, and stands for the confounders that "
            "they share.",
        ),
        advice=("Fewer causes than rows, for instance by leaving out the rarest.",),
        tables=(effects_table(effects, caption, leading),),
        charts=(
            forest_chart(
                effects[["naive", "estimate"]],
                spread,
                "Effect of one standard deviation of each cause",
                caption,
            ),
        ),
    )
    return Result(page=page, rank=count)
