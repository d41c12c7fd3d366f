"""Sequencing counts are filtered and normalised as edgeR does it, and refused until declared."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import read_outcomes

import deconfounder as dc
from deconfounder.outcomes.many import counts

WORLD = dc.simulate.expression(12, n_genes=1200, r2=0)
COUNTS = WORLD.counts
SHEET = WORLD.data.assign(t=WORLD.data["group"] == "drug")
WIDE = SHEET.join(COUNTS.T, on="sample")
SCARCE = COUNTS.index[COUNTS.sum(axis=1) < 10].tolist()
COMMON = COUNTS.index[COUNTS.min(axis=1) > 50].tolist()


def read(matrix=COUNTS, sheet=SHEET, **options):
    return read_outcomes(sheet, matrix, family="counts", **options)


def test_agreement_with_edger_where_counts_tie():
    """edgeR 3.40.2:

    y <- outer(1:300, 1:7, function(g, s)
        floor((g %% 37)^(2 + g %% 2) * (3 + (g * s * s) %% 11) * s / 40))
    y[1:20, 3] <- 9 * y[1:20, 3]
    keep <- filterByExpr(y, group = c(0, 1, 0, 1, 0, 1, 1)); c(sum(keep), sum(which(keep)))
    d <- calcNormFactors(DGEList(y[keep, ])); d$samples$lib.size * d$samples$norm.factors
    cpm(d, log = TRUE, prior.count = 0.5)[1, ]
    """
    g, s = np.arange(1, 301), np.arange(1, 8)[:, None]
    y = (g % 37) ** (2 + g % 2) * (3 + g * s * s % 11) * s // 40
    y[2, :20] *= 9
    study = read(y, pd.DataFrame({"t": [0, 1, 0, 1, 0, 1, 1]}))
    kept = np.array(study.names["outcomes"])
    assert (len(kept), np.sum(kept + 1)) == (268, 40182)
    sizes = [
        356633.403,
        692940.363,
        1157889.758,
        1523649.119,
        1960992.553,
        2292791.191,
        2666650.404,
    ]
    assert_allclose(counts.effective_sizes(y[:, kept]), sizes, rtol=1e-8)
    first = [3.5291441, 2.9153706, 6.9622330, 3.6019730, 4.3733984, 4.4103247, 3.6671721]
    assert_allclose(study.values["outcomes"][:, 0], first, atol=1e-6)


def test_agreement_with_edger_and_limma_on_real_counts(reference):
    """edgeR 3.40.2, which would lose to rounding a count of exactly 10 in the median library:

    keep <- filterByExpr(y, group = sex, min.count = 10 - 1e-9); sum(keep)
    d <- calcNormFactors(DGEList(y[keep, ]))
    range(d$samples$lib.size * d$samples$norm.factors)
    lmFit(cpm(d, log = TRUE, prior.count = 0.5), model.matrix(~ sex))$coefficients[genes, 2]
    """
    with np.load(reference("expression/pickrell.npz")) as file:
        real = dict(file)
    sheet = pd.DataFrame({"t": real["sex"] == "male"}, real["samples"])
    matrix = pd.DataFrame(real["y"].T, real["genes"], real["samples"])
    study = read(matrix, sheet)
    assert "over 17,288 genes, run from 4,653,658 to 16,500,941." in study.notes[1]
    logs = pd.DataFrame(study.values["outcomes"], columns=study.names["outcomes"])
    genes = ["ENSG00000229807", "ENSG00000129824", "ENSG00000051596"]
    slopes = np.polyfit(sheet["t"].astype(float), logs[genes], 1)[0]
    assert_allclose(slopes, [-9.80423329, 2.75202066, 0.01741973], atol=1e-6)
    for data, given in ((sheet, matrix), (sheet.join(matrix.T), None)):
        with pytest.raises(dc.InputError, match="raw sequencing counts"):
            read_outcomes(data, given, outcomes=["ENSG*"])


def test_effects_are_log2_fold_changes_of_the_genes_that_pass():
    result = dc.many_outcomes(WORLD.data, matrix=COUNTS, **WORLD.roles)
    effects, n_low = result.effects, 1200 - len(result.effects)
    assert "effects on them are log2 fold changes" in " ".join(result.page.about)
    assert f"about 10 reads in 6 samples: {n_low} of 1,200 genes." in " ".join(result.page.about)
    assert len(SCARCE) > 3
    assert not effects.index.isin(SCARCE).any()
    slope, intercept = np.polyfit(WORLD.effects[effects.index], effects["naive"], 1)
    assert abs(slope - 1) < 0.08
    assert abs(intercept) < 0.06


def test_the_filter_follows_the_smallest_group_or_a_doses_leverage():
    assert counts.fewest_samples(np.repeat([0.0, 1, 2], [8, 3, 8])) == 3
    assert counts.fewest_samples(np.repeat([0.0, 1], [30, 50])) == 10 + 0.7 * 20
    assert counts.fewest_samples(np.arange(20.0)) == 6  # 1 / max(hat(1:20)) is 5.38


def test_every_route_gives_the_same_logarithms():
    expected = read().values["outcomes"]
    tallies = pd.concat([COUNTS, COUNTS.max().to_frame("__no_feature").T])
    for study in (
        read(None, WIDE, outcomes=["gene_*"]),
        read(scipy.sparse.csc_array(COUNTS.to_numpy())),
        read(COUNTS.T.astype(np.float32), SHEET[::-1]),
        read(tallies),
        read(COUNTS.assign(other=10**6)),
    ):
        assert_allclose(study.values["outcomes"], expected)


def test_library_sizes_come_from_all_genes():
    whole, some = read(), read(outcomes=COMMON[2::-1] + SCARCE[:1])
    assert some.names["outcomes"] == some.asked["outcomes"] == COMMON[2::-1]
    places = [whole.names["outcomes"].index(name) for name in COMMON[2::-1]]
    assert_array_equal(some.values["outcomes"], whole.values["outcomes"][:, places])


def test_estimated_counts_and_the_users_array():
    estimated = COUNTS.to_numpy() * 1.0001
    before = estimated.copy()
    logs = pd.DataFrame(read(estimated).values["outcomes"])
    assert_allclose(logs.median(axis=1), np.median(read().values["outcomes"], axis=1), atol=0.05)
    assert_array_equal(estimated, before)


def test_a_count_is_never_a_code():
    wide = WIDE.assign(gene_1=[9999, 9999, *range(20, 30)])
    assert read(None, wide, outcomes=["gene_*"]).names["outcomes"][0] == "gene_1"


def test_nulls_that_the_filter_takes_are_counted():
    nulls = [*COMMON[:2], SCARCE[0]]
    options = {"null_outcomes": nulls, "rank": 0, **WORLD.roles}
    for result in (
        dc.many_outcomes(WORLD.data, matrix=COUNTS, outcomes=COMMON[:9], **options),
        dc.many_outcomes(WIDE, outcomes=COMMON[:9], **options),
    ):
        assert f"The filter took 1 of the 3 null outcomes: {SCARCE[0]}." in result.page.about
        assert f"The treatment has no effect on {nulls[0]} and {nulls[1]}." in result.assumptions
    with pytest.raises(dc.InputError, match=r"Every null outcome .* was filtered out"):
        read(nulls=SCARCE)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (COUNTS - 1, r"cannot be negative.*down to -1\."),
        (COUNTS.assign(S3=COUNTS["S3"][1:]), r"missing for 1 gene \(gene_1\) in sample 'S3'"),
        (np.log2(COUNTS + 1), "look like logarithms"),
        (COUNTS / COUNTS.sum() * 1e6, "adds up to a million"),
        (COUNTS.assign(S4=0), "no reads in sample 'S4'"),
        (COUNTS.clip(upper=2), "Too few of the 1,200 genes have about 10 reads in 6 samples"),
    ],
)
def test_what_is_not_counts_is_refused(matrix, message):
    with pytest.raises(dc.InputError, match=message):
        read(matrix)


def test_raw_counts_need_a_family():
    estimated = COUNTS * np.where(np.arange(1200) % 3, 1.013, 1)[:, None]
    cells = pd.DataFrame(
        np.random.default_rng(0).binomial(COUNTS, 0.005), COUNTS.index, COUNTS.columns
    )
    for data, matrix in ((SHEET, COUNTS), (SHEET, estimated), (SHEET, cells), (WIDE, None)):
        with pytest.raises(dc.InputError, match=r'`family="counts"`.*`family="gaussian"`'):
            read_outcomes(data, matrix, outcomes=["gene_*"])
    study = read_outcomes(SHEET, COUNTS.loc[COMMON], family="gaussian")
    assert_array_equal(study.values["outcomes"], COUNTS.loc[COMMON].T)
    with pytest.raises(dc.InputError, match="`family` must be one of 'gaussian' and 'counts'"):
        read_outcomes(SHEET, COUNTS, family="poisson")


def test_other_tables_need_none():
    rng = np.random.default_rng(0)
    shares, shape = rng.uniform(0.01, 0.5, 3000), (50, 3000)
    survey = np.hstack([rng.integers(1, 6, (50, 290)), rng.integers(10, 9000, (50, 10))])
    for values in (
        COUNTS.T.to_numpy()[:, :150],
        np.log2(COUNTS.T.to_numpy() + 1),
        rng.binomial(1, shares, shape),
        rng.binomial(2, shares, shape),
        rng.lognormal(10 * shares, 1, shape),
        survey,
    ):
        assert not counts.looks_sequenced(values)
