"""The nodes and arrows of a checked graph, and which nodes are measured."""

from contextlib import suppress
from typing import Any

import networkx as nx

from deconfounder.data.names import as_names, expand
from deconfounder.errors import InputError
from deconfounder.graph.reading import read_graph
from deconfounder.graph.text import (
    ParsedGraph,
)
from deconfounder.wording import listed


def _cycle(arrows: nx.DiGraph) -> InputError:
    # A search from every node takes quadratic time, so it starts where a cycle is certain.
    loop = list(nx.nodes_with_selfloops(arrows))[:1] or max(
        nx.strongly_connected_components(arrows), key=len
    )
    inside = nx.DiGraph(edge for edge in arrows.edges if edge[0] in loop and edge[1] in loop)
    nodes = [tail for tail, _ in nx.find_cycle(inside)]
    text = " -> ".join(nodes[:12] + ["..."] * (len(nodes) > 12) + nodes[:1])
    return InputError(
        f"The graph has a cycle: {text}. Give a variable one node for each time at which it acts."
    )


class Dag:
    def __init__(self, source: Any, *, hidden: Any = (), selection: Any = ()):
        parsed = source._parsed if isinstance(source, Dag) else read_graph(source)
        arrows = nx.DiGraph()
        arrows.add_nodes_from(parsed.nodes)
        arrows.add_edges_from(parsed.arrows)
        self._written: list[str] = list(arrows)
        if not self._written:
            raise InputError("The graph has no nodes. Write its arrows as in 'a -> b; b -> c'.")
        unseen = {*parsed.marked("hidden"), *self._names(hidden)}
        selecting = {*parsed.marked("selection"), *self._names(selection)}
        if isinstance(source, Dag):
            unseen |= set(source.hidden) & set(arrows)
            selecting |= set(source.selection)
        for pair in dict.fromkeys(tuple(sorted(pair)) for pair in parsed.confounded):
            if (common := " <-> ".join(pair).join("()")) in arrows or pair[0] == pair[1]:
                raise InputError(f"{common} must join two different nodes, and not be one's name.")
            arrows.add_edges_from((common, end) for end in pair)
            unseen.add(common)
            self._written.append(common)
        place = {node: at for at, node in enumerate(arrows)}
        try:
            # Parents come first, and otherwise nodes are in the order written.
            self.nodes: list[str] = list(nx.lexicographical_topological_sort(arrows, place.get))
        except nx.NetworkXUnfeasible:
            raise _cycle(arrows) from None
        self._parsed: ParsedGraph = parsed
        self.arrows: nx.DiGraph = nx.freeze(arrows)
        self.selection: list[str] = self.in_order(selecting)
        self.hidden: list[str] = self.in_order(unseen - selecting)
        self.measured: list[str] = self.in_order(set(arrows) - unseen - selecting)

    def in_order(self, nodes: set[str]) -> list[str]:
        """These nodes, with parents before their children."""
        return [node for node in self.nodes if node in nodes]

    def marked(self, mark: str) -> list[str]:
        """The nodes that the text marks as ``exposure``, ``outcome`` or ``adjusted``."""
        return self._parsed.marked(mark)

    @property
    def positions(self) -> dict[str, tuple[float, float]]:
        """Where the text puts each node."""
        found = {}
        for node, attributes in self._parsed.nodes.items():
            with suppress(ValueError):
                x, y = map(float, attributes.get("pos", "").rstrip("!").split(","))
                if abs(x) + abs(y) < 1e9:
                    found[node] = x, y
        for node in set(self.hidden) - set(self._parsed.nodes):
            if len(ends := [found[n] for n in self.arrows.succ[node] if n in found]) == 2:
                # The common cause of a <-> b goes beside the line between them.
                (x, y), (u, v) = ends
                found[node] = (x + u) / 2 + (v - y) / 4, (y + v) / 2 - (u - x) / 4
        return found

    def _names(self, given: Any) -> list[str]:
        return [str(n) for n in expand(map(str, as_names(given)), self._written, "graph node")]

    def require_measured(self, given: Any) -> list[str]:
        """The nodes that are named, none of which may be hidden or a selection node."""
        names, measured = [str(name) for name in as_names(given)], set(self.measured)
        if unseen := [name for name in names if name in self.arrows and name not in measured]:
            raise InputError(
                f"The graph has {listed(unseen)} as hidden or as selection, so no analysis can use "
                "it as a column."
            )
        return [name for name in self._names(names) if name in measured]
