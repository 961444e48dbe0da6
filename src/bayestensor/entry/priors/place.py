"""The prior of a place: each component is a level, an isotropic Matérn process and a nugget.

The process is carried by knots, which are all the places where those are few. What the knots miss joins the
nugget. Given the smooth part g, the components at one place are jointly Gaussian; g itself is independent
between components, with its mean solved jointly. That is a variational posterior, so the bound stays one.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import linalg, spatial

from bayestensor.entry.priors.base import VARIANCE_RANGE, Prior
from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import Sites, Smoothed
from bayestensor.foundations.typing import Array

MOST_KNOTS = 256
_FEWEST_KNOTS, _BASIS_NUMBERS = 32, 2**20
# Learned length scales are powers of this, so that components and sweeps share their eigenvectors.
_LENGTHSCALE_RATIO = 2**0.5
_SOLVER_STEPS, _SOLVER_TOLERANCE = 200, 1e-16
_QUERY_CHUNK = 4096
_ROUNDING = 1e-8


class _Basis(NamedTuple):
    """The kernel's eigenfunctions over the M knots, each scaled to its standard deviation."""

    eigenvalues: Array
    whitening: Array
    """(M, M) takes correlations with the knots to the functions' values."""
    slope: Array
    """(M, M) the derivative of the knots' correlation by the log length scale, whitened."""
    at_sites: Array
    drift: Array | None
    """(S, M) their derivative while the values at the knots are held; None if every site is a knot."""
    missed_slope: Array | float
    """(S,) the derivative of the share of the variance that they miss."""


class Places:
    """The sites of a place, and what all priors over them share."""

    def __init__(self, points: Array, nu: float) -> None:
        self.points, self.nu = points, nu
        n_knots = min(MOST_KNOTS, max(_BASIS_NUMBERS // len(points), _FEWEST_KNOTS))
        self.knots = points[_spread_out(points, n_knots)]
        self._bases: dict[float, _Basis] = {}

    def basis(self, lengthscale: float) -> _Basis:
        if lengthscale not in self._bases:
            eigenvalues, vectors = np.linalg.eigh(self._correlation(self.knots, lengthscale))
            eigenvalues = eigenvalues.clip(1e-12 * len(eigenvalues))
            whitening = vectors / np.sqrt(eigenvalues)
            slope = whitening.T @ self._slope(self.knots, lengthscale) @ whitening
            at_sites = self._correlation(self.points, lengthscale) @ whitening
            drift, missed_slope = None, 0.0
            if len(self.knots) < len(self.points):
                moved = self._slope(self.points, lengthscale) @ whitening
                drift = moved - at_sites @ slope
                missed_slope = -np.vecdot(at_sites, moved + drift)
            self._bases[lengthscale] = _Basis(eigenvalues, whitening, slope, at_sites, drift, missed_slope)
        return self._bases[lengthscale]

    def functions(self, points: Array, lengthscale: float) -> Array:
        return self._correlation(points, lengthscale) @ self.basis(lengthscale).whitening

    def missed_functions(self, points: Array, functions: Array, lengthscale: float) -> Array:
        """What the points share beyond their `functions`, as more of those, carried by knots of their own."""
        chosen = _spread_out(points, MOST_KNOTS)
        missed = self._correlation(points, lengthscale, points[chosen]) - functions @ functions[chosen].T
        eigenvalues, vectors = np.linalg.eigh(missed[chosen])
        kept = eigenvalues > _ROUNDING
        return missed @ (vectors[:, kept] / np.sqrt(eigenvalues[kept]))

    def attachment(self, points: Array) -> tuple[Array, Array]:
        """The nearest site, and the correlation with its nugget.

        That is Wendland's function, which falls smoothly to zero within half the way to the next site.
        """
        distance, nearest = self._tree.query(points)
        nearest = nearest.clip(max=len(self.points) - 1)
        way = np.minimum(distance / self._reach[nearest], 1)
        return nearest, (1 - way) ** 4 * (4 * way + 1)

    @cached_property
    def _tree(self) -> spatial.KDTree:
        return spatial.KDTree(self.points)

    @cached_property
    def _reach(self) -> Array:
        apart = self._tree.query(self.points, [2])[0][:, 0]
        return np.minimum(apart, np.median(apart)).clip(1e-12, 1) / 2

    def _correlation(self, points: Array, lengthscale: float, knots: Array | None = None) -> Array:
        t = self._distances(points, self.knots if knots is None else knots, lengthscale)
        return (1 + (self.nu > 1) * t + (self.nu > 2) * t**2 / 3) * np.exp(-t)

    def _slope(self, points: Array, lengthscale: float) -> Array:
        """Of the correlation, by the log length scale."""
        t = self._distances(points, self.knots, lengthscale)
        return t * (1 if self.nu < 1 else t if self.nu < 2 else t * (1 + t) / 3) * np.exp(-t)

    def _distances(self, points: Array, knots: Array, lengthscale: float) -> Array:
        return np.sqrt(2 * self.nu) * np.minimum(spatial.distance.cdist(points, knots) / lengthscale, 1e3)


def _spread_out(points: Array, count: int) -> Array:
    """The positions of so many, each the farthest from those before."""
    if len(points) <= count:
        return np.arange(len(points))
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, np.square(points - points[chosen[-1]]).sum(axis=1))
        chosen.append(int(np.argmax(distance >= (1 - 1e-9) * distance.max())))
    return np.array(chosen)


class _Solution(NamedTuple):
    """g = design · coefficients, and u given g is N(carry g + offset, spread) at each site."""

    design: Array
    """(R, S, M + 1)"""
    coefficients: Array
    """(R, M + 1)"""
    roots: Array
    """(R, M + 1, M + 1) whose product with its transpose is their covariance."""
    carry: Array
    offset: Array
    spread: Array
    unresolved: Array
    """(S, R) the variance of the process that the knots miss."""
    log_normaliser: float


@dataclass(frozen=True, eq=False)
class PlacePrior(Prior):
    """Its coordinates are points, (S, D)."""

    nugget: Array = field(kw_only=True)
    """(R,) the variance that each place has to itself."""
    places: Places = field(kw_only=True)
    learns_nu: bool = field(default=False, kw_only=True)

    hyperparameters: ClassVar[tuple[str, ...]] = (*Prior.hyperparameters, "nugget")

    def posterior(self, sites: Sites) -> Smoothed:
        solved, precision = self._solved(sites), packed.unpack(sites.precision)
        whitened = solved.design @ solved.roots
        smooth, variance = np.matvec(solved.design, solved.coefficients).T, np.vecdot(whitened, whitened).T
        mean = np.matvec(solved.carry, smooth) + solved.offset
        covariance = solved.spread + (solved.carry * variance[:, None]) @ solved.carry.mT

        effective, pull = precision @ solved.carry, sites.shift - np.matvec(precision, mean)
        by_own_variance = 0.5 * (
            pull**2 + np.matvec(effective**2, variance) - effective.diagonal(axis1=1, axis2=2)
        )
        gradient = np.zeros((3, len(self.variance)))
        for r, (coefficients, root) in enumerate(
            zip(solved.coefficients[:, 1:], solved.roots[:, 1:], strict=True)
        ):
            _, _, slope, _, drift, missed_slope = self.places.basis(self.lengthscale[r])
            gradient[0, r] = 0.5 * (coefficients @ coefficients + np.vdot(root, root) - len(root))
            gradient[1, r] = 0.5 * (
                coefficients @ slope @ coefficients + np.vdot(slope @ root, root) - slope.trace()
            )
            if drift is not None:
                by_design = pull[:, r] @ drift @ coefficients
                by_design -= effective[:, r, r] @ np.vecdot(drift @ root, whitened[r])
                gradient[1, r] += np.sqrt(self.variance[r]) * by_design
                gradient[1, r] += self.variance[r] * np.vdot(by_own_variance[:, r], missed_slope)
        gradient[0] += (by_own_variance * solved.unresolved).sum(axis=0)
        gradient[2] = self.nugget * by_own_variance.sum(axis=0)
        freedom = np.einsum("srq,sqr->r", covariance, precision)
        second = packed.pack(covariance) + packed.outer(mean)
        return Smoothed(mean, second, solved.log_normaliser, gradient, freedom)

    def without(self, sites: Sites, is_unread: Array) -> Smoothed:
        """As if these places had no readings, which reach the functions only through their sites."""
        return self.posterior(Sites(*(part * ~is_unread[:, None] for part in sites)))

    def moments_at(self, sites: Sites, coordinates: Array) -> tuple[Array, Array]:
        solved, parts = self._solved(sites), []
        for start in range(0, len(coordinates), _QUERY_CHUNK):
            design, nearest, share, fresh = self._around(solved, coordinates[start : start + _QUERY_CHUNK])
            # u = g + share × (the nearest site's u − g) + what is fresh.
            lean = share[:, :, None] * (solved.carry[nearest] - np.eye(len(self.variance)))
            here, there = design @ solved.roots, solved.design[:, nearest] @ solved.roots
            crossed = lean * np.vecdot(here, there).T[:, None]
            covariance = crossed + crossed.mT + (lean * np.vecdot(there, there).T[:, None]) @ lean.mT
            covariance += share[:, :, None] * solved.spread[nearest] * share[:, None]
            covariance += (np.vecdot(here, here).T + fresh)[:, None] * np.eye(len(self.variance))
            mean = np.matvec(design, solved.coefficients).T + share * solved.offset[nearest]
            mean += np.matvec(lean, np.matvec(solved.design, solved.coefficients).T[nearest])
            parts.append((mean, packed.pack(covariance) + packed.outer(mean)))
        mean, second = map(np.concatenate, zip(*parts, strict=True))
        return mean, second

    def sample_at(self, sites: Sites, coordinates: Array, n_draws: int, rng: np.random.Generator) -> Array:
        solved = self._solved(sites)
        design, nearest, share, fresh = self._around(solved, coordinates)
        needed, nearest = np.unique(nearest, return_inverse=True)
        coefficients = solved.coefficients[..., None] + solved.roots @ rng.standard_normal(
            (*solved.coefficients.shape, n_draws)
        )
        smooth = (solved.design[:, needed] @ coefficients).T
        values, vectors = np.linalg.eigh(solved.spread[needed])
        own = np.matvec(solved.carry[needed], smooth) + solved.offset[needed] - smooth
        own += np.matvec(vectors, np.sqrt(values.clip(0)) * rng.standard_normal(smooth.shape))
        fresh_draws = self._fresh_draws(coordinates, fresh, n_draws, rng)
        return (design @ coefficients).T + share * own[:, nearest] + fresh_draws

    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        eigenvalues = np.column_stack([self.places.basis(each).eigenvalues for each in lengthscale])
        return eigenvalues / len(eigenvalues), np.ones(len(eigenvalues))

    def lengthscale_range(self) -> tuple[float, float]:
        return 0.5 / np.sqrt(len(self.places.knots)), 4.0

    def wave(self, number: int, rng: np.random.Generator) -> Array:
        functions = self.places.basis(1.0).at_sites
        wave = functions[:, -1 - number % functions.shape[1]]
        # An eigenvector has no sign of its own.
        return (
            wave * np.copysign(1, wave @ np.arange(1, len(wave) + 1)) / (np.sqrt(np.mean(wave**2)) + 1e-300)
        )

    def moved(self, log_change: Array) -> Self:
        nugget = (self.nugget * np.exp(log_change[2])).clip(*VARIANCE_RANGE)
        return replace(super().moved(log_change), nugget=nugget)._snapped()

    def widened(self, is_old: Array, variance: float) -> Self:
        return super().widened(is_old, variance)._snapped()

    def scoring_step(self, sites: Sites, smoothed: Smoothed) -> Array:
        """With the information that the knots' eigenvectors would have under equal precisions."""
        n_sites, (shares, counts) = len(self.coordinates), self.spectrum(self.lengthscale)
        slopes = np.column_stack([self.places.basis(each).slope.diagonal() for each in self.lengthscale])
        smooth = np.vstack([n_sites * shares * self.variance, np.zeros(len(self.variance))])
        parts = np.stack([smooth, smooth * np.vstack([slopes, slopes[:1]]), 0 * smooth + self.nugget])
        parts[1] *= self.learns_lengthscale
        precision = packed.diagonal(sites.precision).mean(axis=0)
        parts *= precision / (1 + precision * (smooth + self.nugget))
        information = 0.5 * np.einsum(
            "pbr,b,qbr->rpq", parts, np.append(counts, n_sites - len(counts)), parts
        )
        gradient = smoothed.gradient * [[True], [self.learns_lengthscale], [True]]
        # A ridge of 1/4 is a step with a standard deviation of 2 where the data is silent.
        step = np.linalg.solve(information + np.eye(3) / 4, gradient.T[..., None])[..., 0].T
        return np.arcsinh(step).clip(-1.5, 1.5)

    def _snapped(self) -> Self:
        if not self.learns_lengthscale:
            return self
        powers = np.floor(np.log(self.lengthscale) / np.log(_LENGTHSCALE_RATIO) + 0.51)
        return replace(self, lengthscale=_LENGTHSCALE_RATIO**powers)

    def _design(self, functions: list[Array]) -> tuple[Array, Array]:
        """With the level's column first; and the variance that the functions miss, (·, R)."""
        design = np.ones((len(functions), len(functions[0]), 1 + functions[0].shape[1]))
        for r, values in enumerate(functions):
            np.multiply(values, np.sqrt(self.variance[r]), out=design[r, :, 1:])
        return design, (self.variance + 1 - np.vecdot(design, design).T).clip(0)

    def _around(self, solved: _Solution, points: Array) -> tuple[Array, Array, Array, Array]:
        """The design at new points; the nearest site; the share of its own part; the variance of the rest."""
        functions = {each: self.places.functions(points, each) for each in set(self.lengthscale)}
        design, unresolved = self._design([functions[each] for each in self.lengthscale])
        nearest, correlation = self.places.attachment(points)
        own, correlation = unresolved + self.nugget, correlation[:, None]
        share = correlation * np.sqrt(own / (solved.unresolved[nearest] + self.nugget))
        return design, nearest, share, (1 - correlation**2) * own

    def _fresh_draws(self, points: Array, fresh: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Neighbours share what the knots miss, so that it does not average out over an area."""
        draws = rng.standard_normal((n_draws, *fresh.shape))
        detached = np.sqrt((1 - self.places.attachment(points)[1][:, None] ** 2).clip(0))
        for lengthscale in np.unique(self.lengthscale):
            functions = self.places.functions(points, lengthscale)
            missed = detached * self.places.missed_functions(points, functions, lengthscale)
            for r in np.flatnonzero(self.lengthscale == lengthscale):
                shared = np.sqrt(self.variance[r]) * missed.T
                draws[..., r] *= np.sqrt((fresh[:, r] - np.square(shared).sum(axis=0)).clip(0))
                draws[..., r] += rng.standard_normal((n_draws, len(shared))) @ shared
        return draws

    def _solved(self, sites: Sites) -> _Solution:
        design, unresolved = self._design([self.places.basis(each).at_sites for each in self.lengthscale])
        precision, own = packed.unpack(sites.precision), np.sqrt(unresolved + self.nugget)
        system = np.eye(len(self.variance)) + own[:, :, None] * precision * own[:, None]
        inverse = own[:, :, None] * np.linalg.inv(system)
        spread, carry = inverse * own[:, None], inverse / own[:, None]
        offset, effective = np.matvec(spread, sites.shift), precision @ carry
        log_normaliser = 0.5 * (np.vdot(offset, sites.shift) - np.linalg.slogdet(system)[1].sum())

        roots = np.empty((len(design), design.shape[2], design.shape[2]))
        for r, functions in enumerate(design):
            weighted = functions * np.sqrt(effective[:, r, r].clip(0))[:, None]
            upper = linalg.cholesky(weighted.T @ weighted + np.eye(roots.shape[1]), check_finite=False)
            roots[r] = linalg.lapack.dtrtri(upper)[0]
            log_normaliser -= np.log(upper.diagonal()).sum()
        shift = np.vecmat(np.vecmat(sites.shift, carry).T, design)
        coefficients = _joint_mean(design, effective, roots, shift)
        log_normaliser += 0.5 * np.vdot(shift, coefficients)
        return _Solution(
            design, coefficients, roots, carry, offset, spread, unresolved, float(log_normaliser)
        )


def _joint_mean(design: Array, precision: Array, roots: Array, shift: Array) -> Array:
    """By conjugate gradients, preconditioned with each component's own covariance."""
    mean, residual, direction, before = np.zeros_like(shift), shift.copy(), np.zeros_like(shift), 1.0
    for _ in range(_SOLVER_STEPS):
        solved = np.matvec(roots, np.vecmat(residual, roots))
        size = float(np.vdot(residual, solved))
        if size <= _SOLVER_TOLERANCE * np.vdot(mean, shift):
            break
        direction, before = solved + size / before * direction, size
        product = direction + np.vecmat(np.matvec(precision, np.matvec(design, direction).T).T, design)
        length = size / np.vdot(direction, product)
        mean += length * direction
        residual -= length * product
    return mean
