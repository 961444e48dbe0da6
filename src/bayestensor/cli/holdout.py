"""Which rows `fit` holds out for its test: random ones, whole groups, or the end of a time column."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestensor.cli.fitting import MOST_TESTED
from bayestensor.files.tables.reading import Column
from bayestensor.files.tables.rows import Rows

GROUPS_SHARE = 0.2
_SIZE = "(rows in the group)"


class Split(NamedTuple):
    kept: Any
    """The rows of the trial fit, in memory or streamed."""
    tested: pd.DataFrame
    notes: dict[str, Any]
    """For the model's: see docs/model-file.md."""


def sample_of(rows: Rows, share: float, limit: int, seed: int) -> pd.DataFrame:
    """About `limit` rows at most, from the first `share` of the draw."""
    return _computed(rows.drawn(0, min(share, limit / rows.n_complete), seed))


def at_random(rows: Rows, share: float, seed: int) -> Split:
    return Split(rows.drawn(share, 1, seed), sample_of(rows, share, MOST_TESTED, seed), {})


def by_groups(rows: Rows, column: Column, model: Any, share: float) -> Split:
    """Hold out a share of the column's distinct values. A row without one may be of any, so is on no side."""
    place = next((own for own in (model.place_, model.lon_lat_) if column.name in (own or ())), None)
    names, longitude = list(place or [column.name]), model.lon_lat_ and model.lon_lat_[0]
    counts = (
        _computed(_in_parts(rows.frame, _group_sizes, names, longitude))
        .groupby(names, observed=True)[_SIZE]
        .sum()
    )
    n_held = min(max(round(share * len(counts)), 1), len(counts) - 1)
    if n_held < 1:
        raise ValueError(f"--holdout-by {column.name} needs at least two different values in that column")
    is_time = column.kind in ("date", "duration")
    order = np.random.default_rng(model.random_state).permutation(len(counts))
    held, kept = (
        counts.iloc[part] for part in np.split(np.arange(len(counts))[::-1] if is_time else order, [n_held])
    )
    trial, test = (
        _in_parts(rows.frame, _in_groups, groups.index.to_frame(index=False), longitude)
        for groups in (kept, held)
    )
    noted = {
        "columns": names,
        "kind": "end" if is_time else "places" if place else "groups",
        "n_groups": len(counts),
        "n_held_out": n_held,
    }
    if is_time:
        noted["start"] = str(held.index.min()).removesuffix(" 00:00:00")
    tested = sample_of(Rows(test, held.sum(), held.sum(), rows.gaps), 1, MOST_TESTED, model.random_state)
    return Split(trial, tested, {"holdout_by": noted})


def _keys(frame: pd.DataFrame, names: list[str], longitude: str | None) -> pd.DataFrame:
    """A longitude is the same in either convention."""
    keys = frame[names]
    return keys.assign(**{longitude: (keys[longitude] % 360).round(9)}) if longitude in names else keys


def _group_sizes(frame: pd.DataFrame, names: list[str], longitude: str | None) -> pd.DataFrame:
    return _keys(frame, names, longitude).groupby(names, observed=True).size().reset_index(name=_SIZE)


def _in_groups(frame: pd.DataFrame, groups: pd.DataFrame, longitude: str | None) -> pd.DataFrame:
    keys = pd.MultiIndex.from_frame(_keys(frame, list(groups), longitude))
    return frame[keys.isin(pd.MultiIndex.from_frame(groups))]


def _in_parts(frame: Any, function: Any, *arguments: Any) -> Any:
    def applied(part: pd.DataFrame) -> pd.DataFrame:
        return function(part, *arguments)

    if isinstance(frame, pd.DataFrame):
        return applied(frame)
    return frame.map_partitions(applied, meta=applied(frame._meta))


def _computed(frame: Any) -> pd.DataFrame:
    return frame if isinstance(frame, pd.DataFrame) else frame.compute()
