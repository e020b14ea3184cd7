"""`cleverly plan`: size a study from a pilot that shares no sample with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd
lazy from distributed import Client

from cleverly.evidence.commands.loading import load_studies
from cleverly.evidence.execution.clusters import ClusterConnection
from cleverly.evidence.execution.messages import Job
from cleverly.evidence.execution.scheduler import StudyScheduler
from cleverly.evidence.names import PASS, PENDING, UNRESOLVED
from cleverly.evidence.reporting.markdown import describe_verdict_reason, format_measurement
from cleverly.evidence.reporting.terminal import format_frame, sanitize_text
from cleverly.evidence.rows import fill_truth
from cleverly.evidence.seeds import SeedStream
from cleverly.evidence.verdicts.cells import Cell, Source
from cleverly.evidence.verdicts.draws import Draws
from cleverly.evidence.verdicts.judge import CellResult, judge_cells
from cleverly.evidence.verdicts.sizing import STUDY_PASS_PROBABILITY, compute_pass_probability, find_passing_count
from cleverly.evidence.workspace import Workspace, WorkspacePath
from cleverly.exceptions import CleverlyError

MIN_PILOT_REPLICATIONS = 20

# Gross errors to inject into the pilot's draws. A cell that passes under every one of them cannot fail.
PERTURBATIONS: list[Callable[[Draws], Draws]] = [
    lambda draws: draws.altered(shift=10 * draws.sd),
    lambda draws: draws.altered(shift=-draws.error.mean()),
    lambda draws: draws.altered(shift=9 * draws.error, stretch=0.1),
    lambda draws: draws.altered(shift=-0.9 * draws.error, stretch=10.0),
    lambda draws: replace(
        draws, rejected=~draws.rejected, extras={name: 1e9 + values for name, values in draws.extras.items()}
    ),
]


@dataclass(frozen=True)
class Plan:
    """The pass probabilities, replication counts and CPU time that a pilot predicts.

    Attributes
    ----------
    name : str
        The study's name.
    pilot : int
        The number of pilot replications.
    cells : pandas.DataFrame
        One row for each `cell`, with its `family`, whether it is `gated`, and its declared `count`. `chance` is the
        probability that it passes at that count, with each measure at a correct estimator's value wherever the pilot
        is compatible with that. `chance_as_piloted` uses the pilot's own values. `needed` is the count at which the
        whole study passes with probability 0.99. `flag` describes a cell that cannot pass or cannot fail.
    seconds, seconds_needed : float
        The study's CPU time at the declared counts and at the needed counts.
    """

    name: str
    pilot: int
    cells: pd.DataFrame
    seconds: float
    seconds_needed: float

    @property
    def chance(self) -> float:
        """The probability that every gated cell passes, if the cells are independent."""
        return float(self.cells.chance[self.cells.gated].prod())

    def __repr__(self) -> str:
        families = self.cells.groupby("family", sort=False).agg(declared=("count", "max"), needed=("needed", "max"))
        flags = [sanitize_text(f"{row.cell}: {row.flag}") for row in self.cells.itertuples() if row.flag]
        declared, needed = (timedelta(seconds=math.ceil(seconds)) for seconds in (self.seconds, self.seconds_needed))
        blocks = [
            format_frame(self.cells[["count", "chance", "chance_as_piloted", "needed", "cell"]]),
            format_frame(families.reset_index()),
            "\n".join(f"⚠️ {flag}" for flag in flags),
            f"{self.name}, from a pilot of {self.pilot:,}: every gated cell passes with chance {self.chance:.3f}.\n"
            f"CPU time: {declared} as declared, and {needed} at the needed counts.",
        ]
        return "\n\n".join(filter(None, blocks))


def plan(
    study: str,
    *,
    root: WorkspacePath = None,
    pilot: int = 500,
    jobs: int | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    client: Client | None = None,
    quiet: bool = False,
) -> Plan:
    """Size a study from a pilot on a separate seed stream. Nothing is stored.

    Parameters
    ----------
    study : str
        The study's name.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.
    pilot : int, default 500
        The number of replications of each series, at least 20.
    jobs : int, optional
        The number of fitting processes on this machine. The default is one for each core.
    scheduler : str, optional
        The address of a running Dask scheduler.
    cluster : str, optional
        The name of a cluster in `cleverly.toml`, which is started and scaled to the work.
    client : distributed.Client, optional
        A client, which stays open. At most one of `jobs`, `scheduler`, `cluster` and `client` may be set.
    quiet : bool, default False
        Show no progress.

    Returns
    -------
    Plan
        Each cell's probability of passing and the replication count that it needs, and the study's CPU time.

    Raises
    ------
    CleverlyError
        If `pilot` is below 20, or the study is declared wrongly.
    """
    if pilot < MIN_PILOT_REPLICATIONS:
        raise CleverlyError(f"pilot must be at least {MIN_PILOT_REPLICATIONS} replications, not {pilot}")
    workspace, study_scheduler = Workspace.find(root), StudyScheduler(quiet)
    (loaded,) = load_studies(workspace, study)
    declared = loaded.study
    pilot_seed = int.from_bytes(SeedStream(declared.seed, "pilot").key)
    pilot_study = replace(declared, seed=pilot_seed, replication_override=pilot)
    with (
        ClusterConnection(workspace, jobs, scheduler, cluster, client) as connection,
        replace(loaded, study=pilot_study).open_collector(connection, study_scheduler) as collector,
    ):
        request = {Job(key): np.arange(series.count) for key, series in pilot_study.series.items()}
        study_scheduler.run_tasks([collector.fit(request, "(pilot)")])
    pending_keys = {job.key for job in collector.dispatcher.unavailable_jobs}
    rows = {
        key: fill_truth(collector.get_rows(Job(key)), series)
        for key, series in pilot_study.series.items()
        if key not in pending_keys
    }
    perturbed_cells = [
        _perturb_cell(cell, perturbation, source_count)
        for perturbation in PERTURBATIONS
        for source_count in (1, None)
        for cell in pilot_study.cells
    ]
    with workspace.locate_errors(declared.file):
        results = judge_cells([*pilot_study.cells, *perturbed_cells], rows, pending_keys)

    records, cell_count, needed_counts = [], len(declared.cells), dict.fromkeys(declared.series, 0)
    for index, cell in enumerate(declared.cells):
        result, *perturbed_results = results[index::cell_count]
        needed_count = find_passing_count(result, STUDY_PASS_PROBABILITY ** (1 / cell_count), assume_ideal=True)
        probabilities = [
            math.nan
            if result.verdict == PENDING
            else compute_pass_probability(result, cell.count, assume_ideal=is_ideal)
            for is_ideal in (True, False)
        ]
        cannot_fail = all(
            compute_pass_probability(perturbed, cell.count, assume_ideal=False) > 0.5 for perturbed in perturbed_results
        )
        flag = _describe_defect(result, needed_count, cannot_fail)
        records.append((cell.id, cell.family, cell.reporting is None, cell.count, *probabilities, needed_count, flag))
        for source in cell.sources:
            needed_counts[source.key] = max(needed_counts[source.key], needed_count or cell.count)
    columns = ["cell", "family", "gated", "count", "chance", "chance_as_piloted", "needed", "flag"]
    fit_seconds = {key: collector.estimate_fit_seconds(Job(key)) for key in declared.series}
    return Plan(
        declared.name,
        pilot,
        pd.DataFrame(records, columns=columns).astype({"needed": "Int64"}),
        sum(fit_seconds[key] * series.count for key, series in declared.series.items()),
        sum(fit_seconds[key] * count for key, count in needed_counts.items()),
    )


def _perturb_cell(cell: Cell, perturbation: Callable[[Draws], Draws], source_count: int | None) -> Cell:
    """Apply `perturbation` to the first `source_count` sources of the cell, or with None to all of them."""

    def perturb_source(source: Source) -> Source:
        return source.but(transform=lambda draws: perturbation(source.transform(draws) if source.transform else draws))

    sources = [perturb_source(source) for source in cell.sources[:source_count]]
    return replace(cell, sources=[*sources, *cell.sources[len(sources) :]])


def _describe_defect(result: CellResult, needed_count: int | None, cannot_fail: bool) -> str:
    if result.verdict == PENDING:
        return "not piloted, because its comparator cannot run here"
    if cannot_fail:
        return "cannot fail: it passes with gross errors in the estimates and their standard errors"
    if needed_count is not None:
        return ""
    if result.verdict == UNRESOLVED:
        return f"may not pass, and a larger pilot would decide: {describe_verdict_reason(result)}"
    for clause_result in () if result.exceeds_failure_budget else result.clause_results:
        clause = clause_result.clause
        if clause.outside and clause.measure.name == "bias" and clause_result.verdict != PASS:
            bias = format_measurement(clause_result)
            return f"cannot pass: this control's misspecification does not bias it enough; bias {bias}"
    return f"cannot pass: {describe_verdict_reason(result)}"
