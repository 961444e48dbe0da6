"""How a target's readings arise from the Gaussian model's noisy value, the latent."""

from bayestensor.entry.likelihoods.angle import Angle
from bayestensor.entry.likelihoods.base import Likelihood
from bayestensor.entry.likelihoods.binary import Binary
from bayestensor.entry.likelihoods.count import Count
from bayestensor.entry.likelihoods.gaussian import Gaussian
from bayestensor.entry.likelihoods.positive import Positive

LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in (Gaussian, Positive, Count, Binary, Angle)
}

__all__ = ["LIKELIHOODS", "Angle", "Binary", "Count", "Gaussian", "Likelihood", "Positive"]
