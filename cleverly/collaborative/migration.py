"""Migrations of the collaborative classes from format version 1."""

from functools import partial
from typing import Any

from cleverly.collaborative.derivative import DerivativeFit, PropensityPair
from cleverly.collaborative.outcome_adaptive import AdaptiveFit, AdaptiveRecord
from cleverly.collaborative.result import CTMLEResult
from cleverly.collaborative.selection import PathStep, Selection
from cleverly.collaborative.selector import SelectedFit
from cleverly.point import TMLEResult
from cleverly.point.fit import PointFit
from cleverly.point.migration import migrate_fit_fields, migrate_tmle_result
from cleverly.serialization import register_migration, register_renamed


def _migrate_fit(fit_type: type[PointFit], **fields: Any) -> PointFit:
    return fit_type(**migrate_fit_fields(fields))


register_renamed("collaborative.Step", PathStep)
register_renamed("collaborative.Selection", Selection, lazy="is_lazy", supplied="uses_supplied_predictions")
register_renamed("collaborative.Pair", PropensityPair)
register_renamed("collaborative.AdaptiveRecord", AdaptiveRecord, faults="failures")
register_renamed("collaborative.SelectedFit", partial(_migrate_fit, SelectedFit))
register_renamed("collaborative.DerivativeFit", partial(_migrate_fit, DerivativeFit))
register_renamed(
    "collaborative.AdaptiveFit",
    partial(_migrate_fit, AdaptiveFit),
    response_given_covariates="covariate_response",
    curves="stacked_curves",
    stacked_at="stacked_g_bounds",
)


@register_migration("collaborative.CTMLEResult")
def migrate_ctmle_result(fields: dict[str, Any]) -> TMLEResult:
    return migrate_tmle_result(fields, CTMLEResult)
