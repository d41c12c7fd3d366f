"""The points of Manhattan and quantile plots, thinned to those that the eye can tell apart."""

import numpy as np
import pandas as pd

from deconfounder.genetics.fit import TraitScan, inflation
from deconfounder.genetics.reading.chromosomes import ordered_chromosomes
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.report.page import Chart

_SERIES = {"naive": "naive_log_p", "adjusted": "log_p"}
_ACROSS, _UP = 700, 120


def _visible(x: Floats, y: Floats) -> Ints:
    """One point for each cell of a grid over the plot."""
    points = np.flatnonzero(np.isfinite(y))
    column, row = (
        (v[points] / (v[points].max() + 1e-300) * (cells - 1)).astype(int)
        for v, cells in ((x, _ACROSS), (np.minimum(y, 1e6), _UP))
    )
    grid = np.full(_ACROSS * _UP, -1)
    grid[column * _UP + row] = points
    return grid[grid >= 0]


def _heights(trait: TraitScan, series: str) -> Floats:
    return trait.statistics[_SERIES[series]].to_numpy() / -np.log(10)


def known_positions(variants: pd.DataFrame) -> Floats:
    """A variant of unknown position is placed with its neighbour in the file."""
    chromosomes = ordered_chromosomes(variants["chromosome"])[0]
    known = pd.Series(variants["position"].to_numpy(float)).where(lambda position: position > 0)
    if known.hasnans:
        known = known.groupby(chromosomes).ffill().groupby(chromosomes).bfill()
        known = known.fillna(known.groupby(chromosomes).cumcount())
    return known.to_numpy()


def manhattan(variants: pd.DataFrame, trait: TraitScan, suffix: str) -> Chart:
    chromosomes, names = ordered_chromosomes(variants["chromosome"])
    groups = pd.Series(positions := known_positions(variants)).groupby(chromosomes)
    first, lengths = groups.min().to_numpy(), (groups.max() - groups.min()).to_numpy() + 1
    starts = np.cumsum(padded := lengths + lengths.sum() / 20 / len(names)) - padded
    x = positions + (starts - first)[chromosomes]
    parts = []
    for series in _SERIES:
        at = _visible(x, y := _heights(trait, series))
        columns = {"series": series, "x": x[at], "minus_log10_p": y[at], "band": chromosomes[at]}
        parts.append(pd.DataFrame(columns))
    return Chart(
        name=f"manhattan{suffix}",
        kind="manhattan",
        title=f"{trait.name}: evidence along the genome",
        frame=pd.concat(parts, ignore_index=True),
        caption="The line marks p = 5e-8. Points that would hide each other are drawn once.",
        marks=pd.DataFrame({"chromosome": list(names), "x": starts + lengths / 2, "width": padded}),
    )


def quantiles(variants: pd.DataFrame, trait: TraitScan, suffix: str) -> Chart:
    parts, labels = [], {}
    for series, column in _SERIES.items():
        observed = np.sort((y := _heights(trait, series))[np.isfinite(y)])
        expected = -np.log10(1 - (np.arange(len(observed)) + 0.5) / len(observed))
        at = _visible(expected, observed)
        parts.append(
            pd.DataFrame({"series": series, "expected": expected[at], "observed": observed[at]})
        )
        labels[series] = f"{series}: inflation {inflation(trait.statistics[column].to_numpy()):.2f}"
    return Chart(
        name=f"quantiles{suffix}",
        kind="quantiles",
        title=f"{trait.name}: p-values against chance",
        frame=pd.concat(parts, ignore_index=True),
        caption="Confounding lifts the whole curve off the line; real effects lift its end.",
        labels=labels,
    )
