"""A table of estimates, some of which are negative controls (Schuemie and others 2014)."""

from typing import TYPE_CHECKING, Literal

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.controls.calibration.result import CalibrationResult


@p.with_shared_parameters
def calibrate(
    data: p.Data,
    *,
    estimate: p.Column = "estimate",
    se: p.Column = None,
    interval: p.Columns = (),
    negative_controls: p.Columns = (),
    truth: p.Column = None,
    label: p.Column = None,
    ratios: bool = False,
    method: Literal["auto", "published"] = "auto",
    missing: p.Missing = None,
    level: float = 0.95,
    seed: int = 0,
) -> "CalibrationResult":
    """Correct a table of estimates by the bias that its negative controls show.

    Parameters
    ----------
    data
        A table with a row for each estimate, all from one design and one source of data.
    estimate
        The column of estimates, such as differences or log ratios.
    se
        The column of their standard errors; by default "se".
    interval
        In place of se, the two columns of their 95% intervals.
    negative_controls
        The labels, or patterns, of the rows whose true effect is known to be none.
    truth
        In their place, a column that is 0 in those rows (1 for ratios), and anything else or empty
        in the others.
    label
        The column that names each row; by default the index, or the first column of text.
    ratios
        The estimates and intervals are ratios, such as hazard ratios. se is that of the logarithm.
    method
        auto allows for the error of the fitted null. published takes it as known.
    seed
        Has no effect: nothing here is random.

    Returns
    -------
    CalibrationResult
        The calibrated ``effects``, the fitted ``null``, and a check on each control.

    Examples
    --------
    >>> table = dc.simulate.calibrate(40, n_effects=4).data
    >>> result = dc.calibrate(table, negative_controls="control_*")
    >>> len(result.effects), len(result.controls)
    (4, 40)
    """
    from deconfounder.controls.calibration.fitting import fit_calibration
    from deconfounder.controls.calibration.page import describe
    from deconfounder.controls.calibration.reading import read_with_controls
    from deconfounder.controls.calibration.result import CalibrationResult
    from deconfounder.data.arguments import level_and_seed, one_of

    level, _ = level_and_seed(level, seed)
    one_of("method", method, ["auto", "published"])
    table, notes = read_with_controls(
        data, estimate, se, interval, negative_controls, truth, label, ratios, missing
    )
    fit = fit_calibration(table, published := method == "published", level)
    return CalibrationResult(page=describe(table, fit, notes, ratios, published, level))
