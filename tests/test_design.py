"""The promises of docs/architecture.md that import-linter cannot state."""

import ast
import re
from collections import Counter
from pathlib import Path

import grimp
import networkx as nx
import pytest
from mypy import api as mypy

import deconfounder as dc

SOURCE = Path(dc.__file__).parent


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("deconfounder", cache_dir=None)
    return nx.DiGraph({m: graph.find_modules_directly_imported_by(m) for m in graph.modules})


def test_no_file_is_in_a_circle_with_its_own_package(imports):
    assert len(imports) > 200
    assert [c for c in nx.strongly_connected_components(imports) if len(c) > 1] == []


def test_estimators_build_no_pages(imports):
    builders = set(imports.predecessors("deconfounder.report.page"))
    presents = r"\.(report|cli)\.|pages?\b|plots$|charts$|tables$|verdict$|result$|consult$"
    assert len(builders) > 20
    assert [module for module in builders if not re.search(presents, module)] == []


def test_no_two_classes_share_a_name():
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in SOURCE.rglob("*.py"))
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert names["Result"] == 1
    assert [name for name, count in names.items() if count > 1] == []


PROGRAM = """
import deconfounder as dc

r = dc.many_outcomes("data.csv", treatment="t", outcomes=["a", "b"])
r.robustness, r.assuming(r2=0.3).effects, r.contrast({"a": 1}), r.choices.rank
dc.many_causes("data.csv", causes=["a", "b"], outcome="y").counterfactual({}, {})
dc.load("result.dcf", dc.PanelResult).by_period
dc.factors.FactorAnalysis(rank=dc.choose_rank("data.csv").rank), r.rank + 1
r.robustnes  # wrong
r.assuming(r_2="x")  # wrong
r.assuming(r2="x")  # wrong
dc.many_outcome  # wrong
r.counterfactual({}, {})  # wrong
dc.load("result.dcf", dc.PanelResult).assuming()  # wrong
"""


def test_slips_are_type_errors(monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).parents[1])
    (tmp_path / "program.py").write_text(PROGRAM)
    output = mypy.run([str(tmp_path / "program.py")])[0]
    found = {int(line) for line in re.findall(r"program.py:(\d+): error", output)}
    assert found == {at for at, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}
