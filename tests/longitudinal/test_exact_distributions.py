"""Fits on the full support of a distribution, weighted by probability.

Each estimate must equal the g-formula, and each influence curve its Gateaux derivative.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from cleverly import LTMLE, SDR, DynamicRegimen, Repeated
from cleverly.evidence import Bernoulli, Beta, Categorical, Law, mean
from cleverly.interventions import Stochastic, each_node
from cleverly.learners import CellMeans, Constant
from registry import panels
from registry.sequential import STATIC, THREE_ARMS, WITH_RULE, get_roles, make_estimator

pytestmark = pytest.mark.filterwarnings("error", "ignore::cleverly.SparseInfluenceWarning")
REGIMEN_LABELS = ("always", "never", "rule")


def compute_policy_density(history, t):
    return pd.DataFrame({1: 0.2 + 0.5 * history[f"L{t}"], 0: 0.8 - 0.5 * history[f"L{t}"]})


RANDOM_POLICY = Stochastic(each_node(compute_policy_density), "coin", "known")
MIXED_REGIMENS = {"never": 0, "coin": RANDOM_POLICY, "coin first": (RANDOM_POLICY, 1), "coin last": (1, RANDOM_POLICY)}


def make_policy_law(law, family, outcome_columns):
    first, last = Bernoulli(lambda L1: 0.2 + 0.5 * L1), Bernoulli(lambda L2: 0.2 + 0.5 * L2)
    arms = {"never": (0, 0), "coin": (first, last), "coin first": (first, 1), "coin last": (1, last)}
    plans = {name: {"A1": a, "A2": b, "C1": 1, "C2": 1} for name, (a, b) in arms.items()}
    return Law(**law.nodes, targets=panels.make_targets(family, outcome_columns, plans))


def make_held_treatment_case():
    """Return a law with one three-arm treatment, a post-treatment covariate and no censoring at node 1."""
    arms = {"never": 0, "top": 2, "rule": lambda W: 2 - W, "draw": Categorical([0.2, 0.3, 0.5])}
    law = Law(
        W=Bernoulli(0.4),
        A=Categorical(lambda W: [0.5 - 0.3 * W, 0.3, 0.2 + 0.3 * W]),
        Y1=Bernoulli(lambda W, A: expit(W - 0.4 * A - 1)),
        L2=Bernoulli(lambda W, A: expit(W - 0.5 * A), when=lambda Y1: Y1 == 0),
        C2=Bernoulli(lambda L2, A: expit(1 - L2 + 0.3 * A), when=lambda Y1: Y1 == 0),
        Y2=Bernoulli(lambda L2, A: expit(L2 - 0.3 * A - 1), when="C2", otherwise=lambda Y1: np.where(Y1, 1, np.nan)),
        targets=panels.make_targets(
            "risk", {" @ t=1": "Y1", " @ t=2": "Y2"}, {label: {"A": a, "C2": 1} for label, a in arms.items()}
        ),
    )
    regimens = {
        "never": 0,
        "top": (2, 2),
        "rule": DynamicRegimen("rule", lambda history: 2 - history["W"], "known"),
        "draw": Stochastic(lambda history: np.tile([0.2, 0.3, 0.5], (len(history), 1)), "draw", "known"),
    }
    roles = {"treatment": "A", "baseline": "W", "time_varying": [[], ["L2"]], "censoring": [None, "C2"]}
    return law, regimens, roles | {"outcome": ["Y1", "Y2"]}


def make_continuous_outcome_law():
    outcome = Beta(lambda L1, L2, A2: expit(L1 + L2 - A2 - 0.5), 6, bounds=(-3, 12), when="C2")
    return Law(
        **panels.make_history_nodes(2, 1.0),
        Y=outcome,
        targets=panels.make_targets("ey", {"": "Y"}, panels.make_plans(2, REGIMEN_LABELS)),
    )


CAUSES = {f", {cause} @ t={t}": f"{letter}{t}" for cause, letter in (("relapse", "Y"), ("death", "D")) for t in (1, 2)}
CASES = {
    "end of study": lambda: (panels.make_end_of_study_law(3, 1.0, REGIMEN_LABELS), WITH_RULE, {}),
    "continuous outcome": lambda: (make_continuous_outcome_law(), WITH_RULE, {}),
    "survival": lambda: (panels.make_event_law(3, 1.0, regimens=REGIMEN_LABELS), WITH_RULE, {}),
    "competing": lambda: (panels.make_event_law(3, 1.0, competing=True, regimens=REGIMEN_LABELS), WITH_RULE, {}),
    "repeated": lambda: (panels.make_repeated_outcome_law(3, 1.0), STATIC, {"outcome": Repeated(["Y1", "Y2", "Y3"])}),
    "categorical": lambda: (panels.categorical, THREE_ARMS, {}),
    "policies": lambda: (make_policy_law(panels.persistent, "ey", {"": "Y"}), MIXED_REGIMENS, {}),
    "competing policies": lambda: (
        make_policy_law(panels.make_event_law(2, 1.0, competing=True), "cif", CAUSES),
        MIXED_REGIMENS,
        {},
    ),
    "held": make_held_treatment_case,
}


@cache
def load_case(name):
    law, regimens, role_overrides = CASES[name]()
    data = law.exact_data()
    return (
        law,
        regimens,
        data,
        get_roles(data) | role_overrides,
        {estimand: law.efficient_curve(estimand) for estimand in law.targets},
    )


def make_untruncated_estimator(regimens, estimator_type, regressions="saturated", mechanism="saturated", **settings):
    return make_estimator(regimens, regressions, mechanism, estimator_type, g_bounds=1e-9, **settings)


def get_estimate(result, name):
    return result.rmst("always", 4, reference="never") if name.startswith("rmst") else result[name]


@pytest.mark.parametrize("copy_count", [1, 3], ids=["in sample", "one copy of the support per fold"])
@pytest.mark.parametrize("estimator_type", [LTMLE, SDR])
@pytest.mark.parametrize("name", CASES)
def test_estimator_is_exact_on_full_support(name, estimator_type, copy_count):
    law, regimens, data, roles, curves = load_case(name)
    stacked = pd.concat([data.assign(fold=fold) for fold in range(copy_count)])
    result = make_untruncated_estimator(regimens, estimator_type).fit(stacked, **roles, weights="weight", folds="fold")
    assert set(result) <= set(law.targets)
    weights = (stacked["weight"] / stacked["weight"].mean()).to_numpy()
    for estimand, curve in curves.items():
        actual = get_estimate(result, estimand)
        assert actual.name == estimand
        assert actual.estimate == pytest.approx(law.truth(estimand).value, abs=1e-10)
        np.testing.assert_allclose(actual.influence_curve / weights, np.tile(curve, copy_count), rtol=0, atol=1e-10)


@pytest.mark.parametrize("misspecified", ["regressions", "mechanism"])
@pytest.mark.parametrize("estimator_type", [LTMLE, SDR])
@pytest.mark.parametrize("name", ["end of study", "competing", "repeated", "categorical", "held"])
def test_estimator_is_doubly_robust(name, estimator_type, misspecified):
    law, regimens, data, roles, _ = load_case(name)
    result = make_untruncated_estimator(regimens, estimator_type, **{misspecified: "constant"}).fit(
        data, **roles, weights="weight"
    )
    misspecified_result = make_untruncated_estimator(regimens, estimator_type, "constant", "constant").fit(
        data, **roles, weights="weight"
    )
    truth = np.array([law.truth(estimand).value for estimand in result])
    np.testing.assert_allclose(result.estimates, truth, rtol=0, atol=1e-10)
    assert np.abs(misspecified_result.estimates - truth).max() > 1e-2


def test_only_sdr_is_sequentially_doubly_robust():
    """The mechanism is misspecified at node 1, and the outcome regression at node 2."""
    law, name = panels.persistent, "ey_regimen[always]"
    data, learners = law.exact_data(), ([CellMeans(), Constant()], [Constant(), CellMeans()])
    sdr, ltmle = (
        make_untruncated_estimator(STATIC, estimator_type, *learners).fit(data, **get_roles(data), weights="weight")
        for estimator_type in (SDR, LTMLE)
    )
    assert sdr[name].estimate == pytest.approx(law.truth(name).value, abs=1e-10)
    assert abs(ltmle[name].estimate - law.truth(name).value) > 1e-2


@pytest.mark.parametrize("estimator_type", [LTMLE, SDR])
@pytest.mark.parametrize("source", ["known", "oracle"])
def test_true_mechanism_corrects_constant_regression(estimator_type, source):
    law = panels.trial
    data, known, learners = law.exact_data(), {}, {}
    if source == "known":
        known = {
            "treatment_probabilities": data[["p1", "p2"]],
            "censoring_probabilities": {"C1": "r1", "C2": "r2"},
        }
    else:
        learners = {"treatment_learner": [law.oracle("A1"), law.oracle("A2")]}
        learners["censoring_learner"] = [law.oracle("C1"), law.oracle("C2")]
    result = make_untruncated_estimator(WITH_RULE, estimator_type, "constant", "constant", **learners).fit(
        data, **get_roles(data), **known, weights="weight"
    )
    for name, actual in result.items():
        assert actual.estimate == pytest.approx(law.truth(name).value, abs=1e-10)


def test_derived_estimands_are_exact_on_full_support():
    base, regimens, data, roles, _ = load_case("competing")
    always, never = (panels.make_plan(label, 3) for label in ("always", "never"))
    risk = [mean(f"Y{t}", **always) + mean(f"D{t}", **always) for t in (1, 2)]
    always_risk, never_risk = mean("Y3", **always), mean("Y3", **never)
    law = Law(
        **base.nodes,
        targets={
            "rr": always_risk / never_risk,
            "or": (always_risk / (1 - always_risk)) / (never_risk / (1 - never_risk)),
            "rmst": 3 - risk[0] - risk[1],
            "rmtl": mean("D1", **always) + mean("D2", **always),
            "total": risk[1],
        },
    )
    result = make_untruncated_estimator(regimens, LTMLE).fit(data, **roles, weights="weight")
    names = [f"cif_regimen[{label}, relapse @ t=3]" for label in ("always", "never")]
    derived = {
        "rr": result.ratio(*names),
        "or": result.ratio(*names, kind="or"),
        "rmst": result.rmst("always", 3),
        "rmtl": result.rmtl("always", 3, "death"),
    }
    assert derived["rr"].name == "rr_regimen[always vs never, relapse @ t=3]"
    for name, actual in derived.items():
        assert actual.estimate == pytest.approx(law.truth(name).value, abs=1e-10)
        np.testing.assert_allclose(actual.influence_curve / result.units.weights, law.efficient_curve(name), atol=1e-10)
    total = result.incidence_total().set_index("estimand").loc["risk_regimen[always @ t=2]"]
    assert total["estimate"] == pytest.approx(law.truth("total").value, abs=1e-10)
    assert total["std_error"] == pytest.approx(stats.sem(law.efficient_curve("total") * result.units.weights))


def test_law_integrates_rule_on_continuous_covariate():
    """The truth and the efficiency bound match Gauss-Legendre quadrature, split at the rule's discontinuity."""
    quadrature_nodes, quadrature_weights = np.polynomial.legendre.leggauss(80)
    x = np.concatenate([quadrature_nodes - 1, quadrature_nodes + 1]) * 5
    dx, l1, l2 = np.tile(quadrature_weights, 2) * 5, x[:, None], x[None, :]
    first, second = stats.norm.pdf(x) * dx, stats.norm.pdf(l2, 0.5 * l1 - 0.4 * (l1 > 0)) * dx
    q2 = expit(0.3 * l1 + 0.6 * l2 - 0.5 * (l2 > 0))
    q1 = (second * q2).sum(axis=1)
    g1 = expit(0.5 * np.abs(x)) * expit(3 - 0.3 * x)
    g2 = expit(np.sign(l2) * (0.5 * l2 + (l1 > 0) - 0.5)) * expit(3 - 0.3 * l2)
    conditional_variance = (second * ((q2 - q1[:, None]) ** 2 + q2 * (1 - q2) / g2)).sum(axis=1)
    variance = first @ ((q1 - first @ q1) ** 2 + conditional_variance / g1)
    assert panels.continuous.truth("ey_regimen[rule]").value == pytest.approx(first @ q1, abs=1e-10)
    assert panels.continuous.efficient_sd("ey_regimen[rule]") == pytest.approx(variance**0.5, rel=1e-5)
