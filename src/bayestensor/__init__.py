"""Bayesian tensor decomposition: compact models of noisy multi-way data, with error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayestensor import datasets, kernels, plot
    from bayestensor.estimators.arrays.cp.estimator import BayesianCP
    from bayestensor.estimators.arrays.tensor_train import BayesianTensorTrain
    from bayestensor.estimators.limits import RankWarning
    from bayestensor.estimators.loading import load
    from bayestensor.estimators.tables.functional import FunctionalCP, FunctionalTensorTrain, FunctionalTucker
    from bayestensor.foundations.trains.train import Train

__version__ = "0.1.0"
__all__ = [
    "BayesianCP",
    "BayesianTensorTrain",
    "FunctionalCP",
    "FunctionalTensorTrain",
    "FunctionalTucker",
    "RankWarning",
    "Train",
    "datasets",
    "kernels",
    "load",
    "plot",
]

# Names are imported on first use, so that the command line starts without SciPy or Numba.
_HOMES = {
    "BayesianCP": "estimators.arrays.cp.estimator",
    "BayesianTensorTrain": "estimators.arrays.tensor_train",
    "FunctionalCP": "estimators.tables.functional",
    "FunctionalTensorTrain": "estimators.tables.functional",
    "FunctionalTucker": "estimators.tables.functional",
    "RankWarning": "estimators.limits",
    "Train": "foundations.trains.train",
    "load": "estimators.loading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
