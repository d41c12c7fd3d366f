"""The page of several comparisons: theirs together, and the joint test."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.data.comparisons import Comparisons, level_name
from deconfounder.outcomes.many.fit import OutcomesFit
from deconfounder.report.page import Page, Table
from deconfounder.report.stacked_pages import stacked
from deconfounder.wording import counted, named, percent

# These come from the residuals, which are the same in every comparison.
_SHARED = ("ranks", "loadings", "residual_correlations", "predictive")


def fixed_groups_page(comparisons: Comparisons, pages: Mapping[str, Page]) -> Page:
    sizes = zip(comparisons.study.levels, np.bincount(comparisons.codes), strict=True)
    groups = named([f"{level_name(level)} ({size:,})" for level, size in sizes], 12)
    page = stacked(pages, "comparison", _SHARED)
    first, *others = page.about
    sentence = f"The groups are {groups}, and every comparison uses all of their rows."
    return replace(page, about=(first, sentence, *others))


def groups_page(pages: Mapping[str, Page], fit: OutcomesFit, joint: pd.DataFrame) -> Page:
    asked = fit.index if fit.asked is None else fit.asked
    ranking = np.lexsort((-joint["F"], joint["p"]))
    found = ranking[joint["q"].to_numpy()[ranking] <= 1 - fit.level]
    tested = counted(len(joint) - len(fit.nulls), "outcome")
    rate = f"at a false discovery rate of {percent(1 - fit.level)} (`.joint`)"
    sentence = f"Taken together, the groups differ in none of the {tested} {rate}."
    if len(found):
        names = named(fit.index[found[:5]])
        ending = f", led by {names}" if len(found) > 5 else f": {names}"
        sentence = (
            f"Taken together, the groups differ in {len(found):,} of {tested} {rate}{ending}."
        )
    table = Table(
        name="joint",
        title="Whether any group differs",
        frame=joint.reindex(asked),
        caption="Wald's test that no group differs, on the same assumption as the intervals. `F` "
        "has one degree of freedom for each group but the reference, and `df` for its error.",
        leading=tuple(asked.get_indexer(fit.index[ranking[:200]]).tolist()),
    )
    page = stacked(pages, "comparison")
    main, *others = page.tables
    return replace(page, verdict=(sentence, *page.verdict), tables=(main, table, *others))
