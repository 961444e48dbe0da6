"""Which kind of table a user has passed, and answers in the same kind."""

import os
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.estimators.tables.data.training import Request, Training, in_memory
from bayestensor.foundations.typing import Array

Answer = Callable[[pd.DataFrame], list[Array]]


def training_set(X: Any, y: Any, sample_weight: Any, censored: Any, request: Request) -> Training:
    if y is None and _is_instance(X, "xarray", "DataArray"):
        from bayestensor.estimators.tables.data import grids

        X, y, sample_weight, censored = grids.readings(X, sample_weight, censored)
    if y is None:
        raise ValueError("This model requires y to be passed, but the target y is None.")
    if is_partitioned(X):
        from bayestensor.estimators.tables.data import partitions

        return partitions.training_set(X, y, sample_weight, censored, request)
    return in_memory(X, y, sample_weight, censored, request)


def answers(
    X: Any, names: list[Hashable], idle: list[Hashable], function: Answer, labels: list[str]
) -> list[Any]:
    """`function`'s arrays for the rows of `X`, one for each label. `idle` columns may be absent."""
    if _is_instance(X, "xarray", "DataArray", "Dataset", "Coordinates"):
        from bayestensor.estimators.tables.data import grids

        return grids.answers(X, names, idle, function, labels)
    if is_partitioned(X):
        from bayestensor.estimators.tables.data import partitions

        return partitions.answers(X, names, function, labels)
    return function(X)


def side_by_side(parts: list[Any], name: str, labels: Sequence[Any]) -> Any:
    """Answers of one kind, joined along a new last axis."""
    if isinstance(parts[0], np.ndarray):
        return np.stack(parts, axis=-1)
    if _is_instance(parts[0], "xarray", "DataArray"):
        return sys.modules["xarray"].concat(parts, pd.Index(labels, name=name)).transpose(..., name)
    frames = [
        part.to_frame(label) if part.ndim == 1 else part.add_suffix(f"_{label}")
        for part, label in zip(parts, labels, strict=True)
    ]
    return sys.modules["dask.dataframe"].concat(frames, axis=1, ignore_unknown_divisions=True)


def is_partitioned(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or _is_instance(X, "dask.dataframe", "DataFrame")


def _is_instance(value: Any, module: str, *types: str) -> bool:
    """Without importing the module: if it is not loaded, nothing is of its types."""
    return module in sys.modules and isinstance(
        value, tuple(getattr(sys.modules[module], name) for name in types)
    )
