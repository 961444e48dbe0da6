"""`Train`: an immutable tensor train, addressed in the caller's axis order."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.typing import Array


class Train:
    """An array held as a chain of small cores.

    Parameters
    ----------
    cores : sequence of arrays
        In chain order, each `(r_left, n, r_right)`, with rank 1 at both ends: the layout of TensorLy and
        teneva. They are copied.
    order : sequence of int, optional
        The axis that each core stands for. By default core m is axis m. Everything but `cores` and
        `ranks` is in axis order, whatever the chain's.

    Examples
    --------
    >>> ones = Train([np.ones((1, 4, 1)), np.ones((1, 3, 1))], order=(1, 0))
    >>> ones.shape
    (3, 4)
    >>> (ones + ones).round().ranks
    (1,)
    """

    __slots__ = ("_cores", "_order", "_shape")
    __array_ufunc__ = None  # NumPy scalars then defer to the operators below.
    __iter__ = None

    def __init__(self, cores: Iterable[ArrayLike], order: Sequence[int] | None = None) -> None:
        self._cores = _checked_cores(cores)
        self._order = _checked_order(order, len(self._cores))
        self._shape: tuple[int, ...] | None = None

    @classmethod
    def _of(cls, cores: list[Array], order: tuple[int, ...]) -> Train:
        """Adopt cores that the algebra made, without checking or copying them."""
        train = object.__new__(cls)
        train._cores, train._order, train._shape = cores, order, None
        return train

    @property
    def cores(self) -> list[Array]:
        """Read-only cores in chain order, each `(r_left, n, r_right)`."""
        for core in self._cores:
            core.flags.writeable = False
        return list(self._cores)

    @property
    def order(self) -> tuple[int, ...]:
        """The axis that each core stands for."""
        return self._order

    @property
    def shape(self) -> tuple[int, ...]:
        if self._shape is None:
            self._shape = tuple(
                core.shape[1] for _, core in sorted(zip(self._order, self._cores, strict=True))
            )
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._cores)

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The M−1 inner ranks along the chain."""
        return tuple(core.shape[2] for core in self._cores[:-1])

    @property
    def n_parameters(self) -> int:
        """How many numbers the cores hold."""
        return sum(core.size for core in self._cores)

    def __repr__(self) -> str:
        return f"Train(shape={self.shape}, ranks={self.ranks}, order={self._order})"

    def to_array(self) -> Array:
        """The whole array. Refused if it would not fit in memory."""
        require_memory(
            8 * self.size,
            f"The full array of this {self.ndim}-mode train",
            "Index the train for the cells or slices you need, or use contract for sums.",
        )
        chain = algebra.full(self._cores)
        return chain.copy() if self.ndim == 1 else chain.transpose(np.argsort(self._order))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A Train cannot be viewed as an array without forming it; use to_array().")
        return np.asarray(self.to_array(), dtype=dtype)

    def __getitem__(self, key: Any) -> Any:
        """Integers give a number, and integer arrays on every axis give those cells, as in NumPy.

        A key with a slice gives a `Train`, and may hold one list of positions.
        """
        keys = _one_key_per_axis(key, self.shape)
        if not any(isinstance(part, slice) for part in keys):
            columns = np.broadcast_arrays(*(keys[axis] for axis in self._order))
            indices = np.stack([column.ravel() for column in columns]).T
            values = algebra.values_at(self._cores, indices).reshape(columns[0].shape)
            return values if values.ndim else float(values)
        if sum(part.ndim for part in keys if not isinstance(part, slice)) > 1:
            raise IndexError("Beside a slice, a Train takes one flat list of positions; index in two steps.")
        chain = [core[:, keys[axis]] for axis, core in zip(self._order, self._cores, strict=True)]
        if any(link.size == 0 for link in chain):
            raise IndexError("This key selects no cells, and a Train cannot be empty.")
        kept = [axis for axis, link in zip(self._order, chain, strict=True) if link.ndim == 3]
        return _remainder(algebra.absorb_matrices(chain), kept)

    def contract(self, weights: Mapping[int, ArrayLike]) -> Train | float:
        """Weighted sums over axes, given as `{axis: weights}`.

        A vector removes its axis; a matrix `(k, n)` leaves it with length k. The result is a `Train` over
        the remaining axes, or a number if none remains.
        """
        by_axis = checked_weights(weights, self.shape)
        by_mode = {mode: by_axis[axis] for mode, axis in enumerate(self._order) if axis in by_axis}
        kept = [axis for axis in self._order if axis not in by_axis or by_axis[axis].ndim == 2]
        return _remainder(algebra.contract(self._cores, by_mode), kept)

    def dot(self, other: Train) -> float:
        """The sum of the element-wise product with another train."""
        if not isinstance(other, Train):
            raise TypeError(f"dot takes another Train, not {type(other).__name__}.")
        return algebra.dot(self._cores, self._aligned(other))

    def norm(self) -> float:
        """The square root of the sum of squares."""
        return algebra.norm(self._cores)

    def round(self, rtol: float = 1e-12, max_rank: int | Sequence[int] | None = None) -> Train:
        """The train at lower ranks, with an error of at most `rtol` times its norm.

        `max_rank`, one integer or one per bond, caps the ranks whatever the error then is.
        """
        if not (isinstance(rtol, Real) and 0 <= rtol < math.inf):
            raise ValueError(f"rtol must be a number of zero or more, not {rtol!r}.")
        caps = None
        if max_rank is not None:
            caps = [max_rank] * (self.ndim - 1) if np.ndim(max_rank) == 0 else list(max_rank)
            if len(caps) != self.ndim - 1 or not all(isinstance(cap, Integral) and cap >= 1 for cap in caps):
                raise ValueError(
                    f"max_rank must be a positive integer, or {self.ndim - 1} of them, not {max_rank!r}."
                )
        return Train._of(algebra.truncate(self._cores, float(rtol), caps), self._order)

    def __add__(self, other: Train | float) -> Train:
        if isinstance(other, Real):
            other = Train._of([np.ones((1, core.shape[1], 1)) for core in self._cores], self._order) * other
        if not isinstance(other, Train):
            return _unsupported(other)
        return Train._of(algebra.add(self._cores, self._aligned(other)), self._order)

    def __mul__(self, other: Train | float) -> Train:
        if isinstance(other, Train):
            others = self._aligned(other)
            n_numbers = sum([a.size * b.size // a.shape[1] for a, b in zip(self._cores, others, strict=True)])
            require_memory(8 * n_numbers, "The product of these trains", "Round them to lower ranks first.")
            return Train._of(algebra.multiply(self._cores, others), self._order)
        if not isinstance(other, Real):
            return _unsupported(other)
        if not math.isfinite(other):
            raise ValueError(f"A Train holds finite numbers only, and cannot be combined with {other}.")
        return Train._of([*self._cores[:-1], self._cores[-1] * float(other)], self._order)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Train:
        return self * -1.0

    def __sub__(self, other: Train | float) -> Train:
        return self + -other if isinstance(other, Train | Real) else _unsupported(other)

    def __rsub__(self, other: float) -> Train:
        return -self + other if isinstance(other, Real) else _unsupported(other)

    def __truediv__(self, divisor: float) -> Train:
        return self * (1.0 / float(divisor)) if isinstance(divisor, Real) else NotImplemented

    def _aligned(self, other: Train) -> list[Array]:
        """The other train's cores in this one's chain order."""
        if other.shape != self.shape:
            raise ValueError(f"The trains have different shapes, {self.shape} and {other.shape}.")
        if other._order == self._order:
            return other._cores
        if other._order == self._order[::-1]:
            return algebra.mirror(other._cores)
        raise ValueError(
            f"The trains have different chain orders, {self._order} and {other._order}, and neither is the "
            f"other's mirror. Fit both with the same order, such as order={self._order}."
        )


def checked_weights(weights: Mapping[int, ArrayLike], shape: Sequence[int]) -> dict[int, Array]:
    """The weights of a contraction as float arrays under non-negative axes, or a refusal."""
    if not isinstance(weights, Mapping):
        raise TypeError(f"contract takes a dict of {{axis: weights}}, not {type(weights).__name__}.")
    checked = {}
    for given, values in weights.items():
        axis = normalize_axis_index(operator.index(given), len(shape))
        if axis in checked:
            raise ValueError(f"Axis {axis} is given weights twice.")
        array = _real_copy(values, f"The weights for axis {axis}")
        if array.ndim not in (1, 2) or array.shape[-1] != shape[axis] or array.size == 0:
            raise ValueError(
                f"The weights for axis {axis} have shape {array.shape}; give {shape[axis]} numbers, one for "
                "each position along it, or several rows of them."
            )
        checked[axis] = array
    return checked


def selected_array(train: Train, selection: Mapping[int, slice | Array]) -> Array:
    """The array with a slice of some axes, and weighted sums over others."""
    slices = {axis: part for axis, part in selection.items() if isinstance(part, slice)}
    weights = {axis: part for axis, part in selection.items() if not isinstance(part, slice)}
    block = train[tuple(slices.get(axis, slice(None)) for axis in range(train.ndim))]
    return np.asarray(block.contract(weights) if weights else block)


def _unsupported(operand: Any) -> Any:
    """Let the operand try, unless it is an array: NumPy's own message would mislead."""
    if isinstance(operand, np.ndarray):
        raise TypeError("A Train combines with a Train or a number. For an array, call to_array() first.")
    return NotImplemented


def _remainder(chain: list[Array] | float, axes: list[int]) -> Train | float:
    """What is left after some axes were removed, with `axes` renumbered from zero."""
    if isinstance(chain, float):
        return chain
    renumbered = {axis: number for number, axis in enumerate(sorted(axes))}
    return Train._of(chain, tuple(renumbered[axis] for axis in axes))


def _real_copy(values: ArrayLike, name: str) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but hold NaN or infinity.")
    return array.astype(np.float64, order="C")


def _checked_cores(cores: Iterable[ArrayLike]) -> list[Array]:
    checked = [_real_copy(core, f"The values of core {mode}") for mode, core in enumerate(cores)]
    if not checked:
        raise ValueError("A Train needs at least one core.")
    for mode, core in enumerate(checked):
        if core.ndim != 3 or core.size == 0:
            raise ValueError(
                f"Core {mode} has shape {core.shape}; each must be a non-empty (r_left, n, r_right) array."
            )
        if mode and core.shape[0] != checked[mode - 1].shape[2]:
            raise ValueError(
                f"Core {mode - 1} ends with rank {checked[mode - 1].shape[2]}, but core {mode} starts with "
                f"rank {core.shape[0]}; neighbours must agree."
            )
    if (ends := (checked[0].shape[0], checked[-1].shape[2])) != (1, 1):
        raise ValueError(f"The ranks at the two ends of a Train must be 1, not {ends[0]} and {ends[1]}.")
    return checked


def _checked_order(order: Sequence[int] | None, n_modes: int) -> tuple[int, ...]:
    axes = tuple(range(n_modes) if order is None else map(operator.index, order))
    if sorted(axes) != list(range(n_modes)):
        raise ValueError(f"order must name each of the axes 0 to {n_modes - 1} once, not {axes}.")
    return axes


def _one_key_per_axis(key: Any, shape: tuple[int, ...]) -> list[Any]:
    """An index as one slice or integer array for each axis."""
    n_modes = len(shape)
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    n_given = len(parts) - len(ellipses)
    if len(ellipses) > 1 or n_given > n_modes:
        raise IndexError(f"This Train has {n_modes} axes: give at most that many indices, and one '...'.")
    place = ellipses[0] if ellipses else len(parts)
    parts[place : place + 1] = [slice(None)] * (n_modes - n_given)
    keys = [part if isinstance(part, slice) else np.asarray(part) for part in parts]
    if any(not isinstance(part, slice) and part.dtype.kind not in "iu" for part in keys):
        raise IndexError("A Train is indexed by integers, slices and arrays of integers only.")
    for axis, (part, size) in enumerate(zip(keys, shape, strict=True)):
        if not isinstance(part, slice) and part.size and (part.min() < -size or part.max() >= size):
            position = part.max() if part.max() >= size else part.min()
            raise IndexError(f"Position {position} is out of bounds for axis {axis}, whose size is {size}.")
    return keys
