import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from support import ANALYSES, assert_same_effects, survey

import deconfounder as dc


def analyse(data, **options):
    return ANALYSES["sensitivity"](data, covariates=["age", "site"], **options)


def as_text(change, **options):
    return lambda d, path: path.write_bytes(change(d.to_csv(index=False, **options)).encode())


def in_parts(data, folder):
    """The first part's ages are whole numbers, and are typed so."""
    folder.mkdir()
    data[:3].astype({"age": int}).to_parquet(folder / "0.parquet")
    data[3:].to_parquet(folder / "1.parquet")


WRITERS = {
    "plain.csv": lambda d, path: d.to_csv(path),
    "tabs.tsv": lambda d, path: d.to_csv(path, sep="\t"),
    "european.csv": lambda d, path: d.to_csv(path, sep=";", decimal=","),
    "marked.csv": as_text(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "titled.csv": as_text(lambda text: f"A survey, 2020\n\n{text},,,,,,,,\n\n"),
    "spaced.csv": as_text(lambda text: text.replace(",", " , ")),
    "packed.csv.gz": lambda d, path: d.to_csv(path),
    "packed.csv.xz": lambda d, path: d.to_csv(path),
    "packed.csv.zip": lambda d, path: d.to_csv(path),
    "book.xlsx": lambda d, path: d.to_excel(path, startrow=2, index=False),
    "columns.parquet": lambda d, path: d.to_parquet(path),
    "stata.dta": lambda d, path: d.to_stata(path),
    "spss.sav": pyreadstat.write_sav,
    "sas.xpt": pyreadstat.write_xport,
    "arrow.feather": lambda d, path: d.to_feather(path),
    "folder": in_parts,
    "by_site": lambda d, path: d.to_parquet(path, partition_cols=["site"]),
    "r.tsv": lambda d, path: d.to_csv(path, sep="\t", index_label=False),
    "r.csv": lambda d, path: d.to_csv(path, index_label=False),
    "r.txt": lambda d, path: d.to_csv(path, sep=" ", index_label=False, na_rep="NA"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_gives_what_its_frame_does(tmp_path, name):
    data = survey()
    data.loc[:3, "age"] = [40, 50, 60, np.nan]
    WRITERS[name](data, tmp_path / name)
    assert_same_effects(analyse(tmp_path / name), analyse(data))


def test_labels_keep_their_leading_zeros(tmp_path):
    data = survey()
    data.assign(ward=[f"{w // 2:0{2 + w % 2}d}" for w in data["ward"]]).to_csv(tmp_path / "a.csv")
    assert_same_effects(analyse(tmp_path / "a.csv", cluster="ward"), analyse(data, cluster="ward"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", b"", "is empty"),
        ("ragged.csv", b"t,a,age,site\n1,2,3,x\n1,2\n", "'1,2' .* has 2 fields where 4"),
        ("latin.csv", "t,a,age,site\n1,2,3,é\n".encode("latin-1"), "not UTF-8"),
        ("unclear.tsv", b"t\ta\tage\tsite\n1\t1,234\t3\tx\n", "decimals or thousands"),
        ("wide.csv", "t,a,age,site\n1,2,3,x\n".encode("utf-16"), "not UTF-8"),
        ("commas.csv", b"t,a,age,site\n0,2,3,5,1\n1,2,3,5,2\n", "has 5 fields where 4"),
        ("broken.sas7bdat", b"no table", "broken.sas7bdat"),
        ("broken.xlsx", b"no workbook", "broken.xlsx"),
        ("broken.parquet", b"no table", "broken.parquet"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(dc.InputError, match=message):
        analyse(tmp_path / name)


def read_back(tmp_path, text, names):
    from deconfounder.data.tables import open_table

    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    return open_table(tmp_path / "table.csv", names).read(names).to_dict("list")


@pytest.mark.parametrize(
    "text",
    [
        "body weight,n\n1.5,1200\n2,90\n",
        "BODY WEIGHT,N\n1.5,1200\n2,90\n",
        '"body\nweight",n\n1.5,1200\n2,90\n',
        "body weight,n\n1.5,1200,\n2,90,\n",
        "body weight,n\n1.5,1200\n,\n2,90\n,\n",
        '"body weight","n"\n"a",1.5,1200\n"b",2,90\n',
        'body weight,n\n1.5,"1,200"\n2,90\n',
        "body weight;n\n1,5;1.200\n2;90\n",
        '"body weight" "n"\n"1" 1.5 1200\n"2" 2 90\n',
        'body weight,n,note\n1.5,1200,"two\nlines"\n2,90,\n',
        "body weight\tn\n1,5\t1 200\n2\t90\n",
    ],
)
def test_spellings_of_one_table(tmp_path, text):
    assert read_back(tmp_path, text, ["body weight", "n"]) == {
        "body weight": [1.5, 2],
        "n": [1200, 90],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1.200;1\n90;2\n", "'1.200', where the point could mark decimals or thousands"),
        ('a,b\n"1,200",1\n90,2\n', "'1,200', where the comma could mark"),
        ('a,b,note\n1,2,"five inch\n3,4,x\n5,6,y\n', "'note' starts with a quotation mark"),
        ("a,b\n" + "1.01,2.33\n" * 30 + "30.41,70.0\n", "holds the totals of 'a' and 'b'"),
        ("id,a,b\nx,1.5,1\ny,2,1\nz,3.25,0\nTotal,6.75,2\n", "holds the totals of 'a'"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(dc.InputError, match=message):
        read_back(tmp_path, text, ["a", "b"])


def test_a_header_of_numbers_is_not_outdone_by_a_row_with_a_gap(tmp_path):
    from deconfounder.data.matrices import read_matrix

    (tmp_path / "years.csv").write_text("2001,2002\n1,2\n3,NA\n5,6\n")
    values, names = read_matrix(tmp_path / "years.csv")
    assert (values.shape, names) == ((3, 2), ("2001", "2002"))


def test_parquet_keeps_categories_of_numbers(tmp_path):
    frame = survey().astype({"ward": "category"})
    frame.to_parquet(tmp_path / "table.parquet")
    first, second = (
        ANALYSES["sensitivity"](d, covariates=["ward"]) for d in (frame, tmp_path / "table.parquet")
    )
    assert "25 categories" in second.summary()
    assert_same_effects(first, second)


@pytest.mark.parametrize("summary", ["describe", "corr", "cov"])
def test_a_summary_is_not_the_rows(tmp_path, summary):
    table = getattr(survey().drop(columns="site"), summary)()
    table.to_csv(tmp_path / "a.csv")
    for source in (table, tmp_path / "a.csv", pl.from_pandas(table, include_index=True)):
        for call in (ANALYSES["sensitivity"], dc.factors.PPCA(rank=1).fit, dc.choose_rank):
            with pytest.raises(dc.InputError, match="not the rows themselves"):
                call(source)


def test_neither_a_covariance_array_nor_a_frames_totals_are_rows():
    data = survey().drop(columns="site")
    with pytest.raises(dc.InputError, match="covariance matrix"):
        dc.factors.FactorAnalysis(rank=1).fit(np.cov(data.T))
    with pytest.raises(dc.InputError, match="holds the totals"):
        ANALYSES["sensitivity"](pd.concat([data, data.sum().to_frame("All").T]))


def test_part_of_a_correlation_matrix_is_not_the_rows(tmp_path):
    whole = survey().drop(columns="site").corr().round(2)
    half = np.tri(len(whole), dtype=bool)
    for table in (whole[["t", "a", "b"]], whole.where(half), whole.where(half.T, 0)):
        table.to_csv(tmp_path / "a.csv")
        for source in (table, tmp_path / "a.csv"):
            with pytest.raises(dc.InputError, match="covariance matrix"):
                ANALYSES["sensitivity"](source)
    with pytest.raises(dc.InputError, match="covariance matrix"):
        dc.factors.PPCA(rank=1).fit(np.tril(whole))


def test_totals_are_found_rounded_first_or_among_other_statistics():
    data = survey()[["t", "a", "b"]].pipe(lambda d: d - d.mean() + 0.0123)
    for parts, place in (
        ([data, data.agg(["sum"]).round(1)], "The last row"),
        ([data.agg(["sum"]), data], "The first row"),
        ([data, data.agg(["sum", "mean"])], "Row 2 from the end"),
        ([data, data.agg(["mean", "std", "sum"])], "The last row"),
    ):
        with pytest.raises(dc.InputError, match=f"{place} of the table holds the totals"):
            ANALYSES["sensitivity"](pd.concat(parts, ignore_index=True), covariates="b")


def test_small_numbers_of_both_signs_add_up_by_chance():
    outcome = [1, -1, 2, -2, 1, -1, 1, 1, -1, 2, 3]
    dc.factors.GaussianMixture(rank=1).fit(pd.DataFrame({"a": outcome}))


def test_a_factor_model_does_not_take_row_numbers_for_a_column(tmp_path):
    survey()[list("abcd")].to_csv(tmp_path / "a.csv")
    assert dc.factors.PPCA(rank=1).fit(tmp_path / "a.csv").columns == tuple("abcd")


@pytest.mark.parametrize("value", [7, -1, 0.5])
@pytest.mark.parametrize("model", ["LogisticFactorAnalysis", "GaussianMixture", "Admixture"])
def test_new_rows_are_checked_as_the_first_were(model, value):
    data = 1.0 * (survey()[list("abcd")] > 0)
    fit = getattr(dc.factors, model)(rank=2).fit(data)
    with pytest.raises(dc.InputError, match=f"'b' holds {value}"):
        fit.infer(data[:2].assign(b=value))
