"""Scan each group of traits, and put the effects on the alleles that the file counts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.errors import InputError
from deconfounder.genetics.association import Scanner
from deconfounder.genetics.fit import GwasFit, TraitScan
from deconfounder.genetics.reading.genotypes import Genotypes
from deconfounder.genetics.reading.phenotypes import Trait
from deconfounder.genetics.reading.trait_groups import Group
from deconfounder.genetics.regression import Adjusted, NullLogistic, Tests
from deconfounder.genetics.structure import confounding_reach
from deconfounder.genetics.study_sample import (
    REASONS,
    Options,
    Population,
    allele_frequencies,
    left_out,
)
from deconfounder.numerics.arrays import squared_norms
from deconfounder.numerics.influence import dominant_rows
from deconfounder.report.page import Page
from deconfounder.report.progress import announce
from deconfounder.wording import counted, listed


def _about(trait: Trait, group: Group, n_all: int) -> str:
    count, values = len(group.people), trait.values[group.people]
    if not trait.is_binary:
        return f"{count:,} people" + f" ({n_all - count:,} left out)" * (count < n_all) + "."
    return (
        f"{counted(values.sum(), 'case')}, {counted(count - values.sum(), 'control')} and "
        f"{n_all - count:,} missing ({trait.coding})."
    )


def _corrections(tests: Tests) -> tuple[str, ...]:
    notes = (
        (
            tests.corrected,
            "p-value",
            "came from the saddlepoint approximation, as the score is skewed",
        ),
        (tests.penalised, "estimate", "came from Firth's method, as the likelihood has no maximum"),
    )
    return tuple(f"{counted(count, noun)} {words}." for count, noun, words in notes if count)


def _scan_group(
    population: Population, group: Group, n_all: int, method: str, loco: bool
) -> list[TraitScan]:
    cohort, values = population.cohort, group.values
    centred = values - values.mean(axis=0)
    nulls = {
        at: NullLogistic.of(population.basis, values[:, at])
        for at, trait in enumerate(group.traits)
        if trait.is_binary
    }
    for at, null in nulls.items():
        centred[:, at] = null.fit.slope
    announce("Testing variants")
    adjusted = Adjusted.of(cohort, population.kept, population.basis, centred)
    left = squared_norms(adjusted.project(centred).T)
    if (explained := left < 1e-14 * len(values) * values.var(axis=0)).any():
        name = group.traits[int(explained.argmax())].name
        raise InputError(f"The covariates explain trait {name!r} exactly. Leave out its copy.")
    if not adjusted.tested.any():
        raise InputError("The covariates explain every variant exactly, so none can be tested.")
    measured, scanner = adjusted.leading(population.n_measured), Scanner(population, adjusted, loco)
    linear = [] if all(trait.is_binary for trait in group.traits) else measured.least_squares()
    reach = confounding_reach(
        cohort,
        population.structure,
        adjusted.basis,
        adjusted.squares,
        population.kinship.redundancy,
    )
    # One chromosome's kinship cannot stand for that of the others, which the trait follows too.
    ignores_kinship = bool(population.kinship.matters) and (
        method == "pca" or population.is_one_chromosome
    )
    # Relatives multiply a regression's variance, at worst by this much; two errors make the bound.
    unadjusted = 2 * (np.sqrt(1 + population.kinship.shared) - 1) * ignores_kinship
    sign, scans = np.where(cohort.flipped, -1.0, 1.0), []
    for at, trait in enumerate(group.traits):
        if trait.is_binary:
            naive = measured.logistic(NullLogistic.of(measured.basis, values[:, at]))
        else:
            naive = linear[at]
        outcome = scanner.scan(method, at, nulls.get(at))
        tests, valid = outcome.tests, outcome.valid or outcome.tests
        failed = ~(np.isfinite(tests.log_p) & np.isfinite(naive.log_p)) & population.kept
        reasons = np.where(failed, REASONS.index("collinear"), population.reasons)
        noise = np.pi / np.sqrt(3) if trait.is_binary else np.sqrt(left[at] / adjusted.df)
        columns = {
            "naive": sign * naive.estimate,
            "naive_se": naive.se,
            "naive_log_p": naive.log_p,
            "estimate": sign * tests.estimate,
            "se": tests.se,
            "df": np.broadcast_to(tests.df, len(sign)),
            "log_p": tests.log_p,
            "shrunk": sign * outcome.best_guess,
            "max_bias": noise * reach + unadjusted * tests.se,
        }
        if outcome.valid:
            columns |= {"valid_estimate": sign * valid.estimate, "valid_se": valid.se}
        statistics = pd.DataFrame(columns).mask(pd.Series(reasons > 0), axis=0)
        lost = left_out(reasons, population.options)
        tested = (
            f" {counted(np.sum(reasons == 0), 'variant')} tested"
            + f"; not tested: {lost}" * bool(lost)
        )
        scans.append(
            TraitScan(
                name=trait.name,
                is_binary=trait.is_binary,
                statistics=statistics.assign(
                    frequency=allele_frequencies(cohort), n=cohort.called, reason=reasons
                ),
                about=f"{_about(trait, group, n_all)}{tested}.",
                how=outcome.how,
                checks=_corrections(tests),
                heritability=outcome.heritability,
                rank=population.rank,
                has_structure=bool(population.structure.found),
                ignores_kinship=ignores_kinship,
            )
        )
    return scans


def _for_trait(page: Page, name: object, is_first: bool) -> Page:
    """Traits of other people have factors of their own, which only the sentences describe."""
    verdict, checks = (tuple(f"{name}: {s}" for s in own) for own in (page.verdict, page.checks))
    return replace(page if is_first else Page(), verdict=verdict, checks=checks)


def _extreme_people(genotypes: Genotypes, group: Group) -> Page:
    people = genotypes.people.get_level_values(-1)[group.people]
    sentences = (
        f"Most of the variance of {group.traits[at].name} is in the values of "
        f"{listed(people[rows])}, so the estimates rest on them. Check those values."
        for at, rows in dominant_rows(group.values).items()
    )
    return Page(verdict=tuple(sentences))


def fit_gwas(
    genotypes: Genotypes,
    groups: list[Group],
    notes: tuple[str, ...],
    options: Options,
    method: str,
    loco: bool,
) -> tuple[GwasFit, Page]:
    scans: dict[int, TraitScan] = {}
    page = Page(about=notes)
    for group in groups:
        population = Population(genotypes, group.people, group.covariates, options)
        found = _scan_group(population, group, len(genotypes.people), method, loco)
        own = population.page()
        page = page.joined(_for_trait(own, found[0].name, not scans) if len(groups) > 1 else own)
        page = page.joined(_extreme_people(genotypes, group))
        scans |= dict(zip(group.places.tolist(), found, strict=True))
        del population  # its genotypes, before the next group's are read
    traits = tuple(scans[place] for place in sorted(scans))
    return GwasFit(variants=genotypes.variants, traits=traits, method=method), page
