"""The functional models on large and oddly shaped tables."""

import tempfile
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayestensor as bt
from bayestensor.entry.inference import ascent
from bayestensor.estimators.tables.functional import suited_model
from benchmarks.functional_accuracy import checked
from benchmarks.harness import processor_time, table, timed, with_peak_memory
from benchmarks.readings import BoostedTrees, readings, rms


def timed_sweeps(model, *data):
    """The seconds of a whole fit, and the median of its final sweeps, which see every row and site."""
    seconds, sweep = [], ascent.sweep
    ascent.sweep = lambda fit: seconds.append(timed(lambda: sweep(fit))[0])
    try:
        total, _ = timed(lambda: model.fit(*data))
    finally:
        ascent.sweep = sweep
    return total, float(np.median(seconds[-model.n_iter_ :]))


def _distinct(n_rows, nu, n_threads):
    X, y, _ = bt.datasets.tucker_table(n_rows, (5, 5, 5), snr_db=15, n_levels=None, random_state=0)
    bt.FunctionalTucker(2).fit(X[:500], y[:500])
    with threadpool_limits(n_threads):
        return timed_sweeps(bt.FunctionalTucker(5, kernels=bt.kernels.Matern(nu)), X, y)


@table
def functional_distinct():
    """Tables in which every coordinate is distinct.

    Three columns at rank 5, each fit in a new process. Memory is that of the whole process, data included.
    """
    for n_rows, nu, n_threads in [(10**5, 0.5, 2), (10**6, 0.5, 2)]:
        memory, (total, sweep) = with_peak_memory(_distinct, n_rows, nu, n_threads)
        yield {
            "rows": f"{n_rows:,}",
            "Matérn ν": nu,
            "threads": n_threads,
            "fit, s": total,
            "sweep, s": sweep,
            "memory, GB": memory,
        }


@table
def functional_hourly():
    """The hourly Beijing readings.

    PM2.5 by station and time, the 412,029 rows that have it, a random fifth held out; then a prediction for a
    million random hours and stations, with standard deviations from `FunctionalTucker`.
    """
    X, y, X_test, y_test = readings("hourly").folds()[0]
    rng = np.random.default_rng(0)
    query = pd.DataFrame({name: X[name].to_numpy()[rng.integers(len(X), size=10**6)] for name in X})
    for model, options in [(bt.FunctionalTucker(), {"return_std": True}), (BoostedTrees(), {})]:
        model.fit(X[:1000], y[:1000])  # Loads the library.
        yield {
            "model": "LightGBM" if isinstance(model, BoostedTrees) else "FunctionalTucker",
            "fit, s": timed(lambda model=model: model.fit(X, y))[0],
            "RMSE, µg/m³": rms(model.predict(X_test) - y_test),
            "predict 10⁶ rows, s": timed(
                lambda model=model, options=options: model.predict(query, **options)
            )[0],
        }


def _write_parquet(folder, n_rows):
    for number, start in enumerate(range(0, n_rows, 10**6)):
        rng = np.random.default_rng(number)
        part = pd.DataFrame(
            rng.integers(10**4, size=(min(10**6, n_rows - start), 3)) / 1e4, columns=list("abc")
        )
        signal = np.sin(6 * part.a) * np.cos(4 * part.b) + part.c * part.a**2 + np.sin(9 * part.c) * part.b
        part.assign(y=signal + 0.1 * rng.normal(size=len(part))).to_parquet(
            Path(folder) / f"{number:02}.parquet"
        )


def _fit_parquet(folder, how):
    model = bt.FunctionalTucker(3)
    if how == "in memory":
        return timed_sweeps(model, pd.read_parquet(folder), "y")
    if how == "Dask threads":
        return timed_sweeps(model, folder, "y")
    from distributed import Client

    with Client(n_workers=int(how[0]), threads_per_worker=1, dashboard_address=None):
        bt.FunctionalTucker(1, tol=1.0).fit(next(Path(folder).iterdir()), "y")
        return timed_sweeps(model, folder, "y")


@table
def functional_parquet():
    """Folders of Parquet files.

    Three columns of 10⁴ distinct values at rank 3, in files of 10⁶ rows, each fit in a new process. Workers
    have one thread each, and their memory is not counted.
    """
    ways = {2 * 10**6: ["Dask threads"], 2 * 10**7: ["in memory", "Dask threads", "1 worker", "2 workers"]}
    for n_rows in ways:
        with tempfile.TemporaryDirectory() as folder:
            _write_parquet(folder, n_rows)
            for how in ways[n_rows]:
                memory, (total, sweep) = with_peak_memory(_fit_parquet, folder, how)
                yield {
                    "rows": f"{n_rows:,}",
                    "run": how,
                    "fit, s": total,
                    "sweep, s": sweep,
                    "memory, GB": None if "worker" in how else memory,
                }


def _odd_table(n_rows, n_columns, n_labels):
    rng = np.random.default_rng(0)
    x = rng.random((2 * n_rows, n_columns))
    clean = np.sin(3 * x).sum(axis=1) + np.cos(4 * x[:, 0]) * x[:, -1]
    X = pd.DataFrame(x).add_prefix("x")
    if n_labels:
        label = rng.integers(n_labels, size=len(x))
        X["label"], clean = label.astype(str), clean + rng.normal(size=n_labels)[label] * x[:, 0]
    y = clean + 0.1 * rng.normal(size=len(x))
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


@table
def functional_shapes():
    """Tables of other shapes, with default settings.

    A sum of sines of uniform columns plus one interaction, with noise 0.1; labels scale the first column.
    """
    warnings.simplefilter("ignore")
    cases = [
        (bt.FunctionalTucker, 100, 2, 0),
        (bt.FunctionalTucker, 20_000, 1, 0),
        (bt.FunctionalTucker, 20_000, 3, 0),
        (bt.FunctionalTucker, 200_000, 3, 0),
        (bt.FunctionalTucker, 20_000, 2, 2000),
        (bt.FunctionalTucker, 20_000, 6, 0),
        (bt.FunctionalCP, 20_000, 12, 0),
        (bt.FunctionalTensorTrain, 20_000, 12, 0),
    ]
    for kind, *shape in cases:
        X, y, X_test, y_test = _odd_table(*shape)
        row = {
            "model": kind.__name__,
            "rows": f"{shape[0]:,}",
            "columns": shape[1],
            "labels": shape[2] or None,
        }
        for name, model in [("", kind()), ("LightGBM ", BoostedTrees())]:
            start = time.perf_counter()
            model.fit(X, y)
            fitted = time.perf_counter()
            error = rms(model.predict(X_test) - y_test)
            row |= {
                f"{name}fit, s": fitted - start,
                f"{name}predict, s": time.perf_counter() - fitted,
                f"{name}RMSE": error,
            }
        yield row


def _friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def _sum_of_waves(x):
    return 5 * np.sin(3 * x + np.arange(x.shape[1])).sum(axis=1) + 10 * x[:, 0] * x[:, 1]


def _chain_of_pairs(x):
    return 5 * np.sin(3 * (x[:, 1:] + x[:, :-1])).sum(axis=1)


def _wide_table(signal, n_columns, seed):
    """Training rows and readings; test rows, their signal and readings."""
    rng = np.random.default_rng(seed)
    x = rng.random((4000, n_columns))
    X, y = x[:, rng.permutation(n_columns)], rng.normal(clean := signal(x))
    return X[:2000], y[:2000], X[2000:], clean[2000:], y[2000:]


@table
def functional_wide():
    """Wide tables beside LightGBM.

    2,000 rows of uniform columns in random order, with noise 1. Friedman's function uses five of them; the
    others use all. The form is the command line's choice, whose time is included. Errors are to the signal.
    """
    bt.FunctionalTucker().fit(*_wide_table(_friedman, 6, 0)[:2])
    cases = {"Friedman's": (_friedman, (12, 20, 50)), "A sum": (_sum_of_waves, (12, 30))}
    for name, (signal, widths) in (cases | {"Pairs in a chain": (_chain_of_pairs, (12,))}).items():
        for n_columns in widths:
            X, y, X_test, clean, _ = _wide_table(signal, n_columns, 100 + n_columns)
            seconds, model = timed(lambda X=X, y=y: suited_model(X, y)().fit(X, y))
            peer_seconds, peer = timed(lambda X=X, y=y: BoostedTrees().fit(X, y))
            error = rms(model.predict(X_test) - clean)
            yield {
                "signal": name,
                "columns": n_columns,
                "form": type(model).__name__.removeprefix("Functional"),
                "RMSE": round(error, 3),
                "over LightGBM's": round(error / rms(peer.predict(X_test) - clean), 2),
                "fit, s": round(seconds, 1),
                "over its time": round(seconds / peer_seconds, 2),
            }


@table
def functional_idle_columns():
    """Friedman's function among idle columns, in each form.

    The same tables, over three seeds. Coverage is that of the 90% interval.
    """
    for kind, n_columns in product(
        (bt.FunctionalTucker, bt.FunctionalCP, bt.FunctionalTensorTrain), (10, 11, 20, 50)
    ):
        runs = []
        for seed in range(200, 203):
            X, y, X_test, clean, y_test = _wide_table(_friedman, n_columns, seed)
            seconds, model = processor_time(partial(kind().fit, X, y))
            rows = checked(model, X_test, y_test)
            runs.append(
                (
                    n_columns - len(model.idle_columns_),
                    rms(y_test - rows.error - clean),
                    rows.held.mean(),
                    seconds,
                )
            )
        kept, errors, held, seconds = np.transpose(runs)
        yield {
            "model": kind.__name__,
            "columns": n_columns,
            "most kept": int(kept.max()),
            "worst RMSE": round(errors.max(), 3),
            "coverage, %": round(100 * held.mean(), 1),
            "longest fit, CPU s": round(seconds.max(), 1),
        }
