"""A long mode, turned once into the few directions in which the data varies along it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.blocks import core_parts
from bayestensor.dense.data.chains import ArrayChain, TrainChain
from bayestensor.dense.data.sources import in_memory
from bayestensor.dense.linalg import LARGEST_CHEAP_GRAM, safe_to_square
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

_LEAST_SHORTENING = 4
_LEAST_NUMBERS = 2**13
# The basis comes from a Gram matrix, and is orthonormal to rounding over the ratio of its eigenvalues.
_LEAST_RATIO = 1e-7


class Shortened(NamedTuple):
    """A core of shape (a, n, b) has at most a·b directions along its mode, so that this loses nothing."""

    chain: TrainChain
    bases: dict[int, tuple[Array, Array]]
    """For each long mode, its core, and the weights that turn its a·b fibres into orthonormal directions."""

    @classmethod
    def of(cls, copy: TrainChain) -> Shortened:
        cores, bases = list(copy.cores), {}
        for mode, core in enumerate(cores):
            left, size, right = core.shape
            if not is_long(size, left * right):
                continue
            squares, vectors = np.linalg.eigh(sum(rows.T @ rows for _, rows in _as_rows(core)))
            if squares[0] > _LEAST_RATIO * squares[-1]:
                cores[mode] = (vectors * np.sqrt(squares)).reshape(left, right, -1).transpose(0, 2, 1)
                bases[mode] = core, vectors / np.sqrt(squares)
        return cls(TrainChain(copy.observations, copy.order, cores, copy.lost) if bases else copy, bases)

    def lifted(self, cores: Cores) -> list[Array]:
        """A train on the shortened modes as a train on the data."""
        lifted = list(cores)
        for mode, (long, weights) in self.bases.items():
            left, size, right = cores[mode].shape
            turn = weights @ cores[mode].transpose(1, 0, 2).reshape(size, -1)
            lifted[mode] = np.empty((left, long.shape[1], right))
            for at, rows in _as_rows(long):
                lifted[mode][:, at] = (rows @ turn).reshape(-1, left, right).transpose(1, 0, 2)
        return lifted


def _as_rows(core: Array) -> Iterator[tuple[slice, Array]]:
    """Each slice as a row."""
    return ((at, part.transpose(1, 0, 2).reshape(part.shape[1], -1)) for at, part in core_parts(core))


def is_long(size: int, n_fibres: int) -> bool:
    return n_fibres <= LARGEST_CHEAP_GRAM and size >= max(
        _LEAST_SHORTENING * n_fibres, _LEAST_NUMBERS / n_fibres
    )


def around_longest_mode(chain: ArrayChain) -> TrainChain:
    """The whole array as the core of its longest mode, between cores that are identities."""
    shape, longest = chain.shape, int(np.argmax(chain.shape))
    array, unit = safe_to_square(in_memory(chain.source).array, chain.observations.unit)
    cores = []
    for mode, size in enumerate(shape):
        before, after = math.prod(shape[:mode]), math.prod(shape[mode + 1 :])
        if mode < longest:
            cores.append(np.eye(before * size).reshape(before, size, -1))
        elif mode > longest:
            cores.append(np.eye(size * after).reshape(-1, size, after))
        else:
            cores.append(array.transpose(chain.order).reshape(before, size, after))
    cores[longest - 1] /= unit
    return TrainChain(chain.observations, chain.order, cores, chain.lost)
