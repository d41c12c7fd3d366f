"""Run each page's Python blocks and `deconfounder` commands, in order, in an empty folder."""

import doctest
import inspect
import re
import shlex
from pathlib import Path

import pytest

import deconfounder as dc
from deconfounder import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": __name__}
    for language, code in BLOCK.findall(text):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.replace("\\\n", " ").splitlines():
            if language == "sh" and line.startswith("deconfounder "):
                cli.main(shlex.split(line, comments=True)[1:])
    links = re.findall(r"\]\((?!http|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def documented():
    """Each public function, by its name."""
    for name in dc.__all__:
        if inspect.isfunction(found := getattr(dc, name)):
            yield name, found
    for module in (dc.simulate, dc.datasets):
        for name, found in inspect.getmembers(module, inspect.isfunction):
            if name in getattr(module, "__all__", ["nhanes"]):
                yield f"{module.__name__.rpartition('.')[2]}.{name}", found


@pytest.mark.parametrize("name", dict(documented()))
def test_each_public_function_says_what_it_returns_and_its_example_runs(
    name, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(dict(documented())[name])
    assert text.index("\nReturns\n---") < text.index("\nExamples\n---")
    example = doctest.DocTestParser().get_doctest(text, {"dc": dc}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
