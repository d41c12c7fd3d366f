"""Graphs from text, files and lists."""

import networkx as nx
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import deconfounder as dc

ARROWS = {("u", "t"), ("u", "blood pressure"), ("t", "blood pressure"), ("âge", "t")}
SAME = {
    "bare": 'u -> {t "blood pressure"}; âge -> t -> "blood pressure"  # a comment\nu [hidden]',
    "backwards": '"blood pressure" <- {t u}, t <- u, t <- âge; u [latent]',
    "dagitty": """dag {
        bb="-3,-0.5,2,1.2"
        "blood pressure" [outcome,pos="1.000,-0.250"]
        t [exposure,pos="-2.000,1.000"]
        u [latent,pos="0,0"]
        "âge" [adjusted]
        t -> "blood pressure" [pos="0.1,0.2"]
        u -> { t "blood pressure" } "âge" -> t
        }""",
    "dot": """/* drawn
        by a tool */ strict DiGraph "my study" {
        graph [rankdir=LR]; ranksep=.5
        subgraph cluster_0 { node [latent=true]; u [label=<<b>U</b>; x>] }
        node [shape=box] edge [penwidth=-1.5]
        u:e -> t:w:n, "blood " + "pressure";  // two heads
        t -> âge [dir=back]; âge -> u [style=invis]
        t -> "blood pressure" [label="a \\" ; b"][color=red]
        t [latent=false]
        }""",
    "dowhy": 'digraph { u [observed="no"]; u -> t; u -> "blood pressure"; âge -> t; '
    't -> "blood pressure" }',
}


@pytest.mark.parametrize("name", SAME)
def test_each_language_gives_the_same_graph(name, tmp_path):
    path = tmp_path / "graph.txt"
    path.write_bytes(SAME[name].replace("\n", "\r\n").encode("utf-8-sig"))
    for source in (SAME[name], path, str(path)):
        graph = dc.Graph(source)
        assert (set(graph.arrows.edges), graph.hidden, len(graph.nodes)) == (ARROWS, ["u"], 4)


@pytest.mark.parametrize("form", [list, nx.DiGraph, pd.DataFrame, dc.Graph])
def test_pairs_give_it_too(form):
    graph = dc.Graph(form(sorted(ARROWS)), hidden="u")
    assert (set(graph.arrows.edges), graph.hidden) == (ARROWS, ["u"])


def test_marks_are_the_default_question():
    graph = dc.Graph("dag { t [exposure] y [outcome] s [selected] x -> {t y s} t -> y }")
    assert (graph.adjustment_sets(), graph.selection) == ([["x"]], ["s"])


@pytest.mark.parametrize("text", ["a <-> b", "digraph { b -> a [dir=both] }", "a<->b; b<->a"])
def test_a_double_arrow_is_one_hidden_common_cause(text):
    graph = dc.Graph(text)
    assert [sorted(graph.arrows.succ[node]) for node in graph.hidden] == [["a", "b"]]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a -> b -> c -> a", "cycle: . -> . -> . -> ."),
        ("a -> a", "cycle: a -> a"),
        ("a -> b\nb -- c", "line 2.*needs a direction"),
        ("pag { a @-> b }", "needs a direction"),
        ("blood pressure -> y", "name with spaces"),
        ("t -> blood pressure", "name with spaces"),
        ("dag { il-6 -> y }", "hyphen"),
        ("u -> a, b", "u -> {a b}"),
        ("a -> u [hidden]", "statement of its own"),
        ("a -> b; b [hiden]", "no mark 'hiden'"),
        ('a -> "b', "never closed"),
        ("dag { a -> b", "closing } is missing"),
        ("a ->", "a name should come"),
        ("dag { }", "no nodes"),
        ("missing.dot", "no graph file"),
        ([("a", "b", "c")], "Arrow 1"),
        ([("a", None)], "Arrow 1"),
        (nx.path_graph(3), "directed"),
        pytest.param("{" * 5000, "nested", id="deep"),
        pytest.param("a -> b;" * 200_000, "limit", id="long"),
        pytest.param(
            " -> ".join(["{" + " ".join(map(str, range(999))) + "}"] * 2), "limit", id="wide"
        ),
    ],
)
def test_a_mistake_is_named(source, message):
    with pytest.raises(dc.InputError, match=message):
        dc.Graph(source)


PIECES = [*'abc{}[];,=:+"\\<>#\n -', "->", "<-", "<->", "--", "/*", "*/", "dag", "digraph {"]
PIECES += ["subgraph", "node", "edge", "latent", "selected", "pos", "dir=both", " a -> b ", "\0"]


@settings(max_examples=400)
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
@example("~nobody/graph")
@example("~\0")
@example("x" * 5000)
@example("a ->\x1c")
def test_any_text_gives_a_graph_or_an_input_error(text):
    try:
        graph = dc.Graph(text)
    except dc.InputError as error:
        assert str(error).endswith(".")
    else:
        assert nx.is_directed_acyclic_graph(graph.arrows) and graph.nodes


@pytest.mark.parametrize("unset", [None, float("nan"), 0.0, False])
def test_an_empty_or_false_attribute_marks_nothing(unset):
    arrows = nx.DiGraph([("u", "a")])
    nx.set_node_attributes(arrows, {"u": 1.0, "a": unset}, "hidden")
    assert dc.Graph(arrows).hidden == ["u"]


@pytest.mark.parametrize("kind", ["mag", "pag"])
def test_an_ancestral_graph_is_not_read_as_a_dag(kind):
    with pytest.raises(dc.InputError, match=f"a {kind} is an ancestral graph"):
        dc.Graph(kind + " { x -> y }")


def test_dagittys_first_format():
    nodes = "x E @0,1\r\ny O @2,1\r\nblood%20type A @1,0\r\nu U\r\nv 1\r\n"
    graph = dc.Graph(nodes + "\r\nx y @1,2\r\nblood%20type x y\r\nu x v\r\n")
    same = dc.Graph('x -> y; "blood type" -> {x y}; u -> {x v}')
    assert set(graph.arrows.edges) == set(same.arrows.edges) and graph.hidden == ["u"]
    assert graph.adjustment_sets() == [["blood type"]] and graph.positions["y"] == (2, 1)
    with pytest.raises(dc.InputError, match=r"line 7.*'z' is not among the nodes"):
        dc.Graph(nodes + "\nx z")


def test_bare_arrows_take_attributes_but_not_the_marks_of_nodes():
    graph = dc.Graph('x -> y [pos="1,2"]; z -> x [beta=-0.4, label="a"]')
    assert set(graph.arrows.edges) == {("x", "y"), ("z", "x")}
    with pytest.raises(dc.InputError, match="statement of its own"):
        dc.Graph("x -> y [hidden]")


def test_adjusted_nodes_are_in_every_adjustment_set():
    ends = "x [exposure]; y [outcome]; m [adjusted]; x -> y; "
    collider = ends + "a -> {x m}; b -> {m y}"
    assert sorted(map(sorted, dc.Graph(collider).adjustment_sets())) == [["a", "m"], ["b", "m"]]
    assert dc.Graph(collider, hidden=["a", "b"]).adjustment_sets() == []
    assert dc.Graph(ends + "x -> m -> y").adjustment_sets() == []
