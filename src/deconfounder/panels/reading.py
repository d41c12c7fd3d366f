"""A long table of units and periods, as arrays of units by periods."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data import covariates as covariate_terms
from deconfounder.data.labels import near_duplicates
from deconfounder.data.matrices import MOST_CELLS
from deconfounder.data.missing import Missing
from deconfounder.data.names import Name, as_names, assign_roles, expand
from deconfounder.data.summaries import require_rows_of_units
from deconfounder.data.tables import open_table
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.panels.periods import ordered_periods
from deconfounder.wording import counted, listed

MOST_PERIODS = 5000


@dataclass(frozen=True, kw_only=True, eq=False)
class Panel:
    units: pd.Index
    periods: pd.Index
    outcomes: Floats  # (units, periods), NaN in gaps
    covariates: Floats  # (units, periods, columns)
    covariate_names: list[str]
    starts: Ints  # each unit's first treated period; the number of periods if it has none
    outcome: Name
    treatment: Name
    contrast: str  # the treatment's name, with its levels if they are labels
    notes: tuple[str, ...] = ()

    def cell(self, unit: int, period: int) -> str:
        return f"{listed([self.units[unit]])} in {period_text(self.periods)[period]}"


def period_text(periods: pd.Index) -> list[str]:
    is_dates = isinstance(periods, pd.DatetimeIndex) and (periods == periods.normalize()).all()
    return list(periods.strftime("%Y-%m-%d")) if is_dates else [str(period) for period in periods]


def read_panel(
    data: Any,
    unit: Name,
    time: Name,
    outcome: Name,
    treatment: Name,
    covariates: object,
    treated: object,
    missing: object,
) -> Panel:
    roles = {"unit": [unit], "time": [time], "outcome": [outcome], "treatment": [treatment]}
    source = open_table(data, [unit, time, outcome, treatment, *as_names(covariates)])
    request = covariate_terms.request(covariates, source.columns)
    names = assign_roles(roles | {"covariate": request.names}, source.columns)
    if several := [role for role in roles if len(names[role]) != 1]:
        raise InputError(f"`{several[0]}` must name one column.")
    unit, time, outcome, treatment = (names[role][0] for role in roles)
    request.plain = [
        name for name in expand(request.plain, source.columns) if name in names["covariate"]
    ]
    declared = Missing.of(missing, source.columns)
    source = declared.applied(source, [unit, time])
    frame = source.read([unit, time, outcome, treatment, *names["covariate"]], [unit])
    require_rows_of_units(source, frame)
    if (blank := frame.isna().to_numpy()).any():
        frame = frame[~blank.all(axis=1)]
        for name in (unit, time):
            if count := frame[name].isna().sum():
                raise InputError(
                    f"Column {name!r} is empty in {counted(count, 'row')}. Fill them in or leave "
                    "them out."
                )
    row, labels = columns.codes(frame[unit])
    column, periods = ordered_periods(frame[time])
    shape = (len(labels), len(periods))
    if len(periods) > MOST_PERIODS or shape[0] * shape[1] > min(MOST_CELLS, 20 * len(frame) + 1000):
        raise InputError(
            f"{shape[0]:,} units and {shape[1]:,} periods are too many for {len(frame):,} rows: a "
            f"panel may have {MOST_PERIODS:,} periods, and must be at least a twentieth full. "
            "Round the times to common periods."
        )

    def spread(values: Floats) -> Floats:
        grid = np.full(shape + values.shape[1:], np.nan)
        grid[row, column] = values
        return grid

    y = columns.numbers(frame, [outcome])[:, 0]
    flags, contrast = columns.treatment_values(frame[treatment], treated)
    columns.require_variation(y[:, None], [outcome])
    encoder = covariate_terms.Encoder(frame, request)
    for name, numbers in ({outcome: y, treatment: flags} | encoder.measured).items():
        declared.require_declared(numbers[:, None], [name])
    gaps = {treatment: np.isnan(flags)} | encoder.missing()
    grid = spread(flags)
    panel = Panel(
        units=pd.Index(labels, name=unit, tupleize_cols=False),
        periods=periods,
        outcomes=spread(y),
        covariates=np.zeros((*shape, 0)),
        covariate_names=[],
        starts=np.where((grid == 1).any(axis=1), (grid == 1).argmax(axis=1), shape[1]),
        outcome=outcome,
        treatment=treatment,
        contrast=contrast.removesuffix(" (1 against 0)"),
        notes=tuple(near_duplicates(unit, labels)),
    )

    def refuse(wrong: Any, problem: str) -> None:
        if np.any(wrong):
            at = int(np.argmax(wrong))
            raise InputError(
                f"{problem} for {panel.cell(row[at], column[at])} ({counted(np.sum(wrong), 'row')} "
                "in all)."
            )

    refuse(pd.Series(row * shape[1] + column).duplicated().to_numpy(), "There is more than one row")
    for name, is_empty in gaps.items():
        refuse(is_empty & ~np.isnan(y), f"Column {name!r} is empty")
    refuse(
        (flags != 0) & (flags != 1) & ~np.isnan(flags),
        f"Column {treatment!r} must be 0 or 1, and is not",
    )
    refuse(
        (flags == 0) & (column > panel.starts[row]),
        "Treatment must stay on once it starts, but is off again",
    )
    if not request.names:
        return panel
    present = np.flatnonzero(~np.isnan(y))
    encoded = encoder.encode(present)
    if encoded.groupings:
        raise InputError(
            "A panel's covariates may have at most 50 levels; unit and period effects are always "
            "included."
        )
    width = encoded.dense.shape[1]
    if width > (room := max(len(present) - sum(shape) - 1, 0)):
        raise InputError(
            f"{counted(len(present), 'row')} are too few for {counted(width, 'covariate column')}: "
            f"the unit and period effects leave room for {room:,}. Use fewer."
        )
    values = np.full((len(frame), encoded.dense.shape[1]), np.nan)
    values[present] = encoded.dense
    return replace(panel, covariates=spread(values), covariate_names=encoded.column_names)
