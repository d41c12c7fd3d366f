import inspect
import subprocess
import sys

import pandas as pd
import pytest
from support import ANALYSES, survey

import deconfounder as dc
from deconfounder import cli


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey().to_csv("data.csv")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_another_process_gives_the_functions_numbers_exactly():
    line = (
        "many-causes data.csv --causes a b c d --outcome y --covariates age site --rank 1 --out "
        "e.csv"
    )
    printed = python("-m", "deconfounder", *line.split()).stdout
    result = ANALYSES["many_causes"]("data.csv", covariates=["age", "site"])
    assert printed == result.summary() + "\n"
    written = pd.read_csv("e.csv", index_col=0, engine="pyarrow")
    pd.testing.assert_frame_equal(written, result.effects, check_exact=True, check_index_type=False)


@pytest.mark.parametrize("name", cli.ANALYSES)
def test_every_parameter_is_a_flag(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    cli.main([name.replace("_", "-"), "--help"])
    text = capsys.readouterr().out
    for parameter in inspect.signature(getattr(dc, name)).parameters.values():
        assert (
            getattr(parameter.annotation, "__metadata__", ()) == (None,)  # only Python can give it
            or parameter.name == "client"
            or parameter.kind is not parameter.KEYWORD_ONLY
            or f"--{parameter.name.replace('_', '-')}" in text
        )


def test_help_loads_no_numerical_library():
    code = (
        "import sys, deconfounder.cli as c; c.main(['many-outcomes', '--help']); "
        "print(*sys.modules)"
    )
    assert not {"numpy", "pandas", "scipy", "numba"} & set(python("-c", code).stdout.split())


def test_an_analysis_without_a_factor_model_loads_none():
    code = "import sys, deconfounder.outcomes.single.fitting; print(*sys.modules)"
    assert "deconfounder.factors.models" not in python("-c", code).stdout.split()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--covariates agee", "closest names are 'age'"),
        ("--out data.csv", "is an input"),
        ("--out missing/e.csv", "no folder"),
        ("--out e.txt", "Cannot tell the format"),
        ("--r2 much", "much"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(extra, message, capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main(f"sensitivity data.csv --treatment t --outcome a {extra}".split())
    error = capsys.readouterr().err
    assert stop.value.code == 2 and message in error and "Traceback" not in error


def test_demo_names_a_bad_seed(capsys):
    with pytest.raises(SystemExit):
        cli.main(["demo", "--seed", "-1"])
    assert "`seed` must be a whole number" in capsys.readouterr().err


def test_nothing_is_written_into_a_parquet_folder_that_was_read(tmp_path, capsys):
    (tmp_path / "parts.parquet").mkdir()
    survey().to_parquet(part := "parts.parquet/first.parquet")
    with pytest.raises(SystemExit):
        cli.main(f"sensitivity parts.parquet --treatment t --outcome a --out {part}".split())
    assert "is an input" in capsys.readouterr().err
    assert pd.read_parquet(part).shape == survey().shape


def test_demo_shows_the_truth(capsys):
    cli.main(["demo"])
    text = capsys.readouterr().out
    assert "hold 12 of 12 true effects" in text and "hold 10 of 10 true effects" in " ".join(
        text.split()
    )
