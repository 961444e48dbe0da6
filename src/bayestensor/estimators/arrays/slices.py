"""New slices for a fitted tensor train: between the caller's axes and labels, and the engine's matrices."""

import math
from typing import Any

import numpy as np

from bayestensor.completion.new_slices import SliceBasis, Slices
from bayestensor.dense.train.posterior import Posterior
from bayestensor.estimators.arrays.checks import axis_number, checked_values, loaded, observed_cells
from bayestensor.estimators.arrays.labels import Labels, is_labelled
from bayestensor.foundations.memory import require_memory
from bayestensor.foundations.train import Train
from bayestensor.foundations.typing import Array

_BASIS_DRAWS = 100


class NewSlices:
    """Slices along one axis of a model: a stack of them with all M axes, or one without that axis."""

    def __init__(self, posterior: Posterior, model_labels: Labels | None, X: Any, axis: Any) -> None:
        self.posterior, train = posterior, posterior.mean
        self.labels: Labels | None = None
        self.dims = X.dims if is_labelled(X) else ()
        names = model_labels.dims if model_labels else self.dims if len(self.dims) == train.ndim else ()
        self.axis = axis_number(axis, names, train.ndim, "axis")
        if self.dims:
            X = X if model_labels is None else _on_model_coordinates(X, model_labels, self.axis)
            self.labels, X = Labels.of(X), X.data
        array = checked_values(X)
        self.is_single = len(array.shape) == train.ndim - 1
        others = train.shape[: self.axis] + train.shape[self.axis + 1 :]
        shape = tuple(array.shape)
        if (shape if self.is_single else shape[: self.axis] + shape[self.axis + 1 :]) != others:
            wanted = ", ".join(map(str, [*others[: self.axis], "any", *others[self.axis :]]))
            raise ValueError(f"New slices along axis {axis!r} must have the shape ({wanted}), not {shape}.")
        require_memory(48 * math.prod(shape), "Working on these slices", "Pass fewer of them at a time.")

        values, observed = observed_cells(loaded(array), may_be_empty=True)
        self.position = train.order.index(self.axis)
        self._layout = (self.axis, *train.order[: self.position], *train.order[: self.position : -1])
        rows = math.prod(train.shape[other] for other in train.order[: self.position])
        stacks = [np.where(observed, values, 0.0).astype(np.float64, copy=False), observed]
        stacks = [
            (np.expand_dims(a, self.axis) if self.is_single else a).transpose(self._layout) for a in stacks
        ]
        self._stack_shape = stacks[0].shape
        self.slices = Slices(*(np.ascontiguousarray(a).reshape(len(a), rows, -1) for a in stacks))
        self.basis = self._basis_of(train)

    def denoised(self, *, with_std: bool, include_noise: bool) -> Any:
        mean = self.basis.denoised(self.slices)
        stacks = [mean, self._std(mean, include_noise)] if with_std else [mean]
        arrays = [stack.reshape(self._stack_shape).transpose(np.argsort(self._layout)) for stack in stacks]
        arrays = [array.squeeze(self.axis) for array in arrays] if self.is_single else arrays
        if self.labels is not None:
            arrays = [array.transpose(*self.dims) for array in self.labels.on_results(arrays)]
        return tuple(arrays) if with_std else arrays[0]

    def scores(self) -> Any:
        return self._by_slice(self.basis.scores(self.slices), "scores", "component")

    def misfit(self) -> Any:
        values, observed = self.slices
        residuals = (values - self.basis.denoised(self.slices)) * observed / self.posterior.noise_std
        counts = observed.sum(axis=(1, 2))
        squares = np.einsum("kij,kij->k", residuals, residuals)
        return self._by_slice(np.sqrt(squares / np.where(counts, counts, np.nan)), "misfit")

    def _std(self, mean: Array, include_noise: bool) -> Array:
        """The doubt in the slices' coefficients, and in the other cores: those vary over posterior draws."""
        noise_std = self.posterior.noise_std
        variances = self.basis.cell_variances(self.slices) + include_noise
        for draw in self.posterior.draws(_BASIS_DRAWS, np.random.default_rng(0)):
            shift = self._basis_of(draw).denoised(self.slices)
            shift -= mean
            shift /= noise_std * math.sqrt(_BASIS_DRAWS)
            variances += np.square(shift, out=shift)
        return noise_std * np.sqrt(variances)

    def _basis_of(self, train: Train) -> SliceBasis:
        return SliceBasis(train.cores, self.position, self.posterior.noise_std)

    def _by_slice(self, rows: Array, name: str, *more_dims: str) -> Any:
        """One row for each slice, with the coordinates along their axis."""
        if self.labels is None or self.is_single:
            return rows
        along = self.labels.along(self.labels.dims[self.axis])
        dims = [f"{dim}_" if dim in along.dims else dim for dim in more_dims]
        return Labels((*along.dims, *dims), along.coords, name, {}).on(rows)


def _on_model_coordinates(X: Any, labels: Labels, axis: int) -> Any:
    """The DataArray with the model's order of dimensions, and its coordinates on all but the slices' own."""
    others = [dim for dim in labels.dims if dim != labels.dims[axis]]
    if set(X.dims) not in (set(others), set(labels.dims)):
        raise ValueError(f"The new slices have the dimensions {X.dims}, but the model has {labels.dims}.")
    return labels.aligned(X, others, np.nan).transpose(*labels.dims, missing_dims="ignore")
