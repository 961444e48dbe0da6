"""What `predict` asks of a model for the rows of a table, and its account of them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayestensor.cli.printing import Outcome
from bayestensor.cli.queries import as_queries, matching, reading_of
from bayestensor.estimators.description import active_modes, by_target, is_array_model, quantity_of
from bayestensor.foundations.typing import Array

_STATISTICS = ("mean", "std", "lower", "upper")
_PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


class Part(NamedTuple):
    given: pd.DataFrame
    """The input's own columns."""
    rows: pd.DataFrame
    """The model's columns, as they were read."""
    notes: Sequence[str]


class Questions:
    """Answers part after part, and keeps count."""

    def __init__(
        self,
        model: Any,
        level: float,
        include_noise: bool,
        quantiles: Sequence[float],
        thresholds: Sequence[tuple[str, float]],
    ) -> None:
        self._model, self._level, self._include_noise = model, level, include_noise
        self._targets = reading_of(model).roles[0]
        limits = [
            (target and matching(target, self._targets, "targets"), limit) for target, limit in thresholds
        ]
        self._questions: list[Callable[[Any], Any]] = []
        self.units: dict[str, str] = {}
        """Of each result, by its name."""
        for target, own in zip(self._targets, by_target(model), strict=True):
            names = [*_STATISTICS, *(f"q{100 * q:.12g}" for q in quantiles)]
            self.units |= {f"{target}_{name}": quantity_of(own)[1] for name in names}
            self._questions.append(partial(self._statistics, own))
            if quantiles:
                self._questions.append(partial(own.predict_quantile, q=quantiles))
            for limit in dict.fromkeys(limit for name, limit in limits if name in ("", target)):
                self.units[f"{target}_above_{limit:.15g}"] = ""
                self._questions.append(partial(own.exceedance, threshold=limit))
        self.names = list(self.units)
        self._counts = dict.fromkeys(("n_rows", "n_skipped", "n_incomplete", "n_outside"), 0)
        self._notes: list[str] = []
        self._of_what = "a new measurement" if include_noise else "the signal"

    def beside(self, part: Part) -> pd.DataFrame:
        """The columns given, then the results. Earlier results among them are renamed."""
        given, (answerable, queries) = part.given, self._queries(part)
        results = np.full((len(answerable), len(self.names)), np.nan)
        if answerable.any():
            results[answerable] = np.column_stack([question(queries) for question in self._questions])
        suffix = "_input"
        while any(name + suffix in given for name in self.names):
            suffix += "_"
        given = given.rename(columns={name: name + suffix for name in self.names})
        return given.assign(**dict(zip(self.names, results.T, strict=True)))

    def aggregated(self, parts: Iterable[Part], by: Sequence[str], weights: str | None) -> pd.DataFrame:
        """A row for each group: its labels, its number of rows, and the results."""
        givens, frames, notes = zip(*parts, strict=True)
        given, rows = (pd.concat(each, ignore_index=True) for each in (givens, frames))
        answerable, queries = self._queries(Part(given, rows, [note for own in notes for note in own]))
        if not answerable.any():
            raise ValueError("there are no rows with a coordinate to aggregate")
        table = given.assign(**{name: rows[name] for name in rows})[answerable]
        is_whole = list(by) == ["all"] and "all" not in table
        keys = (
            [pd.Series("all", table.index, name="group")] if is_whole else [_key(table, each) for each in by]
        )
        groups = table.groupby(keys, observed=True, dropna=False)
        weight = weights and pd.to_numeric(table[matching(weights, list(table), "columns")], errors="coerce")
        results = self._model.aggregate(queries, groups.ngroup().to_numpy(), weight, self._level)
        self._of_what = "the mean of each group's measurements"
        sizes = groups.size().rename("n_rows").reset_index(allow_duplicates=True)
        return sizes.assign(**dict(zip(self.names, results.to_numpy().T, strict=True)))

    def outcome(self) -> Outcome:
        remarks = {
            "n_skipped": "Rows without the coordinates for a prediction get none",
            "n_incomplete": "Rows that lack a coordinate are averaged over it, with wider error bars",
            "n_outside": "Rows outside the range of the data, or of a new category, are extrapolated",
        }
        notes = list(dict.fromkeys(self._notes))
        notes += [f"{text}: {self._counts[key]:,}." for key, text in remarks.items() if self._counts[key]]
        lines = {
            "rows": f"{self._counts['n_rows']:,}",
            "columns": ", ".join(self.names),
            "interval": f"{100 * self._level:g}%, for {self._of_what}",
        }
        facts = self._counts | {"columns": self.names, "level": self._level}
        return Outcome(facts, {f"Predictions of {', '.join(self._targets)}": lines}, notes)

    def _queries(self, part: Part) -> tuple[Array, Any]:
        """Which rows can be answered, and those as the model takes them."""
        known = part.rows[[mode.name for mode in active_modes(self._model)]].notna().to_numpy()
        of_array = is_array_model(self._model)
        answerable, queries = known.all(axis=1) if of_array else known.any(axis=1), None
        self._notes += part.notes
        self._counts["n_rows"] += len(known)
        self._counts["n_skipped"] += int((~answerable).sum())
        self._counts["n_incomplete"] += int((answerable & ~known.all(axis=1)).sum())
        if answerable.any():
            queries, notes = as_queries(self._model, part.rows[answerable])
            self._notes += notes
            self._counts["n_outside"] += 0 if of_array else int(self._model.outside(queries).sum())
        return answerable, queries

    def _statistics(self, model: Any, queries: Any) -> Array:
        mean, std = model.predict(queries, return_std=True, include_noise=self._include_noise)
        if self._include_noise:
            ends = model.predict_interval(queries, level=self._level)
        elif is_array_model(model):
            ends = mean + np.outer([-1, 1], ndtri(0.5 + self._level / 2) * std)
        else:
            ends = model.predict_interval(queries, level=self._level, include_noise=False)
        return np.column_stack([mean, std, *ends])


def _key(table: pd.DataFrame, spec: str) -> pd.Series:
    """A column, or the start of the period in which each of its dates lies."""
    name, _, period = spec.rpartition(":")
    if period.lower() not in _PERIODS or not name or spec in table:
        return table[matching(spec, list(table), "columns")]
    dates = table[matching(name, list(table), "columns")]
    if not pd.api.types.is_datetime64_any_dtype(dates):
        raise ValueError(f"--aggregate {spec}: {name} is not one of the model's columns of dates")
    return dates.dt.to_period(_PERIODS[period.lower()]).dt.start_time
