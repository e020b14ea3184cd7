"""Check stored rows against the study's current declaration, and against the rows of a replay."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleverly.evidence.names import SeriesKey
from cleverly.evidence.r.function import RFunction
from cleverly.evidence.rows import (
    NUMERIC_COLUMNS,
    R_INPUT_COLUMN,
    fill_truth,
    get_extra_column_names,
    get_inference_scale_column,
    get_numeric_column,
    get_replayable_replications,
    get_replications,
    select_replications,
)
from cleverly.evidence.scenarios import Series
from cleverly.evidence.storage.dependencies import DependencyVersions
from cleverly.evidence.storage.evidence import Evidence
from cleverly.evidence.storage.fingerprints import Fingerprint
from cleverly.evidence.study import Study

DIGEST_TOLERANCE = 1e-8  # for the numeric digest of a sample or of the arguments sent to R


@dataclass(frozen=True)
class FreshnessStatus:
    """Stored evidence compared with the current study, fingerprints and dependency versions."""

    study: Study
    evidence: Evidence
    fingerprints: dict[SeriesKey, Fingerprint]
    versions: DependencyVersions

    @cached_property
    def dependency_changes(self) -> list[str]:
        return self.versions.describe_changes(self.evidence.dependencies)

    def get_reusable_rows(self, keys: Iterable[SeriesKey]) -> dict[SeriesKey, pa.Table]:
        """Return the well-formed rows of each series whose declaration is unchanged, up to its current count."""
        reusable_rows = {}
        for key in keys:
            entry, rows, series = self.evidence.entries.get(key), self.evidence.rows.get(key), self.study.series[key]
            if entry and rows is not None and entry.fingerprint.declaration == self.fingerprints[key].declaration:
                rows = rows.filter(pc.field("replication") < series.count)
                if _is_well_formed(rows, series):
                    reusable_rows[key] = rows
        return reusable_rows

    def should_replay(self, key: SeriesKey) -> bool:
        return bool(self.dependency_changes) or self.evidence.entries[key].fingerprint != self.fingerprints[key]

    def find_errors(self) -> list[str]:
        """List the reasons that the stored rows cannot be judged."""
        if not self.evidence.entries:
            return ["the study has never run"]
        return [
            f"{series.name}: {error}" for series in self.study.series.values() if (error := self._find_error(series))
        ]

    def _find_error(self, series: Series) -> str:
        entry, declaration = self.evidence.entries.get(series.key), self.fingerprints[series.key].declaration
        if entry is None:
            return "no rows are stored"
        stored_declaration = entry.fingerprint.declaration
        if changed_fields := [name for name, value in declaration.items() if stored_declaration.get(name) != value]:
            return f"its {' and '.join(changed_fields)} changed"
        if entry.pending and isinstance(series.implementation, RFunction):
            return ""
        rows = self.get_reusable_rows([series.key]).get(series.key)
        if rows is None:
            return "its rows are missing, duplicated or out of order"
        if (stored_count := len(rows) // len(series.estimands)) < series.count or entry.pending:
            return f"{stored_count:,} of {series.count:,} replications are stored"
        return "" if fill_truth(rows, series) is rows else "the stored truth differs from the law's"


def _is_well_formed(rows: pa.Table, series: Series) -> bool:
    """Check that each stored replication has each estimand once, in order, on its declared scale."""
    replications, estimand_count = get_replications(rows), len(series.estimands)
    expected_replications = np.repeat(np.sort(replications[replications >= 0]), estimand_count)
    if not np.array_equal(rows["replication"].to_numpy(), expected_replications):
        return False
    estimand_index = np.tile(np.arange(estimand_count), len(replications))
    scales = [series.scenario.law.scales[estimand] for estimand in series.estimands]
    return all(
        rows[name].equals(pa.chunked_array([pa.array(values).take(estimand_index)]))
        for name, values in (("estimand", series.estimands), ("scale", scales))
    )


def describe_difference(stored: pa.Table, replayed: pa.Table, tolerance: float, input_only: bool = False) -> str:
    """Describe the first difference between stored and replayed rows of the same replications, or return "".

    `tolerance` is in standard errors. Rows lost to a timeout or a crash are skipped, because no replay can
    confirm them. With `input_only`, only the truth and the digest of the input to R are compared.
    """
    replications = np.intersect1d(get_replayable_replications(stored), get_replications(replayed))
    thresholds = tolerance * _compute_error_scales(stored)[np.isin(stored["replication"].to_numpy(), replications)]
    stored, replayed = select_replications(stored, replications), select_replications(replayed, replications)
    truth_change = get_inference_scale_column(stored, "truth") - get_inference_scale_column(replayed, "truth")
    stored_digests, replayed_digests = (get_numeric_column(rows, R_INPUT_COLUMN) for rows in (stored, replayed))
    masks = {
        "the truth": np.abs(truth_change) > thresholds,
        "the input to R": _find_mismatches(stored_digests, replayed_digests, DIGEST_TOLERANCE),
    }
    if not input_only:
        masks |= _compare_results(stored, replayed, tolerance, thresholds)
    for name, mask in masks.items():
        if mask.any():
            index = int(mask.argmax())
            location = f"replication {stored['replication'][index]}, {stored['estimand'][index]}"
            if name in NUMERIC_COLUMNS:
                location += f": {stored[name][index]} became {replayed[name][index]}"
            return f"{name} differs in {mask.sum():,} of {len(mask):,} rows (first at {location})"
    return ""


def compute_max_change(old: pa.Table, new: pa.Table, column: str) -> float:
    """Return the largest change of `column` over the rows that both tables have, in standard errors."""
    keys = ["replication", "estimand"]
    old_values = old.select(keys).append_column("old", [get_inference_scale_column(old, column)])
    new_values = new.select(keys).append_column("new", [get_inference_scale_column(new, column)])
    pairs = old_values.append_column("scale", [_compute_error_scales(old)]).join(new_values, keys, join_type="inner")
    with np.errstate(all="ignore"):
        changes = np.abs(pairs["new"].to_numpy() - pairs["old"].to_numpy()) / pairs["scale"].to_numpy()
    return float(np.fmax.reduce(changes, initial=0.0))


def _compare_results(old: pa.Table, new: pa.Table, tolerance: float, thresholds: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each field of a fit's result, the mask of the rows in which it differs."""
    masks = {"the failure status": old["error"].is_valid().to_numpy() != new["error"].is_valid().to_numpy()}
    for name in ("estimate", "ci_lower", "ci_upper", "initial_estimate", "std_error"):
        get_column = get_numeric_column if name == "std_error" else get_inference_scale_column
        masks[name] = _find_mismatches(get_column(old, name), get_column(new, name), thresholds)
    for name in sorted({"pvalue", *get_extra_column_names(old), *get_extra_column_names(new)} - {R_INPUT_COLUMN}):
        old_values, new_values = get_numeric_column(old, name), get_numeric_column(new, name)
        masks[name] = _find_mismatches(old_values, new_values, tolerance * np.fmax(np.abs(old_values), 1))
    masks["status"] = pc.not_equal(old["status"].fill_null(""), new["status"].fill_null("")).to_numpy()
    return masks


def _compute_error_scales(rows: pa.Table) -> np.ndarray:
    """Return each row's standard error or, where it has none, the standard deviation of its estimand's estimates."""
    scales, estimates = get_numeric_column(rows, "std_error").copy(), get_inference_scale_column(rows, "estimate")
    missing_mask = ~(np.isfinite(scales) & (scales > 0))
    for estimand in pc.unique(rows["estimand"].filter(missing_mask)):
        estimand_mask = pc.equal(rows["estimand"], estimand).to_numpy()
        finite_estimates = estimates[estimand_mask & np.isfinite(estimates)]
        scales[estimand_mask & missing_mask] = finite_estimates.std() if finite_estimates.size else 0.0
    return scales


def _find_mismatches(old: np.ndarray, new: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return ~((np.abs(old - new) <= threshold) | (old == new) | (np.isnan(old) & np.isnan(new)))
