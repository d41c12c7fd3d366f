"""Open paths and separating sets in a directed acyclic graph."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise

import networkx as nx

# A node, and whether the path came in along an arrow that points at it.
_Step = tuple[str, bool]


def reachable(
    neighbours: Mapping[str, Iterable[str]], start: Iterable[str], stop: Collection[str] = ()
) -> set[str]:
    """All that can be reached from ``start``. Nodes in ``stop`` are reached and not passed."""
    reached, pending = set(start), list(start)
    while pending:
        for node in neighbours[pending.pop()]:
            if node not in reached:
                reached.add(node)
                if node not in stop:
                    pending.append(node)
    return reached


def path_text(arrows: nx.DiGraph, path: list[str]) -> str:
    steps = (f" {'->' if arrows.has_edge(a, b) else '<-'} {b}" for a, b in pairwise(path))
    return path[0] + "".join(steps)


def colliders(arrows: nx.DiGraph, path: list[str]) -> list[str]:
    triples = zip(path, path[1:], path[2:], strict=False)
    return [b for a, b, c in triples if arrows.has_edge(a, b) and arrows.has_edge(c, b)]


class Conditioned:
    """The paths that are open given some nodes. networkx says only whether there is one."""

    def __init__(self, arrows: nx.DiGraph, given: Iterable[str]):
        self.arrows, self.given = arrows, set(given)
        self.opened = reachable(arrows.pred, self.given)

    def _steps(
        self, sources: Collection[str], ends: Collection[str], before: dict[_Step, _Step | None]
    ) -> Iterator[_Step]:
        """Breadth first, so that the first walk to any node is a path."""
        pending = deque((source, False) for source in sources)
        before.update(dict.fromkeys(pending))
        starts = set(sources)
        while pending:
            node, is_head = step = pending.popleft()
            passes = node in starts or node not in self.given
            onward = [(child, True) for child in self.arrows.succ[node]] if passes else []
            if node in self.opened if is_head else passes:
                onward += [(parent, False) for parent in self.arrows.pred[node]]
            for following in onward:
                if following not in before and following[0] not in starts:
                    before[following] = step
                    yield following
                    if following[0] not in ends:
                        pending.append(following)

    def reached(self, sources: Collection[str], ends: Collection[str] = ()) -> set[str]:
        """The nodes that an open path leads to, without passing through ``ends``."""
        return {node for node, _ in self._steps(sources, ends, {})}

    def path(self, sources: Collection[str], targets: Collection[str]) -> list[str]:
        """A shortest open path, or an empty list."""
        before: dict[_Step, _Step | None] = {}
        step = next((s for s in self._steps(sources, (), before) if s[0] in targets), None)
        path = []
        while step is not None:
            path.append(step[0])
            step = before[step]
        return path[::-1]

    def blockers(self, path: list[str]) -> list[str]:
        meeting = colliders(self.arrows, path)
        return [
            node
            for node in path[1:-1]
            if (node not in self.opened if node in meeting else node in self.given)
        ]


def minimal_separators(
    arrows: nx.DiGraph, left: list[str], right: list[str], allowed: set[str], given: list[str]
) -> Iterator[frozenset[str]]:
    """Each minimal set of allowed nodes that d-separates the two sides, beside ``given``.

    These are the minimal cuts of the moral graph of the ancestors. Each cut leads to others when
    one of its nodes is moved to the left side (Kloks and Kratsch 1998).
    """
    moral = nx.Graph()
    for node in reachable(arrows.pred, [*left, *right, *given]):
        # A hub for each family joins its members, with fewer edges than a clique.
        moral.add_edges_from(((node,), member) for member in (node, *arrows.pred[node]))
    moral.remove_nodes_from(given)
    seen, pending = set(), deque([set(left)])
    while pending:
        side = pending.popleft()
        near = reachable(moral.adj, side, allowed)
        if not near.isdisjoint(right):
            continue
        border = (near & allowed) - side
        if (cut := frozenset(reachable(moral.adj, right, border) & border)) not in seen:
            seen.add(cut)
            yield cut
            side = reachable(moral.adj, left, cut) - cut
            pending.extend(side | {node} for node in sorted(cut))
