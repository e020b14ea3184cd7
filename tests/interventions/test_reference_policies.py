"""Policies against closed-form values, and against reference implementations with nonzero fluctuations."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression

from cleverly import LTMLE, SDR, TMLE, DataError, LongitudinalData
from cleverly.interventions import (
    JointPolicy,
    ModifiedPolicy,
    Piece,
    Piecewise,
    RiskRatioTilt,
    Scale,
    Shift,
    Stochastic,
    Support,
)
from cleverly.interventions.binary_tree_density import choose_bin_count
from cleverly.learners import GLM, CellMeans, Constant, SuperLearner

LEARNERS = {"outcome_learner": GLM("gaussian"), "pseudo_learner": GLM("gaussian"), "treatment_learner": GLM()}
LEARNERS |= {"ratio": "classifier"}
ROLES = {"outcome": "Y", "treatment": ["A1", "A2"], "baseline": "W", "time_varying": [[], "L2"]}
POINT = {"outcome": "Y", "treatment": "A1", "covariates": ["W"], "continuous_treatment": True}


def make_sample(n=400):
    w, a1, l2, a2, y = np.random.default_rng(3).normal(size=(5, n))
    a1 += 0.5 * w
    l2 += 0.5 * a1
    a2 += 0.4 * l2
    return pd.DataFrame({"W": w, "A1": a1, "L2": l2, "A2": a2, "Y": expit(a1 * a2 / 2 + l2 + np.sin(2 * a1) + y)})


@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
@pytest.mark.parametrize("ratio", ["classifier", "density"])
def test_shift_applies_once_to_natural_dose_of_each_node(estimator_class, ratio):
    """A1 = U1, A2 = A1 + U2, A3 = A2 + U3 and Y = A1 + 10 A2 + 100 A3, with centered U.

    A shift of d at each node makes the doses d, 2 d and 3 d on average, since each later natural dose
    follows the shifted one before it. So the mean is 321 d. Shifting the observed doses at once gives 111 d,
    and shifting the earlier ones again at every step gives more than 321 d.
    """
    doses = np.array(list(itertools.product(np.linspace(-4, 4, 22), [-3, 0.1, 2.9], [-2, 2]))).cumsum(axis=1)
    frame = pd.DataFrame(doses, columns=["A1", "A2", "A3"]).assign(Y=doses @ [1, 10, 100])
    learners = LEARNERS | {"treatment_learner": Constant(), "ratio": ratio}
    plans = {"all": Shift(0.1), "last": [Shift(0), Shift(0), Shift(0.1)]}
    result = estimator_class(plans, **learners, n_folds=1, q_bounds=(-1e4, 1e4)).fit(
        frame, outcome="Y", treatment=["A1", "A2", "A3"], continuous_treatment=True
    )
    assert result.estimates[:2] == pytest.approx([32.1, 10], abs=1e-8)


def compute_reference_ratio(frame, columns, delta, cap, training):
    """Return 1{unchanged} + 1{in the image} * odds for a capped shift, fitted on copies of the training rows."""
    dose, X = frame[columns[-1]].to_numpy(), frame[columns].to_numpy()
    is_shifted, in_image = dose + delta <= cap, dose <= cap
    stacked = np.vstack([X[in_image & training], X[is_shifted & training] + delta * np.eye(len(columns))[-1]])
    label = np.arange(len(stacked)) >= np.count_nonzero(in_image & training)
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13).fit(stacked, label)
    return ~is_shifted + in_image * np.exp(model.decision_function(X))


def predict_reference_outcomes(frame, columns, target, training):
    model, dose = LinearRegression().fit(frame[columns][training], target[training]), frame[columns[-1]]
    shifted = frame[columns].assign(**{columns[-1]: dose.where(dose + 0.5 > 1, dose + 0.5)})
    return np.array([model.predict(frame[columns]), model.predict(shifted)])


HISTORIES = [["W", "A1"], ["W", "A1", "L2", "A2"]]


def test_cross_fitted_ltmle_matches_reference():
    frame, folds = make_sample(), np.arange(400) % 3
    ratios, fitted = np.empty((2, 400)), np.empty((2, 2, 400))
    for fold in range(3):
        target, validation_mask = frame["Y"].to_numpy(), folds == fold
        for t in (1, 0):
            ratios[t, validation_mask] = compute_reference_ratio(frame, HISTORIES[t], 0.5, 1, ~validation_mask)[
                validation_mask
            ]
            predictions = predict_reference_outcomes(frame, HISTORIES[t], target, ~validation_mask).clip(0, 1)
            fitted[t][:, validation_mask], target = predictions[:, validation_mask], predictions[1]
    target, curve = frame["Y"].to_numpy(), 0
    for clever_covariate, offsets in zip(
        ratios.cumprod(axis=0)[::-1], logit(fitted.clip(5e-4, 0.9995))[::-1], strict=True
    ):
        epsilon = brentq(
            lambda e, h, z, o: h @ (z - expit(o + e)), -3, 3, args=(clever_covariate, target, offsets[0]), xtol=1e-14
        )
        assert abs(epsilon) > 1e-3
        curve, target = curve + clever_covariate * (target - expit(offsets[0] + epsilon)), expit(offsets[1] + epsilon)
    # g_bounds must not apply to the ratio of a dose.
    estimate = LTMLE([Shift(0.5, cap=1)], **LEARNERS, q_bounds=(0, 1), g_bounds=0.9).fit(
        frame, **ROLES, continuous_treatment=True, folds=folds
    )["ey_regimen[+0.5]"]
    assert estimate.estimate == pytest.approx(target.mean(), abs=1e-8)
    np.testing.assert_allclose(estimate.influence_curve, curve + target - target.mean(), atol=1e-7)


def test_sdr_uses_per_fold_ratios():
    frame, folds, transform = make_sample(), np.arange(400) % 3, np.empty(400)
    for fold in range(3):
        target, validation_mask = frame["Y"].to_numpy(), folds == fold
        for columns in HISTORIES[::-1]:
            observed, shifted = predict_reference_outcomes(frame, columns, target, ~validation_mask)
            target = shifted + compute_reference_ratio(frame, columns, 0.5, 1, ~validation_mask) * (target - observed)
        transform[validation_mask] = target[validation_mask]
    result = SDR([Shift(0.5, cap=1)], **LEARNERS).fit(frame, **ROLES, continuous_treatment=True, folds=folds)
    np.testing.assert_allclose(result.estimates[0] + result.influence[0], transform, atol=1e-7)


def test_point_tmle_divides_by_bounded_response_probability():
    frame = make_sample()
    frame["observed"] = 1 * (np.random.default_rng(1).logistic(size=400) < 1 + frame["A1"])
    X, is_observed = frame[HISTORIES[0]], frame["observed"].to_numpy() == 1
    response_probability = (
        LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13).fit(X, is_observed).predict_proba(X)[:, 1]
    )
    clever_covariate = (
        is_observed
        * compute_reference_ratio(frame, HISTORIES[0], 0.5, 1, np.ones(400, bool))
        / response_probability.clip(0.6)
    )
    y = frame["Y"].to_numpy()
    observed, shifted = predict_reference_outcomes(frame, HISTORIES[0], y, is_observed)
    epsilon = clever_covariate @ (y - observed) / clever_covariate.sum()
    learners = {"outcome_learner": GLM("gaussian"), "treatment_learner": GLM(), "missingness_learner": GLM()}
    estimate = TMLE(
        policies=[Shift(0.5, cap=1)],
        **learners,
        n_folds=1,
        g_bounds=0.6,
        ratio="classifier",
        fluctuation="linear",
    ).fit(frame.assign(Y=frame["Y"].where(is_observed)), **POINT, delta="observed")["ey_policy[+0.5]"]
    assert abs(epsilon) > 1e-3 and (response_probability < 0.6).mean() > 0.2
    assert estimate.estimate == pytest.approx(shifted.mean() + epsilon, abs=1e-8)
    np.testing.assert_allclose(
        estimate.influence_curve, clever_covariate * (y - observed - epsilon) + shifted - shifted.mean(), atol=1e-7
    )


def test_g_bounds_applies_only_to_categorical_factor_of_density_method():
    frame = make_sample().assign(F=lambda rows: 1 * (rows["L2"] > 1))
    policy, roles = JointPolicy("both", {"F": 1, "A1": Shift(0.3, cap=1)}), POINT | {"treatment": ["F", "A1"]}

    def fit_ratio(ratio_method, bound):
        estimator = TMLE(
            policies=policy,
            outcome_learner=GLM(),
            treatment_learner=Constant(),
            ratio=ratio_method,
            n_folds=1,
            g_bounds=bound,
        )
        return estimator.fit(frame, **roles | {"continuous_treatment": "A1"}).density_ratios["both"]

    np.testing.assert_allclose(fit_ratio("density", 0.5), fit_ratio("density", 0.01) * frame["F"].mean() / 0.5)
    np.testing.assert_array_equal(fit_ratio("classifier", 0.5), fit_ratio("classifier", 0.01))


def make_quantile_sample(dose, n):
    """Two strata, each holding the quantiles of its dose, so that no sampling error is left."""
    quantile_levels = (np.arange(n // 2) + 0.5) / (n // 2)
    values = np.concatenate([dose(0).ppf(quantile_levels), dose(1).ppf(quantile_levels)])
    return pd.DataFrame({"W": np.repeat([0, 1], n // 2), "A1": values, "Y": np.sin(values)})


def make_gamma(w):
    return stats.gamma(6 + 3 * w, scale=0.5)


SQUARE_ROOT = [Piece(4, None, lambda a, h: 2 * np.sqrt(a), lambda b, h: b**2 / 4, lambda b, h: b / 2)]
POLICIES = {
    "shift": (Shift(0.5, cap=6), lambda a, g: (a > 5.5) + (a <= 6) * g(a - 0.5) / g(a)),
    "scale": (Scale(1.2, cap=6), lambda a, g: (a > 5) + (a <= 6) * g(a / 1.2) / 1.2 / g(a)),
    "piecewise": (
        Piecewise([(None, 3, Shift(0.4)), (5, None, Scale(0.9))]),
        lambda a, g: ((a >= 3) & (a < 5)) + ((a < 3.4) * g(a - 0.4) + (a >= 4.5) * g(a / 0.9) / 0.9) / g(a),
    ),
    "curved": (
        ModifiedPolicy("root", SQUARE_ROOT, policy_kind="known"),
        lambda a, g: (a < 4) + (a >= 4) * g(a**2 / 4) * a / 2 / g(a),
    ),
}


def compute_density_error(name, n, **settings):
    (policy, formula), frame = POLICIES[name], make_quantile_sample(make_gamma, n)
    estimator = TMLE(
        policies={name: policy},
        outcome_learner=Constant(),
        treatment_learner=CellMeans(),
        ratio="density",
        n_folds=1,
        **settings,
    )
    ratios = estimator.fit(frame, **POINT).density_ratios[name]
    return np.sqrt(np.mean((ratios - formula(frame["A1"].to_numpy(), make_gamma(frame["W"].to_numpy()).pdf)) ** 2))


@pytest.mark.parametrize("name", POLICIES)
def test_density_method_converges_to_change_of_variables_formula(name):
    small_sample_error = compute_density_error(name, 1000)
    large_sample_error = compute_density_error(name, 64000)
    fixed_bin_error = compute_density_error(name, 64000, density_bins=20)
    assert large_sample_error < 0.05
    assert large_sample_error < 0.7 * small_sample_error < fixed_bin_error


def test_bin_count_grows_as_cube_root():
    assert [choose_bin_count(n) for n in (50, 1000, 10**4, 10**5, 10**6)] == [20, 20, 44, 93, 200]


class RecordingLearner:
    def __init__(self):
        self.tasks = []

    def cross_predict(self, task):
        self.tasks.append(task)
        return Constant().cross_predict(task)


def test_density_design_size_is_independent_of_bin_count():
    recorder = RecordingLearner()
    TMLE(
        policies=Shift(0.5, cap=1),
        outcome_learner=GLM(),
        treatment_learner=recorder,
        ratio="density",
        density_bins=128,
        n_folds=1,
    ).fit(make_sample(), **POINT)
    assert len(recorder.tasks) == 7
    assert all(task.design.row_count == 2 * 400 and len(task.design.columns) <= 3 for task in recorder.tasks)


def test_copies_of_a_unit_share_every_fold():
    recorder = RecordingLearner()
    stack = SuperLearner([recorder], n_folds=2)
    TMLE(policies=Shift(0.1), outcome_learner=GLM(), treatment_learner=stack, ratio="classifier", n_folds=3).fit(
        make_sample(), **POINT
    )
    assert len(recorder.tasks) == 4  # the outer split, and one inner split for each of its folds
    for task in recorder.tasks:
        folds = pd.Series(task.folds.labels).groupby(task.design.to_frame()["W"])
        assert (folds.size() == 2).all() and (folds.nunique() == 1).all()


def test_ratio_is_zero_where_preimage_is_outside_support():
    frame = pd.DataFrame({"W": np.arange(400) % 2, "A1": np.linspace(0, 2, 400), "Y": np.arange(400) % 3})
    frame["A1"] += frame["W"]
    support = Support(lambda h: h["W"], lambda h: h["W"] + 2)
    policy = Shift(0.5, lambda h: h["W"] + 2, policy_kind="known")
    dose_offset = frame["A1"] - frame["W"]
    for ratio_method in ("classifier", "density"):
        estimator = TMLE(policies=policy, outcome_learner=GLM(), treatment_learner=GLM(), ratio=ratio_method, n_folds=1)
        ratios = estimator.fit(frame, **POINT | {"continuous_treatment": {"A1": support}}).density_ratios["+0.5"]
        np.testing.assert_allclose(ratios, 1.0 * (dose_offset >= 0.5) + (dose_offset > 1.5), atol=0.1)


@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
def test_natural_course_equals_sample_mean(estimator_class):
    frame = make_sample()
    result = estimator_class([Shift(0)], **LEARNERS).fit(frame, **ROLES, continuous_treatment=True)
    np.testing.assert_allclose(result.estimates[0] + result.influence[0], frame["Y"], atol=1e-10)


@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
def test_natural_course_fits_no_ratio(estimator_class):
    recorder = RecordingLearner()
    estimator_class([Shift(0)], **LEARNERS | {"treatment_learner": recorder}).fit(
        make_sample(), **ROLES, continuous_treatment=True
    )
    assert not recorder.tasks


def test_categorical_vector_equals_concatenated_column():
    frame = make_sample().assign(
        F=lambda rows: 1 * (rows["A1"] > 0), G=lambda rows: np.where(rows["A2"] > 0, "hi", "lo")
    )
    frame["FG"] = frame["F"].astype(str) + frame["G"]
    concatenated = ModifiedPolicy("on", apply=lambda a, h: "1" + pd.Series(a).str[1:], policy_kind="known")
    fits = [
        LTMLE([policy], **LEARNERS).fit(frame, outcome="Y", treatment=treatment, baseline="W")
        for policy, treatment in ((JointPolicy("on", {"F": 1}), [["F", "G"]]), (concatenated, ["FG"]))
    ]
    np.testing.assert_allclose(fits[0].influence, fits[1].influence, atol=1e-8)
    assert fits[0].estimates == pytest.approx(fits[1].estimates)


def make_vector_sample():
    return make_sample().assign(
        F1=lambda rows: 1 * (rows["W"] + rows["L2"] > 0), F2=lambda rows: 1 * (rows["A1"] > rows["L2"])
    )


def test_long_panel_preserves_mixed_vector_treatment():
    frame = make_vector_sample()
    roles = ROLES | {"treatment": [["F1", "A1"], ["F2", "A2"]], "continuous_treatment": ["A1", "A2"]}
    wide = LongitudinalData.from_frame(frame, **roles)
    long = LongitudinalData.from_long_panel(
        wide.to_long_panel(),
        unit="unit",
        time="time",
        treatment=["F", "A"],
        outcome="Y",
        baseline="W",
        time_varying="L",
        continuous_treatment="A",
    )
    fits = [
        LTMLE({"up": [JointPolicy("up", {name: Shift(0.2)}) for name in names]}, **LEARNERS).fit(data)
        for data, names in ((wide, ["A1", "A2"]), (long, ["A@1", "A@2"]))
    ]
    assert fits[0].estimates == pytest.approx(fits[1].estimates)
    assert fits[0].diagnostics.policies().to_frame()["mean_ratio"].to_numpy() == pytest.approx(1, abs=0.05)
    assert "density_ratio" in fits[0].diagnostics.nuisance_models().to_frame()["status"].to_numpy()


def test_time_to_event_layout_preserves_mixed_vector_treatment():
    frame = make_vector_sample()
    events = frame.assign(time=1 + frame.index % 2, event=1 * (frame["Y"] > 0.5))
    baseline_data = LongitudinalData.from_time_to_event(
        events, time="time", event="event", treatment=["F1", "A1"], baseline="W", continuous_treatment="A1"
    )
    assert baseline_data.decision_count == 1 and baseline_data.treatment_levels == ((0, 1),)
    pd.testing.assert_series_equal(baseline_data.to_time_to_event()["A1"], frame["A1"])


@pytest.mark.parametrize("treatment", [None, []], ids=str)
def test_time_to_event_layout_rejects_empty_treatment(treatment):
    events = pd.DataFrame({"time": [1, 2, 2], "event": [1, 0, 1]})
    with pytest.raises(DataError, match="treatment contains None"):
        LongitudinalData.from_time_to_event(events, time="time", event="event", treatment=treatment)


@pytest.mark.parametrize("ratio", ["classifier", "density"])
def test_result_is_independent_of_thread_count(ratio):
    learners = LEARNERS | {"treatment_learner": LogisticRegression(), "ratio": ratio}
    serial, threaded = (
        SDR([Shift(0.5, cap=1)], **learners, n_folds=2, n_jobs=jobs).fit(
            make_sample(), **ROLES, continuous_treatment=True
        )
        for jobs in (1, 2)
    )
    np.testing.assert_array_equal(serial.influence, threaded.influence)


@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
def test_default_bound_does_not_truncate_mild_tilt_over_many_nodes(estimator_class):
    names = [f"A{t}" for t in range(8)]
    frame = pd.DataFrame(itertools.product([0, 1], repeat=8), columns=names).assign(Y=lambda rows: rows.sum(axis=1))
    learners = dict.fromkeys(("outcome_learner", "pseudo_learner", "treatment_learner"), Constant())
    result = estimator_class([RiskRatioTilt(0.9)], **learners, n_folds=1).fit(frame, outcome="Y", treatment=names)
    assert result.estimates[0] == pytest.approx(8 * 0.45)  # though each path has probability 1 / 256
    assert not result.diagnostics.support().to_frame()["share_truncated"].any()
    policy = Stochastic(lambda h: np.tile([0.55, 0.45], (len(h), 1)), density_kind="known")
    default_bound_result, explicit_bound_result = (
        estimator_class([policy], **learners, n_folds=1, g_bounds=bounds).fit(frame, outcome="Y", treatment=names)
        for bounds in (None, 0.01)
    )
    assert default_bound_result.estimates == pytest.approx(result.estimates)
    assert explicit_bound_result.diagnostics.support().to_frame()["share_truncated"].max() == 1


@pytest.mark.parametrize("ratio", ["classifier", "density"])
def test_ratio_is_independent_of_other_rows_in_validation_fold(ratio):
    frame, rows = make_sample(), np.arange(400)
    estimator = TMLE(policies=Shift(0.3), outcome_learner=GLM(), treatment_learner=GLM(), ratio=ratio)
    before, after = (
        estimator.fit(data, **POINT, folds=rows % 2).density_ratios["+0.3"]
        for data in (frame, frame.assign(A1=frame["A1"] + 3 * (rows % 4 == 0)))
    )
    np.testing.assert_allclose(before[2::4], after[2::4], atol=1e-8)
    assert np.abs(before - after)[1::2].mean() > 0.05


@pytest.mark.parametrize("ratio", ["classifier", "density"])
def test_point_mass_at_zero_is_excluded_from_density(ratio):
    positive = make_quantile_sample(lambda w: stats.norm(5 + w), 2000)
    frame = pd.concat([positive, positive[:1500].assign(A1=0.0)])
    policy = Piecewise([(0, None, Shift(0.3))], closed="right")
    estimator = TMLE(policies=policy, outcome_learner=GLM(), treatment_learner=GLM(), ratio=ratio, n_folds=1)
    ratios = estimator.fit(frame, **POINT).density_ratios["Piecewise"]
    np.testing.assert_array_equal(ratios[2000:], 1)
    assert np.abs(ratios[:2000] - np.exp(0.3 * (positive["A1"] - 5 - positive["W"]) - 0.045)).mean() < 0.02


def test_ratio_of_modified_flag_includes_point_mass_probability():
    """Zeros are a third of the rows with F = 1 and half of the others, and the rest do not depend on F."""
    doses = np.linspace(1, 2, 100)
    frame = pd.DataFrame({"F": np.repeat([0, 1], [200, 150]), "A1": np.r_[doses, [0] * 100, doses, [0] * 50]})
    estimator = TMLE(policies=JointPolicy("on", {"F": 1}), outcome_learner=GLM(), treatment_learner=GLM(), n_folds=1)
    result = estimator.fit(
        frame.assign(Y=frame.index % 2),
        outcome="Y",
        treatment=["F", "A1"],
        covariates=[],
        continuous_treatment="A1",
    )
    np.testing.assert_allclose(result.density_ratios["on"], np.repeat([0, 2, 3], [200, 100, 50]), atol=1e-6)


def test_uneven_splits_are_recalibrated_under_shrinkage():
    frame = make_quantile_sample(lambda w: stats.norm(w), 2000)
    estimator = TMLE(policies=Shift(0.3), outcome_learner=GLM(), treatment_learner=Constant(), n_folds=1)
    ratios = replace(estimator, density_bins=23).fit(frame, **POINT).density_ratios["+0.3"]
    assert np.abs(ratios - np.exp(0.3 * (frame["A1"] - frame["W"]) - 0.045)).mean() < 0.01


@pytest.mark.parametrize("n_folds", [1, 2])
@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
def test_uneven_point_masses_are_recalibrated_under_shrinkage(estimator_class, n_folds):
    """The dose ignores W, so a constant is a correct model, and each fold has the dose's own distribution."""
    counts = np.array([30, 6, 12, 3, 9, 15])
    dose = np.tile(np.repeat(np.arange(6.0), counts), 2)
    frame = pd.DataFrame({"W": np.arange(len(dose)) % 3, "A": dose, "Y": dose**2})
    learners = dict.fromkeys(("outcome_learner", "pseudo_learner", "treatment_learner"), Constant())
    result = estimator_class([Shift(1, cap=5)], **learners, n_folds=n_folds).fit(
        frame,
        outcome="Y",
        treatment="A",
        baseline="W",
        continuous_treatment=True,
        folds=np.arange(len(dose)) * n_folds // len(dose),
    )
    assert result.estimates[0] == pytest.approx(np.mean(np.minimum(dose + 1, 5) ** 2), abs=1e-8)
