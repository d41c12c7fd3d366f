"""Ask a causal graph which analysis applies."""

from typing import TYPE_CHECKING

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.graph.result import Identification


def identify(
    graph: str,
    *,
    treatment: p.Column = None,
    outcome: p.Column = None,
    causes: p.Columns = (),
    outcomes: p.Columns = (),
    covariates: p.Columns = (),
    controls: p.Columns = (),
    treatment_proxies: p.Columns = (),
    outcome_proxies: p.Columns = (),
    hidden: p.Columns = (),
    selection: p.Columns = (),
) -> "Identification":
    """Which analysis a causal graph allows, or which node or arrow defeats them all.

    Parameters
    ----------
    graph
        A file of dagitty or DOT text, or the arrows themselves, as in "u -> {t y}; t -> y".
    treatment
        The node of the treatment. By default, those that the graph marks as exposures.
    outcome
        The node of the outcome. By default, those that the graph marks as outcomes.
    causes
        Several causes, in place of the treatment.
    outcomes
        Several outcomes.
    covariates
        Covariates to check. By default the graph chooses them.
    controls
        Control outcomes to check. By default the graph is searched for them.
    treatment_proxies
        Treatment proxies to check.
    outcome_proxies
        Outcome proxies to check.
    hidden
        Nodes that were not measured, besides those that the graph marks.
    selection
        The node that decides which rows are seen.
    """
    from deconfounder.graph.diagram import Graph

    return Graph(graph, hidden=hidden, selection=selection).identify(
        treatment,
        outcome,
        causes=causes,
        outcomes=outcomes,
        covariates=covariates or None,
        controls=controls,
        treatment_proxies=treatment_proxies,
        outcome_proxies=outcome_proxies,
    )
