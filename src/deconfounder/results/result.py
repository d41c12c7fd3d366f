"""What every analysis returns."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from deconfounder.archive import format as archive
from deconfounder.archive.atomic import PathLike, replacing, require_writable
from deconfounder.errors import InputError
from deconfounder.present.export import FORMATS, table_bytes
from deconfounder.present.parts import Chart, Page
from deconfounder.present.text import render_text
from deconfounder.wording import listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def table_format(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise InputError(
            f"Cannot tell the format of '{path}'. End it with one of {listed(FORMATS)}."
        )
    return suffix


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """Tables, plots and sentences. Each table is an attribute; ``tables`` lists them."""

    page: Page
    rank: int | None = None
    # What the analysis keeps in order to answer further questions without the data.
    fit: Any = None
    # The files that were read. They belong to this machine, so they are no field and are not saved.
    _inputs: ClassVar[tuple[Path, ...]] = ()

    def _protecting(self, inputs: tuple[Path, ...]) -> Self:
        """Refuse from now on to write over these files."""
        object.__setattr__(self, "_inputs", (*self._inputs, *inputs))
        return self

    @property
    def effects(self) -> pd.DataFrame:
        """A row for each effect, in the data's own units."""
        return self.table("effects")

    @property
    def assumptions(self) -> list[str]:
        """What the estimates and bounds rest on, in sentences."""
        return list(self.page.assumptions)

    @property
    def tables(self) -> list[str]:
        """The names of the tables."""
        return [table.name for table in self.page.tables]

    @property
    def plots(self) -> list[str]:
        """The names of the plots."""
        return [chart.name for chart in self.page.charts]

    def table(self, name: str) -> pd.DataFrame:
        """A copy of one table."""
        return self.page.table(name).frame.copy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "page":
            raise AttributeError(name)
        try:
            return self.table(name)
        except InputError as error:
            raise AttributeError(str(error)) from None

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.tables})

    def summary(self) -> str:
        """The main table and what it means. ``print`` shows the same."""
        return _Text(render_text(self.page))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        from deconfounder.present.html import render_notebook

        return render_notebook(self.page)

    def _chart(self, name: str | None) -> Chart:
        for chart in self.page.charts:
            if name in (None, chart.name):
                return chart
        raise InputError(
            f"This result has no plot {name!r}. Its plots are {listed(self.plots, 20)}."
        )

    def plot(self, name: str | None = None) -> Figure:
        """A matplotlib figure: the first of ``plots``, or the one named."""
        from deconfounder.present.charts import draw

        return draw(self._chart(name))

    def plot_data(self, name: str | None = None) -> pd.DataFrame:
        """The numbers behind a plot."""
        return self._chart(name).frame.copy()

    def report(self, path: PathLike) -> None:
        """Write one HTML file that needs no network."""
        from deconfounder.present.html import render_report

        require_writable(path, self._inputs)
        with replacing(path) as stream:
            stream.write(render_report(self.page).encode())

    def export(self, path: PathLike, table: str | None = None) -> None:
        """Write the main table, or the one named, as CSV, TSV, Parquet or JSON by extension."""
        suffix = table_format(path)
        frame, missing = self._exported(table or self.tables[0], suffix)
        names = frame.columns.map(str)
        if names.has_duplicates and suffix in (".json", ".parquet"):
            raise InputError(
                f"The table has two columns named {names[names.duplicated()][0]!r}, which "
                f"'{path}' cannot hold. Write CSV or TSV, or rename that column of the data."
            )
        require_writable(path, self._inputs)
        with replacing(path) as stream:
            stream.writelines(table_bytes(frame, suffix, missing))

    def _exported(self, table: str, suffix: str) -> tuple[pd.DataFrame, str]:
        """The columns of a table's file, and the text for a missing value."""
        return self.page.table(table).frame.reset_index(allow_duplicates=True), ""

    def save(self, path: PathLike) -> None:
        """Write everything, for ``deconfounder.load``."""
        require_writable(path, self._inputs)
        archive.write(path, self)

    def _ask(self, question: str, *arguments: Any, **options: Any) -> Any:
        answer = getattr(self.fit, question, None)
        if answer is None:
            raise InputError(f"`{question}` does not apply to this kind of result.")
        known = inspect.signature(answer).parameters
        if unknown := [name for name in options if name not in known]:
            raise InputError(
                f"`{question}` does not take {listed(unknown)}. It takes {listed(known, 20)}."
            )
        return answer(*arguments, **options)

    def assuming(self, **changes: Any) -> Result:
        """The result at another strength, level or set of nulls, without a refit.

        It takes the analysis's own argument names; what is not given stays as it is.
        """
        return self._ask("assuming", **changes)._protecting(self._inputs)

    def contrast(self, weights: Mapping[Any, Any]) -> pd.DataFrame:
        """A weighted sum of effects, such as ``{"hdl": 1, "ldl": -1}``, with its bounds.

        For several at once, give a mapping from each contrast's name to its weights.
        """
        return self._ask("contrast", weights)

    def average_outcome(self, setting: Any) -> pd.DataFrame:
        """The mean outcome if some or all causes were set, as in ``{"a": 1}``, with its bounds.

        The other causes stay as they are. For several settings, give a frame with a row for each.
        """
        return self._ask("average_outcome", setting)

    def counterfactual(self, unit: Any, setting: Any) -> pd.DataFrame:
        """One row's outcome had some of its causes been set otherwise, with its bounds."""
        return self._ask("counterfactual", unit, setting)


class _Text(str):
    """Shown as it prints, not as a quoted string, when it is the value of a prompt or cell."""

    def __repr__(self) -> str:
        return str(self)
