"""New slices for a fitted model: between the caller's axes and labels, and plain arrays."""

import math
from typing import Any

import numpy as np

from bayestensor.dense.noise.model import NoiseModel
from bayestensor.estimators.arrays.checks import axis_number, checked_values, loaded, observed_cells
from bayestensor.estimators.arrays.labels import Labels, as_one_array, is_labelled, values_of
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.typing import Array


class SliceStack:
    """Slices along one axis of a model: a stack of them with all M axes, or one without that axis.

    `values` and `observed` have the model's M axes either way. The values are zero where not observed.
    """

    def __init__(self, model_shape: tuple[int, ...], model_labels: Labels | None, X: Any, axis: Any) -> None:
        n_modes, X = len(model_shape), as_one_array(X)
        self.labels: Labels | None = None
        self.dims = X.dims if is_labelled(X) else ()
        names = model_labels.dims if model_labels else self.dims if len(self.dims) == n_modes else ()
        self.axis = axis_number(axis, names, n_modes, "axis")
        if self.dims:
            X = X if model_labels is None else _on_model_coordinates(X, model_labels, self.axis)
            self.labels, X = Labels.of(X), values_of(X)
        array = checked_values(X)
        self.is_single = len(array.shape) == n_modes - 1
        others = model_shape[: self.axis] + model_shape[self.axis + 1 :]
        shape = tuple(array.shape)
        if (shape if self.is_single else shape[: self.axis] + shape[self.axis + 1 :]) != others:
            wanted = ", ".join(map(str, [*others[: self.axis], "any", *others[self.axis :]]))
            raise ValueError(f"New slices along axis {axis!r} must have the shape ({wanted}), not {shape}.")
        require_memory(48 * math.prod(shape), "Working on these slices", "Pass fewer of them at a time.")

        values, observed = observed_cells(loaded(array), may_be_empty=True)
        stacks = np.where(observed, values, 0.0).astype(np.float64, copy=False), observed
        self.values, self.observed = (np.expand_dims(a, self.axis) if self.is_single else a for a in stacks)

    def like_given(self, arrays: list[Array]) -> Any:
        """A mean like `values`, alone or with its standard deviation, with the caller's axes and labels."""
        arrays = [array.squeeze(self.axis) for array in arrays] if self.is_single else arrays
        if self.labels is not None:
            arrays = [array.transpose(*self.dims) for array in self.labels.on_results(arrays)]
        return tuple(arrays) if len(arrays) > 1 else arrays[0]

    def misfit(self, fitted: Array, noise: NoiseModel) -> Any:
        """Each slice's root mean square residual, in standard deviations of the noise."""
        scores = (self.values - fitted) * self.observed / noise.for_new_slices(self.axis).block_std(fitted)
        others = tuple(axis for axis in range(scores.ndim) if axis != self.axis)
        counts = self.observed.sum(others)
        return self.by_slice(
            np.sqrt(np.square(scores).sum(others) / np.where(counts, counts, np.nan)), "misfit"
        )

    def by_slice(self, rows: Array, name: str, *more_dims: str) -> Any:
        """One row for each slice, with the coordinates along their axis."""
        if self.labels is None or self.is_single:
            return rows
        return self.labels.by_position(self.axis, rows, name, *more_dims)


def _on_model_coordinates(X: Any, labels: Labels, axis: int) -> Any:
    """The DataArray with the model's order of dimensions, and its coordinates on all but the slices' own."""
    others = [dim for dim in labels.dims if dim != labels.dims[axis]]
    if set(X.dims) not in (set(others), set(labels.dims)):
        raise ValueError(f"The new slices have the dimensions {X.dims}, but the model has {labels.dims}.")
    return labels.aligned(X, others, np.nan).transpose(*labels.dims, missing_dims="ignore")
