"""What each other method assumes, as a clause, and what it shows of its own."""

import numpy as np
import pandas as pd

from deconfounder.causes.methods.binary_confounder import BinaryEstimates
from deconfounder.causes.methods.proxies import ProxyEstimates, ProxyGroup
from deconfounder.causes.methods.published import PublishedEstimates
from deconfounder.report.page import Page, Table, flagged
from deconfounder.wording import counted, named, p_value

_FORMS = {
    "reconstruction": "the causes less their reconstruction (equation 3.18)",
    "substitute": "the causes and the substitute (equation 3.17)",
    "subset": "a subset of the causes and the substitute (equation 3.20)",
    "subset_reconstruction": "a subset of the causes less their reconstruction (equation 3.21)",
    "bins": "a subset of the causes, within bins of the substitute",
    "propensity_bins": "each cause, within bins of its reconstruction",
    "ipw": "each cause, weighted by its inverse propensity",
}


def method_page(
    found: PublishedEstimates | ProxyEstimates | BinaryEstimates, index: pd.Index, level: float
) -> tuple[str, Page]:
    if isinstance(found, PublishedEstimates):
        return _published(found, index, level)
    if isinstance(found, ProxyEstimates):
        return _proxies(found, index)
    premise = (
        "one confounder with two values shifts the outcome, and its noise is otherwise normal. "
        "Skewed noise would pass for such a confounder"
    )
    check = (
        f"The outcome's residuals are a mixture of two normal distributions, {found.shift:.1f} "
        "standard deviations apart."
    )
    return premise, Page(checks=(check,))


def _published(found: PublishedEstimates, index: pd.Index, level: float) -> tuple[str, Page]:
    form, draws, tail = found.outcome_model, found.alternative.draws, (1 - level) / 2
    model = (
        f"a regression on {_FORMS[form]}"
        if isinstance(form, str)
        else f"a {type(form).__name__} of {'the' if found.is_joint else 'a subset of the'} causes "
        "and the substitute"
    )
    premise = (
        f"the substitute is the confounder itself, and {model} is the right outcome model. With "
        "tens of causes or fewer that is rarely so, and these intervals can be far too narrow"
    )
    fixed, mixed = (np.quantile(each, [tail, 1 - tail], axis=0) for each in draws)
    frame = pd.DataFrame(
        np.column_stack([found.alternative.estimate, *fixed, draws[1].mean(axis=0), *mixed]),
        index,
        [name + end for name in ("at_mean", "drawn") for end in ("", "_low", "_high")],
    )
    table = Table(
        name="substitute_draws",
        title="Uncertainty from the substitute",
        frame=frame,
        caption="With the substitute at its posterior mean, and mixed over draws of it (section "
        "3.4). The interval spans both.",
    )
    if found.held_out is None:
        return premise, Page(tables=(table,))
    score, explained = found.held_out
    sentence = (
        f"The outcome model's predictive score is {score:.2f}, which "
        f"{'passes' if score > 0.1 else 'fails'} the thesis's threshold of 0.1; its held-out R² is "
        f"{explained:.2f}. Neither says that the effects are right."
    )
    return premise, Page(checks=(flagged(sentence, score <= 0.1),), tables=(table,))


def _group_check(group: ProxyGroup, n_nulls: int, index: pd.Index) -> str:
    strength, agreement = group.tests
    if not (flaw := group.flaw(n_nulls)):
        proxies = named(index[group.proxies])
        return f"As instruments for {proxies}, the nulls are strong (F = {strength:,.1f})."
    doubt = {
        "too_few": f"{counted(group.rank, 'factor')} need as many nulls and as many proxy causes, "
        f"and there are {n_nulls:,} and {group.width:,}",
        "irrelevant": "the nulls say nothing of the proxy causes",
        "contradictory": f"the nulls contradict each other ({p_value(agreement)})",
        "weak": f"the nulls are weak instruments (F = {strength:.1f})",
    }[flaw]
    causes = named(index[group.causes])
    return flagged(f"For {causes}, {doubt}. Their intervals are therefore the bounds.")


def _proxies(found: ProxyEstimates, index: pd.Index) -> tuple[str, Page]:
    checks = [
        f"The null function uses {named(index[found.in_function])}, whose intervals are therefore "
        "the bounds."
    ] * bool(len(found.in_function))
    checks += [_group_check(group, len(found.nulls), index) for group in found.groups]
    rows = [(named(index[g.causes]), named(index[g.proxies]), *g.tests) for g in found.groups]
    frame = pd.DataFrame(rows, columns=["effects_of", "proxies", "strength", "p_agree"])
    table = Table(
        name="proxies",
        title="Causes as proxies",
        frame=frame.set_index("effects_of"),
        caption="`strength` is the first-stage F, and `p_agree` tests any surplus nulls.",
    )
    premise = (
        f"the outcome has no link to {named(found.nulls)} given the confounders and the causes "
        "outside the nulls, and those causes and the outcome are linear in the confounders"
    )
    return premise, Page(checks=tuple(checks), tables=(table,))
