"""LTMLE and SDR against a reference implementation, on a sample with truncation and nonzero fluctuations.

The reference also implements plausible but incorrect variants. The estimator must differ from every variant,
which shows that the comparison with the reference would detect that error.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit

from cleverly import LTMLE, SDR, TMLE, DynamicRegimen
from cleverly.interventions import Stochastic
from cleverly.learners import GLM

NODE_COUNT, ROW_COUNT, G_BOUNDS = 3, 1500, (0.2, 0.6)
pytestmark = pytest.mark.filterwarnings("ignore::cleverly.DataWarning")


@cache
def make_sample():
    """Return a weighted sample with two causes and unequal folds, for which main-terms GLMs are misspecified."""
    rng = np.random.default_rng(4)
    frame = {"w": rng.uniform(0.5, 2, ROW_COUNT), "fold": rng.choice(3, ROW_COUNT, p=[0.5, 0.3, 0.2])}
    L, A, at_risk, cause = np.zeros(ROW_COUNT), np.zeros(ROW_COUNT), np.ones(ROW_COUNT, bool), np.zeros(ROW_COUNT)
    for t in range(NODE_COUNT):
        L = 0.5 * L - 0.4 * A + rng.normal(size=ROW_COUNT)
        A, uncensored = rng.random(ROW_COUNT) < expit(1.2 * L + A), rng.random(ROW_COUNT) < expit(2.5 - 0.5 * L)
        frame |= {
            f"{name}{t}": np.where(at_risk, value, np.nan)
            for name, value in zip("LAC", (L, A, uncensored), strict=True)
        }
        at_risk = at_risk & uncensored
        has_first_cause = rng.random(ROW_COUNT) < expit(0.6 * L**2 + L - 0.5 * A - 1.8)
        cause = np.where(at_risk, np.where(has_first_cause, 1, 2 * (rng.random(ROW_COUNT) < 0.15)), cause)
        frame |= {f"{name}{t}": np.where(at_risk | (cause > 0), cause == k, np.nan) for k, name in ((1, "Y"), (2, "D"))}
        at_risk = at_risk & (cause == 0)
    return pd.DataFrame(frame)


def fit_predict(columns, y, rows, is_logistic, queries=None):
    def build_design(columns):
        return np.column_stack([np.ones(ROW_COUNT), *columns])

    X, w, beta = build_design(columns)[rows], make_sample()["w"].to_numpy()[rows], np.zeros(len(columns) + 1)
    for _ in range(12 if is_logistic else 1):
        mean = expit(X @ beta) if is_logistic else X @ beta
        beta += np.linalg.solve(X.T * (w * (mean * (1 - mean) if is_logistic else 1)) @ X, X.T @ (w * (y[rows] - mean)))
    return np.array(
        [(expit if is_logistic else np.asarray)(build_design(query) @ beta) for query in queries or [columns]]
    )


class ReferenceEstimator:
    """Estimates the cumulative incidence of Y at the last node.

    `treatment_probabilities[t]` is the regimen's probability of treatment at node t.
    `variant` names an incorrect variant, or is None.
    """

    def __init__(self, treatment_probabilities, cross_fit, variant):
        data = make_sample().fillna(0)
        self.L, self.A, self.C, self.Y, self.D = (
            data[[f"{x}{t}" for t in range(NODE_COUNT)]].to_numpy().T for x in "LACYD"
        )
        self.w, self.fold = data["w"].to_numpy(), data["fold"].to_numpy() * cross_fit
        self.training = [self.fold != v for v in range(3)] if cross_fit else [np.ones(ROW_COUNT, bool)]
        self.treatment_probabilities, self.variant = treatment_probabilities, variant
        self.event_free = (1 - self.Y) * (1 - self.D)
        self.at_risk = np.cumprod([np.ones(ROW_COUNT), *(self.C * self.event_free)[:-1]], axis=0) > 0
        self.q = np.where(
            self.A, np.array(treatment_probabilities)[:, None], 1 - np.array(treatment_probabilities)[:, None]
        )
        self.follower_mask = self.at_risk & (np.cumprod(self.q * self.C, axis=0) > 0)
        if variant == "event leaves its own node":
            self.follower_mask[:-1] &= self.event_free[:-1] > 0
        self.p = np.array([[self.fit_mechanism(t, rows) for t in range(NODE_COUNT)] for rows in self.training])

    def select_validation_fold(self, by_fold):
        return np.moveaxis(np.asarray(by_fold)[self.fold, ..., np.arange(ROW_COUNT)], 0, -1)

    def fit_mechanism(self, t, training):
        history, rows = [*self.L[: t + 1], *self.A[:t]], self.at_risk[t] & training
        (g,) = fit_predict(history, self.A[t], rows, True)
        (c,) = fit_predict([*history, self.A[t]], self.C[t], rows, True)
        if self.variant == "survival in the denominator" and t < NODE_COUNT - 1:
            c = c * self.event_free[t][rows].mean()
        return np.where(self.A[t], g, 1 - g) * c

    def compute_ratio(self, p, start, end):
        product = p[start : end + 1].prod(axis=0).clip(*G_BOUNDS)
        if self.variant == "bound each factor":
            product = p[start : end + 1].clip(*G_BOUNDS).prod(axis=0)
        if self.variant == "clipped prefix fed forward":
            product = 1
            for factor in p[start : end + 1]:
                product = (product * factor).clip(*G_BOUNDS)
        numerator = self.q[start : end + 1].prod(axis=0)
        if self.variant == "bound the whole ratio":
            return self.follower_mask[end] / (p[start : end + 1].prod(axis=0) / numerator.clip(1e-9)).clip(*G_BOUNDS)
        return self.follower_mask[end] * numerator / product

    def compose_target(self, t, next_value):
        event_free = 1 - self.Y[t] if self.variant == "own cause's survival" else self.event_free[t]
        return self.Y[t] + event_free * next_value

    def fit_regression(self, t, target, training):
        """Return the outcome regression at node `t` under each arm, shape (2, n)."""
        is_pooled = self.variant == "pool arms"
        stochastic_nodes = [s for s in range(t + 1) if is_pooled or 0 < self.treatment_probabilities[s] < 1]
        queries = [
            [*self.L[: t + 1], *(np.full(ROW_COUNT, a) if s == t else self.A[s] for s in stochastic_nodes)]
            for a in (0, 1)
        ]
        rows = self.at_risk[t] & (self.C[t] > 0) if is_pooled else self.follower_mask[t]
        return fit_predict(
            [*self.L[: t + 1], *self.A[stochastic_nodes]], target, rows & training, t == NODE_COUNT - 1, queries
        )

    def compute_policy_mean(self, t, m):
        if self.variant == "carry the observed arm":
            return self.select_observed_arm(t, m)
        return (1 - self.treatment_probabilities[t]) * m[0] + self.treatment_probabilities[t] * m[1]

    def select_observed_arm(self, t, m):
        return np.where(self.A[t], m[1], m[0])

    def fluctuate(self, t, target, m, rows=True):
        p, offset = self.select_validation_fold(self.p), logit(m.clip(0.0005, 0.9995))
        clever_covariate = self.compute_ratio(p, 0, t)
        slope = 1 / p[: t + 1].prod(axis=0).clip(*G_BOUNDS) if self.variant == "clever covariate in the submodel" else 1
        weights = self.w * clever_covariate * rows
        epsilon = brentq(
            lambda e: weights @ (target - expit(self.select_observed_arm(t, offset) + e * slope)), -5, 5, xtol=1e-14
        )
        return expit(offset + epsilon * slope), clever_covariate

    def estimate_ltmle(self):
        initial = np.empty((len(self.training), NODE_COUNT, 2, ROW_COUNT))
        regress_targeted = (len(self.training) == 1) != (self.variant == "the other fold count's path")
        for v, training in enumerate(self.training):
            next_value = 0
            for t in reversed(range(NODE_COUNT)):
                target = self.compose_target(t, next_value)
                m = initial[v, t] = self.fit_regression(t, target, training).clip(0, 1)
                next_value = self.compute_policy_mean(
                    t, self.fluctuate(t, target, m, training)[0] if regress_targeted else m
                )
        next_value, curve = 0, 0
        for t in reversed(range(NODE_COUNT)):
            target, m = self.compose_target(t, next_value), self.select_validation_fold(initial[:, t])
            targeted, clever_covariate = self.fluctuate(t, target, m)
            if self.variant == "fluctuate each fold":
                targeted = self.select_validation_fold(
                    [self.fluctuate(t, target, m, self.fold == v)[0] for v in range(3)]
                )
            next_value = self.compute_policy_mean(t, targeted)
            curve = curve + clever_covariate * (target - self.select_observed_arm(t, targeted))
        return self.summarize(next_value, next_value + curve)

    def estimate_sdr(self):
        transforms = []
        for p, training in zip(self.p, self.training, strict=True):
            p = self.select_validation_fold(self.p) if self.variant == "out-of-fold mechanism for training rows" else p
            phi, plug_in, residual = 0, 0, {}
            for t in reversed(range(NODE_COUNT)):
                m = self.fit_regression(
                    t, self.compose_target(t, plug_in if self.variant == "regress the plug-in" else phi), training
                )
                m = m.clip(0, 1) if self.variant == "clip the regressions" else m
                residual[t] = self.compose_target(t, plug_in) - self.select_observed_arm(t, m)
                plug_in = self.compute_policy_mean(t, m)
                if self.variant == "one-step recurrence":
                    phi = plug_in + self.compute_ratio(p, t, t) * (
                        self.compose_target(t, phi) - self.select_observed_arm(t, m)
                    )
                else:
                    phi = plug_in + sum(self.compute_ratio(p, t, s) * residual[s] for s in residual)
            transforms.append(phi)
        return self.summarize(self.select_validation_fold(transforms), self.select_validation_fold(transforms))

    def summarize(self, value, uncentred):
        estimate = np.average(value, weights=self.w)
        if self.variant == "average the fold means":
            estimate = np.mean([np.average(value, weights=self.w * (self.fold == v)) for v in range(3)])
        return estimate, self.w / self.w.mean() * (uncentred - estimate)


REGIMENS = {"labels": (1, 1, 1), "policies": (0.7, 1, 0.4)}


@cache
def fit_estimator(estimator_type, plan, cross_fit):
    def make_node_policy(p):
        return p if p == 1 else Stochastic(lambda history: np.tile([1 - p, p], (len(history), 1)), "coin", "known")

    def list_columns(letter):
        return [f"{letter}{t}" for t in range(NODE_COUNT)]

    learners = {f"{role}_learner": GLM() for role in ("outcome", "treatment", "censoring")}
    regimen = DynamicRegimen("plan", map(make_node_policy, REGIMENS[plan]))
    return estimator_type(regimen, **learners, pseudo_learner=GLM("gaussian"), n_folds=1, g_bounds=G_BOUNDS).fit(
        make_sample(),
        outcome={"Y": list_columns("Y"), "D": list_columns("D")},
        treatment=list_columns("A"),
        time_varying=list_columns("L"),
        censoring=list_columns("C"),
        weights="w",
        folds="fold" if cross_fit else None,
    )


def compute_reference_errors(estimator_type, plan, cross_fit, variant=None):
    actual = fit_estimator(estimator_type, plan, cross_fit)["cif_regimen[plan, Y @ t=3]"]
    reference = ReferenceEstimator(REGIMENS[plan], cross_fit, variant)
    estimate, curve = reference.estimate_ltmle() if estimator_type is LTMLE else reference.estimate_sdr()
    return abs(actual.estimate - estimate), np.abs(actual.influence_curve - curve).max()


@pytest.mark.parametrize("cross_fit", [False, True])
@pytest.mark.parametrize("plan", REGIMENS)
@pytest.mark.parametrize("estimator_type", [LTMLE, SDR])
def test_estimator_matches_reference(estimator_type, plan, cross_fit):
    assert max(compute_reference_errors(estimator_type, plan, cross_fit)) < 1e-9
    diagnostics = fit_estimator(estimator_type, plan, cross_fit).diagnostics
    assert diagnostics.support().to_frame()["share_truncated"].between(0.02, 0.9).all()
    if estimator_type is LTMLE:
        scores = diagnostics.score_equations().to_frame().query("cause == 'Y' and horizon == 3")
        assert scores["epsilon"].abs().min() > 1e-3
        assert scores["score"].abs().max() < 1e-12


SHARED_VARIANTS = [
    "pool arms",
    "bound each factor",
    "clipped prefix fed forward",
    "event leaves its own node",
    "own cause's survival",
    "survival in the denominator",
]
VARIANT_CASES = [
    *(
        (estimator_type, "labels", True, variant)
        for estimator_type in (LTMLE, SDR)
        for variant in [*SHARED_VARIANTS, "average the fold means"]
    ),
    *(
        (estimator_type, "policies", False, variant)
        for estimator_type in (LTMLE, SDR)
        for variant in ("carry the observed arm", "bound the whole ratio")
    ),
    (LTMLE, "labels", False, "clever covariate in the submodel"),
    (LTMLE, "labels", False, "the other fold count's path"),
    (LTMLE, "labels", True, "the other fold count's path"),
    (LTMLE, "labels", True, "fluctuate each fold"),
    (SDR, "labels", False, "one-step recurrence"),
    (SDR, "labels", False, "regress the plug-in"),
    (SDR, "labels", False, "clip the regressions"),
    (SDR, "labels", True, "out-of-fold mechanism for training rows"),
]


@pytest.mark.parametrize(("estimator_type", "plan", "cross_fit", "variant"), VARIANT_CASES)
def test_estimator_differs_from_incorrect_variant(estimator_type, plan, cross_fit, variant):
    assert compute_reference_errors(estimator_type, plan, cross_fit, variant)[0] > 1e-7


def test_one_node_ltmle_differs_from_point_tmle():
    """LTMLE regresses on followers and fluctuates a weighted intercept. TMLE pools arms and uses a clever covariate."""
    data = make_sample().query("C0 == 1")
    glms = {"outcome_learner": GLM(), "treatment_learner": GLM(), "n_folds": 1, "g_bounds": 0.01}
    one_node = LTMLE({"on": 1}, **glms).fit(data, outcome="Y0", treatment=["A0"], baseline=["L0"], weights="w")
    point = TMLE(**glms).fit(data, outcome="Y0", treatment="A0", covariates=["L0"], weights="w")
    L, A, Y, uncensored_mask = (
        *(make_sample()[name].fillna(0).to_numpy() for name in ("L0", "A0", "Y0")),
        make_sample()["C0"].to_numpy() == 1,
    )
    (g,), (q,) = fit_predict([L], A, uncensored_mask, True), fit_predict([L], Y, uncensored_mask & (A == 1), True)
    w, offset = make_sample()["w"].to_numpy() * uncensored_mask, logit(q.clip(0.0005, 0.9995))
    epsilon = brentq(lambda e: w * A / g.clip(0.01) @ (Y - expit(offset + e)), -5, 5)
    assert one_node["ey_regimen[on]"].estimate == pytest.approx(
        np.average(expit(offset + epsilon), weights=w), abs=1e-9
    )
    assert abs(one_node["ey_regimen[on]"].estimate - point["ey1"].estimate) > 1e-4
