"""Read and validate the arguments of `fit`: the frame's columns, a known propensity score and supplied predictions."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cleverly.data import Column, Design, Folds, Outcome, Table, Units
from cleverly.data.arrays import FloatArray
from cleverly.data.outcome import read_response
from cleverly.data.table import read_covariate
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.interventions import Treatment, check_column_order, infer_treated_code, read_dose_supports
from cleverly.point.data import PointData
from cleverly.validation import format_count

MAX_ARMS = 100
MAX_STRATA = 100
CONTROL_LABELS = ("control", "placebo", "sham", "usualcare", "standardcare", "never", "none", "no")
NEGATION_PREFIXES = ("un", "non", "not", "no")


@dataclass(frozen=True, eq=False)
class Predictions:
    """Nuisance predictions for every row under every arm. Each one that is supplied replaces its learner.

    `outcome`, `treatment` and `response` are each a mapping from arm label to n values, a frame whose columns
    are the arm labels or, when the arms are in sorted order, an (n, K) array.

    Parameters
    ----------
    outcome : mapping, DataFrame or array, default=None
        E[Y | A = a, W, observed], on the outcome's scale.
    treatment : mapping, DataFrame or array, default=None
        P(A = a | W). With two numeric arms it may be the n values of P(A = the larger | W).
    response : mapping, DataFrame or array, default=None
        P(outcome observed | A = a, W). Requires `delta`.
    recorded : array of shape (n,), default=None
        P(treatment recorded | W). Requires `treatment_delta`.
    """

    outcome: Any = None
    treatment: Any = None
    response: Any = None
    recorded: Any = None


class Roles(NamedTuple):
    """The keywords of `PointEstimator.fit`, which documents them."""

    outcome: Hashable
    treatment: Any
    covariates: Iterable[Hashable]
    delta: Hashable | None = None
    weights: Hashable | None = None
    id: Hashable | None = None
    strata: Hashable | None = None
    treatment_delta: Hashable | None = None
    treatment_covariates: Iterable[Hashable] | None = None
    treatment_probabilities: Any = None
    folds: Any = None
    predictions: Predictions | None = None
    continuous_treatment: Any = ()


def read_point_data(
    frame: Any, roles: Roles, q_bounds: Any, extra_roles: Mapping[Hashable, str] = {}, for_policies: bool = False
) -> PointData:
    """Read the columns in `roles` and in `extra_roles`, which maps a column name to its role.

    Only `for_policies` may the treatment be a dose or a vector.
    """
    table = Table(frame)
    units = Units.read(table, roles.weights, roles.id)
    if units.included_count < table.row_count:
        table = table.restrict_to_rows(units.included_mask)
    outcome = Outcome.read(table, roles.outcome, roles.delta, q_bounds, units)
    folds = None if roles.folds is None else Folds.read(table, roles.folds, units)
    names = roles.treatment if isinstance(roles.treatment, list) else [roles.treatment]
    dose_supports, policy_treatment, recorded = read_dose_supports(roles.continuous_treatment, names), None, None
    if for_policies:
        policy_treatment = Treatment.read(table, names, dose_supports, units.included_mask)
        treatment = policy_treatment.column
    elif dose_supports or len(names) > 1:
        raise CapabilityError(
            f"treatment={roles.treatment!r} is a dose or a vector, and has no arms to compare. "
            "Specify policies, as in TMLE(policies=[Shift(0), Shift(0.5, cap=4)])."
        )
    else:
        treatment, recorded = _read_arms(table, roles, units)
    covariates, treatment_covariates, strata = _read_covariates(table, roles)
    data = PointData(
        covariates,
        treatment_covariates,
        treatment,
        outcome,
        units,
        recorded,
        strata,
        folds=folds,
        extra_columns={
            name: read_covariate(table.get_raw_column(name, role), name) for name, role in extra_roles.items()
        },
        policy_treatment=policy_treatment,
    ).validate()
    if roles.predictions is not None:
        data = replace(data, supplied_predictions=_read_predictions(roles.predictions, data))
    if roles.treatment_probabilities is not None:
        data = replace(data, known_propensity=_read_known_propensity(table, roles.treatment_probabilities, data))
    return data


def read_arm_values(
    source: Any, nuisance: str, error_context: str, arms: tuple[Any, ...], row_count: int
) -> FloatArray:
    """Return a (K, n) copy of finite values, which are probabilities for any nuisance but "outcome"."""
    if isinstance(source, pd.DataFrame) and set(source.columns) == set(arms):
        source = dict(source.items())
    if isinstance(source, Mapping) and set(source) != set(arms):
        raise DataError(f"{error_context} has the keys {list(source)}, but the arms are {list(arms)}.")
    try:
        if isinstance(source, Mapping):
            values = np.array([source[arm] for arm in arms], dtype=np.float64)
        else:
            values = np.array(np.asarray(source).T, dtype=np.float64, order="C")
    except TypeError, ValueError:
        raise DataError(f"{error_context} must hold {row_count} numbers for each of the arms {list(arms)}.") from None
    if nuisance == "treatment" and len(arms) == 2 and values.shape == (row_count,):
        if infer_treated_code(arms) is None and (values != 0.5).any():
            raise DataError(
                f"{error_context} does not say which of the arms {list(arms)} it is for. "
                "Map each arm to its probability."
            )
        values = np.array([1 - values, values])
    if values.shape != (len(arms), row_count):
        raise DataError(
            f"{error_context} has shape {values.T.shape}. It needs {(row_count, len(arms))}: "
            f"one row per row of the frame, and one column for each of the arms {list(arms)}."
        )
    if not isinstance(source, Mapping):
        check_column_order(values, arms, error_context)
    if count := np.count_nonzero(~np.isfinite(values).all(axis=0)):
        raise DataError(f"{error_context} is missing or infinite in {format_count(count)}. Every row needs a value.")
    if nuisance != "outcome" and (outside_count := count_outside_unit_interval(values)):
        raise DataError(f"{error_context} is outside [0, 1] in {format_count(outside_count)}. Give probabilities.")
    return values


def count_outside_unit_interval(values: FloatArray) -> int:
    """Count the rows in which one of (K, n) values is outside [0, 1] by more than rounding error."""
    if values.min() >= 0 and values.max() <= 1:
        return 0
    return int(np.count_nonzero((np.abs(values - 0.5) > 0.5 + 1e-9).any(axis=0)))


def _read_arms(table: Table, roles: Roles, units: Units) -> tuple[Column, Column | None]:
    """Return the treatment and its `treatment_delta` indicator."""
    name = roles.treatment
    treatment, missing_mask = table.read_incomplete_label_column(name, "treatment")
    recorded = read_response(table, roles.treatment_delta, name, missing_mask, "treatment", "treatment_delta")
    if not 2 <= (arm_count := treatment.width + 1) <= MAX_ARMS:
        location = " among the rows of positive weight" if units.included_count < table.row_count else ""
        raise DataError(
            f"The treatment column {name!r} has {format_count(arm_count, 'distinct value')}{location}. "
            f"It must define from 2 to {MAX_ARMS} arms: group a dose into levels."
        )
    return _order_control_first(treatment), recorded


def _order_control_first(treatment: Column) -> Column:
    """Swap two alphabetically sorted arms if the label of the second identifies it as the control."""
    levels = treatment.levels or ()
    if len(levels) != 2 or not all(isinstance(level, str) for level in levels) or levels[0] > levels[1]:
        return treatment
    first, second = (re.sub(r"[\W_]", "", level.lower()) for level in levels)
    if first in CONTROL_LABELS or second not in {*CONTROL_LABELS, *(prefix + first for prefix in NEGATION_PREFIXES)}:
        return treatment
    return Column(treatment.name, 1 - treatment.values, levels[::-1])


def _read_covariates(table: Table, roles: Roles) -> tuple[Design, Design, Column | None]:
    """Return the covariates, the treatment covariates and the strata. Both designs include the strata."""
    covariates = treatment_covariates = table.read_design(roles.covariates)
    columns = {column.name: column for column in covariates.columns}
    if (subset := roles.treatment_covariates) is not None:
        names = dict.fromkeys([subset] if isinstance(subset, str) else subset)
        if unknown_names := [name for name in names if name not in columns]:
            raise DataError(
                f"treatment_covariates names {unknown_names}, which covariates does not. List every adjustment "
                "variable in covariates, and in treatment_covariates those that the treatment depends on."
            )
        treatment_covariates = Design(tuple(columns[name] for name in names), table.row_count)
    if roles.strata is None:
        return covariates, treatment_covariates, None
    if isinstance(roles.strata, list):
        raise DataError("strata takes one name, not a list. To cross columns, combine their labels in a new column.")
    is_covariate = roles.strata in list(columns)
    strata = table.read_label_column(roles.strata, "stratifying covariate" if is_covariate else "strata")
    if (count := strata.width + 1) > MAX_STRATA:
        raise DataError(f"The strata column {roles.strata!r} has {count} values. Group it into at most {MAX_STRATA}.")
    if is_covariate:
        return covariates, treatment_covariates, strata
    return covariates.with_first_column(strata), treatment_covariates.with_first_column(strata), strata


def _read_predictions(predictions: Any, data: PointData) -> dict[str, FloatArray]:
    """Return each supplied nuisance as a (K, n) array, or (1, n) for `recorded`."""
    if not isinstance(predictions, Predictions):
        raise DataError(f"predictions must be a cleverly.Predictions, not a {type(predictions).__name__}.")
    if predictions.response is not None and data.outcome.response is None:
        raise DataError("predictions.response was supplied without delta=, the column that it predicts.")
    if predictions.recorded is not None and data.recorded is None:
        raise DataError("predictions.recorded was supplied without treatment_delta=, the column that it predicts.")
    arrays = {}
    for name, source in vars(predictions).items():
        if source is not None:
            by_arm, arms = ({"any": source}, ("any",)) if name == "recorded" else (source, data.arms)
            arrays[name] = read_arm_values(by_arm, name, f"predictions.{name}", arms, data.covariates.row_count)
    if "treatment" in arrays and (count := np.count_nonzero(np.abs(arrays["treatment"].sum(axis=0) - 1) > 1e-3)):
        warn(f"predictions.treatment does not sum to one over the arms in {format_count(count)}. It is not normalized.")
    return arrays


def _read_known_propensity(table: Table, source: Any, data: PointData) -> FloatArray:
    """Return (K, n) probabilities from a column name, a number or an array, or a mapping of each arm to one."""
    keyword, included_mask = "treatment_probabilities", data.units.included_mask
    if data.policy_treatment is not None and (doses := data.policy_treatment.doses):
        raise CapabilityError(
            f"{keyword} cannot describe the continuous dose {doses[0].name!r}. "
            "Omit it, so that treatment_learner estimates the density ratio."
        )
    if data.is_propensity_restricted or "treatment" in data.supplied_predictions:
        conflict = "treatment_covariates" if data.is_propensity_restricted else "predictions.treatment"
        raise DataError(f"{keyword} fixes the propensity score. Omit {conflict}.")
    if data.recorded is not None:
        raise CapabilityError(
            f"{keyword} cannot be used with treatment_delta: the design does not fix the probability of each arm "
            "among the rows whose treatment was recorded. Omit it, so that treatment_learner estimates that."
        )

    def read_values(entry: Any) -> Any:
        if isinstance(entry, Mapping):
            return {arm: read_values(arm_entry) for arm, arm_entry in entry.items()}
        if isinstance(entry, str):
            return table.read_numeric_column(entry, keyword)
        return np.full(table.row_count, entry) if np.ndim(entry) == 0 else entry

    propensity = read_arm_values(read_values(source), "treatment", keyword, data.arms, table.row_count)
    if count := np.count_nonzero((np.abs(propensity.sum(axis=0) - 1) > 1e-6) & included_mask):
        raise DataError(f"{keyword} does not sum to one over the arms in {format_count(count)}.")
    for arm, zero_mask, arm_mask in zip(data.arms, (propensity <= 0) & included_mask, data.arm_masks, strict=True):
        if count := np.count_nonzero(zero_mask & arm_mask):
            raise DataError(f"{keyword} gives arm {arm!r} probability zero in {format_count(count)} that received it.")
        if count := np.count_nonzero(zero_mask):
            raise CapabilityError(
                f"{keyword} gives arm {arm!r} probability zero in {format_count(count)}, so its mean is not "
                "identified there. Restrict the frame to the rows that could receive every arm."
            )
    return propensity
