"""The graph that users build and question."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import networkx as nx
import pandas as pd

from deconfounder.data.arguments import whole_number
from deconfounder.data.names import as_names
from deconfounder.errors import InputError
from deconfounder.graph import routes
from deconfounder.graph.dag import Dag
from deconfounder.graph.identify import identify
from deconfounder.graph.page import (
    MOST_DRAWN,
    MOST_DRAWN_ARROWS,
    graph_charts,
    graph_sentence,
    identification_page,
)
from deconfounder.graph.paths import Conditioned, minimal_separators, path_text
from deconfounder.graph.question import Obstacle, Question
from deconfounder.graph.result import Identification
from deconfounder.graph.roles import roles_frame
from deconfounder.wording import listed, named

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Graph(Dag):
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

    def _question(self, treatment: Any, outcome: Any) -> Question:
        ends = []
        for given, mark in ((treatment, "exposure"), (outcome, "outcome")):
            ends.append(self.require_measured(as_names(given) or self.marked(mark)))
            if not ends[-1]:
                argument = "treatment" if mark == "exposure" else mark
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
        overlap = len({*left, *right, *held}) < len(left) + len(right) + len(held)
        if not left or not right or overlap:
            raise InputError("d-separation needs two sets of nodes, and no node in two places.")
        return not Conditioned(self.arrows, held).path(left, right)

    def backdoor_paths(
        self, treatment: Any = None, outcome: Any = None, given: Any = (), most: int = 50
    ) -> pd.DataFrame:
        """The shortest paths that start with an arrow into the treatment, and what blocks each.

        If any is open, given these nodes and selection, an open one is the first row.

        Returns
        -------
        DataFrame
            With the columns ``path``, ``open`` and ``blocked_by``.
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

        Returns
        -------
        Identification
            Its ``method`` is the preferred analysis, and its ``arguments`` the columns to use.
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
        given = None if covariates is None else offered["covariates"]
        found, obstacles = identify(question, given, offered)
        return Identification(
            page=identification_page(question, given, found, obstacles),
            applicable={method: route.arguments for method, route in found.items()},
            obstacles={method: obstacle.nodes for method, obstacle in obstacles.items()},
        )

    def plot(self) -> Figure:
        """A matplotlib figure of the graph."""
        from deconfounder.report.charts import draw

        if not (charts := graph_charts(self, self.marked("exposure"), self.marked("outcome"))):
            raise InputError(
                f"A drawing holds {MOST_DRAWN} nodes and {MOST_DRAWN_ARROWS} arrows at most. "
                f"{graph_sentence(self)}"
            )
        return draw(charts[0])

    def __repr__(self) -> str:
        return f"<Graph: {graph_sentence(self)}>"
