"""The data with its outliers replaced and its slices scaled to one noise level, wherever it lives.

Scaling slices changes no rank, so that any engine for white noise fits the result exactly.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayestensor.dense.data import blocks
from bayestensor.dense.data.blocks import Where
from bayestensor.dense.data.products import Product, Projection
from bayestensor.dense.data.sources import Source, StoredSource
from bayestensor.dense.noise.model import along
from bayestensor.foundations.typing import Array

_MOST_CANCELLED = 1e4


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
        xp, (places, fills) = blocks.namespace(block), self.inside(where)
        if xp is np:
            # One product both copies the block and scales it.
            block = np.multiply(block, self.scales(where, block.ndim - 1), dtype=np.float64)
            for axis in self.levels.keys() - {block.ndim - 1}:
                block *= self.scales(where, axis)
            block[tuple(places.T)] = fills / self.stds(places + [part.start for part in where])
            return block
        block = blocks.floating(block)
        if len(places):
            target = np.full(block.shape, np.nan)
            target[tuple(places.T)] = fills
            block = xp.where(xp.isnan(filled := blocks.beside(target, block)), block, filled)
        for axis in self.levels:
            block = block * blocks.beside(self.scales(where, axis), block)
        return block

    def inside(self, where: Where) -> tuple[Array, Array]:
        """The outliers' places within a block, and their fills."""
        places = self.cells.reshape(-1, len(where)) - [part.start for part in where]
        inside = np.all((places >= 0) & (places < [part.stop - part.start for part in where]), axis=1)
        return places[inside], self.fills[inside]

    def scales(self, where: Where, axis: int) -> Array:
        """What a block's slices along `axis` are multiplied by. It broadcasts to the block."""
        return along(
            self.levels[axis][where[axis]] ** -0.5 if axis in self.levels else np.ones(1), axis, len(where)
        )

    def projected(self, projection: Projection, block: Array, where: Where) -> Array | None:
        """The whitened block's share, without a copy: the scales move to the cores and to the result.

        The outliers are then taken out of the sums. None if they are so large that too few digits are left.
        """
        cores = [
            core * self.levels[axis][:, None] ** -0.5 if axis in self.levels else core
            for core, axis in zip(projection.cores, projection.axes, strict=True)
        ]
        scaled, (places, fills) = replace(projection, cores=cores), self.inside(where)
        share = scaled.share(block, where)
        if len(places):
            changes = scaled.at(places + [part.start for part in where])
            changes *= (fills - block[tuple(places.T)])[:, None]
            np.add.at(share.T, tuple(places[:, axis] for axis in projection.kept[::-1]), changes)
            if not np.abs(changes).max() < _MOST_CANCELLED * np.abs(share).mean():
                return None
        for at, axis in enumerate(projection.kept, 1):
            if axis in self.levels:
                share *= along(self.scales(where, axis), at, share.ndim)
        return share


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

    def gather[Found](self, function: Callable[[Any, Where], Found]) -> list[Found]:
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
        if isinstance(self.product, Projection) and isinstance(block, np.ndarray):
            share = self.whitening.projected(self.product, block, where)
            if share is not None:
                return share
        return _on_whitened(self.product.share, self.whitening, block, where)


def _on_whitened[Found](
    function: Callable[[Any, Where], Found], whitening: Whitening, block: Any, where: Where
) -> Found:
    return function(whitening.block(block, where), where)
