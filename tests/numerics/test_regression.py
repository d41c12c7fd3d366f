from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from deconfounder.data.parts import PartEncoder
from deconfounder.data.streamed_regression import MomentFit, regress_in_parts
from deconfounder.numerics.glm import fit_glm
from deconfounder.numerics.moments import Moments
from deconfounder.numerics.projection import Projection
from deconfounder.numerics.regression import regress


@pytest.mark.parametrize("n_groupings", [0, 1, 2])
@pytest.mark.parametrize("weighted", [False, True])
def test_absorbing_equals_expanding(n_groupings, weighted):
    rng = np.random.default_rng(0)
    dense, causes, y = (
        rng.normal(size=(300, 2)),
        rng.normal(size=(300, 3)),
        rng.normal(size=(300, 1)),
    )
    groupings = [rng.integers(size, size=300) for size in (30, 12)[:n_groupings]]
    weights = rng.uniform(0.2, 3, 300) if weighted else None
    projection = Projection(dense, groupings, weights)
    ours = regress(projection.residuals(causes), projection.residuals(y), projection, None).slopes

    indicators = [np.eye(g.max() + 1)[g][:, 1:] for g in groupings]
    design = np.hstack([causes, np.ones((300, 1)), dense, *indicators])
    theirs = sm.WLS(y, design, weights=1.0 if weights is None else weights).fit()
    assert_allclose(ours.estimate, theirs.params[:3])
    assert_allclose(ours.classical, theirs.bse[:3])
    assert_allclose(ours.df, theirs.df_resid)
    # Leverage is approximate when two groupings are absorbed.
    assert_allclose(ours.robust, theirs.HC2_se[:3], rtol=0.01 if n_groupings == 2 else 1e-8)


def test_clustered_variance_is_exactly_unbiased_for_independent_errors():
    rng, n = np.random.default_rng(0), 40
    clusters = np.sort(rng.integers(6, size=n))
    projection = Projection(rng.normal(size=(n, 2)))
    treatment = projection.residuals((clusters < 2)[:, None] + rng.normal(0, 0.1, (n, 1)))
    # Summing over unit outcomes takes the expectation over errors with identity covariance.
    slopes = regress(treatment, projection.residuals(np.eye(n)), projection, clusters).slopes
    assert (slopes.robust**2).sum() == pytest.approx(1 / (treatment**2).sum())


@pytest.mark.parametrize("cluster", [None, "group"])
def test_blocks_of_rows_add_up_to_the_whole_table(cluster):
    rng, n = np.random.default_rng(0), 400
    values, groups = rng.normal(size=(n, 3)), np.sort(rng.integers(25, size=n))
    values[[7, 350], :2] = 30
    values[200, 2] = 500
    weights = rng.uniform(0.2, 3, n)
    weights /= weights.mean()
    projection = Projection(values[:, :0], weights=weights)
    columns = np.hsplit(projection.residuals(values), [1])
    whole = regress(*columns, projection, groups if cluster else None).slopes

    frame = pd.DataFrame(values, columns=["t", "a", "b"]).assign(w=weights, group=groups)
    levels = {"group": pd.Index(range(25))} if cluster else {}
    encoder = PartEncoder(variables=["t", "a", "b"], weights="w", cluster=cluster, levels=levels)
    edges = np.array([0, 1, 150, 150, n])
    parts = [frame[encoder.names][start:stop] for start, stop in pairwise(edges)]
    fit = MomentFit(Moments.of(values, weights), np.arange(3), 1, 2)
    found = regress_in_parts(
        lambda function: map(function, enumerate(parts)), encoder, [fit], [np.arange(2)], edges
    ).slopes

    assert {7, 350} <= set(whole.carriers[0])
    for name in vars(whole).keys() - {"score_root"}:
        assert_allclose(getattr(found, name), getattr(whole, name), rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("link", ["logit", "probit", "log"])
def test_glm_matches_statsmodels(link):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(300), rng.normal(size=(300, 2))])
    y = (
        rng.poisson(np.exp(design @ [0, 0.5, -0.3]))
        .clip(0, None if link == "log" else 1)
        .astype(float)
    )
    model = {"logit": sm.Logit, "probit": sm.Probit, "log": sm.Poisson}[link]
    assert_allclose(
        fit_glm(design, y, link).coefficients, model(y, design).fit(disp=0).params, atol=1e-6
    )
