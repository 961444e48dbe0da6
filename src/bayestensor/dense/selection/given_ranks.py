"""The fit along one chain order at given ranks, by the quickest route that the array allows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayestensor.dense.data.chains import ArrayChain, Chain, TrainChain
from bayestensor.dense.data.sources import in_memory
from bayestensor.dense.linalg import LARGEST_CHEAP_GRAM, leading_rows, safe_to_square
from bayestensor.dense.selection.bonds import at_ranks
from bayestensor.dense.selection.clear import Copy, clear_copy
from bayestensor.dense.selection.long_modes import Shortened, around_longest_mode, is_long
from bayestensor.dense.selection.ranks import Settings, finish, fit_best_ranks, is_small
from bayestensor.dense.selection.survey import survey
from bayestensor.dense.train.shapes import count_parameters, degrees_of_freedom, feasible_ranks, ranks_of
from bayestensor.dense.train.sweeps import Fit, cancels, start_from, sweep
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

# Up to this size, a sample saves no time.
_TINY_CELLS = 2**18
# A copy that is larger than this share of the array saves nothing.
_LEAST_COMPRESSION = 4


def fit_given_ranks(chain: Chain, ranks: Sequence[int], settings: Settings, start: Cores | None) -> Fit:
    found = _copy_for(chain, ranks, settings, start) if isinstance(chain, ArrayChain) else chain
    if isinstance(found, Fit):
        return found
    copy, shortfall = found if isinstance(found, Copy) else (found, math.inf)
    assert isinstance(copy, TrainChain)
    short, observations = Shortened.of(copy), chain.observations
    fit = start_from(*at_ranks(short.chain, ranks))
    if isinstance(found, Copy) and ranks_of(copy.cores) == fit.ranks:
        fit = _from_least_squares(short.chain, fit, settings)
    fit = finish(short.chain, fit, settings)
    fit = fit._replace(cores=short.lifted(fit.cores))
    # A sweep over the data is spared where it would gain too little to be followed by another.
    gain = shortfall / (2 * fit.noise_variance)
    if copy is not chain and gain >= settings.tol * count_parameters(chain.sizes, ranks):
        fit = finish(chain, fit._replace(converged=False), settings)
    if observations.known_variance is None and degrees_of_freedom(chain.sizes, ranks) >= observations.count:
        # Full ranks leave no residual, and sweeps that start without noise never find it.
        noise_variance = fit_best_ranks(chain, replace(settings, max_rank=None), None).noise_variance
        noisy = finish(chain, start_from(at_ranks(copy, ranks)[0], noise_variance), settings)
        return max(fit, noisy, key=lambda fit: fit.elbo)
    return fit


def _from_least_squares(copy: TrainChain, start: Fit, settings: Settings) -> Fit:
    """One sweep shrinks the best train. What the next could add is of second order in that shrinkage."""
    fit = sweep(copy, start)
    lost = max(np.mean(np.square(1 - np.einsum("aib,aib->b", core, core))) for core in fit.cores[:-1])
    return fit._replace(converged=bool(lost < settings.tol))


def _copy_for(
    chain: ArrayChain, ranks: Sequence[int], settings: Settings, start: Cores | None
) -> Copy | TrainChain | Fit:
    """A compressed copy that holds a train of these ranks or, where none would save work, the fit itself."""
    if settings.rng is not None:
        return survey(chain, ranks, start=start, rng=settings.rng, ranks=ranks)
    widths, n_cells = feasible_ranks(chain.shape, _rounded_up(ranks)), chain.source.size
    if start is not None:
        return survey(chain, widths, start=start, ranks=ranks)
    is_compressible = _LEAST_COMPRESSION * count_parameters(chain.shape, widths) < n_cells
    if not is_compressible and is_long(max(chain.shape), n_cells // max(chain.shape)):
        return Copy(around_longest_mode(chain), 0.0)
    if n_cells > _TINY_CELLS and (copy := clear_copy(chain, ranks)):
        return copy
    # A Gram matrix finds faint components in less time than many passes, and more surely.
    if (is_small(chain) or not is_compressible) and (fit := _direct_fit(chain, ranks, settings)):
        return fit
    return survey(chain, widths, ranks=ranks)


def _direct_fit(chain: ArrayChain, ranks: Sequence[int], settings: Settings) -> Fit | None:
    """Sweeps in memory from the TT-SVD, if Gram matrices give that cheaply and to well below the noise."""
    if chain.shape[0] > max(LARGEST_CHEAP_GRAM, 4 * ranks[0]):
        return None
    if not is_small(chain):
        chain = ArrayChain(chain.observations, chain.order, in_memory(chain.source), chain.lost)
    observations, cores = chain.observations, _split_directly(chain, ranks)
    residual = observations.energy - float(np.vdot(cores[-1], cores[-1]))
    used = degrees_of_freedom(chain.sizes, ranks)
    if cancels(observations, residual, used):
        return None
    return finish(chain, start_from(cores, observations.noise_variance(residual, used)), settings)


def _split_directly(chain: ArrayChain, ranks: Sequence[int]) -> list[Array]:
    """An array in main memory as frames and a last core: the TT-SVD, from Gram matrices."""
    cores, left = [], 1
    rest, unit = safe_to_square(chain.source.array.transpose(chain.order), chain.observations.unit)
    for size, rank in zip(chain.shape, ranks, strict=False):
        rest = rest.reshape(left * size, -1)
        basis = leading_rows(rest.T, rank)
        cores.append(basis.T.reshape(left, size, rank))
        rest, left = basis @ rest, rank
    return [*cores, rest[:, :, None] / unit]


def _rounded_up(ranks: Sequence[int]) -> list[int]:
    """With two to spare at least, which show the noise. BLAS works on four columns at a time."""
    return [4 * math.ceil((rank + max(2, rank // 8)) / 4) for rank in ranks]
