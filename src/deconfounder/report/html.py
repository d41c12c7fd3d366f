"""The report and the notebook view. Every number in them was computed in Python."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from deconfounder.report.formatting import as_text, cell, printable
from deconfounder.report.page import Chart, Page

_REPORT_ROWS = 200
_NOTEBOOK_ROWS = 30


def _sentence(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _picture(chart: Chart, draw: Callable[[Chart], Any]) -> str:
    """As an image, in which nothing can run. The browser sets the text, in any script."""
    from deconfounder.report.charts import using_settings

    buffer = io.BytesIO()
    settings = {
        "svg.fonttype": "none",
        "svg.hashsalt": "deconfounder",
        "figure.constrained_layout.use": False,
        "figure.autolayout": False,
    }
    with using_settings(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # Left to itself, savefig draws the whole figure once more in order to lay it out.
        figure = draw(chart)
        figure.get_layout_engine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _slider(chart: Chart) -> dict[str, Any]:
    """The strength chart, arranged as effect, then series, then step."""
    frame = chart.frame
    steps = frame.drop_duplicates("r2")
    effects = []
    for name, rows in frame.groupby("effect", sort=False):
        ends = rows[["low", "high"]].to_numpy()
        finite = np.append(ends[np.isfinite(ends)], 0.0)
        left, width = finite.min(), np.ptp(finite) or 1.0
        places = np.clip(2 + 96 * (ends - left) / width, 0, 100).round(2)
        bars = [
            None if np.isnan(low) else [*place, f"{cell(low)} to {cell(high)}", low <= 0 <= high]
            for place, (low, high) in zip(places.tolist(), ends.tolist(), strict=True)
        ]
        by_series = [bars[at : at + len(steps)] for at in range(0, len(bars), len(steps))]
        effects.append({"name": printable(name), "zero": 2 - 96 * left / width, "bars": by_series})
    odds = [f", odds {cell(o)}" for o in steps["odds"]] if "odds" in steps else [""] * len(steps)
    assert chart.marks is not None
    return {
        "label": chart.labels["x"],
        "steps": [f"R² {cell(r2)}{words}" for r2, words in zip(steps["r2"], odds, strict=True)],
        "start": int(np.argmin(np.abs(steps["r2"].to_numpy() - chart.marks["r2"].iloc[0]))),
        "series": list(frame["series"].unique()),
        "effects": effects,
    }


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("deconfounder.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(sentence=_sentence, picture=_picture, as_text=as_text, cell=cell)
    return environment


def render_report(page: Page, draw: Callable[[Chart], Any]) -> str:
    slider = next((_slider(chart) for chart in page.charts if chart.kind == "strength"), None)
    template = _environment().get_template("report.html")
    return template.render(page=page, slider=slider, draw=draw, most_rows=_REPORT_ROWS)


def render_notebook(page: Page) -> str:
    return _environment().get_template("notebook.html").render(page=page, most_rows=_NOTEBOOK_ROWS)
