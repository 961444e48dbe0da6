"""What a factorised posterior at fixed ranks leaves out of the error bars of a grid with gaps."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bayestensor.completion.inference import paired
from bayestensor.completion.inference.crowding import LEAST_SPARE, crowding
from bayestensor.completion.inference.entries import GridEntries, GridFit, mean_cores
from bayestensor.completion.inference.factor import SliceFactor
from bayestensor.completion.inference.solves import cholesky, in_batches, raised_roots
from bayestensor.completion.kriging import student
from bayestensor.foundations import packed
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.typing import Array

# A component stands clear of the noise with this many noise variances for each of its numbers. This and the
# factor below were set on synthetic trains of eight shapes, with 10% to 97% of their cells missing.
_CLEAR = 8.0
_HIDDEN_PER_SIDE = 2.0
# The rank taken for a signal that shows in the residuals. Its error bar grows as the fourth root of this.
_HIDDEN_RANK = 5


class SliceErrors(NamedTuple):
    roots: Array
    """(S, R(R+1)/2) upper triangles U, packed, such that U Uᵀ is the covariance of each slice's error."""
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
    moments = fit.moments()
    certain = replace(moments, seconds=[paired.outer(factor.mean, factor.bonds) for factor in fit.factors])
    wholes, of_means = map(fit.entries.site_precisions, (moments, certain))
    middles = None if sandwich is None else sandwich.site_precisions(moments)
    widenings = map(operator.mul, crowding(fit), unturned_shares(fit), strict=True)
    for factor, weights, whole, part in zip(fit.factors, widenings, wholes, of_means, strict=True):
        yield _errors_of_mode(
            factor, weights, whole, whole - part, None if middles is None else next(middles)
        )


def _errors_of_mode(
    factor: SliceFactor, weights: Array, precisions: Array, pulls: Array, middles: Array | None
) -> SliceErrors:
    """From the paired Λ, D and any middle of the sandwich."""
    prior, bonds, known = factor.prior_precision, factor.bonds, _relative(factor.freedom)
    prior_root = np.kron(cholesky(factor.left_precision), cholesky(factor.right_precision))
    prior_widening = student(_independent_slices((factor.mean - factor.centre) @ prior_root, known))
    scatter_root = np.transpose(np.linalg.qr(factor.mean, mode="r")) / math.sqrt(known.sum())
    average_pull = prior @ (factor.mean - factor.centre).sum(axis=0) / known.sum()
    identity = np.eye(len(prior))

    def of_batch(at: slice) -> SliceErrors:
        precision = paired.unpaired(precisions[at], bonds) + prior
        root, raises = raised_roots(precision, inverted=True)
        # On noise-free data the rise of the diagonal outweighs the prior, and pulls on what is unseen.
        pull = paired.unpaired(pulls[at], bonds)
        np.einsum("sii->si", pull)[...] += raises[:, None] * np.einsum("sii->si", precision)
        # From here on in each slice's own basis, where Σ is the identity.
        half, pull = root @ prior_root, root @ pull
        from_prior, bias = half @ half.mT, pull @ scatter_root
        if middles is None:
            error = pull @ root.mT + (identity - from_prior)
        else:
            error = (pull + root @ paired.unpaired(middles[at], bonds)) @ root.mT
        error += bias @ bias.mT
        error *= weights[at, None, None]
        error += prior_widening * from_prior
        upper = root.mT @ raised_roots(error[:, ::-1, ::-1], inverted=False)[0][:, ::-1, ::-1].copy()
        return SliceErrors(packed.pack(upper), np.vecmat(root @ average_pull, root))

    return SliceErrors(*map(np.concatenate, zip(*in_batches(of_batch, *factor.mean.shape), strict=True)))


def unturned_shares(fit: GridFit) -> Iterator[Array]:
    """For each mode, the share of each slice's variance that is not a turn of its bonds.

    A turn changes no cell. A bond's two cores share its turns, and a core's slices fix them in proportion to
    their precisions.
    """
    for mode, factor in enumerate(fit.factors):
        turns = sum(rank**2 for rank in fit.form.ranks[max(mode - 1, 0) : mode + 1]) / 2
        traces = factor.sites.precision[:, paired.positions(factor.bonds).diagonal()].sum(axis=1)
        yield np.maximum(1 - turns / factor.mean.shape[1] * traces / (traces.sum() or 1.0), LEAST_SPARE)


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


def widening_for(errors: Array, variances: Array) -> float:
    """The factor ≥ 1 on the signal's `variances` at which squared `errors` are as expected, at unit noise."""

    def excess(log_factor: float) -> float:
        return float(np.mean(errors / (1 + math.exp(log_factor) * variances))) - 1

    most = math.log1p(np.mean(errors / variances.clip(np.finfo(float).eps)))
    return math.exp(optimize.brentq(excess, 0.0, most, xtol=1e-3)) if excess(0.0) > 0 > excess(most) else 1.0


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


def _independent_slices(white: Array, known: Array) -> float:
    """How many slices the prior was learned from, given them whitened by it and how far each is `known`.

    Those of a smooth axis repeat their neighbours, so the count is divided by the autocorrelation time. That
    is summed for as long as the correlation stands two standard errors above zero.
    """
    count = float(known.sum())
    centred = white - np.outer(known, known @ white / count)
    power = np.square(np.abs(np.fft.rfft(centred, 2 * len(white), axis=0))).sum(axis=1)
    total, lagged = np.split(np.fft.irfft(power)[: len(white)], [1])
    repeats = lagged[np.logical_and.accumulate(lagged > 2 * total / math.sqrt(count * white.shape[1]))]
    return max(count / (1 + 2 * float((repeats / total).sum())), 1.0)
