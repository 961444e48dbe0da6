"""A fitted model's latent functions and kernels, by the user's columns."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestensor.entry.forms import CP
from bayestensor.estimators.tables.data import frames
from bayestensor.estimators.tables.modes.naming import position_of
from bayestensor.estimators.tables.modes.places import Place
from bayestensor.estimators.tables.state import Fitted
from bayestensor.foundations.processes.kernels import Categorical, Kernel, Matern
from bayestensor.foundations.runtime.threads import borrowed_threads
from bayestensor.foundations.typing import Array


class Functions(NamedTuple):
    at: pd.Series | pd.DataFrame
    """Values of a column, or points of a place."""
    mean: Array
    std: Array
    order: Array
    """Which of the mode's components each of their columns is."""


def of_column(fitted: Fitted, column: Hashable, at: Any) -> Functions:
    layout, form = fitted.layout, fitted.posterior.form
    mode = layout.mode_named(column, "factor")
    own = layout.columns[position_of(column, layout.names, "factor")] if mode is None else layout.modes[mode]
    if isinstance(own, Place):
        if at is not None and not isinstance(at, Mapping) and np.ndim(at) != 2:
            raise ValueError(f"The columns {own.name} are one place, so `at` must be a table of them all.")
        values = frames.selected(own.sites if at is None else at, own.name, "The place")
    else:
        values = pd.Series(own.sites if at is None else at, name=own.name)
        own = own if at is not None else replace(own, zoned=False)
    frames.require_complete(pd.DataFrame(values))
    query = own.query(values)
    if mode is None:
        ones = np.ones((len(values), form.ranks[0] if isinstance(form, CP) else 1))
        return Functions(values, ones, 0 * ones, np.arange(ones.shape[1]))
    with borrowed_threads():
        mean, std = fitted.posterior.functions(mode, query.coordinates)
    order, scale = fitted.components[mode]
    rows = np.ix_(query.at, order)
    return Functions(values, mean[rows] * scale, std[rows] * np.abs(scale), order)


def kernels(fitted: Fitted) -> dict[Hashable, Kernel]:
    """Of each column, or of the place. Nothing is learned of an idle column's."""
    layout = fitted.layout
    learned = {
        mode.name: mode.kernel(latent.prior, components.order)
        for mode, latent, components in zip(
            layout.modes, fitted.posterior.latents, fitted.components, strict=True
        )
    }
    found: dict[Hashable, Kernel] = {}
    for k, column in enumerate(layout.own_columns):
        name = layout.place.name if layout.place and k in layout.joined else column.name
        found[name] = learned.get(name, Categorical() if column.kind == "category" else Matern())
    return found
