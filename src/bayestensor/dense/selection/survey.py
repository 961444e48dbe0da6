"""The spectral start: a few passes compress the array to a train of generous ranks.

This is subspace iteration on the unfolding at the middle cut. Each iterate is split into cores, which sheds
most of its noise and leaves only parameters to be sent to the data.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayestensor.dense.data.chains import ArrayChain, TrainChain
from bayestensor.dense.linalg import dithered, fixed_generator, leading_rows
from bayestensor.dense.selection.halves import halves
from bayestensor.dense.train.shapes import degrees_of_freedom
from bayestensor.dense.train.sweeps import cancels
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

# The sum of squares, in noise variances per parameter, that may be left for the sweeps to find.
_SHORTFALL = 1e-3
_MOST_PASSES = 12


def survey(
    chain: ArrayChain,
    widths: Sequence[int],
    *,
    start: Cores | None = None,
    rng: np.random.Generator | None = None,
    ranks: Sequence[int] | None = None,
    least_passes: int = 2,
) -> TrainChain:
    """The array projected on a train of ranks `widths`.

    It starts from `start`, or from directions drawn by `rng`, or else from a sample of the array. It ends
    when the components up to `ranks` have settled at the cut; by default, all that stand above the noise.
    """

    def split(matrix: Array, bond: int) -> tuple[Array, Array]:
        basis = leading_rows(matrix, widths[bond], (ranks or widths)[bond])
        return basis, matrix @ basis.T

    observations, (known, sought) = chain.observations, halves(chain, chain.cut, widths)
    if start is None and rng is None and known.widths[0] < known.cells:
        known.fit(dithered(known.sampled(sought), known.widths[0]), split)
    else:
        known.widen(start, rng or fixed_generator())
    edge = (math.sqrt(known.cells) + math.sqrt(sought.cells)) ** 2
    energies = np.zeros(known.widths[0])
    for number in range(1, _MOST_PASSES + 1):
        centre = sought.fit(known.projected(sought), split)
        known, sought = sought, known
        before, energies = energies, np.linalg.svd(centre, compute_uv=False) ** 2
        lost = observations.energy - float(energies.sum())
        variance = max(lost / observations.count, observations.epsilon)
        if len(energies) == sought.cells:  # That pass was made with a complete basis.
            break
        wanted = ranks[chain.cut - 1] if ranks else max(1, int(np.count_nonzero(energies > edge * variance)))
        # Each pass shrinks what a component still lacks by the ratio of the weakest one to itself.
        rises = np.abs(energies - before)[:wanted]
        lacking = rises @ (energies[-1] / np.maximum(energies[:wanted], variance))
        used = degrees_of_freedom(chain.sizes, [min(width, wanted) for width in widths])
        # A copy with no direction to spare only shows that it is too narrow.
        is_full = not ranks and energies[-1] > 2 * edge * variance
        if number >= least_passes and (is_full or lacking <= _SHORTFALL * used * variance):
            break
    cores = known.joined(centre, sought)
    if cancels(observations, lost, degrees_of_freedom(chain.sizes, widths)):
        lost = chain.residual(cores)
    return TrainChain(observations, chain.order, cores, max(lost, 0.0))
