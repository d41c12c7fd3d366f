"""What a scan keeps, so that its bounds can be redrawn without the genotypes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, ndtri_exp

from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.regression import critical_t


def inflation(log_p: Floats) -> float:
    """The median chi-squared statistic, as a multiple of what it is for variants with no effect."""
    return float((ndtri_exp(np.nanmedian(log_p) - np.log(2)) / ndtri(0.25)) ** 2)


@dataclass(frozen=True, kw_only=True, eq=False)
class TraitScan:
    name: Any
    is_binary: bool
    statistics: pd.DataFrame  # a row for each variant
    about: str
    how: str
    checks: tuple[str, ...]
    heritability: tuple[float, float]  # and its standard error; NaN without a mixed model
    rank: int
    has_structure: bool
    ignores_kinship: bool

    def effects(self, r2: float, level: float) -> dict[str, Floats]:
        own = {name: column.to_numpy() for name, column in self.statistics.items()}
        counts, which = np.unique(own["df"], return_inverse=True)
        critical = critical_t(np.minimum(counts, 1e12), level)[which]
        low, high = own["estimate"] - critical * own["se"], own["estimate"] + critical * own["se"]
        centre = own.get("valid_estimate", own["estimate"])
        half = critical * own.get("valid_se", own["se"]) + np.sqrt(r2) * own["max_bias"]
        copied = ("frequency", "n", "naive", "naive_se", "estimate", "se")
        return {name: own[name] for name in copied} | {
            "low": low,
            "high": high,
            "bound_low": centre - half,
            "bound_high": centre + half,
            "p": np.exp(own["log_p"]),
            "log10_p": own["log_p"] / np.log(10),
            "shrunk": own["shrunk"],
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class GwasFit:
    variants: pd.DataFrame
    traits: tuple[TraitScan, ...]
    method: str
    r2: float = 1.0
    level: float = 0.95
