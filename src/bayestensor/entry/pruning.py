"""Which components look as if they cost more than they explain. The bound has the last word."""

import numpy as np

from bayestensor.entry.factor import Factor
from bayestensor.entry.forms import Tucker
from bayestensor.entry.sweep import Fit
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


def returns_on_cost(fit: Fit) -> list[Array]:
    """For each position of each rank: the log likelihood that only it provides, over its share of the KL."""
    form = fit.form
    gains = [np.full(rank, np.inf) for rank in form.ranks]
    costs = [np.zeros(rank) for rank in form.ranks]
    for mode, factor in enumerate(fit.factors):
        axes = form.rank_axes(mode)
        components = np.arange(form.width(mode)).reshape(form.shape(axes))
        shares = factor.freedom.clip(0.1) / factor.freedom.clip(0.1).sum()
        functions, partners = _grams(factor)
        for place, axis in enumerate(axes):
            if axis is None:
                continue
            for position in range(form.ranks[axis]):
                group = components.take(position, axis=place).ravel()
                block = np.ix_(group, group)
                # The others can take over whatever its partners, or for Tucker its function, share with theirs.
                energy = np.vdot(functions[block], _unshared(partners, block))
                if isinstance(form, Tucker):
                    energy = min(energy, np.vdot(_unshared(functions, block), partners[block]))
                gains[axis][position] = min(gains[axis][position], energy / 2)
                costs[axis][position] += factor.divergence * shares[group].sum()
    for axis in form.core_axes:
        if axis is not None:
            costs[axis] += fit.core.divergence / form.ranks[axis]
    return [gain / np.maximum(cost, 1.0) for gain, cost in zip(gains, costs, strict=True)]


def _grams(factor: Factor) -> tuple[Array, Array]:
    """The mean of E[u]E[u]ᵀ over the entries, and the sum of their precisions."""
    weight = packed.diagonal(factor.sites.precision).sum(axis=1)
    functions = (factor.mean.T * weight) @ factor.mean / (weight.sum() + np.finfo(float).tiny)
    return functions, packed.unpack(factor.sites.precision.sum(axis=0))


def _unshared(gram: Array, block: tuple[Array, ...]) -> Array:
    """The Schur complement: the block's Gram matrix after regression on the rest."""
    ridge = 1e-12 * gram.diagonal() + 1e-100
    return np.linalg.inv(np.linalg.inv(gram + np.diag(ridge))[block])
