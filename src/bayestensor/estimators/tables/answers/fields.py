"""A fitted field in the units of the table."""

import numpy as np
import pandas as pd

from bayestensor.entry.field.covariance import KERNELS
from bayestensor.entry.field.kriging import Kriging
from bayestensor.entry.field.space import Space
from bayestensor.estimators.tables.modes.layout import Layout
from bayestensor.estimators.tables.modes.places import on_sphere


def field_summary(field: Kriging, space: Space, layout: Layout, scale: float) -> pd.DataFrame:
    """A row for each kernel: its `variance`, smoothness `nu`, and `range` along each column.

    Two categories are 1 apart. Longitude and latitude have degrees of arc, eastwards and northwards.
    """
    ranges, sphere = field.covariance.ranges, on_sphere(layout.columns)
    summary: dict[tuple[str, object], object] = {("variance", ""): scale * scale * field.covariance.variance}
    summary["nu", ""] = 0.5 + 2 * field.covariance.smoothness
    for k, mode in layout.mode_of.items():
        column = layout.columns[k]
        own, unit = np.flatnonzero(space.modes == mode), column.unit
        if layout.graticule and k in sphere:
            own = np.flatnonzero(space.modes == layout.graticule.modes[0])[[sphere.index(k)]]
            unit = layout.graticule.globe.unit
        elif layout.place and k in layout.joined:
            dimension, unit = layout.place.axis_of(layout.joined.index(k))
            own = own[[dimension]]
        lengths = unit * np.exp(np.log(ranges[:, own]).mean(axis=1))
        is_time = column.kind in ("datetime", "duration")
        summary["range", column.name] = pd.to_timedelta(lengths.clip(max=1e5), "D") if is_time else lengths
    return pd.DataFrame(summary, KERNELS)
