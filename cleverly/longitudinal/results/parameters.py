"""What each estimate of a longitudinal fit refers to, and the operations that need only that description.

A level is one regimen's mean. A contrast is its difference from the mean under the reference regimen.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy.optimize import isotonic_regression

from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.inference import Estimates
from cleverly.longitudinal.data import find_node_number
from cleverly.serialization import serializable
from cleverly.validation import find_closest_name


@serializable("longitudinal.parameter")
@dataclass(frozen=True)
class Parameter:
    """A regimen's mean, or its contrast with `reference`. `horizon` is a node, or None for the end of the study."""

    regimen: str
    cause: Hashable | None
    horizon: int | None
    reference: str | None = None

    def format_name(self, family: str) -> str:
        """Return the estimand's name, such as "risk_regimen[always @ t=2]" for the `family` "risk"."""
        versus = "" if self.reference is None else f" vs {self.reference}"
        cause = "" if self.cause is None else f", {self.cause}"
        horizon = "" if self.horizon is None else f" @ t={self.horizon}"
        return f"{family}_regimen[{self.regimen}{versus}{cause}{horizon}]"


@serializable("longitudinal.timeline")
@dataclass(frozen=True)
class Timeline:
    """The nodes and the outcome type of a fit: enough to tabulate a curve and to integrate it without the data."""

    node_count: int
    grid: tuple[float, ...] | None
    is_time_indexed: bool
    is_absorbing: bool
    is_binary: bool
    causes: tuple[Hashable | None, ...]

    def require_event(self, operation: str) -> None:
        """Reject `operation` unless the outcome is an event."""
        if not self.is_absorbing:
            raise CapabilityError(f"{operation} needs an event, and the mean of this outcome is not a cumulative risk.")

    def get_time(self, parameter: Parameter) -> float | None:
        """Return the grid time of the parameter's horizon, or its node number if there is no grid."""
        return self.grid[parameter.horizon - 1] if self.grid and parameter.horizon else parameter.horizon

    def tabulate(self, estimates: Estimates, parameters: Sequence[Parameter], **extra_columns: Any) -> dict[str, Any]:
        """Return the columns of `estimates`, with those of `parameters` and `extra_columns` after the estimand."""
        descriptors: dict[str, list[Any]] = {
            "regimen": [parameter.regimen for parameter in parameters],
            "reference": [parameter.reference for parameter in parameters],
            "cause": [parameter.cause for parameter in parameters],
            "time": [self.get_time(parameter) for parameter in parameters],
            "scale": ["level" if parameter.reference is None else "difference" for parameter in parameters],
        }
        descriptors = {name: values for name, values in descriptors.items() if set(values) != {None}}
        return {"estimand": estimates.names, **descriptors, **extra_columns, **Estimates.tabulate(estimates)}

    def compute_time_lost_coefficients(
        self, parameters: Mapping[str, Parameter], tau: float, target: Parameter
    ) -> tuple[int, dict[str, float]]:
        """Return the node of `tau`, and the coefficient of each named risk in the mean time lost before `tau`.

        `target` gives the regimen, any reference to subtract, and the cause, where None means every cause.
        """
        edges = self.grid or tuple(range(1, self.node_count + 1))
        if tau == len(edges) + 1 and edges == tuple(range(1, len(edges) + 1)):
            edges, tau_node = (*edges, tau), len(edges) + 1
        elif (tau_node := find_node_number(tau, "tau", self.grid, self.node_count)) < 2:
            raise DataError(f"No time is lost before the first node ends, so tau must be later than {tau!r}.")
        names = {parameter: name for name, parameter in parameters.items()}
        signs = [(target.regimen, 1)] + ([] if target.reference is None else [(str(target.reference), -1)])
        coefficients: dict[str, float] = {}
        for regimen, sign in signs:
            check_regimen(regimen, parameters)
            for horizon in range(1, tau_node):
                for cause in self.causes if target.cause is None else (target.cause,):
                    if (name := names.get(Parameter(regimen, cause, horizon))) is None:
                        raise CapabilityError(
                            f"tau={tau!r} needs the risk at {edges[horizon - 1]:g}. Add that time to horizons=."
                        )
                    coefficients[name] = coefficients.get(name, 0.0) + sign * (edges[horizon] - edges[horizon - 1])
        return tau_node, coefficients


def check_regimen(regimen: str, parameters: Mapping[str, Parameter]) -> None:
    """Reject a regimen that no parameter refers to."""
    if regimen not in (regimens := [parameter.regimen for parameter in parameters.values()]):
        raise DataError(
            f"There is no regimen {regimen!r}. The closest name is {find_closest_name(regimen, regimens)!r}."
        )


def project_levels(values: FloatArray, parameters: Sequence[Parameter]) -> FloatArray:
    """Project the levels of each regimen and cause, which are in horizon order, onto a non-decreasing sequence.

    This is isotonic regression with unit weights (Westling, van der Laan and Carone, 2020). Contrasts are unchanged.
    """
    curves: dict[tuple[str, Hashable | None], list[int]] = {}
    for index, parameter in enumerate(parameters):
        if parameter.reference is None:
            curves.setdefault((parameter.regimen, parameter.cause), []).append(index)
    projected = values.copy()
    for indices in curves.values():
        if (np.diff(curve := values[indices]) < 0).any():
            projected[indices] = isotonic_regression(curve).x
    return projected


def project_estimates(values: FloatArray, parameters: Sequence[Parameter]) -> FloatArray:
    """Project the levels, and recompute each contrast from the projected levels."""
    projected, indices = project_levels(values, parameters), {parameter: k for k, parameter in enumerate(parameters)}
    for parameter, k in indices.items():
        if parameter.reference is not None:
            level = replace(parameter, reference=None)
            projected[k] = projected[indices[level]] - projected[indices[replace(level, regimen=parameter.reference)]]
    return projected
