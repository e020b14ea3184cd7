"""Outcome-adaptive TMLE: R's values, a reference implementation, the stacked curve, and its eligibility rules."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import cleverly
from cleverly import CTMLE, TMLE, CapabilityError, DataError, DataWarning, Predictions
from cleverly.collaborative import per_arm_parametric_support, uncorrected
from cleverly.learners import GLM, CellMeans, SuperLearner
from registry.adaptive import finite

FIXTURES = Path(__file__).parents[2] / "canonical" / "fixtures"
COVARIATES = ["W1", "W2", "W3"]
UNPENALIZED = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
N = 360


def simulate_frame(arm_count=2):
    """W3 is an instrument, and every main-terms outcome model is misspecified."""
    rng = np.random.default_rng(8)
    w = rng.normal(size=(3, N))
    a = np.argmax(rng.gumbel(size=(N, arm_count)) + np.outer(w[0] + w[2], np.linspace(0, 1.2, arm_count)), axis=1)
    mean = a / 2 + w[0] + a * w[1] / 2 - w[0] ** 2 / 3
    y, observed, recorded, s = rng.logistic(size=(4, N)) < [mean, 1 + w[0] / 2, 1.5 - w[1] / 2, 0 * a]
    return (
        pd.DataFrame(w.T, columns=COVARIATES)
        .assign(A=a, Y=y * 1, S=s * 1, Delta=observed * 1, Recorded=recorded * 1, w=rng.uniform(1, 3, N))
        .assign(M=np.where(observed, y, np.nan), B=np.where(recorded, a, np.nan), Z=rng.normal(mean))
    )


def fit_adaptive(data, call=CTMLE.fit, **options):
    """Pass each keyword to the `CTMLE` constructor or to `call`, whichever accepts it."""
    settings = {name: options.pop(name) for name in list(options) if name in CTMLE.__dataclass_fields__}
    learners = dict.fromkeys(("outcome_learner", "treatment_learner", "missingness_learner"), GLM())
    roles = {"outcome": "Y", "treatment": "A", "covariates": COVARIATES}
    return call(CTMLE(**{"strategy": "oat", "n_folds": 1, **learners, **settings}), data, **roles | options)


@pytest.mark.filterwarnings("ignore:The outcome predictions leave")
@pytest.mark.parametrize("design", ["per_arm", "shared"])
@pytest.mark.parametrize("name", ["drtmle_adaptive_binary", "drtmle_adaptive_continuous"])
def test_estimates_match_r_drtmle(name, design):
    case = json.loads((FIXTURES / name / "expected.json").read_text())
    settings = case["settings"]
    result = fit_adaptive(
        pd.read_csv(FIXTURES / name / "data.csv"),
        oat_design=design,
        outcome_learner=GLM(settings["family"], " + ".join(settings["outcome_regressors"])),
        g_bounds=settings["tolg"],
        alpha=1 - 1e-5,
    )
    for estimand in ("EY0", "EY1", "ATE")[: 3 if design == "shared" else 2]:
        actual = uncorrected(result)[estimand.lower()]
        values = {"estimate": actual.estimate, "std_error": actual.plugin_std_error}
        assert values == pytest.approx(case["values"][f"{design}_{estimand}"], abs=case["tolerance"])


def test_plugin_curve_averages_propensity_over_instrument():
    data = finite.exact_data()
    options = {"covariates": ["W", "Z"], "weights": "weight", "g_bounds": 1e-6}
    truth = finite.oracle("Y")
    q = np.array([truth.predict_proba(data.assign(A=arm))[:, 1] for arm in (0, 1)])
    result = fit_adaptive(data, treatment_learner=CellMeans(), predictions=Predictions(outcome=q.T), **options)
    g = (data.weight * data.A).groupby(data.W).transform("sum") / data.weight.groupby(data.W).transform("sum")
    value = finite.truth("ey1").value
    assert result["ey1"].estimate == pytest.approx(value, abs=1e-10)
    curve = result["ey1"].influence_curve * data.weight.mean() / data.weight
    np.testing.assert_allclose(curve, data.A * (data.Y - q[1]) / g + q[1] - value, atol=1e-9)
    assert np.abs(curve - finite.efficient_curve("ey1")).max() > 0.5


def test_stacked_curve_is_efficient_under_saturated_outcome_model():
    data = finite.exact_data()
    options = {"covariates": ["W", "Z"], "weights": "weight", "g_bounds": 1e-6}
    result = fit_adaptive(data, outcome_learner=GLM(formula="A * C(W) * Z"), **options)
    assert result["ate"].estimate == pytest.approx(finite.truth("ate").value, abs=1e-10)
    curve = result["ate"].influence_curve * data.weight.mean() / data.weight
    np.testing.assert_allclose(curve, finite.efficient_curve("ate"), atol=1e-8)


def iter_reference_estimates(data, folds, shared=False, strata=False, missing=False, low=0.13):
    """Yield each arm's mean and plug-in curve, fitting one fold, stratum and factor at a time."""
    arm_count, w = data.A.nunique(), (data.w / data.w.mean()).to_numpy()
    recorded, observed = (data[name].to_numpy() == 1 if missing else w > 0 for name in ("Recorded", "Delta"))
    groups = data.S.to_numpy() * strata
    a, y = data.A.to_numpy(), data.Y.to_numpy()

    def build_terms(arm):
        return np.column_stack([np.eye(arm_count)[arm + 0 * a][:, 1:], data[COVARIATES + ["S"] * strata]])

    def fit_classifier(x, target, rows):
        return UNPENALIZED.fit(x[rows], target[rows], sample_weight=w[rows]).predict_proba

    q, g = np.empty((arm_count, N)), np.ones((arm_count, N))
    for fold in set(folds):
        validation_mask = folds == fold
        training = validation_mask if validation_mask.all() else ~validation_mask
        model = fit_classifier(build_terms(a), y, training & recorded & observed)
        design = np.array([model(build_terms(arm))[:, 1] for arm in range(arm_count)])
        q[:, validation_mask] = design[:, validation_mask]
        for group in set(groups):
            rows, query_mask = training & (groups == group), validation_mask & (groups == group)
            if shared:
                g[:, query_mask] = fit_classifier(design.T, a, rows)(design.T[query_mask]).T
            for arm, x in enumerate(() if shared else design[:, :, None]):
                g[arm, query_mask] = fit_classifier(x, a == arm, rows & recorded)(x[query_mask])[:, 1]
                if missing:
                    g[arm, query_mask] *= fit_classifier(x, recorded, rows)(x[query_mask])[:, 1]
                    g[arm, query_mask] *= fit_classifier(x, observed, rows & recorded & (a == arm))(x[query_mask])[:, 1]
    assert (g < low).any()
    for arm, h in enumerate(1 / g.clip(low)):
        clever, offset, targeted = (a == arm) * recorded * observed * h, logit(q[arm]), np.empty(N)
        for rows in (groups == group for group in set(groups)):
            arguments = (w * clever * rows, offset, h)
            epsilon = brentq(lambda e, weights, o, h: weights @ (y - expit(o + e * h)), -3, 3, arguments, xtol=1e-14)
            targeted[rows] = expit(offset + epsilon * h)[rows]
        value = np.mean(w * targeted)
        yield value, w * (clever * (y - targeted) + targeted - value)


@pytest.mark.parametrize(
    ("learner", "n_folds", "case"),
    [
        (GLM(), 1, {}),
        (GLM(), 3, {}),
        (UNPENALIZED, 2, {}),
        (GLM(), 2, {"shared": True}),
        (GLM(), 1, {"shared": True, "strata": True}),
        (GLM(), 2, {"strata": True, "missing": True}),
        (UNPENALIZED, 1, {"strata": True, "missing": True}),
    ],
)
def test_estimates_match_reference(learner, n_folds, case):
    """Three arms, weights and a binding bound."""
    data, options = simulate_frame(arm_count=3), {"n_folds": n_folds, "g_bounds": 0.13, "weights": "w"}
    options |= {"outcome_learner": learner, "treatment_learner": learner}
    options |= {"oat_design": "shared"} if "shared" in case else {}
    options |= {"strata": "S"} if "strata" in case else {}
    if "missing" in case:
        options |= {"outcome": "M", "delta": "Delta", "treatment": "B", "treatment_delta": "Recorded"}
    result = fit_adaptive(data, **options)
    for arm, (value, curve) in enumerate(iter_reference_estimates(data, result.folds, **case)):
        actual = uncorrected(result)[f"ey[{arm}]"]
        assert actual.estimate == pytest.approx(value, abs=1e-8)
        assert abs(actual.estimate - actual.initial_estimate) > 1e-5
        np.testing.assert_allclose(actual.influence_curve, curve, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_folds": 3, "g_bounds": (0.13, 0.5), "alpha": 0.9},
        {"n_folds": 2, "treatment_learner": GLM(formula="poly(logit(Q), 3)")},
        {"outcome": "Z", "q_bounds": (-20, 12), "outcome_learner": GLM("gaussian")},
        {"outcome": "Z", "q_bounds": (-20, 12), "treatment_learner": GLM("gaussian", "Q + I(Q**2)")},
    ],
)
def test_stacked_curve_matches_finite_difference_in_weights(options):
    data, rng = simulate_frame(arm_count=3), np.random.default_rng(0)
    options = {"weights": "w", "estimands": ("ey", "ate", "ey_obs", "par"), **options}
    result = fit_adaptive(data, **options)
    assert set(result.statuses) == {"influence_curve"}
    for direction in rng.normal(size=(2, N)):
        up, down = (fit_adaptive(data.assign(w=data.w * (1 + h * direction)), **options) for h in (1e-5, -1e-5))
        slope = N * (up.estimates - down.estimates) / 2e-5
        np.testing.assert_allclose(result.influence @ direction, slope, atol=2e-3)
        assert np.abs(uncorrected(result).influence @ direction - slope).max() > 0.5


def test_repeats_take_the_median_of_stacked_splits():
    result = fit_adaptive(simulate_frame(), n_folds=3, repeats=3)
    splits = [repeat["ate"] for repeat in result.repeats]
    assert splits[0].std_error == fit_adaptive(simulate_frame(), n_folds=3)["ate"].std_error
    variances = [split.std_error**2 + (split.estimate - result["ate"].estimate) ** 2 for split in splits]
    assert result["ate"].std_error == pytest.approx(np.median(variances) ** 0.5)
    assert uncorrected(result)["ate"].plugin_std_error < 0.97 * result["ate"].std_error


class GLMSubclass(GLM):
    def cross_predict(self, task):
        return super().cross_predict(task)


@pytest.mark.parametrize(
    ("options", "axis", "requirement"),
    [
        ({"oat_design": "shared"}, "oat_design", "oat_design='per_arm'"),
        ({"outcome_learner": UNPENALIZED}, "outcome_learner", "outcome_learner=GLM"),
        (
            {"predictions": Predictions(outcome=expit(simulate_frame()[["W1", "W2"]]))},
            "outcome_learner",
            "outcome_learner=GLM",
        ),
        ({"treatment_learner": GLMSubclass()}, "treatment_learner", "treatment_learner=GLM"),
        ({"outcome_by_arm": True, "n_folds": 2}, "outcome_by_arm", "outcome_by_arm=False"),
        ({"fluctuation": "linear"}, "fluctuation", "fluctuation='logistic'"),
        ({"target_weights": True}, "target_weights", "target_weights=False"),
        ({"strata": "S"}, "strata", "no strata"),
        ({"outcome": "M", "delta": "Delta"}, "missing_outcome", "no missing"),
        ({"folds": np.arange(N) % 2, "n_folds": 2}, "folds", "folds that are drawn"),
        ({"n_folds": 13}, "n_folds", "at least 30 rows"),
        ({"outcome": "Z"}, "q_bounds", "q_bounds"),
    ],
)
def test_unmet_requirement_withholds_interval(options, axis, requirement):
    result = fit_adaptive(simulate_frame(), **options)
    assert set(result.statuses) == {"generated_design_plugin"} and requirement in result.summary()
    verdict = fit_adaptive(simulate_frame(), per_arm_parametric_support, **options)
    assert (verdict.admitted, verdict.axis, verdict.detail) == (False, axis, result.record.unmet)
    derived = result.difference("ey1", "ey0")
    assert derived.plugin_std_error > 0
    for request in (lambda: derived.ci, lambda: result.band, result.sensitivity.evalue):
        with pytest.raises(CapabilityError):
            request()


@pytest.mark.parametrize(
    ("options", "axis"),
    [
        ({}, ""),
        ({"n_folds": 5, "repeats": 3, "weights": "w", "outcome": "Z", "q_bounds": (-20, 20)}, ""),
        ({"strategy": "greedy"}, "strategy"),
        ({"estimands": ["att"]}, "estimands"),
        ({"id": "S"}, "cluster"),
        ({"treatment_covariates": ["W1"]}, "treatment_covariates"),
        ({"treatment": "B", "treatment_delta": "Recorded"}, "missing_treatment"),
    ],
)
def test_support_verdict_runs_no_learner(monkeypatch, options, axis):
    monkeypatch.delattr(GLM, "fit_model")
    verdict = fit_adaptive(simulate_frame(), per_arm_parametric_support, **options)
    assert (bool(verdict), verdict.axis) == (not axis, axis)


def test_support_verdict_requires_ctmle():
    with pytest.raises(DataError, match="estimator must be a CTMLE"):
        per_arm_parametric_support(TMLE(), simulate_frame(), outcome="Y", treatment="A", covariates=COVARIATES)


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
@pytest.mark.parametrize("learner", [UNPENALIZED, SuperLearner([UNPENALIZED])], ids=["classifier", "stack"])
def test_single_class_training_set_predicts_that_class(learner):
    data, folds = simulate_frame(), np.arange(N) % 3
    data = data.assign(Delta=np.arange(N) > 0, M=data.Y.where(data.index > 0))
    learners = {"treatment_learner": learner, "missingness_learner": learner}
    result = fit_adaptive(data, outcome="M", delta="Delta", folds=folds, **learners)
    assert not result.dropped_learners and np.isfinite(result.estimates).all()
    for response in (result.predictions.response.T, result.fits[0].response_probabilities):
        assert (response[:, folds == 0] == 1).all() and response[data.A[0], folds > 0].min() < 1


def test_stack_failure_withholds_only_estimands_of_its_arm():
    data = simulate_frame(arm_count=3)
    data.loc[data.W1 > 1, "A"], data.loc[(data.W1 <= 1) & (data.A == 2), "A"] = 2, 1
    with pytest.warns(DataWarning) as caught:
        result = fit_adaptive(data, outcome_learner=GLM(formula="W1"), estimands=("ey", "ate", "par"))
    assert any("stack of arm 2, the block 'mechanism[2]' has no finite" in str(w.message) for w in caught)
    failed = {name for name, estimate in result.items() if estimate.status == "stack_failure_plugin"}
    assert failed == {"ey[2]", "ate[2 vs 0]"} and "Arm 2: the block" in result.summary()
    assert result["ey[2]"].plugin_std_error == uncorrected(result)["ey[2]"].plugin_std_error
    assert not failed & set(result.band)


@pytest.fixture(scope="module")
def result():
    return fit_adaptive(simulate_frame(), n_folds=2, estimands=["ate"])


@pytest.fixture
def loaded(result, tmp_path):
    result.save(tmp_path / "fit")
    return cleverly.load(tmp_path / "fit")


def test_loaded_fit_has_same_evalue(result, loaded):
    assert loaded.sensitivity.evalue() == result.sensitivity.evalue()


def test_truncation_curve_of_loaded_fit_matches_refit(result, loaded):
    (retargeted,) = loaded.diagnostics.truncation_curve([0.28]).table.estimate
    assert retargeted == pytest.approx(fit_adaptive(simulate_frame(), n_folds=2, g_bounds=0.28)["ate"].estimate)
    assert retargeted != pytest.approx(result["ate"].estimate)


def test_loaded_fit_rejects_omitted_variable_bound(loaded):
    with pytest.raises(CapabilityError, match="TMLE"):
        loaded.sensitivity.omitted_variable()


def test_missingness_tilt_uses_response_model_of_all_covariates():
    """A tilt of gamma shifts a mean by gamma times the nonresponse probability, plus a one-step term."""
    data = simulate_frame()
    data["Z"], roles = data.Z.where(data.Delta == 1), {"outcome": "Z", "delta": "Delta"}
    result = fit_adaptive(data, **roles)
    learners = dict.fromkeys(("outcome_learner", "treatment_learner", "missingness_learner"), GLM())
    p = TMLE(**learners, n_folds=1).fit(data, treatment="A", covariates=COVARIATES, **roles).predictions.response
    predictions, p = result.predictions, p[:, 1]
    h = 1 / (predictions.treatment * predictions.response)[:, 1].clip(*result.g_bounds)
    (tilted,) = result.sensitivity.missingness_tilt([1.0], "ey1").table.estimate
    assert tilted - result["ey1"].estimate == pytest.approx(np.mean(1 - p + data.A * h * p * (p - data.Delta)))


def test_observed_mean_uses_response_factor_of_observed_arm():
    data = simulate_frame()
    result = fit_adaptive(data, outcome="M", delta="Delta", estimands=["ey_obs"], g_bounds=0.01)
    q, p = (values[data.index, data.A] for values in (result.predictions.outcome, result.predictions.response))
    epsilon = brentq(lambda e: (data.Delta / p) @ (data.Y - expit(logit(q) + e / p)), -1, 1, xtol=1e-14)
    assert result["ey_obs"].estimate == pytest.approx(expit(logit(q) + epsilon / p).mean(), abs=1e-10)


def test_validation_row_does_not_affect_its_nuisances():
    data = simulate_frame()
    changed = data.assign(**{name: data[name].mask(data.index == 0, 1 - data[name]) for name in "AY"})
    for learner in (GLM(), UNPENALIZED):
        before, after = (fit_adaptive(frame, n_folds=2, outcome_learner=learner) for frame in (data, changed))
        validation_mask = before.folds == before.folds[0]
        change = np.abs(before.predictions.treatment - after.predictions.treatment)
        assert change[validation_mask].max() < 1e-8 < 1e-3 < change[~validation_mask].max()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"oat_design": "both"}, DataError, "oat_design"),
        ({"id": "S"}, CapabilityError, "id="),
        ({"treatment_covariates": ["W1"]}, CapabilityError, "treatment_covariates="),
        (
            {"oat_design": "shared", "treatment": "B", "treatment_delta": "Recorded"},
            CapabilityError,
            "per_arm",
        ),
        ({"strata": "S", "folds": simulate_frame().S}, DataError, r"arm 0 in the stratum \[S=0\] is in one fold"),
        ({"treatment_learner": GLM(formula="W1")}, DataError, r"formula 'W1' on the columns \['Q'\]"),
    ],
)
def test_invalid_options_raise(options, error, message):
    with pytest.raises(error, match=message):
        fit_adaptive(simulate_frame(), **options)


@pytest.mark.parametrize("n_folds", [1, 2])
@pytest.mark.parametrize("learner", [LogisticRegression(), GLM(formula="logit(Q)")], ids=["penalized", "logit"])
def test_propensity_is_invariant_to_outcome_scale(learner, n_folds):
    data, options = simulate_frame(), {"outcome": "Z", "treatment_learner": learner, "n_folds": n_folds}
    original, rescaled = (fit_adaptive(frame, **options)["ate"] for frame in (data, data.assign(Z=1e4 + data.Z / 1000)))
    assert 1000 * rescaled.estimate == pytest.approx(original.estimate, abs=1e-6)
