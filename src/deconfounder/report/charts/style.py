"""What all charts share."""

import io
import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deconfounder.report.formatting import printable

# From Okabe and Ito's palette for colour-blind readers. Shapes and widths repeat the message.
BLUE, SKY, ORANGE, RED, GREY = "#0072B2", "#9CCFEE", "#E69F00", "#D55E00", "#777777"

STYLE: Any = {
    "text.parse_math": False,  # names such as $x^$ are text
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.titley": 1.0,  # placing titles by measurement takes a tenth of the drawing time
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}

MOST_LABELLED = 60
MOST_PANELS = 12


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def label(value: object, most: int = 32) -> str:
    """Shortened in the middle, since names often differ only at their ends."""
    text = printable(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def panels(figure: Figure, names: list[Any], x_label: str) -> list[tuple[Any, Axes]]:
    """A titled panel for each of the first few names."""
    names = names[:MOST_PANELS]
    across = min(len(names), 3 if len(names) in (5, 6, 9) else 4)
    down = math.ceil(len(names) / across)
    width, height = 9 if across > 1 else 7, 1.5 + (1.9 * down if across > 1 else 3)
    figure.set_size_inches(width, height)
    # Measuring the labels of a dozen panels takes longer than drawing them, so margins are fixed.
    figure.set_layout_engine("none")
    grid = figure.add_gridspec(
        down,
        across,
        left=0.8 / width,
        right=1 - 0.25 / width,
        top=1 - 0.7 / height,
        bottom=1.05 / height,
        wspace=0.12 * across,
        hspace=0.28,
    )
    made = [(name, figure.add_subplot(grid[at])) for at, name in enumerate(names)]
    for at, (name, axes) in enumerate(made):
        # All panels have the same x axis, so only the lowest of each column labels it.
        is_lowest = at + across >= len(made)
        axes.tick_params(labelbottom=is_lowest)
        axes.set_xlabel(x_label * is_lowest)
        axes.set_title(label(name, 26))
        axes.axhline(0, color="black", linewidth=0.7)
        axes.locator_params(nbins=4)
    return made


def legend_below(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    figure.legend(
        handles, names, loc="outside lower center", ncols=len(names) if len(names) <= 4 else 3
    )
