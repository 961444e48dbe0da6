"""Coordinate ascent on the ELBO of the probabilistic tensor train (Hinrich and Mørup, 2019).

The array is U₁ U₂ … U₍ₘ₋₁₎ S Vᵀ plus white noise of precision τ. Each Uₘ and V is a frame with a uniform
prior and a matrix von Mises-Fisher posterior; the weights S are positive normal with precision λ.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.chains import Chain
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.linalg import graded_svd
from bayestensor.dense.train.shapes import count_parameters, degrees_of_freedom, ranks_of
from bayestensor.foundations.probability.distributions import LOG_TWO_PI, Gamma, noise_update, positive_normal
from bayestensor.foundations.probability.vmf import FrameMoments, frame_moments
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array, Report

VAGUE = 1e-6
WEIGHT_PRIOR = Gamma(VAGUE, VAGUE)
# How much rounding may disturb the ELBO, per parameter, before the residual is summed cell by cell.
_ELBO_ROUNDING = 2e-5
NOISY = 1e-4
"""A noise variance that hides the rounding of a rough SVD."""


class Fit(NamedTuple):
    """The variational posterior, in the engine's units."""

    cores: list[Array]
    """Posterior means. The last is ⟨S⟩⟨V⟩ᵀ."""
    weights: Array
    """⟨S⟩, falling."""
    weight_precision: float
    noise_variance: float
    """1/⟨τ⟩."""
    history: tuple[float, ...] = ()
    """The ELBO after each sweep."""
    complexity: float = 0.0
    """The divergence of the cores from their prior."""
    converged: bool = False
    capped: bool = False
    """Whether the ELBO would rise with a rank above its limit."""
    omitted: float = 0.0
    """The estimated sum of squares of components that are too faint to pay for a rank."""

    @property
    def elbo(self) -> float:
        return self.history[-1] if self.history else -math.inf

    @property
    def ranks(self) -> tuple[int, ...]:
        return ranks_of(self.cores)

    @property
    def least_error(self) -> float:
        """The squared error that the noise alone leaves in a train of these ranks."""
        return degrees_of_freedom([core.shape[1] for core in self.cores], self.ranks) * self.noise_variance

    @property
    def omitted_share(self) -> float:
        return self.omitted / self.least_error


def noise_prior(observations: Observations) -> Gamma:
    """A vague prior on τ, whose rate keeps the noise from falling below the level of rounding."""
    return Gamma(VAGUE, observations.least_residual / 2)


def start_from(cores: Cores, noise_variance: float) -> Fit:
    """A fit to start sweeping from, given cores that are frames but for the last."""
    weights = np.linalg.svd(cores[-1][:, :, 0], compute_uv=False)
    mean_square = float(weights @ weights) / len(weights) + noise_variance
    return Fit(list(cores), weights, 1 / mean_square, noise_variance)


def converge(chain: Chain, fit: Fit, tol: float, max_sweeps: int, report: Report | None = None) -> Fit:
    """Sweep until the ELBO rises by less than `tol` per parameter."""
    n_parameters = count_parameters(chain.sizes, fit.ranks)
    rounding = 4 * chain.observations.resolution**2
    for number in range(max_sweeps):
        swept = sweep(chain, fit)
        rise = swept.elbo - fit.elbo
        if rise < 0:  # Only rounding can lower it. Where that is slight, the sweep still did no harm.
            kept = swept if -rise < _ELBO_ROUNDING * n_parameters else fit
            return kept._replace(history=fit.history, converged=True)
        if rise < tol * n_parameters or (number and swept.noise_variance < rounding):
            return swept._replace(converged=True)
        fit = swept
        if report is not None:
            report(f"ranks {fit.ranks}, sweep {number + 1}")
    return fit._replace(converged=False)


def sweep(chain: Chain, fit: Fit) -> Fit:
    """Update every factor of the posterior once, from left to right.

    A frame's parameter is ⟨τ⟩ times the data contracted with the other means: P diag(z) Qᵀ. Its mean is
    P diag(f) Qᵀ, and Qᵀ may be left out: it turns the next bond only, whose other core is updated next.
    """
    cores, precision = list(fit.cores), 1 / fit.noise_variance
    rough = fit.noise_variance > NOISY
    contractions = chain.contractions(cores)
    frames: list[FrameMoments] = []
    for mode, size in enumerate(chain.sizes[:-1]):
        contracted = next(contractions)
        frame, values, _ = graded_svd(contracted.reshape(-1, contracted.shape[2]), rough=rough)
        frames.append(frame_moments(len(contracted) * size, precision * values))
        cores[mode] = (frame * frames[-1].shrinkage).reshape(contracted.shape)
    unturned = cores[:-1]

    # Turning the last bond to the singular vectors optimises V and that turn jointly, since S is diagonal.
    frame, values, turn = graded_svd(next(contractions)[:, :, 0].T, rough=rough)
    last = frame_moments(chain.sizes[-1], precision * fit.weights * values)
    variance = 1 / (precision + fit.weight_precision)
    pull = values * last.shrinkage
    weights = positive_normal(variance * precision * pull, math.sqrt(variance))
    cores[-2] = cores[-2] @ turn.T
    cores[-1] = (frame * (weights.mean * last.shrinkage)).T[:, :, None]

    uncertain = float(weights.variance.sum())
    squares = float(weights.mean @ weights.mean) + uncertain
    weight_precision = WEIGHT_PRIOR.given(len(values), squares)
    log_prior = len(values) * (math.log(2) + (weight_precision.mean_log - LOG_TWO_PI) / 2)
    log_prior -= weight_precision.mean * squares / 2
    complexity = sum(moments.divergence for moments in (*frames, last)) - log_prior - weights.entropy.sum()

    residual = chain.observations.energy + squares - 2 * float(weights.mean @ pull)
    if cancels(chain.observations, residual, count_parameters(chain.sizes, fit.ranks)):
        spread = last.shortfall * (1 + last.shrinkage)
        spread += last.shrinkage**2 * (turn @ _spread(unturned, frames) @ turn.T).diagonal()
        residual = chain.residual(cores) + uncertain + float(weights.mean**2 @ spread)
    observations = chain.observations
    # A smaller residual is rounding, and must not decide between models.
    residual = max(residual, observations.least_residual)
    noise_variance, fitness = noise_update(
        observations.count, residual, noise_prior(observations), observations.known_variance
    )

    elbo = float(fitness - complexity - weight_precision.divergence(WEIGHT_PRIOR))
    history = (*fit.history, elbo)
    return Fit(cores, weights.mean, weight_precision.mean, noise_variance, history, float(complexity))


def cancels(observations: Observations, residual: float, n_parameters: int) -> bool:
    """Whether a residual found as ‖X‖² − 2⟨X, M⟩ + ‖M‖² has too few digits left."""
    variance = observations.known_variance or residual / observations.count
    return observations.energy * observations.epsilon > _ELBO_ROUNDING * n_parameters * variance


def _spread(means: Cores, frames: list[FrameMoments]) -> Array:
    """I − ⟨U⟩ᵀ⟨U⟩ for the product U of the frames, without taking anything from I."""
    spread = np.zeros((1, 1))
    for core, moments in zip(means, frames, strict=True):
        carried = (spread @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
        own = np.diag(moments.shortfall * (1 + moments.shrinkage))
        spread = core.reshape(len(carried), -1).T @ carried + own
    return spread
