"""Migrations of the point-treatment classes in format version 1."""

from dataclasses import replace
from typing import Any

from cleverly.inference import EstimatorResult
from cleverly.inference.migration import migrate_result
from cleverly.point.data import PointData
from cleverly.point.diagnostics import PolicyDiagnostics
from cleverly.point.fit import PointFit
from cleverly.point.nuisances import Nuisances
from cleverly.point.result import PolicyResult, TMLEResult, collect_fit_metadata, describe_arm_fit
from cleverly.point.targeting import TargetingOptions
from cleverly.serialization import register_migration, register_renamed

_FIT_FIELDS = {"sample": "data", "base": "reference_index", "start": "initial_offsets", "withheld": "withheld_status"}

register_renamed("point.Sample", PointData, added="added_covariates")
register_renamed("point.Targeting", TargetingOptions, linear="is_linear", weighted="is_weighted")
register_renamed("point.PolicyDiagnostics", PolicyDiagnostics)


@register_migration("point.Nuisances")
def migrate_nuisances(fields: dict[str, Any]) -> Nuisances:
    predictions = {name: values for name, values in fields.items() if name != "libraries" and values is not None}
    return Nuisances(predictions, fields["libraries"])


def migrate_fit_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of `PointFit`. The fields of a subclass pass through unchanged."""
    keywords = {_FIT_FIELDS.get(name, name): value for name, value in fields.items()}
    if keywords.pop("known"):
        keywords["data"] = replace(keywords["data"], known_propensity=keywords["nuisances"].treatment)
    return keywords


@register_migration("point.Fit")
def migrate_fit(fields: dict[str, Any]) -> PointFit:
    return PointFit(**migrate_fit_fields(fields))


@register_migration("point.TMLEResult")
def migrate_tmle_result(fields: dict[str, Any], result_class: type[TMLEResult] = TMLEResult) -> TMLEResult:
    metadata = collect_fit_metadata(fields["fits"])
    return migrate_result(result_class, fields, **metadata, uses_supplied_predictions=fields["supplied"])


@register_migration("point.BaselineResult")
def migrate_baseline_result(fields: dict[str, Any]) -> EstimatorResult:
    details = [fields[name] for name in ("units", "arms", "reference", "g_bounds")]
    description = describe_arm_fit(fields["method"], fields["folds"].max() + 1, *details)
    return migrate_result(EstimatorResult, fields, description=description)


@register_migration("point.PolicyResult")
def migrate_policy_result(fields: dict[str, Any]) -> PolicyResult:
    ratios, diagnostics = fields["density_ratios"], fields["diagnostics"]
    return migrate_result(PolicyResult, fields, density_ratios=ratios, diagnostics_source=diagnostics)
