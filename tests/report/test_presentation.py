import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from support import ANALYSES, survey

import deconfounder as dc
from deconfounder.report.formatting import cell
from deconfounder.wording import percent

HOSTILE = {
    "a": "<script>alert(1)</script>",
    "b": "$x^$",
    "c": "=1+1",
    "d": "</script><b>",
    "age": "@$\\bad{$",
}


def hostile(name):
    data = survey().rename(columns=HOSTILE)
    return ANALYSES[name](data, lambda c: HOSTILE.get(c, c), covariates=[HOSTILE["age"]])


@pytest.mark.parametrize("name", ANALYSES)
def test_every_plot_draws_with_names_as_text_and_has_its_numbers(name):
    result = hostile(name)
    for plot in result.plots:
        result.plot(plot).savefig(io.BytesIO(), format="png", dpi=30)
        assert len(result.plot_data(plot))
    assert set(result.effects.index) <= {
        text.get_text() for text in result.plot("effects").findobj(Text)
    }
    assert "<script>" not in result._repr_html_()


def test_a_forest_of_thousands_stays_one_page():
    table = pd.DataFrame({"estimate": np.linspace(-1, 1, 5000), "se": 0.1, "df": 50})
    figure = dc.sensitivity_from_estimates(table).plot()
    assert figure.get_size_inches().max() < 10 and len(figure.axes[0].get_yticks()) < 15


def test_exports_keep_names_as_text_and_infinity_as_infinity(tmp_path):
    result = dc.many_causes(survey().rename(columns=HOSTILE), causes=["=1+1", "$x^$"], outcome="y")
    for suffix in ("csv", "json", "parquet"):
        result.export(tmp_path / f"effects.{suffix}")
    rows = list(csv.DictReader((tmp_path / "effects.csv").read_text().splitlines()))
    assert [row["cause"] for row in rows] == ["'=1+1", "$x^$"]
    assert float(rows[0]["naive"]) == result.effects["naive"].iloc[0]
    assert json.loads((tmp_path / "effects.json").read_text())[0]["bound_low"] == "-Infinity"
    assert pd.read_parquet(tmp_path / "effects.parquet")["cause"].tolist() == ["=1+1", "$x^$"]


def test_a_result_cannot_be_changed():
    result = hostile("sensitivity")
    effects = result.effects
    effects["naive"] = 0.0
    assert result.effects["naive"].iloc[0] != 0
    with pytest.raises(AttributeError):
        result.rank = 3


def test_the_report_works_offline_in_a_browser(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the path")
    from playwright.sync_api import sync_playwright

    result = hostile("many_outcomes")
    result.report(tmp_path / "report.html")
    curves = result.plot_data("strength")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        trouble = []
        for event in ("dialog", "pageerror", "requestfailed"):
            page.on(event, lambda what: trouble.append(what))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("h2").all_inner_texts()[:3] == [
            "What this shows",
            "What was assumed",
            "Effects",
        ]
        assert set(page.locator(".name").all_inner_texts()) == set(result.effects.index)
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == len(result.plots) and min(widths) > 0

        name, shown = page.locator(".name").first.inner_text(), page.locator(".range").first
        for step, source in ((None, result), (24, result.assuming(r2=curves["r2"].max()))):
            if step:
                page.locator("#strength").fill(str(step))
            row = source.effects.loc[name]
            assert shown.inner_text() == f"{cell(row['bound_low'])} to {cell(row['bound_high'])}"
        page.locator(".toggle input").first.uncheck()
        assert shown.is_hidden() and page.locator(".range").nth(1).is_visible()
    assert not trouble


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0.975, "97.5%"),
        (1e-6, "<0.01%"),
        (-0.25, "-25%"),
        (-1e-6, ">-0.01%"),
        (np.nan, "an unknown share"),
    ],
)
def test_percentages(share, text):
    assert percent(share) == text
