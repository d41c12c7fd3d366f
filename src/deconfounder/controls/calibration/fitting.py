"""Fit the null to the controls, and calibrate each row by it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from deconfounder.confounding.tables import COLUMNS
from deconfounder.controls.calibration.empirical_null import EmpiricalNull, NullLikelihood
from deconfounder.numerics.blocks import spans


@dataclass(frozen=True, eq=False)
class CalibrationFit:
    mean: float  # of the bias, by maximum likelihood
    sd: float
    null: EmpiricalNull
    effects: pd.DataFrame
    controls: pd.DataFrame  # each calibrated by the others


def _naive(rows: pd.DataFrame) -> pd.DataFrame:
    naive, se = rows["estimate"].to_numpy(), rows["se"].to_numpy()
    columns = {"naive": naive, "naive_se": se, "p_naive": 2 * ndtr(-np.abs(naive) / se)}
    return pd.DataFrame(columns, rows.index)


def _calibrated(rows: pd.DataFrame, null: EmpiricalNull, level: float) -> pd.DataFrame:
    naive, se, tail = rows["estimate"].to_numpy(), rows["se"].to_numpy(), (1 - level) / 2
    p = np.empty(len(rows))
    for at in spans(len(rows), 4 * len(null.shares)):
        p[at] = null.p_values(naive[at], se[at])
    frame = _naive(rows).assign(
        estimate=naive - null.mean,
        low=naive - null.quantile(1 - tail, se),
        high=naive - null.quantile(tail, se),
        p=p,
    )
    return frame[[*COLUMNS[:5], "p_naive", "p"]]


def fit_calibration(table: pd.DataFrame, published: bool, level: float) -> CalibrationFit:
    known, wanted = table[table["control"]], table[~table["control"]]
    likelihood = NullLikelihood(known["estimate"].to_numpy(), known["se"].to_numpy())
    (mean, sd), null = likelihood.fitted(), likelihood.predictive()
    if published:
        null = EmpiricalNull(shares=np.ones(1), means=np.array([mean]), variances=np.array([sd**2]))
    controls = _naive(known).assign(p=likelihood.left_out_p_values(published))
    return CalibrationFit(mean, sd, null, _calibrated(wanted, null, level), controls)
