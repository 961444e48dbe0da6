"""Which kind of table a user has passed, and answers in the same kind."""

import os
import sys
from collections.abc import Callable, Hashable
from typing import Any

import pandas as pd

from bayestensor.estimators.tables import frames as tables
from bayestensor.foundations.typing import Array

Answer = Callable[[pd.DataFrame], list[Array]]


def training_set(X: Any, y: Any, sample_weight: Any, kernels: Any) -> tables.Training:
    if y is None and _is_instance(X, "xarray", "DataArray"):
        from bayestensor.estimators.tables import grids as table_grids

        X, y, sample_weight = table_grids.readings(X, sample_weight)
    if y is None:
        raise ValueError("This model requires y to be passed, but the target y is None.")
    if _is_partitioned(X):
        from bayestensor.estimators.tables import partitions as table_partitions

        return table_partitions.training_set(X, y, sample_weight, kernels)
    return tables.training_set(*tables.split_off_named(X, y, sample_weight), kernels)


def answers(X: Any, names: list[Hashable], function: Answer, labels: list[str]) -> list[Any]:
    """`function`'s arrays for the rows of `X`, one for each label."""
    if _is_instance(X, "xarray", "DataArray", "Dataset", "Coordinates"):
        from bayestensor.estimators.tables import grids as table_grids

        return table_grids.answers(X, names, function, labels)
    if _is_partitioned(X):
        from bayestensor.estimators.tables import partitions as table_partitions

        return table_partitions.answers(X, names, function, labels)
    return function(X)


def _is_partitioned(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or _is_instance(X, "dask.dataframe", "DataFrame")


def _is_instance(value: Any, module: str, *types: str) -> bool:
    """Without importing the module: if it is not loaded, nothing is of its types."""
    return module in sys.modules and isinstance(
        value, tuple(getattr(sys.modules[module], name) for name in types)
    )
