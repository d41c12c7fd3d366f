"""What graphs allow, against networkx, the definitions, and exact linear algebra."""

import re
from itertools import chain, combinations

import networkx as nx
import numpy as np
import pytest
from support import words

import deconfounder as dc
from deconfounder import cli


class Linear:
    """A random graph with random linear mechanisms, and its exact covariance."""

    def __init__(self, seed, size=8, edges=None):
        rng = np.random.default_rng(seed)
        self.names = [f"v{at}" for at in range(size)]
        if edges is None:
            edges = [pair for pair in combinations(self.names, 2) if rng.random() < 0.35]
        self.arrows = nx.DiGraph(edges)
        self.arrows.add_nodes_from(self.names)
        self.names, self.rng = list(self.arrows), rng
        linked = nx.to_numpy_array(self.arrows)
        self.slopes = (
            linked * rng.uniform(0.5, 1.5, linked.shape) * rng.choice([-1, 1], linked.shape)
        )
        total = np.linalg.inv(np.eye(len(linked)) - self.slopes)
        self.covariance = total.T @ total

    def block(self, rows, columns):
        return self.covariance[np.ix_(*([self.names.index(n) for n in g] for g in (rows, columns)))]

    def fitted(self, outcome, regressors, instruments=None):
        instruments = instruments or regressors
        moments = self.block(instruments, regressors), self.block(instruments, [outcome])[:, 0]
        return np.linalg.lstsq(*moments, rcond=1e-10)[0]

    def effects(self, causes, outcome):
        at, slopes = [self.names.index(cause) for cause in causes], self.slopes.copy()
        slopes[:, at] = 0
        return np.linalg.inv(np.eye(len(slopes)) - slopes)[at, self.names.index(outcome)]


def subsets(items):
    return map(list, chain.from_iterable(combinations(items, k) for k in range(len(items) + 1)))


def test_d_separation_agrees_with_networkx():
    answers = []
    for seed in range(150):
        world = Linear(seed)
        a, b, c, *rest = world.rng.permutation(world.names).tolist()
        given = rest[: seed % 5]
        answers.append(nx.is_d_separator(world.arrows, {a}, {b, c}, set(given)))
        assert dc.Graph(world.arrows).d_separated(a, [b, c], given) == answers[-1]
    assert 15 < sum(answers) < 135


def test_approved_sets_and_only_those_give_the_true_effect():
    """Selection on a normal variable is conditioning on it."""
    approved = refused = 0
    for seed in range(120):
        world = Linear(seed)
        *causes, outcome = sorted(
            world.rng.choice(world.names, 2 + (seed % 3 == 0), replace=False).tolist()
        )
        rest = [
            n for n in world.rng.permutation(world.names).tolist() if n not in [*causes, outcome]
        ]
        hidden, selection, measured = rest[:1], rest[1 : 1 + seed % 2], rest[1 + seed % 2 :]
        graph = dc.Graph(world.arrows, hidden=hidden, selection=selection)
        truth, valid = world.effects(causes, outcome), []
        for covariates in subsets(measured):
            slopes = world.fitted(outcome, causes + covariates + selection)[: len(causes)]
            is_valid = graph.is_adjustment_set(causes, outcome, covariates)
            # With no effect to find, the outcome's consequences do no harm but are still barred.
            if is_valid or not np.allclose(truth, 0, atol=1e-8):
                assert is_valid == np.allclose(slopes, truth, atol=1e-8), (seed, covariates)
            valid += [set(covariates)] * is_valid
            approved, refused = approved + is_valid, refused + (not is_valid)
        minimal = [each for each in valid if not any(other < each for other in valid)]
        found = graph.adjustment_sets(causes, outcome)
        assert sorted(map(sorted, found)) == sorted(map(sorted, minimal))
        chosen = graph.identify(causes, outcome).applicable.get("adjustment")
        assert set(chosen["covariates"]) in valid if valid else chosen is None
    assert approved > 300 and refused > 300


def test_approved_proxies_give_the_true_effect():
    approved = 0
    for seed in range(120):
        rng = np.random.default_rng(seed)
        order = ["u", "h", *rng.permutation(list("abcdt")).tolist(), "y"]
        edges = [
            (a, b) for a, b in combinations(order, 2) if rng.random() < (0.7 if a == "u" else 0.25)
        ]
        world = Linear(seed, 0, [*edges, ("u", "t"), ("u", "y"), ("t", "y"), ("h", "y")])
        found = dc.Graph(world.arrows, hidden=["u", "h"]).identify("t", "y")
        if route := found.applicable.get("proximal"):
            known = ["t", *route["covariates"]]
            near, far = known + route["treatment_proxies"], known + route["outcome_proxies"]
            assert world.fitted("y", far, near)[0] == pytest.approx(world.effects(["t"], "y")[0])
            approved += 1
    assert approved > 20


def test_backdoor_paths_are_those_of_the_definition():
    for seed in range(25):
        world = Linear(seed, 7)
        frame = dc.Graph(world.arrows).backdoor_paths("v3", "v6", given="v1", most=1000)
        paths = nx.all_simple_paths(world.arrows.to_undirected(), "v3", "v6")
        expected = [path for path in paths if world.arrows.has_edge(path[1], "v3")]
        assert sorted(text.split()[::2] for text in frame["path"]) == sorted(expected)
        world.arrows.remove_edges_from(list(world.arrows.out_edges("v3")))
        assert frame["open"].any() != nx.is_d_separator(world.arrows, "v3", "v6", {"v1"})


FOODS = "{u w} -> {a b c d e f}; {u a b c d} -> y; shop -> {a y}; u [hidden]; w [hidden]; "


def test_roles_follow_the_thesis():
    graph = dc.Graph(
        FOODS + "price -> b; genes -> y; u -> {s p}; a -> m -> y; {a y} -> k", selection="s"
    )
    assert graph.roles(list("abcdef"), "y")["role"].drop(list("bcdef")).to_dict() == {
        "a": "cause",
        "y": "outcome",
        "u": "multi-cause confounder",
        "shop": "single-cause confounder",
        "w": "multi-cause covariate",
        "price": "single-cause covariate",
        "genes": "outcome covariate",
        "s": "selection",
        "p": "proxy",
        "m": "mediator",
        "k": "collider",
    }


@pytest.mark.parametrize(
    "extra", ["", "u -> s; s [selected]", "a -> s; s [selected]", "a -> m -> y"]
)
def test_many_causes_applies_with_the_graphs_covariates_and_nulls(extra):
    found = dc.Graph(FOODS + extra).identify(causes=list("abcdef"), outcome="y")
    assert found.method == "many_causes" and "Completeness" in " ".join(found.assumptions)
    assert (found.arguments["covariates"], found.arguments["null_causes"]) == (["shop"], ["e", "f"])


@pytest.mark.parametrize(
    ("extra", "covariates", "culprits", "message"),
    [
        ("shop [hidden]", None, ["shop"], "hidden single-cause confounder.*a <- shop -> y"),
        ("h -> {u b y}; h [hidden]", None, ["h"], "hidden single-cause confounder"),
        ("h -> {b c y}; h [hidden]", None, ["h"], "only two causes"),
        ("a -> m -> y", ["shop", "m"], ["m"], "'m' is a mediator"),
        ("{a y} -> k", ["shop", "k"], ["k"], "'k' is a collider"),
        ("b <-> k; k <-> y", ["shop", "k"], ["k"], "collider 'k' opens"),
        ("", [], ["shop"], "Add 'shop'"),
        ("a -> b", None, ["a", "b"], "One cause drives another: a -> b"),
        ("y -> s; s [selected]", None, ["s"], "selected on the outcome"),
        ("{u a} -> s; s [selected]", None, ["s"], "both a confounder and a cause"),
        (
            "{g h} -> {a b c d}; g [hidden]; h [hidden]",
            None,
            list("uwgh"),
            "3 hidden factors at most",
        ),
    ],
)
def test_what_defeats_every_method_is_named(extra, covariates, culprits, message):
    found = dc.Graph(FOODS + extra).identify(
        causes=list("abcdef"), outcome="y", covariates=covariates
    )
    assert found.method is None and found.obstacles["many_causes"] == culprits
    assert re.search(message, found.page.verdict[0])


@pytest.mark.parametrize(
    ("extra", "methods"),
    [
        ("", []),
        ("u -> z", []),
        ("u -> {z w}; z -> t; w -> y", ["proximal"]),
        ("u -> {z w}; z -> y; w -> y", ["many_causes"]),
        ("u -> {z w}; t -> {z w}", ["many_outcomes"]),
        ("u -> {z w}", ["control_outcomes", "proximal", "many_causes", "many_outcomes"]),
        ("u -> {z w}; t <-> y", []),
        ("u -> {z w}; z -> w", []),
        ("u -> x -> y; u -> {z w}; y -> s; s [selected]", []),
    ],
)
def test_helping_nodes_are_found(extra, methods):
    found = dc.Graph("u -> {t y}; t -> y; u [hidden]; " + extra).identify("t", "y")
    assert list(found.applicable) == methods


def test_an_instrument_is_no_covariate():
    found = dc.Graph("z -> t -> y; x -> {t y}; v -> y").identify("t", "y")
    assert found.arguments["covariates"] == ["x", "v"]


def test_the_command_draws_and_saves(tmp_path, capsys):
    name = "<b>$x^$</b>"
    text = f'"{name}" -> {{t y}}; t -> y'
    outputs = ["--report", str(tmp_path / "graph.html"), "--save", str(tmp_path / "graph.dcf")]
    cli.main(["identify", text, "--treatment", "t", "--outcome", "y", "--hidden", name, *outputs])
    loaded = dc.load(tmp_path / "graph.dcf")
    assert loaded.method is None and f"'{name}' is a hidden confounder" in words(loaded)
    assert capsys.readouterr().out == loaded.summary() + "\n"
    assert name not in (tmp_path / "graph.html").read_text(encoding="utf-8")
    assert name in [text.get_text() for text in loaded.plot().axes[0].texts]
