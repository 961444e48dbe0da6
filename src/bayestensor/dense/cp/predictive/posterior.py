"""A fitted CP model: its components in a fixed order and scale, and the moments of any part of the array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayestensor.dense.cp.inference.products import Weights, full_array, variance_terms
from bayestensor.dense.cp.inference.sweeps import Fit, Loadings
from bayestensor.dense.cp.predictive.errors import Errors
from bayestensor.dense.cp.predictive.response import row_grams, row_precisions
from bayestensor.dense.cp.selection import diagnostics
from bayestensor.dense.results import Selection
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

_CELLS_AT_A_TIME = 2**14


@dataclass
class CPPosterior:
    """The signal is `unit` × Σᵣ `sizes[r]` × the outer product of column r of each of `factors`."""

    unit: float
    sizes: Array
    factors: list[Array]
    """With columns of unit length."""
    covariances: list[Array]
    """Of each row of each factor given the other axes and without the truncation, packed."""
    size_covariance: Array
    """Of the relative sizes given the factors, packed. Each axis's covariances include it."""
    nonnegative: tuple[bool, ...]
    noise_std: float
    pending_errors: Errors | Callable[[], Errors]
    """They can cost more than a quick fit, so they may be put off until they are asked for."""

    @classmethod
    def of(
        cls,
        fit: Fit,
        weights: Weights,
        nonnegative: tuple[bool, ...],
        unit: float,
        noise_std: float,
        errors: Errors | Callable[[], Errors],
    ) -> Self:
        covariances = []
        for axis, (loadings, truncated) in enumerate(zip(fit.loadings, nonnegative, strict=True)):
            rows = loadings.covariances
            if truncated:
                precisions = row_precisions(row_grams(fit, weights, axis), loadings.priors, None)
                rows = packed.pack(np.linalg.inv(precisions))
            covariances.append(rows / packed.outer(np.linalg.norm(loadings.means, axis=0) + 1e-50))
        whole = np.einsum("irs,ir,is->rs", row_grams(fit, weights, 0), fit.means[0], fit.means[0])
        whole = row_precisions(whole[None], np.ones(fit.rank), None)[0]
        factors = [diagnostics.unit_columns(means) for means in fit.means]
        sizes = diagnostics.sizes_of(fit.means)
        return cls(
            unit,
            sizes,
            factors,
            covariances,
            packed.pack(np.linalg.inv(whole)),
            nonnegative,
            noise_std,
            errors,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    @property
    def errors(self) -> Errors:
        if not isinstance(self.pending_errors, Errors):
            self.pending_errors = self.pending_errors()
        return self.pending_errors

    def average(self, selection: Selection) -> Array:
        first, *others = means = self._selected(self.factors, selection, power=1)
        block = full_array([np.atleast_2d(first) * (self.sizes * self.unit), *map(np.atleast_2d, others)])
        return block.reshape([len(matrix) for matrix in means if matrix.ndim == 2])

    def std(self, selection: Selection) -> Array:
        means = self._selected(self.factors, selection, power=1)
        return self.spread(means, self._selected(self.covariances, selection, power=2), full_array)

    def cell_mean(self, indices: Array) -> Array:
        return _at_cells(self._rows(self.factors, indices), self.sizes * self.unit)

    def cell_std(self, indices: Array) -> Array:
        return np.concatenate(
            [
                self.spread(self._rows(self.factors, cells), self._rows(self.covariances, cells), _at_cells)
                for cells in np.split(indices, range(_CELLS_AT_A_TIME, len(indices), _CELLS_AT_A_TIME))
            ]
        )

    def spread(
        self, means: Sequence[Array], covariances: Sequence[Array], total: Callable[[list[Array]], Array]
    ) -> Array:
        """The standard deviation of the `total` over components of the products of these independent rows."""
        scale = packed.outer(self.sizes)
        first, *others = variance_terms(means, covariances)
        variances = total([first * np.tile(scale, len(means)), *others]).clip(min=0)
        first, *others = map(packed.outer, means)
        shared = total(
            [first * (scale * self.size_covariance * packed.multiplicity(len(self.sizes))), *others]
        )
        variances = np.maximum(variances - (len(means) - 1) * shared, variances / len(means))
        return np.sqrt(variances) * self.unit

    def draw(self, rng: np.random.Generator) -> list[Array]:
        """Factors whose rows vary as `covariances` say."""
        draws = []
        for factor, covariances in zip(self.factors, self.covariances, strict=True):
            values, vectors = np.linalg.eigh(packed.unpack(covariances))
            draws.append(
                factor + np.matvec(vectors, np.sqrt(values.clip(min=0)) * rng.standard_normal(factor.shape))
            )
        return draws

    def with_rows(self, axis: int, kept: Array, means: Array, covariances: Array) -> Self:
        """With a longer axis. The `covariances` count for the rows that are not `kept`, the fitted ones."""
        norms = np.linalg.norm(means, axis=0)
        loadings, scores = np.sqrt([packed.diagonal(covariances)] * 2)
        covariances, errors = covariances.copy(), self.errors
        covariances[kept], loadings[kept], scores[kept] = (
            each[axis] for each in (self.covariances, errors.loadings, errors.scores)
        )
        mixings = errors.mixings[axis] * packed.outer(norms) / norms[:, None] ** 2

        def changed(by_axis: list[Array], new: Array) -> list[Array]:
            return [*by_axis[:axis], new, *by_axis[axis + 1 :]]

        return replace(
            self,
            sizes=self.sizes * norms,
            factors=changed(self.factors, means / norms),
            covariances=changed(self.covariances, covariances / packed.outer(norms)),
            pending_errors=Errors(
                *map(changed, errors, (loadings / norms, scores / norms, mixings), strict=True)
            ),
        )

    def state(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key != "pending_errors"}
        return {**state, "errors": self.errors._asdict()}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        rest = dict(state)
        posterior = cls(pending_errors=Errors(**rest.pop("errors")), **rest)
        rank, errors = len(posterior.sizes), posterior.errors
        pairs = packed.packed_size(rank)
        by_axis = zip(posterior.factors, posterior.covariances, *errors, posterior.nonnegative, strict=True)
        for *arrays, _ in by_axis:
            rows = (size := len(arrays[0]), rank)
            if [array.shape for array in arrays] != [rows, (size, pairs), rows, rows, (rank, pairs)]:
                raise ValueError("The parts of the posterior do not have one shape.")
        return posterior

    @staticmethod
    def _selected(matrices: list[Array], selection: Selection, power: int) -> list[Array]:
        chosen = (selection.get(axis, slice(None)) for axis in range(len(matrices)))
        return [
            matrix[part] if isinstance(part, slice) else part**power @ matrix
            for matrix, part in zip(matrices, chosen, strict=True)
        ]

    @staticmethod
    def _rows(matrices: list[Array], indices: Array) -> list[Array]:
        return [matrix[column] for matrix, column in zip(matrices, indices.T, strict=True)]


def canonical(fit: Fit, nonnegative: Sequence[bool], sample_axis: int) -> Fit:
    """With the largest component first. Free columns lean positive, but one axis takes up the signs."""
    order = np.argsort(-diagnostics.sizes_of(fit.means), kind="stable")
    signs = np.array([np.where((means * np.abs(means)).sum(axis=0) < 0, -1.0, 1.0) for means in fit.means])
    if free := [axis for axis in (sample_axis, *range(len(signs))) if not nonnegative[axis]]:
        signs[free[0]] *= signs.prod(axis=0)
    loadings = [
        Loadings.of(
            (each.means * sign)[:, order], packed.select(each.covariances * packed.outer(sign), order)
        )
        for each, sign in zip(fit.loadings, signs, strict=True)
    ]
    return fit._replace(loadings=loadings)


def _at_cells(rows: list[Array], scale: Array | float = 1.0) -> Array:
    return (math.prod(rows, start=scale * np.ones(1))).sum(axis=1)
