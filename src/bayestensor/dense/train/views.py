"""The posterior of a train that was fitted to changed data, as the posterior of the caller's array."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestensor.dense.noise.model import NoiseModel, along
from bayestensor.dense.results import Selection, block_of
from bayestensor.dense.train.posterior import Posterior
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

_EXACT = 1e-12


def mapped_core(core: Array, axis_map: Array | None) -> Array:
    """A map scales the slices, is a matrix `(n, d)`, or holds integers: each slice's place, −1 for zero."""
    if axis_map is None:
        return core
    if axis_map.dtype.kind == "i":
        return core[..., axis_map, :] * (axis_map >= 0)[:, None]
    return axis_map @ core if axis_map.ndim == 2 else core * axis_map[:, None]


def mapped(train: Train, maps: Mapping[int, Array]) -> Train:
    pairs = zip(train.cores, train.order, strict=True)
    return Train([mapped_core(core, maps.get(axis)) for core, axis in pairs], train.order)


class MappedPosterior(Posterior):
    """Of an array that is a linear map, along some axes, of the one that was fitted.

    Parameters
    ----------
    inner : Posterior
    maps : dict of arrays
        As `mapped_core` takes them, by axis.
    noise_std : float
    excess : dict, optional
        The state of a `NoiseModel`: a cell's noise over what the fit took it to be. It scales the error bars
        of cells, since a cell's error comes mostly from cells like it.
    """

    def __init__(
        self, inner: Posterior, maps: dict[int, Array], noise_std: float, excess: dict[str, Any] | None = None
    ) -> None:
        self.inner, self.maps, self.noise_std = inner, maps, float(noise_std)
        self.mean = mapped(inner.mean, maps)
        self.excess = NoiseModel.restored(excess, self.shape) if excess else None

    @property
    def fitted(self) -> Posterior:
        return MappedPosterior(self.inner.fitted, self.maps, self.noise_std)

    def state(self) -> dict[str, Any]:
        excess = self.excess and self.excess.state()
        return {"inner": self.inner, "maps": self.maps, "noise_std": self.noise_std, "excess": excess}

    def cell_std(self, indices: Array) -> Array:
        if not all(map(_is_scaling, self.maps.values())):
            return self._whole_std[tuple(indices.T)]
        std = self.inner.cell_std(indices)
        for axis, scales in self.maps.items():
            std *= scales[indices[:, axis]]
        return std if self.excess is None else std * self.excess.cell_std(self.cell_mean(indices), indices)

    def std(self, selection: Selection) -> Array:
        inner, after = dict(selection), {}
        for axis, axis_map in self.maps.items():
            part = selection.get(axis, slice(None))
            if not isinstance(part, slice):
                inner[axis] = _composed(part, axis_map, self.inner.shape[axis])
            elif axis_map.ndim == 2:
                inner[axis] = axis_map[part]
            else:
                inner[axis], after[axis] = part if _is_scaling(axis_map) else slice(None), axis_map[part]
        std = self.inner.std(inner)
        for axis, vector in after.items():
            if _is_scaling(vector):
                std *= along(vector, axis, std.ndim)
            else:
                std = std.take(vector, axis) * along(vector >= 0, axis, std.ndim)
        if self.excess is not None and (where := block_of(selection, std.ndim)):
            std *= self.excess.block_std(self.average(selection), where)
        return std

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        return [mapped(draw, self.maps) for draw in self.inner.draws(count, rng)]

    @functools.cached_property
    def _whole_std(self) -> Array:
        """Only arrays that fit in memory have maps that mix slices."""
        return self.std({})


def _is_scaling(axis_map: Array) -> bool:
    return axis_map.ndim == 1 and axis_map.dtype.kind == "f"


def _composed(weights: Array, axis_map: Array, size: int) -> Array:
    """The weights `(k, n)` as weights over the fitted slices."""
    if axis_map.dtype.kind == "i":
        return np.array([np.bincount(axis_map + 1, row, size + 1)[1:] for row in weights])
    return weights @ axis_map if axis_map.ndim == 2 else weights * axis_map


class MaskedPosterior(Posterior):
    """Zero in the fibres of some `masks`, which were fitted as gaps. `mean` runs on beneath them."""

    def __init__(self, inner: Posterior, masks: list[Array]) -> None:
        self.inner, self.masks, self.mean, self.noise_std = inner, masks, inner.mean, inner.noise_std
        self._kept = np.broadcast_to(~functools.reduce(np.logical_or, masks), self.shape)

    @property
    def fitted(self) -> Posterior:
        return self.inner

    def state(self) -> dict[str, Any]:
        return {"inner": self.inner, "masks": self.masks}

    def average(self, selection: Selection) -> Array:
        return selected(
            self.inner.average(_blocks(selection)) * self._kept[self._where(selection)], selection
        )

    def cell_mean(self, indices: Array) -> Array:
        return self.inner.cell_mean(indices) * self._kept[tuple(indices.T)]

    def cell_std(self, indices: Array) -> Array:
        return self.inner.cell_std(indices) * self._kept[tuple(indices.T)]

    def std(self, selection: Selection) -> Array:
        """A sum keeps the doubt in its masked cells, unless it has no others."""
        sizes = {axis: part if isinstance(part, slice) else np.abs(part) for axis, part in selection.items()}
        return self.inner.std(selection) * (selected(self._kept[self._where(selection)], sizes) > 0)

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        order = self.mean.order
        kept = Train(algebra.split(self._kept.transpose(order).astype(float), _EXACT), order)
        return [draw * kept for draw in self.inner.draws(count, rng)]

    def _where(self, selection: Selection) -> tuple[slice, ...]:
        return tuple(_blocks(selection).get(axis, slice(None)) for axis in range(len(self.shape)))


def _blocks(selection: Selection) -> dict[int, slice]:
    return {axis: part for axis, part in selection.items() if isinstance(part, slice)}


def selected(block: Array, selection: Selection) -> Array:
    """The weighted sums of a selection, on an array that its slices were already taken from."""
    for axis in sorted(selection, reverse=True):
        if not isinstance(weights := selection[axis], slice):
            block = np.tensordot(weights, block, (-1, axis))
            block = np.moveaxis(block, 0, axis) if weights.ndim == 2 else block
    return block
