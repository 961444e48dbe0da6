"""What a factorised posterior at fixed ranks leaves out of the error bars of a grid with gaps."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.completion.inference.crowding import LEAST_SPARE, crowding
from bayestensor.completion.inference.entries import GridEntries, GridFit, mean_cores
from bayestensor.completion.inference.factor import SliceFactor, inverse_root
from bayestensor.completion.kriging import student
from bayestensor.foundations import cores as algebra
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

# A component stands clear of the noise with this many noise variances for each of its numbers. This and the
# factor below were set on synthetic trains of eight shapes, with 10% to 97% of their cells missing.
_CLEAR = 8.0
_HIDDEN_PER_SIDE = 2.0
# The rank taken for a signal that shows in the residuals. Its error bar grows as the fourth root of this.
_HIDDEN_RANK = 5


class SliceErrors(NamedTuple):
    roots: Array
    """(S, R, R) lower triangular, of the covariance of each slice's error."""
    losses: Array
    """(S, R) what the prior takes from an average slice. It has one sign, so it adds up in sums."""


def slice_errors(fit: GridFit, sandwich: GridEntries | None = None) -> Iterator[SliceErrors]:
    """For each mode in turn.

    A slice's precision is Λ₀ + Λ. The part D of Λ comes from the other cores' spread: it holds no data, and
    only pulls the slice towards zero. With Σ = (Λ₀ + Λ)⁻¹, the mean of a slice like the others, of scatter S,
    errs by Σ (Λ + D + D S D) Σ, which crowding widens, plus Σ Λ₀ Σ, from a prior that is itself in doubt.

    Where the weights w are not the inverses of the variances v, `sandwich` has the weights w² v, and its
    precision takes the place of the Λ in the middle.
    """
    middles = None if sandwich is None else sandwich.site_precisions(fit.moments())
    for mode, (weights, (precision, pull)) in enumerate(zip(widenings(fit), _precisions(fit), strict=True)):
        factor = fit.factors[mode]
        prior = np.kron(factor.left_precision, factor.right_precision)
        raised = precision + prior
        root = inverse_root(raised)
        # On noise-free data the rise of the diagonal outweighs the prior, and pulls on what is unseen.
        pull += raised - (precision + prior)
        # From here on in each slice's own basis, where Σ is the identity.
        from_prior, pull = root @ prior @ root.mT, root @ pull
        from_data = np.eye(len(prior)) - from_prior
        known = _relative(np.einsum("sii->s", from_data))
        bias = pull @ np.linalg.qr(factor.mean).R.T / math.sqrt(known.sum())
        middle = from_data if middles is None else root @ next(middles) @ root.mT
        error = weights[:, None, None] * (middle + pull @ root.mT + bias @ bias.mT)
        error += student(_independent_slices(factor, known)) * from_prior
        average = (factor.mean - factor.centre).sum(axis=0) / known.sum()
        losses = np.vecmat(root @ (prior @ average), root)
        yield SliceErrors(_cholesky(error[:, ::-1, ::-1]).mT[:, ::-1, ::-1] @ root, losses)


def _cholesky(matrices: Array) -> Array:
    """Also of matrices that rounding has left indefinite."""
    return np.tril(np.linalg.inv(inverse_root(matrices.copy())))


def widenings(fit: GridFit) -> Iterator[Array]:
    """For each mode, a factor on each slice's variance: up for crowding, and down for the turns of its bonds.

    A turn changes no cell. A bond's two cores share its turns, and a core's slices fix them in proportion to
    their precisions.
    """
    for mode, (factor, crowded) in enumerate(zip(fit.factors, crowding(fit), strict=True)):
        turns = sum(rank**2 for rank in fit.form.ranks[max(mode - 1, 0) : mode + 1]) / 2
        traces = packed.diagonal(factor.sites.precision).sum(axis=1)
        yield crowded * np.maximum(
            1 - turns / factor.mean.shape[1] * traces / (traces.sum() or 1.0), LEAST_SPARE
        )


def hidden_variance(fit: GridFit, limits: Sequence[int]) -> float:
    """What components too faint to be found add to each cell's squared error, over the noise variance.

    A bond below its limit may hide some if its weakest component is itself faint. What can stay unfound is
    about a noise variance for each number of a component, and a few for each row of a square unfolding, or
    more if the residuals show it.
    """
    entries, sizes = fit.entries, fit.entries.values.shape
    share = entries.count / entries.values.size
    spectra = [energies * share * fit.noise.precision for energies in _bond_energies(mean_cores(fit))]
    alive = [1, *(max(1, int((energies > 1).sum())) for energies in spectra), 1]
    per_bond = (_HIDDEN_PER_SIDE - math.log(share)) * math.sqrt(entries.values.size / (2 * len(spectra)))
    hidden, is_faint = 0.0, False
    for bond, (energies, limit) in enumerate(zip(spectra, limits, strict=True)):
        left, rank, right = alive[bond : bond + 3]
        if rank < limit or energies[0] <= 1:
            numbers = max(left * sizes[bond] + sizes[bond + 1] * right - 2 * rank - 1, 1)
            hidden += (numbers + per_bond) * max(1 - energies[rank - 1] / (_CLEAR * numbers), 0.0)
            # On short modes a component has few numbers, but a search sees it through a whole unfolding.
            is_faint |= energies[rank - 1] < max(_CLEAR * numbers, 2 * math.sqrt(entries.values.size))
    if is_faint:
        hidden = max(hidden, _signal_in_residuals(fit) * entries.count)
    return min(hidden, entries.energy * fit.noise.precision) / entries.count


def _signal_in_residuals(fit: GridFit) -> float:
    """The variance of a low-rank signal left in the residuals, over the noise variance.

    Multiply the residuals at the four corners of a rectangle in an unfolding. On average that is zero for
    noise, and v² / r for a signal of variance v and rank r, even if none of its components can be found. The
    mean over the observed rectangles counts as far as it passes two standard errors, in the best unfolding.
    """
    counts = _over_rectangles(fit.entries.observed.astype(float, order="C")).clip(1)
    totals = _over_rectangles(fit.entries.scores(mean_cores(fit))) * fit.noise.precision**2
    # Each rectangle is counted four times, so that a standard error is 2 / √count.
    return math.sqrt(_HIDDEN_RANK * np.max(totals / counts - 4 / np.sqrt(counts), initial=0.0))


def _over_rectangles(array: Array) -> Array:
    """For each unfolding x, Σ x[i, k] x[i, l] x[j, k] x[j, l] over i ≠ j and k ≠ l."""
    fourth_powers, sums = np.einsum("i,i,i,i->", *[array.ravel()] * 4), []
    for n_rows in itertools.accumulate(array.shape[:-1], operator.mul):
        matrix = array.reshape(n_rows, -1)
        matrix = matrix if n_rows < matrix.shape[1] else matrix.T
        gram, columns = matrix @ matrix.T, np.einsum("ik,ik->k", matrix, matrix)
        sums.append(np.vdot(gram, gram) - gram.diagonal() @ gram.diagonal() - columns @ columns)
    return np.array(sums) + fourth_powers


def _bond_energies(cores: list[Array]) -> list[Array]:
    """The squared singular values of each unfolding, descending."""
    (*frames, last), exponent = algebra.left_orthogonalize(cores)
    carried, spectra = np.ldexp(last, exponent), []
    for frame in reversed(frames):
        vectors, values, _ = np.linalg.svd(carried.reshape(len(carried), -1), full_matrices=False)
        carried = frame @ (vectors * values)
        spectra.append(values**2)
    return spectra[::-1]


def _relative(freedom: Array) -> Array:
    return freedom.clip(0) / freedom.max() if freedom.max() > 0 else np.ones_like(freedom)


def _independent_slices(factor: SliceFactor, known: Array) -> float:
    """How many slices the prior was learned from, given how far each is `known`.

    Those of a smooth axis repeat their neighbours, so the count is divided by the autocorrelation time. That
    is summed for as long as the correlation stands two standard errors above zero.
    """
    whitening = np.kron(_cholesky(factor.left_precision), _cholesky(factor.right_precision))
    white, count = (factor.mean - factor.centre) @ whitening, float(known.sum())
    centred = white - np.outer(known, known @ white / count)
    power = np.square(np.abs(np.fft.rfft(centred, 2 * len(white), axis=0))).sum(axis=1)
    total, lagged = np.split(np.fft.irfft(power)[: len(white)], [1])
    repeats = lagged[np.logical_and.accumulate(lagged > 2 * total / math.sqrt(count * white.shape[1]))]
    return max(count / (1 + 2 * float((repeats / total).sum())), 1.0)


def _precisions(fit: GridFit) -> Iterator[tuple[Array, Array]]:
    """For each mode, its slices' precisions from the data, and the part due to the other cores' spread."""
    moments = fit.moments()
    certain = replace(moments, seconds=[packed.outer(mean) for mean in moments.means])
    for whole, of_means in zip(*map(fit.entries.site_precisions, (moments, certain)), strict=True):
        yield whole, whole - of_means
