"""`gate --against REF`: compare with a git revision, and require an amendment for each relaxed rule."""

import math
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from cleverly.evidence.commands.outcome import StudyOutcome
from cleverly.evidence.names import FAIL, PASS, SeriesKey, format_truncated_list, match_wildcard
from cleverly.evidence.reporting.record import build_record
from cleverly.evidence.storage.evidence import Evidence
from cleverly.evidence.storage.formats import VERDICTS_FILE, VerdictRecord, parse_verdict_record
from cleverly.evidence.storage.freshness import DIGEST_TOLERANCE, compute_max_change
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.cells import Clause
from cleverly.evidence.workspace import CONFIG_FILE, Workspace
from cleverly.exceptions import CleverlyError, EvidenceError

FORBIDDEN_CHANGE = "forbidden"  # no amendment permits it

type CellRecord = dict[str, Any]  # one item of `cells` in verdicts.json
type ClauseRecord = list[Any]  # [name, label, low, high, outside]


class Baseline:
    """The published evidence at the git revision `ref`."""

    def __init__(self, workspace: Workspace, ref: str) -> None:
        self.workspace, self.ref = workspace, ref
        commit = self._run_git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if commit is None:
            raise CleverlyError(f"--against: git cannot find the revision {ref!r}; a shallow clone may lack it")
        self.commit = commit.decode().strip()

    def find_removed_studies(self) -> list[StudyOutcome]:
        """Return an objection for each study that was removed without a reason under `[retired]`."""
        listing = self._run_git("ls-tree", "-z", "--name-only", self.commit, "reports/") or b""
        names = [path.removeprefix("reports/") for path in listing.decode().split("\0") if path]
        retired = self.workspace.config.get("retired", {})
        objection = f"it was a study at {self.ref}; give the reason under [retired] in {CONFIG_FILE}"
        return [
            StudyOutcome(name, objections=[objection])
            for name in names
            if name not in self.workspace.study_files and not retired.get(name) and self._read_file(name, VERDICTS_FILE)
        ]

    def compare_study(self, study: Study, evidence: Evidence, outcome: StudyOutcome) -> StudyOutcome:
        """Return `outcome` with the errors, objections and notes of the comparison."""
        content = self._read_file(study.name, VERDICTS_FILE)
        if content is None:
            return outcome.with_messages(notes=[f"new since {self.ref}"])
        try:
            old_record = parse_verdict_record(content)
            old_evidence = Evidence.parse(partial(self._read_file, study.name))
        except EvidenceError as error:
            return outcome.with_messages([f"at {self.ref}: {error}"])
        new_record = build_record(study, outcome.verdicts)
        errors, notes, changed_law_keys = self._compare_rows(study, old_evidence, evidence)
        new_verdicts = {cell["id"]: cell["verdict"] for cell in new_record["cells"]}
        for cell in old_record["cells"]:
            if (verdict := new_verdicts.get(cell["id"], cell["verdict"])) != cell["verdict"]:
                notes.append(f"{cell['id']}: {cell['verdict']} at {self.ref}, now {verdict}")
        return outcome.with_messages(errors, _find_objections(study, old_record, new_record, changed_law_keys), notes)

    def _compare_rows(self, study: Study, old: Evidence, new: Evidence) -> tuple[list[str], list[str], set[SeriesKey]]:
        """Return the errors, the notes on changed estimates, and the series whose rows changed with their law."""
        errors, notes, changed_law_keys = [], [], set()
        for key in sorted(old.rows.keys() & new.rows.keys() & study.series.keys()):
            old_entry, new_entry, name = old.entries[key], new.entries[key], study.series[key].name
            estimate_change = compute_max_change(old.rows[key], new.rows[key], "estimate")
            truth_change = compute_max_change(old.rows[key], new.rows[key], "truth")
            if max(estimate_change, truth_change) <= study.replay_tolerance:
                continue
            notes.append(f"{name}: estimates changed by up to {estimate_change:.2g} SE since {self.ref}")
            if old_entry.fingerprint == new_entry.fingerprint and old.dependencies == new.dependencies:
                errors.append(f"{name}: rows changed since {self.ref}, though no code or declaration did")
            if old_entry.samples is None or new_entry.samples is None:
                has_new_samples = old_entry.fingerprint.law != new_entry.fingerprint.law
            else:
                has_new_samples = abs(old_entry.samples - new_entry.samples) > DIGEST_TOLERANCE
            has_same_seed = old_entry.fingerprint.declaration["seed"] == study.seed
            if has_same_seed and (has_new_samples or truth_change > study.replay_tolerance):
                changed_law_keys.add(key)
        return errors, notes, changed_law_keys

    def _read_file(self, study_name: str, file_name: str) -> bytes | None:
        return self._run_git("cat-file", "blob", f"{self.commit}:./reports/{study_name}/{file_name}")

    def _run_git(self, *arguments: str) -> bytes | None:
        """Return the command's output, or None if it fails."""
        try:
            process = subprocess.run(["git", *arguments], cwd=self.workspace.root, capture_output=True, check=False)
        except FileNotFoundError:
            raise CleverlyError("--against requires git, which is not on the PATH") from None
        return None if process.returncode else process.stdout


def _find_objections(
    study: Study, old: VerdictRecord, new: VerdictRecord, changed_law_keys: set[SeriesKey]
) -> list[str]:
    """List the withdrawn amendments, and the relaxations that no new amendment covers."""
    objections = [
        f"an amendment was withdrawn from the page: {amendment['reason']}"
        for amendment in old["amendments"]
        if amendment not in new["amendments"]
    ]
    # An amendment that the revision already had covers an earlier change.
    amendments = [amendment for amendment in study.amendments if asdict(amendment) not in old["amendments"]]
    new_cells, unamended_ids = {cell["id"]: cell for cell in new["cells"]}, defaultdict(list)
    for cell in old["cells"]:
        permitted_changes = {
            amendment.change for amendment in amendments if match_wildcard(amendment.cells, cell["id"])
        }
        for change, description in _iter_relaxations(cell, new_cells.get(cell["id"]), old, new, changed_law_keys):
            if change not in permitted_changes:
                unamended_ids[change, description].append(cell["id"])
    for (change, description), cell_ids in unamended_ids.items():
        remedy = "" if change == FORBIDDEN_CHANGE else f'; declare Amendment("{change}", ...)'
        objections.append(f"{description}: {format_truncated_list(cell_ids, 1)}{remedy}")
    return objections


def _iter_relaxations(
    old_cell: CellRecord,
    new_cell: CellRecord | None,
    old: VerdictRecord,
    new: VerdictRecord,
    changed_law_keys: set[SeriesKey],
) -> Iterator[tuple[str, str]]:
    """Yield the kind of amendment that each change of one cell requires, and a description of the change."""
    if new_cell is None or set(map(tuple, old_cell["series"])) != set(new_cell["series"]):
        yield "removal", "a cell was removed, or reads other fits"
        return
    if old["seed"] != new["seed"]:
        yield "seed", "the seed changed"
    if changed_law_keys & set(new_cell["series"]):
        yield "law", "the law changed"
    for old_clause in old_cell["clauses"]:
        if not any(_is_at_least_as_strict(new_clause, old_clause) for new_clause in new_cell["clauses"]):
            yield "margin", f"the margin of {old_clause[1]} was loosened or dropped"
    if "plugin" in new_cell and "plugin" not in old_cell:
        yield "margin", "a plug-in diagnostic is now judged instead of the interval"
    if new_cell["failure_budget"] > old_cell["failure_budget"]:
        yield "margin", "the failure budget was raised"
    if new["replay_tolerance"] > old["replay_tolerance"]:
        yield "margin", "the replay tolerance was loosened"
    if "reporting" in new_cell and ("reporting" not in old_cell or _is_policy_looser(old_cell, new_cell)):
        yield "demotion", "a cell was demoted to reporting, or its policy allows a worse value"
    if old_cell["verdict"] != PASS and new_cell["count"] != old_cell["count"]:
        if old_cell["verdict"] == FAIL:
            yield FORBIDDEN_CHANGE, "the count of a failed cell changed, which is never allowed"
        else:
            yield "extension", "the count changed on a cell that was not green"


def _parse_clause(record: ClauseRecord) -> Clause:
    _, label, low, high, outside = record
    return Clause(label, -math.inf if low is None else low, math.inf if high is None else high, outside)


def _is_at_least_as_strict(new_record: ClauseRecord, old_record: ClauseRecord) -> bool:
    """Whether every interval that passes the new clause also passes the old one."""
    new, old = _parse_clause(new_record), _parse_clause(old_record)
    inner, outer = (old, new) if new.outside else (new, old)
    is_comparable = new_record[:2] == old_record[:2] and new.outside == old.outside
    return is_comparable and outer.low <= inner.low and inner.high <= outer.high


def _is_policy_looser(old_cell: CellRecord, new_cell: CellRecord) -> bool:
    old_worst = old_cell["reporting"]["worst"]
    clauses = {record[0]: _parse_clause(record) for record in new_cell["clauses"]}
    return any(
        name not in old_worst or clauses[name].is_worse(value, old_worst[name])
        for name, value in new_cell["reporting"]["worst"].items()
        if name in clauses
    )
