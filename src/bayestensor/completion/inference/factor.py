"""The factor of a grid's axis: its slices are independent matrices, each N(M, A ⊗ B) with A and B learned.

Since A and B are full matrices, the prior has no preferred basis on either bond, and a component that the
data do not support loses its variance and dies. The common mean M is N(0, c A ⊗ B), where c is zero unless
it is asked for and the data shows a mean. It is what a slice falls back on where it has no cells.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayestensor.entry.forms import Form
from bayestensor.foundations import packed
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array

_DIRECT_SIDE = 16
_LARGEST_RAISE = 1e4
_CENTRE_STEPS = 3


@dataclass(frozen=True)
class SliceFactor:
    """S slices, each a matrix `(r_left, r_right)` flattened to R numbers."""

    mean: Array
    """(S, R)"""
    root: Array
    """(S, R, R) lower triangular. A slice's covariance is rootᵀ root."""
    second: Array
    """(S, R(R+1)/2) E[uuᵀ], packed."""
    left_precision: Array
    """A⁻¹."""
    right_precision: Array
    """B⁻¹."""
    centre: Array
    """(R,) E[M]."""
    may_centre: bool
    sites: Sites
    divergence: float

    @classmethod
    def around(cls, core: Array, spread: float, may_centre: bool) -> Self:
        """A start at a core `(r_left, S, r_right)`, with this standard deviation on each element."""
        left, size, right = core.shape
        root = np.broadcast_to(spread * np.eye(left * right), (size, left * right, left * right))
        nothing = Sites(np.zeros((0, 0)), np.zeros((0, 0)))
        return cls._with_best_prior(
            core.transpose(1, 0, 2).reshape(size, -1), root, np.eye(right), nothing, may_centre
        )

    @property
    def freedom(self) -> Array:
        """(S,) tr(ΛΣ): how many of each slice's numbers the data determine."""
        return np.einsum("sij,sij->s", self.root @ packed.unpack(self.sites.precision), self.root)

    def updated(self, sites: Sites) -> Self:
        """The exact posterior for these sites, and then a better prior for that posterior."""
        precision = packed.unpack(sites.precision)
        precision += (prior := np.kron(self.left_precision, self.right_precision))
        mean, root = solve_slices(precision, sites.shift + prior @ self.centre)
        # An empty slice only echoes the old prior, and would hold the new one back.
        seen = sites.precision.any(axis=1)
        if seen.all() or not seen.any():
            return self._with_best_prior(mean, root, self.right_precision, sites, self.may_centre)
        part = self._with_best_prior(mean[seen], root[seen], self.right_precision, sites, self.may_centre)
        mean[~seen] = part.centre
        root[~seen] = np.kron(
            *(inverse_root(side.copy()) for side in (part.left_precision, part.right_precision))
        )
        return replace(part, mean=mean, root=root, second=_second_moments(mean, root))

    def shifted(self, step: Array) -> Self:
        """With `step` added to the mean, to start a sweep from: the divergence is left as it was."""
        mean = self.mean + step
        return replace(self, mean=mean, second=self.second + packed.outer(mean) - packed.outer(self.mean))

    @classmethod
    def _with_best_prior(
        cls, mean: Array, root: Array, right_precision: Array, sites: Sites, may_centre: bool
    ) -> Self:
        """The better of a prior around zero and one around a common mean, which costs log n (BIC)."""
        size, width = mean.shape
        covariances = packed.pack(root.mT @ root)
        second, average = covariances + packed.outer(mean), mean.mean(axis=0)
        about_average = packed.unpack(covariances.mean(axis=0)) + (mean - average).T @ (mean - average) / size
        *sides, cost = _best_sides(about_average + np.outer(average, average), right_precision, size)
        centre = np.zeros(width)
        if may_centre and size > 2:
            # The mean's variance over that of an average of slices around zero, 1 + n c, is found in turn.
            left, right = sides
            for _ in range(_CENTRE_STEPS):
                excess = max(size * float(average @ np.kron(left, right) @ average) / width, 1.0)
                left, right, other = _best_sides(
                    about_average + np.outer(average, average / excess), right, size
                )
                if excess == 1:
                    break
            if (other := other + width * math.log(excess) / 2 + math.log(mean.size)) < cost:
                sides, cost, centre = [left, right], other, average * (1 - 1 / excess)
        return cls(
            mean, root, second, sides[0], sides[1], centre, may_centre, sites, cost - _log_determinant(root)
        )


def _best_sides(scatter: Array, right_precision: Array, size: int) -> tuple[Array, Array, float]:
    """A⁻¹ and then B⁻¹ for the mean scatter of `size` slices, and the prior's part of the divergence."""
    right = len(right_precision)
    left = len(scatter) // right
    scatter = scatter.reshape(left, right, left, right)
    left_root = inverse_root(np.einsum("abcd,bd->ac", scatter, right_precision) / right)
    left_precision = left_root.T @ left_root
    right_root = inverse_root(np.einsum("abcd,ac->bd", scatter, left_precision) / left)
    # At the best B the trace in the divergence cancels its constant, leaving the determinants.
    cost = -size * (right * _log_determinant(left_root) + left * _log_determinant(right_root))
    return left_precision, right_root.T @ right_root, cost


def as_core(form: Form, mode: int, slices: Array) -> Array:
    """A mode's flattened slices as a core `(r_left, S, r_right)`."""
    return np.ascontiguousarray(slices.reshape(-1, *form.shape(form.rank_axes(mode))).transpose(1, 0, 2))


def squared_core(form: Form, mode: int, second: Array) -> Array:
    """The packed second moments of a mode's slices as a core of the train of the cells' squares."""
    left, right = map(packed.packed_size, form.shape(form.rank_axes(mode)))
    return np.ascontiguousarray(form.lift(mode, second).reshape(-1, left, right).transpose(1, 0, 2))


def solve_slices(precision: Array, shift: Array) -> tuple[Array, Array]:
    """The means `(S, R)` and covariance roots of Gaussians in information form. Overwrites `precision`."""
    root = inverse_root(precision)
    return (root.mT @ (root @ shift[..., None]))[..., 0], root


def inverse_root(matrices: Array) -> Array:
    """The inverse of each positive definite matrix's Cholesky factor. `matrices` is overwritten.

    The diagonal is first raised by its own rounding error, so that a direction lost in rounding counts
    as poorly known rather than as a negative variance.
    """
    diagonal, root = np.einsum("...ii->...i", matrices), np.zeros_like(matrices)
    rounding = 8 * matrices.shape[-1] * np.finfo(float).eps
    while True:
        diagonal += rounding * np.abs(diagonal)
        try:
            _fill_inverse_root(matrices, root)
        except np.linalg.LinAlgError:
            # On noise-free data the sums behind these matrices can cancel, and leave a larger error.
            if (rounding := 100 * rounding) > _LARGEST_RAISE:
                raise
        else:
            return root


def _fill_inverse_root(matrices: Array, root: Array) -> None:
    """By halves, since NumPy multiplies a stack of matrices many times faster than it inverts one."""
    if matrices.shape[-1] <= _DIRECT_SIDE:
        factor = np.linalg.cholesky(matrices)
        scale = np.einsum("...ii->...i", factor)
        root[...] = np.tril(np.linalg.inv(factor / scale[..., None])) / scale[..., None, :]
        return
    top, bottom = slice(matrices.shape[-1] // 2), slice(matrices.shape[-1] // 2, None)
    _fill_inverse_root(matrices[..., top, top], root[..., top, top])
    coupling = matrices[..., bottom, top] @ root[..., top, top].mT
    _fill_inverse_root(matrices[..., bottom, bottom] - coupling @ coupling.mT, root[..., bottom, bottom])
    root[..., bottom, top] = root[..., bottom, bottom] @ -(coupling @ root[..., top, top])


def _second_moments(mean: Array, root: Array) -> Array:
    second = packed.pack(root.mT @ root)
    second += packed.outer(mean)
    return second


def _log_determinant(triangles: Array) -> float:
    return float(np.log(np.einsum("...ii->...i", triangles)).sum())
