"""Leave out the controls that are made from others, whose shared noise passes for a confounder."""

from dataclasses import replace

from deconfounder.data.study import Study
from deconfounder.factors.linear.derived import find_basis
from deconfounder.factors.linear.derived_page import derived_sentences


def without_derived(study: Study) -> Study:
    basis, names = find_basis(study, "controls"), study.names["controls"]
    return replace(
        study,
        names=study.names | {"controls": [names[at] for at in basis.kept]},
        values=study.values | {"controls": basis.of(study.values["controls"])},
        notes=[
            *study.notes,
            *derived_sentences(basis, names, "They add nothing, and are left out."),
        ],
    )
