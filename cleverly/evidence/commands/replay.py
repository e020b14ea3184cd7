"""`cleverly replay`: refit one replication in this process, where a debugger can inspect it."""

import traceback
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from cleverly.evidence.commands.loading import LoadedStudy, load_studies
from cleverly.evidence.execution.replications import SeriesFitter, draw_sample
from cleverly.evidence.names import describe_unknown_name
from cleverly.evidence.r.environment import get_library_paths
from cleverly.evidence.r.function import RFunction
from cleverly.evidence.r.session import RError, RExitError, RSession, RUnavailableError, encode_value
from cleverly.evidence.rows import fill_truth, get_lost_replications, get_replications
from cleverly.evidence.scenarios import Series
from cleverly.evidence.storage.freshness import describe_difference
from cleverly.evidence.workspace import Workspace, WorkspacePath
from cleverly.exceptions import CleverlyError, EvidenceError

SAVE_RDS_SOURCE = "save <- function(arguments, path) { saveRDS(arguments, path); list(saved = 1) }"


@dataclass(frozen=True)
class Replay:
    """One refitted or exported replication.

    Attributes
    ----------
    series : Series
        The scenario and implementation.
    replication : int
        The replication's index.
    data : object
        The sample.
    note : str
        The comparison with the stored row, or the name of the exported file.
    result : object
        The return value of the implementation. It is None after an export or an error.
    rows : pandas.DataFrame or None
        The rows of the refit.
    traceback : str
        The traceback, if the fit raised an error.
    """

    series: Series
    replication: int
    data: Any
    note: str
    result: Any = None
    rows: pd.DataFrame | None = None
    traceback: str = ""

    def __repr__(self) -> str:
        table = "" if self.rows is None else self.rows.dropna(axis=1, how="all").to_string(index=False)
        title = f"{self.series.name}, replication {self.replication}"
        return "\n".join(filter(None, [title, self.traceback, table, self.note]))


def replay(
    study: str,
    replication: int,
    *,
    scenario: str | None = None,
    implementation: str | None = None,
    export: str | Path | None = None,
    root: WorkspacePath = None,
) -> Replay:
    """Refit one replication in this process, or export its sample.

    Of the series that match, it selects one in which the replication failed, or else the first.

    Parameters
    ----------
    study : str
        The study's name.
    replication : int
        The replication's index, from 0.
    scenario, implementation : str, optional
        A name, or a substring of one.
    export : str or Path, optional
        Write the sample to this .csv, .parquet or .rds file, and fit nothing. For an implementation in R, an .rds
        file contains the arguments of the call.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.

    Returns
    -------
    Replay
        The sample, the result or traceback, and the comparison with the stored row.

    Raises
    ------
    CleverlyError
        If no series matches, `replication` is out of range, `export` has another suffix, or R is unavailable.
    """
    workspace = Workspace.find(root)
    (loaded,) = load_studies(workspace, study)
    series, stored_rows = _select_series(loaded, replication, scenario, implementation)
    seeds = series.create_seed_stream()
    data, truths = draw_sample(series, seeds, replication)
    with closing(RSession(workspace, get_library_paths(workspace))) as session, threadpool_limits(1):
        try:
            fitter = SeriesFitter(series, session, input_only=export is not None)
            if export is not None:
                _export_sample(fitter, data, replication, Path(export))
                return Replay(series, replication, data, f"wrote {export}")
        except (RUnavailableError, RError) as error:
            raise CleverlyError(f"R cannot run: {error}. `cleverly r install` builds the pinned R") from None
        result, traceback_text = None, ""
        try:
            sample, _ = draw_sample(series, seeds, replication)  # a second copy, which the fit may modify
            result = fitter.fit_sample(sample, replication, {})
            fitter.recorder.add_result(result)
        except (Exception, SystemExit, RExitError) as error:
            traceback_text = traceback.format_exc()
            fitter.recorder.add_empty_rows(error=fitter.recorder.format_error(error))
    fitter.annotate_rows(truths)
    rows = fill_truth(fitter.recorder.build_table([replication]), series)
    if stored_rows is None or replication not in get_replications(stored_rows):
        note = "No stored row to compare with."
    elif replication in get_lost_replications(stored_rows):
        note = "The stored row was lost to a timeout or a crash."
    else:
        difference = describe_difference(stored_rows, rows, loaded.study.replay_tolerance)
        note = f"It differs from the stored row: {difference}" if difference else "It matches the stored row."
    return Replay(series, replication, data, note, result, rows.to_pandas(), traceback_text)


def _select_series(
    loaded: LoadedStudy, replication: int, scenario: str | None, implementation: str | None
) -> tuple[Series, pa.Table | None]:
    """Return the series to replay, and its stored rows if they are reusable."""
    candidates = list(loaded.study.series.values())
    for key_index, (kind, query) in enumerate((("scenario", scenario), ("implementation", implementation))):
        if query is not None:
            names = list(dict.fromkeys(series.key[key_index] for series in candidates))
            matching_names = [query] if query in names else [name for name in names if query in name]
            if not matching_names:
                raise CleverlyError(describe_unknown_name(kind, query, names))
            candidates = [series for series in candidates if series.key[key_index] in matching_names]
    max_count = max(series.count for series in candidates)
    if not 0 <= replication < max_count:
        raise CleverlyError(f"replication must be from 0 to {max_count - 1}, not {replication}")
    keys, stored_rows = [series.key for series in candidates if replication < series.count], {}
    with suppress(EvidenceError):
        stored_rows = loaded.check_freshness().get_reusable_rows(keys)
    is_failure = (pc.field("replication") == replication) & pc.field("error").is_valid()
    key = next((key for key, rows in stored_rows.items() if len(rows.filter(is_failure))), keys[0])
    return loaded.study.series[key], stored_rows.get(key)


def _export_sample(fitter: SeriesFitter, data: Any, replication: int, path: Path) -> None:
    match path.suffix.lower():
        case ".csv":
            pd.DataFrame(data).to_csv(path, index=False, na_rep="NA")
        case ".parquet":
            pd.DataFrame(data).rename(columns=str).to_parquet(path, index=False)
        case ".rds":
            is_r = isinstance(fitter.series.implementation, RFunction)
            content = fitter.encode_r_arguments(data, replication, {}) if is_r else encode_value(data)
            items = content, encode_value(str(path.resolve()))
            arguments = {"type": ["list"], "names": ["arguments", "path"], "items": items}
            fitter.session.call_function(fitter.session.load_function(SAVE_RDS_SOURCE, "save", {}), arguments, seed=0)
        case _:
            raise CleverlyError(f"export must be a .csv, .parquet or .rds file, not {path.name}")
