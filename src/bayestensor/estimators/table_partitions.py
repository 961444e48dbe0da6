"""Dask DataFrames and Parquet folders as tables. Their rows stay on the workers."""

import os
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.estimators import tables
from bayestensor.foundations.typing import Array

try:
    import dask
    import dask.dataframe as dd

    from bayestensor.entry.dask_table import DaskTable, tree_reduced
except ImportError as error:
    raise ImportError("Reading a table from a path needs Dask: install bayestensor's dask extra.") from error

# Every worker gets each mode's moments with every pass, and one machine smooths them.
_MOST_SITES = 2_000_000
_ROWS_PER_PART = 2**20


def training_set(X: Any, y: Any, sample_weight: Any, kernels: Any) -> tables.Training:
    frame, y, sample_weight = tables.split_off_named(_opened(X), y, sample_weight)
    tables.as_frame(frame._meta_nonempty)
    for option, value in (("y", y), ("sample_weight", sample_weight)):
        if value is not None and not (
            isinstance(value, dd.Series) and value.npartitions == frame.npartitions
        ):
            raise TypeError(
                f"With partitioned X, {option} must be a column's name or a Series partitioned alike."
            )
    weights = [None] * frame.npartitions if sample_weight is None else sample_weight.to_delayed()
    parts = [
        dask.delayed(tables.checked_rows)(*part)
        for part in zip(frame.to_delayed(), y.to_delayed(), weights, strict=True)
    ]
    surveys = [dask.delayed(_survey)(part) for part in parts]
    distinct, summaries, n_rows = tree_reduced(_joined, surveys).compute()
    target = tables.standardiser(y, summaries)
    columns = tables.columns_of(distinct, kernels)
    shared = dask.delayed(partial(tables.entries_of, columns, target), traverse=False)
    table = DaskTable.of(
        [shared(part) for part in parts],
        [len(column.sites) for column in columns],
        -(-n_rows // _ROWS_PER_PART),
    )
    return tables.Training(columns, target, table, n_rows)


def answers(
    X: Any, names: list[Hashable], function: Callable[[pd.DataFrame], list[Array]], labels: list[str]
) -> list[Any]:
    frame = _opened(X)
    if set(names) <= set(frame.columns):
        frame = frame[names]
    meta = pd.DataFrame(columns=labels, index=frame._meta.index, dtype=float)
    results = frame.map_partitions(partial(_answered, function, labels), meta=meta)
    return [results[label] for label in labels]


def _opened(X: Any) -> Any:
    return dd.read_parquet(X) if isinstance(X, str | os.PathLike) else X


def _answered(
    function: Callable[[pd.DataFrame], list[Array]], labels: list[str], part: pd.DataFrame
) -> pd.DataFrame:
    values = function(part) if len(part) else [np.empty(0)] * len(labels)
    return pd.DataFrame(dict(zip(labels, values, strict=True)), index=part.index)


Survey = tuple[dict[Hashable, pd.Series], list[Array], int]


def _survey(rows: tables.CheckedRows) -> Survey:
    distinct = {name: values.drop_duplicates() for name, values in rows.frame.items()}
    return distinct, [tables.target_summary(rows.target, rows.weight)], len(rows.frame)


def _joined(*surveys: Survey) -> Survey:
    filled = [distinct for distinct, _, n_rows in surveys if n_rows] or [surveys[0][0]]
    joined = {name: _union([part[name] for part in filled]) for name in filled[0]}
    for name, values in joined.items():
        if len(values) > _MOST_SITES:
            raise ValueError(
                f"Column {name!r} has more than {_MOST_SITES:,} distinct values, the limit for a partitioned table. "
                "Round it to the precision that matters."
            )
    return (
        joined,
        [summary for _, own, _ in surveys for summary in own],
        sum(n_rows for *_, n_rows in surveys),
    )


def _union(parts: list[pd.Series]) -> pd.Series:
    values = pd.concat(parts, ignore_index=True).drop_duplicates()
    # Partitions with different categories concatenate to plain values.
    return values.astype("category") if isinstance(parts[0].dtype, pd.CategoricalDtype) else values
