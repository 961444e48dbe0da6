"""`bayestensor components`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayestensor.cli.outputs import check_output, spare_source
from bayestensor.cli.printing import Outcome
from bayestensor.estimators.description import Mode, has_components, modes_of
from bayestensor.estimators.loading import load
from bayestensor.files.formats import suffix
from bayestensor.files.tables.write import TABLE_OUTPUTS, write_csv, write_sheets, write_table
from bayestensor.foundations.typing import Array

_CURVE_POINTS = 200


def run(model_file: Path, with_rows: bool, output: Path | None = None, level: float = 0.9) -> Outcome:
    if output:
        check_output(output, [model_file], TABLE_OUTPUTS)
    model = load(model_file)
    if not hasattr(model, "weights_"):
        raise ValueError(
            f"{model_file} holds a {type(model).__name__}, whose parts have no meaning one by one. For "
            "components, fit with --form cp"
        )
    if output:
        spare_source(output, model, model_file)
    later_in_place = (getattr(model, "place_", None) or ())[1:]
    axes = [_Axis(model, mode) for mode in modes_of(model) if mode.key not in later_in_place]
    weights = pd.DataFrame(model.weights_.T)
    weights.columns = (
        [f"weight_{number + 1}" for number in weights] if model.weights_.ndim > 1 else ["weight"]
    )
    facts = {"weights": model.weights_.tolist(), "modes": [axis.name for axis in axes]}
    lines = {"components": str(len(weights)), "axes": ", ".join(axis.name for axis in axes)}
    outcome = Outcome(facts, {"Components": lines})
    if output and suffix(output) == ".xlsx":
        write_sheets(_sheets(model, axes, weights), output)
        outcome.written["components"] = str(output)
        return outcome
    table = pd.concat([axis.long(weights, level) for axis in axes], ignore_index=True)
    return with_table(outcome, "components", table, output, with_rows)


def with_table(
    outcome: Outcome, what: str, table: pd.DataFrame, output: Path | None, with_rows: bool
) -> Outcome:
    """With the table written to `output`, or else put in the JSON object, or else printed."""
    if output:
        write_table([table], output)
        outcome.written[what] = str(output)
    elif with_rows:
        outcome.facts["rows"] = json.loads(
            table.to_json(orient="records", date_format="iso", double_precision=15)
        )
    else:
        write_csv([table], sys.stdout.buffer)
        outcome.is_aside = True
    return outcome


class _Axis:
    """The loadings of one axis, column or place. Those of the samples are scores, times the weights."""

    def __init__(self, model: Any, mode: Mode) -> None:
        self.key, self.name = mode.key, mode.name
        self.labels = pd.DataFrame({mode.label: mode.as_query(mode.grid(_CURVE_POINTS))})
        self.is_samples = has_components(model) and mode.key == model.sample_axis_
        self.least = 0.0 if mode.key in getattr(model, "nonnegative_", ()) else -np.inf
        if has_components(model):
            found = model.factor(mode.key, return_std=True, scaled=self.is_samples)
        elif mode.key in (model.place_ or ()):
            self.name, self.labels = " ".join(map(str, model.place_)), model.places_
            found = model.loadings(mode.key, return_std=True)
        else:
            found = model.loadings(mode.key, self.labels[mode.label], return_std=True)
        self.mean, self.std = map(np.asarray, found)

    def wide(self, **more: Array) -> pd.DataFrame:
        kind, numbers = "score" if self.is_samples else "loading", range(self.mean.shape[1])
        columns = {f"{kind}_{number + 1}": self.mean[:, number] for number in numbers}
        columns |= {f"{kind}_{number + 1}_std": self.std[:, number] for number in numbers}
        table = pd.DataFrame(columns | more)
        return self.labels.join(table, lsuffix="_label")

    def long(self, weights: pd.DataFrame, level: float) -> pd.DataFrame:
        mean, std, size = self.mean.T.ravel(), self.std.T.ravel(), len(self.mean)
        reach = ndtri(0.5 + level / 2) * std
        return pd.DataFrame(
            {
                "axis": self.name,
                "label": np.tile(self.labels.astype(str).agg(" ".join, axis=1), len(weights)),
                "component": np.repeat(np.arange(1, len(weights) + 1), size),
                "kind": "score" if self.is_samples else "loading",
                "value": mean,
                "std": std,
                "lower": np.maximum(mean - reach, self.least),
                "upper": mean + reach,
                **{name: np.repeat(column.to_numpy(), size) for name, column in weights.items()},
            }
        )


def _sheets(model: Any, axes: list[_Axis], weights: pd.DataFrame) -> dict[str, pd.DataFrame]:
    sheets = {}
    for axis in axes:
        more = {"leverage": np.asarray(model.leverage(axis.key))} if axis.is_samples else {}
        if axis.is_samples and "misfit" in model.notes:
            more["misfit"] = np.asarray(model.notes["misfit"])
        sheets[axis.name] = axis.wide(**more)
    others = {"weights": pd.DataFrame({"component": weights.index + 1}).join(weights)}
    if has_components(model) and len(model.candidates_):
        others["candidates"] = model.candidates_
    return sheets | {f"model {name}" if name in sheets else name: table for name, table in others.items()}
