"""New slices for a fitted tensor train: between a stack of them and the engine's matrices."""

import math
from typing import Any

import numpy as np

from bayestensor.completion.new_slices import SliceBasis, Slices
from bayestensor.dense.noise.model import NO_NOISE, NoiseModel, along
from bayestensor.dense.train.posterior import Posterior
from bayestensor.dense.train.views import mapped
from bayestensor.estimators.arrays.slices import SliceStack
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

_BASIS_DRAWS = 100


class NewSlices:
    """They are fitted with the slices of the other axes scaled to one noise level."""

    def __init__(self, posterior: Posterior, noise: NoiseModel, stack: SliceStack) -> None:
        self.posterior, self.noise, self.stack, train = (
            posterior,
            noise.for_new_slices(stack.axis),
            stack,
            posterior.fitted.mean,
        )
        levels = {
            axis: np.where(each > NO_NOISE, each, each.mean())
            for axis, each in self.noise.slice_levels.items()
        }
        self._inverse_scales = {axis: np.sqrt(each.mean() / each) for axis, each in levels.items()}
        self._gains = math.prod(along(each, axis, train.ndim) for axis, each in self._inverse_scales.items())
        # Cells that were set to zero say nothing of a slice.
        self._is_real = np.ones((), dtype=bool)
        for table in self.noise.levels:
            self._is_real = self._is_real & (table > 2 * NO_NOISE)

        self.position = train.order.index(stack.axis)
        self._layout = (stack.axis, *train.order[: self.position], *train.order[: self.position : -1])
        rows = math.prod(train.shape[other] for other in train.order[: self.position])
        arrays = stack.values * (self._gains * self._is_real), stack.observed & self._is_real
        stacks = [array.transpose(self._layout) for array in arrays]
        self._stack_shape = stacks[0].shape
        self.slices = Slices(*(np.ascontiguousarray(a).reshape(len(a), rows, -1) for a in stacks))
        self.basis = self._basis_of(train)

    def denoised(self, *, with_std: bool, include_noise: bool) -> Any:
        scaled = self.basis.denoised(self.slices)
        mean = self._restored(scaled)
        if not with_std:
            return self.stack.like_given([mean])
        std, noise_stds = self._restored(self._std(scaled)), self.noise.block_std(mean)
        if not self.noise.is_separable:
            std *= noise_stds * self._gains / self.posterior.noise_std
        return self.stack.like_given([mean, np.hypot(std, noise_stds) if include_noise else std])

    def scores(self) -> Any:
        return self.stack.by_slice(self.basis.scores(self.slices), "scores", "component")

    def misfit(self) -> Any:
        return self.stack.misfit(self._restored(self.basis.denoised(self.slices)), self.noise)

    def _restored(self, matrices: Array) -> Array:
        """In the model's order of axes and the data's units."""
        return matrices.reshape(self._stack_shape).transpose(np.argsort(self._layout)) * (
            self._is_real / self._gains
        )

    def _std(self, mean: Array) -> Array:
        """The doubt in the slices' coefficients, and in the other cores: those vary over posterior draws."""
        noise_std, variances = self.posterior.noise_std, self.basis.cell_variances(self.slices)
        for draw in self.posterior.fitted.draws(_BASIS_DRAWS, np.random.default_rng(0)):
            shift = self._basis_of(draw).denoised(self.slices)
            shift -= mean
            shift /= noise_std * math.sqrt(_BASIS_DRAWS)
            variances += np.square(shift, out=shift)
        return noise_std * np.sqrt(variances)

    def _basis_of(self, train: Train) -> SliceBasis:
        return SliceBasis(mapped(train, self._inverse_scales).cores, self.position, self.posterior.noise_std)
