"""The result of a proximal analysis."""

from deconfounder.report.result import NamedTable, Result


class ProximalResult(Result):
    """What ``proximal`` returns."""

    rank: int
    effects = NamedTable("The treatment's effect.")
    by_rank = NamedTable("The answer at each number of confounders.")
    standard_errors = NamedTable("The rows behind the effect, and the error that was used.")
