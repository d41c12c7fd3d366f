"""Scan a group of traits, and put the effects on the alleles that the file counts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfounder.errors import InputError
from deconfounder.genetics.association import Procedure, Scanner
from deconfounder.genetics.quality_control import REASONS, allele_frequencies
from deconfounder.genetics.reading.trait_groups import TraitGroup
from deconfounder.genetics.regression import Adjusted, NullLogistic
from deconfounder.genetics.structure import max_bias
from deconfounder.genetics.study_sample import StudySample
from deconfounder.numerics.arrays import squared_norms
from deconfounder.report.progress import announce


@dataclass(frozen=True, kw_only=True, eq=False)
class TraitEstimates:
    statistics: pd.DataFrame  # a row for each variant
    procedure: Procedure
    corrected: int  # p-values from the saddlepoint
    penalised: int  # estimates by Firth's method
    heritability: tuple[float, float]
    ignores_kinship: bool


def scan_traits(
    sample: StudySample, group: TraitGroup, method: str, loco: bool
) -> list[TraitEstimates]:
    cohort, values = sample.cohort, group.values
    centred = values - values.mean(axis=0)
    nulls = {
        at: NullLogistic.of(sample.basis, values[:, at])
        for at, trait in enumerate(group.traits)
        if trait.is_binary
    }
    for at, null in nulls.items():
        centred[:, at] = null.fit.slope
    announce("Testing variants")
    adjusted = Adjusted.of(cohort, sample.kept, sample.basis, centred)
    left = squared_norms(adjusted.project(centred).T)
    if (explained := left < 1e-14 * len(values) * values.var(axis=0)).any():
        name = group.traits[int(explained.argmax())].name
        raise InputError(f"The covariates explain trait {name!r} exactly. Leave out its copy.")
    if not adjusted.tested.any():
        raise InputError("The covariates explain every variant exactly, so none can be tested.")
    measured, scanner = adjusted.leading(sample.n_measured), Scanner(sample, adjusted, loco)
    linear = [] if all(trait.is_binary for trait in group.traits) else measured.least_squares()
    redundancy = sample.kinship.redundancy
    unit_bias = max_bias(cohort, sample.structure, adjusted.basis, adjusted.squares, redundancy)
    # One chromosome's kinship cannot stand for that of the others, which the trait follows too.
    ignores_kinship = bool(sample.kinship.matters) and (method == "pca" or sample.is_one_chromosome)
    # Relatives multiply a regression's variance, at worst by this much; two errors make the bound.
    unadjusted = 2 * (np.sqrt(1 + sample.kinship.shared) - 1) * ignores_kinship
    sign, scans = np.where(cohort.flipped, -1.0, 1.0), []
    for at, trait in enumerate(group.traits):
        if trait.is_binary:
            naive = measured.logistic(NullLogistic.of(measured.basis, values[:, at]))
        else:
            naive = linear[at]
        found = scanner.scan(method, at, nulls.get(at))
        tests, valid = found.tests, found.valid
        failed = ~(np.isfinite(tests.log_p) & np.isfinite(naive.log_p)) & sample.kept
        reasons = np.where(failed, REASONS.index("collinear"), sample.reasons)
        noise = np.pi / np.sqrt(3) if trait.is_binary else np.sqrt(left[at] / adjusted.df)
        columns = {
            "naive": sign * naive.estimate,
            "naive_se": naive.se,
            "naive_log_p": naive.log_p,
            "estimate": sign * tests.estimate,
            "se": tests.se,
            "df": np.broadcast_to(tests.df, len(sign)),
            "log_p": tests.log_p,
            "shrunk": sign * found.posterior_mean,
            "max_bias": noise * unit_bias + unadjusted * tests.se,
        }
        if valid:
            columns |= {"valid_estimate": sign * valid.estimate, "valid_se": valid.se}
        statistics = pd.DataFrame(columns).mask(pd.Series(reasons > 0), axis=0)
        scans.append(
            TraitEstimates(
                statistics=statistics.assign(
                    frequency=allele_frequencies(cohort), n=cohort.called, reason=reasons
                ),
                procedure=found.procedure,
                corrected=tests.corrected,
                penalised=tests.penalised,
                heritability=found.heritability,
                ignores_kinship=ignores_kinship,
            )
        )
    return scans
