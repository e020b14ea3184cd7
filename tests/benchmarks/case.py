"""The workload registry, and the data and learners of a benchmark case.

The peer's interpreter also imports this module, `measure.py` and `features/`. It may be an older Python, so these
files use function-level imports instead of `lazy import`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pandas as pd

BOOSTING_OPTIONS = {"max_iter": 10, "max_bins": 32, "early_stopping": False, "random_state": 0}
FIT_OPTIONS = {"simultaneous": False, "random_state": 0}
POINT_OPTIONS = {"estimands": ("ey0", "ey1", "ate"), **FIT_OPTIONS}
STATIC_REGIMENS = {"always": 1, "never": 0}


class Workload(NamedTuple):
    prepare: Callable
    has_peer: bool
    uses_learners: bool
    target_speedup: float


WORKLOADS = {}


def register_workload(name, *, has_peer=True, uses_learners=True, target_speedup=5, **arguments):
    """Register `prepare(case, **arguments)`, which does the untimed setup and returns the call to time.

    Decorators may be stacked.

    Parameters
    ----------
    name : str
        The name that the patterns of `run.py` match.
    has_peer : bool, default=True
        Whether the peer has the feature.
    uses_learners : bool, default=True
        Whether the timed call fits the case's learners. If so, it is also timed with gradient boosting.
    target_speedup : float, default=5
        The minimum ratio of the peer's time to this package's time, at 2,000 rows.
    """

    def register_function(prepare):
        WORKLOADS[name] = Workload(partial(prepare, **arguments), has_peer, uses_learners, target_speedup)
        return prepare

    return register_function


def make_fit_call(estimator, frame, roles):
    """Return the call that fits `frame` and tabulates the estimates."""
    return lambda: estimator.fit(frame, **roles).to_frame()


@dataclass
class Case:
    row_count: int
    covariate_count: int  # baseline covariates, at least 4
    is_peer: bool  # whether `import cleverly` loads the peer in this process
    learner_kind: str  # "built-in" or "boosting"
    rng: np.random.Generator

    def import_object(self, name):
        """Return the public class or function `name` of the `cleverly` that this process loads."""
        subpackages = ["estimators"] if self.is_peer else []
        subpackages += ["longitudinal", "interventions"]
        modules = [import_module(f"cleverly.{subpackage}") for subpackage in subpackages] + [import_module("cleverly")]
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def make_learner(self, class_name, **options):
        """Instantiate a class of `cleverly.learners`."""
        return getattr(import_module("cleverly.learners"), class_name)(**options)

    def make_classifier(self):
        """Return a classifier. `GLM` and the peer's unpenalised `LogisticRegression` fit the same model."""
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.linear_model import LogisticRegression

        if self.learner_kind == "boosting":
            return HistGradientBoostingClassifier(**BOOSTING_OPTIONS)
        return LogisticRegression(C=np.inf, max_iter=1000) if self.is_peer else self.make_learner("GLM")

    def make_regressor(self):
        from sklearn.ensemble import HistGradientBoostingRegressor
        from sklearn.linear_model import LinearRegression

        if self.learner_kind == "boosting":
            return HistGradientBoostingRegressor(**BOOSTING_OPTIONS)
        return LinearRegression() if self.is_peer else self.make_learner("GLM", family="gaussian")

    def make_classifiers(self, *nuisances):
        """Return the keyword `<nuisance>_learner` for each of `nuisances`, with a new classifier."""
        return {f"{nuisance}_learner": self.make_classifier() for nuisance in nuisances}

    def make_sequential_estimator(self, class_name, regimens, **options):
        """Return a longitudinal estimator with the case's learners and five folds, unless `options` overrides them."""
        defaults = self.make_classifiers("outcome", "treatment", "censoring")
        defaults |= {"pseudo_learner": self.make_regressor(), "n_folds": 5, **FIT_OPTIONS}
        return self.import_object(class_name)(regimens, **defaults | options)

    def get_fold_options(self, fold_count):
        """Return the keyword that gives a point-treatment estimator `fold_count` folds."""
        return {"cross_fit": False} if self.is_peer and fold_count == 1 else {"n_folds": fold_count}

    def draw_bernoulli(self, log_odds):
        return (self.rng.logistic(size=self.row_count) < log_odds).astype(int)

    def draw_covariates(self):
        return pd.DataFrame(self.rng.normal(size=(self.row_count, self.covariate_count))).add_prefix("W")

    def draw_point_data(self, continuous_outcome=False):
        """Return a frame with one binary treatment, and its column roles."""
        frame = self.draw_covariates()
        roles = {"outcome": "Y", "treatment": "A", "covariates": list(frame)}
        treatment = self.draw_bernoulli(0.5 * frame.W0 - 0.4 * frame.W1 + 0.3 * frame.W2)
        linear_predictor = 0.5 * treatment + 0.6 * frame.W0 + 0.4 * frame.W1 - 0.3 * frame.W3 - 0.3
        outcome = self.rng.normal(linear_predictor) if continuous_outcome else self.draw_bernoulli(linear_predictor)
        return frame.assign(A=treatment, Y=outcome), roles

    def draw_panel_data(self, node_count, outcome_kind="end"):
        """Return a wide frame with censoring, and its column roles. `outcome_kind` is "end", "event" or "repeated"."""
        columns = dict(self.draw_covariates().items())
        covariate, treatment = columns["W0"].to_numpy(), np.zeros(self.row_count)
        persistence = max(2.5, np.log(node_count * 1.5))  # the log odds of repeating the previous treatment
        at_risk_mask, prior_event_mask = np.ones(self.row_count, dtype=bool), np.zeros(self.row_count, dtype=bool)
        for node in range(node_count):
            covariate = covariate / 2 + 0.3 * treatment + self.rng.normal(size=self.row_count)
            treatment = self.draw_bernoulli(0.3 * covariate + persistence * (2 * treatment - 1) * (node > 0))
            uncensored = self.draw_bernoulli(3.5 + 0.2 * covariate)
            for prefix, values in zip("LAC", (covariate, treatment, uncensored), strict=True):
                columns[f"{prefix}{node}"] = np.where(at_risk_mask, values, np.nan)
            at_risk_mask = at_risk_mask & (uncensored == 1)
            if outcome_kind != "end" or node == node_count - 1:
                log_odds = 0.3 * covariate - 0.4 * treatment - 2.0 * (outcome_kind == "event")
                event_mask = at_risk_mask & (self.draw_bernoulli(log_odds) == 1)
                columns[f"Y{node}"] = np.where(at_risk_mask | prior_event_mask, event_mask | prior_event_mask, np.nan)
                if outcome_kind == "event":
                    at_risk_mask, prior_event_mask = at_risk_mask & ~event_mask, prior_event_mask | event_mask
        names = {prefix: [name for name in columns if name[0] == prefix] for prefix in "WLACY"}
        return pd.DataFrame(columns), {
            "outcome": names["Y"][0] if outcome_kind == "end" else names["Y"],
            "treatment": names["A"],
            "baseline": names["W"],
            "time_varying": [[name] for name in names["L"]],
            "censoring": names["C"],
        }
