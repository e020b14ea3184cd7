"""Estimators for the laws of `panels`: their regimens, declared independently of the laws, and the column roles."""

import re

import numpy as np

from cleverly import LTMLE, DynamicRegimen, Repeated
from cleverly.evidence import Estimate, RFunction
from cleverly.interventions import Stochastic, each_node
from cleverly.learners import GLM, CellMeans, Constant

STATIC = {"never": 0, "always": 1}
WITH_RULE = STATIC | {
    "rule": DynamicRegimen("rule", each_node(lambda history, t: history[f"L{t}"] > 0), rule_kind="known")
}


def compute_first_probabilities(history):
    return np.tile([0.5, 0.25, 0.25], (len(history), 1))


def compute_second_probabilities(history):
    return np.where((history["A1"] == "high").to_numpy()[:, None], [0.5, 0, 0.5], [0.25, 0.5, 0.25])


THREE_ARMS = [
    DynamicRegimen("never", ("low", "stop")),
    DynamicRegimen("rule", ("standard", lambda history: np.where(history["L2"], "raise", "keep")), "known"),
    DynamicRegimen(
        "mix",
        (
            Stochastic(compute_first_probabilities, "first", "known"),
            Stochastic(compute_second_probabilities, "second", "known"),
        ),
    ),
]
LEARNERS = {"glm": GLM(), "saturated": CellMeans(), "constant": Constant()}


def get_roles(data, repeated=False):
    def find_columns(letter):
        return [name for name in data.columns if re.fullmatch(rf"{letter}\d+", name)]

    outcome = (
        {"relapse": find_columns("Y"), "death": find_columns("D")} if find_columns("D") else find_columns("Y") or "Y"
    )
    return {
        "outcome": Repeated(outcome) if repeated else outcome,
        "treatment": find_columns("A"),
        "time_varying": find_columns("L"),
        "censoring": find_columns("C"),
    }


def make_estimator(regimens, regressions="glm", mechanism="glm", kind=LTMLE, **settings):
    """In sample unless the settings say otherwise. A learner is a key of `LEARNERS`, or a learner object."""
    regression, propensity = (
        LEARNERS[learner] if isinstance(learner, str) else learner for learner in (regressions, mechanism)
    )
    learners = {"outcome_learner": regression, "pseudo_learner": regression}
    learners |= {"treatment_learner": propensity, "censoring_learner": propensity}
    return kind(regimens, **({"n_folds": 1, "simultaneous": False} | learners | settings))


def fit_static_regimens(data, rng, n_folds, plug_in, **extra_roles):
    """LTMLE of the static regimens, with further roles. `plug_in` also fits the untargeted g-formula."""
    columns = get_roles(data) | extra_roles
    result = make_estimator(STATIC, n_folds=n_folds, random_state=draw_seed(rng)).fit(data, **columns)
    if plug_in:
        return with_plug_in_estimates(result, make_estimator(STATIC, mechanism="constant").fit(data, **columns))
    return result


def make_ltmle_comparator(replications, estimands=None, laws=None, **arguments):
    return RFunction(
        "ltmle.R",
        packages={"ltmle": "1.3-0"},
        settings=arguments,
        estimands=estimands,
        laws=laws,
        replications=replications,
        same_targeting=True,
        about="It is given only the data. The adapter fits the pooled mechanism in R, unless that is known.",
    )


def make_lmtp_comparator(function, replications, estimands, **options):
    return RFunction(
        "lmtp.R",
        function,
        packages={"lmtp": "1.5.3"},
        estimands=estimands,
        replications=replications,
        **options,
    )


def make_lmtp_sdr_comparator(estimands, **options):
    """lmtp's SDR on the subject's folds."""
    return make_lmtp_comparator("end_of_study", 120, estimands, send=with_folds, settings={"method": "sdr"}, **options)


def with_folds(data, result):
    return {"data": data, "folds": result.folds}


def draw_seed(rng):
    return int(rng.integers(2**31))


MISSPECIFIED = {"regressions": "constant", "mechanism": "constant"}


def with_plug_in_estimates(result, untargeted):
    """The estimates, with the untargeted g-formula as each one's initial estimate.

    `untargeted` has a constant mechanism, under which no fluctuation moves a GLM.
    """
    return {
        name: Estimate.of(estimate, initial_estimate=untargeted[name].estimate) for name, estimate in result.items()
    }
