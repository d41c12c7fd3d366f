"""Variables that do not come as columns: a matrix, or a long table of (unit, cause) pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from deconfounder.data.columns import codes, require_finite
from deconfounder.data.matrices import read_matrix
from deconfounder.data.missing import Missing
from deconfounder.data.names import Name, as_names, assign_roles
from deconfounder.data.sources import Source
from deconfounder.data.study import Study, read_study
from deconfounder.data.tables import open_table
from deconfounder.errors import InputError
from deconfounder.wording import counted, listed

_STAND_IN = "a cause in the matrix"


def is_matrix(causes: object) -> bool:
    return scipy.sparse.issparse(causes) or (isinstance(causes, np.ndarray) and causes.ndim == 2)


def _with_columns(source: Source, values: Any, names: Sequence[Name]) -> Source:
    own = len(source.columns)

    def reader(positions: list[int], labels: list[int]) -> pd.DataFrame:
        table = source.reader([at for at in positions if at < own], labels)
        if len(table) != values.shape[0]:
            raise InputError(
                f"The matrix has {counted(values.shape[0], 'row')}, and the data {len(table):,}."
            )
        block = values[:, [at - own for at in positions if at >= own]]
        added = pd.DataFrame(
            block.toarray() if scipy.sparse.issparse(block) else block, table.index
        )
        order = np.argsort(np.argsort(np.array(positions) >= own, kind="stable"))
        return pd.concat([table, added], axis=1).iloc[:, order]

    return Source(columns=[*source.columns, *names], reader=reader)


def _column_names(width: int, given: object) -> list[Name]:
    names = as_names(given) or list(range(width))
    if len(names) != width:
        raise InputError(f"There are {len(names):,} names for a matrix of {width:,} columns.")
    return names


def with_matrix(
    data: Any, hints: list[Name], causes: Any, cause_names: object
) -> tuple[Source, list[Name]]:
    """The data with a column for each of the matrix's, whose rows are in the same order."""
    values = read_matrix(causes)[0]
    names = _column_names(values.shape[1], cause_names)
    return _with_columns(open_table(data, hints), values, names), names


def _blank_codes(matrix: Any, names: Sequence[Name], missing: Missing) -> None:
    """In place. Infinities and codes that were not declared are refused."""
    ranges = np.zeros((2, len(names)))
    for at, name in enumerate(names):
        if len(own := matrix.data[matrix.indptr[at] : matrix.indptr[at + 1]]):
            if declared := [code for code in missing.codes(name) if isinstance(code, float)]:
                own[np.isin(own, declared)] = np.nan
            ranges[:, at] = np.fmin.reduce(own, initial=0), np.fmax.reduce(own, initial=0)
    for at in sorted({*missing.suspects(ranges, names), *np.flatnonzero(np.isinf(ranges).any(0))}):
        require_finite(column := matrix[:, [at]].toarray(), [names[at]])
        missing.require_declared(column, [names[at]])


def read_sparse_study(
    data: Any, causes: Any, cause_names: object, outcome: list[Name], **options: Any
) -> Study:
    """A study whose causes stay a sparse matrix. A row that lacks one of them is left out."""
    matrix = scipy.sparse.csc_array(causes, dtype=float, copy=True)
    matrix.sum_duplicates()
    names, source = _column_names(matrix.shape[1], cause_names), open_table(data, outcome)
    assign_roles({"causes": names}, names)
    _blank_codes(matrix, names, Missing.of(options["missing"], [*source.columns, *names]))
    # The matrix's row numbers stand in for it, and come back as those of the rows that are used.
    # Their fraction keeps them from being taken for codes.
    stand_in = np.where(np.isnan(matrix.sum(axis=1)), np.nan, np.arange(matrix.shape[0]) + 0.375)
    both = scipy.sparse.hstack([stand_in[:, None], matrix], format="csc")
    source = _with_columns(source, both, [_STAND_IN, *names])
    study = read_study(source, {"causes": [_STAND_IN], "outcome": outcome}, **options)
    matrix = matrix[study.values["causes"][:, 0].astype(int)]
    matrix.eliminate_zeros()
    return replace(
        study, names=study.names | {"causes": names}, values=study.values | {"causes": matrix}
    )


def read_pairs(
    data: Any, hints: list[Name], pairs: Any, unit: Name, cause: object
) -> tuple[Source, Any, list[Name], list[str]]:
    """The data, a sparse 0/1 matrix of the causes in ``pairs``, their names, and notes."""
    if unit is None or len(as_names(cause)) != 1:
        raise InputError(
            "With `pairs`, give `unit`, the column that both tables share, and as `causes` the "
            "one column that names a cause."
        )
    source, keys = open_table(data, [unit, *hints]), [unit, *as_names(cause)]
    listing = open_table(pairs, keys)
    assign_roles({"unit": [unit]}, source.columns)
    assign_roles({"unit": keys[:1], "cause": keys[1:]}, listing.columns)
    units, long = source.read([unit], [unit]).iloc[:, 0], listing.read(keys, keys)
    for name, column in ((unit, units), *long.items()):
        if blank := column.isna().sum():
            raise InputError(
                f"Column {name!r} is empty in {counted(blank, 'row')}. Fill them in or leave them "
                "out."
            )
    if len(repeated := units[units.duplicated()]):
        raise InputError(
            f"The data have more than one row for {unit!r} {listed(repeated.unique())}."
        )
    # A file's labels are text, and a frame's may be numbers.
    rows = pd.Index(units.convert_dtypes().astype(str)).get_indexer(
        long[unit].convert_dtypes().astype(str)
    )
    if not (known := rows >= 0).any():
        raise InputError(
            f"No {unit!r} in `pairs` is in the data: one has {listed(long[unit].unique(), 3)}, the "
            f"other {listed(units, 3)}."
        )
    columns, names = codes(long[keys[1]][known])
    entries = np.ones(len(columns)), (rows[known], columns)
    values = scipy.sparse.csr_array(entries, shape=(len(units), len(names))).minimum(1)
    notes = [
        f"{counted(count, 'pair')} {what}."
        for count, what in (
            ((~known).sum(), "of units that are not in the data went unused"),
            (known.sum() - values.sum(), "repeated an earlier one"),
        )
        if count
    ]
    return source, values, names, notes
