"""The rows of a table analysis: its variables, covariates, weights and clusters."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data import covariates as covariate_terms
from deconfounder.data.covariates import Covariates
from deconfounder.data.interactions import require_no_products
from deconfounder.data.labels import near_duplicates
from deconfounder.data.missing import Missing
from deconfounder.data.names import Name, as_names, assign_roles, expand, given_by_name
from deconfounder.data.parts import NO_WEIGHT, PartEncoder
from deconfounder.data.streaming import Stream, is_streamed
from deconfounder.data.summaries import require_rows_of_units
from deconfounder.data.tables import open_table
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints, renumbered, zero_filled
from deconfounder.numerics.column_summaries import mean_and_variance
from deconfounder.numerics.components import effective_count
from deconfounder.numerics.projection import Projection
from deconfounder.numerics.regression import Slopes
from deconfounder.wording import counted, listed, named


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    names: dict[str, list[Name]]  # the columns of each role
    values: dict[str, Floats]  # (rows, columns) for each role
    covariates: Covariates
    weights: Floats | None
    clusters: Ints | None
    labels: pd.Index  # of the rows that are used
    contrast: str  # what a unit of the treatment is, if there is one
    notes: list[str]
    is_file: bool = False
    # For a table too large to hold. The rows are then a sample with its cross-products.
    stream: Stream | None = None
    # For a role that may have constant or empty columns: all that were asked for, in their order.
    asked: dict[str, list[Name]] = field(default_factory=dict)

    @property
    def is_sample(self) -> bool:
        """Whether the rows only stand for a larger table, so that none is a row of the user's."""
        return self.stream is not None

    @property
    def n_represented(self) -> int:
        return self.stream.moments.count if self.stream else self.n_rows

    @property
    def copies(self) -> float:
        """How many independent rows of a streamed table each row here is worth.

        A sample shows too little of each cluster to say what the other rows add.
        """
        return self.n_represented / self.n_rows if self.clusters is None else 1.0

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    @property
    def n_clusters(self) -> int:
        """Zero if there are none."""
        if self.clusters is None:
            return 0
        return self.stream.n_clusters if self.stream else int(self.clusters.max()) + 1

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would give a mean as well."""
        if self.stream:
            return self.stream.effective_rows
        return self.n_rows / (1 if self.weights is None else float(np.mean(self.weights**2)))

    @property
    def prevalence(self) -> float | None:
        """The treated share, if the treatment has two values."""
        if self.stream:
            return self.stream.prevalence
        treatment = self.values["treatment"][:, 0]
        treated = treatment == treatment.max()
        if not np.all(treated | (treatment == treatment.min())):
            return None
        return float(np.average(treated, weights=self.weights))

    def slopes(self, regressors: Sequence[Name], outcomes: Sequence[Name], held: Slopes) -> Slopes:
        """Over every row of the table, given those of the rows that are held."""
        return self.stream.slopes(regressors, outcomes) if self.stream else held

    def residual_count(self, residuals: Floats, df: float) -> float:
        """How many independent normal rows would show the residuals' correlation as well."""
        if self.stream and not (self.weights is None and self.clusters is None):
            return self.stream.effective_count(residuals, df + self.n_represented - self.n_rows)
        return self.copies * effective_count(zero_filled(residuals), df, self.clusters)

    @property
    def condensed_residuals(self) -> tuple[Floats, Floats] | None:
        """For outcomes with gaps, which a sample cannot stand for: a few rows and their repeats."""
        return self.stream.residuals if self.stream and self.stream.has_gaps else None

    def spread(self, role: str) -> Floats:
        """The standard deviation of each column, in the rows that have it and without weights."""
        if self.stream:
            return self.stream.spread[self.stream.positions(self.names[role])]
        counts = self.n_rows - np.isnan(self.values[role]).sum(axis=0)
        return np.sqrt(mean_and_variance(self.values[role])[1] * counts / (counts - 1))

    def row_names(self, positions: Ints) -> str:
        """A frame's rows by their labels, and a file's by their numbers."""
        noun = "rows" if len(positions) > 1 else "row"
        if self.is_sample or self.is_file:
            numbers = positions if self.is_sample else self.labels[positions]
            return f"data {noun} {named(1 + numbers)}"
        return f"{noun} {listed(self.labels[positions])}"

    @cached_property
    def projection(self) -> Projection:
        return Projection(self.covariates.dense, self.covariates.groupings, self.weights)

    def design_of(self, rows: Bools, factors: Floats | None = None) -> "Study":
        """As ``take``, without the roles' values, which may be many."""
        weights = factors
        if self.weights is not None:
            weights = self.weights[rows] * (1 if factors is None else factors)
        return replace(
            self,
            values={},
            covariates=self.covariates.take(rows),
            weights=None if weights is None else weights / weights.mean(),
            clusters=None if self.clusters is None else renumbered(self.clusters[rows]),
            labels=self.labels[rows],
        )

    def take(self, rows: Bools, factors: Floats | None = None) -> "Study":
        """The study of some rows, with their weights multiplied by ``factors``."""
        values = {role: block[rows] for role, block in self.values.items()}
        for role, block in values.items():
            columns.require_variation(block, self.names[role])
        design = self.design_of(rows, factors)
        if design.n_clusters == 1:
            raise InputError("The rows with an outcome are in one cluster; errors need several.")
        return replace(design, values=values)

    def describe(self) -> list[str]:
        """The rows and covariates that were used, and everything that was left out."""
        covariates = self.covariates
        titles = []
        for term, (dense, absorbed) in covariates.terms.items():
            levels = covariates.groupings[absorbed[0]].max() if len(absorbed) else len(dense)
            is_categorical = len(absorbed) or (
                len(dense) and covariates.column_names[dense[0]].startswith(f"{term}[")
            )
            titles.append(
                f"{term} ({levels + 1:,} categories)"
                if is_categorical and "(" not in str(term)
                else term
            )
        adjusted = f"adjusted for {named(titles, 12)}" if titles else "no covariates"
        sentences = [f"{counted(self.n_represented, 'row')}, {adjusted}.", *self.notes]
        if self.weights is not None:
            sentences.append(
                f"The weights leave {counted(round(self.effective_rows), 'effective row')}."
            )
        dropped = ~covariates.is_indicator
        dropped[self.projection.kept] = False
        redundant = [covariates.column_names[at] for at in np.flatnonzero(dropped)]
        redundant += [
            str(term)
            for term, (dense, absorbed) in covariates.terms.items()
            if not len(absorbed)
            and covariates.is_indicator[dense].all()
            and not np.isin(dense, self.projection.kept).any()
        ]
        if redundant:
            sentences.append(
                f"Dropped as constant or as a combination of other covariates: {named(redundant)}."
            )
        return sentences


def read_study(
    data: Any,
    roles: Mapping[str, object],
    *,
    covariates: object = (),
    weights: Any = None,
    cluster: Any = None,
    treated: object = None,
    missing: object = None,
    may_be_missing: Collection[str] = (),
    may_be_constant: Collection[str] = (),
    may_be_absent: Collection[str] = (),
    stream_seed: int | None = None,
) -> Study:
    """Read the columns of each role. Roles with singular names take one column.

    A row is left out if it lacks a value, unless that role ``may_be_missing`` some of its columns
    or ``may_be_absent`` altogether. An analysis that needs only cross-products gives a
    ``stream_seed``, and a large table is then read in parts.
    """
    wanted = {role: as_names(given) for role, given in roles.items()}
    extras = given_by_name(weights, cluster)
    hints = [n for names in wanted.values() for n in names] + as_names(covariates) + extras
    source = open_table(data, hints)
    request = covariate_terms.request(covariates, source.columns)
    names = assign_roles({**wanted, "covariate": request.names}, source.columns, extras)
    covariate_names = names.pop("covariate")
    request.plain = [n for n in expand(request.plain, source.columns) if n in covariate_names]
    assign_roles({"weights or cluster": extras}, source.columns)
    for role, chosen in names.items():
        if not chosen or (len(chosen) > 1 and not role.endswith("s")):
            amount = "at least one column" if role.endswith("s") else "one column"
            raise InputError(f"`{role}` must name {amount}, not {len(chosen)}.")
    used = [name for chosen in names.values() for name in chosen] + covariate_names
    is_label = isinstance(cluster, Hashable) and cluster is not None and cluster not in used
    ids, declared = [cluster] if is_label else [], Missing.of(missing, source.columns)
    source = declared.applied(source, ids)
    by_name = all(isinstance(extra, Hashable) for extra in (weights, cluster))
    if stream_seed is not None and by_name and is_streamed(source, len(used + extras)):
        roles_first = sorted(names, key=lambda role: role != "treatment")
        encoder = PartEncoder(
            variables=[name for role in roles_first for name in names[role]],
            any_outcome=next((_any_of(role, names) for role in may_be_missing), None),
            request=request,
            weights=weights,
            cluster=cluster,
        )
        stream = Stream(
            source, encoder, treated if "treatment" in names else NotImplemented, stream_seed
        )
        stream.require_declared(declared)
        if "treatment" in names:
            stream.require_no_products()
        # A sample cannot stand for rows without any outcome, or for an outcome that few rows have.
        # Such a table is held after all.
        absent = (stream.gaps[name] for role in may_be_absent for name in names.get(role, ()))
        if not any(absent) and stream.shows_every_outcome:
            return _varying(_of_stream(stream, names), may_be_constant)
    frame = source.read(used + extras, ids)
    require_rows_of_units(source, frame)

    values, contrast = {}, ""
    for role, chosen in names.items():
        if role == "treatment":
            treatment, contrast = columns.treatment_values(frame[chosen[0]], treated)
            values[role] = treatment[:, None]
        else:
            may_be_empty = role in may_be_missing and role in may_be_constant and len(chosen) > 1
            values[role] = columns.numbers(frame, chosen, allow_empty=may_be_empty)
    terms = covariate_terms.Encoder(frame, request)
    gaps = {
        name: column
        for role in names
        if role not in may_be_missing and role not in may_be_absent
        for name, column in zip(names[role], np.isnan(values[role]).T, strict=True)
    } | terms.missing()
    row_weights = (
        None if weights is None else columns.weights(values_per_row(weights, frame, "weights"))
    )
    if row_weights is not None:
        gaps[NO_WEIGHT] = ~(row_weights > 0)
    for role in may_be_missing:
        gaps[_any_of(role, names)] = np.isnan(values[role]).all(axis=1)
    rows, notes = _complete_rows(gaps, len(frame))
    if len(rows) < len(frame):
        values = {role: block[rows] for role, block in values.items()}
    for role, block in values.items():
        declared.require_declared(block, names[role])
    for name, column in terms.measured.items():
        declared.require_declared(column[rows, None], [name])
    if row_weights is not None and isinstance(weights, Hashable):
        declared.require_declared(row_weights[rows, None], [weights])
    clusters, on_clusters = (
        (None, [])
        if cluster is None
        else _clusters(values_per_row(cluster, frame, "cluster"), rows)
    )
    study = Study(
        names=names,
        values=values,
        covariates=terms.encode(rows),
        weights=None if row_weights is None else row_weights[rows] / row_weights[rows].mean(),
        clusters=clusters,
        labels=frame.index[rows],
        contrast=contrast,
        notes=list(dict.fromkeys(notes + terms.notes + on_clusters)),
        is_file=source.is_file,
    )
    if "treatment" in names:
        own = study.covariates
        require_no_products(
            values["treatment"][:, 0], own.dense, names["treatment"][0], own.column_names
        )
    return _varying(study, may_be_constant)


def _any_of(role: str, names: Mapping[str, list[Name]]) -> Name:
    return f"any of the {role}" if role.endswith("s") else names[role][0]


def _varying(study: Study, may_be_constant: Collection[str]) -> Study:
    """Without the constant or empty columns of those roles. Any others are refused."""
    names, values, notes = dict(study.names), dict(study.values), list(study.notes)
    for role in may_be_constant:
        if 0 < (varies := columns.varies(values[role])).sum() < len(varies):
            idle = named(compress(names[role], ~varies))
            notes.append(f"Set aside as constant or empty ({(~varies).sum():,}): {idle}.")
            names[role], values[role] = list(compress(names[role], varies)), values[role][:, varies]
    for role, block in values.items():
        columns.require_variation(block, names[role])
    asked = {role: study.names[role] for role in may_be_constant}
    return replace(study, names=names, values=values, notes=notes, asked=asked)


def _of_stream(stream: Stream, names: dict[str, list[Name]]) -> Study:
    variables, weights = stream.encoder.variables, stream.weights
    notes = _left_out(stream.gaps, stream.moments.count, stream.n_read) + stream.notes
    values = {role: stream.rows[:, stream.positions(own)] for role, own in names.items()}
    if stream.clusters is not None and not np.ptp(stream.clusters):
        raise InputError(
            f"The cluster {stream.encoder.cluster!r} has one value; errors need several."
        )
    notes.append(
        f"The table was read in parts. Estimates and their errors use every row; the checks use "
        f"{len(stream.rows):,} of them."
    )
    return Study(
        names=names,
        values=values,
        covariates=replace(stream.covariates, dense=stream.rows[:, len(variables) :]),
        weights=None if weights is None else weights / weights.mean(),
        clusters=None if stream.clusters is None else renumbered(stream.clusters),
        labels=pd.RangeIndex(len(stream.rows)),
        contrast=stream.contrast or columns.dose_contrast(variables[0], np.array(stream.distinct)),
        notes=notes,
        stream=stream,
    )


def _left_out(lacking: Mapping[Name, int], n_complete: int, n_rows: int) -> list[str]:
    counts = named([f"{name} ({count:,})" for name, count in lacking.items() if count], 20)
    if not n_complete:
        raise InputError(f"None of the {n_rows:,} rows is complete. Rows lack {counts}.")
    sentence = f"{n_rows - n_complete:,} of {n_rows:,} rows were left out for lack of {counts}."
    return [sentence] * (n_complete < n_rows)


def _complete_rows(gaps: dict[Name, Bools], n_rows: int) -> tuple[Ints, list[str]]:
    gaps = {name: missing for name, missing in gaps.items() if missing.any()}
    rows = np.flatnonzero(~np.any([np.zeros(n_rows, bool), *gaps.values()], axis=0))
    return rows, _left_out({name: gap.sum() for name, gap in gaps.items()}, len(rows), n_rows)


def values_per_row(given: Any, frame: pd.DataFrame, argument: str) -> pd.Series:
    """A column's name, a Series that is matched by label, or one value a row."""
    if isinstance(given, Hashable):
        return frame[given]
    if not isinstance(given, pd.Series):
        values = np.asarray(given)
        if values.shape != (len(frame),):
            raise InputError(f"`{argument}` has shape {values.shape}, for {len(frame):,} rows.")
        return pd.Series(values, name=argument)
    given = given.rename(argument if given.name is None else given.name)
    if given.index.equals(frame.index):
        return given
    if not given.index.is_unique or not frame.index.is_unique:
        raise InputError(
            f"`{argument}` cannot be matched to the rows by label: the two indexes differ, and "
            "labels repeat. Make it a column of the data."
        )
    if len(absent := frame.index.difference(given.index, sort=False)):
        raise InputError(f"`{argument}` has no value for the row labels {listed(absent)}.")
    return given.reindex(frame.index)


def _clusters(column: pd.Series, rows: Ints) -> tuple[Ints, list[str]]:
    found, levels = columns.codes(column)
    found = found[rows]
    columns.require_labelled(found, column.name)
    if found.min() == found.max():
        raise InputError(f"The cluster column {column.name!r} has one label; errors need several.")
    return renumbered(found), near_duplicates(column.name, levels)
