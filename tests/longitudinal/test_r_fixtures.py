"""Stored results of R ltmle 1.3-0.

Where R fits a nuisance model on a different subset of rows, its predictions are supplied to LTMLE.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit

from cleverly import LTMLE, CapabilityError, DynamicRegimen
from cleverly.learners import GLM

FIXTURES = Path(__file__).parents[2] / "canonical" / "fixtures"
CASES = sorted(path.name for path in FIXTURES.glob("ltmle_*") if path.name != "ltmle_msm")


def fit_predict_logistic(data, names, target, rows, weights, query=None):
    def build_design(frame):
        return frame[names].assign(one=1.0).fillna(0).to_numpy(float)

    X, y, w, beta = (
        build_design(data)[rows],
        np.asarray(target, float)[rows],
        weights[rows],
        np.zeros(len(names) + 1),
    )
    for _ in range(20):
        mean = expit(X @ beta)
        beta += np.linalg.solve(X.T * (w * mean * (1 - mean)) @ X, X.T @ (w * (y - mean)))
    return expit(build_design(data if query is None else query) @ beta)


def assign_arms(data, plan):
    return [
        data.eval(assignment).to_numpy(float) if isinstance(assignment, str) else np.full(len(data), assignment)
        for assignment in plan
    ]


def fit_r_mechanism(data, settings, plan, weights):
    """Return the probabilities that R uses: known, or fitted on the followers or on all units at risk."""
    probabilities, rows = {}, np.ones(len(data), bool)
    for node, arm in zip(settings["nodes"], assign_arms(data, plan), strict=True):
        A, C = node["treatment"], node["uncensored"]
        if settings["mechanism"] == "known":
            probabilities |= {A: data[node["p_treatment"]], C: data[node["p_uncensored"]]}
            continue
        rows = rows & data[A].notna().to_numpy()
        probabilities[A] = fit_predict_logistic(data, node["treatment_regressors"], data[A], rows, weights)
        rows = rows & ((data[A] == arm).to_numpy() | (settings["mechanism"] == "pooled"))
        probabilities[C] = fit_predict_logistic(data, node["censoring_regressors"], data[C], rows, weights)
    return probabilities


class LookupLearner:
    """Returns fixed predictions, joined to the query rows on their covariates."""

    wants_frame = True

    def __init__(self, data, predictions):
        self.table = data.assign(prediction=predictions)

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X.merge(self.table, how="left", on=list(X.columns))["prediction"]


def fit_pooled_regressions(data, settings, plan):
    """Return R's initial fit at each node under stratify=FALSE, where the regressions pool all arms."""
    nodes, ones = settings["nodes"], np.ones(len(data))
    arms = dict(zip([node["treatment"] for node in nodes], assign_arms(data, plan), strict=True))
    p = fit_r_mechanism(data, settings, plan, ones)
    A, C = (data[[node[key] for node in nodes]].to_numpy().T for key in ("treatment", "uncensored"))
    g, c = (np.array([p[node[key]] for node in nodes]) for key in ("treatment", "uncensored"))
    clever_covariate = np.cumprod((np.array(list(arms.values())) == A) & (C == 1), axis=0)
    clever_covariate = clever_covariate / np.cumprod(np.where(A == 1, g, 1 - g) * c, axis=0).clip(*settings["gbounds"])
    target, learners = data["Y"].fillna(0).to_numpy(), []
    for t in reversed(range(len(nodes))):
        q = fit_predict_logistic(data, nodes[t]["outcome_regressors"], target, C[t] == 1, ones, data.assign(**arms))
        learners.insert(0, LookupLearner(data, q))
        epsilon = brentq(lambda e, h, z, q: h @ (z - expit(logit(q) + e)), -5, 5, args=(clever_covariate[t], target, q))
        target = expit(logit(q) + epsilon)
    return learners


def load_fixture(case):
    data, expected = (
        pd.read_csv(FIXTURES / case / "data.csv"),
        json.loads((FIXTURES / case / "expected.json").read_text()),
    )
    settings = expected["settings"]
    roles = {
        "outcome": [node["outcome"] for node in settings["nodes"]] if settings["survivalOutcome"] else "Y",
        "treatment": ["A1", "A2", "A3"],
        "baseline": ["W1", "W2"],
        "time_varying": [[], ["L2"], ["L3"]],
        "censoring": ["C1", "C2", "C3"],
        "weights": settings["weights"],
        "id": settings["cluster"],
    }
    return data, expected, settings, roles


def make_estimator(settings, labels, regressions=None, **overrides):
    def parse_assignment(assignment):
        return (lambda history: history.eval(assignment)) if isinstance(assignment, str) else assignment

    regimens = [DynamicRegimen(label, map(parse_assignment, settings["regimens"][label]), "known") for label in labels]
    learners = {f"{role}_learner": regressions or GLM() for role in ("outcome", "pseudo")}
    learners |= {"treatment_learner": GLM(), "censoring_learner": GLM()}
    return LTMLE(regimens, **learners, n_folds=1, **({"g_bounds": tuple(settings["gbounds"])} | overrides))


@pytest.mark.parametrize("case", CASES)
def test_matches_r(case):
    data, expected, settings, roles = load_fixture(case)
    weights = data[settings["weights"]].to_numpy() if settings["weights"] else np.ones(len(data))
    fits = {}
    for label, plan in settings["regimens"].items():
        regressions = None if settings["stratify"] else fit_pooled_regressions(data, settings, plan)
        supplied = None if settings["mechanism"] == "pooled" else fit_r_mechanism(data, settings, plan, weights)
        fits[label] = make_estimator(settings, [label], regressions).fit(data, **roles, predictions=supplied)
    actual = {}
    for index, suffix in enumerate(["_t1", "_t2", "_t3"] if settings["survivalOutcome"] else [""]):
        levels = [list(fit.values())[index] for fit in fits.values()]
        actual |= {label + suffix: (level.estimate, level.std_error) for label, level in zip(fits, levels, strict=True)}
        a, b, units = *levels[:2], next(iter(fits.values())).units
        links = {"difference": (lambda p: p, lambda p: 1), "log_RR": (np.log, np.reciprocal)}
        for name, (link, derivative) in (links | {"log_OR": (logit, lambda p: 1 / (p * (1 - p)))}).items():
            sums = units.sum_by_unit(
                (derivative(a.estimate) * a.influence_curve - derivative(b.estimate) * b.influence_curve)[None]
            )
            actual[name + suffix] = (
                link(a.estimate) - link(b.estimate),
                sums.std(ddof=1) * units.count**0.5 / units.included_count,
            )
    for name, value in expected["values"].items():
        assert actual[name] == pytest.approx((value["estimate"], value["std_error"]), abs=1e-6), name


def test_glm_contrasts_match_r_with_pooled_mechanism():
    data, expected, settings, roles = load_fixture("ltmle_static_pooled_mechanism")
    result = make_estimator(settings, ["always", "never"], reference="never").fit(data, **roles)
    levels = "ey_regimen[always]", "ey_regimen[never]"
    actual = [*result.values(), result.ratio(*levels), result.ratio(*levels, kind="or")]
    for parameter, value in zip(actual, expected["values"].values(), strict=True):
        estimate = np.log(parameter.estimate) if parameter.scale == "log" else parameter.estimate
        assert (estimate, parameter.std_error) == pytest.approx((value["estimate"], value["std_error"]), abs=1e-6)


def test_known_mechanism_is_never_truncated():
    data, _, settings, roles = load_fixture("ltmle_known_mechanism")
    known = {
        f"{role}_probabilities": data[[f"p{x}{t}" for t in (1, 2, 3)]]
        for role, x in (("treatment", "A"), ("censoring", "C"))
    }
    with pytest.raises(CapabilityError, match=r"at node \d: the known probabilities .* g_bounds"):
        make_estimator(settings, settings["regimens"]).fit(data, **roles, **known)
    untruncated_estimator = make_estimator(settings, settings["regimens"], g_bounds=1e-8)
    supplied = fit_r_mechanism(data, settings, [1, 1, 1], None)
    np.testing.assert_array_equal(
        untruncated_estimator.fit(data, **roles, **known).estimates,
        untruncated_estimator.fit(data, **roles, predictions=supplied).estimates,
    )
