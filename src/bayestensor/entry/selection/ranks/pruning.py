"""Which components look as if they cost more than they explain, and the fit without them.

These are estimates from Gram matrices. The bound has the last word.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bayestensor.entry.forms import Tucker
from bayestensor.entry.inference.ascent import TableFit
from bayestensor.entry.inference.core import unfitted
from bayestensor.entry.inference.factor import Factor
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


def returns_on_cost(fit: TableFit) -> list[Array]:
    """For each position of each rank: the log likelihood that only it provides, over its share of the KL.

    A Tucker factor can be rotated freely, so there the positions are principal directions, weakest first.
    """
    form = fit.form
    energies = [np.full(rank, np.inf) for rank in form.ranks]
    costs = [np.zeros(rank) for rank in form.ranks]
    for mode, factor in enumerate(fit.factors):
        shares = factor.freedom.clip(0.1) / factor.freedom.clip(0.1).sum()
        if isinstance(form, Tucker):
            energies[mode], costs[mode] = (
                _principal_directions(factor)[0],
                factor.divergence * np.sort(shares),
            )
            continue
        axes = form.rank_axes(mode)
        components = np.arange(form.width(mode)).reshape(form.shape(axes))
        functions, partners = _grams(factor)
        overlaps = np.linalg.inv(partners)
        for place, axis in enumerate(axes):
            if axis is None:
                continue
            for position in range(form.ranks[axis]):
                group = components.take(position, axis=place).ravel()
                block = np.ix_(group, group)
                # Other components can take over whatever their partners share with this one's.
                energy = np.vdot(functions[block], np.linalg.inv(overlaps[block]))
                energies[axis][position] = min(energies[axis][position], energy)
                costs[axis][position] += factor.divergence * shares[group].sum()
    for axis in form.core_axes:
        if axis is not None:
            costs[axis] += fit.core.divergence / form.ranks[axis]
    return [energy.clip(0) / 2 / np.maximum(cost, 1.0) for energy, cost in zip(energies, costs, strict=True)]


def without(fit: TableFit, dropped: dict[int, list[int]]) -> TableFit:
    """Without these positions of `returns_on_cost`."""
    if isinstance(fit.form, Tucker):
        fit, dropped = fit.copy(), dict(dropped)
        for mode, directions in dropped.items():
            fit.factors[mode], dropped[mode] = _folded(fit.factors[mode], directions)
    return _selected(fit, dropped)


def _selected(fit: TableFit, dropped: dict[int, list[int]]) -> TableFit:
    """Without some positions of some ranks."""
    kept = [np.setdiff1d(np.arange(rank), dropped.get(axis, [])) for axis, rank in enumerate(fit.form.ranks)]
    form = replace(fit.form, ranks=tuple(map(len, kept)))

    def positions(axes: tuple[int | None, ...]) -> list[Array]:
        return [np.zeros(1, int) if axis is None else kept[axis] for axis in axes]

    parts = []
    for mode, factor in enumerate(fit.factors):
        axes = form.rank_axes(mode)
        keep = np.ravel_multi_index(np.ix_(*positions(axes)), fit.form.shape(axes)).ravel()
        parts.append(factor.of_components(keep))
    scales = [scale[keep] for scale, keep in zip(fit.core.scales, positions(form.core_axes), strict=True)]
    return replace(fit, form=form, factors=parts, core=unfitted(scales), history=[])


def _folded(factor: Factor, directions: list[int]) -> tuple[Factor, list[int]]:
    """Mix as few components as possible into the others, so that those span the remaining directions."""
    kept = np.delete(_principal_directions(factor)[1], directions, axis=1)
    size = np.sqrt(packed.diagonal(factor.second).mean(axis=0))
    pivots = linalg.qr(np.linalg.qr(kept * size[:, None])[0].T, pivoting=True, mode="r")[1]
    staying, leaving = np.split(pivots, [kept.shape[1]])
    mixing = np.eye(len(kept))
    mixing[:, staying] = kept @ np.linalg.inv(kept[staying])
    second = packed.pack(mixing.T @ packed.unpack(factor.second) @ mixing)
    return replace(factor, mean=factor.mean @ mixing, second=second), leaving.tolist()


def _principal_directions(factor: Factor) -> tuple[Array, Array]:
    """The precision-weighted energy along each direction, ascending, and the mix of components that it is."""
    functions, partners = _grams(factor)
    root = np.linalg.cholesky(partners)
    energies, vectors = np.linalg.eigh(root.T @ functions @ root)
    return energies, root @ vectors


def _grams(factor: Factor) -> tuple[Array, Array]:
    """The mean of E[u]E[u]ᵀ over the entries, and the sum of their precisions, just made definite."""
    weight = packed.diagonal(factor.sites.precision).sum(axis=1)
    functions = (factor.mean.T * weight) @ factor.mean / (weight.sum() + np.finfo(float).tiny)
    partners = packed.unpack(factor.sites.precision.sum(axis=0))
    return functions, partners + (1e-13 * partners.trace() + 1e-30) * np.eye(len(partners))
