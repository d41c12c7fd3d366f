"""The tables, charts and sentences of a single-outcome analysis."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.naive import StandardErrors
from deconfounder.confounding.strength import Strength
from deconfounder.confounding.strength_page import benchmark_table
from deconfounder.confounding.tables import MOST_SHOWN, effects_table, forest_chart, strength_chart
from deconfounder.data.study import Study
from deconfounder.outcomes.single.fit import SensitivityFit
from deconfounder.outcomes.single.fitted_models import FittedModel
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.formatting import cell
from deconfounder.report.page import Chart, Page, Table
from deconfounder.wording import counted, percent

_SCENARIOS = (
    "What the regression would give with a confounder of each strength, biased away from zero."
)
_ROBUSTNESS = (
    "The least share of the treatment's residual variance that a confounder must explain to bring "
    "the estimate, or its `_interval`, to zero, if it explains the same share of the outcome's "
    "(`rv`) or any (`xrv`)."
)
_CONTOUR = "Beyond the dashed line, a confounder explains the estimate, or its significance, away."


def study_page(study: Study, fit: SensitivityFit, errors: StandardErrors) -> Page:
    title = f"Sensitivity of the effect of {study.contrast} on {fit.index[0]}"
    page = Page(title=title, about=tuple(study.describe()))
    return page.joined(errors_page(study, errors, fit.index))


def model_page(model: FittedModel, fit: SensitivityFit, errors: StandardErrors) -> Page:
    sentence = f"`naive_se` is the model's own ({model.cov_type}); the bias uses the classical one."
    if fit.estimates.se[0] > errors.se[0]:
        sentence += " Since the model's is larger, the interval uses it."
    own = Page(about=() if model.se is None else (sentence,))
    return study_page(model.study, fit, errors).joined(own)


def estimates_page(fit: SensitivityFit) -> Page:
    note = (
        "The standard errors are taken to be classical; the formulas do not hold for robust ones."
    )
    title = f"Sensitivity of {counted(len(fit.index), 'published estimate')}"
    return Page(title=title, about=(note,))


def describe(fit: SensitivityFit) -> Page:
    strength, estimates = fit.strength, fit.estimates
    assert strength is not None
    r2_outcome = 1.0 if fit.r2_outcome is None else fit.r2_outcome
    if not fit.strength_is_stated:
        r2_outcome = fit.at_benchmark(strength.benchmark, max(strength.multiples, default=1))[1]
    effects = fit.effects(strength.r2, r2_outcome)
    robustness = pd.DataFrame(estimates.robustness(fit.level), fit.index)
    scenarios = fit.scenarios(strength, r2_outcome)
    caption = (
        f"`estimate` and its {percent(fit.level)} interval (`low`, `high`) assume no hidden "
        "confounding. `bound_low` and `bound_high` are the worst case at the assumed strength."
    )
    odds = fit.scale.with_odds(robustness)
    tables = (
        effects_table(effects, caption),
        Table(
            name="scenarios",
            title="Adjusted estimates",
            frame=scenarios,
            caption=_SCENARIOS,
            in_summary=not strength.is_default,
        ),
        Table(name="robustness", title="Robustness values", frame=odds, caption=_ROBUSTNESS),
        benchmark_table(fit.scale.benchmarks),
    )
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
    advice = (
        "A limit on how much of the outcome the confounders explain (`r2_outcome` or `benchmark`).",
        "Other outcomes with the same confounders, above all any that the treatment cannot affect "
        "(`many_outcomes`).",
    )
    choice = Choice(strength.r2, f"It is {strength.source}.") if strength.is_default else None
    return Page(
        verdict=tuple(_verdict(fit, effects, robustness, strength, r2_outcome)),
        assumptions=assumptions,
        advice=advice if r2_outcome == 1 else advice[1:],
        tables=tables,
        charts=tuple(charts),
        choices=Choices(strength=choice),
    )


def _strength_chart(fit: SensitivityFit, strength: Strength, r2_outcome: float) -> Chart:
    steps = fit.scale.steps(strength.r2)
    limits = {"bounds": r2_outcome}
    if r2_outcome < 1:
        limits["if the whole outcome is confounded"] = 1.0
    series = {
        name: np.array(
            [fit.estimates.bounds(r2, limit, fit.level)[:, :MOST_SHOWN] for r2 in steps["r2"]]
        )
        for name, limit in limits.items()
    }
    marks = fit.scale.marks(strength.r2)
    return strength_chart(fit.index[:MOST_SHOWN], steps, series, marks, "treatment")


def _contour(fit: SensitivityFit, scenarios: pd.DataFrame, rv: float) -> Chart:
    nearer = "low" if fit.estimates.naive[0] >= 0 else "high"
    marks = scenarios[scenarios["r2_outcome"] < 1].assign(limit=lambda frame: frame[nearer])
    sides = [
        np.linspace(0, 1, 41) ** 2 * min(max(2 * rv, 0.05, *(1.25 * marks[side])), 0.99)
        for side in ("r2", "r2_outcome")
    ]
    r2, r2_outcome = (grid.ravel() for grid in np.meshgrid(*sides))
    adjusted = fit.estimates.adjusted(r2, r2_outcome, fit.level)
    frame = pd.DataFrame({"r2": r2, "r2_outcome": r2_outcome})
    return Chart(
        name="contour",
        kind="contour",
        title="What a confounder of each strength would leave",
        frame=frame.assign(estimate=adjusted["estimate"], limit=adjusted[nearer]),
        caption=_CONTOUR,
        marks=marks,
    )


def _multiples(fit: SensitivityFit) -> list[str]:
    least = ", or ".join(
        f"{float(f'{multiple:.2g}'):,g} times as strong as {name}"
        for name, multiple in fit.overturning_multiples().nsmallest(3).items()
    )
    return [f"For the interval to hold zero, a confounder would have to be {least}."] * bool(least)


def _verdict(
    fit: SensitivityFit,
    effects: pd.DataFrame,
    robustness: pd.DataFrame,
    strength: Strength,
    r2_outcome: float,
) -> Iterator[str]:
    for at in range(min(len(effects), 5)):
        effect, values = effects.iloc[at], robustness.iloc[at]
        name = f"{effects.index[at]}: " if len(effects) > 1 else ""
        if effect["low"] <= 0 <= effect["high"]:
            yield f"{name}No sign is evident: the interval holds zero even with no confounding."
            continue
        yield (
            f"{name}The estimate is {cell(float(effect['estimate']))}. A confounder would have to "
            f"explain {percent(values['rv'])} of the residual variance of both treatment and "
            f"outcome to bring it to zero, and {percent(values['rv_interval'])} for its interval "
            "to hold zero. If it explained all of the outcome's, "
            f"{fit.scale.phrase(values['xrv_interval'])} of the treatment's would do that."
        )
        if not strength.is_default:
            limit = f"{fit.scale.phrase(strength.r2)} of the treatment's residual variance"
            limit += f" and {percent(r2_outcome)} of the outcome's" * (r2_outcome < 1)
            holds_zero = effect["bound_low"] <= 0 <= effect["bound_high"]
            verb = "does not survive" if holds_zero else "survives"
            yield f"{name}The sign {verb} confounding up to {limit}."
        if len(effects) == 1:
            yield from _multiples(fit)
    if strength.is_default:
        yield (
            "One outcome cannot show how strong the confounding is, so the bounds are only for "
            "comparison. State a strength with `r2`, `odds` or `benchmark`."
        )
    if len(effects) > 5:
        yield f"`.robustness` has this for the other {len(effects) - 5:,}."
