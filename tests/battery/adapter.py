"""The interface between the invariant tests and an estimator.

To test an estimator, add a file to `adapters/` that lists its `Adapter` values in `ADAPTERS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from cleverly.learners import GLM


@dataclass(frozen=True)
class Adapter:
    name: str
    # build(learner, arms, **settings) puts `learner` in every role. `arms` are the labels that stand for
    # treatments 0 and 1. The settings are n_folds, random_state and g_bounds.
    build: Callable
    # draw(seed) is a few hundred rows, with treatments coded 0 and 1 and a continuous or binary outcome.
    draw: Callable[[int], pd.DataFrame]
    roles: Mapping  # the keywords of `fit`
    mean: str  # the name of a counterfactual mean
    effect: str  # the name of a difference of means
    baseline: str = "covariates"  # the keyword that lists two or more numeric baseline covariates
    indicator: str | None = None  # the keyword of `roles` whose columns are 1 where a unit stays observed
    learner: object = field(default_factory=GLM)  # None is the estimator's default
    exempt: Mapping[str, str] = field(default_factory=dict)  # a test's name, and why it does not apply

    def get_columns(self, keyword):
        columns = self.roles[keyword]
        return [columns] if isinstance(columns, str) else list(columns)

    def fit(self, frame, *, learner=None, arms=(0, 1), **options):
        """Each keyword goes to the estimator if it is one of the three settings, and otherwise to `fit`."""
        settings = {key: options.pop(key) for key in ("n_folds", "random_state", "g_bounds") if key in options}
        estimator = self.build(learner or self.learner, arms, **{"n_folds": 2, "random_state": 0, **settings})
        return estimator.fit(frame, **{**self.roles, **options})
