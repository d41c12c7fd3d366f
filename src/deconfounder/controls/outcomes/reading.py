"""Leave out the controls that are made from others, whose shared noise passes for a confounder."""

from dataclasses import replace

import numpy as np

from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.linear.derived import find_basis
from deconfounder.factors.linear.derived_page import derived_sentences
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.wording import named

# Each pair is compared, and among more columns than this one pair's noise is no factor.
_MOST_COMPARED = 300
_SCREENED_ROWS = 100


def _follow(source: Floats, columns: Floats) -> Bools:
    """Which columns are a rising or a falling function of the source."""
    order = np.argsort(source)
    steps = np.diff(columns[order], axis=0)
    is_function = ~steps[np.diff(source[order]) == 0].any(axis=0)
    return is_function & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))


def recoded(controls: Floats) -> dict[int, int]:
    """The source of each column that recodes another, as a flag, a band or a logarithm does."""
    sources: dict[int, int] = {}
    if controls.shape[1] > _MOST_COMPARED:
        return sources
    some = controls[:: max(len(controls) // _SCREENED_ROWS, 1)]
    for at in range(controls.shape[1]):
        others = np.setdiff1d(np.flatnonzero(_follow(some[:, at], some)), [at, *sources])
        if at not in sources and len(others):
            found = others[_follow(controls[:, at], controls[:, others])]
            sources |= dict.fromkeys(found.tolist(), at)
    return sources


def _keeping(study: Study, kept: list[int], notes: list[str]) -> Study:
    if not notes:
        return study
    return replace(
        study,
        names=study.names | {"controls": [study.names["controls"][at] for at in kept]},
        values=study.values | {"controls": study.values["controls"][:, kept]},
        notes=[*study.notes, *notes],
    )


def without_derived(study: Study) -> Study:
    """Recoded controls stay if there would be no two halves without them."""
    basis, names = find_basis(study, "controls"), study.names["controls"]
    notes = derived_sentences(basis, names, "They add nothing, and are left out.")
    study = _keeping(study, basis.kept.tolist(), notes)
    sources, names = recoded(study.values["controls"]), study.names["controls"]
    if len(names) < 2:
        raise InputError("`controls` must name at least 2 columns, to be split into halves.")
    kept = [at for at in range(len(names)) if at not in sources]
    if not sources or len(kept) < 2:
        return study
    pairs = named((f"{names[at]} (from {names[source]})" for at, source in sources.items()), 4)
    note = f"Controls that recode another share its noise, and are left out: {pairs}."
    return _keeping(study, kept, [note])
