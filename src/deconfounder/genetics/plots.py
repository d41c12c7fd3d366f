"""Charts of a genome-wide scan."""

from typing import Any

import numpy as np

from deconfounder.report.charts.style import BLUE, GREY, RED, SKY, Picture, label
from deconfounder.report.page import Chart

_EVIDENCE = "\u2212log\u2081\u2080 p"
_COLOURS = {"naive": (GREY, "#BBBBBB"), "adjusted": (BLUE, SKY)}
# Thousands of points are drawn as one image, which keeps a report small.
_POINTS: Any = {"linestyle": "", "marker": "o", "markeredgewidth": 0, "rasterized": True}


def manhattan(figure: Picture, chart: Chart) -> None:
    figure.set_size_inches(9, 5.5)
    assert chart.marks is not None
    for axes, (series, colours) in zip(
        figure.subplots(2, sharex=True), _COLOURS.items(), strict=True
    ):
        points = chart.frame[chart.frame["series"] == series]
        for parity, colour in enumerate(colours):
            own = points[points["band"] % 2 == parity]
            axes.plot(own["x"], own["minus_log10_p"], color=colour, markersize=3, **_POINTS)
        axes.axhline(-np.log10(5e-8), color=RED, linewidth=0.8, linestyle="--")
        axes.set(title=series, ylabel=_EVIDENCE, xmargin=0.01)
        axes.set_ylim(bottom=0)
    if len(chart.marks) > 1:
        wide = chart.marks[chart.marks["width"] > chart.marks["width"].sum() / 60]
        axes.set_xticks(
            wide["x"],
            [label(name, 8).removeprefix("chr") for name in wide["chromosome"]],
            fontsize=7.5,
        )
    axes.set_xlabel("chromosome" if len(chart.marks) > 1 else "distance from the first variant")


def quantiles(figure: Picture, chart: Chart) -> None:
    for axes, (series, colours) in zip(figure.subplots(1, 2), _COLOURS.items(), strict=True):
        points = chart.frame[chart.frame["series"] == series]
        axes.plot(
            points["expected"], points["observed"], color=colours[0], markersize=3.5, **_POINTS
        )
        axes.plot(*[[0, points["expected"].max()]] * 2, color="black", linewidth=0.8)
        axes.set(
            title=chart.labels[series],
            xlabel=f"expected {_EVIDENCE}",
            ylabel=f"observed {_EVIDENCE}",
        )


def components(figure: Picture, chart: Chart) -> None:
    frame, count = chart.frame, chart.frame.shape[1]
    if count == 1:
        axes = figure.add_subplot(xlabel=frame.columns[0], ylabel="people")
        axes.hist(frame.iloc[:, 0], 60, color=BLUE)
        return
    pairs = [(0, 1), (count - 2, count - 1)][: 1 + (count > 2)]
    for at, pair in enumerate(pairs):
        x, y = frame.columns[list(pair)]
        axes = figure.add_subplot(1, len(pairs), at + 1, xlabel=x, ylabel=y)
        axes.plot(frame[x], frame[y], color=BLUE, markersize=3.5, alpha=0.5, **_POINTS)


def scree(figure: Picture, chart: Chart) -> None:
    figure.set_size_inches(7, 3.5)
    values, found = chart.frame["score"], int(chart.labels["found"])
    axes = figure.add_subplot(xlabel="component", ylabel="eigenvalue")
    axes.plot(values.iloc[:found], "o", color=BLUE, label="stands out")
    axes.plot(values.iloc[found:], "o", color=GREY, markerfacecolor="none", label="the rest")
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    axes.legend()


DRAWINGS = {
    "manhattan": manhattan,
    "quantiles": quantiles,
    "components": components,
    "scree": scree,
}
