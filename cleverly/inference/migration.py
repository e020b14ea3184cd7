"""Load the inference classes of format version 1."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from cleverly.inference.bootstrap import Bootstrap
from cleverly.inference.estimates import Estimates
from cleverly.inference.intervals import InferenceOptions
from cleverly.inference.result import LOADED_DIAGNOSTICS, EstimatorResult
from cleverly.serialization import register_renamed

register_renamed("inference.Inference", InferenceOptions)
register_renamed("inference.Bootstrap", Bootstrap)
register_renamed("inference.Estimates", Estimates, inference="options")


def migrate_result[R: EstimatorResult](result_type: type[R], old_fields: Mapping[str, Any], /, **new_fields: Any) -> R:
    """Build a result from those version 1 `old_fields` that `EstimatorResult` has, and from `new_fields`."""
    values = {field.name: old_fields[field.name] for field in fields(EstimatorResult) if field.name in old_fields}
    values |= {"options": old_fields["inference"], "diagnostics_source": LOADED_DIAGNOSTICS}
    return result_type(**values | new_fields)
