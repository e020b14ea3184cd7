"""Changes of presentation that must not change the answer, beyond those of the shared battery."""

import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from cleverly import TMLE, Predictions
from cleverly.learners import SuperLearner
from tests.point.helpers import assert_results_equal

few_examples = settings(max_examples=20, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 10_000)

RECODINGS = {
    "float": lambda a: a * 1.0,
    "bool": lambda a: a == 1,
    "text": lambda a: a.map({0: "control", 1: "drug"}),
    "object": lambda a: a.map({0: "control", 1: "drug"}).astype(object),
    "categorical": lambda a: pd.Categorical.from_codes(a, ["placebo", "drug", "unused"]),
    "nullable": lambda a: a.astype("Int64"),
    "nullable bool": lambda a: a.astype("boolean"),
    "arrow": lambda a: a.astype("int64[pyarrow]"),
}


@pytest.mark.parametrize("recode", RECODINGS.values(), ids=RECODINGS)
def test_type_of_a_treatment_or_a_covariate(frame, fit, recode):
    frame["W2"] = (frame.W2 > 0).astype(int)
    assert_results_equal(fit(frame.assign(A=recode(frame.A), W2=recode(frame.W2))), fit(frame))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_dict("list")])
def test_other_frames(frame, fit, convert):
    frame = frame.assign(A=frame.A.map({0: "a", 1: "b"}), W2=np.where(frame.W2 > 0, "up", "down"))
    assert_results_equal(fit(convert(frame), outcome="M", delta="Delta"), fit(frame, outcome="M", delta="Delta"))


def test_polars_enum_keeps_its_order(frame, fit):
    text = pl.from_pandas(frame.assign(A=frame.A.map({0: "z", 1: "a"})).sort_values("A", ascending=False))
    assert fit(text.with_columns(pl.col("A").cast(pl.Enum(["z", "a"])))).arms == ("z", "a")


def test_polars_categorical_is_sorted(frame, fit):
    text = pl.from_pandas(frame.assign(A=frame.A.map({0: "z", 1: "a"})).sort_values("A", ascending=False))
    assert fit(text.with_columns(pl.col("A").cast(pl.Categorical))).arms == ("a", "z")


@pytest.mark.filterwarnings("ignore:The outcome predictions leave")
@few_examples
@given(seeds, st.floats(-1e3, 1e3), st.sampled_from([-250.0, -1.0, 0.01, 7.0]), st.sampled_from(["Y", "Z"]))
def test_estimates_are_equivariant_under_an_affine_outcome_map(draw, fit, seed, shift, factor, outcome):
    frame = draw(seed=seed)
    original, transformed = fit(frame, outcome=outcome), fit(frame.assign(Y=shift + factor * frame[outcome]))
    assert (transformed["ey1"].estimate - shift) / factor == pytest.approx(original["ey1"].estimate, abs=1e-8)
    assert sorted(np.divide(transformed["ate"].ci, factor)) == pytest.approx(original["ate"].ci, abs=1e-8)
    assert transformed["ate"].pvalue == pytest.approx(original["ate"].pvalue, abs=1e-8)


@few_examples
@given(seeds, st.integers(2, 4), st.integers(1, 5))
def test_every_curve_has_mean_zero(draw, fit, seed, arms, n_folds):
    frame, estimands = draw(600, arms, seed), ("ey", "ate", "rr", "or")
    result = fit(frame, outcome="M", delta="Delta", weights="w", n_folds=n_folds, estimands=estimands)
    assert len(result) == arms + 3 * (arms - 1)
    assert max(abs(entry.influence_curve.mean()) for entry in result.values()) < 1e-10


@few_examples
@given(seeds, st.sampled_from([1e-9, 3.0, 1e9]))
def test_weights_rescaled(draw, fit, seed, factor):
    frame, options = draw(seed=seed), {"weights": "w", "treatment_learner": LogisticRegression(alpha=10)}
    assert_results_equal(fit(frame.assign(w=frame.w * factor), **options), fit(frame, **options))


@pytest.mark.parametrize("id", [None, "site"])
def test_zero_weight_rows_are_as_if_absent(frame, fit, id):
    frame = frame.assign(w=frame.w - 1, site=np.arange(300) // 2)
    frame.loc[frame.w == 0, "Z"] = 1e6
    options = {"outcome": "Z", "weights": "w", "id": id}
    full_result, subset_result = fit(frame, **options), fit(frame[frame.w > 0], **options)
    assert_results_equal(full_result, subset_result)
    assert full_result.band.critical_value == pytest.approx(subset_result.band.critical_value)


def test_random_state_seeds_nested_learners_without_side_effects(frame, fit):
    forest = make_pipeline(StandardScaler(), RandomForestClassifier(3, min_samples_leaf=20))
    tree = DecisionTreeRegressor(splitter="random", min_samples_leaf=20)
    search = GridSearchCV(tree, {"max_depth": [1, 3]}, cv=KFold(2, shuffle=True))
    options = {
        "outcome_learner": search,
        "treatment_learner": forest,
        "folds": np.arange(300) % 2,
        "weights": "w",
    }
    before = pickle.dumps((np.random.get_state(), forest, search))
    first = fit(frame, random_state=2**100, **options)
    assert_results_equal(first, fit(frame, random_state=2**100, **options), tolerance=0)
    assert fit(frame, random_state=1, **options)["ate"].estimate != first["ate"].estimate
    assert first.band.critical_value > 1.96
    assert pickle.dumps((np.random.get_state(), forest, search)) == before


def test_random_state_draws_the_folds(frame, fit):
    assert (fit(frame, random_state=1).folds != fit(frame, random_state=2).folds).any()
    assert (fit(frame, random_state=None).folds != fit(frame, random_state=None).folds).any()


def test_returned_predictions_reproduce_the_fit_as_arrays_or_mappings(draw, fit):
    frame = draw(arms=3)
    frame = frame.assign(A=frame.A.map({0: "low", 1: "mid", 2: "high"}), M=frame.Z.where(frame.Delta == 1))
    roles = {"outcome": "M", "delta": "Delta"}
    result = fit(frame, **roles)
    assert result.arms == ("high", "low", "mid")
    assert result["ey[low]"].initial_estimate == pytest.approx(result.predictions.outcome[:, 1].mean())
    assert_results_equal(fit(frame, **roles, predictions=result.predictions, random_state=9), result)
    by_label = {
        name: dict(zip(result.arms, entry.T, strict=True))
        for name, entry in vars(result.predictions).items()
        if entry is not None
    }
    reversed_order = {name: dict(reversed(entry.items())) for name, entry in by_label.items()}
    assert_results_equal(fit(frame, **roles, predictions=Predictions(**reversed_order), random_state=9), result)


def test_a_propensity_vector_replaces_only_the_treatment_learner(frame, fit):
    result = fit(frame)
    supplied = Predictions(treatment=result.predictions.treatment[:, 1])
    assert_results_equal(fit(frame, predictions=supplied, treatment_learner="never used"), result)


def test_reference_inverts_only_the_contrasts(frame, fit):
    first, second = (fit(frame, estimands=("ey", "ate", "or"), reference=arm) for arm in (0, 1))
    assert second["ey1"].estimate == first["ey1"].estimate
    assert second["ate"].estimate == pytest.approx(-first["ate"].estimate)
    assert second["or"].ci.upper == pytest.approx(1 / first["or"].ci.lower)


def test_defaults_equal_their_explicit_values(frame, fit):
    roles = {"outcome": "M", "treatment": "A", "covariates": ["W1", "W2"], "delta": "Delta"}
    learners = dict.fromkeys(["outcome_learner", "treatment_learner", "missingness_learner"], SuperLearner())
    explicit = fit(frame, **roles, **learners, g_bounds=5 / np.sqrt(300) / np.log(300))
    assert_results_equal(TMLE(n_folds=3).fit(frame, **roles), explicit)


def test_estimators_compare_by_value():
    assert replace(TMLE(), n_folds=1) == TMLE(n_folds=1)


def test_a_result_survives_pickling(frame, fit):
    result = fit(frame)
    assert_results_equal(pickle.loads(pickle.dumps(result)), result)


def test_a_result_is_immutable(frame, fit):
    result = fit(frame)
    with pytest.raises(FrozenInstanceError):
        result["ate"].estimate = 0
    with pytest.raises(ValueError, match="read-only"):
        result["ate"].influence_curve[0] = 0


def test_imports_are_lazy():
    script = """
import sys, cleverly
assert "numpy" not in sys.modules
import pandas as pd
frame = pd.DataFrame({"A": [0, 1] * 30, "Y": [0, 1, 1] * 20, "W": range(60)})
result = cleverly.TMLE().fit(frame, outcome="Y", treatment="A", covariates=["W"])
result.summary(), result.band
print(sorted({"sklearn", "matplotlib", "scipy.stats", "formulaic", "narwhals", "cleverly.evidence"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
