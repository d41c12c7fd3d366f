"""What each analysis needs of the graph. Each function gives a route or raises its obstacle."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import networkx as nx

from deconfounder.factors.linear.fit import largest_rank
from deconfounder.graph.paths import Conditioned
from deconfounder.graph.question import Obstacle, Question
from deconfounder.wording import counted, listed

Covariates = list[str] | None  # None leaves the choice to the graph

_OVERLAP = "Overlap: each value of the treatment can occur whatever the confounders are."
_COMPLETENESS = (
    "Completeness: each hidden node varies in no more ways than {} can tell apart. A node that "
    "stands for several traits counts as several."
)


@dataclass(frozen=True, kw_only=True)
class Route:
    arguments: dict[str, Any]  # for the analysis
    finding: str
    conditions: tuple[str, ...]  # what the route needs that no graph can show


def _beside(covariates: list[str]) -> str:
    return (
        f", once {listed(covariates)} {'are' if covariates[1:] else 'is'} adjusted for"
        if covariates
        else ""
    )


def _ends(question: Question) -> dict[str, Any]:
    causes, outcomes = question.causes, question.outcomes
    return ({"causes": causes} if causes[1:] else {"treatment": causes[0]}) | (
        {"outcomes": outcomes} if outcomes[1:] else {"outcome": outcomes[0]}
    )


def _require_one(nodes: list[str], kind: str) -> None:
    if len(nodes) > 1:
        raise Obstacle(f"It takes one {kind}, not {len(nodes):,}.")


def _require_apart(
    question: Question, given: Conditioned, columns: list[str], others: Iterable[str], problem: str
) -> None:
    targets = {*columns, *others}
    for column in columns:
        if path := given.path([column], targets):
            raise Obstacle(f"{problem}: {question.text(path)}.", [path[0], path[-1]], path)


def _require_columns(count: int, most: int, factors: Iterable[str], noun: str) -> None:
    if len(factors := list(factors)) > most:
        raise Obstacle(
            f"{counted(count, noun)} can measure {counted(most, 'hidden factor')} at most, and "
            f"the graph has {len(factors):,}: {listed(factors)}.",
            factors,
        )


def adjustment(question: Question, covariates: Covariates) -> Route:
    covariates = question.covariates() if covariates is None else covariates
    question.require_sound(covariates)
    question.require_closed(covariates)
    return Route(
        arguments=_ends(question) | {"covariates": covariates},
        finding=f"Adjusting for {listed(covariates, 12)} closes every path that is not causal."
        if covariates
        else "Every open path is causal, so no covariate is needed.",
        conditions=(_OVERLAP, "The regression has the right form, and covariates have no error."),
    )


def sensitivity(question: Question, covariates: Covariates) -> Route:
    """Hidden confounders are what it bounds. It still must not add bias of its own."""
    try:
        adjustment(question, None)
    except Obstacle:
        covariates = question.covariates() if covariates is None else covariates
        question.require_sound(covariates)
        question.require_only_hidden(covariates)
    else:
        return adjustment(question, covariates)
    return Route(
        arguments=_ends(question) | {"covariates": covariates},
        finding=f"Hidden nodes confound the effect{_beside(covariates)}.",
        conditions=("How strong the hidden confounders are.",),
    )


def many_causes(question: Question, covariates: Covariates) -> Route:
    causes = question.causes
    _require_one(question.outcomes, "outcome")
    covariates = question.covariates(causes, before=True) if covariates is None else covariates
    question.require_sound(covariates, before=True)
    question.refuse_chain(causes, causes, "One cause drives another")
    factors = question.shared(causes, covariates, lambda reach: reach.bit_count() > 2)
    pairs = question.shared(causes, [*covariates, *factors], lambda reach: reach.bit_count() > 1)
    question.require_closed(
        covariates,
        factors,
        lambda node: (
            "a hidden confounder of only two causes, and a factor needs three"
            if node in pairs
            else "a hidden single-cause confounder, which leaves no trace in the other causes"
        ),
    )
    given = question.given(covariates, factors, pairs)
    _require_apart(question, given, causes, (), "Two causes are linked other than by a factor")
    for node in question.graph.selection:
        # Selection on the confounders alone, or on the causes alone, keeps the loadings.
        path = Conditioned(question.cut, [*covariates, *factors]).path(causes, [node])
        if path and Conditioned(question.cut, [*covariates, *causes]).path([node], factors):
            sentence = f"Rows are selected on both a confounder and a cause: {question.text(path)}."
            raise Obstacle(sentence, [node], path)
    _require_columns(len(causes), largest_rank(len(causes)), [*factors, *pairs], "cause")
    nulls = [cause for cause in causes if cause not in question.upstream]
    if len(nulls) == len(causes):
        raise Obstacle(f"No cause has a path to {question.outcomes[0]!r}. Draw those that may.")
    return Route(
        arguments={
            "causes": causes,
            "outcome": question.outcomes[0],
            "covariates": covariates,
            "null_causes": nulls,
        },
        finding=_factor_finding(causes, factors, pairs, covariates, nulls),
        conditions=(
            "The factor model of the causes fits, and the causes act linearly.",
            _COMPLETENESS.format("the causes"),
            "For an estimate within the bounds: enough null causes, or effects that are not "
            "patterned like the loadings.",
        ),
    )


def _factor_finding(
    columns: list[str],
    factors: dict[str, int],
    pairs: dict[str, int],
    covariates: list[str],
    nulls: list[str],
) -> str:
    if not factors:
        return f"No hidden node is shared by {listed(columns)}{_beside(covariates)}."
    finding = f"{listed(columns)} share {listed(factors)}{_beside(covariates)}"
    if pairs:
        return (
            f"{finding}. Two of them also share {listed(pairs)}, which the factor model must fit "
            "as well and cannot identify, so trust the bounds alone."
        )
    known = set(nulls)
    options = {
        node: [c for c in _reached(columns, reach) if c in known] for node, reach in factors.items()
    }
    if short := _unmatched(options):
        return (
            f"{finding}. The effects are bounded and not identified: each factor needs a null of "
            f"its own, and none is left for {listed(short)}."
        )
    return f"{finding}. The nulls ({listed(nulls)}) are enough to identify the effects."


def _reached(columns: list[str], reach: int) -> list[str]:
    return [column for at, column in enumerate(columns) if reach >> at & 1]


def many_outcomes(question: Question, covariates: Covariates) -> Route:
    outcomes = question.outcomes
    _require_one(question.causes, "treatment")
    covariates = question.covariates(before=True) if covariates is None else covariates
    question.require_sound(covariates, before=True)
    question.refuse_chain(outcomes, outcomes, "One outcome drives another")
    factors = question.shared(outcomes, covariates, lambda reach: reach.bit_count() > 2)
    # A hidden confounder of one or two outcomes costs only those their factor bound.
    question.require_only_hidden(covariates, factors)
    reached = question.given(covariates, factors).reached(question.causes)
    exposed = [outcome for outcome in outcomes if outcome in reached]
    if len(exposed) == len(outcomes):
        question.require_closed(
            covariates, factors, lambda _: "a hidden confounder of fewer than three outcomes"
        )
    # What two outcomes share would distort the loadings of all, if it had no factor of its own.
    pairs = question.shared(outcomes, [*covariates, *factors], lambda reach: reach.bit_count() > 1)
    _require_columns(len(outcomes), largest_rank(len(outcomes)), [*factors, *pairs], "outcome")
    nulls = [outcome for outcome in outcomes if outcome not in question.after]
    if len(nulls) == len(outcomes):
        raise Obstacle(f"{question.causes[0]!r} has a path to no outcome. Draw those it may have.")
    finding = _factor_finding(
        outcomes, factors, pairs, covariates, [n for n in nulls if n not in reached]
    )
    if exposed:
        finding += f" A further confounder leaves {listed(exposed)} the single-outcome bound."
    return Route(
        arguments={
            "treatment": question.causes[0],
            "outcomes": outcomes,
            "covariates": covariates,
            "null_outcomes": nulls,
            "whole_residual": exposed,
        },
        finding=finding,
        conditions=(
            "The outcomes are linear in the hidden factors.",
            _COMPLETENESS.format("the outcomes"),
            "How strongly the factors drive the treatment, unless nulls fix it.",
        ),
    )


def control_outcomes(question: Question, covariates: Covariates, controls: list[str]) -> Route:
    _require_one(question.causes, "treatment")
    _require_one(question.outcomes, "outcome")
    covariates = question.covariates(controls, before=True) if covariates is None else covariates
    question.require_sound(covariates, before=True)
    question.refuse_chain(sorted(question.ends), controls, "The treatment can affect a control")
    factors = question.shared(controls, covariates, lambda reach: reach.bit_count() > 1)
    given = question.given(covariates, factors)
    _require_apart(
        question, given, controls, question.ends, "A control has a link other than by a factor"
    )
    question.require_closed(
        covariates, factors, lambda _: "a hidden confounder that fewer than two controls measure"
    )
    # Each half of the controls must measure every factor.
    slots = {
        (node, half): _reached(controls, reach)
        for node, reach in factors.items()
        for half in range(2)
    }
    if short := _unmatched(slots):
        names = list(dict.fromkeys(node for node, _ in short))
        raise Obstacle(
            f"Each factor needs two controls of its own, and {listed(names)} has fewer.", names
        )
    return Route(
        arguments=_ends(question) | {"controls": controls, "covariates": covariates},
        finding=f"{listed(controls)} measure {listed(factors) or 'no hidden node'}"
        f"{_beside(covariates)}.",
        conditions=(
            "The treatment has two values.",
            _OVERLAP,
            _COMPLETENESS.format("each half of the controls"),
        ),
    )


def _unmatched(options: dict[Any, list[str]]) -> list[Any]:
    """The keys that are left over when each must have one of its options to itself."""
    links = nx.Graph([((key,), option) for key, row in options.items() for option in row])
    matched = nx.bipartite.maximum_matching(links, [(key,) for key in options if options[key]])
    return [key for key in options if (key,) not in matched]


def proximal(
    question: Question,
    covariates: Covariates,
    treatment_proxies: list[str],
    outcome_proxies: list[str],
) -> Route:
    _require_one(question.causes, "treatment")
    _require_one(question.outcomes, "outcome")
    near, far = [*question.causes, *treatment_proxies], [*question.outcomes, *outcome_proxies]
    if covariates is None:
        covariates = question.covariates([*treatment_proxies, *outcome_proxies], before=True)
    question.require_sound(covariates, before=True)
    question.refuse_chain(
        sorted(question.ends), outcome_proxies, "The treatment can affect an outcome proxy"
    )
    factors = question.shared(
        near + far, covariates, lambda reach: bool(reach >> len(near) and reach % (1 << len(near)))
    )
    if path := question.given(covariates, factors).path(near, set(far)):
        if path[0] in question.ends and path[-1] in question.ends:
            question.require_closed(covariates, factors)
        raise Obstacle(
            "Only hidden confounders may link the treatment and its proxies to the outcome and "
            f"its proxies, but {question.text(path)} does.",
            [node for node in (path[0], path[-1]) if node not in question.ends],
            path,
        )
    for kind, proxies, held in (
        ("outcome", outcome_proxies, []),
        ("treatment", treatment_proxies, question.causes),
    ):
        given = question.given(covariates, factors, held)
        reached = {node: given.reached([node]) for node in factors}
        if short := _unmatched({n: [p for p in proxies if p in reached[n]] for n in factors}):
            raise Obstacle(
                f"Each hidden confounder needs its own {kind} proxy, and none is left for "
                f"{listed(short)}.",
                short,
            )
    arguments = _ends(question) | {
        "treatment_proxies": treatment_proxies,
        "outcome_proxies": outcome_proxies,
        "covariates": covariates,
    }
    if len(outcome_proxies) > len(treatment_proxies):
        arguments["rank"] = max(len(factors), 1)
    return Route(
        arguments=arguments,
        finding=f"{listed(treatment_proxies)} on the treatment's side and "
        f"{listed(outcome_proxies)} on the outcome's measure "
        f"{listed(factors) or 'no hidden node'}{_beside(covariates)}.",
        conditions=(
            _COMPLETENESS.format("each set of proxies"),
            "The outcome and its proxies are linear in the treatment, confounders and covariates.",
        ),
    )
