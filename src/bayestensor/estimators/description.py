"""A fitted model in plain values, for the notebook, the plots, the report and the command line."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from html import escape
from typing import Any

import numpy as np

from bayestensor.dense.noise.model import NO_NOISE, long_axes
from bayestensor.foundations.processes.kernels import Categorical, Cycle, Matern, Periodic, Sum, Trend
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class Mode:
    """An axis of the array, or a column of the table."""

    key: Any
    """What the model's methods call it."""
    name: str
    label: str
    """Its name and units."""
    values: Array
    """The coordinates of an axis, the categories of a column, or the two ends of a continuous column."""
    is_continuous: bool = False
    is_zoned: bool = False
    """Whether its times had a time zone. `values` are then in UTC."""

    def as_query(self, values: Any) -> Any:
        """Values like its own, as the model's methods take them."""
        if not self.is_zoned:
            return values
        import pandas as pd

        return pd.to_datetime(values, utc=True)

    def grid(self, n_points: int) -> Array:
        """Evenly spaced points over a continuous column; all the values of any other mode."""
        if not self.is_continuous:
            return self.values
        return evenly_spaced(self.values[0], self.values[1], n_points)


def evenly_spaced(low: Any, high: Any, n_points: int) -> Array:
    if not isinstance(low, np.datetime64 | np.timedelta64):
        return np.linspace(low, high, n_points)
    microseconds = np.linspace(0, (high - low) / np.timedelta64(1, "us"), n_points)
    return low + microseconds.round().astype("timedelta64[us]")


def is_array_model(model: Any) -> bool:
    return hasattr(model, "shape_")


def has_components(model: Any) -> bool:
    """Whether it is a `BayesianCP`."""
    return hasattr(model, "sample_axis_")


def modes_of(model: Any) -> list[Mode]:
    if is_array_model(model):
        return [_axis(model, number) for number in range(len(model.shape_))]
    units = {mode["name"]: mode["units"] for mode in model.notes.get("reading", {}).get("modes", [])}
    return [
        Mode(
            key,
            name := key if isinstance(key, str) else f"x{key}",
            _with_units(name, "UTC" if model.zoned_[key] else units.get(key)),
            np.asarray(model.domains_[key]),
            is_continuous=not isinstance(_kernel_of(model, key), Categorical),
            is_zoned=model.zoned_[key],
        )
        for key in model.domains_
    ]


def active_modes(model: Any) -> list[Mode]:
    """Without the columns that were left out as idle."""
    return [mode for mode in modes_of(model) if mode.key not in getattr(model, "idle_columns_", ())]


def carried_on(model: Any) -> list[Mode]:
    """The columns of a table along which a trend or a cycle continues beyond the data."""
    kernels = [(mode, _kernel_of(model, mode.key)) for mode in active_modes(model)]
    return [
        mode
        for mode, kernel in kernels
        if any(isinstance(term, Trend | Cycle | Periodic) for term in getattr(kernel, "terms", [kernel]))
    ]


def find_mode(modes: list[Mode], wanted: Any) -> Mode:
    """The mode with this name or position."""
    for number, mode in enumerate(modes):
        if wanted in (mode.name, number, number - len(modes)):
            return mode
    raise ValueError(
        f"the model has no mode {wanted!r}; its modes are {', '.join(mode.name for mode in modes)}"
    )


def quantity_of(model: Any) -> tuple[str, str]:
    """The name and the units of what the model predicts."""
    if not is_array_model(model):
        names, reading = model.target_names_, model.notes.get("reading", {})
        columns = [reading["target"], *reading.get("other_targets", [])] if reading else []
        units = [column["units"] for column in columns if [column["name"]] == names]
        return ", ".join(map(target_label, names)), "".join(units)
    labels = model.labels_
    attrs = labels.attrs if labels else {}
    name = attrs.get("long_name") or (labels and labels.name) or model.notes.get("variable") or "value"
    return str(name), str(attrs.get("units", ""))


def target_label(name: Any) -> str:
    return name if isinstance(name, str) else "y" if name is None else f"y{name}"


def by_target(model: Any) -> list[Any]:
    """A model for each of its targets."""
    names = getattr(model, "target_names_", ())
    return list(map(model.of_target, names)) if len(names) > 1 else [model]


def quantity_label(model: Any) -> str:
    return _with_units(*quantity_of(model))


def facts(model: Any) -> dict[str, Any]:
    """What `bayestensor info --json` prints."""
    modes = modes_of(model)
    found = {
        "model": type(model).__name__,
        "modes": [mode.name for mode in modes],
        "ranks": list(map(int, model.ranks_)),
        "elbo": float(model.elbo_),
        "noise_std": np.asarray(model.noise_std_, float).tolist(),
        "n_parameters": int(model.n_parameters_),
        "n_observations": int(model.n_observations_),
        "converged": bool(model.converged_),
    }
    if hasattr(model, "order_"):
        found["order"] = [int(link) for link in model.order_]
    if has_components(model):
        found["weights"] = model.weights_.tolist()
        found["nonnegative"] = [modes[axis].name for axis in model.nonnegative_]
    if is_array_model(model):
        return found | {"shape": list(map(int, model.shape_))} | _cell_facts(model, modes)
    kernels = {mode.name: _kernel_name(_kernel_of(model, mode.key)) for mode in modes}
    idle = [mode.name for mode in modes if mode.key in model.idle_columns_]
    found |= {
        "targets": list(map(target_label, model.target_names_)),
        "likelihood": model.likelihood_,
        "noise_by": model.noise_by_,
        "n_incomplete": model.n_incomplete_,
        "n_censored": model.n_censored_,
        "place": model.place_ and [mode.name for mode in modes if mode.key in model.place_],
        "n_places": model.place_ and len(model.places_),
        "idle": idle,
        "field": model.field_ is not None,
        "held_out_rmse": model.held_out_rmse_,
    }
    return found | {"target": quantity_of(model)[0], "kernels": kernels, "n_outliers": model.n_outliers_}


def summary(model: Any) -> dict[str, str]:
    """The same in a few short lines."""
    found = facts(model)
    names, ranks, count = found["modes"], found["ranks"], found["n_observations"]
    order, lines = found.get("order"), {}
    if is_array_model(model):
        gaps = 1 - count / math.prod(found["shape"])
        shape = " × ".join(map(str, found["shape"]))
        lines["data"] = f"{shape}, {count:,} cells" + (f" ({gaps:.1%} missing)" if gaps > 0 else "")
    else:
        used = [mode.name for mode in active_modes(model)]
        lines["data"] = f"{found['target']} by {', '.join(used)}; {count:,} rows"
        lines["data"] += f", {found['n_incomplete']:,} with a missing coordinate" * bool(
            found["n_incomplete"]
        )
        lines["data"] += f"; {found['n_censored']:,} readings censored" * bool(found["n_censored"])
        if found["place"]:
            lines["place"] = f"{listed(found['place'])}, as one mode: {found['n_places']:,} places"
        if found["idle"]:
            lines["no effect"] = f"{listed(found['idle'])}; left out"
            ranks, order = _without_idle(found)
        lines["likelihood"] = _for_each_target(model, lambda own: own.likelihood_)
    if order:
        lines["order"] = " – ".join([*names, "target"][axis] for axis in order)
    if "weights" in found:
        lines["components"] = f"{ranks[0]}, of sizes {', '.join(map(figure, found['weights']))}"
        lines["non-negative"] = ", ".join(found["nonnegative"]) or "no axis"
    else:
        lines["ranks"] = ", ".join(map(str, ranks)) or "1"
    if "kernels" in found:
        kernels = {mode_name(found, name): found["kernels"][name] for name in used}
        lines["kernels"] = ", ".join(f"{name}: {kernel}" for name, kernel in kernels.items())
        lines["field"] = "yes, for what neighbouring readings share" if found["field"] else "none"
    lines["noise std"] = _for_each_target(
        model, lambda own: f"{figure(float(own.noise_std_))} {quantity_of(own)[1]}".strip()
    )
    if found.get("noise_by") is not None:
        along = "the place" if found["noise_by"] == model.place_ else found["noise_by"]
        lines["noise std"] += f", varying with {along}"
    if is_array_model(model):
        lines |= cell_lines(found)
    if found.get("place") and all(own.held_out_rmse_ for own in by_target(model)):
        lines["held-out RMSE"] = _for_each_target(model, _errors_by_place)
    lines["parameters"] = f"{found['n_parameters']:,}"
    if is_array_model(model) and count >= 2 * found["n_parameters"]:
        lines["parameters"] += f" (one for every {count // found['n_parameters']:,} cells)"
    lines["ELBO"] = f"{found['elbo']:,.1f}" + ("" if found["converged"] else " (not converged)")
    return lines


def _without_idle(found: dict[str, Any]) -> tuple[list[int], list[int] | None]:
    """The ranks and any order, of the columns that the model uses. The others end a train."""
    ranks, idle = found["ranks"], [found["modes"].index(name) for name in found["idle"]]
    if "order" in found:
        return ranks[: -len(idle)], found["order"][: -len(idle)]
    return (ranks if len(ranks) == 1 else np.delete(ranks, idle).tolist()), None


def cell_lines(found: dict[str, Any]) -> dict[str, str]:
    """The summary's lines on an array's noise levels, outliers and unobserved parts."""
    lines = {}
    if levels := found["noise_levels"]:
        ranges = (f"{figure(each['low'])} to {figure(each['high'])} by {each['by']}" for each in levels)
        lines["noise levels"] = "; ".join(ranges)
    if count := found["n_outliers"]:
        lines["outliers"] = f"{_counted(count, 'cell')} set aside"
    parts = [f"{_counted(count, 'slice')} of {name}" for name, count in found["empty_slices"].items()]
    if count := found["n_unobserved"]:
        parts.insert(0, f"{_counted(count, 'fibre')} along {found['unobserved_along']}")
    if parts:
        lines["never observed"] = f"{listed(parts)}; filled from the rest"
    return lines


def noise_levels(model: Any) -> list[tuple[list[Mode], Array]]:
    """The noise std by each set of axes that it varies with, at the median of the other levels.

    The levels by signal have no axes. Cells that were set to zero have NaN.
    """
    noise, modes = model.noise_, modes_of(model)
    tables = [np.where(table > 2 * NO_NOISE, table, np.nan) for table in noise.levels]
    tables += [] if noise.signal_levels is None else [noise.signal_levels]
    medians = [float(np.nanmedian(table)) for table in tables]
    axes = [*([modes[axis] for axis in long_axes(table)] for table in noise.levels), []]
    typical = noise.std * math.sqrt(math.prod(medians))
    return [
        (along, typical * np.sqrt(table.squeeze() / median))
        for along, table, median in zip(axes, tables, medians, strict=False)
        if np.nanmax(table) > np.nanmin(table)
    ]


def _cell_facts(model: Any, modes: list[Mode]) -> dict[str, Any]:
    levels = [
        {
            "by": " × ".join(mode.name for mode in along) or "signal",
            "low": float(np.nanmin(stds)),
            "high": float(np.nanmax(stds)),
        }
        for along, stds in noise_levels(model)
    ]
    mask = model.unobserved_
    along = (
        None if mask is None else next(mode.name for mode in modes if mask.shape[mode.key] < len(mode.values))
    )
    return {
        "noise_levels": levels,
        "n_outliers": model.n_outliers_,
        "n_unobserved": 0 if mask is None else int(mask.sum()),
        "unobserved_along": along,
        "empty_slices": {
            mode.name: count for mode, count in zip(modes, model.empty_slices_, strict=False) if count
        },
    }


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}"


def mode_name(found: dict[str, Any], column: str) -> str:
    """From a model's `facts`: the column's name, or that of the place of which it is a part."""
    return f"({', '.join(found['place'])})" if column in (found.get("place") or ()) else column


def held_out_groups(model: Any) -> str:
    """What `--holdout-by` held out, in words; empty without it."""
    if not (noted := model.notes.get("holdout_by")):
        return ""
    count, name = f"{noted['n_held_out']:,} of the {noted['n_groups']:,}", listed(noted["columns"])
    if noted["kind"] == "end":
        return f"all rows from {noted['start']} on, the last {count} values of {name}"
    return f"all rows of {count} " + ("places" if noted["kind"] == "places" else f"values of {name}")


def summary_html(model: Any) -> str:
    left = 'style="text-align: left"'
    rows = (
        f"<tr><th {left}>{key}</th><td {left}>{escape(text)}</td></tr>"
        for key, text in summary(model).items()
    )
    return f"<table><caption {left}><b>{escape(type(model).__name__)}</b></caption>{''.join(rows)}</table>"


def figure(value: Any) -> str:
    """A number to about three digits, a date without a needless time of day, or a label."""
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[m]")).replace("T", " ").removesuffix(" 00:00")
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:.0f}" if 100 <= abs(float(value)) < 1e7 else f"{value:.3g}"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _axis(model: Any, number: int) -> Mode:
    labels = model.labels_
    name = str(labels.dims[number]) if labels else f"dim_{number}"
    coordinate = labels.coords.get(labels.dims[number]) if labels else None
    if coordinate is None:
        return Mode(number, name, name, np.arange(model.shape_[number]))
    label = _with_units(coordinate.attrs.get("long_name", name), coordinate.attrs.get("units"))
    return Mode(number, name, label, coordinate.to_numpy())


def _with_units(name: str, units: str | None) -> str:
    return f"{name} [{units}]" if units else name


def _kernel_of(model: Any, column: Any) -> Any:
    return model.kernels_[model.place_ if column in (model.place_ or ()) else column]


def _for_each_target(model: Any, words: Callable[[Any], str]) -> str:
    models = by_target(model)
    return ", ".join(f"{quantity_of(own)[0]}: " * (len(models) > 1) + words(own) for own in models)


def _errors_by_place(model: Any) -> str:
    errors, kinds = model.held_out_rmse_, {"rows": "at known places", "places": "at new places"}
    return " and ".join(f"{figure(errors[kind])} {where}" for kind, where in kinds.items() if kind in errors)


def _kernel_name(kernel: Any) -> str:
    if isinstance(kernel, Sum):
        return " + ".join(map(_kernel_name, kernel.terms))
    if isinstance(kernel, Cycle):
        period = kernel.period
        return "cycle of " + (
            f"{period / timedelta(days=1):.5g} d" if isinstance(period, timedelta) else f"{period:g}"
        )
    if isinstance(kernel, Matern):
        return f"Matérn {2 * (kernel.nu or 0):.0f}/2"
    return type(kernel).__name__.lower()
