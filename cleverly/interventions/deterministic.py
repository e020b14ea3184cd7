"""Deterministic interventions: the observed treatment, one fixed level, or a known rule of the covariate history."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cleverly.interventions.kernel import InterventionContext, Kernel


@dataclass(frozen=True)
class NoIntervention:
    """Keep the observed value at a node that has no treatment decision."""

    def build_kernel(self, context: InterventionContext) -> Kernel:
        return Kernel.from_assignment(context.observed_codes, context.observed_codes)


@dataclass(frozen=True)
class StaticIntervention:
    """Assign the level `label` to every unit."""

    label: Any

    def build_kernel(self, context: InterventionContext) -> Kernel:
        codes = np.full(len(context.rows), context.encode_label(self.label))
        return Kernel.from_assignment(codes, context.observed_codes)


@dataclass(frozen=True)
class DynamicRule:
    """Assign each unit the level that `function` returns for its row of the covariate history."""

    function: Callable[..., Any]

    def build_kernel(self, context: InterventionContext) -> Kernel:
        history = context.select_history(context.covariates)
        labels, names = history.call_function(self.function), [column.name for column in context.treatment.components]
        if len(names) > 1 and np.shape(labels) == (len(context.rows), len(names)):  # each label is a tuple
            frame = pd.DataFrame(labels)
            labels = pd.MultiIndex.from_frame(frame[names] if set(frame) == set(names) else frame).to_numpy()
        indices, distinct_labels = pd.factorize(history.broadcast_output(labels, "label"), use_na_sentinel=False)
        codes = np.array([context.encode_label(label) for label in distinct_labels.tolist()], dtype=np.intp)
        return Kernel.from_assignment(codes[indices], context.observed_codes)


# Stored configurations spell these interventions differently from their classes.
_TRAIT_NAMES: dict[type, str] = {StaticIntervention: "Label", DynamicRule: "Rule", NoIntervention: "Unchanged"}


def get_trait_name(intervention: object) -> str:
    """Return the name of an intervention's type in the configuration traits of a fit."""
    return _TRAIT_NAMES.get(type(intervention), type(intervention).__name__)
