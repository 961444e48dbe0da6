import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from readings import surface

import bayestensor as bt
from bayestensor.entry import fit as engine
from bayestensor.estimators.tables.data import partitions as table_partitions


@pytest.fixture(scope="module")
def table():
    X, y, _ = surface(1500)
    site = np.random.default_rng(5).integers(4, size=len(y))
    table = X.assign(site=np.array(list("abcd"))[site], oxygen=y + site / 5)
    # Repeats that fall in different partitions must still count as one row of weight two.
    return pd.concat([table, table[:200]], ignore_index=True)


@pytest.fixture(scope="module")
def in_memory(table):
    return bt.FunctionalTucker(random_state=0).fit(table, "oxygen")


def assert_agrees(model, reference, table):
    assert (model.ranks_, model.n_observations_) == (reference.ranks_, reference.n_observations_)
    assert_allclose(
        model.predict(table, return_std=True), reference.predict(table, return_std=True), atol=1e-6
    )


def test_a_folder_of_parquet_files_gives_the_in_memory_fit_and_lazy_predictions(table, in_memory, tmp_path):
    for number, rows in enumerate([table[:900], table[:0], table[900:]]):
        rows.to_parquet(tmp_path / f"part{number}.parquet")
    model = bt.FunctionalTucker(random_state=0).fit(tmp_path, "oxygen")
    assert_agrees(model, in_memory, table)
    lower, _ = model.predict_interval(tmp_path)
    assert_allclose(lower.compute(), model.predict_interval(table)[0])


def test_a_cluster_gives_the_in_memory_fit_though_a_worker_dies(table, monkeypatch):
    options = {"ranks": 2, "max_iter": 4, "tol": 1.0, "random_state": 0}
    reference, finish = bt.FunctionalTensorTrain(**options).fit(table, "oxygen"), engine.polished
    frame = dd.from_pandas(table, npartitions=2)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):

        def finish_after_a_death(*arguments):
            busiest = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            client.restart_workers([busiest])
            return finish(*arguments)

        monkeypatch.setattr(engine, "polished", finish_after_a_death)
        model = bt.FunctionalTensorTrain(**options).fit(frame[["depth", "time", "site"]], frame.oxygen)
    assert_agrees(model, reference, table)


def test_too_many_distinct_values_are_refused(table, monkeypatch):
    monkeypatch.setattr(table_partitions, "_MOST_SITES", 50)
    with pytest.raises(ValueError, match="'time' has more than 50 distinct values"):
        bt.FunctionalCP().fit(dd.from_pandas(table, npartitions=2), "oxygen")
