"""The study, from causes in any of their forms."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import scipy.sparse

from deconfounder.causes.selection import OUTCOME_ROLES
from deconfounder.data.cause_matrix import is_matrix, read_pairs, read_sparse_study, with_matrix
from deconfounder.data.matrices import MOST_CELLS
from deconfounder.data.names import Name, as_names, expand
from deconfounder.data.study import Study, read_study
from deconfounder.errors import InputError
from deconfounder.graph.consult import Plan, consult
from deconfounder.wording import listed, named


def read_causes(
    data: Any,
    causes: Any,
    roles: dict[str, list[Name]],
    null_causes: list[Name],
    proxy_causes: list[Name],
    *,
    pairs: Any,
    unit: Name,
    cause_names: object,
    merge_identical: bool,
    graph: Any,
    covariates: Any,
    may_stay_sparse: bool,
    **options: Any,
) -> tuple[Study, Plan]:
    hints = [name for name in roles["outcome"] if isinstance(name, Hashable)]
    notes: list[str] = []
    if pairs is not None:
        data, causes, cause_names, notes = read_pairs(data, hints, pairs, unit, causes)
    elif unit is not None:
        raise InputError("`unit` matches the rows to `pairs`, which was not given.")
    if scipy.sparse.issparse(causes) and may_stay_sparse and graph is None:
        n_rows, size = causes.shape
        # Otherwise least squares exists and fits in memory, and it fills the matrix in.
        if size > n_rows - 3 >= 10 or n_rows * size > MOST_CELLS:
            study = read_sparse_study(
                data,
                causes,
                cause_names,
                roles["outcome"],
                covariates=covariates,
                **options | {"stream_seed": None},
            )
            plan = consult(None, "many_causes", data, {}, covariates, null_causes)
            return _finished(study, plan, notes, merge_identical)
    if is_matrix(causes):
        data, causes = with_matrix(data, hints, causes, cause_names)
    roles = {"causes": as_names(causes) + null_causes + proxy_causes} | {
        role: names for role, names in roles.items() if names
    }
    asked = {"causes": roles["causes"], "outcome": roles["outcome"]}
    per_row = options["weights"], options["cluster"]
    plan = consult(graph, "many_causes", data, asked, covariates, null_causes, per_row=per_row)
    study = read_study(
        plan.data, roles, covariates=plan.covariates, may_be_absent=OUTCOME_ROLES, **options
    )
    return _finished(study, plan, notes, merge_identical)


def _finished(
    study: Study, plan: Plan, notes: list[str], merge_identical: bool
) -> tuple[Study, Plan]:
    study = replace(study, notes=[*study.notes, *notes])
    return _merged(study, plan) if merge_identical else (study, plan)


def identical_groups(values: Any) -> list[list[int]]:
    """The positions of the columns, gathered into groups that are equal in every row."""
    groups: dict[bytes, list[int]] = {}
    packed = scipy.sparse.csc_array(values)
    for at, span in enumerate(map(slice, packed.indptr[:-1], packed.indptr[1:])):
        key = packed.indices[span].tobytes() + packed.data[span].tobytes()
        groups.setdefault(key, []).append(at)
    return list(groups.values())


def _merged(study: Study, plan: Plan) -> tuple[Study, Plan]:
    values, names = study.values["causes"], study.names["causes"]
    groups = identical_groups(values)
    titles = [
        " & ".join(str(names[at]) for at in group) if group[1:] else names[group[0]]
        for group in groups
    ]
    asked, nulls = set(expand(plan.nulls, names, "cause")), []
    for title, group in zip(titles, groups, strict=True):
        members = [names[at] for at in group]
        if asked.issuperset(members):
            nulls.append(title)
        elif asked.intersection(members):
            raise InputError(
                f"The null {listed(n for n in members if n in asked)} is identical to "
                f"{listed(n for n in members if n not in asked)}, so `merge_identical` leaves only "
                "their joint effect. Make all of them nulls, or leave the null out of the analysis."
            )
    joined = [title for title, group in zip(titles, groups, strict=True) if group[1:]]
    notes = (
        [f"Identical causes were merged, and each row shows their joint effect: {named(joined)}."]
        if joined
        else []
    )
    return replace(
        study,
        names=study.names | {"causes": titles},
        values=study.values | {"causes": values[:, [group[0] for group in groups]]},
        notes=[*study.notes, *notes],
    ), replace(plan, nulls=nulls)
