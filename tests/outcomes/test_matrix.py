"""A matrix beside a sample sheet is read as the one tidy table of both would be."""

import csv
import tracemalloc

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import read_outcomes

import deconfounder as dc
from deconfounder import cli
from deconfounder.data.files import grids

IDS = [f"S{at}" for at in range(1, 13)]
GENES = [f"g{at}" for at in range(1, 61)]
VALUES = np.random.default_rng(0).normal(8, 2, (12, 60)).round(3)
MATRIX = pd.DataFrame(VALUES.T, GENES, IDS)
TREATED = np.array([0, 1, 1, 0, 0, 0, 1, 1, 0, 1, 0, 1])
TIDY = pd.DataFrame({"id": IDS, "t": TREATED, "lane": list("abc") * 4, "age": np.arange(31, 43)})
SHEET = TIDY.sample(frac=1, random_state=0).reset_index(drop=True)


def require_clean(study, genes=GENES):
    assert study.names["outcomes"] == genes
    assert_allclose(study.values["outcomes"], VALUES)
    assert_array_equal(study.values["treatment"][:, 0], TREATED)


def renamed(ids):
    return SHEET.assign(id=SHEET["id"].map(dict(zip(IDS, ids, strict=True))))


def test_the_result_is_that_of_one_table_in_any_order_of_the_sheet():
    options = {"treatment": "t", "covariates": ["lane", "age"], "null_outcomes": ["g3"]}
    wide = dc.many_outcomes(TIDY.join(MATRIX.T, on="id"), outcomes="g*", **options)
    joined = dc.many_outcomes(SHEET, matrix=MATRIX, **options)
    pd.testing.assert_frame_equal(joined.effects, wide.effects)


FRAMES = {
    "genes in rows": lambda: MATRIX,
    "samples in rows": lambda: MATRIX.T,
    "a column of genes": lambda: MATRIX.reset_index(),
    "a column of samples": lambda: MATRIX.T.reset_index(),
    "the sheet's columns too": lambda: TIDY.join(MATRIX.T, on="id"),
    "annotation": lambda: MATRIX.assign(symbol="x", Length=900),
    "nullable": lambda: MATRIX.astype("Float64"),
    "objects": lambda: MATRIX.astype(object).T,
    "sparse columns": lambda: MATRIX.astype(pd.SparseDtype(float, 0)),
    "polars": lambda: pl.from_pandas(MATRIX.reset_index()),
    "polars, samples in rows": lambda: pl.from_pandas(MATRIX.T.reset_index()),
}


@pytest.mark.parametrize("form", FRAMES)
@pytest.mark.parametrize("sheet", [SHEET, SHEET.set_index("id"), pl.from_pandas(SHEET)])
def test_frames(form, sheet):
    study = read_outcomes(sheet, FRAMES[form]())
    require_clean(study)
    assert study.labels.tolist() == IDS


def with_lines(lines, table, **options):
    return lambda path: path.write_text(lines + table.to_csv(**options))


FILES = {
    "plain.csv": MATRIX.to_csv,
    "turned.csv": MATRIX.T.to_csv,
    "packed.tsv.gz": lambda path: MATRIX.to_csv(path, sep="\t"),
    "german.csv": lambda path: MATRIX.to_csv(path, sep=";", decimal=","),
    "r.tsv": lambda path: MATRIX.to_csv(path, sep="\t", index_label=False),
    "r.txt": lambda path: MATRIX.to_csv(
        path, sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "numbered.csv": MATRIX.reset_index().to_csv,
    "titled.csv": with_lines("Expression" + "," * 12 + "\n\n", MATRIX),
    "broad.gct": with_lines(
        "#1.2\n60\t12\n", MATRIX.assign(Description="na")[["Description", *IDS]], sep="\t"
    ),
    "book.xlsx": MATRIX.to_excel,
    "turned.xlsx": lambda path: MATRIX.T.to_excel(path, startrow=2, startcol=1),
    "table.parquet": MATRIX.to_parquet,
    "table.feather": MATRIX.reset_index().to_feather,
}


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    FILES[name](tmp_path / name)
    SHEET.to_csv(tmp_path / "sheet.csv")
    require_clean(read_outcomes(tmp_path / "sheet.csv", tmp_path / name))


@pytest.mark.parametrize(
    "bam",
    [
        "/data/run 2/{}.bam",
        "star/{}_Aligned.sortedByCoord.out.bam",
        "{}_trimmed.hg38.sorted.bam",
        "out/{}/accepted_hits.bam",
    ],
)
def test_feature_counts(bam, tmp_path):
    about = {"Chr": "1;1", "Start": "10;90", "End": "50;120", "Strand": "+;+", "Length": 72}
    table = pd.DataFrame(about, GENES).join(MATRIX.rename(columns=bam.format))
    comment = '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "genes.gtf"\n'
    with_lines(comment, table, sep="\t", index_label="Geneid")(tmp_path / "counts.txt")
    study = read_outcomes(SHEET, tmp_path / "counts.txt")
    require_clean(study)
    assert study.notes == [
        f"The matrix spells 12 sample IDs differently: {bam.format('S1')!r} was taken for 'S1'.",
        "Columns of the matrix that are not samples were ignored: Chr, Start, End, Strand and "
        "Length.",
    ]


def test_unassigned_reads_are_no_genes():
    tallies = MATRIX[:2].set_axis(["N_unmapped", "__no_feature"])
    study = read_outcomes(SHEET, pd.concat([tallies[:1], MATRIX, tallies[1:]]))
    require_clean(study)
    assert "no gene: N_unmapped and __no_feature" in study.notes[0]


def test_genes_keep_their_names_as_typed(tmp_path):
    genes = ["nan", "NA", "007", *map(str, range(4, 61))]
    MATRIX.set_axis(genes).to_csv(tmp_path / "m.csv")
    require_clean(read_outcomes(SHEET, tmp_path / "m.csv"), genes)
    study = read_outcomes(SHEET, tmp_path / "m.csv", outcomes=[9, "007"], nulls=[5])
    assert study.names["outcomes"] == ["9", "007", "5"]
    entrez = list(range(100, 700, 10))
    require_clean(read_outcomes(SHEET, MATRIX.set_axis(entrez).reset_index()), entrez)


@pytest.mark.parametrize("turn", [False, True])
def test_unmatched_and_incomplete_samples_are_counted(turn):
    sheet = pd.concat([SHEET[SHEET["id"] != "S2"], SHEET[:1].assign(id="S99")])
    sheet["age"] = sheet["age"].mask(sheet["id"] == "S5")
    matrix = MATRIX.assign(S7=np.nan)
    study = read_outcomes(sheet, matrix.T if turn else matrix, covariates="age")
    used = [0, 2, 3, 5, 7, 8, 9, 10, 11]
    assert_array_equal(study.values["outcomes"], VALUES[used])
    assert_array_equal(study.covariates.dense[:, 0], TIDY["age"][used])
    assert study.notes == [
        "Left out, as in `data` but not in the matrix: 1 sample (S99).",
        "Left out, as in the matrix but not in `data`: 1 sample (S2).",
        "1 of 11 rows were left out for lack of age (1).",
        "Left out, as empty in the matrix: 1 sample (S7).",
    ]


@pytest.mark.parametrize(
    ("own", "theirs"), [("{}-a b", "X{}.a.b"), ("ko-{}", "ko.{}"), ("s{}", " S{} ")]
)
def test_ids_that_r_or_a_typist_changed(own, theirs):
    sheet = renamed(map(own.format, range(12)))
    require_clean(read_outcomes(sheet, MATRIX.set_axis(map(theirs.format, range(12)), axis=1)))


@pytest.mark.parametrize("spelling", ["{}", "X{}", "{:03}", "{}.0"])
@pytest.mark.parametrize("turn", [False, True])
def test_numbers_are_ids_once_their_column_is_named(spelling, turn, tmp_path):
    sheet, matrix = (
        renamed(range(1, 13)),
        MATRIX.set_axis(map(spelling.format, range(1, 13)), axis=1),
    )
    (matrix.T if turn else matrix).to_csv(path := tmp_path / "m.csv")
    require_clean(read_outcomes(sheet, path, sample="id"))
    with pytest.raises(dc.InputError, match=r"Only numbers match.*column 'id'.*`sample`"):
        read_outcomes(sheet, path)


def test_weights_and_clusters_follow_the_sheet():
    weights, lanes = SHEET["age"][::-1], SHEET["lane"].to_numpy()
    study = read_outcomes(SHEET, MATRIX.drop(columns="S1"), weights=weights, cluster=lanes)
    assert_allclose(study.weights, np.arange(32, 43) / 37)
    assert_array_equal(study.clusters, np.arange(1, 12) % 3)


@pytest.mark.parametrize("form", [np.array, np.transpose, scipy.sparse.csr_matrix])
def test_an_array_is_in_the_order_of_the_sheet_and_the_summary_says_so(form):
    study = read_outcomes(TIDY, form(VALUES))
    require_clean(study, list(range(60)))
    assert "has no IDs" in study.notes[0]


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix])
def test_anndata(form, tmp_path):
    def plain(frame):
        return frame.set_axis(frame.index.astype(object))

    obs, var = plain(TIDY.set_index("id")[["t"]]), plain(pd.DataFrame(index=GENES))
    layers = {"doubled": form(2 * VALUES)}
    data = anndata.AnnData(
        form(VALUES), obs.set_axis(pd.Index(["t"], dtype=object), axis=1), var, layers=layers
    )
    data.write_h5ad(path := tmp_path / "study.h5ad")
    backed = anndata.read_h5ad(path, backed="r")
    for given in ((data, None), (path, None), (backed, None), (SHEET, data), (SHEET, str(path))):
        require_clean(read_outcomes(*given))
    backed.file.close()
    assert_allclose(read_outcomes(path, "doubled").values["outcomes"], 2 * VALUES)
    with pytest.raises(dc.InputError, match=r"no layer 'double'.*'doubled'"):
        read_outcomes(data, "double")


@pytest.mark.parametrize(
    ("sheet", "matrix", "options", "message"),
    [
        (renamed("ABCDEFGHIJKL"), MATRIX, {}, r"No sample ID.*'id' of `data` has.*'S1'.*position"),
        (pd.concat([SHEET, TIDY[:1]]), MATRIX, {}, "'S1' is in column 'id' of `data` 2 times"),
        (SHEET, MATRIX[[*IDS, "S3"]], {}, "'S3' is in the header of `matrix` 2 times"),
        (SHEET, MATRIX.rename({"g2": "g1"}), {}, "repeats 1 name of outcomes: 'g1'"),
        (SHEET, MATRIX.rename({"g2": None}), {}, "no name for 1 outcome, first for number 2"),
        (SHEET.assign(twin=IDS), MATRIX, {}, r"Both column 'id'.*'twin'.*`sample`"),
        (SHEET, MATRIX[:12].set_axis(IDS), {}, "match both the header of `matrix` and the index"),
        (SHEET, pd.DataFrame(VALUES), {}, "no sample IDs"),
        (SHEET, pd.DataFrame(VALUES, columns=GENES), {}, "not paired by position"),
        (SHEET, VALUES[:, :12], {}, "12 by 12, so its samples could be rows or columns"),
        (SHEET, VALUES[1:], {}, "11 by 60 and has no IDs, but `data` has 12 rows"),
        (SHEET, VALUES, {"sample": "id"}, "no IDs to match with 'id'"),
        (SHEET, MATRIX, {"sample": "ID"}, r"no column 'ID'.*'id'"),
        (SHEET, MATRIX, {"outcomes": ["G1"]}, r"no outcome 'G1'.*'g1'"),
        (SHEET, [[1, 2]], {}, "`matrix` must be a frame.* not a list"),
        (SHEET, MATRIX.replace(VALUES[0, 4], np.inf), {}, "'g5' is infinite"),
        (SHEET, MATRIX.replace(VALUES[0, 4], -999), {}, "'g5' holds -999"),
        (SHEET, MATRIX.replace(VALUES[0, 4], "low"), {}, "'S1' should hold numbers.* 5 is 'low'"),
        (SHEET, MATRIX.T.replace(VALUES[0, 4], "low"), {}, "'g5' should hold numbers"),
        (SHEET, pd.concat([MATRIX, MATRIX.agg(["sum"])]), {}, "last row.* holds the totals"),
        (SHEET, MATRIX * 0, {}, "No outcome varies"),
        (MATRIX, SHEET, {}, "no column 't'.*`data` is the sample sheet"),
        (SHEET, None, {}, "Name the columns of the `outcomes`, or give the outcomes as `matrix`"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(sheet, matrix, options, message):
    with pytest.raises(dc.InputError, match=message):
        read_outcomes(sheet, matrix, **options)


def test_declared_codes_and_constant_genes():
    matrix = MATRIX.replace(VALUES[0, 4], -999)
    matrix.loc["g9"] = 1.0
    for missing in ([-999], {"g5": [-999], "age": [0]}):
        study = read_outcomes(SHEET, matrix, missing=missing)
        assert np.argwhere(np.isnan(study.values["outcomes"])).tolist() == [[0, 4]]
    assert (study.asked["outcomes"], len(study.names["outcomes"])) == (GENES, 59)
    assert matrix.iloc[4, 0] == -999


@pytest.mark.parametrize("outcomes", ["g*", ["g1", "g2", "g3"], "*"])
@pytest.mark.parametrize("has_treatment", [False, True])
def test_genes_in_rows_are_not_data(outcomes, has_treatment, tmp_path):
    table = pd.concat([TIDY.set_index("id")[["t"]].T] * has_treatment + [MATRIX])
    table.to_csv(tmp_path / "genes.csv")
    for data in (table, tmp_path / "genes.csv"):
        with pytest.raises(dc.InputError, match=r"a row for each gene .* goes in `matrix`"):
            dc.many_outcomes(data, treatment="t", outcomes=outcomes)


@pytest.mark.parametrize(
    "text",
    [
        "g1\ng2\nACTB\n",
        "\ufeffgene\r\ng1\r\n\r\ng2\r\nACTB",
        "g1, g2, ACTB",
        '"","x"\n"1","g1"\n"2","g2"\n"3","ACTB"\n',
    ],
)
def test_a_file_of_nulls(text, tmp_path):
    (path := tmp_path / "nulls.txt").write_bytes(text.encode())
    for given in ({"matrix": MATRIX}, {"outcomes": "g*"}):
        data = SHEET.join(MATRIX.T, on="id") if "outcomes" in given else SHEET
        result = dc.many_outcomes(data, treatment="t", null_outcomes=str(path), rank=0, **given)
        assert "The treatment has no effect on g1 and g2." in result.assumptions
        assert "Of 3 null outcomes, the data lack 1: ACTB." in result.page.about


def test_nulls_that_match_nothing():
    with pytest.raises(dc.InputError, match=r"None of the 2 null outcomes.*same kind of ID"):
        read_outcomes(SHEET, MATRIX, nulls=["ACTB", "GAPDH"])
    with pytest.raises(dc.InputError, match=r"no file 'absent\.txt'"):
        read_outcomes(SHEET, MATRIX, nulls=["absent.txt"])


def test_a_graph_names_genes_and_columns_of_the_sheet():
    graph = "age -> t; u [latent]; u -> t; t -> g1; t -> g2; age -> g1;" + ";".join(
        f"u -> {gene}" for gene in GENES[:4]
    )
    result = dc.many_outcomes(SHEET, treatment="t", matrix=MATRIX[:4], graph=graph, rank=0)
    assert "12 rows, adjusted for age." in result.page.about
    assert "The treatment has no effect on g3 and g4." in result.assumptions


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SHEET.to_csv("sheet.csv", index=False)
    MATRIX.to_csv("m.csv")
    (tmp_path / "nulls.csv").write_text("g1\ng2\n")
    words = "many-outcomes sheet.csv --treatment t --matrix m.csv --sample id --family gaussian "
    words += "--null-outcomes nulls.csv --rank 0 --out "
    cli.main((words + "out.csv").split())
    assert_allclose(pd.read_csv("out.csv")["naive"], np.polyfit(TREATED, VALUES, 1)[0])
    for own in ("m.csv", "nulls.csv"):
        with pytest.raises(SystemExit, match="2"):
            cli.main((words + own).split())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["array", "samples in rows", "genes in rows", "a column of genes"])
def test_a_large_matrix_is_not_copied(dtype, form):
    values = np.random.default_rng(0).random((1000, 3000), dtype)
    ids = [f"S{at}" for at in range(1000)]
    sheet = pd.DataFrame({"id": ids, "t": np.arange(1000) % 3})
    matrix = values
    if form != "array":
        sheet, matrix = sheet[::-1], pd.DataFrame(values, ids, copy=False).add_prefix("cg")
        matrix = matrix if form == "samples in rows" else matrix.T
        matrix = matrix.reset_index() if form == "a column of genes" else matrix
    tracemalloc.start()
    study = read_outcomes(sheet, matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held = study.values["outcomes"]
    assert_array_equal(study.values["treatment"][:, 0], np.arange(1000) % 3)
    assert (held.dtype, held.flags.writeable, values.flags.writeable) == (dtype, False, True)
    # Before version 3, pandas itself copies a frame to give it a column.
    if form in ("array", "samples in rows") or int(pd.__version__[0]) > 2:
        assert np.shares_memory(held, values)
    assert peak < 0.75 * values.nbytes


def test_size_limits(monkeypatch, tmp_path):
    with pytest.raises(dc.InputError, match="over the limit of 200,000,000 cells"):
        read_outcomes(SHEET, scipy.sparse.coo_array((12, 20_000_000)))
    monkeypatch.setattr(grids, "MOST_READ", 700)
    MATRIX.to_csv(tmp_path / "m.csv")
    for matrix in (MATRIX, VALUES, tmp_path / "m.csv"):
        with pytest.raises(dc.InputError, match="over the limit of 700 cells"):
            read_outcomes(SHEET, matrix)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (lambda at: np.where(at % 2, "May", "June"), "2 levels.*would credit its effect"),
        (lambda at: 1 + at % 2, "2 levels.*would credit its effect"),
        (lambda at: [f"b{b}" for b in at % 6], "6 levels.*nested.*`cluster='batch'`"),
        (lambda at: [f"b{b}" for b in at % 60], "60 levels.*nested.*`cluster='batch'`"),
    ],
)
def test_a_treatment_that_a_batch_determines_is_refused(batch, message):
    at = np.arange(120)
    sheet = pd.DataFrame({"t": at % 2, "batch": batch(at), "pair": (at // 2).astype(str)})
    values = np.random.default_rng(0).normal(size=(120, 5))
    with pytest.raises(dc.InputError, match=f"'t' is determined by 'batch': each of its {message}"):
        dc.many_outcomes(sheet, treatment="t", matrix=values, covariates=["pair", "batch"])
    assert read_outcomes(sheet, values, covariates="pair").n_rows == 120


def test_real_batches(reference):
    with np.load(reference("expression/bladder.npz")) as file:
        bladder = dict(file)
    sheet = pd.DataFrame({"batch": bladder["batch"], "t": bladder["cancer"] == "Cancer"})
    sheet.index = [name.removesuffix(".CEL") for name in bladder["samples"]]
    matrix = pd.DataFrame(bladder["y"].T, bladder["genes"], bladder["samples"])
    study = read_outcomes(sheet[::-1], matrix, covariates="batch")
    assert_array_equal(study.values["outcomes"], bladder["y"])
    assert_array_equal(study.values["treatment"][:, 0], sheet["t"])
    with pytest.raises(dc.InputError, match="'t' is determined by 'batch'"):
        read_outcomes(sheet[sheet["batch"].isin(["1", "3", "4"])], matrix, covariates="batch")
