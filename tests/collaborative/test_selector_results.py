"""The parameters determine the status of a selected fit, and every derived result inherits that status."""

from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier

import cleverly
from cleverly import TMLE, CapabilityError, DataError, Predictions
from cleverly import evidence as ev
from cleverly.collaborative import PropensityArrays, logistic_plugin, strategies
from cleverly.learners import GLM, CellMeans, Constant, SuperLearner

ALL_COVARIATES = ["P", "C", "I"]
NO_SELECTION = [
    {"strategy": "discrete", "candidates": [ALL_COVARIATES]},
    {"strategy": "learners", "treatment_candidates": []},
]
TMLE_CASES = {
    "in sample": (2, {"estimands": ("ey", "ate", "rr", "or")}),
    "cross-fitted": (
        3,
        {"n_folds": 3, "weights": "w", "treatment_learner": DecisionTreeClassifier(max_depth=2)},
    ),
    "missing": (2, {"outcome": "M", "delta": "Delta", "outcome_by_arm": True, "g_bounds": 0.1}),
    "repeated": (2, {"n_folds": 2, "repeats": 3, "outcome": "Z", "fluctuation": "linear"}),
    "bootstrap": (2, {"n_bootstrap": 5}),
}
pytestmark = pytest.mark.filterwarnings("ignore::cleverly.DataWarning")


@pytest.mark.parametrize("strategy_options", NO_SELECTION, ids=["discrete", "learners"])
@pytest.mark.parametrize(("arm_count", "options"), TMLE_CASES.values(), ids=TMLE_CASES)
def test_single_full_candidate_equals_tmle(simulate_frame, fit_estimator, strategy_options, arm_count, options):
    ctmle, tmle = (
        fit_estimator(simulate_frame(arm_count=arm_count), **strategy_options, **options),
        fit_estimator(simulate_frame(arm_count=arm_count), TMLE, **options),
    )
    pd.testing.assert_frame_equal(ctmle.to_frame(), tmle.to_frame(), rtol=0, atol=1e-12)
    assert ctmle.influence == pytest.approx(tmle.influence, abs=1e-12)
    assert ctmle.repeats or ctmle.band.critical_value == pytest.approx(tmle.band.critical_value, abs=1e-12)


@pytest.mark.parametrize("candidates", [[ALL_COVARIATES, ALL_COVARIATES], [[*ALL_COVARIATES, "C"]]])
def test_search_that_selects_full_pool_withholds_interval(simulate_frame, fit_estimator, candidates):
    ctmle = fit_estimator(simulate_frame(), strategy="discrete", candidates=candidates)
    assert ctmle.estimates == pytest.approx(fit_estimator(simulate_frame(), TMLE).estimates, abs=1e-10)
    assert set(ctmle.statuses) == {"working_mechanism_plugin"} and ctmle.selection.selected == 0


def test_full_candidate_of_restricted_pool_has_sensitivity_of_tmle(simulate_frame, fit_estimator):
    ctmle = fit_estimator(simulate_frame(), strategy="discrete", candidates=[["C"]], treatment_covariates=["C"])
    tmle = fit_estimator(simulate_frame(), TMLE, treatment_covariates=["C"])
    tables = (fit.sensitivity.refute("random_common_cause", draws=2).to_frame() for fit in (ctmle, tmle))
    pd.testing.assert_frame_equal(*tables)
    assert ctmle.sensitivity.evalue() == tmle.sensitivity.evalue()


def test_full_candidate_rejects_omitted_variable_bound(simulate_frame, fit_estimator):
    ctmle = fit_estimator(simulate_frame(), strategy="discrete", candidates=[["C"]], treatment_covariates=["C"])
    with pytest.raises(CapabilityError, match="Fit TMLE"):
        ctmle.sensitivity.omitted_variable()


@pytest.mark.parametrize("options", [{"strategy": "discrete", "candidates": [["W"], ["W"]]}, {}])
def test_estimate_is_exact_on_exact_law_data(fit_estimator, options):
    """Each support point is repeated so that every fold contains it. Every candidate is then exact."""
    law = ev.Law(
        W=ev.Categorical([0.3, 0.4, 0.3]),
        A=ev.Bernoulli(lambda W: expit(W - 1)),
        Y=ev.Bernoulli(lambda W, A: expit(W - 1 + A * W)),
        targets={"ate": ev.mean("Y", A=1) - ev.mean("Y", A=0)},
    )
    exact = law.exact_data()
    frame = pd.concat([exact] * 20, ignore_index=True)
    learners = {"outcome_learner": CellMeans(), "treatment_learner": CellMeans()}
    ate = fit_estimator(frame, covariates=["W"], weights="weight", g_bounds=0.01, **learners, **options)["ate"]
    assert ate.estimate == pytest.approx(law.truth("ate").value, abs=1e-10)
    if options:
        expected = law.efficient_curve("ate") * exact.weight / exact.weight.mean()
        assert ate.influence_curve[: len(exact)] == pytest.approx(expected.to_numpy(), abs=1e-10)


@pytest.fixture(scope="module")
def result(simulate_frame, fit_estimator):
    return fit_estimator(
        simulate_frame(600), outcome="M", delta="Delta", outcome_learner=Constant(), patience=2, g_bounds=0.01
    )


def test_derived_results_withhold_intervals(result):
    assert result.to_frame().std_error.isna().all() and "plugin_std_error" in result.summary()
    assert result.ratio("ey1", "ey0").status == "working_mechanism_plugin"
    assert result.sensitivity.missingness_tilt([0, 1]).to_frame().ci_lower.isna().all()
    assert np.isfinite(result.sensitivity.tipping_gamma().estimate)
    for request in (
        lambda: result["ate"].ci,
        lambda: result.band,
        result.sensitivity.evalue,
        result.sensitivity.omitted_variable,
        lambda: result.sensitivity.refute("placebo"),
        lambda: logistic_plugin(result),
    ):
        with pytest.raises(CapabilityError):
            request()


def test_retargeting_starts_from_selected_regression(result):
    fit = result.fits[0]
    assert np.abs(result.epsilon).max() < 1e-9 and result.selection.reported.fluctuations > 1
    assert result["ate"].estimate == pytest.approx(result.selection.reported.estimates[0], abs=1e-9)
    assert abs(replace(fit, initial_offsets=None).compute_estimates()["ate"].estimate - result["ate"].estimate) > 1e-3
    curve = result.diagnostics.truncation_curve([0.01, 0.3]).to_frame().query("estimand == 'ate'").estimate
    assert curve.iloc[0] == pytest.approx(result["ate"].estimate, abs=1e-12) != curve.iloc[1]
    bounded = replace(fit, targeting=replace(fit.targeting, g_bounds=(0.3, 1))).targeted[0]
    residuals = fit.data.scaled_outcome - bounded.targeted
    scores = (bounded.follower_masks * bounded.clever_covariates * residuals).sum(axis=1)
    assert np.abs(scores).max() < 1e-8 < np.abs(bounded.epsilon).max()


@pytest.fixture
def loaded(result, tmp_path):
    result.save(tmp_path / "result")
    return cleverly.load(tmp_path / "result")


def test_selection_survives_serialization(result, loaded):
    assert loaded.summary() == result.summary() and loaded.selection.summary() == result.selection.summary()
    assert loaded.targeted_outcome == pytest.approx(result.targeted_outcome, abs=1e-14)


def test_selection_table_marks_minimum_risk(loaded):
    table = loaded.selection.to_frame()
    assert table.cv_risk.idxmin() == table.selected.idxmax() == loaded.selection.selected


def test_selection_plot_marks_selected_candidate(loaded):
    matplotlib.use("agg")
    ax = loaded.selection.plot()
    assert ax.lines[0].get_ydata() == pytest.approx(loaded.selection.cv_risk)
    assert ax.lines[2].get_xdata() == [loaded.selection.selected]
    pyplot.close("all")


def test_bootstrap_reruns_search(simulate_frame, fit_estimator):
    result = fit_estimator(simulate_frame(), strategy="ordered", ordering=["P", "I", "C"], n_bootstrap=3, n_folds=2)
    assert result.selection.path[-1] == ("P", "I", "C") and np.ptp(result.bootstrap.draws[-1]) > 0


def test_refits_rerun_search(simulate_frame, fit_estimator):
    result = fit_estimator(simulate_frame(), strategy="ordered", ordering=["P", "I", "C"], n_folds=2, repeats=2)
    assert len({repeat.selection.cv_risk[0] for repeat in result.repeats}) == 2
    assert result.sensitivity.refute("random_common_cause", draws=2).to_frame().estimate.nunique() == 2


def test_default_lasso_grid_spans_intercept_to_glm(simulate_frame, fit_estimator):
    lasso, glm = (
        fit_estimator(simulate_frame(), strategy=strategy).selection.steps for strategy in ("lasso", "ordered")
    )
    assert len(lasso) == 101 and lasso[0].covariates == () and lasso[-1].label == "lambda=0"
    for end in (0, -1):
        assert lasso[end].treatment_risk == pytest.approx(glm[end].treatment_risk, abs=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"strategy": "ordered"}, {"strategy": "lasso", "lambdas": [0.1, 0.05, 0.02, 0]}]
)
def test_search_is_invariant_to_redundant_or_rescaled_covariates(simulate_frame, fit_estimator, options):
    frame, options = simulate_frame(), {"outcome_learner": Constant(), "n_folds": 2, **options}
    redundant = frame.assign(
        zero=0, twin=3 - frame.C, total=frame.C + frame.P, C=1e12 * frame.C + 1e13, P=1e-12 * frame.P
    )
    ctmle = fit_estimator(redundant, covariates=["zero", "C", "I", "P", "twin", "total"], **options)
    assert ctmle.estimates == pytest.approx(fit_estimator(frame, **options).estimates, abs=1e-8)
    assert ctmle.selection.left_out == ("zero", "twin", "total")
    constant_pool = fit_estimator(redundant, covariates=["zero"], **options).selection
    assert constant_pool.selected_covariates == () and np.isfinite(constant_pool.cv_risk).all()


def test_high_dimensional_pool_excludes_only_constant_or_duplicate_covariates(simulate_frame, fit_estimator):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 70))).add_prefix("N")
    frame = simulate_frame(60).join(noise).assign(zero=0, twin=2 * noise.N69, site=np.resize(list("abc"), 60))
    covariates = ["zero", *noise, "twin", "site"]
    options = {"outcome_learner": Constant(), "strategy": "lasso", "lambdas": [0.3, 0.2]}
    assert fit_estimator(frame, covariates=covariates, **options).selection.left_out == ("zero", "twin")


def test_ordering_determines_excluded_collinear_covariate(simulate_frame, fit_estimator):
    frame = simulate_frame(600).assign(rest=lambda data: data.C - data.P)
    options = {
        "outcome": "Z",
        "outcome_learner": GLM(formula="A"),
        "strategy": "ordered",
        "ordering": ["C", "P", "rest"],
    }
    first, last = (
        fit_estimator(frame, covariates=covariates, **options).selection
        for covariates in (["C", "P", "rest"], ["rest", "P", "C"])
    )
    assert first.path == last.path and first.path[1] == ("C",)
    assert first.left_out == last.left_out == ("rest",)
    assert first.cv_risk == pytest.approx(last.cv_risk, abs=1e-8)


def test_search_scores_arm_with_constant_outcome(simulate_frame, fit_estimator):
    frame = simulate_frame().assign(Y=lambda data: data.Y * data.A)
    result = fit_estimator(frame, outcome_learner=GLM(formula="P"))
    assert result["ate"].estimate == pytest.approx(result.selection.reported.estimates[0], abs=1e-9)
    frame.loc[frame.A.idxmin(), "Y"] = 1
    assert np.isfinite(fit_estimator(frame, selection_estimand="rr").selection.cv_risk).all()


@pytest.fixture(scope="module")
def customized_result(simulate_frame, fit_estimator):
    """A fit with a named selection split, supplied outcome predictions and a treatment library."""
    frame = simulate_frame().assign(part=lambda data: data.index % 2)
    options = {"strategy": "discrete", "candidates": [["C"]], "selection_folds": 2, "selection_split": "part"}
    supplied = Predictions(outcome=np.full((len(frame), 2), 0.5))
    return fit_estimator(frame, treatment_learner=SuperLearner([GLM(), Constant()]), predictions=supplied, **options)


def test_selection_split_reads_named_column(customized_result):
    assert (customized_result.selection.folds == np.arange(240) % 2).all()


def test_summary_reports_supplied_predictions(customized_result):
    assert "not refitted" in customized_result.summary()


def test_diagnostics_report_library_of_selected_propensity_model(customized_result):
    assert customized_result.diagnostics.learners().to_frame().nuisance.tolist() == ["treatment"] * 2


class GLMSubclass(GLM):
    pass


class FailingLearner:
    def cross_predict(self, task):
        raise AssertionError("A learner ran.")


CONSTANT_ARRAYS = PropensityArrays(full=np.full(240, 0.5), cv=np.full(240, 0.5))
ARRAY_OPTIONS = {
    "strategy": "learners",
    "treatment_candidates": [CONSTANT_ARRAYS],
    "selection_split": np.arange(240) % 5,
}
INVALID_OPTIONS = [
    ({"strategy": "best"}, "strategy must be one of"),
    ({"candidates": [[]]}, "does not use candidates=.*'discrete'"),
    ({"strategy": "oat", "patience": 2}, "does not use patience="),
    ({"patience": 0}, "patience must be an integer"),
    ({"selection_folds": 1}, "selection_folds must be"),
    ({"selection_inner_folds": 1}, "selection_inner_folds must be"),
    ({"selection_split": np.arange(240) % 4}, "each label from 0 to 4"),
    ({"selection_split": [0, 1]}, "Pass 240 labels"),
    ({"selection_split": np.arange(240) % 5, "n_bootstrap": 5}, "selection_split"),
    ({"selection_estimand": "att"}, "selection_estimand must belong to"),
    ({"estimands": ["att"]}, "Use TMLE for att"),
    ({"loss": "loglik", "fluctuation": "linear"}, "loss='loglik' is undefined"),
    ({"id": "w"}, "cannot take id="),
    ({"strata": "w"}, "cannot take strata="),
    ({"predictions": Predictions(treatment=CONSTANT_ARRAYS.full)}, "its own propensity model"),
    ({"treatment_probabilities": 0.5}, "neither treatment_probabilities="),
    ({"treatment_learner": GLM(formula="C")}, "has a formula"),
    ({"treatment_learner": GLMSubclass(formula="C")}, "has a formula, 'C'"),
    ({"strategy": "ordered", "ordering": ["C", "I"]}, r"omits or repeats \['P'\]"),
    ({"strategy": "ordered", "ordering": ALL_COVARIATES, "preorder": "logistic"}, "one of them"),
    ({"strategy": "discrete"}, "needs candidates="),
    ({"strategy": "discrete", "candidates": []}, "candidates is empty"),
    ({"strategy": "discrete", "candidates": ["C"]}, "must be a list"),
    (
        {"strategy": "discrete", "candidates": [["I"]], "treatment_covariates": ["C"]},
        "not in treatment_covariates",
    ),
    ({"strategy": "lasso", "lambdas": [0.1, 0.2]}, "decreasing"),
    ({"strategy": "lasso", "lambdas": [0.1]}, "two or more"),
    ({"strategy": "learners", "treatment_candidates": [GLM]}, "is the class"),
    ({**ARRAY_OPTIONS, "selection_split": None}, "selection_split="),
    ({**ARRAY_OPTIONS, "n_folds": 2}, "n_folds=1"),
    ({**ARRAY_OPTIONS, "n_bootstrap": 5}, "supplied predictions"),
    (
        {**ARRAY_OPTIONS, "treatment_candidates": [replace(CONSTANT_ARRAYS, cv=CONSTANT_ARRAYS.cv + 1)]},
        r"\[0\].cv is outside",
    ),
]


@pytest.mark.parametrize(("options", "message"), INVALID_OPTIONS, ids=[message for _, message in INVALID_OPTIONS])
def test_invalid_options_raise_before_any_learner_runs(simulate_frame, fit_estimator, options, message):
    with pytest.raises((DataError, CapabilityError), match=message):
        fit_estimator(simulate_frame(), outcome_learner=FailingLearner(), **options)


@pytest.mark.parametrize(("rows", "location"), [([0, 5], "of selection fold 0"), ([0, 1], "within selection fold 0")])
def test_every_training_set_requires_every_arm(simulate_frame, fit_estimator, rows, location):
    frame = simulate_frame().assign(A=lambda data: data.index.isin(rows))
    with pytest.raises(DataError, match=f"{location} have no observed outcome in arm True"):
        fit_estimator(frame, outcome_learner=FailingLearner(), selection_split=frame.index % 5)


def test_propensity_arrays_cannot_be_refitted(simulate_frame, fit_estimator):
    with pytest.raises(CapabilityError, match="cannot be refitted"):
        fit_estimator(simulate_frame(), **ARRAY_OPTIONS).sensitivity.refute("random_common_cause")


def test_search_above_memory_limit_is_rejected(simulate_frame, fit_estimator, monkeypatch):
    monkeypatch.setattr(strategies, "MAX_PROBABILITY_COUNT", 1000)
    with pytest.raises(CapabilityError, match="1,440 probabilities, and the limit is 1,000"):
        fit_estimator(simulate_frame(), outcome_learner=FailingLearner())
