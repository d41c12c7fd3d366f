"""Algorithm 7.1 and its rivals, against their definitions on a full users-by-items array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma

import deconfounder as dc
from deconfounder.ratings import published

FAMILIES, METHODS = ("probabilistic", "poisson", "weighted"), ("naive", "ipw", "published")


@pytest.fixture(scope="module")
def log():
    return dc.simulate.ratings(30, 20, rank=50, strength=1).data


def dense(result, log):
    """Ratings, exposures and weights, in the model's order."""
    fit = result.fit
    ratings = log.pivot(index="user", columns="item", values="rating").loc[fit.users, fit.items]
    ratings, seen = ratings.fillna(0).to_numpy(), ratings.notna().to_numpy()
    weights = np.ones(seen.shape)
    if fit.method == "ipw":
        inverse = 1 / np.where(ratings >= 4, 1, 0.25 ** (4 - ratings))[seen]
        weights[seen] = inverse / inverse.mean()
    return ratings, seen, weights


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", ["probabilistic", "weighted"])
def test_gaussian_fits_are_modes_of_the_posterior_over_all_pairs(log, family, method, monkeypatch):
    monkeypatch.setattr(published, "_ROUNDS", 250)
    monkeypatch.setitem(published._GRIDS, "exposure_rank", (5,))
    result = dc.recommender(log, method=method, outcome_model=family, rank=2, penalty=5)
    (ratings, seen, weights), scores = dense(result, log), result.fit.model.scores
    users, items = scores.factors.users, scores.factors.items
    theta, beta, shift = users[:, :2], items[:, :2], users[:, 2:] @ items[:, 2:].T
    acts = seen if family == "probabilistic" else 1
    weights *= 1 if family == "probabilistic" else 1 + 40 * ratings
    errors = weights * (ratings - acts * (theta @ beta.T) - shift - scores.offset)
    scale = 0.005 * (weights * ratings).sum(axis=1).mean()
    assert np.abs((acts * errors) @ beta - 5 * theta).max() < scale
    assert np.abs((acts * errors).T @ theta - 5 * beta).max() < scale
    if method == "published":
        assert errors.sum() == pytest.approx(5 * scores.offset, abs=0.05)
        # At the mode, gamma times its gradient vanishes: the sum of error * shift is 5 gamma².
        exposure = published.fit_exposure(result.fit.exposures, [5], 0)
        gamma = users[:, 2:].sum(axis=1) / exposure.users.sum(axis=1)
        assert_allclose((errors * shift).sum(axis=1), 5 * gamma**2, atol=scale)
    else:
        assert scores.offset == 0 and not shift.any()


@pytest.mark.parametrize("method", METHODS)
def test_poisson_fit_is_a_fixed_point_of_dense_coordinate_ascent(log, method, monkeypatch):
    monkeypatch.setattr(published, "_ROUNDS", 200)
    monkeypatch.setitem(published._GRIDS, "exposure_rank", (5,))
    result = dc.recommender(log, method=method, outcome_model="poisson", rank=2)
    (ratings, _, weights), model = dense(result, log), result.fit.model
    users, items = model.scores.factors.users, model.scores.factors.items
    rates = 0.3 + weights @ items[:, :2]
    theta = np.exp(digamma(users[:, :2] * rates)) / rates
    beta = np.exp(digamma(model.item_posterior.shape)) / model.item_posterior.rate
    means = theta @ beta.T + model.scores.offset
    if method == "published":
        exposure = published.fit_exposure(result.fit.exposures, [5], 0)
        expected = exposure.users @ exposure.items.T
        rate = 0.3 + expected.sum(axis=1)
        shape = users[:, 2:].sum(axis=1) / exposure.users.sum(axis=1) * rate
        shift = (np.exp(digamma(shape)) / rate)[:, None] * expected
        means += shift
        assert_allclose(shape, 0.3 + (ratings * shift / means).sum(axis=1), rtol=0.01)
    shares = weights * ratings / means
    assert_allclose(users[:, :2] * rates, 0.3 + theta * (shares @ beta), rtol=0.01)
    assert_allclose(model.item_posterior.shape, 0.3 + beta * (shares.T @ theta), rtol=0.01)


@pytest.mark.parametrize(("family", "method"), list(zip(FAMILIES, METHODS[::-1], strict=True)))
def test_tuned_fits_save_and_fold_in_copies_of_their_users(log, family, method, tmp_path):
    dc.recommender(log, method=method, outcome_model=family).save(tmp_path / "model")
    result, copies = dc.load(tmp_path / "model"), log.assign(user=log["user"] + 100)
    assert 0.5 < result.settings.iloc[-1, 0] <= 1
    assert np.corrcoef(result.fold_in(copies).predict(copies), result.predict(log))[0, 1] > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome_model": "poisson"}, "0 or more.*such as -1"),
        ({"outcome_model": "probabilistic", "method": "ipw"}, "0 to 5 stars"),
    ],
)
def test_ratings_off_the_thesis_scale_are_refused(log, options, message):
    with pytest.raises(dc.InputError, match=message):
        dc.recommender(log.assign(rating=log["rating"] - 2), **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rank": 2}, {"method": "adjusted", "model": "intercepts"}),
        ({"rank": 2, "method": "published"}, {"model": "probabilistic"}),
        ({"rank": 2, "outcome_model": "weighted"}, {"method": "published"}),
    ],
)
def test_only_automatic_choices_are_recorded(log, options, expected):
    made = dc.recommender(log, penalty=1, **options).choices.made()
    assert {setting: choice.value for setting, choice in made.items()} == expected


def test_the_chosen_rank_can_be_passed_back(log):
    auto = dc.recommender(log, method="naive", penalty=0.1)
    given = dc.recommender(log, method="naive", penalty=0.1, rank=auto.choices.rank.value)
    assert_allclose(given.predict(log), auto.predict(log))
