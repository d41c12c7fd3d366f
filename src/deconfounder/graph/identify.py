"""Try every analysis on a question, with the helping nodes that the user or the graph offers."""

from collections.abc import Callable, Iterator
from itertools import islice, permutations

from deconfounder.graph import routes
from deconfounder.graph.paths import reachable
from deconfounder.graph.question import Obstacle, Question
from deconfounder.graph.routes import Covariates, Route

# In order of preference: those that identify the effect come before those that may only bound it.
METHODS = ("adjustment", "control_outcomes", "proximal", "many_causes", "many_outcomes")
_MOST_PAIRS = 60


class _Search:
    """A method for each analysis, which finds its helping nodes unless the user named them."""

    def __init__(self, question: Question, covariates: Covariates, offered: dict[str, list[str]]):
        self.question, self.covariates, self.offered = question, covariates, offered
        graph, arrows = question.graph, question.arrows
        self.before = reachable(arrows.pred, question.causes)
        hidden = set(graph.hidden) & (self.before | question.upstream) - question.after
        touched = reachable(arrows.succ, hidden, set(graph.measured))
        # The measured nodes that say something of the hidden ones.
        self.indicators = graph.in_order(
            (touched & set(graph.measured)) - question.ends - set(covariates or ())
        )

    def _earlier(self) -> list[str]:
        q = self.question
        return [n for n in self.indicators if n not in q.after and n not in q.forbidden]

    def adjustment(self) -> Route:
        return routes.adjustment(self.question, self.covariates)

    def control_outcomes(self) -> Route:
        q = self.question
        if self.offered["controls"]:
            return routes.control_outcomes(q, self.covariates, self.offered["controls"])
        controls = [n for n in self._earlier() if n not in self.before and n not in q.upstream]
        return _pruned(
            controls,
            2,
            lambda kept: routes.control_outcomes(q, self.covariates, kept),
            "It needs two or more measures of the hidden nodes that have no link to the treatment "
            "or outcome.",
        )

    def proximal(self) -> Route:
        obstacles = []
        for near, far in self._proxy_splits():
            try:
                return routes.proximal(self.question, self.covariates, near, far)
            except Obstacle as obstacle:
                obstacles.append(obstacle)
        raise next(iter(obstacles), None) or Obstacle(
            "It needs a measure of the hidden nodes that does not affect the outcome, and another "
            "that has no link to the treatment."
        )

    def _proxy_splits(self) -> Iterator[tuple[list[str], list[str]]]:
        q = self.question
        near, far = self.offered["treatment_proxies"], self.offered["outcome_proxies"]
        free = [
            node for node in self.indicators if node not in near + far and node not in q.forbidden
        ]
        may_be_near = near or [node for node in free if node not in q.upstream]
        may_be_far = far or [n for n in free if n not in self.before and n not in q.after]
        either = set(may_be_near) & set(may_be_far)
        sides = [[n for n in side if n not in either] for side in (may_be_near, may_be_far)]
        for node in q.graph.in_order(either):
            min(sides, key=len).append(node)
        if all(sides):
            yield sides[0], sides[1]
        if near or far:
            return
        # One proxy with a stray arrow spoils its whole set, so small sets are tried too.
        few = free[:12]
        for size in (1, 2):
            splits = (
                (list(nodes[:size]), list(nodes[size:]))
                for nodes in permutations(few, 2 * size)
                if size == 1 or (nodes[0] < nodes[1] and nodes[2] < nodes[3])
            )
            fitting = (
                s
                for s in splits
                if all(n in may_be_near for n in s[0]) and all(n in may_be_far for n in s[1])
            )
            yield from islice(fitting, _MOST_PAIRS if len(q.arrows) <= 200 else 2)

    def many_causes(self) -> Route:
        q = self.question
        if q.causes[1:] or q.outcomes[1:]:
            return routes.many_causes(q, self.covariates)
        return _pruned(
            [node for node in self._earlier() if node not in self.before],
            2,
            lambda kept: routes.many_causes(
                Question(q.graph, q.causes + kept, q.outcomes), self.covariates
            ),
            "It needs three or more causes that share the hidden nodes.",
        )

    def many_outcomes(self) -> Route:
        q = self.question
        if q.causes[1:] or q.outcomes[1:]:
            return routes.many_outcomes(q, self.covariates)
        barred = self.before | q.upstream | q.forbidden
        route = _pruned(
            [node for node in self.indicators if node not in barred],
            2,
            lambda kept: routes.many_outcomes(
                Question(q.graph, q.causes, q.outcomes + kept), self.covariates
            ),
            "It needs three or more outcomes that share the hidden nodes.",
        )
        if q.outcomes[0] in route.arguments["whole_residual"]:
            raise Obstacle(f"{q.outcomes[0]!r} has a confounder that the other outcomes lack.")
        return route


def _pruned(
    nodes: list[str], least: int, attempt: Callable[[list[str]], Route], need: str
) -> Route:
    """Try the nodes that the graph offers, leaving out each that turns out to be in the way."""
    first = None
    for _ in range(10):
        if len(nodes) < least:
            break
        try:
            return attempt(nodes)
        except Obstacle as obstacle:
            first = first or obstacle
            if not (blamed := [n for n in (*obstacle.path[:1], *obstacle.nodes) if n in nodes]):
                break
            nodes = [node for node in nodes if node != blamed[-1]]
    raise first or Obstacle(need)


def identify(
    question: Question, covariates: Covariates, offered: dict[str, list[str]]
) -> tuple[dict[str, Route], dict[str, Obstacle]]:
    """The route of each analysis that applies, and the obstacle to each of the others."""
    search = _Search(question, covariates, offered)
    found: dict[str, Route] = {}
    obstacles: dict[str, Obstacle] = {}
    single = len(question.ends) == 2
    for method in METHODS:
        try:
            if method in ("control_outcomes", "proximal") and not single:
                raise Obstacle("It takes one treatment and one outcome.")
            found[method] = getattr(search, method)()
        except Obstacle as obstacle:
            obstacles[method] = obstacle
    return found, obstacles
