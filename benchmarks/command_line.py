"""Starting the command line, reading tables, streaming a large file, and first use."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayestensor.cli import main
from bayestensor.datasets import random_train
from bayestensor.files.tables.read import read_table
from benchmarks.harness import Rows, data_path, table, timed, with_peak_memory


def _python(*arguments: str, repeats: int = 1, **how) -> float:
    run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True, **how)
    return timed(run, repeats)[0]


@table
def help_time() -> Rows:
    """Starting the command line.

    Seconds for a new process, the best of 5. The target is 1.5 times importing NumPy, plus 0.1 s.
    """
    numpy = _python("-c", "import numpy", repeats=5)
    for command in (["--help"], ["fit", "--help"]):
        ours = _python("-m", "bayestensor", *command, repeats=5)
        yield {"command": " ".join(command), "ours": ours, "import numpy": numpy, "target": 1.5 * numpy + 0.1}


@table
def csv_reading() -> Rows:
    """Reading a CSV file of a million rows.

    Seconds, the best of 3. Ours finds the dialect, parses dates and labels, and checks for
    missing-value codes. `pandas.read_csv` is told the dialect; "typed" has it parse dates and labels too.
    """
    rng, n_rows = np.random.default_rng(0), 10**6
    numbers = pd.DataFrame(rng.normal(50, 20, (n_rows, 4)), columns=["a", "b", "c", "y"])
    mixed = numbers.round(2).assign(
        b=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, n_rows), "D"),
        c=rng.choice([f"station {number}" for number in range(30)], n_rows),
    )
    cases = {
        "4 columns of full doubles": (numbers, {}, None),
        "4 columns of small integers": (numbers.astype(int), {}, None),
        "2 numbers, a date, a label": (mixed, {}, None),
        "the same with semicolons, decimal commas, day first": (
            mixed,
            {"sep": ";", "decimal": ","},
            "%d/%m/%Y",
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for name, (frame, dialect, date_format) in cases.items():
            frame.to_csv(path, index=False, date_format=date_format, **dialect)
            ours, _ = timed(partial(read_table, [path], "y", ["a", "b", "c"]), 3)
            peer, _ = timed(partial(pd.read_csv, path, **dialect), 3)
            types = {"parse_dates": ["b"], "date_format": date_format, "dtype": {"c": "category"}}
            typed = timed(partial(pd.read_csv, path, **dialect, **types), 3)[0] if frame is mixed else peer
            yield {
                "table": name,
                "ours": ours,
                "pandas": peer,
                "ratio": ours / peer,
                "ratio to typed": ours / typed,
            }


_REAL_FILES = {
    "amino/claus.mat": "",
    "arrays/sugar.mat": "",
    "arrays/dorrit.mat": "",
    "arrays/hangzhou.mat": "",
    "arrays/eraint_uvz.nc": "",
    "beijing_air.csv": "--target pm25 --modes temperature,pressure,date",
    "beijing_hourly": "--target PM2.5 --modes station,year+month+day+hour",
    "us_temp.csv": "--target temp_f --modes lat,lon,year",
    "us_temp_all.csv": "--target temp_f --modes lat,lon,year",
    "tables/AirQualityUCI.csv": "--target CO(GT) --modes Date+Time,T,RH",
    "tables/AirQualityUCI.xlsx": "--target CO(GT) --modes Date+Time,T,RH",
    "tables/a03_hy1.csv": "--target OXYGEN --modes LONGITUDE,CTDPRS",
    "tables/airfoil_self_noise.dat": "--target Pressure",
}


@table
def real_files() -> Rows:
    """Each real file to a model and a report.

    Where the program refuses a file, the first flag that its message names is added and the command repeated.
    Seconds for the last command in a new process.
    """
    for name, columns in _REAL_FILES.items():
        asked: list[str] = []
        with tempfile.TemporaryDirectory() as folder:
            command = [
                sys.executable,
                "-m",
                "bayestensor",
                "fit" if columns else "decompose",
                str(data_path(name)),
            ]
            command += [*columns.split(), "-o", f"{folder}/model.bt", "--report", "--json"]
            while True:
                seconds, done = timed(
                    partial(subprocess.run, command + " ".join(asked).split(), capture_output=True)
                )
                found = json.loads(done.stdout)
                if not done.returncode:
                    break
                flag = re.search(r"--[a-z-]+[= ][^\s;]*[^\s;.]", found["error"])
                if flag is None or flag[0] in asked:
                    raise RuntimeError(found["error"])
                asked.append(flag[0])
        yield {"file": name, "flags asked for": " ".join(asked), "ranks": found["ranks"], "seconds": seconds}


def _timed_command(*arguments: str) -> float:
    with Path(os.devnull).open("w") as sys.stdout:
        seconds, status = timed(partial(main, arguments))
    if status:
        raise RuntimeError(f"bayestensor {' '.join(arguments)} failed")
    return seconds


def _write_large_array(path: Path, shape: tuple[int, ...]) -> None:
    train, rng = random_train(shape, 5, random_state=0), np.random.default_rng(0)
    noise_std = 0.3 * train.norm() / np.sqrt(train.size)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
        for index in range(shape[0]):
            file.write((train[index].to_array() + rng.normal(0, noise_std, shape[1:])).data)


@table
def large_file() -> Rows:
    """A 4 GB file through the command line.

    A 125×160×160×160 float64 `.npy` file of rank 5 with noise, default settings. Peak resident memory of the
    whole process; the target is 1.5 GB.
    """
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "large.npy"), str(Path(folder, "large.bt"))
        _write_large_array(data, (125, 160, 160, 160))
        peak, seconds = with_peak_memory(_timed_command, "decompose", str(data), "-o", model)
        yield {"command": "decompose", "seconds": seconds, "peak GB": peak}
        data.unlink()
        for name in ("clean.npy", "clean.nc", "clean.zarr"):
            with tempfile.TemporaryDirectory(dir=folder) as place:
                peak, seconds = with_peak_memory(
                    _timed_command, "reconstruct", model, "-o", f"{place}/{name}"
                )
            yield {"command": f"reconstruct -o {name}", "seconds": seconds, "peak GB": peak}


@table
def first_use() -> Rows:
    """The first and the second `bayestensor demo` after installing.

    A wheel is built and installed into an empty folder, with empty caches for Numba and Matplotlib. Ratios
    are to `python -c "import sklearn.ensemble, pandas"`; the targets are 20 and 5. In the read-only install,
    files stand where the package's `__pycache__` folders would be, which stops even the superuser.
    """
    peer = _python("-c", "import sklearn.ensemble, pandas", repeats=3)
    with tempfile.TemporaryDirectory() as folder:
        wheel_install = Path(folder, "wheel")
        _python(
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--target",
            str(wheel_install),
            str(Path(__file__).parents[1]),
        )
        for place in ("writable", "read-only"):
            home = Path(folder, place)
            packages = shutil.copytree(wheel_install, home / "packages")
            for cache in list(packages.rglob("__pycache__")) if place == "read-only" else []:
                shutil.rmtree(cache)
                cache.touch()
            environment = {key: value for key, value in os.environ.items() if "CACHE" not in key}
            environment |= {"PYTHONPATH": str(packages), "HOME": str(home)}
            first, second = (
                _python("-m", "bayestensor", "demo", cwd=home, env=environment) for _ in range(2)
            )
            yield {
                "install": place,
                "first, s": first,
                "second, s": second,
                "import, s": peer,
                "first ratio": first / peer,
                "second ratio": second / peer,
            }
