"""Check a factor model, or choose its rank, apart from any outcome."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deconfounder.factors import FactorModel
    from deconfounder.factors.checks.result import CheckResult, RankResult


def check(
    model: "FactorModel | Sequence[FactorModel]", data: Any, *, missing: Any = None, seed: int = 0
) -> "CheckResult":
    """Held-out checks of a factor model, or of several side by side, on an array, frame or file.

    The result's ``scores`` table has the thesis's predictive score, the held-out log score per
    entry, and the test of dependence that the factors leave. Its ``rank`` is the best model's.
    """
    from dataclasses import replace

    from deconfounder.data.arguments import whole_number
    from deconfounder.data.matrices import read_checked_matrix
    from deconfounder.errors import InputError
    from deconfounder.factors import FactorModel
    from deconfounder.factors.checks.page import (
        comparison_table,
        dependence_sentence,
        predictive_chart,
    )
    from deconfounder.factors.checks.predictive import HeldOut, Trial
    from deconfounder.factors.checks.result import CheckResult
    from deconfounder.report.page import Page
    from deconfounder.report.progress import showing_progress
    from deconfounder.wording import counted

    models = list(model) if isinstance(model, Sequence) else [model]
    if not models or not all(
        isinstance(m, FactorModel) and not isinstance(m, type) for m in models
    ):
        raise InputError(
            "`model` must be an unfitted factor model, such as FactorAnalysis(rank=3)."
        )
    values = read_checked_matrix(data, missing)
    held_out = HeldOut(values, whole_number("seed", seed), by_content=True)
    if not len(held_out.rows):
        raise InputError(f"{counted(len(values), 'row')} are too few to hold any entries out.")
    with showing_progress("Checking"):
        trials = [Trial(each, held_out) for each in models]
        table = replace(comparison_table(trials), name="scores", in_summary=True)
    best = max(trials, key=lambda trial: trial.log_scores.mean())
    name = f"{type(best.model).__name__} with {counted(best.model.rank, 'factor')}"
    page = Page(
        title=f"Check of {name}"
        if len(trials) == 1
        else f"Check of {len(trials)} models: the best is {name}",
        about=("{:,} rows of {:,} columns.".format(*values.shape),),
        verdict=(
            dependence_sentence(best.dependence) + " Try more factors." * best.dependence.remains,
            f"The predictive score {'passes' if best.predictive_score > 0.1 else 'fails'} the "
            "thesis's threshold of 0.1. Passing says little: it is near 0.5 at almost any rank.",
            *(
                f"{type(t.model).__name__} stopped before it converged."
                for t in trials
                if not t.fit.converged
            ),
        ),
        tables=(table,),
        charts=(predictive_chart(best),),
    )
    return CheckResult(page=page, rank=best.model.rank)


def choose_rank(data: Any, *, missing: Any = None, seed: int = 0) -> "RankResult":
    """The number of factors for a factor analysis of an array, frame or file, as ``rank``.

    It is the best by held-out log score, raised while the residuals are still correlated.
    """
    from dataclasses import replace

    import numpy as np

    from deconfounder.data.arguments import whole_number
    from deconfounder.data.matrices import read_checked_matrix
    from deconfounder.factors.checks.page import rank_page
    from deconfounder.factors.checks.result import RankResult
    from deconfounder.factors.linear.rows import Sample
    from deconfounder.factors.linear.structure import LinearStructure
    from deconfounder.numerics.blocks import blas_for
    from deconfounder.numerics.components import effective_count

    values = read_checked_matrix(data, missing)
    rows, df = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0), len(values) - 1
    sample = Sample(rows, df, df, effective_count(np.nan_to_num(rows), df, None))
    with blas_for(rows.shape[1]):
        choice = LinearStructure(sample, None, whole_number("seed", seed)).chosen()
    page = rank_page(choice)
    tables = tuple(replace(table, in_summary=True) for table in page.tables)
    page = replace(
        page, title="Choice of rank", verdict=page.verdict + page.checks, checks=(), tables=tables
    )
    return RankResult(page=page, rank=choice.rank)
