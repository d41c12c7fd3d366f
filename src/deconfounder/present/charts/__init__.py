"""Draw a chart with matplotlib, without touching pyplot or the user's settings."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

from deconfounder.present.charts import (
    calibration,
    diagnostics,
    effects,
    genome,
    graphs,
    panels,
    ratings,
    strength,
)
from deconfounder.present.charts.style import STYLE, Picture, label
from deconfounder.present.parts import Chart

KINDS: dict[str, Callable[[Picture, Chart], None]] = {
    "forest": effects.forest,
    "by_rank": effects.by_rank,
    "strength": strength.curves,
    "contour": strength.contour,
    "paths": panels.paths,
    "placebos": panels.placebos,
    "event_study": panels.event_study,
    "bars": panels.bars,
    "heatmap": diagnostics.heatmap,
    "scores": diagnostics.scores,
    "predictive": diagnostics.predictive,
    "graph": graphs.graph,
    "funnel": calibration.funnel,
    "p_values": calibration.p_values,
    "exposure": ratings.exposure,
    "item_means": ratings.item_means,
    "metrics": ratings.metrics,
    "manhattan": genome.manhattan,
    "quantiles": genome.quantiles,
    "components": genome.components,
    "scree": genome.scree,
}


# matplotlib has one set of settings for all threads.
_SETTINGS = threading.RLock()


@contextmanager
def using_settings(settings: Any) -> Iterator[None]:
    with _SETTINGS, matplotlib.rc_context(settings):
        yield


def draw(chart: Chart) -> Picture:
    with using_settings(STYLE):
        figure = Picture(figsize=(8, 4.5), layout="constrained")
        figure.suptitle(label(chart.title, 85), fontweight="bold", fontsize=11)
        KINDS[chart.kind](figure, chart)
    return figure
