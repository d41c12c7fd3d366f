import dataclasses
import datetime
import decimal
import enum
import json
import os
import uuid
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ANALYSES, assert_same_effects, survey

import deconfounder as dc
from deconfounder.report import schema

FOLDER = Path(__file__).parent / "fixtures"
FIXTURES = sorted(FOLDER.glob("*.dcf"))


@pytest.fixture
def saved(tmp_path):
    ANALYSES["sensitivity"](survey()).save(tmp_path / "result.dcf")
    return tmp_path / "result.dcf"


@pytest.mark.parametrize("name", ANALYSES)
def test_a_result_comes_back_whole(tmp_path, name):
    rename = {"a": 7, "b": "007", "c": ("x", 1)}
    result = ANALYSES[name](
        survey().rename(columns=rename), lambda c: rename.get(c, c), covariates=["site"]
    )
    result.save(tmp_path / "result")
    loaded = dc.load(tmp_path / "result")
    assert (loaded.summary(), loaded.rank, loaded.plots) == (
        result.summary(),
        result.rank,
        result.plots,
    )
    for table in result.tables:
        pd.testing.assert_frame_equal(
            loaded.table(table), result.table(table), check_index_type=False, check_dtype=False
        )
    assert_same_effects(loaded.assuming(r2=0.3), result.assuming(r2=0.3))


@pytest.mark.parametrize("zone", ["Europe/Paris", "dateutil/Europe/Paris", "+01:00", "UTC", None])
def test_times_come_back_in_any_kind_of_zone(zone, tmp_path):
    simulation = dc.simulate.panel(8, 8, after=3)
    # The clocks change in these days.
    days = pd.date_range("2020-03-25", periods=9, tz=zone)
    data = simulation.data.assign(period=days[simulation.data["period"]])
    dc.panel(data, **simulation.roles, method="did").save(tmp_path / "result")
    periods = dc.load(tmp_path / "result").by_period.index.get_level_values("period")
    assert [day.isoformat() for day in periods] == [day.isoformat() for day in days[1:]]


@pytest.mark.parametrize("name", ["table.json", "table.parquet"])
def test_columns_of_one_name_are_not_merged_in_a_file(name, tmp_path):
    data = survey().rename(columns={"a": "outcome"})
    result = dc.many_outcomes(data, treatment="t", outcomes=["outcome", "b", "c"], rank=1)
    with pytest.raises(dc.InputError, match="two columns named 'outcome'"):
        result.export(tmp_path / name, "residual_correlations")


# By the start of a fixture's name, after its version.
CLASSES = {
    "ancestry": dc.AncestryResult,
    "calibrate": dc.CalibrationResult,
    "check": dc.CheckResult,
    "choose-rank": dc.RankResult,
    "control-outcomes": dc.ControlOutcomesResult,
    "evaluation": dc.Evaluation,
    "gwas": dc.Scan,
    "identification": dc.Identification,
    "many-causes": dc.ManyCausesResult,
    "many-outcomes": dc.ManyOutcomesResult,
    "panel": dc.PanelResult,
    "proximal": dc.ProximalResult,
    "recommender": dc.Recommender,
    "sensitivity": dc.SensitivityResult,
}


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_files_saved_by_earlier_releases_open(path, tmp_path):
    """The fixtures are never regenerated. Each has its main table beside it, as it was saved."""
    (kind,) = (kind for name, kind in CLASSES.items() if path.stem[3:].startswith(name))
    first = dc.load(path, kind)
    first.save(tmp_path / "again")
    result = dc.load(tmp_path / "again", kind)
    assert result.summary() == first.summary()
    table, *_ = (getattr(result, name) for name in result.tables)
    # CSV cannot say that a label such as a chromosome's is text, or that one is empty.
    text = {name: str for name, dtype in table.dtypes.items() if dtype.kind == "O"}
    expected = pd.read_csv(path.with_suffix(".csv"), index_col=0, dtype=text)
    expected = expected.fillna(dict.fromkeys(text, ""))
    pd.testing.assert_frame_equal(table.reset_index(drop=True), expected.reset_index(drop=True))
    result.report(tmp_path / "report.html")
    if path.stem == "v1-many-causes-ridge":
        with pytest.raises(dc.InputError, match="saved without a fit"):
            result.assuming(r2=0.5)
    elif hasattr(result, "assuming"):
        # The stored fit still answers. Estimators may improve, but its bounds are fixed by it.
        again = result.assuming()
        gaps = again.effects.filter(like="bound_") - result.effects.filter(like="bound_")
        assert gaps.div(result.effects["naive_se"], axis=0).abs().max(axis=None) < 0.5
        assert again.page.title == result.page.title and {*again.tables} >= {*result.tables}


def test_the_first_release_had_only_the_published_method():
    result = dc.load(FOLDER / "v1-many-outcomes.dcf")
    assert_same_effects(result.assuming(method="published"), result.assuming())
    with pytest.raises(dc.InputError, match="only the published method"):
        result.assuming(method="auto")


def test_another_kind_of_result_is_refused(saved):
    with pytest.raises(dc.InputError, match="holds a SensitivityResult, not a PanelResult"):
        dc.load(saved, dc.PanelResult)


def test_no_record_or_key_of_the_format_has_changed():
    """Others may be added, if a key's type allows null."""
    released = json.loads((FOLDER / "v2-schema.json").read_text())
    for name, kinds in released.items():
        now = {key: field.kind for key, field in schema.records()[name].fields.items()}
        assert now.items() >= kinds.items()
        assert [key for key in now.keys() - kinds.keys() if not now[key].endswith("?")] == []
    assert len(released) > 50


@pytest.mark.parametrize("record", schema.records().values(), ids=lambda record: record.name)
def test_a_record_holds_all_of_its_class(record):
    attributes = [field.name for field in dataclasses.fields(record.python_class())]
    assert sorted(field.attribute for field in record.fields.values()) == sorted(attributes)


def test_every_class_of_result_can_be_saved():
    public = {getattr(dc, name) for name in dc.__all__}
    results = {each for each in public if isinstance(each, type) and issubclass(each, dc.Result)}
    assert results == {dc.Result, *CLASSES.values()}
    assert results <= {record.python_class() for record in schema.records().values()}


@pytest.mark.parametrize(
    "label",
    [
        datetime.date(2020, 2, 29),
        datetime.time(9, 30),
        pd.Timedelta(days=3, nanoseconds=1),
        pd.Interval(0, 1.5, "left"),
        decimal.Decimal("1.10"),
        uuid.UUID(int=7),
        b"\xff\x00",
    ],
    ids=lambda label: type(label).__name__,
)
def test_a_label_comes_back_as_what_it_was(label, tmp_path):
    data = survey().rename(columns={"a": label})
    outcomes = [label, "b", "c"]
    dc.many_outcomes(data, treatment="t", outcomes=outcomes, rank=1).save(tmp_path / "result")
    effects = dc.load(tmp_path / "result").assuming(null_outcomes=[label]).effects
    assert list(effects.index) == outcomes and effects["estimate"].iloc[0] == 0


@pytest.mark.parametrize(("dtype", "label"), [("Int64", 2**60 + 1), ("boolean", True)])
def test_nullable_row_labels_with_a_gap_come_back_exactly(dtype, label, tmp_path):
    data = survey()
    data.index = pd.Index([None] + [label] * (len(data) - 1), dtype=dtype)
    dc.many_causes(data, causes=["a", "b", "c"], outcome="t", rank=1).save(tmp_path / "result")
    gap, kept = dc.load(tmp_path / "result").substitute.index[:2].tolist()
    assert gap is pd.NA and kept == label


def test_a_table_cannot_be_replaced():
    with pytest.raises(dataclasses.FrozenInstanceError):
        dc.load(FOLDER / "v1-panel.dcf").effects = None


def test_an_unknown_object_is_refused_and_not_saved_as_its_text(saved):
    before, label = saved.read_bytes(), enum.Enum("Lipid", "HDL").HDL
    result = dc.sensitivity(survey().rename(columns={"a": label}), treatment="t", outcome=label)
    with pytest.raises(dc.InputError, match="cannot be saved: it holds a Lipid"):
        result.save(saved)
    assert saved.read_bytes() == before


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["result.json"])
    change(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"result.json": json.dumps(document)}).items():
            archive.writestr(name, content)


def write_zip(path, name, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "not a result": lambda path: write_zip(path, "notes.txt", "hello"),
    "version 99.*Upgrade": lambda path: rewrite(path, lambda d: d.update(version=99)),
    "damaged": lambda path: rewrite(path, lambda d: d["content"].update(name="Popen")),
    "page.tables is not of the type": lambda path: rewrite(
        path, lambda d: d["content"]["fields"]["page"]["fields"].update(tables=[None])
    ),
    "damaged or not a result saved": lambda path: rewrite(
        path, lambda d: d["content"]["fields"]["page"]["fields"].update(about=[1])
    ),
    "would unpack": lambda path: write_zip(path, "result.json", " " * 10**7),
    "no file": Path.unlink,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_is_a_clear_error(saved, message):
    DAMAGE[message](saved)
    with pytest.raises(dc.InputError, match=message):
        dc.load(saved)


def require_usable_or_refused(path):
    try:
        result = dc.load(path)
    except dc.InputError as error:
        assert str(path) in str(error)
        return
    assert isinstance(str(result), str) and isinstance(result._repr_html_(), str)
    assert all(isinstance(table.frame, pd.DataFrame) for table in result.page.tables)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "result.dcf"


@settings(max_examples=40)
@given(st.sampled_from(FIXTURES), st.randoms(use_true_random=False), st.binary(max_size=4))
def test_any_change_of_bytes_gives_a_result_or_an_input_error(scratch, path, random, new):
    content = bytearray(path.read_bytes())
    # The zip's directory is at its end.
    at = len(content) - random.randrange(random.choice([300, len(content)]))
    content[at : at + random.choice([len(new), 1, 1000])] = new
    scratch.write_bytes(content)
    require_usable_or_refused(scratch)


def places(node):
    """Each container in a document, with each of its keys."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 3)):
            yield node, key
            yield from places(node[key])


OTHER_VALUES = [None, True, -1, 10**12, 0.5, "", "tuple", [], [[]], [None], {}]


@settings(max_examples=60)
@given(st.sampled_from(FIXTURES), st.randoms(use_true_random=False))
def test_any_change_of_the_document_gives_a_result_or_an_input_error(scratch, path, random):
    def change(document):
        (node, key), (other, source) = random.sample(list(places(document)), 2)
        if random.randrange(4):
            node[key] = random.choice([*OTHER_VALUES, json.loads(json.dumps(other[source]))])
        else:
            del node[key]

    scratch.write_bytes(path.read_bytes())
    rewrite(scratch, change)
    require_usable_or_refused(scratch)


def test_a_failed_write_leaves_the_old_file_whole(saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(dc.InputError, match="No space left"):
        dc.load(saved).assuming(r2=0.5).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
