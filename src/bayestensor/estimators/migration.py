"""Model files of earlier formats. Whatever only they need lives here."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from bayestensor.foundations.typing import Array

if TYPE_CHECKING:
    from bayestensor.entry.predictive.posterior import Query


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """A model file's content, as the current format has it."""
    if content["version"] == 1:
        upgrade = _array_from_1 if content["model"] == "BayesianTensorTrain" else _table_from_1
        upgrade(content)
    return content


def _array_from_1(content: dict[str, Any]) -> None:
    """The noise had one level, and nothing was recorded of the cells."""
    state = content["state"]
    posterior = state["posterior"]
    noise_std = (
        posterior["traces"]["noise_std"].mean() if state["kind"] == "gibbs" else posterior["noise_std"]
    )
    state.update(noise={"std": float(noise_std)}, record={})


def _table_from_1(content: dict[str, Any]) -> None:
    """There was no place and no field. Two rules added variance away from the readings, and still do."""
    state = content["state"]
    rules = {key: state.pop(key) for key in ("remoteness", "station_doubt")}
    rules["modes"] = [
        mode
        for mode, factor in enumerate(state["factors"])
        if factor["kernel"] == "matern" and len(factor["shift"]) > 1
    ]
    state.update(
        place=None,
        idle=(),
        field=None,
        discrepancy=None,
        format_1_variance=rules,
        n_incomplete=0,
        n_censored=0,
        walks=[],
    )

    target, calibration = state.pop("target"), state.pop("calibration")
    name, noise_std = target.pop("name"), target["scale"] * np.sqrt(calibration["noise_variance"])
    own: dict[str, Any] = {"turn_start": None, "noise_std": float(noise_std), "held_out_rmse": {}}
    state["targets"] = [{"name": name, "latents": [{"likelihood": "gaussian", **target}], **own}]
    state.update(calibrations=[calibration], outlier_limit=state["outlier_limit"] / target["scale"])
    # No rows were kept, so a missing coordinate is averaged over all its column's sites.
    sizes = [len(column["sites"]) for column in state["columns"]]
    state["donors"] = np.random.default_rng(0).integers(sizes, size=(1024, len(sizes)), dtype=np.uint32)
    content["parameters"].setdefault("likelihood", "gaussian")


@dataclass(frozen=True, eq=False)
class Format1Variance:
    """Of queries beyond a column's range, where two columns never occur together, or away from stations.

    Its numbers are those of the version that wrote the file. Distances are in quarters of a column's sites.
    """

    state: dict[str, Any]
    sites: list[Array]
    """The coordinates of each mode."""

    def __call__(self, queries: list[Query]) -> Array | float:
        coordinates = [query.coordinates[query.at] for query in queries]
        variance = self._remote(
            [_position(self.sites[mode], coordinates[mode]) for mode in self.state["modes"]]
        )
        if (stations := self.state["station_doubt"]) is None:
            return variance
        nodes = np.multiply([coordinates[mode] for mode in stations["modes"]], 511) + 1
        is_new = ndimage.map_coordinates(self._is_new, nodes, order=1, cval=1.0)
        return np.maximum(variance, stations["variance"] * is_new)

    def _remote(self, positions: list[Array]) -> Array | float:
        inside = [row.clip(0, 1) for row in positions]
        variance: Array | float = 0.0
        for pair, by_node in self._by_node.items():
            nodes = [inside[k] * (side - 1) for k, side in zip(pair, by_node.shape, strict=True)]
            variance = np.maximum(variance, ndimage.map_coordinates(by_node, nodes, order=1, mode="nearest"))
        for change, row, nearest in zip(self.state["remoteness"]["changes"], positions, inside, strict=True):
            variance += change / 3 * _cubed_quarters(np.abs(row - nearest))
        return variance / (1 + variance / 4)

    @cached_property
    def _by_node(self) -> dict[tuple[int, int], Array]:
        changes, maps, spacing = (self.state["remoteness"][key] for key in ("changes", "visited", "spacing"))
        by_node = {}
        for pair, visited in zip(combinations(range(len(changes)), 2), maps, strict=True):
            gaps = 1 / (np.array(visited.shape) - 1)
            distance, radius = ndimage.distance_transform_edt(~visited, gaps), 4 * spacing
            if distance.max() > max(radius, gaps.min()):
                in_void = ndimage.distance_transform_edt(distance <= radius, gaps) < radius
                growth = in_void * _cubed_quarters(distance - max(spacing, gaps.min()))
                by_node[pair] = 3 * changes[list(pair)].mean() * growth
        return by_node

    @cached_property
    def _is_new(self) -> Array:
        known = np.zeros((514, 514))
        known[*(self.state["station_doubt"]["nodes"] + 1)] = 1
        return 1 - ndimage.maximum_filter(known, 3)


def _position(sites: Array, coordinates: Array) -> Array:
    """From 0 at the first site to 1 at the last, and on at the pace of the outermost quarter."""
    numbers, last = np.arange(len(sites)), len(sites) - 1
    low, high = np.interp([last / 4, 3 * last / 4], numbers, sites)
    pace = 4 * np.where(coordinates < sites[0], low - sites[0], sites[-1] - high)
    beyond = coordinates - coordinates.clip(*sites[[0, -1]])
    return np.interp(coordinates, sites, numbers / last) + beyond / np.maximum(
        pace, (sites[-1] - sites[0]) / 10
    )


def _cubed_quarters(distance: Array) -> Array:
    return (4 * distance.clip(0, 1e6)) ** 3
