"""Ratings logs as people bring them."""

import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import words

import deconfounder as dc

SIMULATION = dc.simulate.ratings(40, 30, rank=30, n_test=3)
LOG, TEST = SIMULATION.data, SIMULATION.test


def fit(log, **options):
    return dc.recommender(log, **{"rank": 2, "penalty": 0.3, **options})


@pytest.fixture(scope="module")
def clean():
    return fit(LOG).predict(TEST)


IDS = {
    "text": lambda n: f"id {97 * n % 101}",
    "gapped": lambda n: 10**9 - 1000 * n,
    "above 2^53": lambda n: 2**53 + n,
    "above 2^63": lambda n: 2**63 + n,
    "007 beside 7": lambda n: "00" * (n % 2) + str(n // 2),
}


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("kind", IDS)
def test_ids_change_nothing_and_come_back_exactly(kind, in_file, clean, tmp_path):
    log, test = (
        frame.assign(**{c: list(map(IDS[kind], frame[c].tolist())) for c in ("user", "item")})
        for frame in (LOG, TEST)
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    fit(tmp_path / "log.csv" if in_file else log).save(tmp_path / "model")
    result = dc.load(tmp_path / "model")
    assert_array_equal(result.predict(test), clean)
    found = result.recommend(n=30)
    assert set(found["user"].tolist()) == set(log["user"].tolist())
    assert set(found["item"].tolist()) == set(log["item"].tolist())
    assert not result.recommend(IDS[kind](7))["fallback"].any()


def test_items_with_the_same_record_get_the_same_predictions():
    twins = pd.DataFrame({"user": 3, "item": [98, 99], "rating": 4})
    result = fit(pd.concat([LOG, twins]))
    assert_array_equal(*(result.predict(TEST.assign(item=item)) for item in (98, 99)))


def test_new_users_ids_of_another_type_stay_exact():
    new = LOG[LOG["user"] < 2].astype({"user": np.uint64})
    result = fit(LOG).fold_in(new.assign(user=new["user"] + np.uint64(2**63)))
    assert result.recommend(n=1)["user"].tolist()[-3:] == [39, 2**63, 2**63 + 1]


def test_tuning_ignores_row_order_and_units():
    moved = LOG.sample(frac=1, random_state=0).assign(rating=lambda log: 20 * log["rating"] - 60)
    first, second = (dc.recommender(log).predict(TEST) for log in (LOG, moved))
    assert_allclose(20 * first - 60, second, atol=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        *(lambda log, kind=kind: log.astype(kind) for kind in (float, str, "category", "Int64")),
    ],
)
def test_column_types_change_nothing(convert, clean):
    assert_array_equal(fit(convert(LOG)).predict(TEST), clean)


def test_a_file_of_floats_under_numbered_columns(clean, tmp_path):
    LOG.astype(float).set_axis([0, 1, 2], axis=1).to_csv(
        tmp_path / "log.tsv", sep="\t", index=False
    )
    result = fit(tmp_path / "log.tsv", user="0", item="1", rating="2")
    assert_array_equal(result.predict(TEST.rename(columns={"user": "0", "item": "1"})), clean)


def test_ids_that_are_bytes_are_refused():
    with pytest.raises(dc.InputError, match="'user' must be numbers or text, and are bytes"):
        fit(LOG.assign(user=[bytes([200, user]) for user in LOG["user"]]))


def test_later_results_never_overwrite_the_files_behind_them(tmp_path):
    log, test, new = (tmp_path / f"{name}.csv" for name in ("log", "test", "new"))
    for path, frame in ((log, LOG), (test, TEST), (new, LOG[:3].assign(user=99))):
        frame.to_csv(path, index=False)
    scores = fit(log).fold_in(new).evaluate(test)
    for path in (log, test, new):
        with pytest.raises(dc.InputError, match="is an input"):
            scores.export(path)


@pytest.mark.parametrize(("level", "text"), [(0.975, "97.5%"), (0.9999, "99.99%")])
def test_the_level_is_not_rounded(level, text):
    assert f"{text} intervals" in words(fit(LOG, level=level).evaluate(TEST))


def test_a_repeated_pair_needs_a_rule():
    def log(*values):
        extra = pd.DataFrame({"user": 3, "item": 99, "rating": values})
        return pd.concat([extra[:1], LOG, extra[1:]])

    with pytest.raises(dc.InputError, match=r"User 3 rated item 99 more than once \(2 and 5\)"):
        fit(log(2, 5))
    for rule, value in (("last", 5), ("mean", 3.5)):
        result = fit(log(2, 5), repeats=rule)
        assert result.effects["naive"][99] == value and "1 repeated rating" in words(result)
        assert_array_equal(result.predict(TEST), fit(log(value)).predict(TEST))


def test_zero_and_negative_ratings_are_exposures(clean):
    result = fit(LOG.assign(rating=LOG["rating"] - 2))
    assert_allclose(result.predict(TEST), clean - 2, atol=1e-4)
    assert result.recommend(n=30).merge(LOG).empty


@pytest.mark.parametrize("column", ["user", "item", "rating"])
def test_missing_values_are_counted(column):
    with pytest.raises(dc.InputError, match=f"'{column}' is missing in 2 of .* data row 4"):
        fit(LOG.assign(**{column: LOG[column].mask(LOG.index.isin([3, 8]))}))


@pytest.mark.parametrize("outcome_model", ["auto", "probabilistic", "poisson", "weighted"])
def test_the_smallest_log_gives_finite_predictions(outcome_model):
    log = pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "rating": [1, 5]})
    found = dc.recommender(log, outcome_model=outcome_model).recommend()
    assert found["item"].tolist() == ["y", "x"] and np.isfinite(found["prediction"]).all()


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.assign(rating=1), {}, "'rating' is 1 in all"),
        (LOG.assign(rating=np.inf), {}, "'rating' is infinite"),
        (LOG.assign(user=LOG["user"] + 2.0**60), {}, "cannot tell such large IDs apart"),
        (LOG.assign(user=["0", *LOG["user"][1:]]), {}, "0 both as a number and as text"),
        (LOG, {"item": "user"}, "both as user and as item"),
        (LOG, {"rating": "ratings"}, "closest names are 'rating'"),
        (LOG, {"rank": 31}, "at most 30"),
        (LOG, {"penalty": 0}, "`penalty` must be"),
        (LOG, {"exposures": LOG.assign(user=LOG["user"] + 500)}, "share no user"),
    ],
)
def test_bad_input_is_named(log, options, message):
    with pytest.raises(dc.InputError, match=message):
        fit(log, **options)


LAYOUTS = {
    "u.data": ("", "{}\t{}\t{}\t881250949\n"),
    "ratings.dat": ("", "{}::{}::{}::978300760\n"),
    "ratings.csv": ("userId,movieId,rating,timestamp\r\n", "{},{},{}.0,964982703\r\n"),
    "ydata-ymusic-rating-study-v1_0-train.txt": ("", "{}\t{}\t{}\r\n"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_public_data_sets_load_as_distributed(name, clean, tmp_path):
    header, line = LAYOUTS[name]
    paths = [tmp_path / name]
    paths[0].write_bytes((header + "".join(line.format(*row) for row in LOG.to_numpy())).encode())
    if not name.startswith("ydata"):
        paths.append(tmp_path / "ml.zip")
        with zipfile.ZipFile(paths[1], "w") as archive:
            archive.writestr("ml/README", "")
            archive.write(paths[0], f"ml/{name}")
    for path in paths:
        result = fit(path)
        assert_array_equal(result.predict(TEST), clean)
        assert len(result.predict(path)) == len(LOG)
        assert result.recommend(7).iloc[:, 1].dtype == np.int64
