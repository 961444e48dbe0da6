from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayestensor as bt
from bayestensor.cli.actions import reconstruct
from bayestensor.files.arrays import read as arrays
from bayestensor.files.arrays import stored


def test_decompose_gives_the_librarys_model(run, cube):
    fitted = run("decompose cube.npy -o cube.bt")
    run("reconstruct cube.bt -o clean.npy --std std.npy")
    model = bt.BayesianTensorTrain(random_state=0).fit(cube.values)
    np.testing.assert_array_equal(
        [np.load("clean.npy"), np.load("std.npy")], model.reconstruct(return_std=True)
    )
    described = run("info cube.bt")
    assert described | {"written": fitted["written"]} == fitted
    assert (described["model"], described["ranks"], described["n_observations"]) == (
        type(model).__name__,
        [2, 2],
        720,
    )
    assert (described["elbo"], described["noise_std"]) == (model.elbo_, model.noise_std_)


def test_labels_reach_the_reconstruction_and_the_predictions(run, refusal, cube):
    assert run("decompose cube.nc --order nm,site,1 --ranks 2,2 -o cube.bt")["order"] == [2, 0, 1]
    run("reconstruct cube.bt -o clean.nc")
    clean = xr.load_dataarray("clean.nc")
    xr.testing.assert_identical(clean.copy(data=cube.values), cube)
    Path("cells.csv").write_text("nm,site,run\n251,c,4\n")
    assert run("predict cube.bt cells.csv")["rows"][0]["glow_mean"] == pytest.approx(clean.values[2, 4, 1])
    Path("cells.csv").write_text("nm,site,run\n251.5,c,4\n")
    assert "no nm 251.5" in refusal("predict cube.bt cells.csv")


def test_holdout_hides_cells_and_the_saved_model_has_them_all(run, cube):
    fitted = run("decompose cube.npy --holdout 0.25 --ranks 2")
    assert (fitted["holdout"]["n"], fitted["n_observations"]) == (180, 720)
    assert 0.8 < fitted["holdout"]["rmse"] / fitted["noise_std"] < 1.3
    assert 0.8 < fitted["holdout"]["coverage"] < 0.98


def test_options_reach_the_model(run, cube):
    run("decompose cube.npy -o start.bt")
    run(
        "decompose cube.npy --noise-std 0.01 --max-rank 4 --tol 0.01 --max-iter 9 --seed 3",
        "--init",
        "start.bt",
        "-o",
        "a.bt",
    )
    parameters = bt.load("a.bt").get_params()
    assert parameters.pop("init").shape == cube.shape
    assert {
        "noise_std": 0.01,
        "max_rank": 4,
        "tol": 0.01,
        "max_iter": 9,
        "random_state": 3,
    }.items() <= parameters.items()
    assert "--max-rank 1 binds" in run("decompose cube.npy --max-rank 1")["notes"][0]


def test_a_streamed_file_gives_the_same_model(run, cube, monkeypatch):
    expected = run("decompose cube.nc -o whole.bt")
    monkeypatch.setattr(arrays, "STREAM_BYTES", 100)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(reconstruct, "BLOCK_BYTES", 100)
    assert run("decompose cube.nc -o cube.bt")["elbo"] == pytest.approx(expected["elbo"], rel=1e-6)
    run("reconstruct cube.bt -o clean.npy")
    np.testing.assert_allclose(np.load("clean.npy"), bt.load("whole.bt").reconstruct(), atol=1e-7)


def test_a_cluster_gives_the_same_models(run, cube, air):
    distributed = pytest.importorskip("distributed")
    air.to_parquet("air.parquet", row_group_size=100)
    commands = ["decompose cube.nc", "fit air.parquet --target pm25 --modes heat --ranks 1 --max-iter 2"]
    with distributed.LocalCluster(
        n_workers=1, processes=False, dashboard_address=None, protocol="tcp://", host="127.0.0.1"
    ) as cluster:
        spread = [run(command, "--scheduler", cluster.scheduler_address)["elbo"] for command in commands]
        assert cluster.scheduler.n_tasks > 0
    assert spread == pytest.approx([run(command)["elbo"] for command in commands], rel=1e-6)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decompose cube.npy -o cube.npy", "would overwrite"),
        ("decompose cube.npy -o ./link.bt", "would overwrite"),
        ("decompose cube.npy -o cube.nc", "named like data"),
        ("decompose cube.npy -o a.html --report a.html", "would overwrite"),
        ("decompose cube.npy -o nowhere/a.bt", "does not exist"),
        ("decompose absent.npy", "does not exist"),
        ("decompose cube.npy --ranks 9,9", "8"),
        ("decompose cube.npy --ranks many", "6,5,4"),
        ("decompose table.csv", "bayestensor fit"),
        ("fit cube.npy --target y", "bayestensor decompose"),
        ("info cube.npy", "not a bayestensor model"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(refusal, cube, tmp_path, command, message):
    Path("link.bt").hardlink_to("cube.npy")
    pd.DataFrame({"y": [1]}).to_csv("table.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in refusal(command)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_reconstruction_larger_than_the_disk_is_refused(refusal):
    bt.BayesianTensorTrain(1).fit(bt.datasets.random_train((10,) * 30, 1, random_state=0)).save("long.bt")
    assert "predict" in refusal("reconstruct long.bt -o all.npy")


def test_sampling_is_spoken_of_in_flags(run, refusal, cube):
    assert "--inference gibbs only" in refusal("decompose cube.npy --draws 5")
    assert "--holdout hides cells" in refusal("decompose cube.npy --inference gibbs --holdout 0.2")
    assert "Raise --draws" in run("decompose cube.npy --inference gibbs --chains 2 --draws 10")["notes"][0]
    np.save("gaps.npy", cube.where(cube.nm > 250))
    assert "Use --inference variational" in refusal("decompose gaps.npy --inference gibbs")
