"""Tables as users pass them, checked once and turned into the entry engine's problem."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from bayestensor.entry.data.blocks import observed_blocks
from bayestensor.entry.data.entries import MemoryTable, Table
from bayestensor.estimators.tables.columns import Column, kind_of
from bayestensor.estimators.tables.places import geographic, given_place
from bayestensor.foundations.kernels import Kernel, Matern
from bayestensor.foundations.typing import Array

# Sums of larger ones could overflow.
_LARGEST_READING = 1e300


class CheckedRows(NamedTuple):
    frame: pd.DataFrame
    target: Array
    weight: Array


class Training(NamedTuple):
    columns: list[Column]
    target_name: Any
    table: Table
    """In the target's own units."""
    n_rows: int


def in_pandas(data: Any) -> Any:
    """A table or column of Polars, Arrow or the like in pandas, with its names and types. Others stay."""
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data) if data.dtype.names else data
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return wrapped.to_pandas().rename(wrapped.name or None)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    elif wrapped is data and hasattr(data, "__arrow_c_stream__"):
        wrapped = nw.from_arrow(data, backend="pyarrow")
    if not isinstance(wrapped, nw.DataFrame):
        return data
    from bayestensor.foundations.parquet import without_row_numbers

    return without_row_numbers(wrapped.to_arrow()).to_pandas(ignore_metadata=True, date_as_object=False)


def as_frame(X: Any) -> pd.DataFrame:
    X = in_pandas(X)
    if isinstance(X, Mapping) and not issparse(X):
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        if X.columns.has_duplicates:
            raise ValueError(
                f"X has several columns named {X.columns[X.columns.duplicated()][0]!r}. Rename them."
            )
        if X.empty:
            raise ValueError(f"X has {len(X)} rows and {X.shape[1]} columns, but needs at least one of each.")
        return X
    if isinstance(X, np.ma.MaskedArray):
        return as_frame(pd.DataFrame(X))
    if isinstance(X, list | tuple) and len(X) and np.iterable(X[0]) and not isinstance(X[0], str):
        # NumPy would turn the numbers of a row into text if the row also holds a label.
        return as_frame(pd.DataFrame(list(X)))
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False), copy=False)


def split_off_named(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Take the target and the weights out of `X`, where they are given as names of its columns."""
    X, parts, taken = pd.DataFrame(X) if type(X) is dict else in_pandas(X), [], []
    for option, value in (("y", y), ("sample_weight", sample_weight)):
        if isinstance(value, str):
            position_of(value, list(getattr(X, "columns", [])), option)
            taken.append(value)
        parts.append(X[value] if isinstance(value, str) else in_pandas(value))
    return (X.drop(columns=taken) if taken else X), parts[0], parts[1]


def selected(X: Any, names: Sequence[Hashable], owner: str) -> pd.DataFrame:
    """The training columns of a query: by name where both have names, otherwise by position."""
    frame = as_frame(X)
    if _is_positional(names) or _is_positional(frame.columns):
        if frame.shape[1] != len(names):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {owner} is expecting {len(names)} features as input."
            )
        if set(frame.columns) != set(names):
            frame = frame.set_axis(list(names), axis=1)
    if missing := [name for name in names if name not in frame.columns]:
        raise ValueError(f"X lacks the columns {missing}. The model was fitted on {list(names)}.")
    frame = frame[list(names)]
    require_complete(frame)
    return frame


def require_complete(frame: pd.DataFrame) -> None:
    counts = frame.isna().sum()
    if counts.any():
        gaps = ", ".join(f"{count} in column {name!r}" for name, count in counts.items() if count)
        raise ValueError(f"X has missing values (NaN): {gaps}. Drop those rows, for instance with dropna().")


def checked_target(y: Any, n_rows: int) -> Array:
    y = in_pandas(y)
    name = f"y ({y.name!r})" if isinstance(getattr(y, "name", None), str) else "y"
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.filled(y.astype(float), np.nan)
    values = pd.Series(column_or_1d(y, warn=True) if n_rows else y)
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(values)} values.")
    if count := values.isna().sum():
        raise ValueError(f"{name} has missing values (NaN) in {count} rows. Drop those rows.")
    if values.dtype.kind in "mM":
        raise TypeError(f"{name} holds times, but must hold numbers.")
    try:
        numbers = values.to_numpy(float)
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    if count := np.count_nonzero(np.abs(numbers) > _LARGEST_READING):
        raise ValueError(f"{name} contains infinity, or a value near it, in {count} rows. Drop those rows.")
    return numbers


def checked_weights(sample_weight: Any, n_rows: int) -> Array:
    weight = np.asarray(1.0 if sample_weight is None else sample_weight, float)
    if weight.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight needs one number for each of {n_rows} rows, not shape {weight.shape}."
        )
    if not ((weight >= 0) & np.isfinite(weight)).all():
        raise ValueError("sample_weight must hold finite numbers of zero or more.")
    return np.broadcast_to(weight, n_rows)


def kernels_by_column(kernels: Any, names: Sequence[Hashable]) -> list[Kernel | None]:
    given = kernels if isinstance(kernels, Mapping) else dict.fromkeys(names, kernels)
    chosen: list[Kernel | None] = [None] * len(names)
    place = given_place(kernels, names) or object()
    for column, kernel in given.items():
        if isinstance(kernel, Kernel):
            for name in column if column == place else [column]:
                chosen[position_of(name, names, "kernels")] = kernel
        elif not (isinstance(kernel, str) and kernel == "auto"):
            raise TypeError(
                f"kernels must be 'auto', a kernel of bayestensor.kernels, or a dict of them, not {kernel!r}."
            )
    return chosen


def position_of(column: Any, names: Sequence[Hashable], option: str) -> int:
    """Of a column given by name or by number."""
    if column in names:
        return list(names).index(column)
    if isinstance(column, int | np.integer) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"{option} names the column {column!r}, but X has the columns {list(names)}.")


def training_set(X: Any, y: Any, sample_weight: Any, kernels: Any) -> Training:
    rows = checked_rows(as_frame(X), y, sample_weight)
    require_rows(len(rows.target))
    columns = columns_of(dict(rows.frame.items()), kernels)
    index, values, weight = entries_of(columns, rows)
    n_sites = [len(column.sites) for column in columns]
    table = MemoryTable(observed_blocks(index, n_sites, values, weight), n_sites)
    return Training(columns, getattr(y, "name", None), table, len(values))


def checked_rows(frame: pd.DataFrame, y: Any, sample_weight: Any) -> CheckedRows:
    """Without the rows of weight zero."""
    rows = CheckedRows(frame, checked_target(y, len(frame)), checked_weights(sample_weight, len(frame)))
    require_complete(frame)
    return rows if rows.weight.all() else CheckedRows(*(part[rows.weight > 0] for part in rows))


def columns_of(values: dict[Hashable, pd.Series], kernels: Any) -> list[Column]:
    if isinstance(kernels, Kernel):
        kernels = {name: kernels for name in values if kind_of(values[name]) != "category"}
    chosen = kernels_by_column(kernels, list(values))
    by_name = dict(zip(values, chosen, strict=True))
    sphere = geographic({name: values[name] for name in values if isinstance(by_name[name], Matern | None)})
    columns = [Column.of(name, values[name], by_name[name], name in sphere[:1]) for name in values]
    return [replace(column, is_latitude=column.name in sphere[1:]) for column in columns]


def entries_of(columns: list[Column], rows: CheckedRows) -> tuple[list[Array], Array, Array]:
    """Each mode's site, the target and the weight."""
    index = [column.site_of(rows.frame[column.name]) for column in columns]
    return index, rows.target, rows.weight


def require_rows(n_rows: int) -> None:
    if n_rows == 0:
        raise ValueError("There is nothing to fit: the table has no rows, or all sample weights are zero.")


def _is_positional(names: Sequence[Hashable]) -> bool:
    return list(names) == list(range(len(names)))
