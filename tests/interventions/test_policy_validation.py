"""Invalid or unsupported policies are rejected before any learner is fitted, and the message gives a remedy."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import cleverly
from cleverly import LTMLE, SDR, TMLE, CapabilityError, DataError, DataWarning, DynamicRegimen, Predictions
from cleverly.interventions import (
    Incremental,
    JointPolicy,
    ModifiedPolicy,
    Piece,
    Piecewise,
    Randomizer,
    RiskRatioTilt,
    Scale,
    Shift,
    Stochastic,
    Support,
)
from cleverly.learners import GLM

W, DOSE, Y = np.random.default_rng(0).uniform(size=(3, 300))
FRAME = pd.DataFrame({"W": W, "dose": 4 * DOSE, "Y": Y, "flag": np.arange(300) % 2, "count": np.arange(300) % 3})
FRAME["arm"] = pd.Categorical.from_codes(FRAME["count"], ["low", "mid", "high"])
FRAME["coded"] = FRAME["flag"] + 1


class FailingLearner:
    def cross_predict(self, task):
        raise AssertionError(f"{task.context} ran")


def fit_policy(estimator_class, policy, treatment="dose", doses=None, learner=None, roles=(), **settings):
    learner = learner or FailingLearner()
    settings = {"outcome_learner": learner, "treatment_learner": learner} | settings
    names = treatment if isinstance(treatment, list) else [treatment]
    roles = {
        "outcome": "Y",
        "continuous_treatment": doses or [name for name in names if name == "dose"],
        **dict(roles),
    }
    if estimator_class is TMLE:
        return TMLE(policies={"custom": policy}, **settings).fit(FRAME, treatment=treatment, covariates="W", **roles)
    return estimator_class({"custom": policy}, **settings).fit(FRAME, treatment=[treatment], baseline="W", **roles)


def make_known_policy(**arguments):
    return ModifiedPolicy("custom", **arguments, policy_kind="known")


def double_dose(a, history):
    return 2 * a


def halve_dose(a, history):
    return a / 2


def compute_density(history):
    return np.tile([0.6, 0.3, 0.1], (len(history), 1))


MIXED = {"treatment": ["flag", "dose"]}
UNSUPPORTED = {
    "a label at a dose": (2.0, {}, "continuous dose.*Shift"),
    "a rule at a dose": (DynamicRegimen("custom", lambda h: h["W"], "known"), {}, "continuous dose.*Shift"),
    "a density at a mixed node": (
        Stochastic(compute_density, "custom", "known"),
        MIXED,
        "continuous dose.*JointPolicy",
    ),
    "an odds tilt at a dose": (Incremental(2), {}, "continuous dose"),
    "an odds tilt": (Incremental(2), {"treatment": "flag"}, "IPSI"),
    "an undeclared map": (ModifiedPolicy("custom", apply=double_dose), {}, "policy_kind='known'"),
    "an estimated map": (ModifiedPolicy("custom", apply=double_dose, policy_kind="estimated"), {}, "separate data"),
    "an undeclared cap": (Shift(1, lambda h: h["W"]), {}, "policy_kind='known'"),
    "an undeclared component": (JointPolicy("custom", {"dose": double_dose}), MIXED, "policy_kind='known'"),
    "a clipped dose": (make_known_policy(apply=lambda a, h: np.minimum(a + 1, 3.5)), {}, r"Shift\(delta, cap\)"),
    "a constant dose": (JointPolicy("custom", {"dose": 2}), MIXED, "ignores the natural dose"),
    "no inverse": (make_known_policy(apply=halve_dose), {}, "ratio='classifier'"),
    "a scalar policy at a vector node": (Shift(1), MIXED, "JointPolicy"),
    "a density as a component": (JointPolicy("custom", {"flag": Stochastic(compute_density)}), MIXED, "Randomizer"),
    "outside the support": (Shift(1), {"doses": {"dose": Support(0, 4)}}, "cap or a floor"),
    "outside the support of the assigned flag": (
        JointPolicy("custom", {"flag": 0, "dose": Shift(1, cap=5)}),
        MIXED | {"doses": {"dose": Support(0, lambda h: 4 + h["flag"])}},
        "outside the declared Support",
    ),
    "a known density": (Shift(0), {"roles": {"treatment_probabilities": {"dose": 0.5}}}, "continuous dose"),
    "too many branches": (
        make_known_policy(apply=lambda a, h, e: a, randomizer=Randomizer(range(200), [0.005] * 200)),
        {},
        "200 random branches",
    ),
    "branches with no weights": (
        make_known_policy(apply=lambda a, h, e: a * e, randomizer=Randomizer([0.9, 1], [0.5, 0.5])),
        {"treatment_learner": KNeighborsClassifier(), "ratio": "classifier"},
        "sample_weight",
    ),
}
INVALID = {
    "an unobserved level": (Shift(1), {"treatment": "count"}, "100 rows.*cap"),
    "an unobserved discrete dose": (
        Shift(0.5),
        {"treatment": "count", "doses": "count"},
        "unobserved value of 'count'",
    ),
    "arithmetic on text": (Shift(1), {"treatment": "arm"}, "apply="),
    "an undeclared dose": (
        Shift(1),
        {"treatment": ["dose", "flag"], "doses": "flag"},
        "continuous_treatment=",
    ),
    "a misspelled dose": (Shift(1), {"doses": "dos"}, "closest name is 'dose'"),
    "a misspelled component": (JointPolicy("custom", {"flg": 1}), MIXED, "closest name is 'flag'"),
    "a flag that reads the dose": (
        JointPolicy("custom", {"flag": lambda a, h: h["dose"] > 1}, policy_kind="known"),
        MIXED,
        "reads 'dose'",
    ),
    "overlap": (Piecewise([(0, 2, Shift(0.1)), (1, 3, Shift(0.2))]), {}, "overlap"),
    "an undeclared range": (Piecewise([(0, lambda h: h["W"], Shift(0.1))]), {}, "ModifiedPolicy"),
    "a cap meant as a floor": (Shift(-0.5, cap=1), {}, "use floor= for a lower bound"),
    "a wrong inverse": (
        make_known_policy(pieces=[Piece(0, 2, double_dose, double_dose)]),
        {},
        r"inverse\(map\(a\)\) != a",
    ),
    "the derivative of the map": (
        make_known_policy(pieces=[Piece(0, 2, double_dose, halve_dose, lambda a, h: 2)]),
        {},
        "derivative of its inverse",
    ),
    "a missing dose": (make_known_policy(apply=lambda a, h: np.log(a - 1)), {}, "finite number"),
    "a wrong shape": (make_known_policy(apply=lambda a, h: a[:5]), {}, "one value for each row"),
    "neither pieces nor apply": (make_known_policy(), {}, "either pieces="),
    "a draw with no pieces": (
        make_known_policy(pieces={1: []}, randomizer=Randomizer([1, 2], [0.5, 0.5])),
        {},
        "draw 2",
    ),
    "a tilt of three arms": (RiskRatioTilt(0.5), {"treatment": "arm"}, "two arms"),
    "a tilt of an unknown arm": (RiskRatioTilt(0.5, treated="on"), {"treatment": "flag"}, "treated="),
    "a tilt of arms 1 and 2": (RiskRatioTilt(0.5), {"treatment": "coded"}, r"\[1, 2\]. Pass one of them as treated="),
    "data outside the support": (Shift(0), {"doses": {"dose": Support(1, 4)}}, "Correct the support"),
    "an unknown ratio method": (Shift(0), {"ratio": "kernel"}, "'classifier', 'density'"),
    "one bin": (Shift(0), {"density_bins": 1}, "at least 2"),
    "bins with the classifier": (Shift(0), {"ratio": "classifier", "density_bins": 9}, "only under"),
    "ambiguous columns": (Stochastic(compute_density, "custom", "known"), {"treatment": "arm"}, "data frame"),
}


@pytest.mark.parametrize("estimator_class", [TMLE, LTMLE, SDR])
@pytest.mark.parametrize("case", UNSUPPORTED | INVALID)
def test_invalid_policy_is_rejected_before_fitting(estimator_class, case):
    policy, options, message = (UNSUPPORTED | INVALID)[case]
    with pytest.raises(CapabilityError if case in UNSUPPORTED else DataError, match=message):
        fit_policy(estimator_class, policy, **options)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: Scale(0),
        lambda: Shift(np.nan),
        lambda: RiskRatioTilt(-1),
        lambda: Randomizer([0, 1], [0.5, 0.6]),
    ],
)
def test_invalid_parameter_is_rejected_at_construction(declare):
    with pytest.raises(DataError):
        declare()


@pytest.mark.parametrize(
    "options",
    [
        {"roles": {"strata": "flag"}},
        {"roles": {"treatment_covariates": ["W"]}},
        {"roles": {"predictions": Predictions()}},
        {"outcome_by_arm": True},
        {"estimands": ["att"]},
    ],
    ids=str,
)
def test_point_option_unsupported_by_policies_is_rejected(options):
    with pytest.raises(CapabilityError, match=r"takes no|no estimand"):
        fit_policy(TMLE, Shift(0), **options)


def test_dose_requires_policies():
    with pytest.raises(CapabilityError, match="policies="):
        TMLE().fit(FRAME, outcome="Y", treatment="dose", covariates="W", continuous_treatment=True)


def test_level_of_known_probability_zero_is_rejected():
    roles = {"treatment_probabilities": {"flag": np.where(FRAME["count"] + FRAME["flag"] == 0, 0, 0.5)}}
    with pytest.raises(CapabilityError, match="known probability is zero"):
        fit_policy(LTMLE, RiskRatioTilt(2), "flag", roles=roles)


@pytest.mark.parametrize("estimator_class", [TMLE, LTMLE])
def test_extrapolation_warns(estimator_class):
    with pytest.warns(DataWarning, match="beyond the observed range"):
        fit_policy(estimator_class, Shift(1), learner=GLM())


@pytest.mark.parametrize("estimator_class", [TMLE, LTMLE])
def test_shift_beyond_all_observed_doses_is_rejected(estimator_class):
    with pytest.warns(DataWarning), pytest.raises(DataError, match="smaller change of dose"):
        fit_policy(estimator_class, Shift(5), doses={"dose": Support(0)})


def test_labeled_density_is_independent_of_category_order():
    policy = Stochastic(lambda h: pd.DataFrame(compute_density(h), columns=["high", "low", "mid"]), "custom", "known")
    learners = {"outcome_learner": GLM(), "treatment_learner": GLM()}
    by_position = LTMLE([Stochastic(compute_density, "custom", "known")], **learners).fit(
        FRAME.astype({"arm": str}), outcome="Y", treatment="arm", baseline="W"
    )
    assert fit_policy(LTMLE, policy, "arm", learner=GLM()).estimates == pytest.approx(by_position.estimates)


@pytest.fixture(scope="module", params=list(product([TMLE, LTMLE], ["classifier", "density"])), ids=str)
def mixed_result(request):
    estimator_class, ratio = request.param
    policy = JointPolicy("custom", {"flag": RiskRatioTilt(0.5), "dose": Shift(0.5, cap=3.9)})
    return fit_policy(estimator_class, policy, **MIXED, learner=GLM(), ratio=ratio, n_folds=2, n_bootstrap=5)


def test_mixed_node_is_bootstrapped(mixed_result):
    assert not mixed_result.bootstrap.failures


def test_mixed_node_reports_share_moved(mixed_result):
    expected = 1 - (1 - 0.5 * FRAME["flag"]) * (FRAME["dose"] > 3.4)
    assert mixed_result.diagnostics.policies().to_frame()["share_moved"][0] == pytest.approx(expected.mean())


def test_mixed_node_result_round_trips(mixed_result, tmp_path):
    mixed_result.save(tmp_path / "result")
    assert cleverly.load(tmp_path / "result").summary() == mixed_result.summary()


def test_shifting_a_point_mass_is_rejected():
    frame = FRAME.assign(dose=FRAME["dose"] * FRAME["flag"])
    roles = {"outcome": "Y", "treatment": "dose", "covariates": "W"}
    with pytest.raises(CapabilityError, match=r"150 rows with 'dose' = 0.*Piecewise"):
        TMLE(policies=Shift(0.1), outcome_learner=FailingLearner()).fit(frame, **roles, continuous_treatment=True)


def fit_point_policy(dose, policy):
    estimator = TMLE(policies=policy, outcome_learner=GLM(), treatment_learner=GLM(), n_folds=1)
    return estimator.fit(
        FRAME.assign(dose=dose), outcome="Y", treatment="dose", covariates="W", continuous_treatment=True
    )


@pytest.mark.filterwarnings("error")
def test_gap_in_tail_of_count_is_accepted():
    assert np.isfinite(fit_point_policy(FRAME["count"].mask(FRAME.index == 0, 9), Shift(-1, floor=0)).estimates).all()


@pytest.mark.parametrize(
    ("dose", "policy", "message"),
    [
        (FRAME["dose"], Shift(1, cap=0.5), "moves no unit"),
        (FRAME.index % 40, Shift(0.5), "multiple of the grid step"),
    ],
)
def test_ineffective_or_off_grid_shift_warns(dose, policy, message):
    with pytest.warns(DataWarning, match=message):
        fit_point_policy(dose, policy)
