"""Settle which factor model the causes get."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from deconfounder.causes.confounding import Confounding
from deconfounder.causes.linear import linear_confounding
from deconfounder.causes.nonlinear import nonlinear_confounding
from deconfounder.data.arguments import rank_or_auto, whole_number
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.catalogue import build, is_linear, noise_of
from deconfounder.factors.checks import comparison
from deconfounder.factors.checks.comparison import Comparison
from deconfounder.factors.checks.predictive import HeldOut, Trial, gain
from deconfounder.factors.linear.fit import largest_rank
from deconfounder.factors.linear.rows import Sample
from deconfounder.factors.linear.spectrum import SpectralStructure, has_few_rows
from deconfounder.factors.linear.structure import LinearStructure, RankChoice
from deconfounder.factors.traits import traits_of
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.families import Families
from deconfounder.wording import counted

# Outside these sizes the families cannot be told apart, or comparing them takes too long.
COMPARED_ROWS = (200, 200_000)
MOST_COMPARED_CAUSES = 100
_MOST_MODELLED_COVARIATES = 30
_FEWEST_OF_A_KIND = 30


def linear_choice(
    study: Study, sample: Sample, model: Any, rank: Any, seed: int
) -> tuple[LinearStructure, RankChoice]:
    if noise_of(model) == "equal":
        structure = LinearStructure(sample, study.clusters, seed, "equal")
    else:
        is_spectral = has_few_rows(sample.rows.shape[1], sample.total)
        structure = (SpectralStructure if is_spectral else LinearStructure)(
            sample, study.clusters, seed
        )
    return structure, _at_rank(study, structure, rank)


def _at_rank(study: Study, structure: LinearStructure, rank: Any) -> RankChoice:
    # Two causes are told that they are not identified, whatever rank was asked for.
    largest = structure.largest or int(structure.size == 2)
    given = rank_or_auto(
        rank, largest, f"{counted(structure.size, 'cause')} and {counted(study.n_rows, 'row')}"
    )
    if not structure.largest:
        return RankChoice(rank=0, method="given")
    return structure.chosen() if given is None else structure.given(given)


def _modelled(study: Study, with_covariates: bool) -> Floats:
    """Covariates join the causes, so that the substitute is the confounder given both.

    So does having an outcome, which is one more sign of the confounder if it drives selection.
    """
    kept, blocks = study.projection.kept, [study.values["causes"]]
    if with_covariates and len(kept) <= _MOST_MODELLED_COVARIATES:
        blocks.append(study.covariates.dense[:, kept])
    absent = np.isnan(study.values.get("outcome", np.zeros(0)))
    if with_covariates and min(absent.sum(), (~absent).sum()) >= _FEWEST_OF_A_KIND:
        blocks.append(absent)
    return np.hstack(blocks)


@dataclass(frozen=True, kw_only=True, eq=False)
class Search:
    """How far auto looked beyond the linear model, and what it found."""

    outcome: Literal["few_rows", "no_factor", "normal", "unsuited", "compared"]
    comparison: Comparison = field(default_factory=lambda: Comparison([], None))
    is_followed: bool = True  # false if another rank was given than that of its choice


def model_causes(
    study: Study, sample: Sample, spread: Floats, model: Any, rank: Any, seed: int
) -> tuple[Confounding, Search | None]:
    if not is_linear(model):
        return _named_family(study, sample, spread, model, rank, seed), None
    # The family is chosen as if no rank were given, so that passing one back changes nothing.
    structure, choice = linear_choice(study, sample, model, rank if model else "auto", seed)
    if model:
        return linear_confounding(study, structure, spread, choice), None
    search = _search(study, sample, choice.rank, seed)
    if trial := search.comparison.chosen:
        traits = traits_of(trial.model)
        if traits.identified_by_shape or not structure.unidentified(choice.rank).any():
            if rank in ("auto", trial.model.rank):
                none = np.zeros(structure.size, bool)
                return nonlinear_confounding(study, sample, spread, trial, none), search
            search = replace(search, is_followed=False)
            if whole_number("rank", rank, 0) >= traits.lowest_rank:
                return _named_family(study, sample, spread, type(trial.model), rank, seed), search
    if rank != "auto":
        choice = _at_rank(study, structure, rank)
    return linear_confounding(study, structure, spread, choice), search


def _search(study: Study, sample: Sample, linear_rank: int, seed: int) -> Search:
    size = sample.rows.shape[1]
    if has_few_rows(size, sample.total):
        return Search(outcome="few_rows")
    is_real = Families.of(study.values["causes"]).is_normal.all()
    if not (linear_rank or (size == 2 and is_real)):
        return Search(outcome="no_factor")
    if is_real and comparison.looks_normal(sample.rows, min(max(linear_rank, 2), 8)):
        return Search(outcome="normal")
    is_plain = not study.is_sample and not study.covariates.groupings
    if not (
        is_plain
        and COMPARED_ROWS[0] <= study.n_rows <= COMPARED_ROWS[1]
        and size <= MOST_COMPARED_CAUSES
    ):
        return Search(outcome="unsuited")
    data = HeldOut(_modelled(study, True), seed, width=size)
    return Search(
        outcome="compared", comparison=comparison.compare_families(data, linear_rank, seed)
    )


def named_trial(study: Study, sample: Sample, model: Any, rank: Any, seed: int) -> Trial:
    family = model if isinstance(model, type) else type(model)
    data = HeldOut(
        _modelled(study, traits_of(family).any_columns), seed, width=sample.rows.shape[1]
    )
    if not len(data.rows):
        raise InputError(
            f"{counted(study.n_rows, 'row')} are too few to check a {family.__name__}."
        )
    if rank == 1 and traits_of(family).sums_to_one:
        raise InputError(
            f"The rank of a {family.__name__} counts its groups, so it must be at least 2."
        )
    if not isinstance(model, type):
        return Trial(model, data)
    if rank != "auto":
        return Trial(build(model, whole_number("rank", rank, 1), seed), data)
    linear_rank = linear_choice(study, sample, None, "auto", seed)[1].rank
    trial = comparison.search_rank(model, data, traits_of(model).ranks_near(linear_rank), seed)
    assert trial is not None
    return trial


def _named_family(
    study: Study, sample: Sample, spread: Floats, model: Any, rank: Any, seed: int
) -> Confounding:
    trial, size = named_trial(study, sample, model, rank, seed), sample.rows.shape[1]
    directions = trial.model.rank + 1 - traits_of(trial.model).lowest_rank
    is_identified = directions <= largest_rank(size)
    if not is_identified and size > 1 and Families.of(study.values["causes"]).is_normal.all():
        normal = comparison.normal_trial(trial.data, directions)
        is_identified = (
            gain(trial.log_scores, normal.log_scores) > comparison.CLEAR_GAIN and trial.noise_fits
        )
    return nonlinear_confounding(study, sample, spread, trial, np.full(size, not is_identified))
