import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bayestensor.cli import main
from bayestensor.datasets import add_noise, random_train


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return its JSON object."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more, status=0):
        code = main([*command.split(), *map(str, more), "--json"])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def refusal(run):
    return lambda *arguments: run(*arguments, status=2)["error"]


@pytest.fixture
def air(tmp_path):
    """The table in air.csv."""
    rng, n_rows = np.random.default_rng(0), 300
    days, heat = rng.integers(0, 60, n_rows), rng.uniform(-5, 25, n_rows).round(1)
    station = rng.choice(["North", "South"], n_rows)
    clean = (2 + np.sin(days / 9)) * (30 + heat) * np.where(station == "North", 1, 1.5)
    table = pd.DataFrame(
        {
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "station": station,
            "heat": heat,
            "pm25": rng.normal(clean, 2).round(2),
        }
    )
    table.to_csv(tmp_path / "air.csv", index=False)
    return table


@pytest.fixture
def cube(tmp_path):
    """The noisy rank-2 array in cube.npy and, with labels, in cube.nc."""
    noisy, _ = add_noise(random_train((8, 9, 10), 2, random_state=0), snr_db=20, random_state=0)
    coords = {"site": list("abcdefgh"), "nm": ("nm", np.arange(250.0, 260), {"units": "nm"})}
    labelled = xr.DataArray(noisy, coords, ("site", "run", "nm"), name="glow", attrs={"units": "V"})
    np.save(tmp_path / "cube.npy", noisy)
    labelled.to_netcdf(tmp_path / "cube.nc")
    return labelled
