"""Built-in learners on their own, and inside scikit-learn's tools."""

import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn import clone, linear_model
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cleverly import IPW, TMLE, CapabilityError, DataError, DataWarning, GComputation
from cleverly.data import Column, Folds, OutcomeScale, Table, Units
from cleverly.learners import GAM, GLM, MARS, CellMeans, Constant, CrossFitTask, Lasso, SuperLearner, cross_fit

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=240), "z": RNG.normal(size=240), "site": RNG.choice(["c", "a", "b"], 240)})
NUMERIC_X = pd.get_dummies(X, drop_first=True, dtype=float).to_numpy()
SIGNAL = (X.x - 0.5 * X.z + (X.site == "b")).to_numpy()
WEIGHTS = RNG.uniform(0.2, 3, 240)
RESPONSES = {
    "binary": RNG.binomial(1, expit(SIGNAL)),
    "labels": np.array(["low", "mid", "high"])[np.digitize(SIGNAL + RNG.logistic(size=240), [-0.5, 1])],
    "continuous": 10 + 3 * SIGNAL + RNG.normal(size=240),
}
LEARNERS = [
    GLM(),
    GLM(formula="site * x + poly(z, 2)"),
    GLM(formula="C(site):x + center(z)"),
    Constant(),
    Lasso(n_penalties=5, n_folds=2),
    GAM(),
    MARS(),
    SuperLearner(),
    SuperLearner([GLM(), linear_model.LogisticRegression()]),
]


def make_logistic():
    return linear_model.LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-13)


def predict_means(model, predictors):
    return model.predict_proba(predictors) if hasattr(model, "predict_proba") else model.predict(predictors)


def assert_close(actual, expected, tolerance=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("predictors", [X, NUMERIC_X, X.to_numpy()], ids=["frame", "array", "object array"])
@pytest.mark.parametrize(
    ("learner", "reference", "response"),
    [
        (GLM(), make_logistic(), "binary"),
        (GLM(), make_logistic(), "labels"),
        (GLM("gaussian"), linear_model.LinearRegression(), "continuous"),
        (GLM("gaussian"), linear_model.LinearRegression(), "binary"),
        (Constant(), DummyClassifier(), "labels"),
        (Constant(), DummyRegressor(), "continuous"),
    ],
)
def test_weighted_fit_matches_scikit_learn_on_new_rows(learner, reference, response, predictors):
    y = RESPONSES[response]
    model = clone(learner).fit(predictors[:200], y[:200], WEIGHTS[:200])
    reference = clone(reference).fit(NUMERIC_X[:200], y[:200], WEIGHTS[:200])
    assert_close(predict_means(model, predictors[200:]), predict_means(reference, NUMERIC_X[200:]))
    assert model.score(predictors[200:], y[200:]) == pytest.approx(reference.score(NUMERIC_X[200:], y[200:]))


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
@pytest.mark.parametrize("response", RESPONSES)
def test_fit_matches_the_in_sample_fit_of_an_estimator(learner, response):
    y, units, design = RESPONSES[response], Units.from_row_count(240), Table(X).read_design(X.columns)
    column, scale = Table({"y": y}).read_label_column("y", "y"), OutcomeScale()
    if response == "continuous":
        column, scale = Column("y", y), OutcomeScale(y.min(), y.max())
    task = CrossFitTask(
        "learner", design, column, (design,), units.included_mask, units, Folds.draw(units, 1, 0), 0, scale
    )
    expected = scale.from_unit(cross_fit(learner, task).predictions[0, :, :9])
    actual = predict_means(clone(learner).fit(X, y), X[:9])
    assert_close(actual[None] if response == "continuous" else actual.T[1:], expected)


@pytest.mark.parametrize("learner", [*LEARNERS, CellMeans()], ids=repr)
def test_fitted_learner_survives_pickling(learner):
    model = clone(learner).fit(X, RESPONSES["binary"])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("learner", [*LEARNERS, CellMeans()], ids=repr)
def test_clone_is_unfitted(learner):
    model = clone(learner)
    assert model.fit(X, RESPONSES["binary"]) is model
    assert repr(clone(model)) == repr(learner)
    with pytest.raises(NotFittedError, match="Call fit"):
        clone(model).predict(X)


def test_set_params_takes_effect_at_the_next_fit():
    model = GLM().fit(X, RESPONSES["binary"]).set_params(formula="1")
    assert model.get_params() == {"family": "binomial", "formula": "1"}
    assert_close(model.fit(X, RESPONSES["binary"]).predict_proba(X)[:, 1], RESPONSES["binary"].mean())


def test_parameters_cannot_be_assigned():
    with pytest.raises(FrozenInstanceError, match="Use set_params"):
        GLM().family = "gaussian"


def test_cell_means_are_group_means():
    y, predictors = RESPONSES["continuous"], X[["site"]].assign(positive=X.x > 0)
    expected = pd.Series(y).groupby([predictors.site, predictors.positive]).transform("mean")
    assert_close(CellMeans().fit(predictors, y).predict(predictors[::-1][:30]), expected[::-1][:30])


def test_cell_means_predict_the_overall_mean_in_a_new_cell():
    model = CellMeans().fit([[0], [0], [1]], [1.5, 2.5, 5.0])
    with pytest.warns(DataWarning, match="cell of 1 row"):
        assert_close(model.predict([[1], [2], [0]]), [5, 3, 2])


def test_rows_of_weight_zero_are_left_out():
    y, model = RESPONSES["continuous"], GLM("gaussian", "bs(x, df=5)")
    expected = clone(model).fit(X[:200], y[:200]).predict(X[:200])
    assert_close(model.fit(X, y, np.arange(240) < 200).predict(X[:200]), expected)


def test_a_single_class_has_probability_one():
    model = GLM().fit(X, np.repeat("yes", 240))
    assert model.predict(X[:2]).tolist() == ["yes", "yes"] and model.predict_proba(X[:2]).tolist() == [[1], [1]]


def test_frame_columns_are_matched_by_name():
    model = GLM().fit(X, RESPONSES["binary"])
    assert_close(model.predict_proba(X[["site", "z", "x"]]), model.predict_proba(X), 0)


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas, dict], ids=["arrow", "polars", "mapping"])
def test_other_frames_give_the_fit_of_pandas(convert):
    y = RESPONSES["binary"]
    assert_close(GLM().fit(convert(X), y).predict_proba(convert(X)), GLM().fit(X, y).predict_proba(X))


def test_a_regression_has_no_classifier_attributes():
    model = GAM().fit(X, RESPONSES["continuous"])
    assert not any(
        [hasattr(model, "classes_"), hasattr(model, "predict_proba"), hasattr(GLM("gaussian"), "predict_proba")]
    )


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc"])
def test_cross_val_score_matches_scikit_learn(scoring):
    actual = cross_val_score(GLM(), X, RESPONSES["binary"], scoring=scoring, error_score="raise")
    assert_close(actual, cross_val_score(make_logistic(), NUMERIC_X, RESPONSES["binary"], scoring=scoring))


def test_grid_search_over_a_pipeline_matches_scikit_learn():
    penalties, y = [2.0, 0.3, 0.01], RESPONSES["continuous"]
    search, reference = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {parameter: penalties}).fit(NUMERIC_X, y)
        for model, parameter in ((Lasso(), "lasso__penalty"), (linear_model.Lasso(tol=1e-12), "lasso__alpha"))
    )
    assert_close(search.cv_results_["mean_test_score"], reference.cv_results_["mean_test_score"], 1e-6)
    assert_close(search.predict(NUMERIC_X), reference.predict(NUMERIC_X), 1e-6)


def estimate_ate(outcome_learner, treatment_learner):
    frame = X.assign(A=RESPONSES["binary"], Y=RESPONSES["continuous"], w=WEIGHTS)
    estimator = TMLE(outcome_learner=outcome_learner, treatment_learner=treatment_learner, n_folds=3)
    return estimator.fit(frame, outcome="Y", treatment="A", covariates=list(X), weights="w")["ate"].estimate


def test_estimator_accepts_a_pipeline_of_a_builtin_learner():
    pipelines = (make_pipeline(StandardScaler(), learner) for learner in (GLM("gaussian"), GLM()))
    assert_close(estimate_ate(*pipelines), estimate_ate(GLM("gaussian"), GLM()))


@pytest.mark.parametrize(("estimator", "role"), [(GComputation, "outcome_learner"), (IPW, "treatment_learner")])
def test_glm_subclass_gets_the_sandwich_interval(estimator, role):
    class Subclass(GLM):
        pass

    frame = X.assign(A=RESPONSES["binary"], Y=RESPONSES["continuous"])
    actual, expected = (
        estimator(**{role: learner}).fit(frame, outcome="Y", treatment="A", covariates=list(X))["ate"].ci.lower
        for learner in (Subclass(), GLM())
    )
    assert actual == expected


def test_estimator_leaves_its_learners_unchanged(monkeypatch):
    unfitted, fitted = SuperLearner([GLM(), Constant()]), GLM().fit(X, RESPONSES["labels"])
    states = dict(vars(unfitted)), dict(vars(fitted))
    monkeypatch.setattr(GLM, "fit", None)  # an estimator must call the cross-fitting methods only
    assert estimate_ate(unfitted, fitted) == estimate_ate(clone(unfitted), GLM())
    assert (vars(unfitted), vars(fitted)) == states


@pytest.mark.parametrize(
    ("predictors", "message"),
    [
        (X[["x", "z"]], r"fitted on \['x', 'z', 'site'\]"),
        (X.rename(columns={"z": "w"}), r"has the columns \['x', 'w', 'site'\]"),
        (NUMERIC_X, "has the columns"),
        (X.assign(site="d"), r"'site' has the labels \['d'\]"),
        (X.assign(x=np.nan), "'x' is missing"),
        (X.assign(x="text"), "'x' .*numbers"),
        (X.assign(x=99.0), "cannot use the formula"),
    ],
)
def test_invalid_new_predictors_raise(predictors, message):
    model = GLM(formula="bs(x, df=4) + site").fit(X, RESPONSES["binary"])
    with pytest.raises(DataError, match=message):
        model.predict(predictors)


@pytest.mark.parametrize(
    ("learner", "arguments", "message"),
    [
        (GLM(), (SIGNAL, SIGNAL), r"2-D array; it has shape \(240,\)"),
        (GLM(), (X, SIGNAL[:9]), r"y must have shape \(240,\)"),
        (GLM(), (X, SIGNAL, WEIGHTS[:9]), r"sample_weight must have shape \(240,\)"),
        (GLM(), (X, SIGNAL, -WEIGHTS), "'sample_weight' is negative"),
        (GLM(), (X, np.where(SIGNAL > 0, np.nan, SIGNAL)), "'y' is missing"),
        (GLM(), (X, np.arange(240)), "240 distinct integers"),
        (GLM("gaussian"), (X, RESPONSES["labels"]), "'y' .*numbers"),
        (MARS(degree=0), (X, SIGNAL), "MARS: degree"),
    ],
)
def test_invalid_training_data_raises(learner, arguments, message):
    with pytest.raises(DataError, match=message):
        learner.fit(*arguments)


def test_a_member_without_a_standalone_fit_is_dropped():
    class CrossPredictOnly:
        cross_predict = Constant().cross_predict

    with pytest.warns(DataWarning, match=f"{CapabilityError.__name__}.*cannot predict new rows"):
        model = SuperLearner([GLM(), CrossPredictOnly()]).fit(X, RESPONSES["binary"])
    assert_close(model.predict_proba(X), GLM().fit(X, RESPONSES["binary"]).predict_proba(X))
