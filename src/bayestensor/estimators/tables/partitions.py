"""Dask DataFrames and Parquet folders as tables. Their rows stay on the workers."""

import os
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.estimators.tables import frames as tables
from bayestensor.foundations.parquet import dataset_options, parquet_files
from bayestensor.foundations.typing import Array

try:
    import dask
    import dask.dataframe as dd

    from bayestensor.entry.data.dask_table import DaskTable, tree_reduced
except ImportError as error:
    raise ImportError("Reading a table from a path needs Dask: install bayestensor's dask extra.") from error

# Every worker gets each mode's moments with every pass, and one machine smooths them.
_MOST_SITES = 2_000_000
_ROWS_PER_PART = 2**20


def training_set(X: Any, y: Any, sample_weight: Any, kernels: Any) -> tables.Training:
    frame, target_name = _opened(X), y if isinstance(y, str) else getattr(y, "name", None)
    # As columns of one frame, they stay row for row with X however Dask fuses its partitions.
    frame, y = _as_column(frame, y, "y")
    frame, sample_weight = _as_column(frame, sample_weight, "sample_weight")
    tables.as_frame(tables.split_off_named(frame._meta_nonempty, y, sample_weight)[0])
    parts = [dask.delayed(_checked)(part, y, sample_weight) for part in frame.to_delayed()]
    surveys = [dask.delayed(_survey)(part) for part in parts]
    distinct, n_rows = tree_reduced(_joined, surveys).compute()
    tables.require_rows(n_rows)
    columns = tables.columns_of(distinct, kernels)
    shared = dask.delayed(partial(tables.entries_of, columns), traverse=False)
    table = DaskTable.of(
        [shared(part) for part in parts],
        [len(column.sites) for column in columns],
        -(-n_rows // _ROWS_PER_PART),
    )
    return tables.Training(columns, target_name, table, n_rows)


def answers(
    X: Any, names: list[Hashable], function: Callable[[pd.DataFrame], list[Array]], labels: list[str]
) -> list[Any]:
    frame = _opened(X)
    if set(names) <= set(frame.columns):
        frame = frame[names]
    meta = pd.DataFrame(columns=labels, index=frame._meta.index, dtype=float)
    results = frame.map_partitions(partial(_answered, function, labels), meta=meta)
    return [results[label] for label in labels]


def _as_column(frame: Any, values: Any, option: str) -> tuple[Any, str | None]:
    if values is None or isinstance(values, str):
        return frame, values
    if not isinstance(values, dd.Series):
        raise TypeError(f"With a partitioned X, {option} must be the name of a column, or a Dask Series.")
    return frame.assign(**{f"({option})": values}), f"({option})"


def _checked(part: pd.DataFrame, y: str, sample_weight: str | None) -> tables.CheckedRows:
    return tables.checked_rows(*tables.split_off_named(part, y, sample_weight))


def _opened(X: Any) -> Any:
    if not isinstance(X, str | os.PathLike):
        return X
    if "://" in str(X):
        return dd.read_parquet(X)
    files = parquet_files(Path(X))
    if not files:
        raise FileNotFoundError(f"There is no Parquet file at {X}.")
    options = dataset_options(Path(X), files)
    partitioning = {"flavor": "hive", "schema": options["partitioning"]}
    return dd.read_parquet(list(map(str, files)), dataset={**options, "partitioning": partitioning})


def _answered(
    function: Callable[[pd.DataFrame], list[Array]], labels: list[str], part: pd.DataFrame
) -> pd.DataFrame:
    values = function(part) if len(part) else [np.empty(0)] * len(labels)
    return pd.DataFrame(dict(zip(labels, values, strict=True)), index=part.index)


Survey = tuple[dict[Hashable, pd.Series], int]


def _survey(rows: tables.CheckedRows) -> Survey:
    distinct = {name: values.drop_duplicates() for name, values in rows.frame.items()}
    return distinct, len(rows.frame)


def _joined(*surveys: Survey) -> Survey:
    filled = [distinct for distinct, n_rows in surveys if n_rows] or [surveys[0][0]]
    joined = {name: _union([part[name] for part in filled]) for name in filled[0]}
    for name, values in joined.items():
        if len(values) > _MOST_SITES:
            raise ValueError(
                f"Column {name!r} has more than {_MOST_SITES:,} distinct values, the limit with partitions. "
                "Round it to the precision that matters."
            )
    return joined, sum(n_rows for _, n_rows in surveys)


def _union(parts: list[pd.Series]) -> pd.Series:
    values = pd.concat(parts, ignore_index=True).drop_duplicates()
    # Partitions with different categories concatenate to plain values.
    return values.astype("category") if isinstance(parts[0].dtype, pd.CategoricalDtype) else values
