"""Pictures of fitted models. Each draws on the Matplotlib axes given, or on new ones, and returns them.

| The question | The plot |
|---|---|
| Did the fit converge? | `elbo` |
| Which orders and ranks were compared? | `candidates` |
| What was kept of an array, and what removed? | `reconstruction` |
| What are the components, and how much of each is there? | `loadings`, `scores` |
| Does a sample distort the components? | `influence` |
| Where was the noise high? | `noise_levels`, `noise_map` |
| How does the target vary along a column, or over a place? | `factors` |
| What is predicted along one column, or beyond its end? | `curve` |
| What is predicted over two columns, and how surely? | `surface` |
| Do predictions match measurements? | `predictions` |
| Can the error bars be trusted? | `calibration` |
"""

from bayestensor.plot.arrays import reconstruction
from bayestensor.plot.checks import calibration, candidates, elbo, predictions
from bayestensor.plot.components import influence, loadings, noise_map, scores
from bayestensor.plot.functions import curve, factors, surface
from bayestensor.plot.noise import noise_levels

__all__ = [
    "calibration",
    "candidates",
    "curve",
    "elbo",
    "factors",
    "influence",
    "loadings",
    "noise_levels",
    "noise_map",
    "predictions",
    "reconstruction",
    "scores",
    "surface",
]
