"""Estimates with their intervals and bounds."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deconfounder.report.charts.style import (
    BLUE,
    GREY,
    MOST_LABELLED,
    RED,
    SKY,
    label,
    legend_below,
    panels,
)
from deconfounder.report.page import Chart


def _limits(frame: pd.DataFrame, most: float = np.inf) -> tuple[float, float]:
    """Room for all that is finite, except tails that would flatten the rest."""
    values = frame.to_numpy(float).clip(-most, most)
    centres = np.append(values[:, frame.columns.isin(["naive", "estimate"])], 0.0)
    values = np.append(values, 0.0)
    values = values[np.isfinite(values)]
    reach = 8 * max(np.quantile(np.abs(values), 0.75), np.nanmax(np.abs(centres)))
    low, high = max(values.min(), -reach), min(values.max(), reach)
    margin = 0.05 * (high - low) or 1.0
    return low - margin, high + margin


def forest(figure: Figure, chart: Chart) -> None:
    frame, axes = chart.frame, figure.add_subplot()
    if len(frame) > MOST_LABELLED:
        _ranked(axes, chart)
    else:
        figure.set_size_inches(8, 1.7 + 0.3 * len(frame))
        left, right = _limits(frame)
        rows = np.arange(len(frame))
        if "bound_low" in frame:
            low, high = frame["bound_low"], frame["bound_high"]
            axes.hlines(rows, low.clip(left), high.clip(None, right), SKY, lw=9, label="bounds")
            for beyond, edge, marker in ((low < left, left, "<"), (high > right, right, ">")):
                axes.plot([edge] * beyond.sum(), rows[beyond], marker, color=BLUE, clip_on=False)
        if "low" in frame:
            axes.hlines(
                rows,
                frame["low"].clip(left),
                frame["high"].clip(None, right),
                BLUE,
                lw=2,
                label="interval",
            )
        axes.plot(frame["estimate"], rows, "o", color=BLUE, ms=5, label="estimate")
        axes.plot(frame["naive"], rows, "D", color=RED, mfc="none", ms=7, label="naive")
        axes.axvline(0, color="black", linewidth=0.7)
        axes.set_yticks(rows, [label(name) for name in frame.index], parse_math=False)
        axes.set(
            xlim=(left, right), ylim=(len(frame) - 0.4, -0.6), xlabel=label(chart.labels["x"], 110)
        )
    legend_below(figure, axes)


def _ranked(axes: Axes, chart: Chart) -> None:
    """Too many to name: in order of their estimates."""
    frame = chart.frame.sort_values("estimate")
    bottom, top = _limits(frame)
    # More lines than this would only hide each other, and take seconds to draw.
    at = np.linspace(1, len(frame), min(len(frame), 20_000)).round().astype(int)
    frame = frame.iloc[at - 1]
    bands = [("bound_low", "bound_high", SKY, "bounds"), ("low", "high", BLUE, "interval")]
    for low, high, colour, name in bands:
        if low in frame:
            ends = frame[low].clip(bottom), frame[high].clip(None, top)
            axes.vlines(at, *ends, colour, lw=max(400 / len(at), 0.3), rasterized=True)
            axes.plot([], [], color=colour, lw=5, label=name)
    size = 3 if len(at) < 500 else 1
    axes.plot(at, frame["naive"], ".", color=RED, ms=size, rasterized=True)
    axes.plot([], [], ".", color=RED, label="naive")
    axes.plot(at, frame["estimate"], color="black", lw=1.2, label="estimate")
    axes.axhline(0, color=GREY, linewidth=0.7)
    axes.set(ylim=(bottom, top), ylabel=label(chart.labels["x"], 60))
    axes.set_xlabel(f"All {len(chart.frame):,}, in order of their estimates")


def by_rank(figure: Figure, chart: Chart) -> None:
    assert chart.marks is not None
    frame = chart.frame
    for name, axes in panels(figure, list(frame.index.unique(0)), "rank"):
        rows = frame[frame.index.get_level_values(0) == name].droplevel(0)
        ranks = rows.index
        chosen = chart.marks["rank"].iloc[0]
        # At too low a rank the nulls can give huge bounds, which would flatten the rest.
        reach = 2.5 * rows.loc[chosen].abs().max()
        axes.axvspan(chosen - 0.4, chosen + 0.4, color="#EEEEEE", zorder=0, label="rank used")
        axes.vlines(ranks, rows["bound_low"], rows["bound_high"], SKY, lw=7, label="bounds")
        axes.vlines(ranks, rows["low"], rows["high"], BLUE, lw=1.8, label="interval")
        axes.plot(ranks, rows["estimate"], "o", color=BLUE, ms=4, label="estimate")
        axes.set_xticks(ranks[:: 1 + len(ranks) // 9])
        axes.set(
            xlim=(ranks.min() - 0.6, ranks.max() + 0.6),
            ylim=_limits(rows, reach),
        )
    legend_below(figure, axes)
