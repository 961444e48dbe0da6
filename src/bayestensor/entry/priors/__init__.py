"""The priors of a mode's latent functions."""

from bayestensor.entry.priors.base import Prior
from bayestensor.entry.priors.chains import CategoricalPrior, ChainPrior, MaternPrior, is_ordered
from bayestensor.entry.priors.periodic import PeriodicPrior
from bayestensor.entry.priors.place import PlacePrior, Places

__all__ = [
    "CategoricalPrior",
    "ChainPrior",
    "MaternPrior",
    "PeriodicPrior",
    "PlacePrior",
    "Places",
    "Prior",
    "is_ordered",
]
