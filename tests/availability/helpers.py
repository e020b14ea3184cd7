"""Build and run the fit that corresponds to a method and a request."""

import inspect
from functools import cache

import numpy as np
import pandas as pd

import cleverly
from cleverly import MSM, DynamicRegimen, Incremental, Predictions, Repeated
from cleverly.availability.terms import DESIGNS, ESTIMANDS
from cleverly.interventions import JointPolicy, ModifiedPolicy, Shift, Stochastic
from cleverly.learners import GLM

ROW_COUNT = 240
REQUIRED_SETTINGS = {
    "discrete": {"candidates": [[], ["W"]]},
    "lasso": {"lambdas": [0.05, 0.0]},
    "learners": {"treatment_candidates": [GLM(formula="W")]},
    "derivative": {"lambdas": (0.002, 0.01)},
}
LINEAR_MSM = MSM(lambda regimen, horizon, baseline: [1, regimen == "b"], ["a", "slope"], design_kind="known")


class NoSuchResultError(Exception):
    """The fit succeeded, but its result has no accessor for the estimand."""


@cache
def make_frame(design, levels, censored):
    """Two nodes. Every arm is common and has every outcome, so that no cell depends on chance."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["W", "V", "L"])
    frame = frame.assign(
        weight=rng.uniform(1, 2, ROW_COUNT), cluster=np.arange(ROW_COUNT) // 4, sex=rng.integers(2, size=ROW_COUNT)
    )
    at_risk = np.ones(ROW_COUNT, dtype=bool)
    for node in "12":
        frame["A" + node] = np.digitize(rng.normal(0.2 * frame.W), [0] if levels == 2 else [-0.45, 0.45])
        frame["B" + node], frame["D" + node] = rng.integers(2, size=ROW_COUNT), rng.normal(0.2 * frame.W)
        if node == "2":  # half keep their arm, and the rest draw again
            frame[["A2", "B2"]] = np.where(rng.random((ROW_COUNT, 1)) < 0.5, frame[["A1", "B1"]], frame[["A2", "B2"]])
        uncensored_mask = rng.random(ROW_COUNT) > 0.1 * censored
        frame["C" + node], at_risk = np.where(at_risk, uncensored_mask, np.nan), at_risk & uncensored_mask
        draw = rng.random(ROW_COUNT) + 0.08 * frame.W
        frame["Y" + node] = np.where(at_risk, draw < 0.3, np.nan)
        frame["Z" + node] = np.where(at_risk, draw > 0.75, np.nan)
        if "survival" in design or "risks" in design:
            at_risk &= (draw >= 0.3) & ((draw <= 0.75) | ("survival" in design))
    return frame.assign(R=rng.random(ROW_COUNT) > 0.1)


def make_regimens(request, arms):
    """Make two regimens that need no option, and one of each requested kind."""
    regimens = {"a": Shift(0), "b": Shift(0.2, cap=1)} if "dose" in request else {"a": arms[0], "b": arms[-1]}
    if "policy" in request and "dose" not in request:
        regimens["policy"] = ModifiedPolicy("policy", apply=lambda a, h: a * (h.W > -1), policy_kind="known")
    if "dynamic" in request:
        rule = lambda history: [arms[-1] if w > 0 else arms[0] for w in history.W]  # noqa: E731
        regimens["dynamic"] = DynamicRegimen("dynamic", rule, rule_kind="known")
    if "stochastic" in request:
        density = lambda history: np.full((len(history), len(arms)), 1 / len(arms))  # noqa: E731
        regimens["stochastic"] = Stochastic(density, "stochastic", density_kind="known")
    if "incremental" in request:
        regimens["incremental"] = Incremental({arms[-1]: 2})
    return regimens


def fit_request(method, request):
    """Return the requested estimate."""
    (design,), (estimand,) = request & DESIGNS.keys(), request & ESTIMANDS.keys()
    estimator_class, levels = getattr(cleverly, method.estimator), 3 if "several_arms" in request else 2
    parameters = inspect.signature(estimator_class).parameters
    is_longitudinal, vector, dose = "regimens" in parameters, "vector" in request, "dose" in request
    frame = make_frame(design, levels, "missing_outcome" in request)
    arms = [(b, a) for b in (0, 1) for a in range(levels)] if vector else list(range(levels))
    nodes = "1" if design.startswith("point") else "12"
    letter = "D" if dose else "A"
    columns = [("B" + node, letter + node) if vector else letter + node for node in nodes]
    regimens = make_regimens(request, arms)
    for label, plan in regimens.items():
        if vector and isinstance(plan, Shift | ModifiedPolicy):
            joint = [JointPolicy(label, {letter + node: plan}) for node in nodes]
            regimens[label] = joint if is_longitudinal else joint[0]
        elif isinstance(plan, tuple) and is_longitudinal:
            regimens[label] = [plan] * len(nodes)

    settings = {name: GLM() for name in parameters if name.endswith("_learner")} | dict(method.settings)
    settings |= REQUIRED_SETTINGS.get(settings.get("strategy"), {})
    if settings.get("strategy") == "derivative":
        del settings["treatment_learner"]
    if "selection_folds" in parameters and not method.has_interval:
        settings["selection_folds"] = 2
    settings.pop("pseudo_learner", None)
    if method.name in ("SDR", "IPSI"):
        settings["pseudo_learner"] = GLM("gaussian")
    settings["n_folds"] = 2 if request & {"cross_fitting", "repeats"} else 1
    settings_by_term = {"repeats": {"repeats": 2}, "bootstrap": {"n_bootstrap": 2}, "isotonic": {"isotonic": True}}
    for term, setting in (settings_by_term | {"msm": {"msm": LINEAR_MSM}}).items():
        settings |= setting if term in request else {}
    if is_longitudinal:
        settings["regimens"] = regimens
    elif len(regimens) > 2 or dose or vector:
        settings["policies"] = regimens
    if estimand not in ("rmst", "msm") and not (is_longitudinal and estimand in ("ey", "ate", "rr", "or")):
        settings["estimands"] = [estimand]

    roles = make_roles(design, request, columns, is_longitudinal)
    probabilities = dict.fromkeys(arms, 1 / len(arms))
    arrays = {arm: np.full(ROW_COUNT, probability) for arm, probability in probabilities.items()}
    if dose:
        roles["continuous_treatment"] = [letter + node for node in nodes]
    if "known_mechanism" in request:
        roles["treatment_probabilities"] = dict.fromkeys(columns, probabilities) if is_longitudinal else probabilities
    if "missing_treatment" in request:
        roles["treatment_delta"] = "R"
        frame = frame.assign(A1=frame.A1.where(frame.R))
    supplied = {"outcome": {arm: 0.3 + 0.1 * np.tanh(frame.W.to_numpy()) for arm in arms}}
    supplied = supplied if "supplied_outcome" in request else {}
    if "supplied_mechanism" in request:
        mechanism = dict.fromkeys(regimens, np.ones(ROW_COUNT)) if dose else arrays
        supplied |= dict.fromkeys(columns, mechanism) if is_longitudinal else {"treatment": arrays}
    if supplied:
        roles["predictions"] = supplied if is_longitudinal else Predictions(**supplied)
    return extract_estimate(estimator_class(**settings).fit(frame, **roles), estimand, design, is_longitudinal)


def make_roles(design, request, columns, is_longitudinal):
    columns = [list(item) if isinstance(item, tuple) else item for item in columns]
    roles = {"weights": ("weights", "weight"), "clusters": ("id", "cluster"), "strata": ("strata", "sex")}
    roles = dict(role for term, role in roles.items() if term in request)
    missing, events = "missing_outcome" in request, ["Y1", "Y2"]
    if design == "point" and not is_longitudinal:
        roles |= {"delta": "C1"} if missing else {}
        return roles | {"outcome": "Y1", "treatment": columns[0], "covariates": ["W", "V"]}
    outcomes = {"point": "Y1", "longitudinal": "Y2", "repeated": Repeated(events)}
    roles["outcome"] = outcomes.get(design, events if "survival" in design else {1: events, 2: ["Z1", "Z2"]})
    if design.startswith("point_"):  # one name, or one vector, is held over the nodes
        roles["treatment"] = columns if "vector" in request else columns[0]
    else:
        roles |= {"treatment": columns, "time_varying": [[], ["L"]][: len(columns)]}
    if missing:
        roles["censoring"] = ["C1"] if design == "point" else ["C1", "C2"]
    return roles | {"baseline": ["W"]}


def extract_estimate(result, estimand, design, is_longitudinal):
    if estimand == "rmst":
        if not hasattr(result, "rmst"):
            raise NoSuchResultError
        return result.rmtl("b", 2, 1) if "risks" in design else result.rmst("b", 2)
    if is_longitudinal and estimand in ("rr", "or"):
        first = next(iter(result))
        return result.ratio(first.replace("[a", "[b"), first, estimand)
    prefixes = ("ey", "risk", "cif") if estimand == "ey" else estimand
    return next(item for name, item in result.items() if name.startswith(prefixes))
