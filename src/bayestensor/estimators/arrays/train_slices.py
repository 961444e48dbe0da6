"""New slices for a fitted tensor train: between a stack of them and the engine's matrices."""

import math
from typing import Any

import numpy as np

from bayestensor.completion.new_slices import SliceBasis, Slices
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.dense.train.posterior import Posterior
from bayestensor.estimators.arrays.slices import SliceStack
from bayestensor.foundations.train import Train
from bayestensor.foundations.typing import Array

_BASIS_DRAWS = 100


class NewSlices:
    def __init__(self, posterior: Posterior, noise: NoiseModel, stack: SliceStack) -> None:
        self.posterior, self.noise, self.stack, train = posterior, noise, stack, posterior.mean
        self.position = train.order.index(stack.axis)
        self._layout = (stack.axis, *train.order[: self.position], *train.order[: self.position : -1])
        rows = math.prod(train.shape[other] for other in train.order[: self.position])
        stacks = [array.transpose(self._layout) for array in (stack.values, stack.observed)]
        self._stack_shape = stacks[0].shape
        self.slices = Slices(*(np.ascontiguousarray(a).reshape(len(a), rows, -1) for a in stacks))
        self.basis = self._basis_of(train)

    def denoised(self, *, with_std: bool, include_noise: bool) -> Any:
        mean = self.basis.denoised(self.slices)
        stacks = [mean, self._std(mean, include_noise)] if with_std else [mean]
        return self.stack.like_given(list(map(self._in_axis_order, stacks)))

    def scores(self) -> Any:
        return self.stack.by_slice(self.basis.scores(self.slices), "scores", "component")

    def misfit(self) -> Any:
        return self.stack.misfit(self._in_axis_order(self.basis.denoised(self.slices)), self.noise)

    def _in_axis_order(self, matrices: Array) -> Array:
        return matrices.reshape(self._stack_shape).transpose(np.argsort(self._layout))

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
