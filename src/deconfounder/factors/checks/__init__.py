"""Check a factor model, or choose its rank, apart from any outcome."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deconfounder.data.arguments import whole_number
from deconfounder.data.matrices import read_checked_matrix
from deconfounder.errors import InputError
from deconfounder.factors.checks.page import check_page, chosen_rank_page
from deconfounder.factors.checks.predictive import HeldOut, Trial
from deconfounder.factors.checks.result import CheckResult, RankResult
from deconfounder.factors.linear.rows import Sample
from deconfounder.factors.linear.structure import LinearStructure
from deconfounder.factors.protocol import FactorModel
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.components import effective_count
from deconfounder.report.progress import showing_progress
from deconfounder.wording import counted


def check(
    model: FactorModel | Sequence[FactorModel], data: Any, *, missing: Any = None, seed: int = 0
) -> CheckResult:
    """Held-out checks of a factor model, or of several side by side, on an array, frame or file.

    Returns
    -------
    CheckResult
        Its ``scores`` have the thesis's predictive score, the held-out log score per entry, and
        the test of dependence that the factors leave. Its ``rank`` is the best model's.

    Examples
    --------
    >>> causes = dc.simulate.many_causes(n_causes=12, rank=2).data.drop(columns="outcome")
    >>> dc.check([dc.factors.FactorAnalysis(rank=k) for k in (1, 2)], causes).rank
    2
    """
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
        best = max(trials, key=lambda trial: trial.log_scores.mean())
        return CheckResult(page=check_page(trials, best), rank=best.model.rank)


def choose_rank(data: Any, *, missing: Any = None, seed: int = 0) -> RankResult:
    """The number of factors for a factor analysis of an array, frame or file.

    Returns
    -------
    RankResult
        Its ``rank`` is the best by held-out log score, raised while residuals are still correlated.

    Examples
    --------
    >>> causes = dc.simulate.many_causes(n_causes=12, rank=2).data.drop(columns="outcome")
    >>> dc.choose_rank(causes).rank
    2
    """
    values = read_checked_matrix(data, missing)
    rows, df = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0), len(values) - 1
    sample = Sample(rows, df, df, effective_count(np.nan_to_num(rows), df, None))
    with blas_for(rows.shape[1]):
        choice = LinearStructure(sample, None, whole_number("seed", seed)).chosen()
    return RankResult(page=chosen_rank_page(choice), rank=choice.rank)
