"""What a result shows of the causes' factor model, and of why it is that one."""

import pandas as pd

from deconfounder.causes.confounding import (
    Confounding,
    FamilyFindings,
    LinearFindings,
    extreme_shares,
    unknown_shares,
)
from deconfounder.causes.model_choice import Search
from deconfounder.causes.nonlinear import REPLICATES
from deconfounder.factors.checks.page import (
    comparison_table,
    dependence_sentence,
    linear_page,
    predictive_chart,
)
from deconfounder.factors.checks.predictive import Trial
from deconfounder.factors.traits import traits_of
from deconfounder.numerics.arrays import Floats
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.page import Page, Table, flagged
from deconfounder.wording import counted, named, percent

LINEAR_REASONS = {
    "few_rows": "There are too few rows for each cause to tell other families apart.",
    "no_factor": "No factor was found, so no other family was tried.",
    "normal": "The factors look normal, so no other family was tried.",
    "unsuited": "No other family was tried for data of this size or design; `model` can name one.",
    "compared": "A linear normal model is used: no other both gains clearly and passes its checks.",
}


def model_page(found: Confounding, search: Search | None, index: pd.Index, rank: object) -> Page:
    """``rank`` is as it was asked for."""
    chosen, compared = None, Page()
    if search:
        chosen, compared = _search_page(search, isinstance(found.model, LinearFindings))
    if isinstance(found.model, LinearFindings):
        page = _linear_page(found, found.model, index).joined(compared)
        if rank == "auto" and not found.model.structure.largest:
            unidentified = Choice(found.rank, "So few causes cannot identify a factor.")
            page = page.joined(Page(choices=Choices(rank=unidentified)))
    else:
        page = compared.joined(_family_page(found, found.model, not compared.tables))
        page = page.joined(Page(choices=trial_rank(found.model.trial, rank)))
    return page.joined(Page(choices=Choices(model=chosen)))


def trial_rank(trial: Trial, rank: object) -> Choices:
    reason = "It was raised while the held-out log score clearly improved, or correlation was left."
    return Choices(rank=Choice(trial.model.rank, reason) if rank == "auto" else None)


def _search_page(search: Search, is_linear: bool) -> tuple[Choice, Page]:
    reason, best = LINEAR_REASONS[search.outcome], search.comparison.chosen
    choice = Choice("factor_analysis", reason)
    if best:
        reason = f"{type(best.model).__name__} fits best and passes its checks."
        obstacle = "is not identified here" if search.is_followed else "has no such rank"
        choice = (
            Choice("factor_analysis", f"{reason[:-1]}, but {obstacle}.")
            if is_linear
            else Choice(traits_of(best.model).name, reason)
        )
    if search.comparison.trials and search.is_followed:
        table = comparison_table(search.comparison.trials)
        return choice, Page(checks=(f"{reason[:-1]}; see `.comparison`.",), tables=(table,))
    is_said = search.outcome in ("normal", "unsuited")
    return choice, Page(checks=(flagged(reason, search.outcome == "unsuited"),) * is_said)


def _linear_page(found: Confounding, model: LinearFindings, index: pd.Index) -> Page:
    if not model.structure.largest:
        reason = (
            f"A factor model of {counted(len(index), 'cause')} is not identified: a factor needs "
            "three. Nothing is adjusted, and the data alone put no bound on the bias."
        )
        return Page(assumptions=(reason,))
    sentences = []
    if not found.rank:
        sentences.append(
            "No factor is used, so nothing is adjusted. That does not show that there is no "
            "confounding: the bounds allow for one factor, as strong as the causes' correlations "
            "permit."
        )
    if model.choice.incomplete:
        sentences.append(
            "The factors leave some correlation among the causes, and the bounds are widened to "
            "cover it."
        )
    if found.unidentified.any():
        sentences.append(
            f"A factor needs three causes, and one rests on {named(index[found.unidentified])} "
            "with at most one other. The model is not identified there, and the data put no bound "
            "on the bias."
        )
    if model.structure.noise == "equal":
        sentences.append(
            "Each cause has the same share of variance that the factors do not explain (PPCA)."
        )
    page = linear_page(model.structure, model.choice, model.diagnostics, index)
    return page.joined(Page(assumptions=tuple(sentences)))


def _family_page(found: Confounding, model: FamilyFindings, with_table: bool) -> Page:
    trial, name, sentences = model.trial, type(model.trial.model).__name__, []
    if found.unidentified.any():
        sentences.append(
            f"{counted(len(found.noise), 'cause')} cannot identify that many factors by their "
            "correlations, and their shape does not clearly do so either. The data put no bound on "
            "the bias."
        )
    sentences.append(
        f"The causes follow a {name}. Its error is carried by {REPLICATES} bootstrap refits."
    )
    if not model.fits:
        sentences.append(
            "The model does not fit the causes in every respect, and the bounds are widened to "
            "cover their whole correlation."
        )
    check = f"{name} of rank {trial.model.rank}. {dependence_sentence(trial.dependence)}"
    unfinished = [flagged("The factor model stopped before it converged.")] * (not model.converged)
    return Page(
        assumptions=tuple(sentences),
        checks=(flagged(check, trial.dependence.remains), *unfinished),
        tables=(comparison_table([trial]),) if with_table else (),
        charts=(predictive_chart(trial),),
    )


def diagnostics_page(
    confounding: Confounding, causes: Floats, index: pd.Index, rows: pd.Index | None
) -> Page:
    """Overlap and pinpointability (thesis sections 3.2.3 and 3.2.4), and the substitute itself."""
    if (substitute := confounding.substitute) is None:
        return Page()
    posterior = substitute.posterior
    overlap = pd.DataFrame({"free_share": confounding.noise}, index)
    if (extreme := extreme_shares(substitute, causes)) is not None:
        overlap["extreme_share"] = extreme
    unknown = unknown_shares(posterior)
    share = percent(unknown[0]) + (f" to {percent(unknown[-1])}" if len(unknown) > 1 else "")
    checks = [f"The causes leave {share} of the confounder's variance unknown."]
    if (poor := confounding.noise < 0.1).any():
        checks.append(
            flagged(
                f"Overlap is poor for {named(index[poor])}: the factors fix over 90% of the "
                "variance."
            )
        )
    tables = (
        Table(
            name="overlap",
            title="Overlap",
            frame=overlap,
            caption="`free_share` is the share of a cause's variance that the factors leave free."
            + " `extreme_share` is the share of rows where a binary cause has a chance beyond 1% "
            "or 99%." * (extreme is not None),
        ),
        Table(
            name="pinpointability",
            title="What the causes leave unknown",
            frame=pd.DataFrame(
                {"unknown_share": unknown}, pd.RangeIndex(1, len(unknown) + 1, name="direction")
            ),
            caption=(
                "The share of the confounder's variance that is left given the causes. The "
                "thesis's theorems need it to be zero."
            ),
        ),
        Table(
            name="substitute",
            title="The substitute confounder",
            frame=pd.DataFrame(
                posterior.mean, rows, [f"factor_{k + 1}" for k in range(confounding.rank)]
            ),
            in_report=False,
        ),
    )
    return Page(checks=tuple(checks), tables=tables[: 2 if rows is None else 3])
