"""IPSI: exact distributions, a reference implementation, stored results of R npcausal 0.1.0, and validation."""

import json
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import cleverly
from cleverly import IPSI, LTMLE, SDR, CapabilityError, DataError, DynamicRegimen, Incremental, Repeated
from cleverly import evidence as ev
from cleverly.interventions import RiskRatioTilt, Stochastic
from cleverly.learners import GLM, Constant
from cleverly.longitudinal.steps import incremental
from registry import panels, tilts
from registry.sequential import get_roles
from registry.tilts import NATURAL, make_estimator

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "canonical" / "fixtures" / "npcausal_ipsi"
GRID = [Incremental(delta) for delta in (1, 0.5, 2, 4)]


def make_mixed_case():
    random_policy = Stochastic(lambda history: np.tile([0.3, 0.7], (len(history), 1)), "coin", "known")
    regimen_pairs = {
        NATURAL: ((Incremental(1), Incremental(1)), (ev.Tilt(1.0), ev.Tilt(1.0))),
        "ramp": ((Incremental(0.4), Incremental(3)), (ev.Tilt(0.4), ev.Tilt(3.0))),
        "then stop": ((Incremental(3), 0), (ev.Tilt(3.0), 0)),
        "rule first": ((lambda history: history["L1"], Incremental(3)), (lambda L1: L1, ev.Tilt(3.0))),
        "coin first": ((random_policy, Incremental({0: 2})), (ev.Bernoulli(0.7), ev.Tilt(0.5))),
        "always": ((1, 1), (1, 1)),
    }
    plans = {label: {"A1": a, "A2": b, "C1": 1, "C2": 1} for label, (_, (a, b)) in regimen_pairs.items()}
    regimens = [DynamicRegimen(label, plan, "known") for label, (plan, _) in regimen_pairs.items()]
    return ev.Law(**panels.persistent.nodes, targets=tilts.make_targets(plans)), regimens, {}


def make_incremental_regimens(deltas):
    return {label: Incremental(delta) for label, delta in deltas.items()}


DOUBLED = make_incremental_regimens(tilts.DOUBLED)
CASES = {
    "three nodes": lambda: (tilts.complete, GRID, {"censoring": None}),
    "three levels": lambda: (
        tilts.three_levels,
        make_incremental_regimens(tilts.BY_LEVEL),
        {"outcome": Repeated(["Y1", "Y2"])},
    ),
    "mixed plans": make_mixed_case,
    "survival": lambda: (
        tilts.make_tilted_law(
            "survival", panels.make_event_law(3, 1.0).nodes, family="risk", columns=tilts.make_horizon_columns(3)
        ),
        DOUBLED,
        {},
    ),
    "competing": lambda: (tilts.competing, DOUBLED, {}),
    "no positivity": lambda: (tilts.point, DOUBLED, {"censoring": None}),
    "held": lambda: (tilts.baseline_treatment, DOUBLED, tilts.BASELINE_TREATMENT_ROLES | {"time_varying": None}),
}


@cache
def load_case(name):
    law, regimens, role_overrides = CASES[name]()
    data = law.exact_data()
    return law, regimens, data, get_roles(data) | role_overrides | {"weights": "weight"}


def make_untruncated_estimator(regimens, regressions="saturated", mechanism="saturated", estimator_type=IPSI):
    learner_names = {"outcome": regressions, "pseudo": regressions, "treatment": mechanism, "censoring": "saturated"}
    learners = {f"{role}_learner": tilts.LEARNERS[name] for role, name in learner_names.items()}
    return estimator_type(regimens, **learners, n_folds=1, g_bounds=1e-9)


@pytest.mark.filterwarnings("ignore:.*no training row")  # One arm has probability zero given some histories.
@pytest.mark.parametrize("copy_count", [1, 3], ids=["in sample", "one copy of the support per fold"])
@pytest.mark.parametrize("name", CASES)
def test_estimator_is_exact_on_full_support(name, copy_count):
    law, regimens, data, roles = load_case(name)
    stacked = pd.concat([data.assign(fold=fold) for fold in range(copy_count)])
    result = make_untruncated_estimator(regimens).fit(stacked, **roles, folds="fold")
    assert set(result) == set(law.targets)
    for estimand, actual in result.items():
        assert actual.estimate == pytest.approx(law.truth(estimand).value, abs=1e-10)
        curve = np.tile(law.efficient_curve(estimand), copy_count)
        np.testing.assert_allclose(actual.influence_curve / result.units.weights, curve, rtol=0, atol=1e-10)


@pytest.mark.filterwarnings("ignore:.*no training row")
@pytest.mark.parametrize(
    ("name", "min_fraction"), [("three nodes", 0.15), ("three levels", 0.05), ("no positivity", 0.2)]
)
def test_mechanism_term_contributes_to_influence_curve(name, min_fraction):
    _, regimens, data, roles = load_case(name)
    table = make_untruncated_estimator(regimens).fit(data, **roles).diagnostics.support().table
    assert table.groupby("regimen")["mechanism_share"].sum().min() > min_fraction
    assert table["share_degenerate"].max() == pytest.approx((data["L1"] == 0).mean() * (name == "no positivity"))


@pytest.mark.parametrize("name", ["three nodes", "three levels"])
def test_consistency_depends_only_on_mechanism(name):
    law, regimens, data, roles = load_case(name)
    correct_mechanism, wrong_mechanism = (
        make_untruncated_estimator(regimens, **{nuisance: "constant"}).fit(data, **roles)
        for nuisance in ("regressions", "mechanism")
    )
    truth = np.array([law.truth(estimand).value for estimand in correct_mechanism])
    np.testing.assert_allclose(correct_mechanism.estimates, truth, rtol=0, atol=1e-10)
    assert np.abs(wrong_mechanism.estimates - truth).max() > 1e-3


@pytest.mark.parametrize("estimator_type", [IPSI, LTMLE, SDR])
def test_tilt_of_known_mechanism_equals_fixed_policy(estimator_type):
    def compute_tilted_probability(p):
        return 2 * p / (1 + p)

    plan = {
        "A1": ev.Bernoulli(lambda p1: compute_tilted_probability(p1)),
        "A2": ev.Bernoulli(lambda p2: compute_tilted_probability(p2)),
    }
    law = ev.Law(**panels.trial.nodes, targets={"fixed": ev.mean("Y", **plan, C1=1, C2=1)})
    data = law.exact_data()
    known = {"treatment_probabilities": data[["p1", "p2"]], "weights": "weight"}
    result = make_untruncated_estimator([Incremental(2)], estimator_type=estimator_type).fit(
        data, **get_roles(data), **known
    )
    actual = result["ey_regimen[odds x2]"]
    assert actual.estimate == pytest.approx(tilts.trial.truth(actual.name).value, abs=1e-10)
    np.testing.assert_allclose(actual.influence_curve / result.units.weights, law.efficient_curve("fixed"), atol=1e-10)
    assert np.abs(law.efficient_curve("fixed") - tilts.trial.efficient_curve(actual.name)).max() > 0.05


@pytest.fixture(scope="module")
def sample():
    data = tilts.complete.sample(600, rng=1)
    return data, get_roles(data) | {"censoring": None}


@pytest.mark.parametrize("settings", [{"n_folds": 1}, {"n_folds": 5, "g_bounds": (0.3, 0.9)}])
def test_delta_one_gives_sample_mean(sample, settings):
    data, roles = sample
    actual = make_estimator(tilts.GRID, mechanism="constant", **settings).fit(data, **roles)[f"ey_regimen[{NATURAL}]"]
    np.testing.assert_allclose(actual.influence_curve, data["Y"] - data["Y"].mean(), rtol=0, atol=1e-12)
    assert (actual.estimate, actual.std_error) == pytest.approx((data["Y"].mean(), data["Y"].sem()), abs=1e-12)


def make_logistic_model():
    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13)


def compute_reference_phi(data, odds, folds, lower_bound):
    """Return the uncentred influence curve at horizon 2 of `tilts.three_levels`, looping over folds and nodes."""
    encoded = pd.get_dummies(data, columns=["A1", "A2"], dtype=float).fillna(0)
    phi, arms, factors = (
        np.zeros(len(data)),
        panels.DOSES,
        np.array([odds.get(arm, 1) for arm in panels.DOSES]),
    )
    history_columns = {1: ["L1"], 2: ["L1", "A1_high", "A1_low", "Y1", "L2"]}
    for fold in np.unique(folds):
        target, terms = encoded["Y2"].to_numpy(), {}
        for t in (2, 1):
            history, arm_indicators = (
                encoded[history_columns[t]].to_numpy(),
                encoded[[f"A{t}_{arm}" for arm in arms]].to_numpy(),
            )
            design, uncensored = np.c_[history, arm_indicators[:, :2]], encoded[f"C{t}"].to_numpy()
            train = (folds != fold) & data[f"A{t}"].notna().to_numpy()
            pi = make_logistic_model().fit(history[train], arm_indicators[train].argmax(axis=1)).predict_proba(history)
            omega = make_logistic_model().fit(design[train], uncensored[train]).predict_proba(design)[:, 1]
            model = LinearRegression().fit(design[train & (uncensored == 1)], target[train & (uncensored == 1)])
            arm_predictions = np.array(
                [model.predict(np.c_[history, np.tile(row[:2], (len(data), 1))]) for row in np.eye(3)]
            ).T
            value, fitted = (arm_predictions * pi) @ factors / (pi @ factors), model.predict(design)
            terms[t] = arm_indicators @ factors / (pi @ factors), uncensored, omega, target - fitted, fitted - value
            target = value
        tilt, product, weight = 1, 1, 1
        for t in (1, 2):
            ratio, uncensored, omega, residual, arm_deviation = terms[t]
            target = target + weight * ratio * arm_deviation
            tilt, product = tilt * ratio * uncensored, product * omega
            weight = tilt / np.maximum(product, lower_bound)
            target = target + weight * residual
        phi[folds == fold] = target[folds == fold]
    return phi


def test_truncated_fit_on_unequal_folds_matches_reference():
    data = tilts.three_levels.sample(700, rng=2)
    folds = np.random.default_rng(0).choice(3, len(data), p=[0.5, 0.3, 0.2])
    result = make_estimator(tilts.BY_LEVEL, g_bounds=0.7).fit(data, **get_roles(data, repeated=True), folds=folds)
    for label in ("up", "down"):
        actual, phi = (
            result[f"ey_regimen[{label} @ t=2]"],
            compute_reference_phi(data, tilts.BY_LEVEL[label], folds, 0.7),
        )
        np.testing.assert_allclose(actual.influence_curve + actual.estimate, phi, rtol=0, atol=1e-7)
        assert abs(actual.estimate - actual.initial_estimate) > 1e-4
    assert result.diagnostics.support().table["share_truncated"].max() > 0.2
    replayed = result.diagnostics.truncation_curve([0.01]).table["estimate"]
    unbounded = make_estimator(tilts.BY_LEVEL).fit(data, **get_roles(data, repeated=True), folds=folds)
    np.testing.assert_allclose(replayed, unbounded.estimates, atol=1e-12)


def test_matches_npcausal():
    data, expected = (
        pd.read_csv(FIXTURE_DIRECTORY / "data.csv"),
        json.loads((FIXTURE_DIRECTORY / "expected.json").read_text()),
    )
    deltas = {f"delta_{delta}": delta for delta in expected["settings"]["deltas"]}
    roles = {
        "treatment": ["A1", "A2", "A3"],
        "baseline": ["W1", "W2"],
        "time_varying": [[], ["L2"], ["L3"]],
    }
    result = make_estimator(deltas).fit(data, outcome="Y", **roles, folds="fold")
    for label, value in expected["values"].items():
        actual = result[f"ey_regimen[{label}]"]
        assert (actual.estimate, actual.std_error) == pytest.approx((value["estimate"], value["std_error"]), abs=1e-9)


def test_regimens_share_regressions_without_changing_estimates(sample, monkeypatch):
    data, roles = sample
    calls = []

    class CountingLearner(Constant):
        def cross_predict(self, regression):
            calls.append(regression.context)
            return GLM("gaussian").cross_predict(regression)

    separate_estimates = [
        make_estimator({label: delta}).fit(data, **roles).estimates[0] for label, delta in tilts.GRID.items()
    ]
    for limit in (1, 2**19):
        monkeypatch.setattr(incremental, "MAX_GROUP_ENTRIES", limit)
        joint_result = make_estimator(tilts.GRID, outcome_learner=CountingLearner()).fit(data, **roles)
        np.testing.assert_allclose(joint_result.estimates[:4], separate_estimates, rtol=0, atol=1e-10)
    assert len(calls) == 2 * 2  # 2 fits times 2 folds, whatever the number of regimens.


def test_classifier_accepts_targets_from_unbounded_regression():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"L1": rng.normal(size=300), "L2": rng.normal(size=300)})
    data = data.assign(A1=rng.integers(2, size=300), A2=rng.integers(2, size=300))
    data["Y"] = 1 * (rng.random(300) < expit(5 * data["L2"]))
    roles = get_roles(data) | {"censoring": None}
    first, second = (
        make_estimator(tilts.DOUBLED, pseudo_learner=learner).fit(data, **roles)
        for learner in (make_logistic_model(), GLM())
    )
    np.testing.assert_allclose(first.estimates, second.estimates, atol=1e-7)


def test_no_effect_test_inverts_band():
    data = tilts.complete.at(effect=0.15).sample(1000, rng=3)
    roles = get_roles(data) | {"censoring": None}
    test = make_estimator(tilts.GRID).fit(data, **roles).no_effect_test()
    assert 0.01 < test.pvalue < 0.9
    for shift, contains_constant in ((-0.003, True), (0.003, False)):
        curve = make_estimator(tilts.GRID, alpha_sig=test.pvalue + shift).fit(data, **roles).effect_curve()
        assert (curve["band_lower"].max() <= curve["band_upper"].min()) == contains_constant


def test_no_effect_test_of_one_contrast_equals_wald_test():
    data = tilts.three_levels.sample(200, rng=5)
    result = make_estimator(tilts.BY_LEVEL, "linear", "constant", "constant", n_multiplier=20_000).fit(
        data, **get_roles(data, repeated=True)
    )
    test = result.no_effect_test("contrasts", regimens=["down", NATURAL], horizon=2)
    wald = result[f"ate_regimen[down vs {NATURAL} @ t=2]"]
    assert test.statistic == pytest.approx(abs(wald.estimate) / wald.std_error)
    assert test.pvalue == pytest.approx(2 * stats.norm.sf(test.statistic), abs=0.01)
    assert result.no_effect_test("contrasts").statistic > test.statistic


def test_no_effect_test_rejects_invalid_selection():
    data = tilts.three_levels.sample(200, rng=5)
    result = make_estimator(tilts.BY_LEVEL, "linear", "constant", "constant").fit(
        data, **get_roles(data, repeated=True)
    )
    with pytest.raises(DataError, match="closest name is 'down'"):
        result.no_effect_test(regimens=["up", "dwon"])
    with pytest.raises(DataError, match="no mean at"):
        result.no_effect_test(cause="death")
    with pytest.raises(CapabilityError, match="two or more"):
        result.no_effect_test(regimens=["up"])


def test_loaded_result_plots_effect_curve(build_estimator, competing, tmp_path):
    matplotlib.use("agg")
    frame, roles = competing
    build_estimator(IPSI, [*GRID, DynamicRegimen("never", 0)]).fit(frame, **roles).save(tmp_path / "result")
    result = cleverly.load(tmp_path / "result")
    curve, ax = result.effect_curve(), result.plot_effect()
    assert [text.get_text() for text in ax.get_legend().get_texts()][-1] == "cause death, time 2"
    assert ax.lines[3].get_xdata().tolist() == [0.5, 1, 2, 4]
    assert ax.lines[3].get_ydata()[-1] == result["cif_regimen[odds x4, death @ t=2]"].estimate
    assert len(ax.collections) == 8 and (curve["band_upper"] > curve["ci_upper"]).all()
    custom_curve = result.effect_curve(contrasts=True, deltas={"never": 0.01, "odds x2": 2})
    assert custom_curve["delta"].tolist() == [0.01] * 4 + [2] * 4


def test_effect_plot_of_static_regimens_requires_deltas(build_estimator, competing):
    frame, roles = competing
    with pytest.raises(CapabilityError, match="deltas="):
        build_estimator(IPSI).fit(frame, **roles).plot_effect()


def test_default_names_describe_odds_multipliers():
    deltas = (1, 0.5, {"high": 2, "low": 0.5}, {"high": 1})
    assert [Incremental(delta).name for delta in deltas] == [
        NATURAL,
        "odds x0.5",
        "odds high x2, low x0.5",
        NATURAL,
    ]


@pytest.mark.parametrize("delta", [0, -1, np.inf, np.nan, True, "2", {}, {"high": 0}, [1, 2]])
def test_invalid_delta_is_rejected(delta):
    with pytest.raises(DataError, match="positive, finite"):
        Incremental(delta)


def test_unsupported_regimens_are_rejected_before_fitting(build_estimator, end_of_study):
    frame, roles = end_of_study
    for estimator_type in (LTMLE, SDR):
        with pytest.raises(CapabilityError, match=r"'odds x2' at node 1 .* Use IPSI"):
            build_estimator(estimator_type, [Incremental(2)], None).fit(frame, **roles)
    with pytest.raises(CapabilityError, match=r"RiskRatioTilt at node 2.* LTMLE or SDR"):
        build_estimator(IPSI, {"mix": (Incremental(2), RiskRatioTilt(0.5))}, None).fit(frame, **roles)
    data = tilts.three_levels.sample(300, rng=0)
    for delta, message in (
        (2, r"3 levels of 'A1'.*treated="),
        ({"hihg": 2}, r"'hihg', but 'A1' has the levels"),
    ):
        with pytest.raises(DataError, match=message):
            build_estimator(IPSI, [Incremental(delta)], None).fit(data, **get_roles(data, repeated=True))
    continuous_frame = frame.assign(A1=frame["W1"] + frame["A1"])
    with pytest.raises(CapabilityError, match="node 1"):
        build_estimator(IPSI, [Incremental(2)], None).fit(continuous_frame, **roles, continuous_treatment=["A1"])


def test_vector_treatment_is_tilted_by_tuple_level(build_estimator, end_of_study):
    frame, roles = end_of_study
    frame = frame.assign(B1=1 * (frame.index % 3 == 0), joint=2 * frame["A1"] + (frame.index % 3 == 0))
    vector, single = (
        build_estimator(IPSI, {"tilt": (Incremental({level: 3}), Incremental(2))}, Constant).fit(
            frame, **roles | {"treatment": [first, "A2"]}
        )
        for level, first in (((1, 0), ["A1", "B1"]), (2, "joint"))
    )
    np.testing.assert_allclose(vector.influence, single.influence, atol=1e-12)


def test_bootstrapped_result_has_effect_curve(sample):
    data, roles = sample
    result = make_estimator(tilts.DOUBLED, n_bootstrap=4).fit(data, **roles)
    assert result.bootstrap is not None and len(result.effect_curve()) == 2


def test_default_learners_agree_with_glms(sample):
    data, roles = sample
    result = make_estimator(tilts.DOUBLED).fit(data, **roles)
    default = IPSI(GRID[:3], n_folds=2).fit(data, **roles)["ey_regimen[odds x2]"]
    assert abs(default.estimate - result[default.name].estimate) < default.std_error


def test_invalid_treated_arm_is_rejected(build_estimator, end_of_study):
    frame, roles = end_of_study
    text = frame.assign(**{name: frame[name].map({1: "treated", 0: "untreated"}) for name in ("A1", "A2")})
    with pytest.raises(DataError, match=r"Name the arm .* Incremental\(2, treated='treated'\)"):
        build_estimator(IPSI, [Incremental(1), Incremental(2)], None).fit(text, **roles)
    with pytest.raises(DataError, match="has a multiplier for 'on'"):
        build_estimator(IPSI, [Incremental(2, treated="on")], None).fit(text, **roles)
    with pytest.raises(DataError, match="takes no treated="):
        Incremental({"treated": 2}, treated="treated")


def test_tilt_is_invariant_to_treatment_coding(build_estimator, end_of_study):
    frame, roles = end_of_study
    text = frame.assign(**{name: frame[name].map({1: "treated", 0: "untreated"}) for name in ("A1", "A2")})
    expected = build_estimator(IPSI, GRID).fit(frame, **roles).estimates
    reversed_levels = frame.astype(dict.fromkeys(("A1", "A2"), pd.CategoricalDtype([1.0, 0.0])))
    for data, plans, arm in [
        (text, [Incremental(tilt.delta, treated="treated") for tilt in GRID], "'treated'"),
        (text, [Incremental({"treated": tilt.delta}) for tilt in GRID], "'treated'"),
        (reversed_levels, GRID, "1"),
    ]:
        result = build_estimator(IPSI, plans).fit(data, **roles)
        np.testing.assert_allclose(result.estimates, expected, atol=1e-9)
        assert sorted(result.deltas.values()) == [0.5, 1, 2, 4]
        assert f"odds of arm {arm}" in result.summary()


def test_effect_curve_rejects_tilts_of_different_arms(build_estimator, end_of_study):
    frame, roles = end_of_study
    with pytest.raises(CapabilityError, match="different arms"):
        build_estimator(IPSI, [Incremental(2), Incremental({0: 2})]).fit(frame, **roles).effect_curve()


@pytest.mark.filterwarnings("ignore:.*separate")
def test_singleton_arm_at_last_node_has_small_effect(sample):
    data, roles = sample
    result = make_estimator(tilts.DOUBLED, n_folds=5).fit(data.assign(A3=1 * (data.index == 0)), **roles)
    single_arm_result = make_estimator(tilts.DOUBLED, n_folds=5).fit(data.assign(A3=0), **roles)
    assert result.estimates[0] == pytest.approx(data["Y"].mean(), abs=1e-12)
    np.testing.assert_allclose(result.estimates, single_arm_result.estimates, atol=0.01)
