"""The result of a calibration."""

from typing import TYPE_CHECKING

from deconfounder.report.result import NamedTable, Result

if TYPE_CHECKING:
    from deconfounder.report.charts import Drawings


class CalibrationResult(Result):
    """What ``calibrate`` returns."""

    effects = NamedTable("Each estimate that is no control, as given and calibrated.")
    null = NamedTable("The mean and sd of the bias.")
    controls = NamedTable("Each control's p-value, before and after calibration by the others.")

    def _drawings(self) -> "Drawings":
        from deconfounder.controls.calibration.plots import DRAWINGS

        return DRAWINGS
