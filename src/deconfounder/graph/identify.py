"""Try every analysis on a question, with the helping nodes that the user or the graph offers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice, permutations
from typing import Any

import pandas as pd

from deconfounder.graph import routes
from deconfounder.graph.layout import graph_charts
from deconfounder.graph.paths import flood
from deconfounder.graph.question import Obstacle, Question
from deconfounder.graph.roles import roles_frame
from deconfounder.graph.routes import Covariates, Route
from deconfounder.report.page import Page, Table
from deconfounder.report.result import NamedTable, Result
from deconfounder.wording import named

# In order of preference: those that identify the effect come before those that may only bound it.
TITLES = {
    "adjustment": "Ordinary adjustment",
    "control_outcomes": "Control outcomes",
    "proximal": "Proxies",
    "many_causes": "Many causes",
    "many_outcomes": "Many outcomes",
}
GRAPH_IS_RIGHT = "The graph is right: every arrow and hidden common cause that it lacks is absent."
_MOST_PAIRS = 60


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Identification(Result):
    """Which analyses a graph allows."""

    methods = NamedTable("Each analysis, whether it applies, and why.")
    roles = NamedTable("The part that each node plays.")
    # The arguments of each analysis that applies, the preferred one first.
    applicable: dict[str, dict[str, Any]] = field(default_factory=dict)
    # For each of the others, the nodes that defeat it.
    obstacles: dict[str, list[str]] = field(default_factory=dict)

    @property
    def method(self) -> str | None:
        """The preferred analysis, or None if none applies."""
        return next(iter(self.applicable), None)

    @property
    def arguments(self) -> dict[str, Any]:
        """The columns of each role in the preferred analysis."""
        return dict(next(iter(self.applicable.values()), {}))


def selection_conditions(question: Question, route: Route) -> list[str]:
    if not question.graph.selection:
        return []
    if "causes" in route.arguments:
        return [
            "Every kind of row has a chance of being selected, and the causes and covariates of "
            "the others are in the data. Without them, the effects are those in the selected rows."
        ]
    return [
        "The effect is that in the selected rows. It is everyone's if it does not vary with what "
        "drives selection."
    ]


class _Search:
    """A method for each analysis, which finds its helping nodes unless the user named them."""

    def __init__(self, question: Question, covariates: Covariates, offered: dict[str, list[str]]):
        self.question, self.covariates, self.offered = question, covariates, offered
        graph, arrows = question.graph, question.arrows
        self.before = flood(arrows.pred, question.causes)
        hidden = set(graph.hidden) & (self.before | question.upstream) - question.after
        touched = flood(arrows.succ, hidden, set(graph.measured))
        # The measured nodes that say something of the hidden ones.
        self.signs = graph.in_order(
            (touched & set(graph.measured)) - question.ends - set(covariates or ())
        )

    def _earlier(self) -> list[str]:
        q = self.question
        return [n for n in self.signs if n not in q.after and n not in q.forbidden]

    def adjustment(self) -> Route:
        return routes.adjustment(self.question, self.covariates)

    def control_outcomes(self) -> Route:
        q = self.question
        if self.offered["controls"]:
            return routes.control_outcomes(q, self.covariates, self.offered["controls"])
        controls = [n for n in self._earlier() if n not in self.before and n not in q.upstream]
        return _whittled(
            controls,
            2,
            lambda kept: routes.control_outcomes(q, self.covariates, kept),
            "It needs two or more measures of the hidden nodes that have no link to the treatment "
            "or outcome.",
        )

    def proximal(self) -> Route:
        obstacles = []
        for near, far in self._proxy_splits():
            try:
                return routes.proximal(self.question, self.covariates, near, far)
            except Obstacle as obstacle:
                obstacles.append(obstacle)
        raise (
            obstacles[0]
            if obstacles
            else Obstacle(
                "It needs a measure of the hidden nodes that does not affect the outcome, and "
                "another that has no link to the treatment."
            )
        )

    def _proxy_splits(self) -> Iterator[tuple[list[str], list[str]]]:
        q, near, far = (
            self.question,
            self.offered["treatment_proxies"],
            self.offered["outcome_proxies"],
        )
        free = [node for node in self.signs if node not in near + far and node not in q.forbidden]
        may_be_near = near or [node for node in free if node not in q.upstream]
        may_be_far = far or [n for n in free if n not in self.before and n not in q.after]
        either = set(may_be_near) & set(may_be_far)
        sides = [[n for n in side if n not in either] for side in (may_be_near, may_be_far)]
        for node in q.graph.in_order(either):
            min(sides, key=len).append(node)
        if all(sides):
            yield sides[0], sides[1]
        if near or far:
            return
        # One proxy with a stray arrow spoils its whole set, so small sets are tried too.
        few = free[:12]
        for size in (1, 2):
            splits = (
                (list(nodes[:size]), list(nodes[size:]))
                for nodes in permutations(few, 2 * size)
                if size == 1 or (nodes[0] < nodes[1] and nodes[2] < nodes[3])
            )
            fitting = (
                s
                for s in splits
                if all(n in may_be_near for n in s[0]) and all(n in may_be_far for n in s[1])
            )
            yield from islice(fitting, _MOST_PAIRS if len(q.arrows) <= 200 else 2)

    def many_causes(self) -> Route:
        q = self.question
        if q.causes[1:] or q.outcomes[1:]:
            return routes.many_causes(q, self.covariates)
        return _whittled(
            [node for node in self._earlier() if node not in self.before],
            2,
            lambda kept: routes.many_causes(
                Question(q.graph, q.causes + kept, q.outcomes), self.covariates
            ),
            "It needs three or more causes that share the hidden nodes.",
        )

    def many_outcomes(self) -> Route:
        q = self.question
        if q.causes[1:] or q.outcomes[1:]:
            return routes.many_outcomes(q, self.covariates)
        route = _whittled(
            [
                n
                for n in self.signs
                if not (n in self.before or n in q.upstream or n in q.forbidden)
            ],
            2,
            lambda kept: routes.many_outcomes(
                Question(q.graph, q.causes, q.outcomes + kept), self.covariates
            ),
            "It needs three or more outcomes that share the hidden nodes.",
        )
        if q.outcomes[0] in route.arguments["whole_residual"]:
            raise Obstacle(f"{q.outcomes[0]!r} has a confounder that the other outcomes lack.")
        return route


def _whittled(
    nodes: list[str], least: int, attempt: Callable[[list[str]], Route], need: str
) -> Route:
    """Try the nodes that the graph offers, leaving out each that turns out to be in the way."""
    first = None
    for _ in range(10):
        if len(nodes) < least:
            break
        try:
            return attempt(nodes)
        except Obstacle as obstacle:
            first = first or obstacle
            if not (blamed := [n for n in (*obstacle.path[:1], *obstacle.nodes) if n in nodes]):
                break
            nodes = [node for node in nodes if node != blamed[-1]]
    raise first or Obstacle(need)


def identify(
    question: Question, covariates: Covariates, offered: dict[str, list[str]]
) -> Identification:
    search, graph = _Search(question, covariates, offered), question.graph
    found: dict[str, Route] = {}
    obstacles: dict[str, Obstacle] = {}
    single = len(question.ends) == 2
    for method in TITLES:
        try:
            if method in ("control_outcomes", "proximal") and not single:
                raise Obstacle("It takes one treatment and one outcome.")
            found[method] = getattr(search, method)()
        except Obstacle as obstacle:
            obstacles[method] = obstacle
    reasons = {
        method: found[method].finding if method in found else obstacles[method].sentence
        for method in TITLES
    }
    verdict = [f"{TITLES[method]}: applies. {reasons[method]}" for method in found]
    shown, conditions, advice = Obstacle(""), [GRAPH_IS_RIGHT], []
    if found:
        best = next(iter(found.values()))
        conditions += [*best.conditions, *selection_conditions(question, best)]
    else:
        # The method that was made for this kind of question gets furthest before it fails.
        own = "many_causes" if question.causes[1:] else "many_outcomes" if not single else ""
        shown = obstacles[own if own and obstacles[own].nodes else "adjustment"]
        verdict = [f"No method identifies the effect. {shown.sentence}"]
        advice = _advice(question, covariates, shown)
    if question.after.isdisjoint(question.outcomes):
        verdict.append("The graph has no causal path, so it already says that there is no effect.")
    frame = pd.DataFrame(
        {
            "applies": [method in found for method in TITLES],
            "reason": list(reasons.values()),
            "conditions": [" ".join(found[m].conditions) if m in found else "-" for m in TITLES],
        },
        pd.Index(list(TITLES), name="method"),
    )
    page = Page(
        title=f"Can the effect of {named(question.causes)} on {named(question.outcomes)} be found?",
        about=(graph.describe(),),
        verdict=tuple(verdict),
        assumptions=tuple(conditions),
        checks=tuple(
            f"{TITLES[method]}: does not apply. {reasons[method]}" for method in obstacles
        ),
        advice=tuple(advice),
        tables=(
            Table(name="methods", title="Methods", frame=frame, in_report=False),
            Table(name="roles", title="Roles", frame=roles_frame(question), in_summary=True),
        ),
        charts=graph_charts(graph, question.causes, question.outcomes, shown.path),
    )
    return Identification(
        page=page,
        applicable={method: route.arguments for method, route in found.items()},
        obstacles={method: obstacle.nodes for method, obstacle in obstacles.items()},
    )


def _advice(question: Question, covariates: Covariates, obstacle: Obstacle) -> list[str]:
    advice = []
    if covariates is not None:
        advice.append("Leaving out `covariates`, so that the graph chooses them.")
    if hidden := [node for node in obstacle.nodes if node in question.graph.hidden]:
        advice += [
            f"Measuring {named(hidden)}, or two proxies of it.",
            "`sensitivity`, which says how strong a hidden confounder must be to matter.",
        ]
    return advice
