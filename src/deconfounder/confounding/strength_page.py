"""What a result says of the strength of confounding, and of its benchmarks."""

from dataclasses import replace

import pandas as pd

from deconfounder.confounding.strength import DEFAULT_RANGE, Scale, Strength
from deconfounder.report.page import Table


def with_source(strength: Strength, scale: Scale) -> Strength:
    """With the clause that says where its number came from."""
    low, high = DEFAULT_RANGE
    if strength.benchmark is not None:
        most = max(strength.multiples, default=1)
        source = f"{most:g} times " * (most != 1) + f"as strong as {strength.benchmark}"
    elif not strength.is_default:
        source = "the figure given"
    elif scale.strongest > high:
        source = "the most that the default allows, though a measured covariate is stronger"
    elif scale.strongest >= low:
        source = "the default: that of the strongest measured covariate"
    else:
        source = "the default" + ", and more than any measured covariate" * bool(
            len(scale.benchmarks)
        )
    return replace(strength, source=strength.source or source)


def benchmark_table(frame: pd.DataFrame) -> Table:
    caption = "`r2` is the strength of a confounder that is as strong as the covariate"
    caption += (
        ", and `odds` the same as a factor on the odds of treatment." if "odds" in frame else "."
    )
    if "odds_observed" in frame:
        caption += (
            " `odds_observed` is how far leaving the covariate out of a logistic model moves the "
            "odds, for 95% of rows."
        )
    return Table(
        name="benchmarks", title="Measured covariates as benchmarks", frame=frame, caption=caption
    )
