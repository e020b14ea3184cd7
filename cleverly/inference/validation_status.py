"""The validation status of an estimate: which registered studies evaluated its configuration.

A configuration lists the traits of a fit: the estimator, the design, each setting that differs from its default,
and the types of intervention. The harness records the configurations that studies fit, and `cleverly report`
writes those of passing studies to `support.json`. An estimate is supported only if it has exactly the same
traits, in any order. A new setting is a trait unless it is in `_NEUTRAL_SETTINGS`, so it starts as experimental.
"""

import inspect
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from cleverly.data import Units
from cleverly.inference.status import get_degrees_of_freedom

_SEPARATOR = "; "

# These select what is reported or how it is computed, and change the distribution of no estimate or Wald interval.
_NEUTRAL_SETTINGS = {"random_state", "n_jobs", "progress", "verbose", "simultaneous", "n_multiplier"}
_NEUTRAL_SETTINGS |= {"estimands", "reference", "horizons", "n_bootstrap", "bootstrap_resampling", "bootstrap_interval"}
# `FitTraits` describes the interventions.
_NEUTRAL_SETTINGS |= {"regimens", "policies"}
# These refer to the columns, rows or units of one sample, so only their presence is comparable.
_SAMPLE_SPECIFIC_SETTINGS = {"formula", "q_bounds", "ordering", "candidates", "lambdas", "selection_split", "terms"}
# Stored evidence holds configurations as text, so their order must not follow an estimator's signature.
# A setting that is not listed comes last.
_SETTING_ORDER = """
    strategy preorder ordering candidates lambdas treatment_candidates learner_folds oat_design selection_folds
    selection_inner_folds selection_split selection_estimand patience loss penalty outcome_learner pseudo_learner
    treatment_learner censoring_learner missingness_learner outcome_by_arm ratio density_bins repeats fluctuation
    target_weights g_bounds q_bounds alpha_sig msm alpha survival_model targeting step_size max_iter tol isotonic
"""
_SETTING_RANKS = {name: rank for rank, name in enumerate(_SETTING_ORDER.split())}


class FitTraits(NamedTuple):
    """What the data and the interventions of a fit add to the settings of its estimator."""

    design: Mapping[str, Any] = {}  # each trait of the data, and whether it holds
    unused_settings: Iterable[str] = ()  # the settings that have no effect in this design
    interventions: Mapping[str, Iterable[str]] = {}  # by estimand, the types of intervention that define it
    resolved_settings: Mapping[str, Any] = {}  # by keyword, the value that replaced a default such as None


def list_traits(
    estimator: Any, fit_traits: FitTraits, estimands: Sequence[str], units: Units, is_cross_fitted: bool
) -> tuple[tuple[str, ...], ...]:
    """List the traits of each estimand of a fit."""
    design = {
        **fit_traits.design,
        "weights": units.is_weighted,
        "clusters": units.clusters is not None,
        "few clusters": get_degrees_of_freedom(units) is not None,
    }
    settings = _format_settings(estimator, {"n_folds", *fit_traits.unused_settings}, fit_traits.resolved_settings)
    shared_traits = (
        type(estimator).__name__,
        "cross-fitted" if is_cross_fitted else "in sample",
        *(trait for trait, is_true in design.items() if is_true),
        *(settings[name] for name in sorted(settings, key=lambda name: _SETTING_RANKS.get(name, len(_SETTING_RANKS)))),
    )
    return tuple((*shared_traits, *fit_traits.interventions.get(name, ())) for name in estimands)


def format_configuration(traits: Sequence[str], estimand: str, status: str) -> str:
    """Join the traits, the estimand's family ("ey" for ey1 and ey[low]) and the status. No traits give ""."""
    return _SEPARATOR.join([*traits, estimand.partition("[")[0].rstrip("01"), status]) if traits else ""


def get_supporting_studies(configuration: str) -> tuple[str, ...]:
    return load_supported_configurations().get(sort_traits(configuration), ())


def sort_traits(configuration: str) -> tuple[str, ...]:
    return tuple(sorted(configuration.split(_SEPARATOR)))


@cache
def load_supported_configurations() -> dict[tuple[str, ...], tuple[str, ...]]:
    """Load the studies that support each configuration, by its sorted traits."""
    content = json.loads(files(__package__).joinpath("support.json").read_text("utf-8"))
    return {sort_traits(name): tuple(studies) for name, studies in content["configurations"].items()}


def _format_settings(
    instance: Any, skipped_names: Collection[str] = (), resolved_values: Mapping[str, Any] = {}
) -> dict[str, str]:
    """Format each constructor argument that differs from its default as "name=value". Fitted state is never read."""
    instance_type: type = type(instance)
    settings = {}
    for name, default in _get_parameter_defaults(instance_type):
        value = resolved_values[name] if name in resolved_values else getattr(instance, name, default)
        if value is default or name in skipped_names or (isinstance(value, str | int | float) and value == default):
            continue
        if name in _SAMPLE_SPECIFIC_SETTINGS:
            settings[name] = f"{name}=given"
        elif (text := _format_value(value)) != _format_value(default):
            settings[name] = f"{name}={text}"
    return settings


def _format_value(value: Any) -> str:
    if value is None or isinstance(value, str | bool):
        return str(value)
    if isinstance(value, int | float):
        return f"{value:g}"
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        texts = [_format_value(element) for element in value]
        return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"
    if inspect.isroutine(value):
        return "function"
    settings = _format_settings(value) if is_dataclass(value) or hasattr(value, "get_params") else {}
    return type(value).__name__ + (f"({', '.join(settings.values())})" if settings else "")


@cache
def _get_parameter_defaults(instance_type: type) -> list[tuple[str, Any]]:
    parameters = inspect.signature(instance_type).parameters
    return [(name, parameter.default) for name, parameter in parameters.items() if name not in _NEUTRAL_SETTINGS]
