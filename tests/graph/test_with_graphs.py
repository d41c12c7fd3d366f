"""Analyses that consult a graph."""

import subprocess
import sys

import pytest
from support import ANALYSES, assert_same_effects, survey, words

import deconfounder as dc

DATA = survey()
BASE = "u [hidden]; u -> {t a b c d y}; age -> {t a y}; ward -> t; "
OUTCOMES, CAUSES = BASE + "t -> {a b c}; ", BASE + "{a b c} -> y; "


def test_many_outcomes_takes_covariates_nulls_and_exposed_outcomes():
    result = ANALYSES["many_outcomes"](DATA, graph=OUTCOMES + "t <-> b")
    by_hand = ANALYSES["many_outcomes"](
        DATA, covariates="age", null_outcomes="d", whole_residual="b"
    )
    assert_same_effects(result, by_hand)
    assert "chose the covariates (age) and the nulls (d)" in words(result.assuming(r2=0.3))


def test_many_causes_takes_them_under_any_column_names(tmp_path):
    (path := tmp_path / "graph.txt").write_text(CAUSES.replace("age", "7"))
    result = ANALYSES["many_causes"](DATA.rename(columns={"age": 7}), graph=path)
    assert_same_effects(result, ANALYSES["many_causes"](DATA, covariates="age", null_causes="d"))


def test_a_formula_is_checked_by_its_columns():
    options = {"covariates": "age + I(age**2)"}
    result = ANALYSES["sensitivity"](DATA, graph=OUTCOMES, **options)
    assert_same_effects(result, ANALYSES["sensitivity"](DATA, **options))


def test_a_collider_that_is_also_a_confounder_is_kept():
    result = ANALYSES["sensitivity"](DATA, graph="t -> a; t <-> b <-> a; b -> {t a}")
    assert_same_effects(result, ANALYSES["sensitivity"](DATA, covariates="b"))


def test_what_identify_finds_can_be_run():
    graph = dc.Graph(BASE + "t -> y")
    found = graph.identify("t", "y")
    for method in ("control_outcomes", "proximal"):
        analysis, arguments = getattr(dc, method), found.applicable[method]
        chosen = analysis(DATA, **arguments | {"covariates": ()}, graph=graph)
        assert arguments["covariates"] == ["age"]
        assert_same_effects(chosen, analysis(DATA, **arguments))


def test_a_panel_adjusts_for_its_units_without_being_told():
    simulation = dc.simulate.panel()
    roles = simulation.roles
    graph = "{{{unit} {time}}} -> {{{treatment} {outcome}}}; {treatment} -> {outcome}".format(
        **roles
    )
    result = dc.panel(simulation.data, **roles, method="did", graph=graph)
    assert_same_effects(result, dc.panel(simulation.data, **roles, method="did"))
    with pytest.raises(dc.InputError, match="selected on the outcome"):
        dc.panel(simulation.data, **roles, graph=f"{graph}; {roles['outcome']} -> s; s [selected]")


@pytest.mark.parametrize(
    ("name", "graph", "options", "message"),
    [
        ("many_causes", CAUSES + "a <-> y", {}, "hidden single-cause confounder"),
        ("many_causes", CAUSES + "a -> b", {}, "One cause drives another"),
        ("many_causes", CAUSES, {"null_causes": "a"}, "A null has an effect: a -> y"),
        ("many_causes", CAUSES, {"covariates": "ward"}, "Add 'age'"),
        ("many_causes", CAUSES, {"covariates": "site"}, "no graph node 'site'"),
        ("many_causes", CAUSES + "sex -> {a y}", {}, "needs 'sex' as measured"),
        ("many_causes", CAUSES + "age [hidden]", {"covariates": "age"}, "'age' as hidden"),
        ("many_causes", BASE, {}, "No cause has a path"),
        ("many_outcomes", OUTCOMES, {"null_outcomes": "c"}, "A null has an effect: t -> c"),
        ("many_outcomes", OUTCOMES + "a -> b", {}, "One outcome drives another"),
        ("sensitivity", OUTCOMES + "b -> a", {"covariates": ["age", "b"]}, "'b' is a mediator"),
        ("sensitivity", "t -> a; t <-> b; b <-> a", {"covariates": "b"}, "collider 'b'"),
        ("sensitivity", "t -> a; t <-> b <-> a <-> t", {"covariates": "b"}, "collider 'b'"),
        ("sensitivity", "a -> t", {}, "outcome comes before"),
    ],
)
def test_what_the_graph_rules_out_is_refused(name, graph, options, message):
    with pytest.raises(dc.InputError, match=message):
        ANALYSES[name](DATA, graph=graph, **options)


def test_swapped_proxies_and_a_treated_control_are_refused():
    ends = {"treatment": "t", "outcome": "y", "graph": BASE + "t -> {y c}; a -> t; b -> y"}
    with pytest.raises(dc.InputError, match="b -> y does"):
        dc.proximal(DATA, **ends, treatment_proxies="b", outcome_proxies="d")
    with pytest.raises(dc.InputError, match="can affect a control: t -> c"):
        dc.control_outcomes(DATA, **ends, controls=["c", "d"])


def test_a_benchmark_may_be_named_as_in_the_formula():
    options = {"covariates": "age + C(ward)"}
    bare = ANALYSES["sensitivity"](DATA, **options, benchmark="ward")
    assert_same_effects(bare, ANALYSES["sensitivity"](DATA, **options, benchmark="C(ward)"))
    assert_same_effects(bare, bare.assuming(benchmark="age").assuming(benchmark="C(ward)"))


def test_what_two_causes_share_needs_a_factor_of_its_own():
    data = dc.simulate.many_causes(n_causes=3, rank=1).data.set_axis(list("abcy"), axis=1)
    graph = dc.Graph("u -> {a b c y}; a -> y; b <-> c", hidden=["u"])
    with pytest.raises(dc.InputError, match="can measure 1 hidden factor at most"):
        dc.many_causes(data, causes=list("abc"), outcome="y", graph=graph)


def test_an_analysis_without_a_graph_does_not_import_networkx():
    code = (
        "import sys; from deconfounder.graph.consult import consult; "
        "consult(None, 'sensitivity', None, {}, ()); assert 'networkx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
