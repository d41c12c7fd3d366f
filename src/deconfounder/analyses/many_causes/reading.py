"""The study, from causes in any of their forms."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from deconfounder.analyses.many_causes.selection import OUTCOME_ROLES
from deconfounder.analyses.shared.graphs import Plan, consult
from deconfounder.data.cause_matrix import is_matrix, with_matrix, with_pairs
from deconfounder.data.names import Name, as_names, expand
from deconfounder.data.study import Study, read_study
from deconfounder.errors import InputError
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
    **options: Any,
) -> tuple[Study, Plan]:
    hints = [name for name in roles["outcome"] if isinstance(name, Hashable)]
    notes: list[str] = []
    if pairs is not None:
        data, causes, notes = with_pairs(data, hints, pairs, unit, causes)
    elif unit is not None:
        raise InputError("`unit` matches the rows to `pairs`, which was not given.")
    elif is_matrix(causes):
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
    study = replace(study, notes=[*study.notes, *notes])
    return _merged(study, plan) if merge_identical else (study, plan)


def _merged(study: Study, plan: Plan) -> tuple[Study, Plan]:
    values, names = study.values["causes"], study.names["causes"]
    groups: dict[bytes, list[int]] = {}
    for at, column in enumerate(values.T):
        groups.setdefault((column + 0.0).tobytes(), []).append(at)
    titles = [
        " & ".join(str(names[at]) for at in group) if group[1:] else names[group[0]]
        for group in groups.values()
    ]
    asked, nulls = set(expand(plan.nulls, names, "cause")), []
    for title, group in zip(titles, groups.values(), strict=True):
        members = [names[at] for at in group]
        if asked.issuperset(members):
            nulls.append(title)
        elif asked.intersection(members):
            raise InputError(
                f"The null {listed(n for n in members if n in asked)} is identical to "
                f"{listed(n for n in members if n not in asked)}, so `merge_identical` leaves only "
                "their joint effect. Make all of them nulls, or leave the null out of the analysis."
            )
    joined = [title for title, group in zip(titles, groups.values(), strict=True) if group[1:]]
    notes = (
        [f"Identical causes were merged, and each row shows their joint effect: {named(joined)}."]
        if joined
        else []
    )
    return replace(
        study,
        names=study.names | {"causes": titles},
        values=study.values | {"causes": values[:, [group[0] for group in groups.values()]]},
        notes=[*study.notes, *notes],
    ), replace(plan, nulls=nulls)
