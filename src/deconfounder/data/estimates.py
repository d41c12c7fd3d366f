"""Published estimates and their errors, for users who have no rows."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data.columns import numbers
from deconfounder.data.names import Name
from deconfounder.data.tables import open_table
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats
from deconfounder.wording import listed


def is_table(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or hasattr(data, "columns")


def labelled_table(data: Any, fields: list[Name]) -> pd.DataFrame:
    """These fields, or all if there are none. The rows are named by the index, or else by the
    first column of text."""
    source = open_table(data, fields)
    wanted = [name for name in source.columns if name in fields or not fields]
    frame = source.read(wanted or source.columns[:1])
    # Row numbers are no names, even after rows were filtered or sorted.
    if frame.index.name is None and frame.index.dtype.kind in "iu":
        for at, name in enumerate(source.columns):
            column = None if name in fields else source.reader([at], []).iloc[:, 0]
            if column is not None and column.dtype.kind in "OUT" and column.notna().any():
                return frame.drop(columns=[name], errors="ignore").set_axis(
                    pd.Index(column, name=name)
                )
    return frame


def _require_labels(labels: pd.Index, expected: pd.Index, what: str) -> None:
    if len(repeated := labels[labels.duplicated()]):
        raise InputError(f"In {what}, the label {repeated[0]!r} is repeated.")
    if len(unmatched := labels.symmetric_difference(expected, sort=False)):
        raise InputError(f"The estimates and {what} do not share the labels {listed(unmatched)}.")


def read_estimates(estimate: Any, **others: Any) -> pd.DataFrame:
    """A row for each estimate. The other fields are numbers, labelled, or columns of its table."""
    if is_table(estimate):
        frame = labelled_table(estimate, ["estimate", *others])
    elif estimate is None or np.ndim(estimate) > 1 or not np.size(estimate):
        raise InputError("`estimate` must be a number, a list or Series of numbers, or a table.")
    else:
        values = (
            pd.Series([estimate], ["estimate"])
            if isinstance(estimate, Real)
            else pd.Series(estimate)
        )
        frame = values.to_frame("estimate")
    _require_labels(frame.index, frame.index, "the estimates")
    for name, given in others.items():
        if isinstance(given, pd.Series | Mapping):
            given = pd.Series(given)
            _require_labels(given.index, frame.index, f"`{name}`")
        elif np.ndim(given) and np.shape(given) != (len(frame),):
            raise InputError(f"`{name}` has {len(given):,} values for {len(frame):,} estimates.")
        if given is not None:
            frame[name] = given
    fields = ["estimate", *others]
    if absent := [name for name in fields if name not in frame]:
        raise InputError(f"Give {listed(absent)}, as an argument or as a column of the table.")
    values = pd.DataFrame(numbers(frame[fields], fields, allow_empty=True), frame.index, fields)
    require_rows(values, "estimate", values["estimate"].notna(), "a number")
    return values


def require_rows(frame: pd.DataFrame, field: Name, is_valid: pd.Series, need: str) -> None:
    if not is_valid.all():
        at = int(np.argmin(is_valid))
        raise InputError(
            f"In row {listed([frame.index[at]])}, `{field}` is {frame[field].iloc[at]:g}; it must "
            f"be {need}."
        )


def read_covariance(covariance: Any, labels: pd.Index) -> Floats:
    """In the order of ``labels``."""
    if not is_table(covariance):
        raise InputError("`covariance` must be a table that is labelled like the estimates.")
    frame = labelled_table(covariance, [])
    _require_labels(frame.index, labels, "the rows of `covariance`")
    _require_labels(
        pd.Index(open_table(covariance).columns[-frame.shape[1] :]),
        labels,
        "the columns of `covariance`",
    )
    matrix = numbers(frame.loc[labels], list(labels))
    if np.isnan(matrix).any():
        raise InputError(f"`covariance` has {np.isnan(matrix).sum():,} missing entries.")
    if not (variances := np.diag(matrix)).min() > 0:
        raise InputError(
            f"`covariance` gives {labels[np.argmin(variances)]!r} a variance that is not positive."
        )
    correlation = matrix / np.sqrt(np.outer(variances, variances))
    # Published matrices are rounded, so only a clear defect is refused.
    if (gaps := np.abs(correlation - correlation.T)).max() > 1e-4:
        pair = labels[list(np.unravel_index(gaps.argmax(), gaps.shape))]
        raise InputError(
            f"`covariance` is not symmetric: its two entries for {listed(pair)} differ."
        )
    if (least := np.linalg.eigvalsh(correlation)[0]) < -1e-4:
        raise InputError(
            f"`covariance` has a negative eigenvalue ({least:.3g} as a correlation matrix), so it "
            "is no covariance."
        )
    return (matrix + matrix.T) / 2
