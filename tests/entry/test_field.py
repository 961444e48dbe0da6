"""The local field against brute force and a dense Gaussian process."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayestensor.entry.data import folds
from bayestensor.entry.data.blocks import N_FOLDS, observed_blocks
from bayestensor.entry.data.entries import MemoryTable
from bayestensor.entry.field import cells, learning
from bayestensor.entry.field.field import Field
from bayestensor.entry.field.kriging import Kriging
from bayestensor.entry.field.learning import Family, Residuals
from bayestensor.entry.field.neighbours import FOR_FITTING, FOR_PREDICTING, Neighbourhood
from bayestensor.entry.field.patches import patches_of
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.field.readings import Readings
from bayestensor.entry.field.space import Space
from bayestensor.entry.field.tree import Tree
from bayestensor.entry.forms import CP, TensorTrain, Tucker
from bayestensor.entry.inference.ascent import Settings, put_on, settle
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.inference.sweep import sweep
from bayestensor.entry.priors import CategoricalPrior, MaternPrior
from bayestensor.entry.selection.ranks import growth

# With so few cells, each is conditioned on all before it, and nothing is approximate.
EXACT_CELLS = sum(FOR_FITTING.values()) + 1


def space_of(n_sites, n_categorical=1):
    ones = np.ones(1)
    priors = [MaternPrior(np.linspace(0, 1, size), ones, 0.3 * ones, True, 1.5) for size in n_sites]
    for mode in range(len(n_sites) - n_categorical, len(n_sites)):
        priors[mode] = CategoricalPrior(np.arange(n_sites[mode], dtype=float), ones, ones, False)
    return Space(priors)


def random_field(rng, n_points):
    """A family over two numbers and a category, a member with shears, and points."""
    family = Family(space_of([2, 2, 3]), 4, 1.0)
    points = np.column_stack([rng.random((n_points, 2)), rng.integers(3, size=n_points)])
    return family, family.start + 0.4 * rng.normal(size=len(family.start)), points


def dense(covariance, left, right):
    apart = left[:, None] - right
    apart = np.where(covariance.is_category, apart != 0, apart)
    total = 0
    for variance, p, metric in zip(
        covariance.variance, covariance.smoothness, covariance.metric, strict=True
    ):
        r = np.linalg.norm(apart @ metric.T, axis=-1)
        materns = (1 - p) ** 2 + 2 * p * (1 - p) * (1 + r) + p**2 * (1 + r + r**2 / 3)
        total = total + variance * materns * np.exp(-r)
    return total


def kriged(covariance, points, noise, targets):
    """The weights and the covariance of the targets."""
    cross = dense(covariance, points, targets)
    weights = np.linalg.solve(dense(covariance, points, points) + np.diag(noise), cross).T
    return weights, dense(covariance, targets, targets) - weights @ cross


@given(
    seed=st.integers(0, 2**16),
    n=st.integers(1, 400),
    dimensions=st.integers(1, 4),
    count=st.integers(1, 12),
    has_groups=st.booleans(),
    has_labels=st.booleans(),
    has_ties=st.booleans(),
)
def test_the_tree_finds_the_nearest_allowed_points(
    seed, n, dimensions, count, has_groups, has_labels, has_ties
):
    rng = np.random.default_rng(seed)
    both, caps = (
        rng.normal(size=(n + 30, dimensions)).round(0 if has_ties else 12),
        np.full(dimensions, np.inf),
    )
    if has_labels:
        both[:, 0], caps[0] = 0.7 * rng.integers(6, size=len(both)), 0.7
    points, targets, before = both[:n], both[n:], rng.integers(n + 1, size=30)
    groups, own = rng.integers(3, size=n * has_groups), rng.integers(3, size=30 * has_groups)
    tree, found = Tree.of(points, caps), np.empty((30, 3 + count), np.int32)
    tree.search(targets, before, groups, own, found, 0, 3)
    tree.search(targets, before, groups, own, found, 3, count)

    distances = (np.minimum(np.abs(targets[:, None] - points), caps) ** 2).sum(axis=-1)
    distances[np.arange(n) >= before[:, None]] = np.inf
    if has_groups:
        distances[groups == own[:, None]] = np.inf
    distances = np.pad(distances, [(0, 0), (0, 3 + count)], constant_values=np.inf)
    assert_allclose(np.take_along_axis(distances, found, 1), np.sort(distances)[:, : 3 + count])
    assert_array_equal(found < 0, np.isinf(np.sort(distances)[:, : 3 + count]))
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)


@pytest.mark.parametrize("n_points", [1, 9, 150])
def test_conditionals_are_those_of_a_dense_process_on_the_neighbours(n_points):
    rng = np.random.default_rng(n_points)
    family, parameters, points = random_field(rng, n_points + 70)
    covariance, noise = family.covariance(parameters), rng.uniform(0.01, 0.3, n_points)
    points, targets = points[:n_points], points[n_points:]
    targets[0], targets[1, 2] = points[0], 7
    found = Neighbourhood(covariance, points).conditionals(targets, noise, FOR_FITTING)
    for target, neighbours, weights, variance in zip(targets, *found, strict=True):
        used = np.unique(neighbours)
        expected, left = kriged(covariance, points[used], noise[used], target[None])
        assert len(used) == min(n_points, len(neighbours))
        assert_allclose(np.bincount(neighbours, weights)[used], expected[0], atol=1e-7)
        assert_allclose(variance, left[0, 0], atol=1e-8)


def test_the_semivariance_is_the_fall_of_the_covariance():
    family, parameters, points = random_field(np.random.default_rng(0), 12)
    covariance = family.covariance(parameters)
    scaled = covariance.scaled(points)
    expected = covariance.variance.sum() - dense(covariance, points, points)
    assert_allclose(covariance.semivariance(scaled[:, :, None] - scaled[:, None]), expected, atol=1e-12)


def test_kriging_and_its_joint_draws_are_those_of_a_dense_process():
    rng, n = np.random.default_rng(1), sum(FOR_PREDICTING.values()) - 6
    family, parameters, points = random_field(rng, n)
    covariance, noise, residuals = (
        family.covariance(parameters),
        rng.uniform(0.01, 0.3, n),
        rng.normal(size=n),
    )
    targets = np.array([[0.5, 0.5, 0], [0.52, 0.5, 0], [0.5, 0.5, 4], [0.5, 0.5, 0], [3, 3, 1], points[0]])
    kriging = Kriging(covariance, points, noise, residuals)
    weights, left = kriged(covariance, points, noise, targets)
    assert_allclose(kriging.moments(targets), [weights @ residuals, left.diagonal()], atol=1e-7)

    draws, std = kriging.deviations(targets, 40_000, rng), np.sqrt(left.diagonal())
    assert_array_equal(draws[:, 0], draws[:, 3])
    assert_allclose((draws.T @ draws / len(draws) - left) / np.outer(std, std), 0, atol=0.025)


def test_draws_at_many_close_targets_keep_the_variance_of_their_mean():
    rng = np.random.default_rng(2)
    family, parameters, points = random_field(rng, 700)
    covariance, noise, targets = (
        family.covariance(parameters),
        np.full(300, 0.1),
        points[300:] * [0.3, 0.3, 0],
    )
    draws = Kriging(covariance, points[:300], noise, 0 * noise).deviations(targets, 3000, rng)
    left = kriged(covariance, points[:300], noise, targets)[1]
    assert_allclose(draws.mean(axis=1).std(), np.sqrt(left.mean()), rtol=0.1)


def scored_with_all_neighbours(rng, n=14):
    family, parameters, points = random_field(rng, n)
    weight, spread, excess = rng.uniform([[0.5], [0], [0]], [[3], [0.2], [0.1]], (3, n))
    sample = Residuals(points, weight, rng.normal(size=n), spread, excess, 1.3, 9.0)

    def matrix(parameters):
        covariance = family.covariance(parameters)
        return dense(covariance, points, points) + np.diag(covariance.nugget / weight + excess)

    return family, parameters, sample, learning.Sample.of(family, parameters, sample, 2 * n), matrix


def differences(function, at):
    return np.array([(function(at + step) - function(at - step)) / 2e-5 for step in 1e-5 * np.eye(len(at))])


@pytest.mark.parametrize("seed", range(2))
def test_the_score_is_the_dense_expected_log_density_with_its_gradient_and_information(seed):
    family, parameters, sample, scored, matrix = scored_with_all_neighbours(np.random.default_rng(seed))

    def log_likelihood(at):
        density = stats.multivariate_normal(cov=matrix(at)).logpdf(sample.mean)
        density += 0.5 * len(sample.mean) * np.log(2 * np.pi)
        density -= 0.5 * np.linalg.inv(matrix(at)).diagonal() @ sample.variance
        return density - 0.5 * (sample.scatter * np.exp(-at[-1]) + sample.freedom * at[-1])

    gradient, curvature = scored.derivatives(parameters)
    pull = family.prior_precision @ (parameters - family.start)
    assert_allclose(scored.log_likelihood(parameters), log_likelihood(parameters), rtol=1e-7)
    assert_allclose(gradient, differences(log_likelihood, parameters) - pull, atol=1e-5)
    assert_allclose(gradient, differences(scored.log_posterior, parameters), atol=1e-5)

    changes = np.linalg.solve(matrix(parameters), differences(matrix, parameters))
    information = 0.5 * np.einsum("pij,qji->pq", changes, changes)
    information[-1, -1] += 0.5 * sample.freedom
    assert_allclose(curvature, information + family.prior_precision, atol=1e-5)


def test_learning_finds_the_covariance_that_drew_the_data():
    rng, n = np.random.default_rng(4), 900
    family, parameters, points = random_field(rng, n)
    truth, family = family.covariance(parameters), replace(family, n_cells=n)

    def matrix(covariance):
        return dense(covariance, points, points) + covariance.nugget * np.eye(n)

    values = np.linalg.cholesky(matrix(truth)) @ rng.normal(size=n)
    residuals = Residuals(points, np.ones(n), values, np.zeros(n), np.zeros(n), 0.0, 0.0)
    found = family.covariance(learning.learned(family, family.start, residuals))

    def divergence(covariance):
        ratio = np.linalg.solve(matrix(covariance), matrix(truth))
        return 0.5 * (ratio.trace() - n - np.linalg.slogdet(ratio)[1])

    # Maximum likelihood is expected to leave half a unit for each parameter.
    assert divergence(found) < len(parameters) < divergence(family.covariance(family.start))


def rows_of(rng, n_sites, n_cells, weighted=True, noise=0.3):
    """Cells that are read one to three times: each row's sites, target and weight."""
    chosen = rng.choice(np.prod(n_sites), n_cells, replace=False).repeat(rng.integers(1, 4, n_cells))
    index = list(np.unravel_index(chosen, n_sites))
    target = np.sin(5 * index[0] / n_sites[0]) * (1 + index[1] / n_sites[1]) + 0.3 * index[-1] / n_sites[-1]
    weight = rng.uniform(0.3, 3, len(chosen)) if weighted else np.ones(len(chosen))
    return index, target + noise * rng.normal(size=len(chosen)), weight


def precision_of(rows, space, nugget=0.1):
    n_sites = [len(prior.coordinates) for prior in space.priors]
    table, found = cells.numbered(MemoryTable(observed_blocks(rows[0], n_sites, *rows[1:]), n_sites), space)
    readings = Readings.of(table, found)
    family = Family(space, len(readings.seen), readings.typical_weight)
    return table, Precision(readings, family, np.append(family.start[:-1], np.log(nugget)))


def dense_over_entries(table, precision):
    (block,), covariance = table.blocks, precision.covariance
    points = precision.readings.cells.points[block.cell]
    return dense(covariance, points, points) + np.diag(covariance.nugget / block.copies)


def test_vecchias_precision_is_exact_with_all_neighbours_and_close_with_fewer():
    for n_cells, most_divergence in [(EXACT_CELLS, 1e-10), (500, 0.01)]:
        rows = rows_of(np.random.default_rng(4), [40, 30, 3], n_cells)
        precision = precision_of(rows, space_of([40, 30, 3]))[1]
        points, covariance = precision.readings.points, precision.covariance
        matrix = dense(covariance, points, points) + np.diag(covariance.nugget / precision.readings.weight)
        inverse = (precision.root.T @ precision.root).toarray()
        assert_allclose(precision.diagonal, inverse.diagonal())
        assert_allclose(precision.log_determinant, np.linalg.slogdet(inverse)[1])
        divergence = np.vdot(inverse, matrix) - n_cells - np.linalg.slogdet(inverse @ matrix)[1]
        assert abs(divergence) / 2 < most_divergence * n_cells


@pytest.fixture(params=["replicates", "weights", "merged"])
def small_field(request, monkeypatch):
    """A table of so few cells that its precision is exact."""
    is_merged, rng = request.param == "merged", np.random.default_rng(5)
    monkeypatch.setattr(cells, "MOST_CELLS", EXACT_CELLS)
    rows = rows_of(rng, [12, 9, 2], 120 if is_merged else EXACT_CELLS, request.param != "replicates")
    table, precision = precision_of(rows, space_of([12, 9, 2]))
    assert precision.readings.cells.is_merged == is_merged
    return table, precision


def test_the_working_target_leads_to_the_generalised_least_squares_fit(small_field):
    table, precision = small_field
    (block,), inverse = table.blocks, np.linalg.inv(dense_over_entries(table, precision))
    design = np.column_stack([np.ones(len(block.target)), np.sin(block.site(0)), block.site(1)])
    best = design @ np.linalg.solve(design.T @ inverse @ design, design.T @ inverse @ block.target)

    def refitted(mean):
        (worked,) = Field(precision, Noise(0, 1.0)).on(table, SimpleNamespace(mean=lambda _: mean))[1].blocks
        weighted = design.T * worked.weight
        return design @ np.linalg.solve(weighted @ design, weighted @ worked.working)

    assert_allclose(refitted(best), best, atol=1e-9)
    for before in design.T:
        after = refitted(best + before) - best
        assert after @ inverse @ after < before @ inverse @ before


def test_the_bound_of_a_certain_tensor_is_the_dense_log_density(small_field):
    table, precision = small_field
    (block,), density = table.blocks, stats.multivariate_normal(cov=dense_over_entries(table, precision))
    gaps = []
    for mean in (np.sin(block.site(0)), 0.1 * block.site(1)):
        moments = SimpleNamespace(mean=lambda _, mean=mean: mean)
        field, worked = Field(precision, Noise(0, 1.0)).on(table, moments)
        squares = worked.blocks[0].weight @ (worked.blocks[0].working - mean) ** 2
        gaps.append(
            field.after_sweep(worked, moments, squares)[0].bound - density.logpdf(block.target - mean)
        )
    # Unequal weights leave out a term that no parameter moves.
    assert_allclose(gaps, 0 if (block.copies == 1).all() else gaps[0], atol=1e-5)


def fit_under(table, precision, form):
    noise, table = Noise(0, 10.0).on(table, None)
    fit = growth.started(form, list(precision.family.space.priors), noise, table, np.random.default_rng(0))
    fit.noise = Field(precision, fit.noise)
    put_on(fit, table)
    return fit


# Merged cells have the same fixed point, as above, but their level creeps towards it.
@pytest.mark.parametrize("small_field", ["replicates", "weights"], indirect=True)
def test_sweeps_stand_still_where_the_dense_gradient_vanishes(small_field):
    table, precision = small_field
    fit, (block,) = fit_under(table, precision, CP(3, (1,))), table.blocks
    settle(fit, Settings(0.0, 150, None, None, lambda _: None), 150)
    inverse = np.linalg.inv(dense_over_entries(table, precision))
    level = inverse.sum(axis=0) @ (block.target - fit.moments().mean(block)) / inverse.sum()
    assert abs(level) < 0.01


@pytest.mark.parametrize("form", [Tucker(3, (3, 2, 2)), CP(3, (3,)), TensorTrain(3, (3, 2))], ids=str)
@pytest.mark.parametrize(("nugget", "most_cells"), [(0.1, 1000), (1e-4, 1000), (0.1, 100)])
def test_sweeps_under_a_field_do_not_lower_the_bound(monkeypatch, form, nugget, most_cells):
    monkeypatch.setattr(cells, "MOST_CELLS", most_cells)
    rows = rows_of(np.random.default_rng(6), [25, 20, 3], 500, noise=np.sqrt(nugget))
    fit = fit_under(*precision_of(rows, space_of([25, 20, 3]), nugget), form)
    for _ in range(15):
        sweep(fit)
    assert np.diff(fit.history).min() > -1e-6


@given(
    n_sites=st.lists(st.integers(2, 300), min_size=2, max_size=4),
    n_categorical=st.integers(0, 1),
    most=st.integers(8, 300),
)
def test_cells_are_bounded_and_keep_categories_apart(n_sites, n_categorical, most):
    rng, space = np.random.default_rng(7), space_of(n_sites, n_categorical)
    index = [rng.integers(size, size=600) for size in n_sites]
    table = MemoryTable(observed_blocks(index, n_sites, rng.normal(size=600), np.ones(600)), n_sites)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "MOST_CELLS", most)
        table, found = cells.numbered(table, space)
    assert (found is None) == (n_categorical * len(set(index[-1])) > most)
    if found is not None:
        (block,) = table.blocks
        points = space.at_sites([block.site(mode) for mode in range(len(n_sites))])
        assert len(found.points) == table.n_cells <= most
        assert found.is_merged == (len(np.unique(points, axis=0)) > most)
        assert_allclose(found.points, [points[block.cell == k].mean(axis=0) for k in range(table.n_cells)])
        assert_array_equal(found.points[block.cell][:, space.is_category], points[:, space.is_category])


def test_a_fold_is_hidden_from_the_field_and_its_patches_are_whole():
    rows = rows_of(np.random.default_rng(8), [40, 30, 3], 600, weighted=False)
    table, precision = precision_of(rows, space_of([40, 30, 3]))
    table, patches, scattered = folds.assigned(table), patches_of(precision), []
    for fold in range(N_FOLDS):
        scattered += folds.holding_out(table, None, 1200, fold).held_out.target.tolist()
        part = folds.holding_out(table, patches, 1200, fold)
        readings, hidden = precision.on(part, None).readings, part.held_out
        assert readings.count.sum() + hidden.count.sum() == len(rows[1])
        assert_allclose(readings.weight @ readings.target + hidden.target.sum(), rows[1].sum())
        assert (hidden.patch >= 0).any()
        assert not (patches.fold[readings.seen] == fold).any()
    assert_array_equal(np.sort(scattered), np.sort(rows[1]))
