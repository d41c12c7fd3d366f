"""The results of checking factor models, and of choosing a rank."""

from deconfounder.report.result import NamedTable, Result


class CheckResult(Result):
    """What ``check`` returns. Its ``rank`` is that of the best model."""

    rank: int
    scores = NamedTable("Each model's held-out scores and checks.")


class RankResult(Result):
    """What ``choose_rank`` returns. The answer is its ``rank``."""

    rank: int
    ranks = NamedTable("The score of each rank that was tried.")
