"""The tables, drawing and sentences on what a graph allows."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import pandas as pd

from deconfounder.graph.dag import Dag
from deconfounder.graph.identify import METHODS
from deconfounder.graph.layout import layout
from deconfounder.graph.question import Obstacle, Question
from deconfounder.graph.roles import roles_frame
from deconfounder.graph.routes import Covariates, Route
from deconfounder.report.page import Chart, Page, Table
from deconfounder.wording import counted, listed, named

MOST_DRAWN, MOST_DRAWN_ARROWS = 100, 400
_TITLES = {
    "adjustment": "Ordinary adjustment",
    "control_outcomes": "Control outcomes",
    "proximal": "Proxies",
    "many_causes": "Many causes",
    "many_outcomes": "Many outcomes",
}
_GRAPH_IS_RIGHT = "The graph is right: every arrow and hidden common cause that it lacks is absent."
_OVERLAP = "Overlap: each value of the treatment can occur whatever the confounders are."
_COMPLETENESS = (
    "Completeness: each hidden node varies in no more ways than {} can tell apart. A node that "
    "stands for several traits counts as several."
)
# What each analysis needs that no graph can show.
_CONDITIONS = {
    "adjustment": (_OVERLAP, "The regression has the right form, and covariates have no error."),
    "control_outcomes": (
        "The treatment has two values.",
        _OVERLAP,
        _COMPLETENESS.format("each half of the controls"),
    ),
    "proximal": (
        _COMPLETENESS.format("each set of proxies"),
        "The outcome and its proxies are linear in the treatment, confounders and covariates.",
    ),
    "many_causes": (
        "The factor model of the causes fits, and the causes act linearly.",
        _COMPLETENESS.format("the causes"),
        "For an estimate within the bounds: enough null causes, or effects that are not patterned "
        "like the loadings.",
    ),
    "many_outcomes": (
        "The outcomes are linear in the hidden factors.",
        _COMPLETENESS.format("the outcomes"),
        "How strongly the factors drive the treatment, unless nulls fix it.",
    ),
}


def graph_sentence(graph: Dag) -> str:
    """The graph's size, and the nodes that are not measured."""
    size = f"{counted(len(graph.nodes), 'node')} and {counted(len(graph.arrows.edges), 'arrow')}"
    hidden = f"Hidden: {named(graph.hidden, 12)}." if graph.hidden else "No node is hidden."
    selection = f" Selection: {named(graph.selection)}." if graph.selection else ""
    return f"The graph has {size}. {hidden}{selection}"


def graph_charts(
    graph: Dag, causes: Collection[str], outcomes: Collection[str], blamed: Sequence[str] = ()
) -> tuple[Chart, ...]:
    """The drawing, unless the graph is too large to read."""
    nodes, arrows = graph.nodes, graph.arrows
    if len(nodes) > MOST_DRAWN or arrows.number_of_edges() > MOST_DRAWN_ARROWS:
        return ()
    places = layout(graph)
    kinds = {
        "hidden": graph.hidden,
        "selection": graph.selection,
        "cause": causes,
        "outcome": outcomes,
    }
    frame = pd.DataFrame([places[node] for node in nodes], pd.Index(nodes, name="node"), ["x", "y"])
    frame["kind"] = [next((k for k in kinds if node in kinds[k]), "measured") for node in nodes]
    steps = {frozenset(step) for step in pairwise(blamed)}
    marks = pd.DataFrame(
        [(*edge, frozenset(edge) in steps) for edge in arrows.edges],
        columns=["tail", "head", "blamed"],
    )
    caption = "The thick path defeats every method." if steps else ""
    chart = Chart(
        name="graph", kind="graph", title="Causal graph", frame=frame, caption=caption, marks=marks
    )
    return (chart,)


def _shared(route: Route, columns: list[str], beside: str) -> str:
    if not route.factors:
        return f"No hidden node is shared by {listed(columns)}{beside}."
    finding = f"{listed(columns)} share {listed(route.factors)}{beside}"
    if route.pairs:
        return (
            f"{finding}. Two of them also share {listed(route.pairs)}, which the factor model must "
            "fit as well and cannot identify, so trust the bounds alone."
        )
    if route.unidentified:
        return (
            f"{finding}. The effects are bounded and not identified: each factor needs a null of "
            f"its own, and none is left for {listed(route.unidentified)}."
        )
    return f"{finding}. The nulls ({listed(route.nulls)}) are enough to identify the effects."


def _finding(route: Route) -> str:
    found, covariates = route.arguments, route.arguments["covariates"]
    verb = "are" if covariates[1:] else "is"
    beside = f", once {listed(covariates)} {verb} adjusted for" if covariates else ""
    measure = f"measure {listed(route.factors) or 'no hidden node'}{beside}."
    match route.method:
        case "adjustment" if covariates:
            return f"Adjusting for {listed(covariates, 12)} closes every path that is not causal."
        case "adjustment":
            return "Every open path is causal, so no covariate is needed."
        case "sensitivity":
            return f"Hidden nodes confound the effect{beside}."
        case "control_outcomes":
            return f"{listed(found['controls'])} {measure}"
        case "proximal":
            return (
                f"{listed(found['treatment_proxies'])} on the treatment's side and "
                f"{listed(found['outcome_proxies'])} on the outcome's {measure}"
            )
    finding = _shared(route, found.get("causes") or found["outcomes"], beside)
    if confounded := found.get("whole_residual"):
        finding += f" A further confounder leaves {listed(confounded)} the single-outcome bound."
    return finding


def _selection_conditions(question: Question, route: Route) -> list[str]:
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


def identification_page(
    question: Question,
    covariates: Covariates,
    found: dict[str, Route],
    obstacles: dict[str, Obstacle],
) -> Page:
    reasons = {
        method: _finding(found[method]) if method in found else obstacles[method].sentence
        for method in METHODS
    }
    verdict = [f"{_TITLES[method]}: applies. {reasons[method]}" for method in found]
    shown, conditions, advice = Obstacle(""), [_GRAPH_IS_RIGHT], []
    if found:
        best = next(iter(found.values()))
        conditions += [*_CONDITIONS[best.method], *_selection_conditions(question, best)]
    else:
        # The method that was made for this kind of question gets furthest before it fails.
        own = (
            "many_causes"
            if question.causes[1:]
            else "many_outcomes"
            if question.outcomes[1:]
            else ""
        )
        shown = obstacles[own if own and obstacles[own].nodes else "adjustment"]
        verdict = [f"No method identifies the effect. {shown.sentence}"]
        advice = _advice(question, covariates, shown)
    if question.after.isdisjoint(question.outcomes):
        verdict.append("The graph has no causal path, so it already says that there is no effect.")
    frame = pd.DataFrame(
        {
            "applies": [method in found for method in METHODS],
            "reason": list(reasons.values()),
            "conditions": [" ".join(_CONDITIONS[m]) if m in found else "-" for m in METHODS],
        },
        pd.Index(list(METHODS), name="method"),
    )
    return Page(
        title=f"Can the effect of {named(question.causes)} on {named(question.outcomes)} be found?",
        about=(graph_sentence(question.graph),),
        verdict=tuple(verdict),
        assumptions=tuple(conditions),
        checks=tuple(
            f"{_TITLES[method]}: does not apply. {reasons[method]}" for method in obstacles
        ),
        advice=tuple(advice),
        tables=(
            Table(name="methods", title="Methods", frame=frame, in_report=False),
            Table(name="roles", title="Roles", frame=roles_frame(question), in_summary=True),
        ),
        charts=graph_charts(question.graph, question.causes, question.outcomes, shown.path),
    )


def plan_page(question: Question, route: Route, chose_covariates: bool, nulls: list[str]) -> Page:
    """What an analysis says of its graph. ``nulls`` is empty unless the graph added some."""
    covariates = named(route.arguments["covariates"]) or "none"
    decided = [f"the covariates ({covariates})"] * chose_covariates
    decided += [f"the nulls ({named(nulls)})"] * bool(nulls)
    return Page(
        assumptions=(
            _GRAPH_IS_RIGHT + f" It chose {named(decided)}." * bool(decided),
            *_selection_conditions(question, route),
        ),
        checks=(f"In the graph: {_finding(route)}",),
        charts=graph_charts(question.graph, question.causes, question.outcomes),
    )
