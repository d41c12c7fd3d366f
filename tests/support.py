"""Small data sets and comparisons that several test files use."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import deconfounder as dc


def survey(n=200, seed=0):
    """A binary treatment, four correlated measurements, an outcome and covariates."""
    rng = np.random.default_rng(seed)
    hidden, age = rng.normal(size=n), rng.normal(50, 10, n).round(1)
    treated = (hidden + (age - 50) / 10 + rng.normal(size=n) > 0).astype(float)
    frame = pd.DataFrame(hidden[:, None] + rng.normal(size=(n, 4)), columns=list("abcd"))
    frame["a"] += treated
    return frame.assign(
        t=treated,
        y=frame["a"] + hidden + rng.normal(size=n),
        age=age,
        site=rng.choice(["east", "north", "south"], n),
        ward=rng.integers(25, size=n),
    )


# Each table analysis on the columns of `survey`, under any renaming of them.
ANALYSES = {
    "sensitivity": lambda data, name=lambda c: c, **options: dc.sensitivity(
        data, treatment=name("t"), outcome=name("a"), **options
    ),
    "many_outcomes": lambda data, name=lambda c: c, **options: dc.many_outcomes(
        data, treatment=name("t"), outcomes=[name(c) for c in "abcd"], **{"rank": 1, **options}
    ),
    "many_causes": lambda data, name=lambda c: c, **options: dc.many_causes(
        data, causes=[name(c) for c in "abcd"], outcome=name("y"), **{"rank": 1, **options}
    ),
}


def assert_same_effects(first, second, rtol=1e-6):
    assert list(first.effects.columns) == list(second.effects.columns)
    assert_allclose(first.effects.to_numpy(), second.effects.to_numpy(), rtol=rtol, atol=1e-8)


def coverage(result, truth, low="low", high="high"):
    return truth.between(result.effects[low], result.effects[high]).mean()


def rmse(result, truth, column="estimate"):
    return np.sqrt(((result.effects[column] - truth) ** 2).mean())


def words(result):
    """The summary on one line."""
    return " ".join(result.summary().split())
