import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from readings import coverage, rms
from scipy.spatial.distance import cdist

import bayestensor as bt
from bayestensor.entry.clusters import clusters_along
from bayestensor.estimators.tables.frames import training_set


def signal(x):
    return np.sin(3 * x[:, 0] + x[:, 2]) + np.cos(4 * x[:, 1]) * (1 + x[:, 2])


def clustered(n_clusters, size, n_shared, spread=0.0, shared_error=0.2, seed=0):
    """The rows of a cluster follow each other, and share their first coordinates and part of their error."""
    rng = np.random.default_rng(seed)
    x = rng.random((n_clusters, size, 3))
    x[..., :n_shared] = rng.normal(x[:, :1, :n_shared], spread, (n_clusters, size, n_shared))
    x = x.reshape(-1, 3)
    return x, rng.normal(signal(x) + rng.normal(0, shared_error, n_clusters).repeat(size), 0.05)


def found(x, modes=(0, 1, 2)):
    columns, _, table, _ = training_set(x, np.arange(len(x)), None, "auto")
    return clusters_along({k: columns[k].prior(None) for k in modes}, table, len(x))


@pytest.mark.parametrize("spread", [0, 1e-6, 1e-3])
@pytest.mark.parametrize("size", [3, 20])
def test_bursts_are_found_with_their_size_and_kept_whole(size, spread):
    x, _ = clustered(150, size, 3, spread)
    bursts = found(x)
    assert bursts.exact == (spread == 0)
    assert bursts.size == pytest.approx(size, rel=0.2)
    boxes = np.stack([bursts.boxes[k][np.unique(x[:, k], return_inverse=True)[1]] for k in range(3)], axis=1)
    assert np.mean(np.ptp(boxes.reshape(150, size, 3), axis=1).max(axis=1) == 0) > 0.95


def test_the_size_is_that_of_an_entrys_cluster():
    rng = np.random.default_rng(0)
    x = rng.random((300, 3)).repeat(rng.integers(1, 12, 300), axis=0)
    assert found(x).size == pytest.approx((cdist(x, x) == 0).sum(axis=1).mean(), rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_clouds_paths_and_full_grids_are_not_clusters(seed):
    rng = np.random.default_rng(seed)
    time = rng.random(2000)
    path = np.column_stack([time, np.sin(9 * time), np.cos(5 * time)])
    for x in (rng.random((2000, 3)), rng.lognormal(0, 2, (2000, 3)), path, rng.integers(6, size=(2000, 3))):
        assert found(x) is None
        assert found(x, modes=(0, 1)) is None


@pytest.mark.parametrize("kind", [(200, 5, 3, 1e-3), (150, 20, 3, 0), (80, 30, 2, 0), (80, 30, 2, 1e-4)])
def test_intervals_hold_readings_of_new_clusters_and_of_known_ones(kind):
    shares = []
    for seed in range(3):
        x, y = clustered(*kind, seed=seed)
        seen = np.random.default_rng(seed).random(len(y)) < 0.9
        model = bt.FunctionalTucker().fit(x[seen], y[seen])
        shares.append([coverage(model, *clustered(500, 1, 3, seed=9)), coverage(model, x[~seen], y[~seen])])
    assert np.all((np.mean(shares, axis=0) > 0.85) & (np.mean(shares, axis=0) < 0.99))


@pytest.mark.parametrize("estimator", [bt.FunctionalTucker, bt.FunctionalCP, bt.FunctionalTensorTrain])
def test_the_map_between_stations_is_better_than_one_reading(estimator):
    model = estimator().fit(*clustered(60, 40, 2, shared_error=0))
    new = np.random.default_rng(1).random((500, 3))
    assert rms(model.predict(new) - signal(new)) < 0.05


def test_only_queries_away_from_the_stations_get_their_doubt_and_a_file_keeps_it(tmp_path):
    x, y = clustered(60, 30, 2)
    model = bt.FunctionalTucker().fit(x, y)
    moved = x + np.array([0.01, 0, 0])
    at, beside = (model.predict(each, return_std=True)[1] for each in (x, moved))
    assert at.max() < 0.1 < np.median(beside)
    model.save(tmp_path / "map.bt")
    assert_array_equal(bt.load(tmp_path / "map.bt").predict(moved, return_std=True)[1], beside)


@pytest.mark.parametrize("kind", [(60, 5, 3, 1e-3), (24, 10, 2, 0)])
def test_partitions_and_the_order_of_rows_change_nothing(kind):
    x, y = clustered(*kind)
    table = pd.DataFrame(x, columns=list("abc")).assign(y=y)
    shuffled = dd.from_pandas(table.sample(frac=1, random_state=0, ignore_index=True), npartitions=2)
    new = np.random.default_rng(1).random((20, 3))
    answers = [
        bt.FunctionalCP(1, max_iter=4, tol=1.0).fit(each, "y").predict(new, return_std=True)
        for each in (table, shuffled)
    ]
    assert_allclose(*answers, atol=1e-6)
