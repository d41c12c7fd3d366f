"""The graph that users build and question."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx
import pandas as pd

from deconfounder.data.arguments import whole_number
from deconfounder.data.files.opening import reading
from deconfounder.data.names import as_names, expand
from deconfounder.errors import InputError
from deconfounder.graph import routes
from deconfounder.graph.identify import Identification, identify
from deconfounder.graph.layout import MOST_DRAWN, MOST_DRAWN_ARROWS, graph_charts
from deconfounder.graph.paths import Conditioned, minimal_separators, path_text
from deconfounder.graph.question import Obstacle, Question
from deconfounder.graph.roles import roles_frame
from deconfounder.graph.text import MOST_ARROWS, MOST_CHARACTERS, Sketch, parse, require_few_arrows
from deconfounder.wording import counted, listed, named

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _is_file(path: str | os.PathLike[str]) -> bool:
    try:
        return Path(path).expanduser().is_file()
    except (OSError, RuntimeError, ValueError):  # text that is no possible name
        return False


def _read(path: str | os.PathLike[str]) -> str:
    if not _is_file(path):
        raise InputError(
            f"There is no graph file {str(path)[:200]!r}. Give a file, or arrows such as 'a -> b'."
        )
    with reading(path := Path(path).expanduser()), path.open(encoding="utf-8-sig") as stream:
        return stream.read(MOST_CHARACTERS + 1)


def _sketch(source: Any) -> Sketch:
    if isinstance(source, str) and re.search(r"->|<-|--|[{;\n]", source):
        return parse(_read(source) if _is_file(source) else source)
    if isinstance(source, str | os.PathLike):
        return parse(_read(source))
    sketch = Sketch()
    if isinstance(source, nx.Graph):
        if not source.is_directed():
            raise InputError("A networkx graph must be directed.")
        sketch.nodes = {
            str(node): {str(k): str(v) for k, v in attributes.items() if pd.isna(v) is not True}
            for node, attributes in source.nodes.items()
        }
        source = source.edges()
    elif isinstance(source, pd.DataFrame):
        source = source.itertuples(index=False, name=None)
    if not isinstance(source, Iterable):
        raise InputError(
            f"A graph is text, a file or a list of pairs, not a {type(source).__name__}."
        )
    for at, pair in enumerate(islice(source, MOST_ARROWS + 1), 1):
        if len(ends := as_names(pair)) != 2 or any(pd.isna(end) is True for end in ends):
            raise InputError(f"Arrow {at:,} is {pair!r}. Give each as a pair: (cause, effect).")
        sketch.arrows.append((str(ends[0]), str(ends[1])))
    require_few_arrows(len(sketch.arrows))
    return sketch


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


class Graph:
    """A causal directed acyclic graph. Its nodes are named like the columns of the data.

    Parameters
    ----------
    source
        Text such as ``"u -> {a y}; a -> y"``, dagitty or DOT text, a file of any of these, pairs
        (cause, effect), or a networkx graph. ``a <-> b`` is a hidden common cause.
    hidden
        The nodes that were not measured, besides those that the text marks.
    selection
        A node that decides which rows have an outcome, or are in the data at all.
    """

    def __init__(self, source: Any, *, hidden: Any = (), selection: Any = ()):
        sketch = source._sketch if isinstance(source, Graph) else _sketch(source)
        arrows = nx.DiGraph()
        arrows.add_nodes_from(sketch.nodes)
        arrows.add_edges_from(sketch.arrows)
        self._written: list[str] = list(arrows)
        if not self._written:
            raise InputError("The graph has no nodes. Write its arrows as in 'a -> b; b -> c'.")
        unseen = {*sketch.marked("hidden"), *self._names(hidden)}
        selecting = {*sketch.marked("selection"), *self._names(selection)}
        if isinstance(source, Graph):
            unseen |= set(source.hidden) & set(arrows)
            selecting |= set(source.selection)
        for pair in dict.fromkeys(tuple(sorted(pair)) for pair in sketch.confounded):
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
        self._sketch: Sketch = sketch
        self.arrows: nx.DiGraph = nx.freeze(arrows)
        self.selection: list[str] = self.in_order(selecting)
        self.hidden: list[str] = self.in_order(unseen - selecting)
        self.measured: list[str] = self.in_order(set(arrows) - unseen - selecting)

    def in_order(self, nodes: set[str]) -> list[str]:
        """These nodes, with parents before their children."""
        return [node for node in self.nodes if node in nodes]

    def marked(self, mark: str) -> list[str]:
        """The nodes that the text marks as ``exposure``, ``outcome`` or ``adjusted``."""
        return self._sketch.marked(mark)

    @property
    def positions(self) -> dict[str, tuple[float, float]]:
        """Where the text puts each node."""
        found = {}
        for node, attributes in self._sketch.nodes.items():
            with suppress(ValueError):
                x, y = map(float, attributes.get("pos", "").rstrip("!").split(","))
                if abs(x) + abs(y) < 1e9:
                    found[node] = x, y
        for node in set(self.hidden) - set(self._sketch.nodes):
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

    def _question(self, treatment: Any, outcome: Any) -> Question:
        ends = []
        for given, mark, argument in (
            (treatment, "exposure", "treatment"),
            (outcome, "outcome", "outcome"),
        ):
            ends.append(self.require_measured(as_names(given) or self.marked(mark)))
            if not ends[-1]:
                raise InputError(f"Give `{argument}`, or mark a node of the graph as [{mark}].")
        return Question(self, *ends)

    def _apart(self, question: Question, **roles: Any) -> dict[str, list[str]]:
        """The nodes of each further role."""
        found, taken = {}, set(question.ends)
        for role, given in roles.items():
            found[role] = self.require_measured(given)
            if twice := [node for node in found[role] if node in taken]:
                raise InputError(f"`{role}` has {listed(twice)}, which has another role too.")
            taken.update(found[role])
        return found

    def d_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether the graph makes two sets of nodes independent, given exactly these others."""
        left, right, held = self._names(first), set(self._names(second)), self._names(given)
        if (
            not left
            or not right
            or len({*left, *right, *held}) < len(left) + len(right) + len(held)
        ):
            raise InputError("d-separation needs two sets of nodes, and no node in two places.")
        return not Conditioned(self.arrows, held).path(left, right)

    def backdoor_paths(
        self, treatment: Any = None, outcome: Any = None, given: Any = (), most: int = 50
    ) -> pd.DataFrame:
        """The shortest paths that start with an arrow into the treatment, and what blocks each.

        If any is open, given these nodes and selection, an open one is the first row.
        """
        question, most = self._question(treatment, outcome), whole_number("most", most, 1)
        arrows = nx.DiGraph(self.arrows)
        arrows.remove_edges_from(self.arrows.out_edges(question.causes))
        held = Conditioned(arrows, [*self._names(given), *self.selection])
        paths = [held.path(question.causes, set(question.outcomes))]
        skeleton = nx.DiGraph([*arrows.edges, *((head, tail) for tail, head in arrows.edges)])
        skeleton.remove_edges_from(list(skeleton.in_edges(question.causes)))
        skeleton.add_edges_from(
            [*((0, n) for n in question.causes), *((n, 1) for n in question.outcomes)]
        )
        with suppress(nx.NetworkXNoPath):
            paths += [path[1:-1] for path in islice(nx.shortest_simple_paths(skeleton, 0, 1), most)]
        blockers = {path_text(arrows, path): held.blockers(path) for path in paths if path}
        rows = [(text, not nodes, named(nodes)) for text, nodes in blockers.items()]
        return pd.DataFrame(rows[:most], columns=["path", "open", "blocked_by"])

    def adjustment_sets(
        self, treatment: Any = None, outcome: Any = None, most: int = 50
    ) -> list[list[str]]:
        """Up to ``most`` minimal sets of covariates that remove all bias. ``[[]]`` needs none.

        Each holds the nodes that are marked as adjusted.
        """
        question = self._question(treatment, outcome)
        adjusted = self._apart(question, adjusted=self.marked("adjusted"))["adjusted"]
        try:
            question.require_sound(adjusted)
        except Obstacle:
            return []
        cuts = minimal_separators(
            question.cut,
            question.causes,
            question.outcomes,
            question.allowed() - set(adjusted),
            [*self.selection, *adjusted],
        )
        found = islice(cuts, whole_number("most", most, 1))
        return sorted(
            (self.in_order({*cut, *adjusted}) for cut in found), key=lambda cut: (len(cut), cut)
        )

    def is_adjustment_set(self, treatment: Any, outcome: Any, covariates: Any) -> bool:
        """Whether adjusting for exactly these covariates removes all bias."""
        question = self._question(treatment, outcome)
        try:
            routes.adjustment(question, self._apart(question, covariates=covariates)["covariates"])
        except Obstacle:
            return False
        return True

    def roles(self, treatment: Any = None, outcome: Any = None) -> pd.DataFrame:
        """Each node's role, for one or more causes and outcomes."""
        return roles_frame(self._question(treatment, outcome))

    def identify(
        self,
        treatment: Any = None,
        outcome: Any = None,
        *,
        causes: Any = None,
        outcomes: Any = None,
        covariates: Any = None,
        controls: Any = (),
        treatment_proxies: Any = (),
        outcome_proxies: Any = (),
    ) -> Identification:
        """Which analyses apply, with what columns, or which node or arrow defeats them all.

        Covariates, controls and proxies that are given are checked; the others are looked for.
        """
        question = self._question(
            as_names(treatment) + as_names(causes), as_names(outcome) + as_names(outcomes)
        )
        if covariates is None:
            covariates = self.marked("adjusted") or None
        offered = self._apart(
            question,
            covariates=covariates,
            treatment_proxies=treatment_proxies,
            outcome_proxies=outcome_proxies,
        ) | self._apart(question, covariates=covariates, controls=controls)
        return identify(question, None if covariates is None else offered["covariates"], offered)

    def plot(self) -> Figure:
        """A matplotlib figure of the graph."""
        from deconfounder.report.charts import draw

        if not (charts := graph_charts(self, self.marked("exposure"), self.marked("outcome"))):
            raise InputError(
                f"A drawing holds {MOST_DRAWN} nodes and {MOST_DRAWN_ARROWS} arrows at most. "
                f"{self.describe()}"
            )
        return draw(charts[0])

    def describe(self) -> str:
        """The graph's size, and the nodes that are not measured."""
        size = f"{counted(len(self.nodes), 'node')} and {counted(len(self.arrows.edges), 'arrow')}"
        hidden = f"Hidden: {named(self.hidden, 12)}." if self.hidden else "No node is hidden."
        selection = f" Selection: {named(self.selection)}." if self.selection else ""
        return f"The graph has {size}. {hidden}{selection}"

    def __repr__(self) -> str:
        return f"<Graph: {self.describe()}>"
