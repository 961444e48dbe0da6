"""The data with its outliers replaced and its slices scaled to one noise level, wherever it lives.

Scaling slices changes no rank, so that any engine for white noise fits the result exactly.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayestensor.dense.data import blocks
from bayestensor.dense.data.blocks import Where
from bayestensor.dense.data.products import Product
from bayestensor.dense.data.sources import Found, Source, StoredSource
from bayestensor.dense.noise.model import along
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class Whitening:
    levels: Mapping[int, Array] = field(default_factory=dict)
    """The variances of the slices of some axes. Each vector has a geometric mean of one."""
    cells: Array = field(default_factory=lambda: np.zeros((0, 0), np.intp))
    """`(n, M)` outliers."""
    fills: Array = field(default_factory=lambda: np.zeros(0))
    """What stands in for them, in the data's units."""

    def stds(self, cells: Array) -> Array:
        """What the cells `(n, M)` are divided by."""
        variances = (vector[cells[:, axis]] for axis, vector in self.levels.items())
        return np.sqrt(functools.reduce(np.multiply, variances, np.ones(len(cells))))

    def source(self, source: Source) -> Source:
        """A small array in main memory is copied. Any other is whitened a block at a time, in every pass."""
        if not self.levels and not len(self.cells):
            return source
        if type(source) is not Source:
            return _WhitenedSource(source, self)
        if source.size > blocks.BLOCK_CELLS:
            return _WhitenedSource(StoredSource(source.array), self)
        return Source(self.block(source.array, tuple(slice(0, size) for size in source.shape)))

    def block(self, block: Any, where: Where) -> Any:
        xp = blocks.namespace(block)
        block = np.array(block, dtype=np.float64) if xp is np else blocks.floating(block)
        if len(self.cells):
            places = self.cells - [part.start for part in where]
            inside = np.all((places >= 0) & (places < tuple(block.shape)), axis=1)
            target = block if xp is np else np.full(block.shape, np.nan)
            target[tuple(places[inside].T)] = self.fills[inside]
            if xp is not np:
                block = xp.where(xp.isnan(fills := blocks.beside(target, block)), block, fills)
        for axis, vector in self.levels.items():
            scales = blocks.beside(along(vector[where[axis]] ** -0.5, axis, block.ndim), block)
            block = np.multiply(block, scales, out=block) if xp is np else block * scales
        return block


class _WhitenedSource(Source):
    def __init__(self, inner: Source, whitening: Whitening) -> None:
        super().__init__(inner.array)
        self._inner, self._whitening = inner, whitening

    @property
    def epsilon(self) -> float:
        return self._inner.epsilon

    @property
    def stored_epsilon(self) -> float:
        return self._inner.stored_epsilon

    def in_use(self) -> AbstractContextManager[None]:
        return self._inner.in_use()

    def gather(self, function: Callable[[Any, Where], Found]) -> list[Found]:
        return self._inner.gather(functools.partial(_on_whitened, function, self._whitening))

    def _totals(self, products: Sequence[Product]) -> list[Array]:
        return self._inner._totals([_Whitened(product, self._whitening) for product in products])


class _Whitened(Product):
    def __init__(self, product: Product, whitening: Whitening) -> None:
        self.product, self.whitening, self.combine = product, whitening, product.combine

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        return self.product.shape(data_shape)

    def place(self, where: Where) -> tuple[Any, ...]:
        return self.product.place(where)

    def share(self, block: Any, where: Where) -> Array:
        return _on_whitened(self.product.share, self.whitening, block, where)


def _on_whitened(
    function: Callable[[Any, Where], Found], whitening: Whitening, block: Any, where: Where
) -> Found:
    return function(whitening.block(block, where), where)
