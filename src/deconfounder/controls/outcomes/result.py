"""The result of an analysis with control outcomes."""

from deconfounder.report.result import NamedTable, Result


class ControlOutcomesResult(Result):
    """What ``control_outcomes`` returns."""

    rank: int
    effects = NamedTable("The effect on the treated.")
    average_effects = NamedTable("The effect on the treated, on the untreated and on all rows.")
    answers = NamedTable("The two answers that the default combines, each with its interval.")
    balance = NamedTable("Treated less untreated on each control, before and after adjustment.")
    overlap = NamedTable("How many rows the weights are worth, and the instruments' strength.")
    weights = NamedTable("Each untreated row's weight.")
    ranks = NamedTable("The score of each rank that was tried.")
