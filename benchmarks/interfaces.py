"""Each kind of table through Python, the command line and Dask."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayestensor as bt
from bayestensor.cli import main
from benchmarks.harness import processor_time, table


def _tables(n_rows):
    """For each kind: the rows, and the names of the targets."""
    rng = np.random.default_rng(n_rows)
    station, day = rng.integers(40, size=n_rows), rng.integers(n_rows // 10, size=n_rows)
    lon, lat = rng.uniform([[5], [45]], [[15], [55]], (2, 40))[:, station]
    date = pd.Timestamp("2015") + pd.to_timedelta(day, "D")
    front = np.sin(lon / 2 + lat / 3 + rng.uniform(0, 2 * np.pi, n_rows)[day])
    level = np.cos(lat / 2) * np.sin(day / 20) + lon / 10
    where, labels = pd.DataFrame({"lon": lon, "lat": lat, "date": date}), {"site": [f"s{k}" for k in station]}
    when = pd.DataFrame({**labels, "date": date})
    noise = rng.normal(0, 0.2, (3, n_rows))
    yield "A map with a field", where.assign(y=level + front + noise[0]), ["y"]
    yield "Counts", when.assign(y=rng.poisson(np.exp(level))), ["y"]
    yield (
        "Three targets",
        when.assign(u=level + noise[0], v=noise[1] - level, w=level**2 + noise[2]),
        list("uvw"),
    )
    series = day / day.max() + np.sin(2 * np.pi * day / 7) + station / 40
    yield "A trend and a cycle", when.assign(y=series + noise[0]), ["y"]


def _command(path, targets):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        main(["fit", str(path), "--target", ",".join(targets), "-o", str(path.with_suffix(".bt"))])
    path.with_suffix(".bt").unlink()


@table
def table_interfaces():
    """Tables through each interface.

    Made-up readings at 40 stations, with default settings. Processor seconds for a fit in Python, and the
    multiples of that for `bayestensor fit`, from a CSV file to a saved model, and for four Dask partitions.
    """
    import dask.dataframe as dd

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for n_rows in (300, 2000, 30_000):
            for name, rows, targets in _tables(n_rows):
                rows.to_csv(path, index=False)
                frames = rows, dd.from_pandas(rows, 4)
                python, dask = (
                    processor_time(partial(bt.FunctionalTucker().fit, X, targets))[0] for X in frames
                )
                command = processor_time(partial(_command, path, targets))[0]
                if n_rows > 300:  # The smallest only load the code.
                    yield {
                        "table": name,
                        "rows": f"{n_rows:,}",
                        "Python, s": round(python, 1),
                        "command line": round(command / python, 1),
                        "Dask": round(dask / python, 1),
                    }
