"""A train along another chain order, by swapping neighbouring cores."""

from collections.abc import Sequence

import numpy as np

from bayestensor.dense.data.observations import MOST_LITERAL_CELLS
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

_ROUNDING = 1e-15
_LARGEST_PAIR = 2**21


def reordered(train: Train, order: Sequence[int]) -> list[Array]:
    """The cores of the same array along `order`. The ranks may grow greatly."""
    cores, places = train.cores, [order.index(axis) for axis in train.order]
    if places[0] > places[-1]:
        cores, places = algebra.mirror(cores), places[::-1]
    while places != sorted(places):
        cores = algebra.truncate(cores, _ROUNDING)
        for bond in range(len(cores) - 1):
            if places[bond] > places[bond + 1]:
                pair = cores[bond][:, :, 0].size * cores[bond + 1][0].size
                if pair > _LARGEST_PAIR and train.size > MOST_LITERAL_CELLS:
                    raise ValueError(
                        f"This Train is chained in the order {train.order}, and its ranks grow too large to "
                        f"hold in the order {tuple(order)}. Fit it with order={train.order}."
                    )
                cores[bond : bond + 2] = _swapped(*cores[bond : bond + 2])
                places[bond : bond + 2] = places[bond + 1], places[bond]
    return cores


def _swapped(first: Array, second: Array) -> tuple[Array, Array]:
    pair = np.tensordot(first, second, 1).transpose(0, 2, 1, 3)
    frame, triangle = np.linalg.qr(pair.reshape(pair.shape[0] * pair.shape[1], -1))
    return frame.reshape(*pair.shape[:2], -1), triangle.reshape(-1, *pair.shape[2:])
