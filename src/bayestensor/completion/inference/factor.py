"""The factor of a grid's axis: its slices are independent matrices, each N(M, A ⊗ B) with A and B learned.

Since A and B are full matrices, the prior has no preferred basis on either bond, and a component that the
data do not support loses its variance and dies. The common mean M is N(0, c A ⊗ B), where c is zero unless
it is asked for and the data shows a mean. It is what a slice falls back on where it has no cells.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayestensor.completion.inference import paired
from bayestensor.completion.inference.paired import Bonds
from bayestensor.completion.inference.solves import Solved, inverse_root, solve_paired
from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.typing import Array

_CENTRE_STEPS = 3


@dataclass(frozen=True)
class SliceFactor:
    """S slices, each a matrix `(r_left, r_right)` flattened to R numbers."""

    mean: Array
    """(S, R)"""
    covariance: Array
    """Paired, like the precision of the `sites`. For a mode at the end of the chain that is packed."""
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
        covariance = spread**2 * paired.of_sides(np.eye(left), np.eye(right))
        solved = Solved(
            core.transpose(1, 0, 2).reshape(size, -1),
            np.broadcast_to(covariance, (size, len(covariance))),
            np.full(size, left * right * math.log(spread)),
        )
        nothing = Sites(np.zeros((0, 0)), np.zeros((0, 0)))
        return cls._with_best_prior(solved, np.eye(right), nothing, may_centre)

    @property
    def bonds(self) -> Bonds:
        return len(self.left_precision), len(self.right_precision)

    @property
    def core(self) -> Array:
        """The mean as `(r_left, S, r_right)`."""
        return as_core(self.mean, self.bonds)

    @property
    def prior_precision(self) -> Array:
        return np.kron(self.left_precision, self.right_precision)

    @cached_property
    def second(self) -> Array:
        """E[uuᵀ], paired."""
        second = paired.outer(self.mean, self.bonds)
        second += self.covariance
        return second

    @cached_property
    def freedom(self) -> Array:
        """(S,) tr(ΛΣ): how many of each slice's numbers the data determine."""
        return np.einsum("sp,sp,p->s", self.sites.precision, self.covariance, paired.multiplicity(self.bonds))

    def updated(self, sites: Sites) -> Self:
        """The exact posterior for these sites, and then a better prior for that posterior."""
        pull = self.left_precision @ self.centre.reshape(self.bonds) @ self.right_precision
        solved = solve_paired(
            sites.precision, sites.shift + pull.ravel(), self.left_precision, self.right_precision
        )
        # An empty slice only echoes the old prior, and would hold the new one back.
        seen = has_cells(sites)
        if seen.all() or not seen.any():
            return self._with_best_prior(solved, self.right_precision, sites, self.may_centre)
        part = self._with_best_prior(
            Solved(*(each[seen] for each in solved)), self.right_precision, sites, self.may_centre
        )
        roots = map(inverse_root, (part.left_precision, part.right_precision))
        solved.means[~seen] = part.centre
        solved.covariances[~seen] = paired.of_sides(*(root.T @ root for root in roots))
        return replace(part, mean=solved.means, covariance=solved.covariances)

    def shifted(self, step: Array) -> Self:
        """With `step` added to the mean, to start a sweep from: the divergence is left as it was."""
        return replace(self, mean=self.mean + step)

    @classmethod
    def _with_best_prior(cls, solved: Solved, right_precision: Array, sites: Sites, may_centre: bool) -> Self:
        """The better of a prior around zero and one around a common mean, which costs log n (BIC)."""
        mean, covariance, log_determinants = solved
        (size, width), average = mean.shape, mean.mean(axis=0)
        bonds = (width // len(right_precision), len(right_precision))
        scatter = paired.of_matrices(((mean - average).T @ (mean - average))[None], bonds)[0]
        about_average = (covariance.sum(axis=0) + scatter) / size
        of_average = paired.outer(average[None], bonds)[0]
        *sides, cost = _best_sides(about_average + of_average, right_precision, size)
        centre = np.zeros(width)
        if may_centre and size > 2:
            # The mean's variance over that of an average of slices around zero, 1 + n c, is found in turn.
            left, right = sides
            for _ in range(_CENTRE_STEPS):
                distance = float(average @ (left @ average.reshape(bonds) @ right).ravel())
                excess = max(size * distance / width, 1.0)
                left, right, other = _best_sides(about_average + of_average / excess, right, size)
                if excess == 1:
                    break
            if (other := other + width * math.log(excess) / 2 + math.log(mean.size)) < cost:
                sides, cost, centre = [left, right], other, average * (1 - 1 / excess)
        divergence = cost - float(log_determinants.sum())
        return cls(mean, covariance, sides[0], sides[1], centre, may_centre, sites, divergence)


def has_cells(sites: Sites) -> Array:
    """For each slice. Its first number mostly tells, which saves a pass."""
    seen = sites.precision[:, 0] != 0
    seen[~seen] = sites.precision[~seen].any(axis=1)
    return seen


def as_core(slices: Array, bonds: Bonds) -> Array:
    """A mode's flattened slices as a core `(r_left, S, r_right)`."""
    return np.ascontiguousarray(slices.reshape(-1, *bonds).transpose(1, 0, 2))


def _best_sides(scatter: Array, right_precision: Array, size: int) -> tuple[Array, Array, float]:
    """A⁻¹ and then B⁻¹ for the mean paired scatter of `size` slices, and the prior's divergence term."""

    def best_root(scatter: Array, other: Array) -> Array:
        return inverse_root(
            packed.unpack(scatter @ (packed.pack(other) * packed.multiplicity(len(other)))) / len(other)
        )

    scatter = scatter.reshape(-1, packed.packed_size(len(right_precision)))
    left_root = best_root(scatter, right_precision)
    left_precision = left_root.T @ left_root
    right_root = best_root(scatter.T, left_precision)
    # At the best B the trace in the divergence cancels its constant, leaving the determinants.
    left, right = (float(np.log(root.diagonal()).sum()) for root in (left_root, right_root))
    return (
        left_precision,
        right_root.T @ right_root,
        -size * (len(right_root) * left + len(left_root) * right),
    )
