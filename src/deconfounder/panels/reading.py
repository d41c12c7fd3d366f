"""A long table of units and periods, as arrays of units by periods."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data import covariates as covariate_terms
from deconfounder.data.labels import near_duplicates
from deconfounder.data.matrices import MOST_CELLS
from deconfounder.data.missing import Missing
from deconfounder.data.names import Name, as_names, assign_roles, expand, given_by_name
from deconfounder.data.study import values_per_row
from deconfounder.data.summaries import require_rows_of_units
from deconfounder.data.tables import open_table
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.panels.periods import ordered_periods, sorted_codes
from deconfounder.wording import counted, listed

MOST_PERIODS = 5000


@dataclass(frozen=True, kw_only=True, eq=False)
class Panel:
    units: pd.Index
    periods: pd.Index
    outcomes: Floats  # (units, periods), NaN in gaps
    on: Bools  # where the treatment is on. In a gap it stays as it last was
    weights: Floats | None  # (units, periods)
    clusters: Ints | None  # of each unit
    covariates: Floats  # (columns, units, periods), zero in gaps
    covariate_names: list[str]
    outcome: Name
    treatment: Name
    contrast: str  # the treatment's name, with its levels if they are labels
    notes: tuple[str, ...]

    def cell(self, unit: int, period: int) -> str:
        return f"{listed([self.units[unit]])} in {period_text(self.periods)[period]}"


def period_text(periods: pd.Index) -> list[str]:
    is_dates = isinstance(periods, pd.DatetimeIndex) and (periods == periods.normalize()).all()
    return list(periods.strftime("%Y-%m-%d")) if is_dates else [str(period) for period in periods]


class _Grid:
    """The unit and period of each row."""

    def __init__(self, unit: pd.Series, time: pd.Series):
        self.unit, self.units = sorted_codes(unit)
        period, self.periods = ordered_periods(time)
        self.notes = (
            [] if unit.dtype.kind in "iuf" else near_duplicates(unit.name, self.units.tolist())
        )
        self.shape = count, length = len(self.units), len(self.periods)
        if length > MOST_PERIODS or count * length > min(MOST_CELLS, 20 * len(unit) + 1000):
            raise InputError(
                f"{count:,} units and {length:,} periods are too many for {len(unit):,} rows: a "
                f"panel may have {MOST_PERIODS:,} periods, and must be at least a twentieth full. "
                "Round the times to common periods."
            )
        self.cells = self.unit * length + period
        if np.bincount(self.cells).max() > 1:
            self.refuse(pd.Series(self.cells).duplicated().to_numpy(), "There is more than one row")

    def spread(self, values: Any, empty: Any) -> Any:
        grid = np.full(self.shape, empty)
        grid.ravel()[self.cells] = values
        return grid

    def first_of(self, rows: Bools) -> str:
        unit, period = divmod(int(self.cells[np.argmax(rows)]), self.shape[1])
        return f"{listed([self.units[unit]])} in {period_text(self.periods)[period]}"

    def refuse(self, wrong: Bools, problem: str, fix: str = "") -> None:
        if count := np.count_nonzero(wrong):
            where = f"{self.first_of(wrong)} ({counted(count, 'row')} in all)"
            raise InputError(f"{problem} for {where}. {fix}".strip())


def _status(grid: _Grid, flags: Floats, name: Name) -> Bools:
    is_on, is_known = flags == 1, ~np.isnan(flags)
    grid.refuse(is_known & ~is_on & (flags != 0), f"Column {name!r} must be 0 or 1, and is not")
    on, known = grid.spread(is_on, False), grid.spread(is_known, False)
    if known.all():
        return on
    latest = np.maximum.accumulate(known * np.arange(grid.shape[1]), axis=1)
    return np.take_along_axis(on, latest, axis=1)


def _unit_clusters(grid: _Grid, column: pd.Series, present: Bools) -> tuple[Ints, list[str]]:
    found, levels = columns.codes(column)
    columns.require_labelled(found[present], column.name)
    clusters = np.zeros(grid.shape[0], int)
    clusters[grid.unit[present][::-1]] = found[present][::-1]
    grid.refuse(
        present & (found != clusters[grid.unit]),
        f"The cluster column {column.name!r} changes",
        "Each unit must lie within one cluster.",
    )
    return clusters, near_duplicates(column.name, levels)


def _covariates(
    grid: _Grid, encoder: covariate_terms.Encoder, present: Bools
) -> tuple[Floats, list[str]]:
    if not encoder.wanted.names:
        return np.zeros((0, *grid.shape)), []
    encoded = encoder.encode(rows := np.flatnonzero(present))
    if encoded.groupings:
        raise InputError(
            "A panel's covariates may have at most 50 levels; unit and period effects are always "
            "included."
        )
    width = encoded.dense.shape[1]
    if width > (room := max(len(rows) - sum(grid.shape) - 1, 0)):
        raise InputError(
            f"{counted(len(rows), 'row')} are too few for {counted(width, 'covariate column')}: "
            f"the unit and period effects leave room for {room:,}. Use fewer."
        )
    values = np.zeros((width, grid.shape[0] * grid.shape[1]))
    values[:, grid.cells[rows]] = encoded.dense.T
    return values.reshape(width, *grid.shape), encoded.column_names


def read_panel(
    data: Any,
    roles: dict[str, Name],
    covariates: object,
    weights: Any,
    cluster: Any,
    treated: object,
    missing: object,
) -> Panel:
    """``roles`` names the unit, time, outcome and treatment, in that order."""
    extras = given_by_name(weights, cluster)
    source = open_table(data, [*roles.values(), *as_names(covariates), *extras])
    request = covariate_terms.request(covariates, source.columns)
    wanted = {role: [name] for role, name in roles.items()} | {"covariate": request.names}
    names = assign_roles(wanted, source.columns, extras)
    assign_roles({"weights or cluster": extras}, source.columns)
    if several := [role for role in roles if len(names[role]) != 1]:
        raise InputError(f"`{several[0]}` must name one column.")
    unit, time, outcome, treatment = (names[role][0] for role in roles)
    request.plain = [
        name for name in expand(request.plain, source.columns) if name in names["covariate"]
    ]
    used = [unit, time, outcome, treatment, *names["covariate"]]
    ids = [unit, *(name for name in given_by_name(cluster) if name not in used)]
    declared = Missing.of(missing, source.columns)
    source = declared.applied(source, [*ids, time])
    frame = source.read(list(dict.fromkeys(used + extras)), ids)
    require_rows_of_units(source, frame)
    given = {"weights": weights, "cluster": cluster}
    per_row = {
        key: values_per_row(each, frame, key) for key, each in given.items() if each is not None
    }
    if frame[unit].hasnans or frame[time].hasnans:
        is_filled = frame.notna().any(axis=1).to_numpy()
        frame, per_row = frame[is_filled], {key: each[is_filled] for key, each in per_row.items()}
        for name in (unit, time):
            if count := frame[name].isna().sum():
                raise InputError(
                    f"Column {name!r} is empty in {counted(count, 'row')}. Fill them in or leave "
                    "them out."
                )
    grid = _Grid(frame[unit], frame[time])
    y = columns.numbers(frame, [outcome])[:, 0]
    flags, contrast = columns.treatment_values(frame[treatment], treated)
    columns.require_variation(y[:, None], [outcome])
    encoder = covariate_terms.Encoder(frame, request)
    for name, numbers in ({outcome: y, treatment: flags} | encoder.measured).items():
        declared.require_declared(numbers[:, None], [name])
    empty = {treatment: np.isnan(flags)} | encoder.missing()
    lacking = {f"a missing {name!r}": rows for name, rows in empty.items()}
    if weights is not None:
        weights = columns.weights(per_row["weights"])
        lacking["a weight that is zero or missing"] = ~(weights > 0)
    present, notes = ~np.isnan(y), list(grid.notes)
    for reason, rows in lacking.items():
        if count := np.count_nonzero(rows := rows & present):
            notes.append(f"Left out for {reason}: {counted(count, 'row')}.")
            y[rows], present = np.nan, present & ~rows
            if not present.any():
                raise InputError(f"No row is left once those with {reason} are left out.")
    if cluster is not None:
        cluster, spellings = _unit_clusters(grid, per_row["cluster"], present)
        notes += spellings
    values, covariate_names = _covariates(grid, encoder, present)
    return Panel(
        units=grid.units,
        periods=grid.periods,
        outcomes=grid.spread(y, np.nan),
        on=_status(grid, flags, treatment),
        weights=None if weights is None else grid.spread(np.where(present, weights, 0), 0.0),
        clusters=cluster,
        covariates=values,
        covariate_names=covariate_names,
        outcome=outcome,
        treatment=treatment,
        contrast=contrast.removesuffix(" (1 against 0)"),
        notes=tuple(notes),
    )
