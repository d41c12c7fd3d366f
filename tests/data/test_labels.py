"""Labels, periods and chromosomes mean the same however a format or a person writes them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from support import ENTRANCES, ROW_ANALYSES, assert_same_effects, survey, words

import deconfounder as dc
from deconfounder.genetics.reading.chromosomes import are_autosomes, ordered_chromosomes
from deconfounder.panels.periods import ordered_periods

analyse = ROW_ANALYSES["sensitivity"]
DATA = survey().assign(age=lambda d: d["age"].round().astype(int), t=lambda d: d["t"].astype(int))


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def write(frame, **labels):
        path = tmp_path / f"a.{request.param}"
        if request.param == "dta":
            frame.to_stata(path, write_index=False, value_labels=labels)
        else:
            pyreadstat.write_sav(frame, path, variable_value_labels=labels)
        return path

    return write


def test_numbers_with_some_labels_stay_numbers(labelled):
    path = labelled(DATA, age={50: "fifty"}, ward={1: "twin", 2: "twin"})
    assert_same_effects(analyse(path, covariates="age"), analyse(DATA, covariates="age"))


def test_a_label_can_show_that_a_number_is_no_answer(labelled):
    coded = DATA.assign(age=DATA["age"].mask(DATA.index < 2, 0))
    path = labelled(coded, age={0: "Refused"})
    with pytest.raises(dc.InputError, match=r"'Refused \(0\)'.*`missing`"):
        analyse(path, covariates="age")
    found = analyse(path, covariates="age", missing={"age": 0})
    assert_same_effects(found, analyse(DATA[2:], covariates="age"))


def test_numbers_that_all_have_labels_are_categories(labelled):
    numbered = DATA.assign(site=DATA["site"].map({"east": 1, "north": 2, "south": 3}))
    path = labelled(numbered, site={1: "east", 2: "north", 3: "south"})
    assert_same_effects(analyse(path, covariates="site"), analyse(DATA, covariates="site"))


def test_a_labelled_binary_outcome_is_its_numbers(labelled):
    data = DATA.assign(a=1 * (DATA["a"] > 0))
    path = labelled(data, a={0: "Survived", 1: "Died"}, t={0: "Placebo", 1: "Drug"})
    assert_same_effects(analyse(path), analyse(data))
    assert "Drug against Placebo" in words(analyse(path))


@pytest.mark.parametrize("first", [0, 1])
def test_the_order_of_a_files_numbers_does_not_choose_the_treated(labelled, first):
    path = labelled(
        DATA.assign(t=first + 1 - DATA["t"]), t={first: "Treated", first + 1: "Control"}
    )
    with pytest.raises(dc.InputError, match="`treated`"):
        analyse(path)
    for treated in ("Treated", first):
        assert_same_effects(analyse(path, treated=treated), analyse(DATA))


def test_the_order_of_an_enum_does_not_choose_the_treated(tmp_path):
    text = DATA.assign(t=np.where(DATA["t"], "new", "old"))
    frame = pl.from_pandas(text).cast({"t": pl.Enum(["new", "old"])})
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ipc(tmp_path / "a.feather")
    for source in (frame, frame.to_arrow(), *tmp_path.iterdir()):
        with pytest.raises(dc.InputError, match="`treated`"):
            analyse(source)
        assert_same_effects(analyse(source, treated="new"), analyse(DATA))
    chosen = text.assign(t=pd.Categorical(text["t"], ["old", "new"], ordered=True))
    assert_same_effects(analyse(pa.Table.from_pandas(chosen)), analyse(DATA))


@pytest.mark.parametrize("separator", [",", " "])
def test_a_quoted_na_is_a_label_among_words_and_a_gap_among_numbers(tmp_path, separator):
    data = DATA.assign(site=DATA["site"].replace("east", "NA"), age=DATA["age"].astype(object))
    data.loc[0, "age"], data.loc[1, "site"] = "NA", "gap"
    text = data.to_csv(index=False, sep=separator, quoting=2).replace('"gap"', "NA")
    (tmp_path / "a.txt").write_text(text)
    options = {"covariates": ["age", "site"]}
    assert_same_effects(analyse(tmp_path / "a.txt", **options), analyse(DATA[2:], **options))


@pytest.mark.parametrize("twin", ["Éast", "e\u0301ast", "éast ", "éast.", "é\uff41st"])
@pytest.mark.parametrize("name", ["sensitivity", "panel", "gwas"])
def test_labels_that_look_alike_are_refused(name, twin):
    table = ENTRANCES[name].table().replace("east", "éast")
    table.loc[0, "site"] = twin
    with pytest.raises(dc.InputError, match=r"'site' has the labels.*differ only.*C\(`site`\)"):
        ENTRANCES[name].run(table)


def test_labels_that_look_alike_can_differ():
    genotypes = DATA.replace({"east": "AA", "north": "Aa", "south": "aa"})
    assert_same_effects(analyse(genotypes, covariates="C(site)"), analyse(DATA, covariates="site"))
    names = [f"{'vV'[at % 2]}{at // 2}" for at in DATA.index % 60]
    result = analyse(DATA, cluster=names)
    assert "60 clusters" in words(result) and "(30 such pairs). They were kept" in words(result)


def test_a_column_that_is_not_used_never_matters(tmp_path):
    data = DATA.assign(a=(DATA["a"] + 9).map("{:.3f}".format))[["t", "a"]]
    expected = analyse(data.astype(float))
    data.assign(note="café", visits="1,2").to_csv(tmp_path / "a.csv", encoding="latin-1")
    assert_same_effects(analyse(tmp_path / "a.csv"), expected)
    twins = pa.table([*pa.Table.from_pandas(data).columns, *[DATA["b"]] * 2], ["t", "a", "b", "b"])
    assert_same_effects(analyse(twins), expected)
    (folder := tmp_path / "parts").mkdir()
    data[:90].assign(note=1).to_parquet(folder / "1.parquet")
    data[90:].assign(note="x").to_parquet(folder / "2.parquet")
    assert_same_effects(analyse(folder), expected)


MONTHS = pd.date_range("1998-09-13", periods=30, freq="MS") + pd.Timedelta(days=12)
IN_ORDER = [
    *(
        list(MONTHS.strftime(form))
        for form in ("%b-%y", "%b %Y", "%m/%Y", "%d%b%Y", "%Y%m", "%Y.%m")
    ),
    [f"{day.year}m{day.month}" for day in MONTHS],
    [f"{day.year}.{day.month}" for day in MONTHS],
    [f"{day.year}-{day.month}" for day in MONTHS],
    [float(day.strftime("%m.%Y")) for day in MONTHS],
    [int(day.strftime("%m%Y")) for day in MONTHS],
    [int(day.strftime("%d%m%Y")) for day in MONTHS],
    [int(day.strftime("%Y%m%d")) for day in MONTHS],
    list(pd.date_range("2019-01-01", periods=24, freq="MS").strftime("%b-%y")),
    ["Q3 2019", "Q4 2019", "Q1 2020"],
    ["2019-W9", "2019-W10", "2020-W1"],
    ["1998-99", "1999-00", "2000-01"],
    ["wave 1", "wave 2", "wave 10"],
    [97, 98, 99, 0, 1],
    [97, 98, 99, 1, 2],
    [90, 95, 0, 5],
    [0, 7, 14, 28, 90],
    ["FY98", "FY99", "FY00", "FY01"],
    ["FY85", "FY03"],
    ["3 days before", "2 days before", "1 days before"],
    [200910, 200911, 200912, 201001, 201002, 201003],
    [101, 102, 103, 201, 202, 203],
    ["day 07", "day 28", "day 90"],
    ["Jan-60", "Jan-65", "Jan-70"],
    ["Nov-01", "Dec-01", "Jan-02"],
    ["1/15", "1/30", "2/15", "2/28"],
    list(pd.date_range("2021-01-01", periods=12, freq="7D").strftime("%d-%b")),
    list(pd.bdate_range("2020-12-21", periods=40).strftime("%b %d")),
    list(pd.date_range("2020-01-01", periods=12, freq="MS").strftime("%b-%y")),
    ["Q31999", "Q41999", "Q12000"],
    ["3Q99", "4Q99", "1Q00"],
    ["Q3 '19", "Q4 '19", "Q1 '20"],
    ["FY19 Q3", "FY19 Q4", "FY20 Q1"],
    ["1999:III", "1999:IV", "2000:I", "2000:II"],
    ["Aug. 2019", "Sept. 2019", "Jan. 2020"],
    ["Nov '19", "Dec '19", "Jan '20"],
    ["2019Nov", "2019Dec", "2020Jan"],
    ["2019w9", "2019w52", "2020w1"],
    ["Week 9, 2019", "Week 52, 2019", "Week 1, 2020"],
    ["W51-19", "W52-19", "W01-20"],
    ["Week of 2019-12-30", "Week of 2020-01-06"],
    ["2019-12-30/2020-01-05", "2020-01-06/2020-01-12"],
    [2019.75, 2020.0, 2020.25, 2020.5],
    list(range(-3, 120)),
]


@pytest.mark.parametrize("periods", IN_ORDER, ids=lambda periods: str(periods[0]))
def test_periods_are_in_order_of_time(periods):
    column = pd.Series(periods[::-1], name="time")
    shuffled = pd.CategoricalDtype(sorted(periods, key=str))
    for each in (column, column.astype(shuffled), column.astype(shuffled).cat.as_ordered()):
        places, found = ordered_periods(each)
        assert list(found) == periods and list(places) == list(range(len(periods)))[::-1]


@pytest.mark.parametrize(
    "periods",
    [
        ["before", "after"],
        [2020.9, 2020.1, 2020.11],
        ["1/2/20", "2/1/20"],
        ["t-2", "t-1"],
        ["01-Jan", "02-Jan", "01-Feb"],
        [90, 93, 97, 1, 4],
        [9911, 9912, 1, 2],
        [301219, 311219, 10120, 20120],
    ],
)
def test_periods_of_doubtful_order_are_refused(periods):
    with pytest.raises(dc.InputError, match="The periods in 'time'"):
        ordered_periods(pd.Series(periods, name="time"))


def test_chromosomes_are_the_same_however_they_are_written():
    written = ["chr10", "2.0", "Chr02", "chrX", "23.0", "NC_000010.11", "chrM", "chrY_random", "1"]
    codes, names = ordered_chromosomes(pd.Series(written))
    assert " ".join(names[code] for code in codes) == "10 2 2 X 23 10 MT Y_RANDOM 1"
    assert names[:3] == ["1", "2", "10"]
    assert list(np.array(names)[are_autosomes(names)]) == ["1", "2", "10"]
    sheep = [*map(str, range(1, 27)), "X"]
    assert are_autosomes(sheep).sum() == 26


def test_x_is_a_numeral_in_yeast_and_a_sex_chromosome_in_a_worm():
    yeast = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XIV", "XVI", "MT"]
    for expected, others in ((yeast, ["MT"]), ([*yeast[:5], "X", "MT"], ["X", "MT"])):
        names = ordered_chromosomes(pd.Series([f"chr{name}" for name in sorted(expected)]))[1]
        assert names == expected
        assert list(np.array(names)[~are_autosomes(names)]) == others


def test_a_scan_is_the_same_however_its_chromosomes_are_written():
    rng = np.random.default_rng(0)
    counts, trait = rng.binomial(2, 0.3, (120, 300)), rng.normal(size=120)
    plain = np.repeat([1, 2, 23], 100)
    mixed = [f"chr{name}" if at % 2 else f"{name}.0" for at, name in enumerate(plain)]
    first, second = (dc.gwas(counts, trait, chromosomes=c) for c in (plain, mixed))
    assert_same_effects(first, second)
