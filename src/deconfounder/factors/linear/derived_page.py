"""What a result says of the columns that are made from others."""

from collections.abc import Sequence

import numpy as np

from deconfounder.data.names import Name
from deconfounder.factors.linear.derived import Basis
from deconfounder.wording import named


def derived_sentences(basis: Basis, names: Sequence[Name], consequence: str) -> list[str]:
    derived = np.flatnonzero(basis.is_derived).tolist()
    relations = [
        f"{names[at]} (from {named((names[k] for k in basis.sources(at)), 5)})"
        for at in derived[:4]
    ]
    made = named([*relations, *derived[4:]], 4)
    return [f"Other columns determine {made}, or all but. {consequence}"] if derived else []
