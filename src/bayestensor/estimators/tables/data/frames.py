"""Tables as users pass them, checked once."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from bayestensor.estimators.tables.modes.naming import position_of
from bayestensor.foundations.typing import Array

# Sums of larger ones could overflow.
_LARGEST_READING = 1e300


class CheckedRows(NamedTuple):
    frame: pd.DataFrame
    target: Array
    """(n, targets), with NaN where one of several was not measured."""
    weight: Array
    censored: Array
    """Like `target`: −1, 0 or +1."""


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
    from bayestensor.foundations.storage.parquet import without_row_numbers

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


def split_off_named(X: Any, *values: Any) -> tuple[Any, ...]:
    """Take the target, weights and censoring out of `X`, where they are given as names of its columns."""
    X, parts, taken = pd.DataFrame(X) if type(X) is dict else in_pandas(X), [], []
    for option, value in zip(("y", "sample_weight", "censored"), values, strict=True):
        names = names_in(value, X)
        for name in names:
            position_of(name, list(getattr(X, "columns", [])), option)
        taken += names
        parts.append(X[value if isinstance(value, str) else names] if names else in_pandas(value))
    return (X.drop(columns=taken) if taken else X), *parts


def names_in(value: Any, X: Any) -> list[str]:
    """The names that an argument gives in place of values: one, or a list of them."""
    if isinstance(value, str):
        return [value]
    is_text = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return list(value) if is_text and set(value) & set(getattr(X, "columns", [])) else []


def selected(X: Any, names: Sequence[Hashable], owner: str, idle: Sequence[Hashable] = ()) -> pd.DataFrame:
    """The training columns of a query: by name where both have names, otherwise by position.

    By name, the `idle` ones may be absent, and are then all gaps.
    """
    frame = as_frame(X)
    if _is_positional(names) or _is_positional(frame.columns):
        if frame.shape[1] != len(names):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {owner} is expecting {len(names)} features as input."
            )
        if set(frame.columns) != set(names):
            frame = frame.set_axis(list(names), axis=1)
    if missing := [name for name in names if name not in frame.columns and name not in idle]:
        raise ValueError(f"X lacks the columns {missing}. The model was fitted on {list(names)}.")
    return frame.reindex(columns=list(names))


def require_complete(frame: pd.DataFrame) -> None:
    counts = frame.isna().sum()
    if counts.any():
        gaps = ", ".join(f"{count} in column {name!r}" for name, count in counts.items() if count)
        raise ValueError(f"X has missing values (NaN): {gaps}. Drop those rows, for instance with dropna().")


def target_names(y: Any) -> list[Hashable]:
    """Of its columns; None for one without a name."""
    shape = getattr(y, "shape", None) or np.asarray(y, object).shape
    if len(shape) == 2 and shape[1] > 1:
        names = list(getattr(y, "columns", range(shape[1])))
        if len(set(names)) < len(names):
            raise ValueError(f"The targets {names} must have different names.")
        return [name if isinstance(name, str) else k for k, name in enumerate(names)]
    name = y.columns[0] if isinstance(y, pd.DataFrame) and shape[1] else getattr(y, "name", None)
    return [name if isinstance(name, str) else None]


def checked_targets(y: Any, n_rows: int) -> Array:
    """(n, targets). Only one of several may be NaN."""
    y = in_pandas(y)
    if len(target_names(y)) == 1:
        return checked_target(y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] else y, n_rows)[
            :, None
        ]
    frame = y if isinstance(y, pd.DataFrame) else pd.DataFrame(np.asanyarray(y))
    return np.column_stack([checked_target(values, n_rows, allow_nan=True) for _, values in frame.items()])


def checked_censoring(censored: Any, target: Array) -> Array:
    if censored is None:
        return np.broadcast_to(np.int8(0), target.shape)
    frame = pd.DataFrame(in_pandas(censored)) if np.ndim(censored) in (1, 2) else pd.DataFrame()
    if frame.shape != target.shape:
        raise ValueError(f"censored needs a value for each of y's, but has shape {np.shape(censored)}.")
    codes = np.empty(target.shape)
    for k, (_, values) in enumerate(frame.items()):
        sign = -1 if pd.api.types.infer_dtype(values) == "boolean" else 1
        codes[:, k] = sign * pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    codes[np.isnan(target)] = 0
    if not np.isin(codes, (-1, 0, 1)).all():
        raise ValueError(
            "censored must be true where the value lies below y, and false elsewhere; or −1, 0 and +1 for "
            "below, at and above."
        )
    return codes.astype(np.int8)


def checked_target(y: Any, n_rows: int, allow_nan: bool = False) -> Array:
    y = in_pandas(y)
    name = f"y ({y.name!r})" if isinstance(getattr(y, "name", None), str) else "y"
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.filled(y.astype(float), np.nan)
    values = pd.Series(column_or_1d(y) if n_rows else y)
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(values)} values.")
    if not allow_nan and (count := values.isna().sum()):
        raise ValueError(f"{name} has missing values (NaN) in {count} rows. Drop those rows.")
    if values.dtype.kind in "mM":
        raise TypeError(f"{name} holds times, but must hold numbers.")
    try:
        numbers = values.to_numpy(float, na_value=np.nan)
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    if count := np.count_nonzero(np.abs(numbers) > _LARGEST_READING):
        raise ValueError(f"{name} contains infinity, or a value near it, in {count} rows. Drop those rows.")
    return numbers


def checked_weights(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> Array:
    weight = np.asarray(1.0 if sample_weight is None else sample_weight, float)
    if weight.shape not in ((), (n_rows,)):
        raise ValueError(f"{name} needs one number for each of {n_rows} rows, not shape {weight.shape}.")
    if not ((weight >= 0) & np.isfinite(weight)).all():
        raise ValueError(f"{name} must hold finite numbers of zero or more.")
    return np.broadcast_to(weight, n_rows)


def checked_rows(X: Any, y: Any, sample_weight: Any, censored: Any) -> CheckedRows:
    """Without the rows of weight zero, or without any reading."""
    target = checked_targets(y, len(X))
    rows = CheckedRows(X, target, checked_weights(sample_weight, len(X)), checked_censoring(censored, target))
    used = (rows.weight > 0) & ~np.isnan(target).all(axis=1)
    return rows if used.all() else CheckedRows(*(part[used] for part in rows))


def _is_positional(names: Sequence[Hashable]) -> bool:
    return list(names) == list(range(len(names)))
