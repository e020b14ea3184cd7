"""Migrations of this package's classes from version 1 of the saved-result format."""

from cleverly.data import Column, Design, Folds, Outcome, OutcomeScale, Units
from cleverly.serialization import register_renamed

register_renamed("data.Column", Column)
register_renamed("data.Design", Design, n="row_count")
register_renamed("data.Folds", Folds)
register_renamed("data.Scale", OutcomeScale)
register_renamed("data.Outcome", Outcome, rows="observed_mask", binary="is_binary")
register_renamed(
    "data.Units",
    Units,
    present="included_mask",
    n="included_count",
    weighted="is_weighted",
    origins="source_units",
    copies="multiplicities",
)
