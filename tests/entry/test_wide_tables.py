"""Tables of many columns, few or all of which matter."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from readings import coverage, rms
from scipy import stats

import bayestensor as bt
from bayestensor.entry.selection.terms import anova
from bayestensor.entry.selection.terms.relevance import relevant_modes
from bayestensor.estimators.description import summary
from bayestensor.estimators.tables.data.training import Request, in_memory
from bayestensor.estimators.tables.functional import suited_model
from bayestensor.estimators.tables.problems import posed


def friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def table(signal, n_columns, n_rows=600, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((n_rows, n_columns))
    return pd.DataFrame(x).add_prefix("x"), rng.normal(signal(x), noise)


def relevant(X, y, kernels="auto"):
    training = in_memory(X, y, None, None, Request(kernels, "auto"))
    return relevant_modes(posed(training, kernels, [0] * X.shape[1], None)[1])


def used(model):
    return {name for name in model.sites_ if name not in model.idle_columns_}


@pytest.mark.parametrize(
    ("kind", "n_columns"), [(bt.FunctionalTucker, 50), (bt.FunctionalCP, 11), (bt.FunctionalTensorTrain, 20)]
)
def test_friedmans_function_is_found_among_idle_columns(kind, n_columns):
    X, y = table(friedman, n_columns, 2000, noise=1, seed=n_columns)
    new, measured = table(friedman, n_columns, 2000, noise=1, seed=1)
    model = kind().fit(X.sample(frac=1, axis=1, random_state=0), y)
    assert used(model) == {"x0", "x1", "x2", "x3", "x4"}
    assert rms(model.predict(new) - friedman(new.to_numpy())) < 0.25
    assert 0.87 < coverage(model, new, measured) < 0.93


def test_the_evidence_of_a_random_effect_is_that_of_dense_t_distributions():
    rng = np.random.default_rng(0)
    band = rng.integers(5, size=40)
    values = rng.normal(band / 3)
    same = band[:, None] == band
    # A t distribution without degrees of freedom is a Gaussian whose scale is integrated out.
    logs = [
        stats.multivariate_t(None, np.eye(40) + r * same, 1e-9).logpdf(values) for r in (0, *anova._RATIOS)
    ]
    ours = anova._evidence(np.bincount(band), np.bincount(band, values), values)
    assert_allclose(ours, np.subtract(logs[1:], logs[0]), atol=1e-6)


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (lambda x: np.cos(2 * np.pi * x[:, 1:3]).prod(axis=1), {"x1", "x2"}),
        (lambda x: np.sin(2 * np.pi * x[:, 1:4]).prod(axis=1), {"x1", "x2", "x3"}),
        (lambda x: np.sin(150 * x[:, 6]), {"x6"}),
    ],
    ids=[
        "a pair without main effects",
        "a triple without pairs",
        "a fast wave",
    ],
)
def test_effects_that_are_easily_missed_keep_their_columns(signal, expected):
    found = {f"x{mode}" for mode in relevant(*table(signal, 8, 1000))}
    assert expected <= found
    assert len(found) <= len(expected) + 1


def test_a_weak_effect_beside_a_strong_one_is_found_in_the_errors_of_the_fit():
    X, y = table(lambda x: 30 * np.sin(9 * x[:, 0]) * np.cos(8 * x[:, 1]) + 0.3 * x[:, 5], 6, 500)
    assert 5 not in relevant(X, y)
    assert used(bt.FunctionalCP().fit(X, y)) == {"x0", "x1", "x5"}


def test_switches_are_judged_by_how_often_each_value_came_up():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(20_000, 6))
    chance = 0.1 + 0.25 * X[:, 1::2].sum(axis=1)
    model = bt.FunctionalTucker().fit(X, rng.random(len(X)) < chance)
    assert model.idle_columns_ == [0, 2, 4]
    assert rms(model.predict(X) - chance) < 0.025


@pytest.mark.filterwarnings("ignore:max_rank")
def test_a_weak_effect_shows_among_the_replicates_of_a_fields_cells():
    rng = np.random.default_rng(0)
    X, strong = rng.integers(5, size=(1000, 6)), rng.normal(0, 5, (5, 5, 5))
    y = rng.normal(strong[*X.T[:3]] + 0.03 * X[:, 4], 0.1)
    assert bt.FunctionalCP(field=True, max_rank=1).fit(X, y).idle_columns_ == [3, 5]


def test_a_sample_of_many_replicates_has_all_their_cells():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(100_000, 6))
    assert relevant(X, rng.normal(X[:, 1:].sum(axis=1))) == [1, 2, 3, 4, 5]


def test_a_cycle_shorter_than_the_spacing_keeps_its_column():
    X, y = table(lambda x: np.sin(4000 * np.pi * x[:, 3]) + x[:, 1], 6, 1000)
    assert relevant(X, y, {"x3": bt.kernels.Periodic(1 / 2000)}) == [1, 3]
    assert relevant(X.assign(x3=pd.Timestamp("2020") + pd.to_timedelta(2000 * X.x3, "D")), y) == [1, 3]


def test_a_column_that_only_sets_the_noise_stays():
    X, y = table(lambda x: np.sin(4 * x[:, 0]), 8, 1000, noise=0)
    model = bt.FunctionalTucker().fit(X, np.random.default_rng(1).normal(y, 0.02 + X.x5**2))
    assert (used(model), model.noise_by_) == ({"x0", "x5"}, "x5")


@pytest.mark.parametrize("kind", [bt.FunctionalTucker, bt.FunctionalCP, bt.FunctionalTensorTrain])
def test_an_idle_column_keeps_its_place_in_the_interface_and_the_file(kind, tmp_path):
    X, y = table(lambda x: np.sin(4 * x[:, 2]) * x[:, 5], 6, 300)
    X = X.assign(label=list("abc") * 100, x0=X.x0.where(X.index % 10 == 0))
    kind().fit(X, y).save(tmp_path / "wide.bt")
    model = bt.load(tmp_path / "wide.bt")
    assert model.idle_columns_ == ["x0", "x1", "x3", "x4", "label"]
    assert list(model.kernels_) == list(X)
    assert len(model.ranks_) == {bt.FunctionalTucker: 7, bt.FunctionalCP: 1}.get(kind, 6)
    assert (model.factor("label") == 1).all()
    assert_allclose(model.predict(X.assign(x0=0.5, x1=1e6)), model.predict(X))
    assert_allclose(model.predict(X[["x5", "x2"]], True), model.predict(X, True))
    assert_allclose(model.predict_grid({"x2": X.x2[0], "x5": X.x5[0]}), model.predict(X[:1]))
    with pytest.raises(ValueError, match=r"lacks the columns \['x5'\]"):
        model.predict(X[["x2"]])
    assert (model.n_incomplete_, model.outside(X.assign(x1=1e6)).any()) == (0, False)
    lines = summary(model)
    assert lines["data"] == "y by x2, x5; 300 rows"
    assert len(lines["ranks"].split()) == 1 + (kind is bt.FunctionalTucker)
    assert model.held_out_rmse_["rows"] < 0.13
    if kind is bt.FunctionalCP:
        assert model.loadings("label").shape == (3, *model.ranks_)


def test_an_idle_place_beside_two_censored_targets_and_gaps(tmp_path):
    X, y = table(lambda x: np.sin(4 * x[:, 2]), 6, 300)
    x2, station = X.x2, np.random.default_rng(1).uniform(0, 50, (15, 2))[X.index % 15]
    X = X.assign(
        lon=station[:, 0], lat=station[:, 1], x0=X.x0.mask(X.index < 50), x2=X.x2.mask(X.index > 289)
    )
    Y = pd.DataFrame({"a": y.clip(-0.5), "b": np.random.default_rng(2).normal(2 * np.sin(4 * x2), 0.3)})
    bt.FunctionalTensorTrain().fit(X, Y, censored=Y == -0.5).save(tmp_path / "wide.bt")
    model, at = bt.load(tmp_path / "wide.bt"), np.array([0.2, 0.5, 0.8])
    assert (used(model), model.place_, model.lon_lat_, model.n_incomplete_) == ({"x2"}, None, None, 10)
    assert_allclose(model.predict({"x2": at}), np.outer(np.sin(4 * at), [1, 2]), atol=0.15)
    draws = model.sample({"x2": [0.5, np.nan]}, 200).std(axis=0)
    assert (draws[1] > 5 * draws[0]).all()
    assert len(summary(model)["ranks"].split()) == 1


def test_partitions_leave_out_the_same_columns():
    X, y = table(lambda x: np.sin(4 * x[:, 2]), 6, 200)
    X = X.assign(x0=X.x0.mask(X.index < 50), y=y)
    whole, parted = (bt.FunctionalCP().fit(each, "y") for each in (X, dd.from_pandas(X, npartitions=1)))
    assert (used(parted), parted.n_incomplete_) == ({"x2"}, 0)
    lazy = parted.predict(dd.from_pandas(X[["x2"]], npartitions=2))
    assert_allclose(lazy.compute(), whole.predict(X), atol=1e-6)


def test_a_sum_over_many_columns_is_fitted_in_the_tucker_form():
    def signal(x):
        return np.sin(3 * x + np.arange(11)).sum(axis=1) + 2 * x[:, 0] * x[:, 1]

    model, (new, measured) = bt.FunctionalTucker().fit(*table(signal, 11, 1000)), table(signal, 11, seed=1)
    assert rms(model.predict(new) - measured) < 0.15
    assert 0.85 < coverage(model, new, measured) < 0.95


@pytest.mark.parametrize(
    ("signal", "kind"),
    [
        (friedman, bt.FunctionalTucker),
        (lambda x: np.sin(3 * x).sum(axis=1), bt.FunctionalCP),
        (lambda x: np.sin(3 * (x[:, 1:] + x[:, :-1])).sum(axis=1), bt.FunctionalTensorTrain),
    ],
)
def test_the_form_suits_how_many_columns_matter_and_interact(signal, kind):
    assert suited_model(*table(signal, 12, 2000)) is kind


def test_too_many_columns_are_refused_by_name():
    with pytest.raises(ValueError, match="501 columns"):
        bt.FunctionalCP().fit(*table(friedman, 501, 20))
    with pytest.raises(ValueError, match=r"65 columns.*CP or the train"):
        bt.FunctionalTucker(1).fit(*table(friedman, 65, 20))
