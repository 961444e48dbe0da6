"""Arrays whose noise is not uniform."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import scipy.io

import bayestensor as bt
from bayestensor.estimators.assessment import coverage_by_size
from bayestensor.foundations.typing import Array
from benchmarks.harness import Rows, data_path, processor_time, table, timed

_FILES = {
    "amino": ("amino/claus.mat", "X"),
    "sugar": ("arrays/sugar.mat", "X"),
    "hangzhou": ("arrays/hangzhou.mat", "tensor"),
}


def rms(values: Array) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))


def real_array(name: str) -> Array:
    """Dorrit is the samples and excitations that its file includes, at every second emission up to 480 nm."""
    if name in _FILES:
        return scipy.io.loadmat(data_path(_FILES[name][0]))[_FILES[name][1]].astype(float)
    if name == "dorrit":
        eem = scipy.io.loadmat(data_path("arrays/dorrit.mat"), squeeze_me=True, struct_as_record=False)["EEM"]
        samples, emissions, excitations = (each[0].astype(int) - 1 for each in eem.includ)
        return eem.data[np.ix_(samples, emissions[:231:2], excitations)].astype(float)
    from tensorly import datasets

    return np.array({"il2": datasets.load_IL2data, "pines": datasets.load_indian_pines}[name]().tensor, float)


def coverage_by_signal(model: Any, cells: Array, truth: Array) -> list[float]:
    lower, upper = model.predict_interval(cells)
    return coverage_by_size(model.predict(cells), (lower <= truth) & (truth <= upper))


def _fit(array: Array, **options: Any) -> bt.BayesianTensorTrain:
    with warnings.catch_warnings(action="ignore"):
        return bt.BayesianTensorTrain(**options).fit(array)


def _held_out(full: Array, pattern: tuple[int, ...], seed: int) -> tuple[Array, Array, Array]:
    """The array without a fifth of the positions of `pattern`, and the cells and values that it lost."""
    array = np.where(np.random.default_rng(seed).random(pattern) < 0.2, np.nan, full)
    cells = np.argwhere(np.isnan(array) & ~np.isnan(full))
    return array, cells, full[tuple(cells.T)]


@table
def noise_real() -> Rows:
    """Uneven noise: real arrays with 20% of the cells held out.

    Means over two masks, or eight for IL2, which is small. Coverage is that of 90% intervals, in each fifth
    of the predicted value and in its highest 5%.
    """
    for name in ("amino", "sugar", "dorrit", "hangzhou", "il2"):
        full = real_array(name)
        for noise in ("auto", "uniform"):
            results = []
            for seed in range(8 if name == "il2" else 2):
                array, cells, truth = _held_out(full, full.shape, seed)
                seconds, model = processor_time(partial(_fit, array, noise=noise))
                results.append(
                    [rms(model.predict(cells) - truth), seconds, *coverage_by_signal(model, cells, truth)]
                )
            error, seconds, *fifths, top = np.mean(results, axis=0)
            yield {
                "Array": name,
                "Noise": noise,
                "RMSE": error,
                "Coverage by fifth (%)": ", ".join(f"{100 * share:.0f}" for share in fifths),
                "Highest 5%": f"{top:.0%}",
                "Processor time (s)": seconds,
            }


@table
def noise_slabs() -> Rows:
    """Uneven noise: IL2 with 20% of its ligand × time slabs held out.

    Default settings. The peer is TensorLy's `parafac` with a mask, at the rank from 1 to 8 that does best on
    each mask's held-out cells.
    """
    import tensorly
    from tensorly.decomposition import parafac

    full, rows = real_array("il2"), []
    for seed in range(8):
        array, cells, truth = _held_out(full, (*full.shape[:2], 1, 1), seed)
        model, mask = _fit(array), 1.0 * ~np.isnan(array)
        lower, upper = model.predict_interval(cells)
        filled = np.nan_to_num(array, nan=np.nanmean(array))
        peers = (
            parafac(filled, rank, mask=mask, init="random", random_state=0, n_iter_max=200)
            for rank in range(1, 9)
        )
        theirs = min(rms(tensorly.cp_to_tensor(peer)[tuple(cells.T)] - truth) for peer in peers)
        rows.append((rms(model.predict(cells) - truth), theirs, np.mean((lower <= truth) & (truth <= upper))))
    for name, (ours, theirs, covered) in [*enumerate(rows), ("Mean", np.mean(rows, axis=0))]:
        yield {"Mask": name, "RMSE": ours, "TensorLy's": theirs, "90% coverage": f"{covered:.1%}"}


@table
def noise_edits() -> Rows:
    """Uneven noise: the amino data's noise level after an edit that makes slices dependent."""
    amino = real_array("amino")
    edits = {
        "None": amino,
        "A blank sample": np.concatenate([amino, 0 * amino[:1]]),
        "A copied sample": np.concatenate([amino, amino[:1]]),
        "Samples centred": amino - amino.mean(axis=0),
        "Emissions centred": amino - amino.mean(axis=1, keepdims=True),
        "Excitations centred": amino - amino.mean(axis=2, keepdims=True),
        "Padded with zeros": np.pad(amino, 4),
    }
    for name, array in edits.items():
        yield {"Edit": name, **{noise: _fit(array, noise=noise).noise_std_ for noise in ("auto", "uniform")}}


@table
def noise_bands() -> Rows:
    """Uneven noise: Indian Pines, with a noise level for each band that is log-uniform from 50 to 800.

    The RMSE is to the scene as published, whose own noise therefore counts as signal.
    """
    scene = real_array("pines")
    for seed in range(2):
        rng = np.random.default_rng(seed)
        levels = np.exp(rng.uniform(np.log(50), np.log(800), scene.shape[2]))
        noisy = scene + levels * rng.normal(size=scene.shape)
        model = _fit(noisy)
        yield {
            "Seed": seed,
            "Noisy": rms(noisy - scene),
            "Denoised": rms(model.reconstruct() - scene),
            "Order": model.order_,
            "Ranks": model.ranks_,
        }


@table
def noise_cost() -> Rows:
    """Uneven noise: what looking for it costs where the noise is white.

    The time with `noise="auto"` over that with `"uniform"`, each the best of three fits. Trains at 10 dB.
    """
    cases = {
        "The paper's array": (bt.datasets.PAPER_SHAPE, bt.datasets.PAPER_RANKS, 0.0),
        "The same, 30% missing": (bt.datasets.PAPER_SHAPE, bt.datasets.PAPER_RANKS, 0.3),
        "12×11×10×9, rank 3": ((12, 11, 10, 9), 3, 0.0),
        "1000×1000, rank 20": ((1000, 1000), 20, 0.0),
        "250³, rank 20": ((250,) * 3, 20, 0.0),
        "70⁴, rank 10": ((70,) * 4, 10, 0.0),
        "2²², rank 6": ((2,) * 22, 6, 0.0),
    }
    for name, (shape, ranks, share) in cases.items():
        array = bt.datasets.add_noise(bt.datasets.random_train(shape, ranks, 0), 10, 1)[0]
        if share:
            array[np.random.default_rng(2).random(shape) < share] = np.nan
        row: dict[str, Any] = {"Array": name}
        for column, given in (("Default", "auto"), ("Given ranks", ranks)):
            auto, uniform = (
                timed(partial(_fit, array, ranks=given, noise=noise), 3)[0] for noise in ("auto", "uniform")
            )
            row[column] = auto / uniform
        yield row
