import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from deconfounder.ratings.metrics import item_loss, mean_loss, ndcg, recall

ONE_USER = np.zeros(3, int)


def test_a_perfect_ranking_cut_off_at_two_scores_exactly_one():
    assert ndcg(ONE_USER, np.array([5.0, 3, 1]), np.array([0.9, 0.5, 0.1]), 2).value == 1


def test_one_relevant_item_ranked_second():
    found = ndcg(ONE_USER, np.array([0.0, 1, 0]), np.array([0.9, 0.5, 0.1]))
    assert found.value == pytest.approx(0.6309, abs=5e-5)


@given(st.integers(0, 10**6), st.sampled_from([2, 5, None]))
def test_ndcg_is_scikit_learns_ties_included(seed, k):
    rng = np.random.default_rng(seed)
    ratings, predicted = rng.integers(1, 6, (2, 6, 8)).astype(float)
    order = rng.permutation(48)
    found = ndcg(order // 8, ratings.ravel()[order], predicted.ravel()[order], k or np.inf)
    assert found.value == pytest.approx(ndcg_score(2**ratings - 1, predicted, k=k))


@pytest.mark.parametrize("ratings", [[-10.0, -3, 7], [0.0, 3000, 5000]])
def test_ndcg_stays_in_range_on_any_scale(ratings):
    ratings = np.array(ratings)
    assert 0 < ndcg(ONE_USER, ratings, -ratings).value < ndcg(ONE_USER, ratings, ratings).value == 1


def test_recall_and_item_error_by_hand():
    users, relevant = np.repeat([0, 1, 2], 4), np.array([1, 1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0])
    found = recall(users, relevant, np.array([4.0, 2, 1, 3, 1, 2, 4, 3, 1, 2, 3, 4]), 2)
    assert (found.value, found.n_users) == ((1 / 2 + 1) / 2, 2)
    assert item_loss(np.arange(4), np.array([0, 0, 0, 1]), np.array([1.0, 2, 3, 8])).value == 5


def test_intervals_cover_when_a_users_errors_are_alike():
    """Each draw is 100 new users of the same items, many of which are rarely tested."""
    rng, users = np.random.default_rng(0), np.repeat(np.arange(100), 6)
    popularity = 1 / np.arange(1, 151)

    def draw():
        items = rng.choice(150, 600, p=popularity / popularity.sum())
        ratings = rng.integers(1, 6, 600).astype(float)
        errors = rng.normal(size=600) * rng.uniform(0.3, 2, 100)[users]
        first, second = (ndcg(users, ratings, ratings + size * errors) for size in (1, 2))
        losses = np.abs(errors)
        return mean_loss(users, losses), item_loss(users, items, losses), first, first - second

    for draws in zip(*(draw() for _ in range(400)), strict=True):
        truth = np.mean([metric.value for metric in draws])
        low, high = np.transpose([metric.interval(0.95) for metric in draws])
        assert 0.92 <= np.mean((low <= truth) & (truth <= high)) <= 0.99
