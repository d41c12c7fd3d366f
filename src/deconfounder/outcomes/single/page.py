"""The tables, charts and sentences of a single-outcome analysis."""

import numpy as np
import pandas as pd

from deconfounder.confounding.benchmarks import benchmark_table
from deconfounder.confounding.scales import squared_radius
from deconfounder.confounding.strength import Strength
from deconfounder.confounding.tables import (
    MOST_SHOWN,
    effects_table,
    forest_chart,
    nest,
    strength_chart,
)
from deconfounder.numerics.arrays import Bools, Floats, signs
from deconfounder.numerics.regression import critical_t
from deconfounder.numerics.roots import first_crossing
from deconfounder.outcomes.omitted_variable import benchmark_strength
from deconfounder.outcomes.single.fit import SensitivityFit
from deconfounder.report.formatting import cell
from deconfounder.report.page import Chart, Page, Table
from deconfounder.wording import percent


def describe(fit: SensitivityFit) -> Page:
    strength, estimates = fit.strength, fit.estimates
    assert strength is not None
    r2_outcome = 1.0 if fit.r2_outcome is None else fit.r2_outcome
    if not fit.strength_is_stated:
        r2_outcome = fit.like(strength.benchmark, max(strength.multiples, default=1))[1]
    margin = critical_t(estimates.se_df, fit.level) * estimates.se
    low, high = _bounds(fit, strength.r2, r2_outcome)
    columns = {
        "naive": estimates.naive,
        "naive_se": fit.naive_se,
        "estimate": estimates.naive,
        "low": estimates.naive - margin,
        "high": estimates.naive + margin,
        "bound_low": low,
        "bound_high": high,
    }
    effects = nest(pd.DataFrame(columns, fit.index))
    robustness = pd.DataFrame(estimates.robustness(fit.level), fit.index)
    scenarios = _scenarios(fit, strength, r2_outcome)
    caption = (
        f"`estimate` and its {percent(fit.level)} interval (`low`, `high`) assume no hidden "
        "confounding. `bound_low` and `bound_high` are the worst case at the assumed strength."
    )
    tables = [
        effects_table(effects, caption),
        Table(
            name="scenarios",
            title="Adjusted estimates",
            frame=scenarios,
            caption=(
                "What the regression would give with a confounder of each strength, biased away "
                "from zero."
            ),
            in_summary=not strength.is_default,
        ),
        Table(
            name="robustness",
            title="Robustness values",
            frame=fit.scale.with_odds(robustness),
            caption=(
                "The least share of the treatment's residual variance that a confounder must "
                "explain to bring the estimate, or its `_interval`, to zero, if it explains the "
                "same share of the outcome's (`rv`) or any (`xrv`)."
            ),
        ),
        benchmark_table(fit.scale.benchmarks),
    ]
    charts = [
        forest_chart(effects, 1.0, "Effect", caption),
        _strength_chart(fit, strength, r2_outcome),
    ]
    if len(fit.index) == 1:
        charts.insert(0, _contour(fit, scenarios, float(robustness["rv"].iloc[0])))
    outcome_share = "any share" if r2_outcome == 1 else f"at most {percent(r2_outcome)}"
    assumptions = (
        f"Hidden confounders explain at most {fit.scale.phrase(strength.r2)} of the treatment's "
        f"residual variance, and {outcome_share} of the outcome's. The first is {strength.source}; "
        "the data cannot confirm it.",
        "The effect is the coefficient of a linear regression that also had the confounders, and "
        "the treatment affects no covariate.",
    )
    advice = [
        "Other outcomes with the same confounders, above all any that the treatment cannot affect "
        "(`many_outcomes`)."
    ]
    if r2_outcome == 1:
        advice.insert(
            0,
            "A limit on how much of the outcome the confounders explain (`r2_outcome` or "
            "`benchmark`).",
        )
    return Page(
        verdict=tuple(_verdict(fit, effects, robustness, strength, r2_outcome)),
        assumptions=assumptions,
        advice=tuple(advice),
        tables=tuple(tables),
        charts=tuple(charts),
    )


def _bounds(fit: SensitivityFit, r2: float, r2_outcome: float) -> Floats:
    margin = fit.estimates.worst_margin(r2, r2_outcome, fit.level)
    return np.array([fit.estimates.naive - margin, fit.estimates.naive + margin])


def _adjusted(
    fit: SensitivityFit, r2: Floats | float, r2_outcome: Floats | float
) -> dict[str, Floats]:
    estimates = fit.estimates
    adjusted = estimates.naive - signs(estimates.naive) * estimates.bias(r2, r2_outcome)
    se = estimates.adjusted_se(r2, r2_outcome)
    margin = estimates.critical(fit.level) * se
    return {"estimate": adjusted, "se": se, "low": adjusted - margin, "high": adjusted + margin}


def _scenarios(fit: SensitivityFit, strength: Strength, r2_outcome: float) -> pd.DataFrame:
    if len(fit.index) > 1:
        return pd.DataFrame(
            {"r2": strength.r2, "r2_outcome": r2_outcome} | _adjusted(fit, strength.r2, r2_outcome),
            fit.index,
        )
    benchmarks = fit.scale.benchmarks["r2"]
    pairs = [(strength.benchmark, multiple) for multiple in strength.multiples or (1, 2, 3)]
    rows = {}
    if fit.strength_is_stated:
        rows["assumed"] = (strength.r2, r2_outcome)
        pairs = [(name, 1) for name in benchmarks.nlargest(3).index]
    for name, multiple in pairs:
        if multiple * benchmarks.iloc[benchmarks.index.get_loc(name)] < 1:
            rows[f"{multiple:g}x {name}"] = fit.like(name, multiple)
    frame = pd.DataFrame.from_dict(rows, "index", columns=["r2", "r2_outcome"]).rename_axis(
        "confounder"
    )
    return frame.assign(**_adjusted(fit, frame["r2"].to_numpy(), frame["r2_outcome"].to_numpy()))


def _strength_chart(fit: SensitivityFit, strength: Strength, r2_outcome: float) -> Chart:
    steps = fit.scale.steps(strength.r2)
    limits = {"bounds": r2_outcome} | (
        {"if the whole outcome is confounded": 1.0} if r2_outcome < 1 else {}
    )
    series = {
        name: np.array([_bounds(fit, r2, limit)[:, :MOST_SHOWN] for r2 in steps["r2"]])
        for name, limit in limits.items()
    }
    return strength_chart(
        fit.index[:MOST_SHOWN], steps, series, fit.scale.marks(strength.r2), "treatment"
    )


def _contour(fit: SensitivityFit, scenarios: pd.DataFrame, rv: float) -> Chart:
    nearer = "low" if fit.estimates.naive[0] >= 0 else "high"
    marks = scenarios[scenarios["r2_outcome"] < 1].assign(limit=lambda frame: frame[nearer])
    sides = [
        np.linspace(0, 1, 41) ** 2 * min(max(2 * rv, 0.05, *(1.25 * marks[side])), 0.99)
        for side in ("r2", "r2_outcome")
    ]
    r2, r2_outcome = (grid.ravel() for grid in np.meshgrid(*sides))
    adjusted = _adjusted(fit, r2, r2_outcome)
    return Chart(
        name="contour",
        kind="contour",
        title="What a confounder of each strength would leave",
        frame=pd.DataFrame(
            {
                "r2": r2,
                "r2_outcome": r2_outcome,
                "estimate": adjusted["estimate"],
                "limit": adjusted[nearer],
            }
        ),
        caption=(
            "Beyond the dashed line, a confounder explains the estimate, or its significance, away."
        ),
        marks=marks,
    )


def _multiples(fit: SensitivityFit) -> list[str]:
    """How many times as strong as each covariate a confounder must be to overturn the sign."""
    size, benchmarks = abs(fit.estimates.naive[0]), fit.scale.benchmarks
    shares = benchmarks[benchmarks["partial_r2"].between(1e-12, 1 - 1e-6)]
    if shares.empty:
        return []
    with_treatment, with_outcome = shares[["partial_r2", "partial_r2_outcome"]].to_numpy().T
    each = squared_radius(with_treatment)

    def reaches_zero(r2: Floats) -> Bools:
        r2_outcome = benchmark_strength(with_treatment, with_outcome, r2 / each, r2 / each)[1]
        return fit.estimates.worst_margin(r2, r2_outcome, fit.level) >= size

    multiples = pd.Series(
        first_crossing(reaches_zero, np.full(len(each), 1 - 1e-9)) / each, shares.index
    )
    least = [
        f"{float(f'{m:.2g}'):,g} times as strong as {name}"
        for name, m in multiples.nsmallest(3).items()
    ]
    return [f"For the interval to hold zero, a confounder would have to be {', or '.join(least)}."]


def _verdict(
    fit: SensitivityFit,
    effects: pd.DataFrame,
    robustness: pd.DataFrame,
    strength: Strength,
    r2_outcome: float,
) -> list[str]:
    sentences = []
    for at in range(min(len(effects), 5)):
        effect, values = effects.iloc[at], robustness.iloc[at]
        name = f"{effects.index[at]}: " if len(effects) > 1 else ""
        if effect["low"] <= 0 <= effect["high"]:
            sentences.append(
                f"{name}No sign is evident: the interval holds zero even with no confounding."
            )
            continue
        sentences += [
            f"{name}The estimate is {cell(float(effect['estimate']))}. A confounder would have to "
            f"explain {percent(values['rv'])} of the residual variance of both treatment and "
            f"outcome to bring it to zero, and {percent(values['rv_interval'])} for its interval "
            "to hold zero. If it explained all of the outcome's, "
            f"{fit.scale.phrase(values['xrv_interval'])} of the treatment's would do that.",
        ]
        if not strength.is_default:
            limit = f"{fit.scale.phrase(strength.r2)} of the treatment's residual variance"
            limit += f" and {percent(r2_outcome)} of the outcome's" * (r2_outcome < 1)
            verb = (
                "does not survive"
                if effect["bound_low"] <= 0 <= effect["bound_high"]
                else "survives"
            )
            sentences.append(f"{name}The sign {verb} confounding up to {limit}.")
        if len(effects) == 1:
            sentences += _multiples(fit)
    if strength.is_default:
        sentences.append(
            "One outcome cannot show how strong the confounding is, so the bounds are only for "
            "comparison. State a strength with `r2`, `odds` or `benchmark`."
        )
    if len(effects) > 5:
        sentences.append(f"`.robustness` has this for the other {len(effects) - 5:,}.")
    return sentences
