"""Estimates and their errors on an additive scale, and which of them are negative controls."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from deconfounder.data.columns import LARGEST_VALUE, numbers
from deconfounder.data.estimates import labelled_table, require_rows
from deconfounder.data.missing import Missing
from deconfounder.data.names import Name, as_names, assign_roles, expand
from deconfounder.data.tables import open_table
from deconfounder.errors import InputError
from deconfounder.wording import counted, named

LEAST_CONTROLS = 3


def read_with_controls(
    data: Any,
    estimate: Name,
    se: Name,
    interval: object,
    negative_controls: object,
    truth: Name,
    label: Name,
    ratios: bool,
    missing: object,
) -> tuple[pd.DataFrame, list[str]]:
    """The columns ``estimate``, ``se`` and ``control``, and notes on the rows left out."""
    ends, wanted = as_names(interval), as_names(negative_controls)
    if ends and (se is not None or len(ends) != 2):
        raise InputError("Give `se`, or else as `interval` two columns: the lower and upper ends.")
    if bool(wanted) == (truth is not None):
        raise InputError(
            "Say which rows are negative controls, in one way: their labels as "
            "`negative_controls`, or a column that marks them as `truth`."
        )
    errors = ends or ["se" if se is None else se]
    roles = {
        "estimate": [estimate],
        "error": errors,
        "truth": as_names(truth),
        "label": as_names(label),
    }
    source = open_table(data, [name for names in roles.values() for name in names])
    names = assign_roles(roles, source.columns)
    if several := [role for role in roles if len(names[role]) != len(roles[role])]:
        raise InputError(f"The `{several[0]}` must be named exactly, and only once.")
    fields = [*names["estimate"], *names["error"], *names["truth"]]
    declared = Missing.of(missing, source.columns)
    source = declared.applied(source, set(source.columns).difference(fields))
    if label is None:
        frame = labelled_table(source, fields)
    else:
        frame = source.read([*names["label"], *fields], names["label"]).set_index(names["label"])
    values = pd.DataFrame(numbers(frame, fields), frame.index, fields)
    declared.require_declared(values.to_numpy(), fields)

    if wanted:
        if source.is_file and label is None and isinstance(frame.index, pd.RangeIndex):
            raise InputError("No column of text names the rows. Give the one that does as `label`.")
        text = pd.Index(list(map(str, frame.index)))
        control = text.isin(expand(map(str, wanted), list(text.unique()), "row"))
    else:
        control = _marked(frame[fields[-1]], values.pop(fields[-1]), ratios)
    is_complete = values.notna().all(axis=1).to_numpy()
    notes = []
    if not is_complete.all():
        notes.append(
            f"{(~is_complete).sum():,} of {len(values):,} rows were left out for lack of an "
            f"estimate or its error: {named(values.index[~is_complete])}."
        )
    values, control = values[is_complete], control[is_complete]
    if control.sum() < LEAST_CONTROLS:
        raise InputError(
            f"There are {counted(control.sum(), 'negative control')} with an estimate and its "
            f"error. A null needs {LEAST_CONTROLS} at least, and is sharp with some tens."
        )
    return _additive(values, ratios).assign(control=control), notes


def _marked(column: pd.Series, truth: pd.Series, ratios: bool) -> np.ndarray:
    # A flag has the opposite sense as often as not, and a mistake would swap the two groups.
    is_flag = truth.isin([0, 1]).all() and "tru" not in str(column.name).lower()
    if is_flag or str(column.dropna().iloc[0]).lower() in ("true", "false", "yes", "no"):
        raise InputError(
            f"`truth` holds true effects, but {column.name!r} looks like a flag. Give the labels "
            "of the controls as `negative_controls`."
        )
    if ratios and (truth <= 0).any():
        raise InputError(
            f"With `ratios`, {column.name!r} must be 1 for a negative control, but it is zero or "
            f"less in {counted((truth <= 0).sum(), 'row')}."
        )
    return (truth == float(ratios)).to_numpy()


def _additive(values: pd.DataFrame, ratios: bool) -> pd.DataFrame:
    estimate, *errors = values.columns
    is_interval = len(errors) == 2
    if is_interval:
        low, high = errors
        require_rows(values, high, values[high] > values[low], f"above `{low}`")
        is_inside = values[estimate].between(values[low], values[high])
        require_rows(values, estimate, is_inside, "inside its interval")
    else:
        require_rows(values, errors[0], values[errors[0]] > 1 / LARGEST_VALUE, "above zero")
    if ratios:
        for name in values.columns[: 3 if is_interval else 1]:
            require_rows(values, name, values[name] > 0, "above zero, as a ratio")
            values = values.copy()
            values[name] = np.log(values[name])
    if not is_interval:
        return values.set_axis(["estimate", "se"], axis=1)
    width = values[high] - values[low]
    if (
        not ratios
        and (values[low] > 0).all()
        and ((values[high] - values[estimate]) / width).median() > 0.52
    ):
        raise InputError(
            f"The {len(values):,} intervals are all above zero and reach further up than down, as "
            "those of ratios do. Say so with `ratios`, or give standard errors."
        )
    return pd.DataFrame({"estimate": values[estimate], "se": width / (2 * ndtri(0.975))})
