"""The posterior as a block of entries sees it."""

from dataclasses import dataclass

import numpy as np

from bayestensor.entry.data.blocks import Block
from bayestensor.entry.forms import Form
from bayestensor.entry.forms.rows import Rows
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class Moments:
    form: Form
    means: list[Array]
    """For each mode, (S, R) E[u] at its sites."""
    seconds: list[Array]
    """For each mode, packed E[uuᵀ]."""
    core_mean: Array
    core_second: Array
    """Lifted."""
    intercept: float
    intercept_variance: float
    noise_precision: float
    noise_mode: int | None = None
    relative_precision: Array | None = None
    """At each site of `noise_mode`, the multiple of `noise_precision` that holds there."""

    def first_rows(self, block: Block) -> list[Rows]:
        return [
            Rows(mean.take(sites, axis=0), at)
            for mean, sites, at in zip(self.means, block.sites, block.index, strict=True)
        ]

    def second_rows(self, block: Block) -> list[Rows]:
        return [
            Rows(self.form.lift(mode, second.take(block.sites[mode], axis=0)), block.index[mode])
            for mode, second in enumerate(self.seconds)
        ]

    def precisions(self, block: Block) -> Array | float:
        """Each entry's noise precision, as a multiple of `noise_precision`."""
        if self.noise_mode is None or self.relative_precision is None:
            return 1.0
        return block.at_entries(self.relative_precision, self.noise_mode)

    def mean(self, block: Block) -> Array:
        return self.form.values(self.first_rows(block), self.core_mean) + self.intercept

    def signal(self, block: Block) -> tuple[Array, Array]:
        """The posterior mean and variance of each entry's noise-free value."""
        mean, square = self.mean(block), self.form.values(self.second_rows(block), self.core_second)
        return mean, np.maximum(square - (mean - self.intercept) ** 2, 0) + self.intercept_variance
