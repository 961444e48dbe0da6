"""Longitude and latitude as points in space, whose straight distances are chords of the sphere."""

from typing import NamedTuple, Self

import numpy as np

from bayestensor.foundations.typing import Array


class Globe(NamedTuple):
    axes: Array
    """(3, 3) east, north and up at the middle of a region."""
    unit: float
    """The length that counts as 1, in degrees of arc: about the region's width."""

    @classmethod
    def around(cls, degrees: Array) -> Self:
        """From (n, 2) longitudes and latitudes."""
        vectors = _unit_vectors(degrees)
        x, y, z = vectors.mean(axis=0)
        east, north = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
        axes = _unit_vectors(np.array([[east + 90, 0], [east, north + 90], [east, north]]))
        # A uniform square of side 1 has a variance of 1/6 in all. Differences leave one spot with none.
        width = np.sqrt(6 * np.var(vectors - vectors[0], axis=0).sum())
        return cls(axes, float(np.degrees(width)) or 1.0)

    def points(self, degrees: Array) -> Array:
        """(n, 3)"""
        return (np.einsum("nk,ak->na", _unit_vectors(degrees), self.axes) - [0, 0, 1]) / np.radians(self.unit)


def western_edge(longitudes: Array) -> float:
    """The middle of the widest stretch without any of them."""
    around = np.unique(longitudes % 360)
    gaps = np.diff(around, append=around[0] + 360)
    edges = longitudes.min() - (longitudes.min() - around - gaps / 2) % 360
    # Among equal stretches, the one just below the data leaves its values as they are.
    edge = edges[gaps >= (1 - 1e-6) * gaps.max()].max()
    return float(edge + 360 * (longitudes.max() >= edge + 360))


def wrapped(longitudes: Array, west: float) -> Array:
    turns = np.floor((longitudes - west) / 360)
    # Rounding lets a value that has moved by a turn equal its twin in the other convention.
    return np.where(turns == 0, longitudes, np.round(longitudes - 360 * turns, 10))


def _unit_vectors(degrees: Array) -> Array:
    east, north = np.radians(degrees).T
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
