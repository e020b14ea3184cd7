"""Out-of-fold predictions of the GLM, the cell means and the adapters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from cleverly import TMLE, CapabilityError, DataError, DataWarning
from cleverly.data import Column, Folds, Table, Units
from cleverly.learners import GLM, CellMeans, Constant, CrossFitTask, adapt_learner, cross_fit

UNPENALIZED_LOGISTIC = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-13)


def make_sample(n=240, seed=0):
    rng = np.random.default_rng(seed)
    x, z, cell = rng.normal(size=n), rng.exponential(size=n), rng.choice(["a", "b", "c"], n)
    mean = expit(x - 0.4 * z + (cell == "b"))
    columns = {"x": x, "z": z, "cell": cell, "flag": rng.integers(2, size=n), "fold": np.arange(n) % 4}
    return pd.DataFrame(columns).assign(
        binary=rng.binomial(1, mean),
        fraction=rng.beta(4 * mean, 4 - 4 * mean),
        level=np.argmax(rng.gumbel(size=(n, 3)) + np.outer(x, [0, 0.5, 1]), axis=1),
        w=rng.uniform(0.2, 3, n),
    )


def predict(learner, frame, response, predictors, weights="w"):
    """Return (C, n) out-of-fold predictions at the observed rows."""
    table = Table(frame)
    units, design = Units.read(table, weights, None), table.read_design(predictors)
    column = (
        table.read_label_column(response, "y")
        if response == "level"
        else Column("y", table.read_numeric_column(response, "y"))
    )
    folds = Folds.read(table, "fold", units)
    task = CrossFitTask("learner", design, column, (design,), units.included_mask, units, folds, seed=0)
    return cross_fit(adapt_learner(learner, "learner", units), task).predictions[0]


def assert_close(first, second, tolerance=1e-9):
    np.testing.assert_allclose(first, second, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("learner", "reference", "response"),
    [
        (GLM(), UNPENALIZED_LOGISTIC, "binary"),
        (GLM(), UNPENALIZED_LOGISTIC, "fraction"),  # also the rule for a classifier given a fractional target
        (GLM(), make_pipeline(StandardScaler(), UNPENALIZED_LOGISTIC), "level"),
        (GLM(family="gaussian"), LinearRegression(), "fraction"),
        (GLM(family="gaussian"), LinearRegression(), "level"),
    ],
)
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000))
def test_glm_equals_scikit_learn(learner, reference, response, seed):
    frame, predictors = make_sample(seed=seed), ["x", "z", "cell"]
    assert_close(predict(learner, frame, response, predictors), predict(reference, frame, response, predictors))


@pytest.mark.parametrize("response", ["binary", "fraction", "level"])
def test_saturated_fits_agree(response):
    tree = DecisionTreeRegressor() if response == "fraction" else DecisionTreeClassifier()
    frame = make_sample(600)
    means = predict(CellMeans(), frame, response, ["cell", "flag"])
    assert_close(means, predict(tree, frame, response, ["cell", "flag"]))
    assert_close(means, predict(GLM(formula="cell * flag"), frame, response, ["cell", "flag"]))


def test_constant_is_the_weighted_mean_of_the_other_folds():
    frame = make_sample()
    means = [np.average(frame.fraction, weights=frame.w * (frame.fold != fold)) for fold in range(4)]
    assert_close(predict(Constant(), frame, "fraction", ["x"])[0], np.take(means, frame.fold))


def test_an_unseen_cell_gets_the_overall_mean_with_a_warning():
    frame = make_sample()
    with pytest.warns(DataWarning, match="cell of 240 rows"):
        means = predict(CellMeans(), frame, "fraction", ["x", "z", "cell"])
    assert_close(means, predict(Constant(), frame, "fraction", ["x"]))


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
@pytest.mark.parametrize("learner", [GLM(), GLM(family="gaussian"), CellMeans(), Constant(), LogisticRegression()])
@pytest.mark.parametrize("scenario", ["none", "level only in the fold", "separated without the fold"])
def test_a_fold_is_independent_of_its_validation_responses(learner, scenario):
    frame = make_sample()
    validation_mask = frame.fold == 0
    if scenario == "level only in the fold":
        frame.loc[:40:4, "cell"] = "d"
    if scenario == "separated without the fold":
        frame.loc[~validation_mask & (frame.cell == "c"), "binary"] = 0
    changed = frame.assign(binary=np.where(validation_mask, 1 - frame.binary, frame.binary))
    first, second = (predict(learner, data, "binary", ["cell", "flag"])[0] for data in (frame, changed))
    assert_close(first[validation_mask], second[validation_mask])
    assert np.abs(first - second)[~validation_mask].max() > 1e-3


@pytest.mark.filterwarnings("ignore:.*separate")
@pytest.mark.parametrize("learner", [GLM(), GLM(family="gaussian"), CellMeans(), LogisticRegression()])
@pytest.mark.parametrize("value", [0, 1])
def test_a_training_fold_with_one_class_predicts_it(learner, value):
    frame = make_sample()
    frame.loc[frame.fold != 0, "binary"] = value
    assert_close(predict(learner, frame, "binary", ["flag"])[0, frame.fold == 0], value, 1e-12)


@pytest.mark.filterwarnings("ignore:.*separate")
@pytest.mark.parametrize("learner", [GLM(), CellMeans(), LogisticRegression()])
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_level_absent_from_a_training_fold_has_probability_zero(learner, absent):
    frame = make_sample()
    frame.loc[(frame.fold != 0) & (frame.level == absent), "level"] = (absent + 1) % 3
    probabilities = predict(learner, frame, "level", ["flag"])[:, frame.fold == 0]
    assert_close(np.vstack([1 - probabilities.sum(axis=0), probabilities])[absent], 0)


def test_glm_is_stable_under_a_one_ulp_perturbation():
    frame = make_sample()
    perturbed = frame.assign(x=np.nextafter(frame.x, 9)).iloc[::-1]
    first, second = (predict(GLM(), data, "level", ["x", "z", "cell"]) for data in (frame, perturbed))
    assert_close(first, second[:, ::-1], 1e-12)


def test_formula_predicts_with_the_treatment_set_to_each_arm():
    frame = make_sample().rename(columns={"x": "my x"})
    roles = {"outcome": "binary", "treatment": "flag", "covariates": ["my x", "z"]}
    result = TMLE(outcome_learner=GLM(formula="binary ~ flag * `my x` + np.log(z)"), n_folds=1).fit(frame, **roles)

    def build_terms(arm):
        return np.column_stack([arm + 0 * frame.z, frame["my x"], arm * frame["my x"], np.log(frame.z)])

    model = UNPENALIZED_LOGISTIC.fit(build_terms(frame.flag), frame.binary)
    assert_close(result.predictions.outcome.T, [model.predict_proba(build_terms(arm))[:, 1] for arm in (0, 1)])


def test_a_cubic_spline_with_no_knots_is_a_cubic():
    spline, cubic = GLM(formula="bs(x, df=3)"), GLM(formula="x + I(x**2) + I(x**3)")
    assert_close(predict(spline, make_sample(), "fraction", ["x"]), predict(cubic, make_sample(), "fraction", ["x"]))


@pytest.mark.parametrize(
    ("learner", "error", "message"),
    [
        (GLM(formula="x + age"), DataError, "cannot use the formula.*age"),
        (GLM(formula="x +* ("), DataError, "cannot use the formula"),
        (GLM(formula="np.log(x)"), DataError, "missing or infinite"),
        (GLM(family="poisson"), DataError, "no family 'poisson'"),
        (KNeighborsClassifier(), CapabilityError, "fractional target"),
    ],
)
def test_invalid_learner_raises(learner, error, message):
    with pytest.raises(error, match=message):
        predict(learner, make_sample(), "fraction", ["x"], weights=None)


def test_weights_reach_an_ensemble_inside_a_search():
    forest = RandomForestRegressor(2, bootstrap=False, max_depth=2, random_state=0)
    search = GridSearchCV(forest, {"max_depth": [2]}, cv=2)
    actual = predict(search, make_sample(), "fraction", ["x"])
    assert_close(actual, predict(forest, make_sample(), "fraction", ["x"]))
    assert np.abs(actual - predict(search, make_sample(), "fraction", ["x"], weights=None)).max() > 0.01


class Oracle:
    wants_frame = True
    classes_ = ("mid", "low", "high")

    def __init__(self):
        self.calls = []

    def fit(self, X, y, sample_weight=None):
        self.fitted = True
        self.calls.append((X, y, sample_weight))

    def predict(self, X):
        return 10 + X["arm"].map({"low": 1, "mid": 2, "high": 3}) + (X["cell"] == "b")

    def predict_proba(self, X):
        return np.tile([0.5, 0.3, 0.2], (len(X), 1))


ORACLE_ROLES = {"outcome": "y", "treatment": "arm", "covariates": ["cell", "flag"], "folds": "fold"}


@pytest.fixture
def arm_frame():
    frame = make_sample()
    return frame.assign(arm=np.take(["low", "mid", "high"], frame.level), y=10 + 5 * frame.fraction)


def fit_oracles(frame, outcome=None, treatment=None, **roles):
    estimator = TMLE(outcome_learner=outcome or Oracle(), treatment_learner=treatment or Oracle())
    return estimator.fit(frame, **ORACLE_ROLES, **roles)


def test_frame_learner_predictions_are_matched_to_arms_by_label(arm_frame):
    predictions = fit_oracles(arm_frame, weights="w").predictions
    assert_close(predictions.outcome, np.add.outer((arm_frame.cell == "b").to_numpy(), [13, 11, 12]))
    assert_close(predictions.treatment, np.tile([0.2, 0.3, 0.5], (240, 1)))


def test_frame_learner_receives_the_original_training_rows(arm_frame):
    outcome, treatment = Oracle(), Oracle()
    fit_oracles(arm_frame, outcome, treatment, weights="w")
    training = arm_frame[arm_frame.fold != 0].reset_index(drop=True)
    X, y, weights = outcome.calls[0]
    pd.testing.assert_frame_equal(X, training[["arm", "cell", "flag"]])
    assert list(y) == list(training.y) and list(treatment.calls[0][1]) == list(training.arm)
    assert_close(weights, training.w / arm_frame.w.mean())
    assert not hasattr(outcome, "fitted")


def test_frame_learner_with_unknown_classes_raises(arm_frame):
    treatment = Oracle()
    treatment.classes_ = (0, 1, 2)
    with pytest.raises(DataError, match="not among the levels"):
        fit_oracles(arm_frame, treatment=treatment)


def test_missing_prediction_raises(arm_frame):
    outcome = Oracle()
    outcome.predict = lambda X: np.full(len(X), np.nan)
    with pytest.raises(DataError, match="outcome_learner gave a missing or infinite prediction for 240"):
        fit_oracles(arm_frame, outcome)
