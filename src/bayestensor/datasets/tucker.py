"""Readings of known Tucker ranks."""

from collections.abc import Sequence

import numpy as np

from bayestensor.foundations.typing import Array, Seed


def tucker_table(
    n_rows: int = 3000,
    ranks: Sequence[int] = (2, 3, 4),
    *,
    snr_db: float = 26.0,
    n_levels: int | None = 100,
    random_state: Seed = None,
) -> tuple[Array, Array, Array]:
    """Readings in the unit cube: 100 plus a Gaussian core combined with sines around non-zero means.

    Parameters
    ----------
    n_levels : int or None
        How many distinct values each column takes; None makes them all distinct.

    Returns
    -------
    X, y, clean : arrays
        The coordinates `(n_rows, len(ranks))`, and the readings with and without noise.
    """
    rng = np.random.default_rng(random_state)
    X = rng.random((n_rows, len(ranks)))
    if n_levels is not None:
        X = np.floor(X * n_levels) / n_levels
    operands: list = [rng.normal(size=ranks), list(range(1, len(ranks) + 1))]
    for mode, rank in enumerate(ranks):
        angles = np.pi * np.outer(X[:, mode], np.arange(1, rank + 1)) + rng.uniform(0, 2 * np.pi, rank)
        operands += [rng.uniform(0.5, 1.5, rank) + np.sin(angles), [0, mode + 1]]
    clean = 100 + np.einsum(*operands, [0])
    return X, clean + clean.std() * 10 ** (-snr_db / 20) * rng.normal(size=n_rows), clean
