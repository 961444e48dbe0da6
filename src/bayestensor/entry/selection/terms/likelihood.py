"""The choice of a likelihood, from readings and the predictions of a fit that has not seen them."""

from dataclasses import replace

import numpy as np
from scipy import special

from bayestensor.entry.likelihoods import (
    LIKELIHOODS,
    Binary,
    Count,
    Gaussian,
    Likelihood,
    Positive,
    intervals,
)
from bayestensor.entry.likelihoods.angle import TURN
from bayestensor.entry.likelihoods.latent import Survey
from bayestensor.entry.likelihoods.positive import POWERS
from bayestensor.entry.likelihoods.propagation import Sample
from bayestensor.foundations.probability.comparison import DECISIVE
from bayestensor.foundations.probability.distributions import LOG_TWO_PI
from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array

WORTHWHILE = 0.02
"""In nats a reading. A smaller gain is not worth a second fit, however sure it is."""

# In standard deviations.
_FAR_FROM_ZERO = 3.0
# As a share of the lowest reading or limit.
_FLOOR = 0.25
_ITERATIONS = 10
_MOST_SCORED = 2048


def candidates(name: str, survey: Survey, target: int) -> list[Likelihood]:
    """Those that the name and the readings allow. A fit starts from the first."""
    allows = {kind: not survey.refusals(kind)[target] for kind in (Positive, Count, Binary)}
    if name == "binary" or (
        name == "auto" and allows[Binary] and 0 < survey.zeros[target] < survey.n_entries[target]
    ):
        return [Binary()]
    if name == "gaussian" or (name == "auto" and not allows[Positive]):
        return [Gaussian()]
    kind = LIKELIHOODS[name] if name != "auto" else Count if allows[Count] else Positive
    assert issubclass(kind, Positive)
    powers = POWERS[:-1] if kind is Positive and survey.zeros[target] else POWERS
    unit, floor = float(survey.size[target]), _FLOOR * float(survey.lowest[target]) * (kind is Positive)
    ladder: list[Likelihood] = [kind(0.0, 1.0, power, unit, floor) for power in powers]
    return [Gaussian() if name == "auto" else ladder[1], *ladder]


def best_of(options: list[Likelihood], current: Likelihood, sample: Sample) -> Likelihood:
    """The option that gives the sample the highest density, if that is clearly higher than under `current`.

    No option needs a fit of its own: the readings and their predictions are transformed alike.
    """
    sample, ladder = (
        sample.where(slice(_MOST_SCORED)),
        [each for each in options[1:] if isinstance(each, Positive)],
    )
    if not ladder or len(np.unique(sample.reading)) < 3:
        return current
    unit, std = ladder[0].unit, np.sqrt(sample.variance + sample.noise)
    clipped = current
    if not isinstance(current, Positive):
        clipped = Positive(current.offset / unit, current.scale / unit, 1.0, unit, ladder[0].floor)
    means, stds = clipped.moments(Mixture(sample.mean, std, np.ones(1)))
    checked = sample._replace(mean=np.maximum(means, sample.reading[sample.reading > 0].min() / 100))

    # Values below a limit are seen by no check. Of the powers that the others allow, the lowest claims least.
    slack = DECISIVE / 2 * (sample.censored < 0).any()
    best: Likelihood = ladder[0]
    scores = _scores(ladder[0], checked)
    peak = sample.weight @ scores
    # The density has one peak along the ladder of powers.
    for rival in ladder[1:]:
        if (total := sample.weight @ (lower := _scores(rival, checked))) < peak - slack:
            break
        best, scores, peak = rival, lower, max(peak, total)
    if isinstance(current, Gaussian):
        if is_clear_gain(scores - _scores(ladder[0], checked, as_gaussian=True), sample.weight):
            return best
        # At power 1 all is as under the Gaussian but the range. That no reading left it is evidence too.
        within = special.log_ndtr((sample.mean + current.offset / current.scale) / std)
        return current if -sample.weight @ within <= np.log(3) else best if slack else ladder[0]
    if isinstance(options[0], Gaussian) and best is ladder[0] and (means > _FAR_FROM_ZERO * stds).all():
        best = options[0]
    assert isinstance(current, Positive)
    own = _scores(replace(current, offset=0.0, scale=1.0), checked)
    is_safer = slack and isinstance(best, Positive) and best.power < current.power
    return best if is_safer or is_clear_gain(scores - own, sample.weight) else current


def is_clear_gain(gains: Array, weight: Array) -> bool:
    """Of log density: decisive, worthwhile, and more than two standard errors."""
    total = weight @ gains
    error = np.sqrt(weight @ (gains - total / weight.sum()) ** 2)
    return bool(total > max(DECISIVE, WORTHWHILE * weight.sum(), 2 * error))


def crosses_seam(values: Array, neighbours: Array, start: float) -> bool:
    """Whether readings follow their neighbours' better if the turn from `start` is a circle, not a segment.

    Each is one of a few normals around its neighbour, which wrap at the ends, or are reflected there.
    """
    own, other = values - start, neighbours - start
    stds, turns = np.array([4.0, 16.0, 64.0, 128.0])[:, None, None], TURN * np.arange(-2, 3)[:, None]
    scores = []
    for images in (other + turns, np.vstack([other + 2 * turns[1:4], 2 * turns[1:4] - other])):
        densities = (np.exp(-(((own - images) / stds) ** 2 + LOG_TWO_PI) / 2) / stds).sum(axis=1)
        shares = np.full(len(stds), 1 / len(stds))
        for _ in range(_ITERATIONS):
            shares *= (densities / (shares @ densities)).mean(axis=1)
        scores.append(np.log(shares @ densities))
    return is_clear_gain(scores[0] - scores[1], np.ones(len(own)))


def _scores(candidate: Positive, checks: Sample, as_gaussian: bool = False) -> Array:
    """Each reading's log density, if its latent is normal around a line in the transformed prediction.

    A learned share may be gross errors, which fall anywhere, so that a few spikes do not pass for skew.
    """
    values, censored, weight, predicted = checks.reading, checks.censored, checks.weight, checks.mean
    reach = np.ptp(values)
    # Where a reading has a probability and the Gaussian only a density, both are given one cell to fill.
    width = (
        np.full(len(values), 1.0)
        if isinstance(candidate, Count)
        else (values == 0) * values[values > 0].min()
    )
    if as_gaussian:
        lower, upper = Gaussian(scale=candidate.unit).bounds(values, censored)
        lower, upper = lower - width / candidate.unit / 2, upper + width / candidate.unit / 2
        guess, slopes = predicted / candidate.unit, np.full(len(values), -np.log(candidate.unit))
    else:
        lower, upper = candidate.bounds(values, censored)
        guess, slopes = (
            candidate.transformed(predicted),
            candidate.log_slope(np.where(lower < upper, candidate.unit, values)),
        )
    anywhere = np.log(np.where(censored != 0, 0.5, np.where(width > 0, width, 1) / reach))
    inexact = lower < upper

    # Where zeros or censoring are likely, the latent goes on falling as the mean levels off.
    regressors = (
        [guess]
        if as_gaussian or (values.all() and not censored.any())
        else [guess, np.log(predicted / candidate.unit)]
    )
    design = np.column_stack([np.ones(len(values)), *(each - each.mean() for each in regressors)])
    latent = np.where(np.isfinite(lower), np.where(np.isfinite(upper), (lower + upper) / 2, lower), upper)
    left, trust = np.zeros(len(values)), np.ones(len(values))
    for _ in range(_ITERATIONS):
        weighted = design.T * weight * trust
        mean = design @ np.linalg.lstsq(weighted @ design, weighted @ latent)[0]
        std = np.sqrt(np.average((latent - mean) ** 2 + left, weights=weight * trust) + 1e-24)
        scores = slopes - (((latent - mean) / std) ** 2 + LOG_TWO_PI) / 2 - np.log(std)
        if inexact.any():
            ends = (lower - mean)[inexact] / std, (upper - mean)[inexact] / std
            scores[inexact], (shift, variance) = intervals.log_mass(*ends), intervals.truncated_moments(*ends)
            latent[inexact], left[inexact] = mean[inexact] + std * shift, std**2 * variance
        gross = (weight @ (1 - trust) + 1) / (weight.sum() + 2)
        total = np.logaddexp(np.log1p(-gross) + scores, np.log(gross) + anywhere)
        trust = np.exp(np.log1p(-gross) + scores - total)
    return total
