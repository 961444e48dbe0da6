"""How well a model's predictions and intervals agree with measurements."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestensor.estimators.description import is_array_model, modes_of
from bayestensor.foundations.typing import Array

LEVELS = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
SAMPLE_SIZE = 5000
"""Enough measurements to know the coverage of a 90% interval to about one point."""
_EPSILON = 1e-12
_FEWEST_BY_SIZE = 200


@dataclass(frozen=True)
class Assessment:
    """It is saved in a model's notes: see docs/model-file.md."""

    n: int
    held_out: bool
    rmse: float
    mae: float
    spread: float
    """The standard deviation of the measurements: the error of always predicting their mean."""
    levels: list[float]
    coverages: list[float]
    by_size: list[float] | None = None
    """Of an array: the 90% coverage in each fifth of the predicted value, and in its highest 5%."""

    @property
    def coverage_by_size(self) -> str:
        *fifths, top = (f"{share:.0%}" for share in self.by_size or ())
        return f"{', '.join(fifths)} by fifths of the predicted value, lowest first; {top} of its highest 5%"

    @property
    def coverage(self) -> float:
        """The share of measurements inside their 90% interval."""
        return self.coverages[self.levels.index(0.9)]


def assess(model: Any, X: Any, y: Array, held_out: bool, censored: Array | None = None) -> Assessment:
    """Censored readings count towards the coverage, but not the errors."""
    kind = getattr(model, "likelihood_", "gaussian")
    exact = np.ones(len(y), bool) if censored is None else censored == 0
    errors, centred = (y - model.predict(X))[exact], y[exact] - y[exact].sum() / max(exact.sum(), 1)
    if kind == "angle":
        centred = y - np.angle(np.exp(1j * np.radians(y)).sum(), deg=True)
        errors, centred = ((part + 180) % 360 - 180 for part in (errors, centred))
    inside = list(
        _inside(model, X, y)
        if kind in ("gaussian", "angle") and exact.all()
        else _chances_inside(model, X, y, censored)
    )
    return Assessment(
        n=len(y),
        held_out=held_out,
        rmse=_root_mean_square(errors),
        mae=float(np.abs(errors).sum() / max(len(errors), 1)),
        spread=_root_mean_square(centred),
        levels=list(LEVELS),
        coverages=[float(np.mean(each)) for each in inside],
        by_size=coverage_by_size(model.predict(X), inside[LEVELS.index(0.9)])
        if is_array_model(model) and len(y) >= _FEWEST_BY_SIZE
        else None,
    )


def coverage_by_size(predictions: Array, is_covered: Array) -> list[float]:
    """The share covered in each fifth of the predicted values, and then in their highest 5%."""
    ordered = is_covered[np.argsort(predictions, kind="stable")]
    return [float(part.mean()) for part in (*np.array_split(ordered, 5), ordered[-len(ordered) // 20 :])]


def noted_assessment(model: Any) -> Assessment | None:
    """The one that the command line saved for this model, or for this one of its targets."""
    noted = model.notes.get("assessments", {}).get(
        getattr(model, "target_name_", None), model.notes.get("assessment")
    )
    return noted and Assessment(**noted)


def _inside(model: Any, X: Any, y: Array) -> Iterator[Array]:
    # Rounding must not count against a model that reproduces its data exactly.
    slack = 4 * np.spacing(np.abs(y))
    for level in LEVELS:
        low, high = model.predict_interval(X, level=level)
        if getattr(model, "likelihood_", None) == "angle":
            yield (y - low) % 360 <= (high - low) % 360
        else:
            yield (low - slack <= y) & (y <= high + slack)


def _chances_inside(model: Any, X: Any, y: Array, censored: Array | None) -> Iterator[Array]:
    """A count, a zero or a censored reading spans a range of probabilities, a share of which is inside."""
    first, last = (1 - model.exceedance(X, values) for values in (np.nextafter(y, -np.inf), y))
    if censored is not None:
        first, last = np.choose(censored + 1, [0, first, last]), np.choose(censored + 1, [first, last, 1])
    first, last = first - _EPSILON, last + _EPSILON
    for level in LEVELS:
        yield np.diff(np.clip([first, last], (1 - level) / 2, (1 + level) / 2), axis=0) / (last - first)


def measurements(model: Any, X: Any, y: Any = None, limit: int = SAMPLE_SIZE) -> tuple[Any, Array]:
    """Queries and their values: a random `limit` of the sound rows `X, y`, or of an array `X`."""
    rng = np.random.default_rng(0)
    if y is None:
        if not is_array_model(model):
            raise ValueError("pass the measured values `y` with the rows `X`")
        cells, values = _cells(as_fitted(model, X), limit, rng)
        outliers = set(map(tuple, model.outlier_cells_))
        sound = np.array([tuple(cell) not in outliers for cell in cells], dtype=bool)
        return cells[sound], values[sound]
    y = np.asarray(y, dtype=float)
    sound = ~np.isnan(y)
    if getattr(model, "n_outliers_", 0):
        sound &= ~model.outliers(X, np.nan_to_num(y))
    sound = np.flatnonzero(sound)
    rows = np.sort(rng.choice(sound, min(limit, len(sound)), replace=False))
    return (X.iloc[rows] if hasattr(X, "iloc") else np.asarray(X)[rows]), y[rows]


def as_fitted(model: Any, X: Any) -> Any:
    """The bare cells of `X` in the model's order of axes, with NaN where it is masked."""
    if hasattr(X, "dims"):
        names = [mode.name for mode in modes_of(model)]
        X = (X.transpose(*names) if set(X.dims) == set(names) else X).data
    if tuple(X.shape) != tuple(model.shape_):
        raise ValueError(f"the data has shape {tuple(X.shape)}, but the model has {tuple(model.shape_)}")
    return np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X


def _cells(array: Any, limit: int, rng: np.random.Generator) -> tuple[Array, Array]:
    if isinstance(array, np.ndarray) and np.isnan(array.min()):
        observed = np.flatnonzero(~np.isnan(array))
        flat = rng.choice(observed, min(limit, len(observed)), replace=False)
    else:
        flat = rng.choice(array.size, min(limit, array.size), replace=False)
    indices = np.unravel_index(np.sort(flat), array.shape)
    values = np.asarray(getattr(array, "vindex", array)[indices], dtype=float)
    return np.stack(indices, axis=1)[~np.isnan(values)], values[~np.isnan(values)]


def _root_mean_square(values: Array) -> float:
    largest = np.abs(values).max(initial=0)
    return float(largest * np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0
