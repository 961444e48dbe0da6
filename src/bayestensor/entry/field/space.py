"""The points among which the field measures distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayestensor.entry.priors import CategoricalPrior, PeriodicPrior, PlacePrior, Prior
from bayestensor.foundations.processes.sphere import Globe
from bayestensor.foundations.typing import Array


class Graticule(NamedTuple):
    """Longitude and latitude as two modes, as on a large grid."""

    modes: tuple[int, int]
    origin: Array
    unit: Array
    """With `origin`, takes their coordinates to degrees."""
    globe: Globe


@dataclass(frozen=True, eq=False)
class Space:
    """A continuous mode is one dimension, a cycle two, a sphere three, and categories one of labels."""

    priors: Sequence[Prior]
    graticule: Graticule | None = None

    def points(self, coordinates: Sequence[Array]) -> Array:
        """(n, D), from each mode's n coordinates."""
        return np.hstack(self._parts(coordinates))

    def at_sites(self, index: Sequence[Array]) -> Array:
        return self.points([prior.coordinates[at] for prior, at in zip(self.priors, index, strict=True)])

    @cached_property
    def modes(self) -> Array:
        """(D,) the mode of each dimension."""
        parts = self._parts([prior.coordinates[:1] for prior in self.priors])
        return np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])

    @property
    def is_category(self) -> Array:
        return np.array([isinstance(self.priors[mode], CategoricalPrior) for mode in self.modes])

    @property
    def is_place(self) -> Array:
        return np.array([isinstance(self.priors[mode], PlacePrior) for mode in self.modes])

    def _parts(self, coordinates: Sequence[Array]) -> list[Array]:
        parts = [
            np.column_stack([np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)]) / (2 * np.pi)
            if isinstance(prior, PeriodicPrior)
            else np.column_stack([along])
            for prior, along in zip(self.priors, coordinates, strict=True)
        ]
        if self.graticule is not None:
            (east, north), origin, unit, globe = self.graticule
            sphere = globe.points(origin + unit * np.hstack([parts[east], parts[north]]))
            parts[east], parts[north] = sphere, sphere[:, :0]
        return parts
