"""The effect of some nodes on others: what may be adjusted for, and what stands in the way."""

from collections.abc import Callable, Collection, Iterable
from itertools import pairwise

import networkx as nx

from deconfounder.errors import InputError
from deconfounder.graph.dag import Dag
from deconfounder.graph.paths import Conditioned, colliders, path_text, reachable
from deconfounder.wording import listed


class Obstacle(Exception):
    """Why a method does not apply: a sentence, the nodes to blame, and the path that shows it."""

    def __init__(self, sentence: str, nodes: Iterable[str] = (), path: Iterable[str] = ()):
        super().__init__(sentence)
        self.sentence, self.nodes, self.path = sentence, list(nodes), list(path)


class Question:
    """Selection nodes are always conditioned on, since only selected rows are seen."""

    def __init__(self, graph: Dag, causes: list[str], outcomes: list[str]):
        if both := set(causes) & set(outcomes):
            raise InputError(f"{listed(sorted(both))} cannot be both a cause and an outcome.")
        graph.require_measured([*causes, *outcomes])
        self.graph, self.arrows = graph, graph.arrows
        self.causes, self.outcomes = causes, outcomes
        self.ends = {*causes, *outcomes}
        self.after = reachable(self.arrows.succ, causes) - set(causes)
        self.upstream = reachable(self.arrows.pred, outcomes, set(causes))
        self.mediators = (self.after & self.upstream) - self.ends
        # To estimate an effect is to allow for one, so what follows an outcome is always barred.
        self.forbidden = reachable(self.arrows.succ, [*self.mediators, *outcomes])
        # Without the first arrow of each causal path, every open path is bias.
        self.cut, outcome_set = self.arrows.copy(), set(outcomes)
        self.cut.remove_edges_from(
            (cause, child)
            for cause, child in self.arrows.out_edges(causes)
            if child in self.mediators or child in outcome_set
        )

    def given(self, *nodes: Iterable[str]) -> Conditioned:
        return Conditioned(self.cut, set(self.graph.selection).union(*nodes))

    def allowed(self) -> set[str]:
        return set(self.graph.measured) - self.forbidden - self.ends

    def covariates(self, columns: Collection[str] = (), before: bool = False) -> list[str]:
        """The measured ancestors that bear on the outcomes or ``columns``.

        If any set closes every path, the ancestors do (van der Zander and others 2019). Those
        that bear only on the treatment are left out: they add error, and amplify any bias.
        """
        ancestors = reachable(self.arrows.pred, [*self.ends, *columns, *self.graph.selection])
        pool = (ancestors & self.allowed()) - set(columns) - (self.after if before else set())
        reached = self.given(pool).reached([*self.outcomes, *columns], set(self.causes))
        return self.graph.in_order(pool & reached)

    def shared(
        self, columns: list[str], covariates: Iterable[str], is_factor: Callable[[int], bool]
    ) -> dict[str, int]:
        """The unadjusted nodes that act as factors, each with a bit for each column it reaches.

        Reaching columns through another factor does not count: it only adds to that factor.
        """
        closed = {*covariates, *self.ends, *self.after, *self.forbidden, *self.graph.selection}
        passed = {column: 1 << at for at, column in enumerate(columns)}
        factors: dict[str, int] = {}
        for node in reversed(self.graph.nodes):
            if node not in closed and node not in passed:
                mask = 0
                for child in self.arrows.succ[node]:
                    mask |= passed.get(child, 0)
                (factors if is_factor(mask) else passed)[node] = mask
        return dict(reversed(factors.items()))

    def chain(self, sources: Iterable[str], targets: Iterable[str]) -> list[str]:
        """A directed path from one of the sources to another node among the targets, if any."""
        targets = list(targets)
        leading = reachable(self.arrows.pred, targets)
        for source, child in self.arrows.out_edges(sources):
            if child in leading:
                distance = nx.single_source_shortest_path_length(self.arrows, child)
                nearest = min((t for t in targets if t in distance), key=distance.__getitem__)
                return [source, *nx.shortest_path(self.arrows, child, nearest)]
        return []

    def refuse_chain(self, sources: Iterable[str], targets: Iterable[str], problem: str) -> None:
        if path := self.chain(sources, targets):
            raise Obstacle(f"{problem}: {self.text(path)}.", [path[0], path[-1]], path)

    def text(self, path: list[str]) -> str:
        return path_text(self.arrows, path)

    def require_sound(self, covariates: list[str], before: bool = False) -> None:
        """Refuse what no method can repair. ``before`` bars all that the causes affect."""
        self.refuse_chain(self.outcomes, self.causes, "The outcome comes before its cause")
        for node in self.graph.selection:
            if node in self.forbidden:
                path = self.chain(self.outcomes, [node])
                what = "the outcome" if path else "a mediator"
                path = path or self.chain([*sorted(self.mediators), *self.causes], [node])
                raise Obstacle(
                    f"Rows are selected on {what} ({self.text(path)}), which no adjustment undoes.",
                    [node],
                    path,
                )
        for node in covariates:
            if node in self.forbidden or (before and node in self.after):
                path = self.chain([*self.outcomes, *self.causes], [node])
                if node in self.mediators:
                    path += self.chain([node], self.outcomes)[1:]
                    what = "a mediator: adjusting for it removes part of the effect"
                elif len(self.arrows.pred[node]) > 1:
                    what = f"a collider that {path[0]!r} affects: adjusting for it adds bias"
                else:
                    what = f"a consequence of {path[0]!r}: adjusting for it can add bias"
                raise Obstacle(
                    f"The covariate {node!r} is {what} ({self.text(path)}). Leave it out.",
                    [node],
                    path,
                )

    def require_only_hidden(self, covariates: list[str], factors: Iterable[str] = ()) -> None:
        """Refuse an open path that is not the hidden nodes' doing, or that a covariate opens."""
        ancestors = reachable(self.arrows.pred, [*self.ends, *self.graph.selection])
        hidden = ancestors.intersection(self.graph.hidden) - self.forbidden
        self.require_closed(covariates, hidden.union(factors))
        confounders = hidden & self.upstream & reachable(self.arrows.pred, self.causes)
        needed = ancestors.intersection(covariates)
        if not self.given(needed, confounders).path(self.causes, set(self.outcomes)):
            self.require_closed(covariates, confounders.union(factors))

    def require_closed(
        self,
        covariates: list[str],
        factors: Iterable[str] = (),
        hidden_is: Callable[[str], str] = lambda node: "a hidden confounder",
    ) -> None:
        """Refuse an open path from a cause to an outcome that is not causal."""
        if not (path := self.given(covariates, factors).path(self.causes, set(self.outcomes))):
            return
        text, meeting = self.text(path), colliders(self.cut, path)
        allowed = self.allowed()
        if spare := [node for node in path[1:-1] if node in allowed and node not in meeting]:
            sentence = f"The path {text} is open. Add {spare[0]!r} to the covariates."
            raise Obstacle(sentence, spare[:1], path)
        if meeting:
            below = reachable(self.cut.succ, meeting[:1])
            opener = next(n for n in (*covariates, *self.graph.selection, meeting[0]) if n in below)
            act = "Selection on" if opener in self.graph.selection else "Adjusting for"
            what = "the collider" if opener == meeting[0] else "a collider's consequence"
            raise Obstacle(f"{act} {what} {opener!r} opens the path {text}.", [opener], path)
        # With no collider, the path climbs to one node and comes down again.
        top = next(a for a, b in pairwise(path) if self.cut.has_edge(a, b))
        raise Obstacle(f"{top!r} is {hidden_is(top)}: {text}.", [top], path)
