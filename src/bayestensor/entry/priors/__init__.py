"""The priors of a mode's latent functions."""

from bayestensor.entry.priors.base import Prior
from bayestensor.entry.priors.chains import CategoricalPrior, ChainPrior, MaternPrior, is_ordered
from bayestensor.entry.priors.periodic import PeriodicPrior

__all__ = ["CategoricalPrior", "ChainPrior", "MaternPrior", "PeriodicPrior", "Prior", "is_ordered"]
