"""How much of a fit is spent on each slice, and whether any of it is spent on a single cell.

A cell's leverage is the share of its own noise that the fit keeps: its posterior variance over the noise's.
"""

import numpy as np

from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

CROWDED = 0.05
"""Below this many degrees of freedom for each cell, a look at the residuals may neglect their leverages."""
_BEAM = 16


def slice_leverages(left: Cores, right: Cores) -> list[Array]:
    """For each mode, its slices' sums of leverages. The train comes in both orthogonal forms."""
    forward, backward = _from_later_modes(left), _from_later_modes(algebra.mirror(right))[::-1]
    return [
        core[:, 0].size + after + before for core, after, before in zip(left, forward, backward, strict=True)
    ]


def _from_later_modes(frames: Cores) -> list[Array]:
    """A later core's free numbers are shared among a mode's slices as the squares of the frames up to it."""
    shares, weight = [np.zeros(frames[-1].shape[1])], np.zeros((len(frames[-1]),) * 2)
    for core, later in zip(frames[-2::-1], frames[:0:-1], strict=True):
        weight += (later[0].size - len(later)) * np.eye(len(later))
        weighted = core @ weight
        shares.append(np.einsum("aib,aib->i", weighted, core))
        weight = weighted.reshape(len(core), -1) @ core.reshape(len(core), -1).T
    return shares[::-1]


def highest_leverage(left: Cores, right: Cores) -> float:
    """Nearly one if a component lies in a single cell: the highest ‖L‖²‖R‖² found at any bond."""
    before, after = longest_rows(left[:-1]), longest_rows(algebra.mirror(right)[:-1])[::-1]
    return float(np.max(before * after))


def longest_rows(frames: Cores) -> Array:
    """The highest squared length of a row after each frame. No row is longer than the one it extends."""
    rows, longest = np.ones((1, 1)), []
    for frame in frames:
        rows = (rows @ frame.reshape(len(frame), -1)).reshape(-1, frame.shape[2])
        lengths = np.einsum("ij,ij->i", rows, rows)
        longest.append(lengths.max())
        if len(rows) > (width := max(_BEAM, 4 * frame.shape[2])):
            rows = rows[np.argpartition(lengths, -width)[-width:]]
    return np.array(longest)
