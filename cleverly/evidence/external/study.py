"""Build a study from external rows: accuracy for every implementation, and agreement with the subject."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cleverly.evidence.claims.primary import Accuracy, Agreement
from cleverly.evidence.external.reader import ResultsTable
from cleverly.evidence.implementations import Implementation
from cleverly.evidence.laws.base import BaseLaw, Truth
from cleverly.evidence.names import SeriesKey, describe_unknown_name
from cleverly.evidence.rows import NUMERIC_COLUMNS, RESERVED_COLUMNS, SCHEMA, build_table, mark_failures
from cleverly.evidence.scenarios import Scenario
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.cells import Cell, Source
from cleverly.exceptions import DataError

# The columns that identify a group of rows, each with the label to use if the file lacks it.
DEFAULT_GROUP_LABELS = {"scenario": "all", "estimand": "estimand", "implementation": "subject"}
GROUP_COLUMNS = list(DEFAULT_GROUP_LABELS)
MAX_GROUPS = 20_000
INTEGER_PATTERN = r"[0-9]{1,15}(\.0{1,2}|(\.[0-9]+)?e\+?[0-9]{1,2})?"  # R writes 100000 as 1e+05


class ExternalLaw(BaseLaw):
    """One scenario of a results file. It has true values, and cannot be sampled."""

    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self.truths = {}
        for estimand, group in frame.groupby("estimand", sort=False):
            is_constant = np.allclose(group.truth, group.truth.iloc[0], rtol=1e-9, atol=0)
            value = group.truth.iloc[0] if is_constant else math.nan
            self.truths[estimand] = Truth(value, group.scale.iloc[0], method="the file")
        super().__init__(name, "", {}, {estimand: truth.scale for estimand, truth in self.truths.items()})

    def truth(self, estimand: str) -> Truth:
        return self.truths[estimand]


@dataclass(frozen=True, eq=False, kw_only=True)
class ExternalStudy(Study):
    """A study with cells only for the (scenario, estimand, implementation) `groups` that a results file contains."""

    groups: Sequence[tuple[str, str, str]] = field(default=(), repr=False)

    def iter_scenarios(self, laws: Any = None) -> Iterator[Scenario]:
        return (Scenario(law, 0, self.subject) for law in self.laws)

    @cached_property
    def cells(self) -> list[Cell]:
        scenarios = {scenario.name: scenario for scenario in self.iter_scenarios()}
        implementations = {method.name: method for method in (self.subject, *self.comparators)}
        sources = {
            (scenario, estimand, name): Source(scenarios[scenario], implementations[name], estimand)
            for scenario, estimand, name in self.groups
        }
        cells = []
        for claim in self.claims:
            for (scenario, estimand, _), source in sources.items():
                subject = sources.get((scenario, estimand, self.subject.name))
                if not isinstance(claim, Agreement):
                    cells += [self._complete_cell(cell, claim) for cell in claim.cells(source)]
                elif subject and subject is not source:
                    cells.append(self._complete_cell(claim.pair(subject, source), claim))
        return cells


def build_external_study(
    table: ResultsTable, subject: str | None, truth: float | None, **study_fields: Any
) -> tuple[Study, dict[SeriesKey, pa.Table]]:
    """Return the study of `table` and its rows. `truth` is the true value for a file with no truth column."""
    frame = _standardize_rows(table, truth)
    groups = list(frame[GROUP_COLUMNS].drop_duplicates().itertuples(index=False, name=None))
    if len(groups) > MAX_GROUPS:
        raise DataError(f"{table.name} has {len(groups):,} groups to judge, and the limit is {MAX_GROUPS:,}")
    implementations = {}
    for name, group in frame.groupby("implementation", sort=False):
        has_limits = group.ci_lower.notna().any() or group.ci_upper.notna().any()
        interval = "full" if group.std_error.notna().any() else "limits" if has_limits else "none"
        implementations[name] = Implementation(name=name, interval=interval)
    if subject is not None and subject not in implementations:
        raise DataError(f"{table.name}: {describe_unknown_name('implementation', subject, implementations)}")

    rows = {}
    for key, group in frame.sort_values("replication", kind="stable").groupby(
        ["scenario", "implementation"], sort=False
    ):
        rows[key] = mark_failures(build_table({name: group[name] for name in SCHEMA.names}), implementations[key[1]])
    subject_targets = {group[:2] for group in groups if group[2] == subject}
    has_comparison = any(group[:2] in subject_targets for group in groups if group[2] != subject)
    study = ExternalStudy(
        laws=[ExternalLaw(name, group) for name, group in frame.groupby("scenario", sort=False)],
        subject=implementations.pop(subject or next(iter(implementations))),
        comparators=list(implementations.values()),
        claims=[Accuracy(), Agreement()] if has_comparison else [Accuracy()],
        groups=groups,
        replications=max(2, int(frame.replication.max()) + 1),
        n=0,
        seed=0,
        **study_fields,
    )
    return study, rows


def _parse_columns(table: ResultsTable, truth: float | None) -> pd.DataFrame:
    """Return every standard column but `replication`, with defaults for those that the file lacks."""
    columns = table.frame.columns
    if "estimate" not in columns:
        raise DataError(f"{table.name} has no estimate column; map one with --column estimate=NAME")
    if ("truth" in columns) == (truth is not None):
        raise DataError(f"{table.name} needs exactly one of a truth column (--column truth=NAME) and --truth")
    if ("ci_lower" in columns) != ("ci_upper" in columns):
        raise DataError(f"{table.name} has only one of ci_lower and ci_upper")
    numbers = dict.fromkeys(NUMERIC_COLUMNS, math.nan) | {"truth": truth} | table.parse_numeric_columns()
    frame = pd.DataFrame(numbers, index=table.frame.index)
    for name, default in DEFAULT_GROUP_LABELS.items():
        frame[name] = table.read_text_column(name) if name in columns else default
        table.reject_rows(frame[name] == "", f"{name} is empty")
    for name in ("status", "error", "scale"):
        frame[name] = table.read_text_column(name).mask(table.get_missing_mask(name)) if name in columns else None
    frame["error"] = frame.error.mask(frame.error.astype("string").str.lower().isin(("false", "0")))
    frame["scale"] = frame.scale.astype("string").fillna("identity").str.lower()
    table.reject_rows(~frame.scale.isin(("identity", "log")), "scale must be identity or log")
    scales = frame.groupby(["scenario", "estimand"], sort=False).scale
    table.reject_rows(frame.scale != scales.transform("first"), "its scale differs from its estimand's first row")
    return frame


def _standardize_rows(table: ResultsTable, truth: float | None) -> pd.DataFrame:
    """Return the validated standard columns, with missing truths imputed and incomplete rows marked as failed."""
    frame = _parse_columns(table, truth)
    blank_mask = frame.truth.isna() & frame.estimate.isna()  # a failed fit may have written no value at all
    median_truth = frame.groupby(["scenario", "estimand"], sort=False).truth.transform("median")
    frame["truth"] = frame.truth.mask(blank_mask, median_truth)
    table.reject_rows(~np.isfinite(frame.truth), "truth is missing or not finite")
    table.reject_rows(
        (frame.scale == "log") & (frame.truth <= 0), "with scale log, truth must be the ratio itself, which is positive"
    )

    frame["replication"] = _index_replications(table, frame)
    table.reject_rows(
        frame.duplicated([*GROUP_COLUMNS, "replication"]),
        "it repeats the scenario, implementation, estimand and replication of an earlier row; "
        "remove it, or map the column that distinguishes them",
    )
    paired_truth = frame.groupby(["scenario", "estimand", "replication"], sort=False).truth.transform("first")
    table.reject_rows(
        ~np.isclose(frame.truth, paired_truth, rtol=1e-6, atol=1e-12) & ~blank_mask,
        "its truth differs from that of another implementation in the same replication",
    )
    table.reject_rows(
        ~frame.duplicated(GROUP_COLUMNS, keep=False),
        "no other row has its scenario, implementation and estimand; check their spelling",
    )
    for name in () if table.is_native else ("ci_lower", "pvalue"):
        group_has_values = frame.groupby(GROUP_COLUMNS, sort=False)[name].transform("count").gt(0)
        incomplete_mask = frame[name].isna() & group_has_values & frame.estimate.notna() & frame.error.isna()
        frame["error"] = frame.error.mask(incomplete_mask, f"{name} is missing, but other rows of its group have one")
    return frame


def _index_replications(table: ResultsTable, frame: pd.DataFrame) -> Any:
    """Number the replications from 0, in the order of their labels or, with no such column, of the rows."""
    if "replication" not in table.frame:
        if frame.implementation.nunique() > 1 or set(table.frame) - RESERVED_COLUMNS:
            raise DataError(f"{table.name} has no replication column; map one with --column replication=NAME")
        return frame.groupby(GROUP_COLUMNS, sort=False).cumcount()
    table.reject_rows(table.get_missing_mask("replication"), "replication is empty")
    labels = table.read_text_column("replication")
    return pd.factorize(labels.astype(float) if labels.str.fullmatch(INTEGER_PATTERN).all() else labels, sort=True)[0]
