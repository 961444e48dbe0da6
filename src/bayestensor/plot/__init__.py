"""Pictures of fitted models. Each draws on the Matplotlib axes given, or on new ones, and returns them.

| The question | The plot |
|---|---|
| Did the fit converge? | `elbo` |
| Which orders and ranks were compared? | `candidates` |
| What was kept of an array, and what removed? | `reconstruction` |
| How does the target vary along a column? | `factors` |
| What is predicted over two columns, and how surely? | `surface` |
| Do predictions match measurements? | `predictions` |
| Can the error bars be trusted? | `calibration` |
"""

from bayestensor.plot.arrays import reconstruction
from bayestensor.plot.checks import calibration, candidates, elbo, predictions
from bayestensor.plot.functions import factors, surface

__all__ = ["calibration", "candidates", "elbo", "factors", "predictions", "reconstruction", "surface"]
