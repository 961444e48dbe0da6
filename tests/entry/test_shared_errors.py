"""Tables whose residuals are not white noise: what neighbours share is kept, and so is the mean."""

import numpy as np
import pandas as pd
import pytest
from readings import coverage, rms

import bayestensor as bt

pytestmark = pytest.mark.filterwarnings("ignore:No structure")


def signal(x):
    return np.sin(3 * x[:, 0] + x[:, 2]) + np.cos(4 * x[:, 1]) * (1 + x[:, 2])


def clustered(n_clusters, size, n_shared, spread=0.0, seed=0):
    """The rows of a cluster share their first coordinates, and an error four times the noise."""
    rng = np.random.default_rng(seed)
    x = rng.random((n_clusters, size, 3))
    x[..., :n_shared] = rng.normal(x[:, :1, :n_shared], spread, (n_clusters, size, n_shared))
    x = x.reshape(-1, 3)
    return x, rng.normal(signal(x) + rng.normal(0, 0.2, n_clusters).repeat(size), 0.05)


@pytest.mark.parametrize(
    "kind", [(200, 5, 3, 1e-3), (150, 20, 3, 0), (80, 30, 2, 0)], ids=["bursts", "replicates", "stations"]
)
def test_known_clusters_are_followed_and_new_ones_are_covered(kind):
    x, y = clustered(*kind)
    seen, (new, measured) = np.random.default_rng(0).random(len(y)) < 0.9, clustered(1000, 1, 3, seed=9)
    model = bt.FunctionalTucker().fit(x[seen], y[seen])
    assert rms(model.predict(x[~seen]) - y[~seen]) < 0.07
    assert rms(model.predict(new) - measured) < 0.27
    assert 0.83 < coverage(model, new, measured) < 0.97
    assert 0.83 < coverage(model, x[~seen], y[~seen]) < 0.97


def test_floods_are_in_the_fit():
    rng = np.random.default_rng(0)
    days = np.arange(1500)
    since = days[:, None] - rng.choice(1450, 8, replace=False)
    flow = 20 + 3 * np.sin(days / 58) + 120 * np.where(since >= 0, np.exp(-since.clip(0) / 6), 0).sum(axis=1)
    table = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    model = bt.FunctionalTucker().fit(table, rng.normal(flow, 1))
    assert model.n_outliers_ == 0
    assert (model.predict(table) / flow)[flow > 100].min() > 0.85


def test_a_diagonal_ridge_is_found():
    rng = np.random.default_rng(0)
    x, along = rng.random((3000, 2)), np.linspace(0.05, 0.95, 100)
    model = bt.FunctionalTucker().fit(x, rng.normal(np.exp(-(((x[:, 0] - x[:, 1]) / 0.03) ** 2)), 0.1))
    assert model.predict(np.column_stack([along, along])).min() > 0.8


@pytest.mark.parametrize("likelihood", ["auto", "gaussian"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, level: rng.lognormal(level, 1.2),
        lambda rng, level: rng.poisson(0.3 * np.exp(level)),
        lambda rng, level: (rng.random(len(level)) < 0.1 + 0.1 * level**2) * rng.gamma(0.7, 5, len(level)),
        lambda rng, level: rng.random(len(level)) < 0.16 + 0.12 * level,
    ],
    ids=["skewed", "count", "zero-inflated", "binary"],
)
def test_predictions_average_to_the_mean_of_the_data(draw, likelihood):
    rng = np.random.default_rng(0)
    x = rng.integers(40, size=(2000, 2)) / 40
    y = draw(rng, np.sin(4 * x[:, 0]) * np.cos(3 * x[:, 1])).astype(float)
    assert bt.FunctionalTucker(likelihood=likelihood).fit(x, y).predict(x).mean() == pytest.approx(
        y.mean(), rel=0.03
    )


def test_white_noise_gets_no_field_unless_one_is_asked_for():
    X, y, _ = bt.datasets.tucker_table(1000, random_state=0)
    assert bt.FunctionalTucker().fit(X, y).field_ is None
    assert bt.FunctionalTucker(2, field=True).fit(X, y).field_ is not None
    assert bt.FunctionalTucker(field=False).fit(*clustered(100, 5, 3)).field_ is None
    with pytest.raises(ValueError, match="field must be"):
        bt.FunctionalTucker(field="yes").fit(X, y)
