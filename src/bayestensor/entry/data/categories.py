"""An order of categories that their readings decide, so that renaming one changes no fold and no start."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayestensor.entry.data.blocks import Observed, scrambled
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.data.units import Units
from bayestensor.foundations.typing import Array


def renumbered(table: Table, modes: Sequence[int]) -> tuple[Table, dict[int, Array]]:
    """A fixed shuffle of their order by mean target, then by where they were read.

    Also returns each site's new number.
    """
    if not modes:
        return table, {}
    units, others = Units.of(table), [mode for mode in range(len(table.n_sites)) if mode not in modes]
    numbers = {}
    for mode in modes:
        weight, target, signature = table.total(partial(_sums, units, mode, others), mode)[0].T
        ranks = np.argsort(np.lexsort([signature, np.round(target / weight, 9)]))
        # Neighbouring numbers win ties in a search, so they must not give the target away.
        numbers[mode] = np.random.default_rng(0).permutation(len(ranks))[ranks]
    return table.changed(partial(_renumbered, numbers)), numbers


def _sums(units: Units, mode: int, others: list[int], block: Observed) -> Sums:
    # Whole numbers this small add up exactly, in any order.
    hashes = scrambled([0 * block.index[mode], *map(block.site, others)]) % 2**20
    terms = block.copies, block.copies * units.standardised(block).target, hashes
    return (np.column_stack([np.bincount(block.index[mode], term) for term in terms]),)


def _renumbered(numbers: dict[int, Array], block: Observed) -> Observed:
    for mode, by_site in numbers.items():
        block = block.renamed(mode, by_site[block.sites[mode]])
    return block
