"""The usable rows of a table, in memory or streamed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Rows:
    frame: Any
    """A pandas or Dask DataFrame, whose index is each row's number in the table."""
    n_rows: int
    """With those that have a gap."""
    n_complete: int
    gaps: pd.Series
    """For each column, how many rows are unusable for its lack."""

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        targets: Sequence[str] = (),
        modes: Sequence[str] = (),
        unfitted: Sequence[str] = (),
    ) -> Rows:
        complete = table[is_usable(table, targets, modes, unfitted)]
        return cls(complete, len(table), len(complete), fatal_gaps(table, targets, modes, unfitted).sum())

    def drawn(self, start: float, stop: float, seed: int) -> Any:
        """The rows from one share to another of a random order, which `seed` fixes."""
        if isinstance(self.frame, pd.DataFrame):
            return _drawn(self.frame, start, stop, seed)
        return self.frame.map_partitions(_drawn, start, stop, seed, meta=self.frame)


def is_usable(
    frame: pd.DataFrame, targets: Sequence[str], modes: Sequence[str] = (), unfitted: Sequence[str] = ()
) -> pd.Series:
    """Which rows have at least one of the targets, one of the modes, and all else that is fitted."""
    return ~fatal_gaps(frame, targets, modes, unfitted).any(axis=1)


def fatal_gaps(
    frame: pd.DataFrame, targets: Sequence[str], modes: Sequence[str] = (), unfitted: Sequence[str] = ()
) -> pd.DataFrame:
    """Which empty cells make their row unusable."""
    gaps = frame.isna()
    for names in map(list, filter(None, (targets, modes))):
        gaps.loc[~gaps[names].all(axis=1), names] = False
    gaps[list(unfitted)] = False
    return gaps


def _drawn(frame: pd.DataFrame, start: float, stop: float, seed: int) -> pd.DataFrame:
    order = np.random.default_rng([seed, *frame.index[:1]]).permutation(len(frame))
    return frame.iloc[np.sort(order[round(start * len(frame)) : round(stop * len(frame))])]
