"""A k-d tree whose search can be confined to the points before a given one, and outside a given group.

Vecchia's approximation needs the first and held-out checks the second; SciPy's tree offers neither.
"""

from typing import NamedTuple, Self

import numpy as np

from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array

_LEAF = 16
# In many dimensions no node can be ruled out, so a search that has its points stops after so many leaves.
_MOST_LEAVES = 48


class Tree(NamedTuple):
    """Node k has the children 2k + 1 and 2k + 2. The points of a leaf are in their first order."""

    points: Array
    """(n, D), leaf by leaf."""
    numbers: Array
    """(n,) where each was at first."""
    spans: Array
    """(nodes, 3) the start and the stop of a node's points, and their lowest number."""
    boxes: Array
    """(nodes, 2, D) their lowest and highest coordinates."""
    caps: Array
    """(D,) the most that a difference counts."""

    @classmethod
    def of(cls, points: Array, caps: Array) -> Self:
        depth = int(np.log2(max(len(points) / _LEAF, 0.5)) + 1)
        return cls._make([*_build(points, caps, 2 ** (depth + 1) - 1), caps])

    def search(
        self, targets: Array, before: Array, groups: Array, own: Array, found: Array, start: int, count: int
    ) -> None:
        """Fill `count` columns of `found` from `start` with the nearest points not yet in it, or with −1.

        They are numbered below `before` (q,). Unless `groups` (n,) is empty, theirs differs from `own` (q,).
        """
        _search(*self, targets, before, groups, own, found, start, count)


@compiled
def _build(points: Array, caps: Array, n_nodes: int) -> tuple[Array, Array, Array, Array]:
    n, dimensions = points.shape
    numbers, spare, keys = np.arange(n), np.empty(n, np.int64), np.empty(n)
    spans, boxes = np.zeros((n_nodes, 3), np.int64), np.empty((n_nodes, 2, dimensions))
    spans[0, 1] = n
    for node in range(n_nodes):
        start, stop = spans[node, 0], spans[node, 1]
        spans[node, 2] = numbers[start] if start < stop else n
        widest, width = 0, -1.0
        for d in range(dimensions):
            low, high = np.inf, -np.inf
            for k in range(start, stop):
                low, high = min(low, points[numbers[k], d]), max(high, points[numbers[k], d])
            boxes[node, 0, d], boxes[node, 1, d] = low, high
            if min(high - low, caps[d]) > width:
                widest, width = d, min(high - low, caps[d])
        if 2 * node + 1 >= n_nodes:
            continue
        # The points are in random order, so the first few are a fair sample for the median.
        taken = min(stop - start, 31)
        for k in range(taken):
            key, place = points[numbers[start + k], widest], k
            while place and keys[place - 1] > key:
                keys[place], place = keys[place - 1], place - 1
            keys[place] = key
        middle, n_high, cut = start, 0, keys[taken // 2]
        for k in range(start, stop):
            number = numbers[k]
            is_low = points[number, widest] < cut
            numbers[middle] = spare[n_high] = number
            middle, n_high = middle + is_low, n_high + 1 - is_low
        for k in range(n_high):
            numbers[middle + k] = spare[k]
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = start, middle
        spans[2 * node + 2, 0], spans[2 * node + 2, 1] = middle, stop
    return points[numbers], numbers, spans, boxes


@compiled
def _search(
    points: Array,
    numbers: Array,
    spans: Array,
    boxes: Array,
    caps: Array,
    targets: Array,
    before: Array,
    groups: Array,
    own: Array,
    found: Array,
    start: int,
    count: int,
) -> None:
    dimensions, first_leaf = points.shape[1], len(spans) // 2
    nearest, chosen = np.empty(count), np.empty(count, np.int64)
    stack, bounds, taken = np.empty(128, np.int64), np.empty(128), np.zeros(len(points) + 1, np.bool_)
    for row in range(len(targets)):
        target, limit = targets[row], before[row]
        nearest[:], chosen[:] = np.inf, -1
        for k in range(start):
            taken[found[row, k]] = True
        stack[0], bounds[0], depth, worst, leaves = 0, 0.0, 1, np.inf, 0
        while depth and leaves < _MOST_LEAVES:
            depth -= 1
            node = stack[depth]
            if bounds[depth] >= worst:
                continue
            if node < first_leaf:
                base = depth
                for child in range(2 * node + 1, 2 * node + 3):
                    if spans[child, 2] < limit:
                        bound = 0.0
                        for d in range(dimensions):
                            gap = max(boxes[child, 0, d] - target[d], target[d] - boxes[child, 1, d], 0.0)
                            bound += min(gap, caps[d]) ** 2
                        stack[depth], bounds[depth], depth = child, bound, depth + 1
                if depth - base == 2 and bounds[base] < bounds[base + 1]:
                    stack[base], stack[base + 1] = stack[base + 1], stack[base]
                    bounds[base], bounds[base + 1] = bounds[base + 1], bounds[base]
                continue
            leaves += worst < np.inf
            for k in range(spans[node, 0], spans[node, 1]):
                number, distance = numbers[k], 0.0
                if number >= limit:
                    break
                for d in range(dimensions):
                    distance += min(abs(points[k, d] - target[d]), caps[d]) ** 2
                if distance >= worst or taken[number] or (len(groups) and groups[number] == own[row]):
                    continue
                place = count - 1
                while place and nearest[place - 1] > distance:
                    nearest[place], chosen[place], place = nearest[place - 1], chosen[place - 1], place - 1
                nearest[place], chosen[place] = distance, number
                worst = nearest[count - 1]
        for k in range(start):
            taken[found[row, k]] = False
        for k in range(count):
            found[row, start + k] = chosen[k]
