"""What an analysis of many effects says of their signs and of its nulls."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from deconfounder.confounding.geometry import quantile
from deconfounder.confounding.regions import Regions
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.report.page import flagged
from deconfounder.wording import named, p_value, percent

ASSUMPTION = "the effects are not themselves patterned like the loadings"
DISTRUST = (
    "The nulls contradict each other or the model, so the estimates that rest on them should not "
    "be trusted."
)
_MOST_NAMED = 8


def _kinds(effects: pd.DataFrame, level: float) -> tuple[Bools, Bools]:
    """The discoveries, and those of them whose bounds exclude zero."""
    found = (effects["q"] <= 1 - level).to_numpy()
    return found, found & ((effects["bound_low"] > 0) | (effects["bound_high"] < 0)).to_numpy()


def ranking_of(effects: pd.DataFrame, survived: Floats, regions: Regions) -> Ints:
    """The best supported signs first, and the nulls last."""
    safe = _kinds(effects, regions.level)[1]
    size = np.abs(effects["estimate"]) / (effects["se"] + 1e-300)
    is_null = np.isin(np.arange(len(effects)), regions.nulls)
    return np.lexsort((-size, effects["p"], -survived * safe, is_null))


def sign_sentences(
    effects: pd.DataFrame,
    survived: Floats,
    regions: Regions,
    of_what: str,
    phrase: Callable[[float], str] = percent,
) -> list[str]:
    """``survived`` is the share of ``of_what``'s variance at which each bound reaches zero."""
    ranking = ranking_of(effects, survived, regions)[: len(effects) - len(regions.nulls)]
    found, safe = (each[ranking] for each in _kinds(effects, regions.level))

    def signed(rows: Ints, with_limit: bool) -> str:
        words = [
            f"{effects.index[at]} ({'+' if effects['estimate'].iloc[at] > 0 else '-'}"
            + (f", up to {phrase(survived[at])})" if with_limit else ")")
            for at in rows[:_MOST_NAMED]
        ]
        return named([*words, *rows[_MOST_NAMED:]], _MOST_NAMED)

    sentences = [
        f"The sign survives confounding up to {phrase(survived[ranking[safe]].min())} of the "
        f"{of_what}'s residual variance for {signed(ranking[safe], safe.sum() > 1)}: the bounds "
        "exclude zero."
        if safe.any()
        else "At the assumed strength, confounding could explain any of these effects."
    ]
    if regions.is_distrusted:
        return [DISTRUST, *sentences]
    if len(assumed := ranking[found & ~safe]):
        sentences.append(
            f"The sign rests on the estimate's assumption for {signed(assumed, False)}."
        )
    if not found.all():
        sentences.append(
            f"No sign is evident, at a false discovery rate of {percent(1 - regions.level)}, for "
            f"{named(effects.index[ranking[~found]])}."
        )
    return sentences


def found_sentence(shares: Floats, of_what: str, level: float) -> str:
    """From posterior draws of the confounders' share."""
    middle, low, high = quantile(shares, np.array([0.5, (1 - level) / 2, (1 + level) / 2]))
    return (
        f"On the estimate's assumption, confounders explain {percent(middle)} of the {of_what}'s "
        f"residual variance (interval {percent(low)} to {percent(high)})."
    )


def refuted_sentence(total: float) -> str:
    return (
        "The nulls refute that strength as a total, so it was added to what they need, giving "
        f"{percent(total)}."
    )


def agreement_sentences(regions: Regions, overruled: float = 0.0) -> list[str]:
    """``overruled`` is the chance that the nulls contradict the other effects."""
    sentences = [
        "The other effects are patterned like the loadings in a way that the nulls are not, as "
        "when a whole factor is moved. The nulls prevail in the directions that they fix."
    ] * bool(overruled > 0.9)
    if regions.agreement is None:
        return sentences
    statistic, df, p = regions.agreement
    test = f"(chi-squared {statistic:.1f} on {df} degrees of freedom, {p_value(p)})"
    if not regions.nulls_disagree:
        return [f"The nulls agree on one pattern of confounding {test}.", *sentences]
    return [
        flagged(
            f"The nulls disagree {test}: no confounding through the factors explains them all. One "
            "of them has an effect, or a factor is missing, so the bounds also cover the case of "
            "no nulls."
        )
    ]
