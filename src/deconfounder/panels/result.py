"""The result of a panel analysis."""

from typing import TYPE_CHECKING

from deconfounder.report.result import NamedTable, Result

if TYPE_CHECKING:
    from deconfounder.report.charts import Drawings


class PanelResult(Result):
    """What ``panel`` returns."""

    effects = NamedTable("The average effect over the treated units and periods.")
    by_period = NamedTable("Observed and synthetic outcomes, and their gap, in each period.")
    by_event_time = NamedTable("The same by time since the treatment started.")
    pre_trend = NamedTable("A joint test of the earlier gaps, and the drift that loses the sign.")
    weights = NamedTable("Each donor's weight.")
    time_weights = NamedTable("Each earlier period's weight.")
    placebos = NamedTable("Each donor as if it were treated.")
    placebo_in_time = NamedTable("The estimate for an earlier start, where weights are fitted.")
    leave_one_out = NamedTable("The estimate without each of the heaviest donors.")

    def _drawings(self) -> "Drawings":
        from deconfounder.panels.plots import DRAWINGS

        return DRAWINGS
