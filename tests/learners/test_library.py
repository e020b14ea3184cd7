"""The penalized learners and the super learner."""

import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import linear_model

from cleverly import CapabilityError, DataError, DataWarning
from cleverly.data import Column, Folds, OutcomeScale, Table, Units
from cleverly.learners import (
    GAM,
    GLM,
    MARS,
    Constant,
    CrossFitTask,
    Lasso,
    SuperLearner,
    adapt_learner,
    cross_fit,
    lasso_path,
)
from cleverly.learners import mars as mars_module
from cleverly.learners.lasso_solver import LassoProblem
from cleverly.learners.super_learner import solve_convex_weights

FIXTURES = Path(__file__).parents[2] / "canonical" / "fixtures"
LEARNERS = [
    GAM(),
    GAM(n_basis=0, n_products=0),
    MARS(),
    Lasso(0.01),
    Lasso(n_penalties=5, n_folds=2),
    SuperLearner(),
]
hypothesis_settings = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def make_sample(n=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-2, 2, (n, 3)), columns=["x", "y", "z"])
    return frame.assign(
        binary=rng.binomial(1, expit(frame.x)),
        noise=rng.normal(size=n),
        level=np.argmax(rng.gumbel(size=(n, 3)) + np.outer(frame.x, [0, 1, 2]), axis=1),
        w=rng.uniform(0.2, 3, n),
        fold=np.arange(n) // 5 % 2,
        site=np.arange(n) // 5,
    )


def make_task(frame, response, weights=None, id=None, **options):
    table = Table(frame)
    units, design = Units.read(table, weights, id), table.read_design(["x", "y", "z"])
    column = (
        table.read_label_column(response, "y")
        if response == "level"
        else Column("t", table.read_numeric_column(response, "y"))
    )
    return CrossFitTask(
        "learner",
        design,
        column,
        (design,),
        units.included_mask,
        units,
        Folds.read(table, "fold", units),
        0,
        **options,
    )


def predict(learner, *arguments, **options):
    task = make_task(*arguments, **options)
    return cross_fit(adapt_learner(learner, "learner", task.units), task).predictions[0]


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_a_fold_is_independent_of_its_validation_responses(learner):
    frame = make_sample()
    validation_mask = frame.fold == 0
    first, second = (
        predict(learner, f, "binary")[0] for f in (frame, frame.assign(binary=frame.binary ^ validation_mask))
    )
    np.testing.assert_array_equal(first[validation_mask], second[validation_mask])
    assert np.abs(first - second)[~validation_mask].max() > 0.1


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_fit_follows_the_heavily_weighted_population(learner):
    frame = make_sample(600)
    heavy = frame.index % 2 == 0
    frame = frame.assign(t=0.5 + np.where(heavy, 0.1, -0.1) * frame.x, w=np.where(heavy, 99, 1))
    assert np.polyfit(frame.x, predict(learner, frame, "t", "w")[0], 1)[0] > 0.08


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_three_levels_get_probabilities_near_the_truth(learner):
    frame = make_sample(900)
    actual, odds = predict(learner, frame, "level"), np.exp(np.outer([0, 1, 2], frame.x))
    assert actual.min() >= 0 and actual.sum(axis=0).max() <= 1 + 1e-12
    assert np.abs(actual - (odds / odds.sum(axis=0))[1:]).mean() < 0.06


@pytest.mark.parametrize(
    ("learner", "true_mean"),
    [
        (GAM(), lambda f: np.sin(2 * f.x) + f.y**2 + f.y * f.z),
        (MARS(), lambda f: f.x * f.y + np.abs(f.z)),
        (MARS(), lambda f: f.x * f.y * f.z + f.x * f.y),
        (SuperLearner(), lambda f: 2 * (f.x > 0) * f.y + np.sin(2 * f.z)),
    ],
)
def test_flexible_learners_outperform_least_squares_on_a_nonlinear_mean(learner, true_mean):
    frame = make_sample(1200)
    frame["t"] = true_mean(frame) + 0.3 * frame.noise
    options = {"scale": OutcomeScale(-15, 15)}
    flexible, line = (
        30 * predict(model, frame, "t", **options)[0] - 15 - true_mean(frame) for model in (learner, GLM("gaussian"))
    )
    assert np.mean(flexible**2) < 0.06 * np.mean(line**2)


def test_noise_is_not_fitted():
    frame = make_sample(1000)
    assert predict(GAM(), frame, "noise").std() < 0.12
    assert predict(MARS(), frame, "noise").std() < 0.2


def test_a_subsampled_search_is_refitted_on_every_row(monkeypatch):
    frame = make_sample(1200).eval("t = x * y + 0.1 * noise")
    expected = predict(MARS(max_terms=1), frame, "t")
    monkeypatch.setattr(mars_module, "MAX_SEARCH_ENTRIES", 15_000)
    np.testing.assert_allclose(predict(MARS(max_terms=1), frame, "t"), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["glmnet_lasso", "glmnet_lasso_weights"])
def test_lasso_matches_glmnet(name):
    case, data = (
        json.loads((FIXTURES / name / "expected.json").read_text()),
        pd.read_csv(FIXTURES / name / "data.csv"),
    )
    names, weights = case["settings"]["predictors"], data.get(case["settings"]["weights"])
    path = lasso_path(data[names], data.A, case["settings"]["lambdas"], weights=weights)
    actual = {
        f"lambda{i}_{term}": value
        for i, row in enumerate(path.coefficients[:, 0], 1)
        for term, value in zip(["intercept", *names], row, strict=True)
    }
    actual["lambda_max"] = lasso_path(data[names], data.A, weights=weights).penalties[0]
    expected = {key: record["estimate"] for key, record in case["values"].items()}
    assert actual == pytest.approx(expected, abs=1e-6)
    assert [value == 0 for value in actual.values()] == [expected[key] == 0 for key in actual]


@hypothesis_settings
@given(st.integers(0, 10_000), st.sampled_from([3, 12, 60]), st.booleans())
def test_lasso_meets_kkt_conditions_on_rank_deficient_designs(seed, p, binary):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, p)) * rng.lognormal(size=p)
    x[:, 1] = x[:, 0]
    y = x[:, 0] + rng.normal(size=40)
    y = (y > 0) * 1.0 if binary else 50 * y
    path = lasso_path(x, y, np.ptp(y) * np.array([0.1, 0.01, 0.001]))
    for penalty, beta, mean in zip(path.penalties, path.coefficients[:, 0, 1:], path.predict(x.T)[:, 0], strict=True):
        score = (y - mean) @ ((x - x.mean(0)) / x.std(0)) / 40
        assert np.abs(score).max() <= penalty + 1e-9 * np.ptp(y)
        assert score[beta != 0] == pytest.approx(penalty * np.sign(beta[beta != 0]), abs=1e-9 * np.ptp(y))


def test_lasso_learner_matches_scikit_learn_on_the_response_scale():
    frame = make_sample().eval("t = 5 * x + 9 * noise")
    train, test = (frame[frame.fold == fold] for fold in (1, 0))
    x, new = (
        (subset[["x", "y", "z"]] - train[["x", "y", "z"]].mean()) / train[["x", "y", "z"]].std(ddof=0)
        for subset in (train, test)
    )
    actual = OutcomeScale(-50, 50).from_unit(
        predict(Lasso(1.0), frame, "t", scale=OutcomeScale(-50, 50))[0, test.index]
    )
    assert actual == pytest.approx(linear_model.Lasso(1.0, tol=1e-12).fit(x, train.t).predict(new), abs=1e-6)


def test_multinomial_lasso_is_the_symmetric_one():
    frame = make_sample()
    x = frame[["x", "y", "z"]].to_numpy()
    x = (x - x.mean(0)) / x.std(0)
    problem = LassoProblem(x.T, (frame.level.to_numpy() == [[1], [2]]) * 1.0, np.ones(300))
    saga = linear_model.LogisticRegression(
        alpha=300 * 0.02, l1_ratio=1, solver="saga", tol=1e-10, max_iter=9999, random_state=0
    )
    expected = saga.fit(x, frame.level).predict_proba(x).T[1:]
    np.testing.assert_allclose(problem.solve([0.02]).predict(x.T)[0], expected, atol=1e-6)
    top, below = problem.solve(problem.largest_penalty * np.array([1, 0.99])).coefficients[:, :, 1:]
    assert np.abs(top).max() < 1e-8 < np.abs(below).max()


def test_an_unsolved_lasso_raises(monkeypatch):
    monkeypatch.setattr("cleverly.learners.lasso_solver._solve_quadratic_lasso", lambda start, *_: start)
    with pytest.raises(CapabilityError, match="optimality residual"):
        predict(Lasso(0.01), make_sample(), "binary")


def test_cross_validated_lasso_recovers_a_signal():
    frame = make_sample().eval("t = x + 0.1 * noise")
    assert np.abs(predict(Lasso(), frame, "t")[0] - frame.x).max() < 0.1


def test_cross_validated_lasso_shrinks_noise():
    frame = make_sample()
    assert predict(Lasso(), frame, "noise").std() < predict(Lasso(0), frame, "noise").std()


@hypothesis_settings
@given(st.integers(0, 10_000), st.integers(1, 6))
def test_convex_weights_are_the_best_on_the_simplex(seed, size):
    rng = np.random.default_rng(seed)
    residuals = rng.normal(size=(size, 8)) * rng.lognormal(size=(size, 1)) + rng.normal(size=8)
    gram = residuals @ residuals.T
    weights = solve_convex_weights(gram)
    simplex = {"bounds": [(0, 1)] * size, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    best = minimize(lambda w: w @ gram @ w, np.full(size, 1 / size), **simplex).fun
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert weights @ gram @ weights <= best * (1 + 1e-5)


class ColumnPredictor:
    """Predicts a column, and records every task that it receives."""

    def __init__(self, index):
        self.index, self.calls = index, []

    def cross_predict(self, task):
        self.calls.append((task, threading.get_ident()))
        return task.design.columns[self.index].values[None, None]


def test_super_learner_recovers_mixture_weights():
    frame = make_sample().eval("t = 0.3 * x + 0.7 * y")
    task = make_task(frame, "t", "w")
    fit = cross_fit(SuperLearner([("x", ColumnPredictor(0)), ColumnPredictor(1), ColumnPredictor(2)], clip=False), task)
    np.testing.assert_allclose(fit.predictions[0, 0], frame.t, atol=1e-6)
    assert {m.name: m.weight for m in fit.members} == pytest.approx(
        {"x": 0.3, "ColumnPredictor": 0.7, "ColumnPredictor 3": 0}, abs=1e-6
    )
    assert fit.members[0].risk == pytest.approx(np.average((frame.t - frame.x) ** 2, weights=frame.w), rel=0.02)


def test_inner_tasks_preserve_the_sampling_design():
    frame, member = make_sample(), ColumnPredictor(0)
    actual = predict(SuperLearner([member], n_folds=4), frame, "binary", "w", "site")
    np.testing.assert_array_equal(actual[0], frame.x.clip(0, 1))
    assert len(member.calls) == 3
    for fold, (inner, _) in enumerate(member.calls[1:]):
        rows = frame[frame.fold != fold].assign(inner=inner.folds.labels)
        assert rows.inner.nunique() == 4 and rows.groupby("site").inner.nunique().max() == 1
        np.testing.assert_allclose(inner.units.weights, rows.w / rows.w.mean())


def test_threaded_fit_equals_serial_fit():
    member = ColumnPredictor(0)
    learner = SuperLearner([member, MARS(), linear_model.LogisticRegression()])
    serial, threaded = (predict(learner, make_sample(), "binary", n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(serial, threaded)
    assert len({thread for _, thread in member.calls}) > 1


class FailsOnSubsets:
    def cross_predict(self, task):
        return np.full(task.shape, 0.5 if task.design.row_count == 300 else np.nan)


def test_a_member_that_fails_only_on_inner_folds_is_dropped_there():
    with pytest.warns(DataWarning, match="FailsOnSubsets was dropped.*missing or infinite"):
        actual = predict(SuperLearner([FailsOnSubsets(), Constant()]), make_sample(), "binary")
    np.testing.assert_allclose(actual, predict(Constant(), make_sample(), "binary"))


def test_failure_of_every_member_raises():
    with pytest.raises(DataError, match="every member"):
        predict(SuperLearner([FailsOnSubsets()]), make_sample(), "binary")


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (SuperLearner([]), "at least one"),
        (SuperLearner(GLM()), "a list"),
        (SuperLearner([GLM]), "Pass an instance"),
        (SuperLearner(n_folds=1), "n_folds"),
        (Lasso(-1), "not negative"),
        (MARS(degree=0), "degree"),
        (GAM("poisson"), "family must be"),
        (GAM("binomial"), "outside"),
    ],
)
def test_invalid_parameter_raises(learner, message):
    with pytest.raises(DataError, match=message):
        predict(learner, make_sample(), "noise")
