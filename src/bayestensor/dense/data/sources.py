"""Where the data lives. A source hands its blocks to the products; nothing else differs between them."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from bayestensor.dense.data import blocks
from bayestensor.dense.data.blocks import Where
from bayestensor.dense.data.products import Compression, Least, Norm, Product
from bayestensor.foundations.typing import Array

EPSILON = float(np.finfo(np.float64).eps)
_CORNER_CELLS = 2**10


class MissingCells(ValueError):
    """The first pass over the data met a NaN."""


class Source:
    """An array in main memory, and the base of the other sources."""

    lazy = False
    """Whether the data, and so a result of its size, may be larger than memory."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = tuple(int(size) for size in array.shape)
        self.size = math.prod(self.shape)
        self.passes = 0
        self._norm: float | None = None
        self._least: float | None = None

    @property
    def epsilon(self) -> float:
        """The relative spacing of the numbers in which the products are worked out."""
        return EPSILON

    @property
    def stored_epsilon(self) -> float:
        """The relative spacing of the numbers in which the data is stored."""
        return float(np.finfo(self.array.dtype).eps) if self.array.dtype.kind == "f" else 0.0

    @property
    def norm(self) -> float:
        if self._norm is None:
            self.compute()
        assert self._norm is not None
        return self._norm

    @norm.setter
    def norm(self, value: float) -> None:
        self._norm = value

    def in_use(self) -> AbstractContextManager[None]:
        """To be held for the length of a fit."""
        return nullcontext()

    def compute(self, *products: Product) -> list[Array]:
        """The products, in one pass over the data. The first also finds the norm and checks the cells."""
        self.passes += 1
        if self._norm is not None:
            return self._totals(products)
        *totals, norm = self._totals([*products, *[Least()] * self.lazy, Norm()])
        self._least = float(totals.pop()) if self.lazy else self._least
        if np.isinf(norm):
            raise ValueError(
                "The array holds infinite values. Replace them with NaN to have them treated as missing."
            )
        if np.isnan(norm):
            raise MissingCells("The array has missing cells (NaN).")
        self._norm = float(norm)
        return totals

    def gather[Found](self, function: Callable[[Any, Where], Found]) -> list[Found]:
        """One pass, for results that have no fixed size: the function of each block and its place."""
        self.passes += 1
        return [function(block, where) for where, block in self._blocks()]

    def is_nonnegative(self) -> bool:
        """Data on disk showed it in its first pass. In memory, a corner mostly settles it without one."""
        if self._least is None and not self.lazy:
            corner = next(blocks.slabs(self.shape, _CORNER_CELLS))
            self._least = float(Least().share(self.array[corner], corner)) or None
        if self._least is None:
            self._least = float(self.compute(Least())[0])
        return self._least == 0

    def _blocks(self) -> Iterator[tuple[Where, Array]]:
        yield tuple(slice(0, size) for size in self.shape), self.array

    def _totals(self, products: Sequence[Product]) -> list[Array]:
        ((where, block),) = self._blocks()
        with np.errstate(invalid="ignore", over="ignore"):
            return [product.share(block, where) for product in products]


class DeviceSource(Source):
    """An array of any library that follows the array API standard. The products run on its device."""

    def __init__(self, array: Any) -> None:
        super().__init__(array.detach() if getattr(array, "requires_grad", False) else array)

    @property
    def epsilon(self) -> float:
        return float(blocks.namespace(self.array).finfo(blocks.device_dtype(self.array)).eps)

    @property
    def stored_epsilon(self) -> float:
        xp = blocks.namespace(self.array)
        return float(xp.finfo(self.array.dtype).eps) if xp.isdtype(self.array.dtype, "real floating") else 0.0


class StoredSource(Source):
    """An array that is read by slicing, such as Zarr's or HDF5's, in blocks of whole chunks."""

    lazy = True

    def _blocks(self) -> Iterator[tuple[Where, Array]]:
        for where in blocks.slabs(self.shape, blocks.BLOCK_CELLS, getattr(self.array, "chunks", None)):
            yield where, blocks.loaded(self.array[where])

    def _totals(self, products: Sequence[Product]) -> list[Array]:
        totals = [np.zeros(product.shape(self.shape)) for product in products]
        with np.errstate(invalid="ignore", over="ignore"):
            for where, block in self._blocks():
                for product, total in zip(products, totals, strict=True):
                    product.add_to(total, product.share(block, where), where)
        return totals


class MappedSource(StoredSource):
    """A `numpy.memmap`, whose pages are given back after each block so that they do not pile up."""

    def _blocks(self) -> Iterator[tuple[Where, Array]]:
        axes, array = blocks.memory_order(self.array), np.asarray(self.array)
        mapping = self.array
        while isinstance(mapping, np.ndarray):
            mapping = mapping.base
        for slab in blocks.slabs([self.shape[axis] for axis in axes], blocks.BLOCK_CELLS):
            where = tuple(slab[axes.index(axis)] for axis in range(len(axes)))
            yield where, array[where]
            # A copy-on-write map holds the caller's changes in those pages alone.
            if self.array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
                mapping.madvise(mmap.MADV_DONTNEED)


def in_memory(source: Source) -> Source:
    """The same data as C-ordered float64 in main memory, copied only if it is not that already."""
    array = source.array
    if type(source) is Source and array.dtype == np.float64 and array.flags.c_contiguous:
        return source
    copy = Source(source.compute(Compression({}))[0])
    copy.norm = source.norm
    return copy


def open_source(array: Any) -> Source:
    """The source for an array of real numbers, of any kind that the engine reads."""
    if isinstance(array, np.memmap) and array.filename is not None:
        return MappedSource(array)
    if isinstance(array, np.ndarray):
        return Source(np.asarray(array))
    if blocks.is_dask(array):
        from bayestensor.dense.data.dask_source import DaskSource

        return DaskSource(array)
    return DeviceSource(array) if hasattr(array, "__dlpack__") else StoredSource(array)
