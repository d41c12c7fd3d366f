"""Check a factor model, or choose its rank, apart from any outcome."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deconfounder.factors import FactorModel
    from deconfounder.results import Result


def check(model: "FactorModel", data: Any, *, seed: int = 0) -> "Result":
    """Held-out checks of one factor model on an array, frame or file.

    The result's ``scores`` table has the thesis's predictive score, the held-out log score per
    entry, and the test of dependence that the factors leave.
    """
    import pandas as pd

    from deconfounder.analyses.shared.factor_parts import dependence_sentence, predictive_chart
    from deconfounder.checks.predictive import predictive_check, residual_dependence
    from deconfounder.data.arguments import whole_number
    from deconfounder.data.matrices import read_matrix, require_usable
    from deconfounder.errors import InputError
    from deconfounder.factors import FactorModel
    from deconfounder.present.parts import Page, Table
    from deconfounder.results import Result
    from deconfounder.wording import counted

    if not isinstance(model, FactorModel) or isinstance(model, type):
        raise InputError(
            "`model` must be an unfitted factor model, such as FactorAnalysis(rank=3)."
        )
    seed = whole_number("seed", seed)
    values, names = read_matrix(data)
    require_usable(values, names)
    fit = model.fit(values)
    if (predictive := predictive_check(model, values, seed)) is None:
        raise InputError(f"{counted(len(values), 'row')} are too few to hold any entries out.")
    dependence = residual_dependence(fit, values, seed)
    name = type(model).__name__
    scores = {
        "predictive_score": predictive.score,
        "log_score": predictive.log_score,
        "residual_eigenvalue": dependence.eigenvalue,
        "expected_eigenvalue": dependence.expected,
        "dependence_p": dependence.p,
    }
    frame = pd.DataFrame(scores, pd.Index([name], name="model"))
    caption = (
        "Compare models by `log_score`, the log density of a held-out entry; higher is better."
    )
    page = Page(
        title=f"Check of {name} with {counted(model.rank, 'factor')}",
        about=("{:,} rows of {:,} columns.".format(*values.shape),),
        verdict=(
            dependence_sentence(dependence) + (" Try more factors." if dependence.remains else ""),
            f"The predictive score {'passes' if predictive.score > 0.1 else 'fails'} the thesis's "
            "threshold of 0.1. Passing says little: it is near 0.5 at almost any rank.",
        ),
        checks=() if fit.converged else ("The fit stopped before it converged.",),
        tables=(
            Table(name="scores", title="Scores", frame=frame, caption=caption, in_summary=True),
        ),
        charts=(predictive_chart(predictive),),
    )
    return Result(page=page, rank=model.rank)


def choose_rank(data: Any, *, seed: int = 0) -> "Result":
    """The number of factors for a factor analysis of an array, frame or file, as ``rank``.

    It is the best by held-out log score, raised while the residuals are still correlated.
    """
    from dataclasses import replace

    import numpy as np

    from deconfounder.analyses.shared.factor_parts import rank_page
    from deconfounder.checks.structure import LinearStructure
    from deconfounder.core.blocks import blas_for
    from deconfounder.core.factor_rows import Sample
    from deconfounder.core.regression import effective_count
    from deconfounder.data.arguments import whole_number
    from deconfounder.data.matrices import read_matrix, require_usable
    from deconfounder.results import Result

    values, names = read_matrix(data)
    require_usable(values, names)
    rows, df = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0), len(values) - 1
    sample = Sample(rows, df, df, effective_count(np.nan_to_num(rows), df, None))
    with blas_for(rows.shape[1]):
        choice = LinearStructure(sample, None, whole_number("seed", seed)).choose_by_held_out()
    page = rank_page(choice)
    tables = tuple(replace(table, in_summary=True) for table in page.tables)
    page = replace(page, title="Choice of rank", verdict=page.checks, checks=(), tables=tables)
    return Result(page=page, rank=choice.rank)
