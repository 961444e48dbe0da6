"""Two or three columns as one mode: which they are, and their values as the engine's points."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.entry.predictive.posterior import Query
from bayestensor.entry.priors import PlacePrior, Places, Prior
from bayestensor.estimators.tables.modes.columns import Column, kind_of
from bayestensor.foundations.processes.kernels import Matern
from bayestensor.foundations.processes.sphere import Globe
from bayestensor.foundations.typing import Array

_FIRST_LENGTHSCALE, _FIRST_NUGGET, _SMOOTHNESS = 0.5, 0.1, 0.5
# The words that name each, and the values that it can have.
_GEOGRAPHIC = (
    ({"lon", "long", "lng", "longitude"}, (-180, 360)),
    ({"lat", "latitude"}, (-90, 90)),
)


@dataclass(frozen=True, eq=False)
class Place:
    columns: list[Column]
    sites: Array
    """(S, len(columns)) the distinct places of the training rows, in the columns' units."""

    @property
    def name(self) -> tuple[Hashable, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def coordinates(self) -> Array:
        return self._points(self.sites)

    def query(self, values: pd.DataFrame) -> Query:
        plain = np.column_stack([column.plain(values[column.name]) for column in self.columns])
        at = pd.DataFrame(plain).groupby(list(range(plain.shape[1]))).ngroup().to_numpy()
        distinct = np.empty((at.max() + 1, plain.shape[1]))
        distinct[at] = plain
        return Query(self._points(distinct), at)

    def prior(self, kernel: Any) -> Prior:
        kernel = kernel or Matern()
        given = None if kernel.lengthscale is None else np.ravel(kernel.lengthscale).tolist()
        if given and not all(isinstance(each, Real) and 0 < float(each) < np.inf for each in given):
            raise ValueError(f"The lengthscale of {self.name} must be a positive number, not {given}.")
        lengthscale = np.divide(given, self._unit) if given else np.array([_FIRST_LENGTHSCALE])
        places = Places(self.coordinates, kernel.nu or _SMOOTHNESS)
        return PlacePrior(
            self.coordinates,
            np.ones(1),
            lengthscale,
            not given,
            nugget=np.full(1, _FIRST_NUGGET),
            places=places,
            learns_nu=kernel.nu is None and not given,
        )

    def kernel(self, prior: Prior, order: Array) -> Matern:
        """With length scales in degrees of arc on a sphere, and otherwise in the first column's units."""
        assert isinstance(prior, PlacePrior)
        return Matern(prior.places.nu, tuple((prior.lengthscale[order] * self._unit).tolist()))

    def axis_of(self, position: int) -> tuple[int, float]:
        """The dimension of the points along which one of its columns runs, and that dimension's unit."""
        if position in self.sphere:
            return self.sphere.index(position), self.globe.unit
        return len(self.coordinates.T) - 1 if self.sphere else position, self.columns[position].unit

    @cached_property
    def sphere(self) -> list[int]:
        return on_sphere(self.columns)

    @cached_property
    def globe(self) -> Globe:
        return Globe.around(self.sites[:, self.sphere])

    @property
    def _unit(self) -> float:
        return self.globe.unit if self.sphere else self.columns[0].unit

    def _points(self, values: Array) -> Array:
        """Off the sphere, each column is measured in its own span, since units may differ."""
        flat = np.column_stack(list(map(Column.scaled, self.columns, values.T, strict=True)))
        if not self.sphere:
            return flat
        if (np.abs(values[:, self.sphere[1]]) > 90).any():
            raise ValueError(
                f"Column {self.name[self.sphere[1]]!r} is a latitude, but has values beyond ±90."
            )
        return np.hstack([self.globe.points(values[:, self.sphere]), np.delete(flat, self.sphere, axis=1)])


def geographic(values: Mapping[Hashable, pd.Series]) -> list[Hashable]:
    """The longitude and the latitude, where just one column has the name and the values of each."""
    found = []
    for words, limits in _GEOGRAPHIC:
        named = [name for name in values if _is_named(name, words)]
        if len(named) != 1 or kind_of(values[named[0]]) != "number":
            return []
        if not values[named[0]].astype(float).between(*limits).all():
            return []
        found += named
    return found if found[0] != found[1] else []


def on_sphere(columns: Sequence[Column]) -> list[int]:
    """The positions of the longitude and the latitude, if both are among these."""
    east = [k for k, column in enumerate(columns) if column.west is not None]
    north = [k for k, column in enumerate(columns) if column.is_latitude]
    return east + north if east and north else []


def _is_named(name: Hashable, words: set[str]) -> bool:
    return any(word.lower() in words for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name)))
