"""Dask DataFrames and Parquet folders as tables. Their rows stay on the workers."""

import os
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.entry.data.donors import RowSample
from bayestensor.estimators.tables.data import frames
from bayestensor.estimators.tables.data.training import Counts, Indexed, Plan, Request, Training, n_lacking
from bayestensor.estimators.tables.modes.layout import columns_of
from bayestensor.foundations.storage.parquet import dataset_options, parquet_files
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


def training_set(X: Any, y: Any, sample_weight: Any, censored: Any, request: Request) -> Training:
    frame = _opened(X)
    names = frames.names_in(y, frame) or frames.target_names(getattr(y, "_meta", y))
    # As columns of one frame, they stay row for row with X however Dask fuses its partitions.
    frame, y = _as_columns(frame, y, "y")
    frame, sample_weight = _as_columns(frame, sample_weight, "sample_weight")
    frame, censored = _as_columns(frame, censored, "censored")
    frames.as_frame(frames.split_off_named(frame._meta_nonempty, y, sample_weight, censored)[0])
    parts = [dask.delayed(_checked)(part, y, sample_weight, censored) for part in frame.to_delayed()]
    distinct, counts = tree_reduced(_joined, [dask.delayed(_survey)(part) for part in parts]).compute()
    counts.check(names)
    columns = columns_of(distinct, request.kernels)
    index = dask.delayed(partial(Indexed.of, columns), traverse=False)
    indexed = dask.persist(*map(index, parts))
    sample = tree_reduced(
        RowSample.joined, [dask.delayed(Indexed.sample)(part) for part in indexed]
    ).compute()
    plan = Plan.of(columns, names, counts, sample, request.likelihood)
    entries = dask.delayed(partial(Plan.entries, plan), traverse=False)
    n_parts = -(-int(counts.readings.sum()) // _ROWS_PER_PART)
    table = DaskTable.of(list(map(entries, indexed)), plan.n_sites, n_parts)
    return Training(plan, table, partial(_n_lacking, parts))


def answers(
    X: Any, names: list[Hashable], function: Callable[[pd.DataFrame], list[Array]], labels: list[str]
) -> list[Any]:
    frame = _opened(X)
    if set(names) <= set(frame.columns):
        frame = frame[names]
    meta = pd.DataFrame(columns=labels, index=frame._meta.index, dtype=float)
    results = frame.map_partitions(partial(_answered, function, labels), meta=meta)
    return [results[label] for label in labels]


def _as_columns(frame: Any, values: Any, option: str) -> tuple[Any, Any]:
    if values is None or frames.names_in(values, frame):
        return frame, values
    if isinstance(values, dd.Series):
        return frame.assign(**{f"({option})": values}), f"({option})"
    if not isinstance(values, dd.DataFrame):
        raise TypeError(f"With a partitioned X, {option} must be the name of a column, or a Dask Series.")
    columns = {f"({option} {name})": values[name] for name in values.columns}
    return frame.assign(**columns), list(columns)


def _checked(part: pd.DataFrame, *names: Any) -> frames.CheckedRows:
    return frames.checked_rows(*frames.split_off_named(part, *names))


def _n_lacking(parts: list[Any], names: list[Hashable]) -> int:
    return sum(dask.compute(*(dask.delayed(n_lacking)(part, names) for part in parts)))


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


Survey = tuple[dict[Hashable, pd.Series], Counts]


def _survey(rows: frames.CheckedRows) -> Survey:
    distinct = {name: values.dropna().drop_duplicates() for name, values in rows.frame.items()}
    return distinct, Counts.of(rows)


def _joined(*surveys: Survey) -> Survey:
    joined = {name: _union([distinct[name] for distinct, _ in surveys]) for name in surveys[0][0]}
    for name, values in joined.items():
        if len(values) > _MOST_SITES:
            raise ValueError(
                f"Column {name!r} has more than {_MOST_SITES:,} distinct values, the limit with partitions. "
                "Round it to the precision that matters."
            )
    return joined, Counts._make(map(sum, zip(*(counts for _, counts in surveys), strict=True)))


def _union(parts: list[pd.Series]) -> pd.Series:
    parts = [part for part in parts if len(part)] or parts[:1]
    values = pd.concat(parts, ignore_index=True).drop_duplicates()
    # Partitions with different categories concatenate to plain values.
    return values.astype("category") if isinstance(parts[0].dtype, pd.CategoricalDtype) else values
