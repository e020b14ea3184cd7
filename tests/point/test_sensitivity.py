import math

import doubleml
import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor

from cleverly import CapabilityError, DataError, Predictions, load
from cleverly.learners import GLM, Constant
from cleverly.point.sensitivity import permute_treatment
from cleverly.sensitivity import e_value


def test_e_value_formula():
    assert e_value(2, (1.25, 3)).estimate == pytest.approx(2 + math.sqrt(2))
    assert e_value(0.5, (0.2, 0.8)).interval == pytest.approx(1.25 + math.sqrt(1.25 * 0.25))
    assert e_value(2, (0.9, 3)).interval == e_value(0.5, (0.1, 1.1)).interval == 1
    with pytest.raises(DataError, match="positive risk_ratio"):
        e_value(-1)


def test_e_value_of_a_fit(frame, fit):
    result = fit(frame, estimands=["or", "rr", "ate"])
    expected = e_value(result["rr"].estimate, result["rr"].ci)
    assert result.sensitivity.evalue() == result.sensitivity.evalue("or") == expected
    result = fit(frame, outcome="Z")
    actual = result.sensitivity.evalue()
    assert actual.approximate and 1 < actual.interval < actual.estimate
    assert actual.risk_ratio == pytest.approx(math.exp(0.91 * result["ate"].estimate / frame.Z.std(ddof=0)))


def make_bounded_propensity(frame):
    """A propensity that neither package truncates."""
    return Predictions(treatment=0.5 + 0.4 * np.tanh(frame.W1))


def run_doubleml(frame, result, score):
    data = doubleml.DoubleMLData(frame, "Z", "A", ["W1", "W2"])
    model = doubleml.DoubleMLIRM(data, DummyRegressor(), DummyClassifier(), score=score, n_folds=2)
    q, g = result.predictions.outcome, result.predictions.treatment
    model.fit(external_predictions={"A": {"ml_g0": q[:, :1], "ml_g1": q[:, 1:], "ml_m": g[:, 1:]}})
    return model.sensitivity_analysis(cf_y=0.1, cf_d=0.05, rho=0.8).sensitivity_params


@pytest.mark.parametrize(("name", "score"), [("ate", "ATE"), ("att", "ATTE")])
def test_the_bias_bound_is_double_mls_on_the_same_predictions(frame, fit, name, score):
    result = fit(frame, outcome="Z", estimands=name, g_bounds=0.01, predictions=make_bounded_propensity(frame))
    bound, reference = (
        result.sensitivity.omitted_variable(cf_y=0.1, cf_d=0.05, rho=0.8),
        run_doubleml(frame, result, score),
    )
    assert np.ptp(bound.bounds) == pytest.approx(
        (reference["theta"]["upper"] - reference["theta"]["lower"]).item(), abs=1e-10
    )


def test_every_number_is_double_mls_on_targeted_predictions(frame, fit):
    """There the one-step estimate is the TMLE. DoubleML's variance divides by n, and bound by n - 1.

    It adds the bias's curve to the negative of the estimate's, so each of its bounds has the other's margin.
    `test_exact_distribution.py` checks our curves by differentiation.
    """
    first = fit(frame, outcome="Z", g_bounds=0.01, predictions=make_bounded_propensity(frame))
    result = fit(
        frame,
        outcome="Z",
        g_bounds=0.01,
        predictions=Predictions(first.targeted_outcome, first.predictions.treatment),
    )
    bound, reference = (
        result.sensitivity.omitted_variable(cf_y=0.1, cf_d=0.05, rho=0.8),
        run_doubleml(frame, result, "ATE"),
    )
    bounds, ci = (np.concatenate([reference[key]["lower"], reference[key]["upper"]]) for key in ("theta", "ci"))
    assert bound.bounds == pytest.approx(bounds, abs=1e-9)
    assert np.subtract(bound.ci, bound.bounds) == pytest.approx((bounds - ci)[::-1] * math.sqrt(300 / 299), abs=1e-9)
    assert bound.robustness_value == pytest.approx(reference["rv"].item(), abs=1e-5)
    assert bound.robustness_value_ci == pytest.approx(reference["rva"].item(), abs=1e-3)


@pytest.mark.parametrize(("null", "side"), [(0, 0), (3, 1)])
def test_the_robustness_value_moves_a_bound_to_the_null(frame, fit, null, side):
    bound = fit(frame, outcome="Z", weights="w").sensitivity.omitted_variable
    actual = bound(null=null)
    for value, limits in ((actual.robustness_value, "bounds"), (actual.robustness_value_ci, "ci")):
        assert getattr(bound(cf_y=value, cf_d=value), limits)[side] == pytest.approx(null, abs=1e-8)
    assert bound(null=actual.estimate + 0.01).robustness_value_ci == 0
    assert bound(rho=0).robustness_value == 1


def test_a_withheld_interval_stays_withheld(frame, fit):
    sensitivity = fit(frame.assign(site=frame.index % 9), id="site", outcome="M", delta="Delta").sensitivity
    bound = sensitivity.omitted_variable()
    assert np.isnan(
        [
            *bound.ci,
            bound.robustness_value_ci,
            sensitivity.evalue().interval,
            sensitivity.tipping_gamma().interval,
        ]
    ).all()
    assert np.isfinite(bound.bounds).all()


def test_a_continuous_tilt_is_in_the_outcomes_units(frame, fit):
    frame["Z"] = frame.Z.where(frame.Delta == 1)
    result = fit(frame, outcome="Z", delta="Delta", covariates=[], n_folds=1)
    table = result.sensitivity.missingness_tilt([0, 2]).to_frame()
    assert (table.estimate[0], table.std_error[0]) == pytest.approx((result["ate"].estimate, result["ate"].std_error))
    assert table.estimate.diff()[1] == pytest.approx(2 * (1 - frame.Delta[frame.A == 1].mean()))


def test_the_tilt_reaches_the_null_at_the_tipping_point(frame, fit):
    frame["Z"] = frame.Z.where(frame.Delta == 1)
    result = fit(frame, outcome="Z", delta="Delta", covariates=[], n_folds=1)
    tipping_point = result.sensitivity.tipping_gamma()
    at_tipping_point = result.sensitivity.missingness_tilt([tipping_point.estimate, tipping_point.interval]).to_frame()
    assert tipping_point.estimate < tipping_point.interval < 0
    assert (at_tipping_point.estimate[0], at_tipping_point.ci_lower[1]) == pytest.approx((0, 0), abs=1e-8)


def test_no_tipping_point_when_no_tilt_is_enough(frame, fit):
    assert math.isnan(fit(frame, outcome="M", delta="Delta").sensitivity.tipping_gamma("ey1").estimate)


def test_refutation_passes_a_sound_fit(frame, fit):
    result = fit(frame, outcome="Z")
    placebo, noise = (result.sensitivity.refute(method) for method in ("placebo", "random_common_cause"))
    assert placebo.passed and abs(placebo.to_frame().estimate.mean()) < 0.15 < result["ate"].ci.lower
    assert noise.passed and noise.expected == result["ate"].estimate and noise.to_frame().estimate.nunique() == 20


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
def test_refutation_catches_overfitting(frame, fit):
    from sklearn.tree import DecisionTreeRegressor

    result = fit(
        frame,
        outcome="Z",
        outcome_learner=DecisionTreeRegressor(splitter="random"),
        treatment_learner=Constant(),
        n_folds=1,
    )
    assert not result.sensitivity.refute("placebo").passed
    assert not result.sensitivity.refute("random_common_cause").passed


def test_a_placebo_keeps_treated_clusters_whole(frame, fit):
    sample = fit(frame.assign(site=frame.index // 5, A=frame.index // 5 % 2), id="site").fits[0].data
    codes = permute_treatment(sample, np.random.default_rng(0)).treatment.values
    assert np.ptp(codes.reshape(-1, 5), axis=1).max() == 0 and codes.sum() == 150
    assert (codes != sample.treatment.values).any()


def test_a_loaded_result_needs_its_estimator_to_refit(frame, fit, tmp_path):
    result = fit(frame)
    result.save(tmp_path / "file")
    refute = load(tmp_path / "file").sensitivity.refute
    with pytest.raises(CapabilityError, match="estimator="):
        refute("placebo")
    assert repr(refute("placebo", draws=2, estimator=result.estimator)) == repr(
        result.sensitivity.refute("placebo", draws=2)
    )


FORMULAS = {"outcome_learner": GLM(formula="A + W1"), "treatment_learner": GLM(formula="W1")}


@pytest.mark.parametrize(
    ("options", "call", "error", "message"),
    [
        ({}, lambda s: s.evalue("ey1"), CapabilityError, "not to ey1"),
        ({}, lambda s: s.evalue("rr"), DataError, "not estimated"),
        ({"estimands": "rr"}, lambda s: s.omitted_variable(), CapabilityError, "not to rr"),
        ({}, lambda s: s.omitted_variable(cf_d=1), DataError, "cf_d in"),
        ({}, lambda s: s.missingness_tilt(), CapabilityError, "delta="),
        ({"outcome": "M", "delta": "Delta"}, lambda s: s.tipping_gamma(arms="drug"), DataError, "arms must"),
        ({}, lambda s: s.refute("subset"), DataError, "method must"),
        (
            {"predictions": Predictions(treatment=np.full(300, 0.5))},
            lambda s: s.refute("placebo"),
            CapabilityError,
            "Supplied",
        ),
        (FORMULAS, lambda s: s.refute("random_common_cause", draws=2), CapabilityError, "tests nothing"),
    ],
)
def test_invalid_requests_are_rejected(frame, fit, options, call, error, message):
    with pytest.raises(error, match=message):
        call(fit(frame, **options).sensitivity)
