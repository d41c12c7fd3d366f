"""What a result says of the rows: those without an outcome, and those that dominate a cause."""

import numpy as np

from deconfounder.causes.selection import Selection
from deconfounder.causes.target_population import Extrapolation
from deconfounder.data.study import Study
from deconfounder.numerics.arrays import Ints
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.page import Page, Table
from deconfounder.wording import p_value, percent

_MOST_DESCRIBED = 3


def dominated_page(study: Study, dominated: dict[int, Ints]) -> Page:
    sentences = [
        f"Most of the variance of {study.names['causes'][at]} is in {study.row_names(rows)}."
        for at, rows in list(dominated.items())[:_MOST_DESCRIBED]
    ]
    if (more := len(dominated) - _MOST_DESCRIBED) > 0:
        sentences.append(f"A few rows also dominate {more:,} more.")
    sentences.append(
        "The factors say little of such a column, so its interval and bounds are wide."
    )
    return Page(verdict=(" ".join(sentences),) * bool(dominated))


def selection_page(selection: Selection) -> Page:
    if (seen := selection.seen).all():
        return Page()
    about = (f"The factor model has all {len(seen):,}.",)
    assumptions = [
        "Whether a row has an outcome depends on its confounders and covariates, or on its causes, "
        "but not on the outcome itself. The bounds assume this too."
    ]
    if (chances := selection.chances) is None:
        return Page(about=about, assumptions=tuple(assumptions))
    finding = "differ" if selection.differs else "do not clearly differ"
    check = f"The rows with an outcome {finding} from the others ({p_value(selection.p)})."
    choice: Choice | None = Choice("none", check)
    if selection.is_weighted:
        check += " Each is weighted by its inverse chance, so that effects are everyone's."
        choice = Choice("inverse_chance", check)
        if (rare := float(np.mean(chances < selection.least_chance))) > 0.02:
            assumptions.append(
                f"The effects carry over to the {percent(rare)} of rows that had almost no chance "
                "of an outcome."
            )
    elif selection.differs:
        assumptions.append("The effects are the same in the rows that have no outcome.")
        choice = None
    frame = selection.all_rows.labels.to_frame().iloc[:, :0].assign(selected=seen, chance=chances)
    return Page(
        about=about,
        assumptions=tuple(assumptions),
        checks=(check,),
        tables=(Table(name="selection", title="Selection", frame=frame, in_report=False),),
        choices=Choices(weights=choice),
    )


def extrapolation_page(found: Extrapolation) -> Page:
    sentences = []
    if found.rejection is not None:
        sentences.append(
            f"Selection depends on the causes beyond their factors ({p_value(found.rejection)}). "
            "That is harmless if it depends on the causes alone. Selection on the outcome looks "
            "the same, and would bias the bounds too."
        )
    if found.unmatched > 0.005:
        sentences.append(
            f"About {percent(min(found.unmatched, 1))} of rows have a level of a covariate that no "
            "row with an outcome has. `average_outcome` gives that level the others' mean."
        )
    return Page(verdict=tuple(sentences))
