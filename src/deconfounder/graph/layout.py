"""Where to draw each node."""

from statistics import fmean

import networkx as nx

from deconfounder.graph.dag import Dag


def layout(graph: Dag) -> dict[str, tuple[float, float]]:
    """As the text has them, or causes left of their effects and level with their neighbours."""
    nodes, arrows = graph.nodes, graph.arrows
    if len(graph.positions) == len(nodes):
        return graph.positions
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
