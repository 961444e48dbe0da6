"""The time and memory of `BayesianTensorTrain` in main memory, beside TensorLy and teneva."""

import functools
import math
import statistics
import time
import tracemalloc
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import bayestensor as bt
from bayestensor import BayesianTensorTrain
from bayestensor.datasets.synthetic import PAPER_RANKS, PAPER_SHAPE, add_noise, random_train
from bayestensor.dense.train.shapes import feasible_ranks
from benchmarks.harness import Rows, table, timed

ARRAYS = {
    "Paper's array": (PAPER_SHAPE, PAPER_RANKS),
    "100⁴, rank 10": ((100,) * 4, 10),
    "400³, rank 20": ((400,) * 3, 20),
    "10⁸, rank 5": ((10,) * 8, 5),
    "2²⁶, rank 6": ((2,) * 26, 6),
}


@table
def tensor_train_speed() -> Rows:
    """Tensor train: speed beside the peers.

    Random trains at 10 dB. The peer is the quickest for that array, at the true ranks, of TensorLy's
    `tensor_train` with its default or its randomized SVD and `teneva.svd`: teneva where the first mode is no
    longer than 10, else the randomized SVD. The error is to the clean array, over the peer's; teneva's
    is far above TensorLy's. Memory is the most that a default fit allocates, over the input's size.
    """
    speedups = []
    for name, (shape, ranks) in ARRAYS.items():
        row = _beside_peers(shape, ranks)
        speedups.append(row["Speed-up"])
        yield {"Array": name, **row}
    yield {"Array": "Geometric mean", **dict.fromkeys(row), "Speed-up": statistics.geometric_mean(speedups)}


@table
def tensor_train_drawn() -> Rows:
    """Tensor train: shapes drawn at random.

    Ten trains at 10 dB, of 10⁶ to 10⁸ cells, 3 to 6 modes and ranks of 3 to 30, fitted at their true ranks.
    The peer is the quicker of TensorLy's randomized SVD and teneva's full one, and the error is over that
    peer's. Processor seconds on one thread, the best of three for all that takes under a second. Speed-ups
    are with the default noise model, and with `noise="uniform"`.
    """
    return _drawn(8)


@table
def tensor_train_drawn_small() -> Rows:
    """Tensor train: smaller shapes drawn at random.

    The same for 10⁶ to 10⁷ cells, where a fit's fixed costs weigh more.
    """
    return _drawn(7)


def _drawn(most_digits: int) -> Rows:
    rng, speedups = np.random.default_rng(2), []
    for _ in range(10):
        shares = rng.dirichlet(np.full(rng.integers(3, 7), 6.0))
        shape = tuple(max(2, round(size)) for size in 10 ** (rng.uniform(6, most_digits) * shares))
        truth = random_train(shape, feasible_ranks(shape, rng.integers(3, 31, len(shape) - 1).tolist()), rng)
        noisy, _ = add_noise(truth, 10, rng)
        name, cores, speed = _beside_quickest(noisy, truth.ranks)
        speedups.append((speed["Speed-up"], speed["With uniform noise"]))
        row = {
            "Shape": "×".join(map(str, shape)),
            "Ranks": ", ".join(map(str, truth.ranks)),
            "Peer": name,
            **speed,
            "Error": (_fitting(noisy, truth.ranks)().train_ - truth).norm()
            / (bt.Train(cores) - truth).norm(),
        }
        yield row
    means = map(statistics.geometric_mean, zip(*speedups, strict=True))
    yield (
        dict.fromkeys(row)
        | {"Shape": "Geometric mean"}
        | dict(zip(("Speed-up", "With uniform noise"), means, strict=True))
    )


@table
def tensor_train_growth() -> Rows:
    """Tensor train: ten times the cells along one mode.

    Processor seconds on one thread, at the true rank of 6 and 10 dB, for 10⁶ cells and ten times as many.
    """
    for shape, axis in [
        ((8, 16_000, 8), 1),
        ((16_000, 8, 8), 0),
        ((8, 8, 16_000), 2),
        *(((100,) * 3, axis) for axis in range(3)),
    ]:
        longer = tuple(size * (10 if at == axis else 1) for at, size in enumerate(shape))
        arrays = (add_noise(random_train(sizes, 6, 0), 10, 1)[0] for sizes in (shape, longer))
        before, after = (_on_one_thread(_fitting(array, 6))[0] for array in arrays)
        yield {
            "Longer shape": "×".join(map(str, longer)),
            "Before": before,
            "After": after,
            "Ratio": after / before,
        }


@table
def tensor_train_tiny() -> Rows:
    """Tensor train: a tiny array.

    12×11×10×9 at rank 3 and 10 dB, beside TensorLy's `tensor_train` at that rank. Best of 50 runs.
    """
    truth = random_train((12, 11, 10, 9), 3, 0)
    noisy, _ = add_noise(truth, 10, 1)
    peer, _ = timed(_peers(noisy, truth.ranks)["TensorLy"], 50)
    for name, ranks in [("Given ranks", 3), ("Default", "auto")]:
        seconds, _ = timed(_fitting(noisy, ranks), 50)
        yield {"Fit": name, "Milliseconds": seconds * 1e3, "Over TensorLy": seconds / peer}


@table
def tensor_train_shapes() -> Rows:
    """Tensor train: other shapes.

    Processor seconds on one thread for a default fit. The speed-ups are at the ranks and order that it found,
    measured as for the drawn shapes. The trains are at 10 dB; the last two kinds are not low-rank.
    """
    rng = np.random.default_rng(0)

    def noisy(shape: Sequence[int], rank: int | Sequence[int]) -> np.ndarray:
        return add_noise(random_train(shape, rank, rng), 10, rng)[0]

    def without_a_gap(size: int) -> np.ndarray:
        walk = rng.standard_normal((size,) * 3)
        return walk.cumsum(axis=0).cumsum(axis=1).cumsum(axis=2)

    kinds: dict[str, list[Callable[[], np.ndarray]]] = {
        "Matrix, rank 20": [lambda n=n: noisy((n, n), 20) for n in (1000, 3200)],
        "Two long modes, rank 5": [lambda n=n: noisy((n, n, 5), 5) for n in (450, 1400)],
        "One long mode, rank 6": [lambda n=n: noisy((8, n, 8), 6) for n in (16_000, 160_000)],
        "Modes of size 3, rank 5": [lambda n=n: noisy((3,) * n, 5) for n in (13, 15)],
        "Rank 50": [lambda n=n: noisy((n,) * 3, 50) for n in (100, 215)],
        "float32, rank 8": [lambda n=n: noisy((n,) * 4, 8).astype(np.float32) for n in (32, 56)],
        "300×200×250, ranks 12 and 15": [lambda: noisy((300, 200, 250), (12, 15))],
        "White noise": [lambda n=n: rng.standard_normal((n,) * 3) for n in (100, 215)],
        "Brownian sheet": [lambda n=n: without_a_gap(n) for n in (100, 215)],
    }
    for name, makers in kinds.items():
        for make in makers:
            array = make()
            with warnings.catch_warnings(action="ignore"):
                default, model = _on_one_thread(_fitting(array))
            ordered = np.ascontiguousarray(array.transpose(model.order_))
            yield {
                "Array": name,
                "Cells": f"{array.size:.1e}",
                "Highest rank": max(model.ranks_),
                "Default (s)": default,
                **_beside_quickest(ordered, model.ranks_)[2],
            }


@table
def tensor_train_queries() -> Rows:
    """Tensor train: using a fitted model.

    Seconds for four modes at rank 10, beside the mean alone from TensorLy (`tt_to_tensor`) or teneva
    (`get_many`).
    """
    import teneva
    import tensorly

    for size, n_cells in [(32, 10**5), (56, 10**6)]:
        model = _fitting(add_noise(random_train((size,) * 4, 10, 0), 10, 1)[0], 10)()
        cells = np.random.default_rng(0).integers(size, size=(n_cells, 4))
        calls = [
            (
                f"reconstruct, {size}⁴",
                model.reconstruct,
                functools.partial(tensorly.tt_to_tensor, model.cores_),
            ),
            (
                f"predict, {n_cells:,} cells",
                functools.partial(model.predict, cells),
                functools.partial(teneva.get_many, model.cores_, cells),
            ),
        ]
        for name, ours, peer in calls:
            yield {
                "Call": name,
                "Mean": timed(ours, 3)[0],
                "With std": timed(functools.partial(ours, return_std=True), 3)[0],
                "Peer": timed(peer, 3)[0],
            }


def _beside_peers(shape: Sequence[int], ranks: Any) -> dict[str, Any]:
    truth = random_train(shape, ranks, 0)
    noisy, _ = add_noise(truth, 10, 1)
    repeats = 5 if math.prod(shape) < 10**7 else 1
    name = "teneva" if shape[0] <= 10 else "TensorLy, randomized"
    peer, cores = timed(_peers(noisy, truth.ranks)[name], repeats)
    given, model = timed(_fitting(noisy, truth.ranks), 2 * repeats + 1)
    automatic, _ = timed(_fitting(noisy, order="given"), repeats)
    default, _ = timed(_fitting(noisy), repeats)
    tracemalloc.start()
    _fitting(noisy)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "Peer": name,
        "Peer (s)": peer,
        "Given ranks (s)": given,
        "Speed-up": peer / given,
        "Error": (model.train_ - truth).norm() / (bt.Train(cores) - truth).norm(),
        "Automatic ranks (s)": automatic,
        "Default (s)": default,
        "Memory": peak / noisy.nbytes,
    }


def _beside_quickest(array: np.ndarray, ranks: Sequence[int]) -> tuple[str, Any, dict[str, float]]:
    """The quickest peer's name and cores, and the speed-ups. A full SVD is hopeless on a long first mode."""
    names = ["TensorLy, randomized", *["teneva"] * (len(array) <= 2 * ranks[0] + 10)]
    runs = {name: _on_one_thread(_peers(array, ranks)[name]) for name in names}
    name = min(runs, key=lambda name: runs[name][0])
    peer, cores = runs[name]
    auto, uniform = (_on_one_thread(_fitting(array, ranks, noise=noise))[0] for noise in ("auto", "uniform"))
    return name, cores, {"Peer (s)": peer, "Speed-up": peer / auto, "With uniform noise": peer / uniform}


def _on_one_thread(call: Callable[[], Any]) -> tuple[float, Any]:
    with threadpool_limits(1):
        seconds, result = timed(call, 1, time.process_time)
        return min(seconds, timed(call, 2, time.process_time)[0]) if seconds < 1 else seconds, result


def _fitting(array: Any, *ranks: Any, **options: Any) -> Callable[[], BayesianTensorTrain]:
    return lambda: BayesianTensorTrain(*ranks, **options).fit(array)


def _peers(array: np.ndarray, ranks: Sequence[int]) -> dict[str, Callable[[], list[np.ndarray]]]:
    import teneva
    from tensorly.decomposition import tensor_train

    return {
        "TensorLy": lambda: tensor_train(array, [1, *ranks, 1]).factors,
        "TensorLy, randomized": lambda: tensor_train(array, [1, *ranks, 1], svd="randomized_svd").factors,
        "teneva": lambda: teneva.svd(array, r=max(ranks)),
    }
