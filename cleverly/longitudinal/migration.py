"""Load the longitudinal classes of format version 1."""

from typing import Any

from cleverly.inference.migration import migrate_result
from cleverly.longitudinal.core.trace import Convergence
from cleverly.longitudinal.results.incremental import IncrementalResult
from cleverly.longitudinal.results.parameters import Parameter, Timeline
from cleverly.longitudinal.results.result import LongitudinalResult, MSMResult
from cleverly.serialization import register_migration, register_renamed

register_renamed("longitudinal.Convergence", Convergence)
register_renamed("longitudinal.Parameter", Parameter)
register_renamed(
    "longitudinal.Timeline",
    Timeline,
    nodes="node_count",
    timed="is_time_indexed",
    absorbing="is_absorbing",
    binary="is_binary",
)


def _select_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in ("parameters", "timeline", "convergence", "unprojected") if name in fields}


@register_migration("longitudinal.LongitudinalResult")
@register_migration("longitudinal.IsotonicResult")
def migrate_longitudinal_result(fields: dict[str, Any]) -> LongitudinalResult:
    """Version 1 stores `isotonic_moves`, which follows from `unprojected`."""
    return migrate_result(LongitudinalResult, fields, **_select_fields(fields))


@register_migration("longitudinal.GComputationResult")
def migrate_gcomputation_result(fields: dict[str, Any]) -> LongitudinalResult:
    """Version 1 ends the description with placeholder `g_bounds`, which its summary omits."""
    description = (*fields["description"][:-1], f"reference {fields['reference']!r}")
    return migrate_longitudinal_result(fields | {"description": description})


@register_migration("longitudinal.IncrementalResult")
def migrate_incremental_result(fields: dict[str, Any]) -> IncrementalResult:
    """Keep the multipliers as well."""
    return migrate_result(IncrementalResult, fields, **_select_fields(fields), deltas=fields["deltas"])


@register_migration("longitudinal.MSMResult")
def migrate_msm_result(fields: dict[str, Any]) -> MSMResult:
    """Keep the terms and the link."""
    return migrate_result(MSMResult, fields, terms=fields["terms"], link=fields["link"])
