"""Dask arrays as a source, and as results. Workers are sent parameters and return sums."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks

from bayestensor.dense.blocks import BLOCK_CELLS, Where, slabs
from bayestensor.dense.products import Product
from bayestensor.dense.sources import Source
from bayestensor.foundations.threads import borrowed_threads
from bayestensor.foundations.typing import Array

_FAN_IN = 4
# Below this many cells a task costs more to schedule than to do.
_LEAST_BLOCK_CELLS = 2**18
_LOCAL_SHARE_NUMBERS = 2**26


class DaskSource(Source):
    lazy = True

    def __init__(self, array: da.Array) -> None:
        super().__init__(array)
        if np.prod(array.chunksize) < _LEAST_BLOCK_CELLS:
            merged = next(slabs(self.shape, 4 * _LEAST_BLOCK_CELLS, [int(size) for size in array.chunksize]))
            array = array.rechunk([part.stop for part in merged])
        self._blocks = list(zip(slices_from_chunks(array.chunks), array.to_delayed().ravel(), strict=True))

    def in_use(self) -> AbstractContextManager[None]:
        """Dask takes the cores, and BLAS's idle threads would spin on them between the passes."""
        return borrowed_threads()

    def _totals(self, products: Sequence[Product]) -> list[Array]:
        totals = [np.zeros(product.shape(self.shape)) for product in products]
        sent = dask.delayed(_Job(products), traverse=False)
        for wave in self._waves(products, totals):
            groups: dict[str, tuple[Where, list[Any]]] = {}
            for where, block in wave:
                key = repr([product.place(where) for product in products])
                groups.setdefault(key, (where, []))[1].append(dask.delayed(_shares)(sent, block, where))
            sums = dask.compute(*(_tree(sent, parts) for _, parts in groups.values()), optimize_graph=False)
            for (where, _), shares in zip(groups.values(), sums, strict=True):
                for product, total, share in zip(products, totals, shares, strict=True):
                    target = total[product.place(where)]
                    product.combine(target, share, out=target)
        return totals

    def _waves(self, products: Sequence[Product], totals: list[Array]) -> Iterator[list[tuple[Where, Any]]]:
        """All the blocks at once, unless their shares are large and would all wait in this one process."""
        first = self._blocks[0][0]
        numbers = sum(
            total[product.place(first)].size for product, total in zip(products, totals, strict=True)
        )
        on_cluster = getattr(dask.base.get_scheduler(), "__self__", None) is not None
        step = len(self._blocks) if on_cluster else max(2, _LOCAL_SHARE_NUMBERS // numbers)
        return (self._blocks[start : start + step] for start in range(0, len(self._blocks), step))


class _Job:
    """Keeps Dask from taking the products apart in search of tasks."""

    def __init__(self, products: Sequence[Product]) -> None:
        self.products = products


def _shares(job: _Job, block: Array, where: Where) -> list[Array]:
    with np.errstate(invalid="ignore", over="ignore"):
        return [product.share(np.asarray(block), where) for product in job.products]


def _joined(job: _Job, first: list[Array], *others: list[Array]) -> list[Array]:
    for other in others:
        first = [product.combine(*pair) for product, *pair in zip(job.products, first, other, strict=True)]
    return first


def _tree(job: Any, shares: list[Any]) -> Any:
    while len(shares) > 1:
        shares = [
            dask.delayed(_joined)(job, *shares[at : at + _FAN_IN]) for at in range(0, len(shares), _FAN_IN)
        ]
    return shares[0]


def lazy_array(block_at: Callable[[Where], Array], shape: tuple[int, ...]) -> da.Array:
    """A Dask array in slabs, each worked out by `block_at` when it is needed."""

    def block(block_info: dict[Any, Any]) -> Array:
        return block_at(tuple(slice(*ends) for ends in block_info[None]["array-location"]))

    steps = tuple(part.stop for part in next(slabs(shape, BLOCK_CELLS // 2)))
    chunks = da.core.normalize_chunks(steps, shape)
    return da.map_blocks(block, chunks=chunks, dtype=np.float64, meta=np.empty((0,) * len(shape)))
