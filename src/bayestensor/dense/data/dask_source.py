"""Dask arrays as a source, and as results. Workers are sent parameters and return sums."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks

from bayestensor.dense.data.blocks import BLOCK_CELLS, Where, loaded, slabs
from bayestensor.dense.data.products import Product
from bayestensor.dense.data.sources import Source
from bayestensor.foundations.runtime.threads import borrowed_threads
from bayestensor.foundations.typing import Array

_FAN_IN = 10
# Below this many cells a task costs more to schedule than to do.
_LEAST_BLOCK_CELLS = 2**18
_LOCAL_SHARE_NUMBERS = 2**26


class DaskSource(Source):
    lazy = True

    def __init__(self, array: da.Array) -> None:
        super().__init__(array)
        # Filtering leaves chunks with no cells.
        array = array.rechunk(tuple(tuple(filter(None, sizes)) for sizes in array.chunks))
        if np.prod(array.chunksize) < _LEAST_BLOCK_CELLS:
            merged = next(slabs(self.shape, 4 * _LEAST_BLOCK_CELLS, [int(size) for size in array.chunksize]))
            array = array.rechunk([part.stop for part in merged])
        self._chunks = list(zip(slices_from_chunks(array.chunks), array.to_delayed().ravel(), strict=True))

    def in_use(self) -> AbstractContextManager[None]:
        """Dask takes the cores, and BLAS's idle threads would spin on them between the passes."""
        return borrowed_threads()

    def gather[Found](self, function: Callable[[Any, Where], Found]) -> list[Found]:
        self.passes += 1
        tasks = [
            dask.delayed(functools.partial(_of_block, function, where), name="gather")(block)
            for where, block in self._chunks
        ]
        return list(dask.compute(*tasks, optimize_graph=False))

    def _totals(self, products: Sequence[Product]) -> list[Array]:
        totals = [np.zeros(product.shape(self.shape)) for product in products]
        step, first = len(self._chunks), self._chunks[0][0]
        if getattr(dask.base.get_scheduler(), "__self__", None) is None:
            # With no client every share waits in this one process, so that large ones go a few at a time.
            shares = (total[product.place(first)] for product, total in zip(products, totals, strict=True))
            step = max(2, _LOCAL_SHARE_NUMBERS // max(1, sum(share.size for share in shares)))
        for start in range(0, len(self._chunks), step):
            places, trees = zip(*_sums_by_place(products, self._chunks[start : start + step]), strict=True)
            for where, sums in zip(places, dask.compute(*trees, optimize_graph=False), strict=True):
                for product, total, share in zip(products, totals, sums, strict=True):
                    product.add_to(total, share, where)
        return totals


def _sums_by_place(
    products: Sequence[Product], blocks: list[tuple[Where, Any]]
) -> Iterator[tuple[Where, Any]]:
    """For each place in the results, a tree of tasks that joins the shares of the blocks that add to it."""
    groups: dict[str, tuple[Where, list[Any]]] = {}
    for where, block in blocks:
        # Parameters that travel with the task spare it the wait for another worker.
        share = dask.delayed(functools.partial(_shares, products, where), name="share")(block)
        groups.setdefault(repr([product.place(where) for product in products]), (where, []))[1].append(share)
    join = dask.delayed(functools.partial(_joined, [product.combine for product in products]), name="join")
    for where, level in groups.values():
        while len(level) > 1:
            level = [join(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        yield where, level[0]


def _of_block[Found](function: Callable[[Any, Where], Found], where: Where, block: Array) -> Found:
    return function(loaded(block), where)


def _shares(products: Sequence[Product], where: Where, block: Array) -> list[Array]:
    block = loaded(block)
    with np.errstate(invalid="ignore", over="ignore"):
        return [product.share(block, where) for product in products]


def _joined(combines: list[np.ufunc], first: list[Array], *others: list[Array]) -> list[Array]:
    totals = [np.array(share) for share in first]
    for other in others:
        for combine, total, share in zip(combines, totals, other, strict=True):
            combine(total, share, out=total)
    return totals


def lazy_array(block_at: Callable[[Where], Array], shape: tuple[int, ...]) -> da.Array:
    """A Dask array in slabs, each worked out by `block_at` when it is needed."""

    def block(block_info: dict[Any, Any]) -> Array:
        return block_at(tuple(slice(*ends) for ends in block_info[None]["array-location"]))

    steps = tuple(part.stop for part in next(slabs(shape, BLOCK_CELLS // 2)))
    chunks = da.core.normalize_chunks(steps, shape)
    return da.map_blocks(block, chunks=chunks, dtype=np.float64, meta=np.empty((0,) * len(shape)))
