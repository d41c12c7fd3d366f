"""Where to draw each node."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING

import networkx as nx
import pandas as pd

from deconfounder.report.page import Chart

if TYPE_CHECKING:
    from deconfounder.graph.diagram import Graph

MOST_DRAWN = 100
MOST_DRAWN_ARROWS = 400


def _layered(arrows: nx.DiGraph, nodes: list[str]) -> dict[str, tuple[float, float]]:
    """Causes to the left of their effects, and each node level with its neighbours."""
    column = {n: at for at, layer in enumerate(nx.topological_generations(arrows)) for n in layer}
    for node in nodes:
        if arrows.succ[node] and not arrows.pred[node]:
            column[node] = min(column[child] for child in arrows.succ[node]) - 1
    layers = [[node for node in nodes if column[node] == at] for at in sorted(set(column.values()))]
    height = max(3, *map(len, layers))
    row = dict.fromkeys(nodes, height / 2)
    for _ in range(4):
        for layer in layers:
            layer.sort(key=lambda n: fmean([row[o] for o in nx.all_neighbors(arrows, n)] or [0]))
            row.update({node: height * (at + 0.5) / len(layer) for at, node in enumerate(layer)})
    return {node: (float(column[node]), row[node]) for node in nodes}


def graph_charts(
    graph: Graph, causes: Collection[str], outcomes: Collection[str], blamed: Sequence[str] = ()
) -> tuple[Chart, ...]:
    """The drawing, unless the graph is too large to read."""
    nodes, arrows = graph.nodes, graph.arrows
    if len(nodes) > MOST_DRAWN or arrows.number_of_edges() > MOST_DRAWN_ARROWS:
        return ()
    places = graph.positions if len(graph.positions) == len(nodes) else _layered(arrows, nodes)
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
    return (
        Chart(
            name="graph",
            kind="graph",
            title="Causal graph",
            frame=frame,
            caption=caption,
            marks=marks,
        ),
    )
