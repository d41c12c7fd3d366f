"""Negative controls, and the null distribution that they show."""

import numpy as np
from matplotlib.figure import Figure

from deconfounder.report.charts.style import BLUE, GREY, ORANGE, RED, SKY, label, legend_below
from deconfounder.report.page import Chart


def funnel(figure: Figure, chart: Chart) -> None:
    assert chart.marks is not None
    frame, edges, axes = chart.frame, chart.marks, figure.add_subplot()
    heights = edges.index
    axes.fill_betweenx(
        heights, edges["low"], edges["high"], color=SKY, alpha=0.6, lw=0, label="calibrated null"
    )
    axes.plot(edges["naive_low"], heights, "--", color=GREY, lw=1, label="textbook null")
    axes.plot(edges["naive_high"], heights, "--", color=GREY, lw=1)
    is_dense = len(frame) > 2000
    for rows, marker, colour, name in (
        (frame[~frame["control"]], "D", ORANGE, "of interest"),
        (frame[frame["control"]], "o", BLUE, "negative control"),
    ):
        size = 1.5 if len(rows) > 500 else 7 if len(rows) < 6 else 4.5
        axes.plot(
            rows["estimate"],
            rows["se"],
            marker,
            color=colour,
            ms=size,
            mew=0,
            label=name,
            rasterized=is_dense,
            zorder=3 + (len(rows) < 6),
        )
        for title, row in rows.iterrows() if len(rows) < 6 and marker == "D" else ():
            axes.annotate(
                label(title),
                (row["estimate"], row["se"]),
                (6, 4),
                textcoords="offset points",
                parse_math=False,
                zorder=5,
                bbox={"fc": "white", "ec": "none", "alpha": 0.7, "pad": 1},
            )
    axes.axvline(0, color="black", linewidth=0.7)
    axes.set(xlabel=label(chart.labels["x"], 90), ylabel="Standard error", ylim=(0, heights.max()))
    legend_below(figure, axes)


def p_values(figure: Figure, chart: Chart) -> None:
    frame, axes = chart.frame, figure.add_subplot()
    figure.set_size_inches(7, 4)
    shares = np.arange(len(frame) + 2).clip(max=len(frame)) / len(frame)
    axes.plot([0, 1], [0, 1], color=GREY, lw=0.8, label="as it should be")
    for column, colour, line, name in (
        ("p_naive", RED, "--", "naive"),
        ("p", BLUE, "-", "calibrated"),
    ):
        steps = np.concatenate([[0], np.sort(frame[column]), [1]])
        axes.step(steps, shares, line, where="post", color=colour, label=name)
    axes.set(xlabel="p-value", ylabel="Share of negative controls at or below it")
    legend_below(figure, axes)


DRAWINGS = {"funnel": funnel, "p_values": p_values}
