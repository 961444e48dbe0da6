"""`Train` arithmetic beside teneva's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayestensor import Train
from bayestensor.datasets.synthetic import random_train
from benchmarks.harness import Rows, table, timed

CASES = [(5, 10, 3), (30, 10, 5), (100, 2, 8), (10, 50, 20), (8, 10, 40)]


def _calls(a: Train, b: Train) -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    import teneva

    x, y, total = a.cores, b.cores, a + b + a
    cells = np.random.default_rng(0).integers(a.shape, size=(10_000, a.ndim))
    return {
        "a + b": (lambda: a + b, lambda: teneva.add(x, y)),
        "a − b": (lambda: a - b, lambda: teneva.sub(x, y)),
        "2 * a": (lambda: 2 * a, lambda: teneva.mul(2, x)),
        "a * b": (lambda: a * b, lambda: teneva.mul(x, y)),
        "dot": (lambda: a.dot(b), lambda: teneva.mul_scalar(x, y)),
        "norm": (a.norm, lambda: teneva.norm(x)),
        "round": (partial(total.round, 1e-6), partial(teneva.truncate, total.cores, 1e-6)),
        "cells": (lambda: a[tuple(cells.T)], lambda: teneva.get_many(x, cells)),
    }


@table
def train_algebra() -> Rows:
    """Train arithmetic: teneva's time over ours.

    Random trains a and b; best of 20 calls, or of 2 from rank 20 up. `round` takes a + b + a to a tolerance
    of 1e-6, and `cells` reads 10,000 random cells. Above 1, `Train` is the faster.
    """
    for n_modes, size, rank in CASES:
        a, b = (random_train((size,) * n_modes, rank, seed) for seed in range(2))
        repeats = 20 if rank < 20 else 2
        yield {"Train": f"{n_modes} modes of {size}, rank {rank}"} | {
            name: round(timed(theirs, repeats)[0] / timed(ours, repeats)[0], 1)
            for name, (ours, theirs) in _calls(a, b).items()
        }
