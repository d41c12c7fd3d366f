"""The part that each node plays in a question (thesis table 5.1, and what the table leaves out)."""

import pandas as pd

from deconfounder.graph.paths import reachable
from deconfounder.graph.question import Question


def roles_frame(question: Question) -> pd.DataFrame:
    graph, arrows = question.graph, question.arrows
    causes, hidden = set(question.causes), set(graph.hidden)
    # Two of the causes that each node reaches are enough to tell one from several.
    affected: dict[str, set[str]] = {}
    for node in reversed(graph.nodes):
        below = {cause for child in arrows.succ[node] for cause in affected[child]}
        affected[node] = {node} if node in causes else set(sorted(below)[:2])
    confounders = [node for node in hidden if affected[node] and node in question.upstream]
    proxies = reachable(arrows.succ, confounders, set(graph.measured))

    def role(node: str) -> str:
        kind = "multi-cause" if len(affected[node]) > 1 else "single-cause"
        if node in question.ends:
            return "cause" if node in causes else "outcome"
        if node in graph.selection:
            return "selection"
        if node in question.mediators:
            return "mediator"
        if node in question.after or node in question.forbidden:
            return "collider" if len(arrows.pred[node]) > 1 else "consequence"
        if affected[node]:
            return f"{kind} {'confounder' if node in question.upstream else 'covariate'}"
        if node in question.upstream:
            return "outcome covariate"
        if len(arrows.pred[node]) > 1 and node not in proxies:
            return "collider"
        return "proxy" if node in proxies and node not in hidden else "other"

    measured = set(graph.measured)
    return pd.DataFrame(
        [(role(node), node in measured) for node in graph.nodes],
        pd.Index(graph.nodes, name="node"),
        ["role", "measured"],
    )
