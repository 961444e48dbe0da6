"""Synthetic data with a known truth, made as in the two papers."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array, Seed

__all__ = [
    "add_noise",
    "paper_array",
    "paper_surface",
    "random_train",
    "surface_first_factor",
    "surface_second_factor",
]

PAPER_SHAPE = (20, 19, 18, 17, 16)
PAPER_RANKS = (6, 5, 4, 3)


def random_train(shape: Sequence[int], ranks: int | Sequence[int], random_state: Seed = None) -> Train:
    """A train with uniformly drawn orthonormal cores, and singular values uniform on [0.5, 2.5].

    `ranks` holds the M−1 inner ranks. One integer is clipped at each bond to what the shape can hold.
    """
    rng = np.random.default_rng(random_state)
    bonds = [1, *_inner_ranks(shape, ranks)]
    cores = [
        _random_frame(left * size, right, rng).reshape(left, size, right)
        for left, size, right in zip(bonds, shape, bonds[1:], strict=False)
    ]
    last = _random_frame(shape[-1], bonds[-1], rng) * rng.uniform(0.5, 2.5, bonds[-1])
    return Train([*cores, last.T[:, :, None]])


def add_noise(clean: ArrayLike | Train, snr_db: float, random_state: Seed = None) -> tuple[Array, float]:
    """`clean` plus white noise, and the noise's standard deviation.

    `snr_db` is the variance of the signal over that of the noise, in decibels.
    """
    signal = np.asarray(clean)
    noise_std = float(signal.std()) * 10 ** (-snr_db / 20)
    noisy = np.random.default_rng(random_state).normal(0.0, noise_std, signal.shape)
    noisy += signal
    return noisy, noise_std


def paper_array(snr_db: float = 10.0, random_state: Seed = None) -> tuple[Array, Array, float]:
    """The tensor train paper's 20×19×18×17×16 array of ranks (6, 5, 4, 3): `(noisy, clean, noise_std)`.

    The same `random_state` gives the same clean array at every `snr_db`.
    """
    rng = np.random.default_rng(random_state)
    clean = random_train(PAPER_SHAPE, PAPER_RANKS, rng).to_array()
    noisy, noise_std = add_noise(clean, snr_db, rng)
    return noisy, clean, noise_std


def surface_first_factor(s: ArrayLike) -> Array:
    """sin²(2πs) cos(2πs): the latent function of the first column of `paper_surface`."""
    angle = 2 * np.pi * np.asarray(s)
    return np.sin(angle) ** 2 * np.cos(angle)


def surface_second_factor(t: ArrayLike) -> Array:
    """exp(−2t) sin(1.5πt): the latent function of the second column of `paper_surface`."""
    return np.exp(-2 * np.asarray(t)) * np.sin(1.5 * np.pi * np.asarray(t))


def paper_surface(
    n_rows: int = 650, noise_std: float = 0.02, random_state: Seed = None
) -> tuple[Array, Array, Array]:
    """The functional paper's rank-1 surface at uniform points of the unit square: `(X, y, clean)`."""
    rng = np.random.default_rng(random_state)
    X = rng.uniform(size=(n_rows, 2))
    clean = surface_first_factor(X[:, 0]) * surface_second_factor(X[:, 1])
    return X, clean + rng.normal(0.0, noise_std, n_rows), clean


def _random_frame(n_rows: int, n_columns: int, rng: np.random.Generator) -> Array:
    frame, triangle = np.linalg.qr(rng.standard_normal((n_rows, n_columns)))
    # QR's own choice of signs is not uniform.
    return frame * np.sign(np.diag(triangle))


def _inner_ranks(shape: Sequence[int], ranks: int | Sequence[int]) -> list[int]:
    wanted = [ranks] * (len(shape) - 1) if isinstance(ranks, int | np.integer) else list(ranks)
    if len(wanted) != len(shape) - 1 or min(*shape, *wanted, 1) < 1:
        raise ValueError(f"Give positive sizes and {len(shape) - 1} positive ranks, not {shape} and {ranks}.")
    if isinstance(ranks, int | np.integer):
        return [min(ranks, math.prod(shape[:cut]), math.prod(shape[cut:])) for cut in range(1, len(shape))]
    bonds = [1, *wanted, 1]
    for mode, size in enumerate(shape):
        if max(bonds[mode : mode + 2]) > size * min(bonds[mode : mode + 2]):
            raise ValueError(
                f"Mode {mode} of size {size} cannot join ranks {bonds[mode]} and {bonds[mode + 1]}: neither "
                "may exceed the size times the other."
            )
    return wanted
