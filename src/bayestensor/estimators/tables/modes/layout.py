"""How a table's columns become the engine's modes: one each, but for those that are joined into a place."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayestensor.entry.data import categories, places
from bayestensor.entry.data.entries import Table
from bayestensor.entry.field.space import Graticule
from bayestensor.entry.forms import Form, TensorTrain, Tucker
from bayestensor.entry.predictive.posterior import Query
from bayestensor.entry.priors import Prior
from bayestensor.entry.priors.place import MOST_KNOTS
from bayestensor.estimators.tables.modes.columns import Column, kind_of
from bayestensor.estimators.tables.modes.naming import given_place, kernels_by_column, position_of
from bayestensor.estimators.tables.modes.places import Place, geographic, on_sphere
from bayestensor.foundations.processes.kernels import Kernel, Matern
from bayestensor.foundations.processes.sphere import Globe
from bayestensor.foundations.typing import Array


@dataclass(frozen=True, eq=False)
class Layout:
    columns: list[Column]
    joined: tuple[int, ...] = ()
    """The columns of the place."""
    places: Array | None = None
    """(S, len(joined)) its sites, in their units."""
    is_stacked: bool = False
    """Whether the last column is not the user's, but says which target a reading is of."""
    idle: tuple[int, ...] = ()
    """The columns that the model leaves out."""

    @classmethod
    def of(
        cls, columns: list[Column], table: Table, kernels: Any, apart: Sequence[int], is_stacked: bool
    ) -> tuple[Self, Table]:
        """And the table by its modes. Columns with different numbers in `apart` are not joined by default."""
        own = columns[: len(columns) - is_stacked]
        table, codes = categories.renumbered(
            table, [k for k, each in enumerate(own) if each.kind == "category"]
        )
        columns = [replace(column, codes=codes.get(k)) for k, column in enumerate(columns)]
        joined = _given(columns, kernels) or _found(columns, table, kernels, apart)
        if not joined:
            return cls(columns, is_stacked=is_stacked), table
        sites = places.combinations_of(table, joined, places.MOST_PLACES)
        if sites is None:
            raise ValueError(
                f"The columns {[columns[k].name for k in joined]} have more than {places.MOST_PLACES:,} "
                "distinct places, the limit. Round them, or do not join them."
            )
        values = np.column_stack([columns[k].sites[at] for k, at in zip(joined, sites.T, strict=True)])
        return cls(columns, tuple(joined), values, is_stacked), places.joined(table, joined, sites)

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def own_columns(self) -> list[Column]:
        return self.columns[: len(self.columns) - self.is_stacked]

    @property
    def used_names(self) -> list[Hashable]:
        """Of the user's columns that are not idle."""
        return [column.name for k, column in enumerate(self.own_columns) if k not in self.idle]

    @cached_property
    def place(self) -> Place | None:
        return None if self.places is None else Place([self.columns[k] for k in self.joined], self.places)

    @cached_property
    def mode_of(self) -> dict[int, int]:
        """For each column but the idle ones. The place stands where the first of its columns does."""
        used = [k for k in range(len(self.columns)) if k not in self.idle]
        leaders = [min(self.joined) if k in self.joined else k for k in used]
        return dict(zip(used, np.unique(leaders, return_inverse=True)[1].tolist(), strict=True))

    @cached_property
    def modes(self) -> list[Column | Place]:
        return list(
            {
                mode: self.place if self.place and k in self.joined else self.columns[k]
                for k, mode in self.mode_of.items()
            }.values()
        )

    def keeping(self, modes: Sequence[int]) -> Self:
        """With the columns of all other modes idle."""
        layout = replace(self, idle=tuple(k for k, mode in self.mode_of.items() if mode not in modes))
        return replace(layout, joined=(), places=None) if set(self.joined) & set(layout.idle) else layout

    @cached_property
    def graticule(self) -> Graticule | None:
        pair = on_sphere(self.columns)
        if not pair or set(pair) & {*self.joined, *self.idle}:
            return None
        east, north = (self.columns[k] for k in pair)
        corners = np.meshgrid(*(np.quantile(each.sites, np.linspace(0, 1, 9)) for each in (east, north)))
        return Graticule(
            (self.mode_of[pair[0]], self.mode_of[pair[1]]),
            np.array([east.sites[0], north.sites[0]]),
            np.array([east.unit, north.unit]),
            Globe.around(np.reshape(corners, (2, -1)).T),
        )

    def mode_named(self, name: Any, option: str) -> int | None:
        """A place goes by its columns together, or by any one of them. An idle column has none."""
        if self.place and isinstance(name, tuple | list) and set(name) == set(self.place.name):
            name = name[0]
        return self.mode_of.get(position_of(name, self.names, option))

    def queries(self, frame: pd.DataFrame) -> list[Query]:
        """Along the modes of the user's columns."""
        modes = self.modes[: len(self.modes) - self.is_stacked]
        return [mode.query(frame if isinstance(mode, Place) else frame[mode.name]) for mode in modes]

    def periods(self, kernels: Any) -> list[list[float] | None]:
        chosen = dict(zip(self.mode_of.values(), kernels_by_column(kernels, self.names), strict=True))
        return [
            None if isinstance(mode, Place) or chosen[k] else mode.periods
            for k, mode in enumerate(self.modes)
        ]

    def priors(self, kernels: Any) -> list[Prior]:
        chosen = dict(zip(self.mode_of.values(), kernels_by_column(kernels, self.names), strict=True))
        return [mode.prior(chosen[k]) for k, mode in enumerate(self.modes)]

    def by_mode(self, form: Form) -> Form:
        """A form over the columns as one over the modes."""
        along = [self.mode_of[k] for k in form.order]
        order = tuple(dict.fromkeys(along))
        if isinstance(form, TensorTrain):
            return TensorTrain(
                len(order), tuple(form.ranks[along.index(mode) - 1] for mode in order[1:]), order
            )
        if isinstance(form, Tucker):
            return Tucker(
                len(order), tuple(max(np.compress(np.equal(along, k), form.ranks).tolist()) for k in order)
            )
        return type(form)(len(order), form.ranks)

    def by_column(self, form: Form) -> Form:
        """The reverse. Within a place, a train has the larger of the ranks around it; idle columns end it."""
        if isinstance(form, Tucker):
            by_column = {k: form.ranks[mode] for k, mode in self.mode_of.items()}
            return Tucker(len(self.columns), tuple(by_column.get(k, 1) for k in range(len(self.columns))))
        if not isinstance(form, TensorTrain):
            return type(form)(len(self.columns), form.ranks)
        order, ranks = [], []
        for mode in form.order:
            own = [k for k in self.mode_of if self.mode_of[k] == mode]
            left, right = form.shape(form.rank_axes(mode))
            order += own
            ranks += [max(left, right)] * (len(own) - 1) + [right]
        return TensorTrain(len(self.columns), (*ranks, *[1] * len(self.idle))[:-1], (*order, *self.idle))


def columns_of(values: dict[Hashable, pd.Series], kernels: Any) -> list[Column]:
    if empty := [name for name in values if values[name].empty]:
        raise ValueError(f"Column {empty[0]!r} has no values: all are missing (NaN). Leave it out.")
    if isinstance(kernels, Kernel):
        kernels = {name: kernels for name in values if kind_of(values[name]) != "category"}
    chosen = kernels_by_column(kernels, list(values))
    by_name = dict(zip(values, chosen, strict=True))
    sphere = geographic({name: values[name] for name in values if isinstance(by_name[name], Matern | None)})
    columns = [Column.of(name, values[name], by_name[name], name in sphere[:1]) for name in values]
    return [replace(column, is_latitude=column.name in sphere[1:]) for column in columns]


def _given(columns: list[Column], kernels: Any) -> list[int]:
    names = [column.name for column in columns]
    if (key := given_place(kernels, names)) is None:
        return []
    joined = [position_of(name, names, "kernels") for name in key]
    if not (isinstance(kernels[key], Matern) or kernels[key] == "auto") or any(
        name in kernels for name in key
    ):
        raise ValueError(f"The place {key} takes one Matern kernel, and its columns no other.")
    if others := [names[k] for k in joined if columns[k].kind != "number"]:
        raise ValueError(f"The columns of a place must hold numbers, and {others[0]!r} does not.")
    return joined


def _found(columns: list[Column], table: Table, kernels: Any, apart: Sequence[int]) -> list[int]:
    """The coordinates of stations; or longitude and latitude, unless they span a large grid."""
    chosen = kernels_by_column(kernels, [column.name for column in columns])
    free = [k for k, column in enumerate(columns) if column.kind == "number" and _is_open(chosen[k], kernels)]
    joined, sphere = places.station_modes(table, free), on_sphere(columns)
    if sphere and not set(sphere) <= set(joined):
        is_place = places.combinations_of(table, sphere, MOST_KNOTS), places.confounded(table, sphere)
        joined = (
            sorted(sphere) if set(sphere) <= set(free) and any(each is not None for each in is_place) else []
        )
    return joined if len({apart[k] for k in joined}) == 1 else []


def _is_open(kernel: Kernel | None, kernels: Any) -> bool:
    """Whether the user has said nothing of this column by itself."""
    if kernel is None:
        return True
    return not isinstance(kernels, Mapping) and isinstance(kernel, Matern) and kernel.lengthscale is None
