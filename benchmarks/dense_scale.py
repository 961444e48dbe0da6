"""`BayesianTensorTrain` on Dask: its overhead, a second worker, and an array larger than memory."""

import functools
import os
import time
from typing import Any

import numpy as np

import bayestensor as bt
from bayestensor.datasets.synthetic import random_train
from benchmarks.harness import Rows, table, timed, with_peak_memory

_WORKERS = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


@table
def tensor_train_dask() -> Rows:
    """Tensor train: Dask on local threads beside main memory.

    100⁴ at rank 10, held in memory, in chunks of about 100 MB. The difference is between the two default
    fits, relative to their norm.
    """
    import dask.array as da

    array = _lazy_array((100,) * 4, (12, 100, 100, 100), 10).compute()
    direct = {ranks: _timed_fit(array, ranks) for ranks in (10, "auto")}
    for chunks in [(12, 100, 100, 100), (50, 50, 50, 100), (60, 60, 60, 60)]:
        chunked = {ranks: _timed_fit(da.from_array(array, chunks=chunks), ranks) for ranks in direct}
        expected = direct["auto"][1].train_
        yield {
            "Chunks": "×".join(map(str, chunks)),
            "Given ranks, time over memory's": chunked[10][0] / direct[10][0],
            "Default, time over memory's": chunked["auto"][0] / direct["auto"][0],
            "Difference": (chunked["auto"][1].train_ - expected).norm() / expected.norm(),
        }


@table
def tensor_train_workers() -> Rows:
    """Tensor train: one and two workers.

    A local cluster of single-thread workers holds an array of rank 10 in chunks of 96 MB. The cost model
    is that of the page on scaling; its constants are a Zen 5's.
    """
    from distributed import Client, LocalCluster, wait

    alone: dict[tuple[int, Any], float] = {}
    for n_workers in (1, 2):
        with LocalCluster(n_workers=n_workers, **_WORKERS) as cluster, Client(cluster):
            for length in (96, 480):
                array = _lazy_array((length, 100, 100, 100), (12, 100, 100, 100), 10).persist()
                wait(array)
                for name, ranks in [("given ranks", 10), ("default", "auto")]:
                    seconds, _ = _timed_fit(array, ranks)
                    yield {
                        "Workers": n_workers,
                        "GB": array.nbytes / 1e9,
                        "Fit": name,
                        "Seconds": seconds,
                        "Cost model": _modelled_seconds(array, n_workers, search=ranks == "auto"),
                        "Speed-up": alone.setdefault((length, ranks), seconds) / seconds,
                    }


@table
def dask_allocator() -> Rows:
    """Dask's `MALLOC_TRIM_THRESHOLD_`: what it costs a worker.

    One worker's processor seconds, as Dask starts it and with that variable left out. The arrays have 2.7×10⁷
    cells, and the table 400,000 rows.
    """
    import dask
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    from distributed import Client, LocalCluster, wait

    X, y, _ = bt.datasets.tucker_table(400_000, random_state=0)
    frame = pd.DataFrame(X.round(3), columns=["a", "b", "c"]).assign(y=y)
    rng = np.random.default_rng(0)
    mixture = np.einsum("ir,jr,kr", *rng.gamma(1.0, size=(3, 300, 4))) + rng.normal(size=(300,) * 3)
    rows: dict[str, dict[str, Any]] = {}
    for column, threshold in (("As Dask sets it", 65536), ("Left out", None)):
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        with (
            dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": threshold}),
            LocalCluster(n_workers=1, **_WORKERS) as cluster,
            Client(cluster) as client,
        ):
            array = _lazy_array((300,) * 3, (150, 300, 300), 4).persist()
            wait(components := da.from_array(mixture, chunks=array.chunks).persist())
            wait([array, readings := dd.from_pandas(frame, npartitions=2).persist()])
            fits = {
                "Train, given ranks": functools.partial(bt.BayesianTensorTrain(4).fit, array),
                "Train, default": functools.partial(bt.BayesianTensorTrain().fit, array),
                "CP, rank 4": functools.partial(bt.BayesianCP(4).fit, components),
                "Tucker, rank 3": functools.partial(bt.FunctionalTucker(3, field=False).fit, readings, "y"),
            }
            for name, fit in fits.items():
                seconds, _ = timed(fit, 2, lambda: sum(client.run(time.process_time).values()))
                rows.setdefault(name, {"Fit": name})[column] = seconds
    yield from rows.values()


@table
def tensor_train_32_gb() -> Rows:
    """Tensor train: an array of 32 GB.

    Rank 5 at 10 dB, generated anew on each pass, in chunks of about 100 MB on local threads, with default
    settings. Memory is the peak of the whole process.
    """
    for shape, chunks in [((1600,) * 3, (5, 1600, 1600)), ((252,) * 4, (63,) * 4)]:
        gigabytes, row = with_peak_memory(_fit_generated, shape, chunks)
        yield {"Shape": "×".join(map(str, shape)), **row, "Memory (GB)": gigabytes}


def _fit_generated(shape: tuple[int, ...], chunks: tuple[int, ...]) -> dict[str, Any]:
    cells_read = []

    def counted(block: np.ndarray) -> np.ndarray:
        cells_read.append(block.size)
        return block

    array = _lazy_array(shape, chunks, 5)
    start = time.perf_counter()
    model = bt.BayesianTensorTrain().fit(array.map_blocks(counted, meta=array._meta))
    return {
        "Order": model.order_,
        "Ranks": model.ranks_,
        "Passes": sum(cells_read) / array.size,
        "Seconds": time.perf_counter() - start,
    }


def _modelled_seconds(array: Any, n_workers: int, *, search: bool) -> float:
    """The cost model of docs/scale.md."""
    passes, rate, serial = (7, 7e9, 0.15) if search else (5, 15e9, 0.0)
    return passes * (array.nbytes / (n_workers * rate) + array.npartitions * 1.5e-3 + 0.05) + serial


def _timed_fit(array: Any, ranks: Any) -> tuple[float, bt.BayesianTensorTrain]:
    return timed(lambda: bt.BayesianTensorTrain(ranks).fit(array), 2)


def _lazy_array(shape: tuple[int, ...], chunks: tuple[int, ...], rank: int) -> Any:
    import dask.array as da

    truth = random_train(shape, rank, 0)
    # Whole numbers from −127 to 127 are white noise that is quick to draw.
    truth *= np.arange(-127, 128).std() * (10 * truth.size) ** 0.5 / truth.norm()
    chunking = da.core.normalize_chunks(chunks, shape)
    return da.map_blocks(
        functools.partial(_block, truth), chunks=chunking, meta=np.empty((0,) * len(shape)), dtype=float
    )


def _block(truth: bt.Train, block_info: dict[Any, Any]) -> np.ndarray:
    place = block_info[None]
    block = truth[tuple(slice(*ends) for ends in place["array-location"])].to_array()
    block += np.random.default_rng(place["chunk-location"]).integers(-127, 128, block.shape, dtype=np.int8)
    return block
