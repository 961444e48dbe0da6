"""Small tables with a known signal."""

import numpy as np
import pandas as pd


def surface(n_rows=400, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"depth": rng.integers(0, 40, n_rows) / 4, "time": rng.integers(0, 60, n_rows).astype(float)}
    )
    clean = 3 + np.sin(X.depth / 2) * np.cos(X.time / 12) + X.depth / 10
    return X, (clean + noise * rng.normal(size=n_rows)).rename("oxygen"), clean


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def coverage(model, X, y, level=0.9):
    lower, upper = model.predict_interval(X, level)
    return np.mean((lower <= y) & (y <= upper))
