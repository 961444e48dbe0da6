"""Arrays with missing cells, and new slices."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter, gaussian_filter1d

import bayestensor as bt
from bayestensor.dense.train.shapes import degrees_of_freedom
from bayestensor.foundations.typing import Array
from benchmarks.harness import Rows, data_path, processor_time, table, timed
from benchmarks.noise import real_array, rms

Shape = tuple[int, ...]
Gaps = Callable[[np.random.Generator], Array]

SEEDS = range(5)
FIELD = (10, 201, 301)
REAL = ("sugar", "hangzhou")


def _hide(array: Array, share: float, seed: int) -> Array:
    return np.where(np.random.default_rng([seed, 1]).random(array.shape) < share, np.nan, array)


def _without_block(array: Array, n_axes: int, seed: int) -> Array:
    corner = np.random.default_rng([seed, 1]).integers(8, size=n_axes)
    array = array.copy()
    array[tuple(slice(start, start + 10) for start in corner)] = np.nan
    return array


@table
def gaps_recovery() -> Rows:
    """Missing cells: the paper's array at 10 dB.

    Default settings, five seeds. The error is the RMSE to the clean array over σ√(dof/observed), a limit that
    holds for cells missing at random. Coverage is of the clean values in the missing cells, pooled.
    """
    patterns = {
        "30% at random": partial(_hide, share=0.3),
        "95% at random": partial(_hide, share=0.95),
        "A 10×10 block of two axes": partial(_without_block, n_axes=2),
        "A 10×10×10 block of three axes": partial(_without_block, n_axes=3),
    }
    dof = degrees_of_freedom(bt.datasets.PAPER_SHAPE, bt.datasets.PAPER_RANKS)
    for name, pattern in patterns.items():
        found, errors, covered = 0, [], []
        for seed in SEEDS:
            noisy, clean, noise_std = bt.datasets.paper_array(10, seed)
            array = pattern(noisy, seed=seed)
            model = bt.BayesianTensorTrain().fit(array)
            mean, std = model.reconstruct(return_std=True)
            found += (model.order_, model.ranks_) == ((0, 1, 2, 3, 4), bt.datasets.PAPER_RANKS)
            errors.append(rms(mean - clean) / noise_std / np.sqrt(dof / model.n_observations_))
            covered.append(np.mean((np.abs(mean - clean) < 1.645 * std)[np.isnan(array)]))
        yield {
            "Missing": name,
            "True order and ranks": f"{found} of {len(SEEDS)}",
            "Worst error over the limit": max(errors),
            "90% coverage": f"{np.mean(covered):.1%}",
        }


def _random(shape: Shape, rank: int | Shape, rng: np.random.Generator) -> Array:
    return bt.datasets.random_train(shape, rank, rng).to_array()


def _smooth(shape: Shape, rank: int, rng: np.random.Generator) -> Array:
    """A train whose cores are white noise, smoothed over a tenth of their axis."""
    bonds = [1, *[rank] * (len(shape) - 1), 1]
    cores = [
        gaussian_filter1d(rng.normal(size=(left, 3 * size, right)), size / 10, axis=1)[:, size : 2 * size]
        for left, size, right in zip(bonds, shape, bonds[1:], strict=False)
    ]
    return bt.Train(cores).to_array()


def _peaks(shape: Shape, rank: int, rng: np.random.Generator) -> Array:
    """Mixtures of Gaussian peaks, which lie anywhere on the last two axes: in the gaps too."""
    factors = [rng.uniform(size=(shape[0], rank))]
    for size in shape[1:]:
        distances = np.linspace(0, 1, size)[:, None] - rng.uniform(0.1, 0.9, rank)
        factors.append(np.exp(-((distances / rng.uniform(0.08, 0.2, rank)) ** 2) / 2))
    return np.einsum("ir,jr,kr->ijk", *factors)


def _at_random(pattern: Shape, share: float) -> Gaps:
    """`pattern` is the array's shape, with 1 along the missing fibres."""
    size = math.prod(pattern)
    return lambda rng: rng.permutation(size).reshape(pattern) < round(share * size)


def _dead_sensors(rng: np.random.Generator) -> Array:
    """Of 25 sensors on the second axis, 60% are dead for 30% to 95% of the first."""
    lengths = rng.uniform(0.3, 0.95, 25) * (rng.random(25) < 0.6)
    times = np.linspace(0, 1, 30)[:, None] - rng.uniform(0, 1 - lengths)
    return ((times >= 0) & (times < lengths))[..., None]


def _coverage_cases() -> dict[str, tuple[Callable[..., Array], float, Gaps]]:
    """The clean array, the SNR and the gaps."""
    small, paper = (30, 25, 20), bt.datasets.PAPER_SHAPE
    rank_3, smooth = partial(_random, small, 3), partial(_smooth, small, 3)
    first, last = (1, 25, 20), (30, 25, 1)
    x, y, z = np.meshgrid(*(np.linspace(0, 1, size) for size in small), indexing="ij", sparse=True)
    scatter = (y < z - 0.2) | (np.abs(y - 2 * z - 0.5) < 0.08)

    def scattered(shape: Shape, rank: int | Shape, snr_db: float, share: float) -> tuple:
        return partial(_random, shape, rank), snr_db, _at_random(shape, share)

    return {
        "Rank 4 at −8 dB, 50% at random": scattered(small, 4, -8, 0.5),
        "Rank 3 at −12 dB, 30% at random": scattered(small, 3, -12, 0.3),
        "Rank 3 at 20 dB, 96% at random": scattered(small, 3, 20, 0.96),
        "The paper's array at 10 dB, 99.5% at random": scattered(paper, bt.datasets.PAPER_RANKS, 10, 0.995),
        "2¹⁴ cells, rank 6 at −10 dB, 20% at random": scattered((2,) * 14, 6, -10, 0.2),
        "3⁹ cells, rank 6 at −5 dB, 70% at random": scattered((3,) * 9, 6, -5, 0.7),
        "Rank 3 at 20 dB, 70% of the fibres along the first axis": (rank_3, 20, _at_random(first, 0.7)),
        "Rank 3 at 20 dB, 80% of the fibres along the first axis": (rank_3, 20, _at_random(first, 0.8)),
        "Rank 3 at 60 dB, 70% of the fibres along the first axis": (rank_3, 60, _at_random(first, 0.7)),
        "Rank 3 at 20 dB, 70% of the fibres along the last axis": (rank_3, 20, _at_random(last, 0.7)),
        "Rank 3 at 20 dB, 80% of the fibres along the last axis": (rank_3, 20, _at_random(last, 0.8)),
        "Rank 3 at 20 dB, 25 of 30 slices": (rank_3, 20, _at_random((30, 1, 1), 25 / 30)),
        "Smooth, rank 3 at 20 dB, a scatter band and the triangle below": (smooth, 20, lambda _: scatter),
        "Smooth, rank 3 at 20 dB, a triangle of half the cells": (smooth, 20, lambda _: y + z > 1.001),
        "Smooth, rank 3 at 20 dB, a corner of two axes": (smooth, 20, lambda _: (x > 0.4) & (y > 0.4)),
        "Smooth, rank 3 at 20 dB, dead sensors": (smooth, 20, _dead_sensors),
        "Three peaks at 20 dB, a triangle of half the cells": (
            partial(_peaks, small, 3),
            20,
            lambda _: y + z > 1.001,
        ),
    }


@table
def gaps_coverage() -> Rows:
    """Missing cells: error bars where the data is faint or thin, or whole regions are missing.

    Default settings, eight seeds. Coverage is of the clean values in the missing cells, by 90% intervals. The
    error there is over the clean array's root mean square. Trains are 30×25×20 unless named. Smooth cores are
    noise smoothed over a tenth of their axis. The peaks are Gaussian, and may lie inside the gap.
    """
    for name, (signal, snr_db, gaps) in _coverage_cases().items():
        covered, errors = [], []
        for seed in range(8):
            rng = np.random.default_rng(seed)
            clean = signal(rng)
            missing = np.broadcast_to(gaps(rng), clean.shape)
            array = np.where(missing, np.nan, bt.datasets.add_noise(clean, snr_db, rng)[0])
            with warnings.catch_warnings(action="ignore"):
                mean, std = bt.BayesianTensorTrain().fit(array).reconstruct(return_std=True)
            covered.append(np.mean((np.abs(mean - clean) < 1.645 * std)[missing]))
            errors.append(rms((mean - clean)[missing]) / rms(clean))
        yield {
            "Case": name,
            "Median error": np.median(errors),
            "90% coverage": f"{np.mean(covered):.1%}",
            "Worst seed": f"{min(covered):.1%}",
        }


@table
def gaps_real() -> Rows:
    """Missing cells: real arrays with 40% of the cells held out at random.

    Default settings, five masks. Coverage is that of `predict_interval` on the held-out cells.
    """
    for name in REAL:
        full, results = real_array(name), []
        for seed in SEEDS:
            array = _hide(full, 0.4, seed)
            hidden = np.argwhere(np.isnan(array) & ~np.isnan(full))
            truth = full[tuple(hidden.T)]
            seconds, model = processor_time(partial(bt.BayesianTensorTrain().fit, array))
            lower, upper = model.predict_interval(hidden)
            results.append(
                (rms(model.predict(hidden) - truth), np.mean((lower <= truth) & (truth <= upper)), seconds)
            )
        errors, covered, times = np.transpose(results)
        yield {
            "Array": name,
            "Mean RMSE": errors.mean(),
            "Worst RMSE": errors.max(),
            "90% coverage": f"{covered.mean():.1%}",
            "Median processor time (s)": np.median(times),
        }


@table
def gaps_speed() -> Rows:
    """Missing cells: given ranks, beside `teneva.als`.

    Processor time. teneva runs its default 50 sweeps from `teneva.rand`, once, and takes the noise as
    uniform. Ours is the best of two fits. The RMSE is on the missing cells, against the clean values for the
    paper's array.
    """
    import teneva

    noisy, clean, _ = bt.datasets.paper_array(10, 0)
    sugar, hangzhou = map(real_array, REAL)
    cases = [
        ("sugar, 40% missing", _hide(sugar, 0.4, 0), sugar, [(5, 5), (8, 7), (12, 7)]),
        ("hangzhou, 40% missing", _hide(hangzhou, 0.4, 0), hangzhou, [(5, 5), (8, 8), (10, 10)]),
        ("The paper's array, 95% missing", _hide(noisy, 0.95, 0), clean, [bt.datasets.PAPER_RANKS]),
    ]
    for name, array, truth, all_ranks in cases:
        missing = np.isnan(array)
        for ranks in all_ranks:
            start = teneva.rand(array.shape, [1, *ranks, 1], seed=0)
            theirs, cores = processor_time(partial(teneva.als, np.argwhere(~missing), array[~missing], start))
            row = {"Array": name, "Ranks": ranks, "teneva (s)": theirs}
            errors = {"teneva's RMSE": rms((teneva.full(cores) - truth)[missing])}
            for label, noise in (("Default", "auto"), ("Uniform", "uniform")):
                ours, model = timed(
                    partial(bt.BayesianTensorTrain(ranks, noise=noise).fit, array), 2, time.process_time
                )
                row[f"{label} (s)"] = ours
                errors[f"{label} RMSE"] = rms((model.reconstruct() - truth)[missing])
            yield row | errors


def _fields() -> Iterator[tuple[str, Array, float]]:
    """Each clean field, and the noise to add."""
    rng, (n_days, n_north, n_east) = np.random.default_rng(0), FIELD
    for name, scales, noise_std in (("Wide eddies", (1.5, 12, 12), 0.3), ("Narrow eddies", (0.5, 6, 6), 0.1)):
        eddies = gaussian_filter(rng.normal(size=FIELD), scales, mode="wrap")
        yield name, 290 + 3 * eddies / eddies.std(), noise_std
    hours, north, east = np.ogrid[1 : 6 : n_days * 1j, -20 : 20 : n_north * 1j, 0 : 50 : n_east * 1j]
    plume = np.exp(-((north - 6 * np.sin(east / 7)) ** 2 + (east - 6 * hours) ** 2 / 6) / (8 * hours)) / hours
    yield "A plume", plume, 0.05 * plume.std()
    with warnings.catch_warnings(action="ignore"), xr.open_dataset(data_path("arrays/eraint_uvz.nc")) as file:
        winds = np.concatenate([file[name].to_numpy().reshape(6, 241, 480) for name in "uv"])
    yield "Winds", winds[:n_days, -n_north:, -n_east:].astype(float), 0.0


@table
def gaps_field() -> Rows:
    """Missing cells: fields of 10×201×301 with 80% gaps.

    Default settings, once, with the loops already compiled. Eddies are smoothed noise with a standard
    deviation of 3. The winds are ERA-Interim's, six maps of u and four of v, with no noise added. Clouds
    leave patches some ten pixels wide. The RMSE is to the clean field in the gaps, and coverage is that of
    `predict_interval` there.
    """
    bt.BayesianTensorTrain(1).fit(_hide(np.ones((4, 5, 6)), 0.2, 0))
    draws = np.random.default_rng(1).normal(size=FIELD)
    for name, clean, noise_std in _fields():
        noisy = np.random.default_rng(2).normal(clean, noise_std)
        for gaps, thickness in (("At random", draws), ("Clouds", gaussian_filter(draws, (0, 4, 4)))):
            missing = thickness < np.quantile(thickness, 0.8)
            with warnings.catch_warnings(action="ignore"):
                seconds, model = timed(
                    partial(bt.BayesianTensorTrain().fit, np.where(missing, np.nan, noisy))
                )
            lower, upper = model.predict_interval(np.argwhere(missing))
            yield {
                "Field": name,
                "Noise": noise_std,
                "Gaps": gaps,
                "Fit (s)": seconds,
                "Ranks": model.ranks_,
                "RMSE": rms((model.reconstruct() - clean)[missing]),
                "90% coverage": f"{np.mean((lower <= noisy[missing]) & (noisy[missing] <= upper)):.1%}",
            }


@table
def gaps_overhead() -> Rows:
    """Missing cells: the paper's array with 1% missing, beside its complete fit.

    10 dB. Processor time, the best of three fits.
    """
    noisy, _, _ = bt.datasets.paper_array(10, 0)
    for name, ranks in (("Given", bt.datasets.PAPER_RANKS), ("Automatic, with the order", "auto")):
        complete, with_gaps = (
            timed(partial(bt.BayesianTensorTrain(ranks).fit, array), 3, time.process_time)[0]
            for array in (noisy, _hide(noisy, 0.01, 0))
        )
        yield {
            "Ranks": name,
            "Complete (s)": complete,
            "1% missing (s)": with_gaps,
            "Ratio": with_gaps / complete,
        }


@table
def gaps_noise_cost() -> Rows:
    """Missing cells: what looking for uneven noise costs where the noise is white.

    The processor time with `noise="auto"` over that with `"uniform"`, each the best of three fits. Trains at
    10 dB.
    """
    cases = {
        "The paper's array, 30% missing": (bt.datasets.PAPER_SHAPE, bt.datasets.PAPER_RANKS, 0.3),
        "12×11×10×9, rank 3, 30% missing": ((12, 11, 10, 9), 3, 0.3),
        "500×500, rank 10, 50% missing": ((500, 500), 10, 0.5),
        "10×201×301, rank 5, 80% missing": (FIELD, 5, 0.8),
        "30×25×20, rank 3, 90% missing": ((30, 25, 20), 3, 0.9),
    }
    for name, (shape, ranks, share) in cases.items():
        array = _hide(bt.datasets.add_noise(bt.datasets.random_train(shape, ranks, 0), 10, 1)[0], share, 0)
        row: dict[str, str | float] = {"Array": name}
        for column, given in (("Default", "auto"), ("Given ranks", ranks)):
            auto, uniform = (
                timed(partial(bt.BayesianTensorTrain(given, noise=noise).fit, array), 3, time.process_time)[0]
                for noise in ("auto", "uniform")
            )
            row[column] = auto / uniform
        yield row


@table
def new_slices() -> Rows:
    """New slices: 20% of the sugar samples held out, with 40% of their cells hidden.

    Default settings. The errors are on the hidden cells; the baseline is the fitted samples' mean.
    Gaussian peaks are planted in one sample, and compared with the worst of the others; the data reach 409.
    """
    sugar = real_array("sugar")
    peak = np.outer(np.exp(-((np.arange(53) - 30) ** 2) / 8), np.exp(-((np.arange(7) - 3) ** 2) / 2))
    for seed in SEEDS:
        new, known = np.split(sugar[np.random.default_rng(seed).permutation(len(sugar))], [len(sugar) // 5])
        model, shown = bt.BayesianTensorTrain().fit(known), _hide(new, 0.4, seed)
        hidden = np.isnan(shown) & ~np.isnan(new)
        mean, std = model.transform(shown, return_std=True, include_noise=True)
        baseline = rms((np.ma.masked_invalid(known).mean(axis=0).filled(0) - new)[hidden])
        yield {
            "Split": seed,
            "RMSE": rms((mean - new)[hidden]),
            "Over the baseline's": rms((mean - new)[hidden]) / baseline,
            "90% coverage": f"{np.mean((np.abs(mean - new) < 1.645 * std)[hidden]):.1%}",
            "Largest misfit": model.misfit(shown[1:]).max(),
            **{f"With a peak of {top}": model.misfit(shown[0] + top * peak)[0] for top in (20, 40)},
        }
