"""From the rows to the effect on the treated, the average effect, and the evidence for them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.naive import choose_errors, labels, regress_outcomes
from deconfounder.confounding.tables import effect_sentence, forest_chart
from deconfounder.controls.outcomes.effects import (
    GroupEffect,
    corrected_effect,
    imbalance,
    margin,
    published_effect,
)
from deconfounder.controls.outcomes.measures import Measures, measure_confounder
from deconfounder.controls.outcomes.result import ControlOutcomesResult
from deconfounder.controls.outcomes.split_controls import Rows
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.catalogue import resolve_model
from deconfounder.factors.linear.derived import find_basis
from deconfounder.numerics.arrays import Floats, cluster_sums
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.families import Families
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.wording import counted, percent

_UNEXPLAINED = (
    "The factors that were used leave the controls correlated or unbalanced, so the effect is not "
    "identified and the interval is infinite. Try a higher `rank`, another `model` or more "
    "controls."
)
_NO_OVERLAP = (
    "No positive weights balance the groups, so the effect is not identified and the interval is "
    "infinite. The estimate extrapolates; if that line can be trusted, say so with "
    "`adjustment='regression'`."
)


def _rows(study: Study) -> Rows:
    if study.prevalence is None:
        raise InputError(
            f"Treatment {study.names['treatment'][0]!r} must have two values. For a dose, use "
            "`many_outcomes` with the controls as nulls."
        )
    treatment = study.values["treatment"][:, 0]
    covariates = study.covariates.expanded(study.projection.kept)
    return Rows(
        y=study.values["outcome"][:, 0],
        target=treatment == treatment.max(),
        covariates=(covariates - covariates.mean(axis=0)) / covariates.std(axis=0),
        weights=study.projection.root_weights**2,
    )


def _without_derived(study: Study) -> Study:
    """A control that is made from others shares their noise, which would pass for a confounder."""
    basis, names = find_basis(study, "controls"), study.names["controls"]
    return replace(
        study,
        names=study.names | {"controls": [names[at] for at in basis.kept]},
        values=study.values | {"controls": basis.of(study.values["controls"])},
        notes=[*study.notes, *basis.sentences(names, "They add nothing, and are left out.")],
    )


def analyse(
    study: Study, model: Any, rank: Any, published: bool, adjustment: str, level: float, seed: int
) -> ControlOutcomesResult:
    study = _without_derived(study)
    rows, index = _rows(study), labels(study.names["treatment"], "treatment")
    slopes = regress_outcomes(study, "outcome").slopes
    errors = choose_errors(study, slopes, "auto", index)
    with blas_for(len(study.names["controls"])):
        measures = measure_confounder(study, *resolve_model(model, rank), published, seed)
    is_real = Families.of(study.values["outcome"]).is_normal[0]
    weighting = adjustment == "weighting" or (
        adjustment == "auto" and not is_real and not published
    )

    def effect_on(group: Rows) -> GroupEffect | None:
        others = np.column_stack([np.ones(study.n_rows), group.covariates])[~group.target]
        # The other group must have rows to spare, and every level that the target has.
        if (
            len(others) < 2 * (others.shape[1] + measures.rank) + 5
            or np.linalg.matrix_rank(others) < others.shape[1]
        ):
            return None
        if not np.ptp(group.y[~group.target]):
            return None
        if published:
            return published_effect(group, measures.scores[0], weighting, study.clusters, level)
        effect = corrected_effect(group, measures, weighting, study.clusters, level)
        if measures.is_incomplete or _is_unbalanced(study, group, effect, measures):
            return replace(effect, low=-np.inf, high=np.inf, doubt=_UNEXPLAINED)
        if weighting and not effect.is_tilted:
            return replace(effect, low=-np.inf, high=np.inf, doubt=_NO_OVERLAP)
        return effect

    if (treated := effect_on(rows)) is None:
        raise InputError(
            f"The {counted(np.sum(~rows.target), 'untreated row')} are too few for "
            f"{counted(measures.rank, 'factor')} and "
            f"{counted(rows.covariates.shape[1], 'covariate column')}, or the outcome does not "
            "vary among them, or a covariate varies only among the treated."
        )
    step = np.ptp(study.values["treatment"])
    ranges = {"on the treated": (treated.estimate, treated.low, treated.high)}
    if untreated := effect_on(replace(rows, target=~rows.target)):
        ranges["on the untreated"] = (-untreated.estimate, -untreated.high, -untreated.low)
        ranges["average"] = _average(rows, treated, untreated, study, level)
    averages = (
        pd.DataFrame.from_dict(ranges, "index", columns=["estimate", "low", "high"]).rename_axis(
            "effect"
        )
        / step
    )
    effects = pd.DataFrame(
        {"naive": slopes.estimate, "naive_se": errors.naive_se} | dict(averages.iloc[0]), index
    )
    caption = (
        f"The effect on the treated, as a difference in means, with its {percent(level)} interval."
    )
    if step != 1:
        caption += f" It is divided by {step:g}, the gap between the treatment's two values."
    verdict = [effect_sentence(averages.iloc[0], "On the treated")]
    verdict += filter(None, [treated.doubt])
    if untreated:
        verdict.append(effect_sentence(averages.loc["average"], "Over everyone"))
    page = Page(
        title=(
            f"Effect of {study.contrast} on {study.names['outcome'][0]}, from "
            f"{counted(len(study.names['controls']), 'control outcome')}"
        ),
        about=(
            *study.describe(),
            f"{rows.target.sum():,} are treated. Intervals allow for unequal variances"
            + ("." if study.clusters is None else f" and {study.clusters.max() + 1:,} clusters."),
        ),
        verdict=(*verdict, *errors_page(study, errors, index).verdict),
        assumptions=_assumptions(measures, treated, published),
        checks=()
        if untreated
        else (
            flagged(
                "The treated rows are too few, or too narrow in their covariates, to give the "
                "average effect."
            ),
        ),
        tables=(
            Table(name="effects", title="Effect", frame=effects, caption=caption, in_summary=True),
            Table(name="average_effects", title="Effects by group", frame=averages),
        ),
        charts=(forest_chart(averages.assign(naive=slopes.estimate[0]), 1.0, "Effect", caption),),
    )
    return ControlOutcomesResult(
        page=page.joined(_evidence(study, rows, treated, measures), measures.page),
        rank=measures.rank,
    )


def _is_unbalanced(study: Study, rows: Rows, effect: GroupEffect, measures: Measures) -> bool:
    """Whether the groups still differ on the controls, clearly and by a real share."""
    controls = study.values["controls"]
    after, error = imbalance(rows, effect, controls, measures, study.clusters)
    before, spread = (
        rows.target_shares @ controls - controls[~rows.target].mean(axis=0),
        controls.std(axis=0),
    )
    is_clear = np.sum((after / (error + 1e-6 * spread)) ** 2) > 1.5 * chdtri(len(after), 1e-3)
    return bool(
        is_clear and np.linalg.norm(after / spread) > 0.25 * np.linalg.norm(before / spread)
    )


def _average(
    rows: Rows, treated: GroupEffect, untreated: GroupEffect, study: Study, level: float
) -> tuple[float, float, float]:
    share = float(np.average(rows.target, weights=rows.weights))
    estimate = share * treated.estimate - (1 - share) * untreated.estimate
    influence = share * treated.influence - (1 - share) * untreated.influence
    influence += (
        rows.weights * (rows.target - share) / len(rows.y) * (treated.estimate + untreated.estimate)
    )
    borrowed = share**2 * treated.borrowed_variance + (1 - share) ** 2 * untreated.borrowed_variance
    half = margin(influence, study.clusters, level, borrowed)
    if all(not each.is_weak and np.isfinite(each.low) for each in (treated, untreated)):
        return estimate, estimate - half, estimate + half
    low, high = (
        share * treated.low - (1 - share) * untreated.high,
        share * treated.high - (1 - share) * untreated.low,
    )
    return estimate, min(low, estimate - half), max(high, estimate + half)


def _assumptions(measures: Measures, effect: GroupEffect, published: bool) -> tuple[str, ...]:
    sentences = [
        f"Every hidden confounder is among the {counted(measures.rank, 'factor')} of the controls. "
        "One that affects the outcome and no control is not adjusted for.",
        "The treatment affects no control, and given the factors the controls' noise is "
        "independent of each other and of the outcome.",
    ]
    if published:
        sentences.append(
            "The substitute is the confounder itself. Its noise, and the outcome's part in it, "
            "bias the estimate unless there are hundreds of controls."
        )
    elif effect.is_tilted:
        sentences.append(
            "The log odds of treatment are about linear in the factors and covariates, or else "
            "the mean untreated outcome is."
        )
    else:
        sentences.append("The mean untreated outcome is linear in the factors and covariates.")
    return tuple(filter(None, [*sentences, effect.doubt]))


def _evidence(study: Study, rows: Rows, effect: GroupEffect, measures: Measures) -> Page:
    """Balance, overlap and the instruments' strength."""
    columns = np.hstack(
        [study.values["controls"], study.covariates.dense[:, study.projection.kept]]
    )
    names = [
        *study.names["controls"],
        *(study.covariates.column_names[at] for at in study.projection.kept),
    ]
    weights = np.mean(effect.weights_by_half, axis=0)
    plain: Floats = rows.weights * ~rows.target / rows.weights[~rows.target].sum()
    before, after = (
        (rows.target_shares - np.array([plain, weights])) @ columns / columns.std(axis=0)
    )
    controls = study.values["controls"]
    size, spread = controls.shape[1], controls.std(axis=0)
    after[:size], error = imbalance(rows, effect, controls, measures, study.clusters) / spread
    terms = controls / spread
    for group in (rows.target, ~rows.target):
        terms[group] -= terms[group].mean(axis=0)
    terms *= (rows.target_shares - plain)[:, None]
    chance = np.linalg.norm(cluster_sums(terms, study.clusters), axis=0)
    # With many noisy controls most of each difference is chance, which no adjustment removes.
    real = [
        np.sqrt(max(np.mean(gaps[:size] ** 2 - noise**2), 0))
        for gaps, noise in ((before, chance), (after, error))
    ]
    balance = pd.DataFrame({"before": before, "after": after}, labels(names, "column"))
    worth, negative = 1 / np.sum(weights**2), -np.minimum(weights, 0).sum()
    overlap = {
        "untreated_rows": np.sum(~rows.target),
        "effective_rows": worth,
        "negative_weight": negative + 0.0,
    }
    checks = [
        f"Beyond chance, the groups differ on the controls by {real[0]:.2f} standard deviations "
        f"before adjustment, and {real[1]:.2f} after (root mean square).",
        f"The weighted untreated rows are worth {worth:,.0f} of their {np.sum(~rows.target):,}.",
    ]
    if effect.strength is not None:
        overlap["instrument_strength"] = effect.strength
        finding = (
            "weak, so the interval is widened to hold regardless, and the estimate is unreliable"
            if effect.is_weak
            else "strong"
        )
        checks.append(
            flagged(
                f"As instruments for each other, the halves of the controls are {finding} (F = "
                f"{effect.strength:,.1f}).",
                effect.is_weak,
            )
        )
    caption = "Treated less untreated, in standard deviations."
    shown = balance.iloc[np.sort(np.argsort(-np.abs(before))[:40])]
    return Page(
        checks=tuple(checks),
        tables=(
            Table(name="balance", title="Balance", frame=balance, caption=caption),
            Table(
                name="overlap",
                title="Overlap and strength",
                frame=pd.DataFrame(overlap, labels(study.names["treatment"], "treatment")),
            ),
            Table(
                name="weights",
                title="Weights",
                frame=pd.DataFrame({"weight": weights}, study.labels)[~rows.target],
                in_report=False,
            ),
        ),
        charts=(
            Chart(
                name="balance",
                kind="bars",
                title="Balance",
                frame=shown,
                caption=f"{caption} The 40 that differed most, at most.",
                labels={"x": caption},
            ),
        ),
    )
