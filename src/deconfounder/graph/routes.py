"""What each analysis needs of the graph. Each function gives a route or raises its obstacle."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import networkx as nx

from deconfounder.factors.linear.fit import largest_rank
from deconfounder.graph.paths import Conditioned
from deconfounder.graph.question import Obstacle, Question
from deconfounder.wording import counted, listed

Covariates = list[str] | None  # None leaves the choice to the graph


@dataclass(frozen=True)
class Route:
    method: str
    arguments: dict[str, Any]  # for the analysis
    factors: Collection[str] = ()  # the hidden nodes that the columns measure
    pairs: Collection[str] = ()  # those that only two columns share
    nulls: Collection[str] = ()  # the nulls that can identify a factor
    unidentified: Collection[str] = ()  # the factors for which no null is left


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
    return Route("adjustment", _ends(question) | {"covariates": covariates})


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
    return Route("sensitivity", _ends(question) | {"covariates": covariates})


def many_causes(question: Question, covariates: Covariates) -> Route:
    causes = question.causes
    _require_one(question.outcomes, "outcome")
    covariates = question.covariates(causes, before=True) if covariates is None else covariates
    question.require_sound(covariates, before=True)
    question.refuse_chain(causes, causes, "One cause drives another")
    factors = question.shared(causes, covariates, lambda mask: mask.bit_count() > 2)
    pairs = question.shared(causes, [*covariates, *factors], lambda mask: mask.bit_count() > 1)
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
    ends = {"causes": causes, "outcome": question.outcomes[0]}
    arguments = ends | {"covariates": covariates, "null_causes": nulls}
    unidentified = _without_null(causes, factors, nulls)
    return Route("many_causes", arguments, factors, pairs, nulls, unidentified)


def _without_null(columns: list[str], factors: dict[str, int], nulls: list[str]) -> list[str]:
    known = set(nulls)
    return _unmatched(
        {n: [c for c in _reached(columns, mask) if c in known] for n, mask in factors.items()}
    )


def _reached(columns: list[str], mask: int) -> list[str]:
    return [column for at, column in enumerate(columns) if mask >> at & 1]


def many_outcomes(question: Question, covariates: Covariates) -> Route:
    outcomes = question.outcomes
    _require_one(question.causes, "treatment")
    covariates = question.covariates(before=True) if covariates is None else covariates
    question.require_sound(covariates, before=True)
    question.refuse_chain(outcomes, outcomes, "One outcome drives another")
    factors = question.shared(outcomes, covariates, lambda mask: mask.bit_count() > 2)
    # A hidden confounder of one or two outcomes costs only those their factor bound.
    question.require_only_hidden(covariates, factors)
    reached = question.given(covariates, factors).reached(question.causes)
    confounded = [outcome for outcome in outcomes if outcome in reached]
    if len(confounded) == len(outcomes):
        question.require_closed(
            covariates, factors, lambda _: "a hidden confounder of fewer than three outcomes"
        )
    # What two outcomes share would distort the loadings of all, if it had no factor of its own.
    pairs = question.shared(outcomes, [*covariates, *factors], lambda mask: mask.bit_count() > 1)
    _require_columns(len(outcomes), largest_rank(len(outcomes)), [*factors, *pairs], "outcome")
    nulls = [outcome for outcome in outcomes if outcome not in question.after]
    if len(nulls) == len(outcomes):
        raise Obstacle(f"{question.causes[0]!r} has a path to no outcome. Draw those it may have.")
    arguments = {
        "treatment": question.causes[0],
        "outcomes": outcomes,
        "covariates": covariates,
        "null_outcomes": nulls,
        "whole_residual": confounded,
    }
    usable = [node for node in nulls if node not in reached]
    unidentified = _without_null(outcomes, factors, usable)
    return Route("many_outcomes", arguments, factors, pairs, usable, unidentified)


def control_outcomes(question: Question, covariates: Covariates, controls: list[str]) -> Route:
    _require_one(question.causes, "treatment")
    _require_one(question.outcomes, "outcome")
    covariates = question.covariates(controls, before=True) if covariates is None else covariates
    question.require_sound(covariates, before=True)
    question.refuse_chain(sorted(question.ends), controls, "The treatment can affect a control")
    factors = question.shared(controls, covariates, lambda mask: mask.bit_count() > 1)
    given = question.given(covariates, factors)
    _require_apart(
        question, given, controls, question.ends, "A control has a link other than by a factor"
    )
    question.require_closed(
        covariates, factors, lambda _: "a hidden confounder that fewer than two controls measure"
    )
    # Each half of the controls must measure every factor.
    slots = {
        (node, half): _reached(controls, mask)
        for node, mask in factors.items()
        for half in range(2)
    }
    if short := _unmatched(slots):
        names = list(dict.fromkeys(node for node, _ in short))
        raise Obstacle(
            f"Each factor needs two controls of its own, which fails for {listed(names)}.", names
        )
    arguments = _ends(question) | {"controls": controls, "covariates": covariates}
    return Route("control_outcomes", arguments, factors)


def _unmatched(options: dict[Any, list[str]]) -> list[Any]:
    """The keys that are left over when each must have one of its options to itself."""
    # Numbers, since the matching goes through sets, whose order for text changes with each run.
    names = list(dict.fromkeys(option for row in options.values() for option in row))
    place = {name: ~at for at, name in enumerate(names)}
    links = nx.Graph([(at, place[name]) for at, row in enumerate(options.values()) for name in row])
    matched = nx.bipartite.maximum_matching(links, [at for at in links if at >= 0])
    return [key for at, key in enumerate(options) if at not in matched]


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
        near + far, covariates, lambda mask: bool(mask >> len(near) and mask % (1 << len(near)))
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
    return Route("proximal", arguments, factors)
