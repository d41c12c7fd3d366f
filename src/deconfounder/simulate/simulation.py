"""What a simulator returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulation:
    """Analyse it with, for example, ``many_causes(simulation.data, **simulation.roles)``."""

    data: pd.DataFrame
    roles: dict[str, Any]  # the analysis's arguments that name columns
    effects: pd.Series  # the truth, indexed like the result's effects
    confounders: pd.DataFrame  # what the analysis does not see
