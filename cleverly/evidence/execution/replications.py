"""Draw each sample once, fit every series that uses it, and convert the results into rows."""

import copy
import json
import math
import numbers
import random
import time
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cleverly.evidence.execution.messages import (
    CONFIGURATIONS_KEY,
    JOB_SLOT,
    NO_REPLICATION,
    REPLICATION_SLOT,
    SAMPLING,
    Batch,
    BatchResult,
    FitPosition,
    RunConfig,
)
from cleverly.evidence.implementations import Estimate, Method
from cleverly.evidence.names import describe_error
from cleverly.evidence.r.function import RFunction
from cleverly.evidence.r.session import (
    EncodedValue,
    RExitError,
    RSession,
    RUnavailableError,
    compute_digest,
    encode_value,
)
from cleverly.evidence.rows import (
    LOST_STATUS,
    R_INPUT_COLUMN,
    RESERVED_COLUMNS,
    build_table,
    clear_wald_columns,
    mark_failures,
    to_ipc,
)
from cleverly.evidence.scenarios import Series
from cleverly.evidence.seeds import SeedStream
from cleverly.evidence.storage.dependencies import ImportTracker
from cleverly.evidence.storage.fingerprints import build_declaration
from cleverly.evidence.workspace import Workspace
from cleverly.exceptions import DeclarationError

DENSE_COLUMNS = ("estimate", "std_error", "ci_lower", "ci_upper", "pvalue", "initial_estimate")
EMPTY_ROW = (math.nan,) * len(DENSE_COLUMNS)
MAX_ERROR_LENGTH = 500


class BatchRunner:
    """Loads a study from the current directory, and runs its batches."""

    def __init__(self, config: RunConfig, preloaded_modules: Iterable[str], progress: MutableSequence[int]) -> None:
        self.workspace, self.progress = Workspace.find(), progress
        self.study = self.workspace.load_study(config.study_name, seed=config.seed)
        self.imports = ImportTracker(self.workspace.root, preloaded_modules)
        self.imports.skip_declaration_modules()
        self.session = RSession(self.workspace, config.r_library_paths)

    def run_batch(self, batch: Batch) -> BatchResult:
        fitters, unavailable_jobs = {}, {}
        for job_index, (job, declaration) in enumerate(zip(batch.jobs, batch.declarations, strict=True)):
            series = self.study.series.get(job.key)
            if series is None or build_declaration(series, self.workspace) != declaration:
                message = f"{self.study.file} declares {job.key[1]} in {job.key[0]} differently on this worker"
                return BatchResult(worker_error=message)
            try:
                fitters[job_index] = SeriesFitter(series, self.session, job.input_only)
            except RUnavailableError as error:
                unavailable_jobs[job] = str(error)
        self.imports.scan_modules()  # before the fits, so that a file edited meanwhile keeps its imported hash
        start_time = time.perf_counter()
        if fitters:
            run_replications(fitters, batch.replications, batch.lost_fits, self.progress)
        elapsed_seconds = time.perf_counter() - start_time
        self.progress[REPLICATION_SLOT] = NO_REPLICATION
        rows, fit_seconds = {}, {}
        for job_index, fitter in fitters.items():
            job = batch.jobs[job_index]
            rows[job] = to_ipc(fitter.recorder.build_table(batch.replications, validate=not job.input_only))
            fit_seconds[job] = fitter.seconds
        dependencies = self.imports.scan_modules()
        return BatchResult(rows, fit_seconds, elapsed_seconds, unavailable_jobs, dependencies, self.session.r_version)


class SeriesFitter:
    """Fits the samples of one series, in Python or R. With `input_only`, R's input is digested and R is not called."""

    def __init__(self, series: Series, session: RSession, input_only: bool = False) -> None:
        self.series, self.session, self.input_only = series, session, input_only
        self.recorder, self.seconds = RowRecorder(series, session.workspace.root), 0.0
        scenario, implementation = series.scenario, series.implementation
        self.seeds = series.create_seed_stream(implementation.name)
        self.is_subject = implementation is scenario.subject
        self.input_digest: float | None = None  # of the last call of R, even one that failed
        self.fit_in_python = _bind_method(implementation, series) if isinstance(implementation, Method) else None
        if isinstance(implementation, RFunction):
            self.adapter = implementation
            if implementation.reads_result:
                if not isinstance(scenario.subject, Method):
                    raise DeclarationError(f"{implementation.name} reads the result of a subject that is not in Python")
                self.fit_subject = _bind_method(scenario.subject, series)
            if not input_only:
                source = session.workspace.read_r_source(implementation.file)
                self.function_key = session.load_function(source, implementation.function, implementation.packages)

    def fit_sample(self, data: Any, replication: int, subject_results: Mapping[str, Any]) -> Any:
        """`subject_results` holds the subject's results on this sample so far, by scenario name."""
        if self.fit_in_python:
            return self.fit_in_python(data, replication)
        arguments = self.encode_r_arguments(data, replication, subject_results)
        self.input_digest = compute_digest(arguments)
        if self.input_only:
            return None
        return self.session.call_function(self.function_key, arguments, self.seeds[replication].to_integer())

    def annotate_rows(self, truths: Mapping[str, float] | None) -> None:
        """Add the digest of R's input, and the sample's own `truths`, to the rows of the last replication."""
        estimands = self.series.estimands
        if self.input_digest is not None:
            self.recorder.set_last_values(R_INPUT_COLUMN, [self.input_digest] * len(estimands))
        if truths:
            self.recorder.set_last_values("truth", [float(truths[estimand]) for estimand in estimands])
        self.input_digest = None

    def encode_r_arguments(self, data: Any, replication: int, subject_results: Mapping[str, Any]) -> EncodedValue:
        scenario = self.series.scenario
        result = subject_results.get(scenario.name)
        if self.adapter.reads_result and scenario.name not in subject_results:
            result = self.fit_subject(copy.deepcopy(data), replication)
        self.seeds[replication].seed_global_generators()
        return encode_value(self.adapter.build_arguments(scenario.settings, data=data, result=result, law=scenario.law))


def draw_sample(series: Series, seeds: SeedStream, replication: int) -> tuple[Any, dict[str, float] | None]:
    """Return one replication's sample, and its own truths if the law's truths vary by replication."""
    seed, scenario = seeds[replication], series.scenario
    seed.seed_global_generators()
    try:
        return scenario.law.draw(seed.create_generator(), scenario.n)
    except (Exception, SystemExit) as error:
        message = f"law {scenario.law.name!r} failed in replication {replication}: {describe_error(error)}"
        raise DeclarationError(message) from error


def compute_sample_digest(series: Series) -> float | None:
    """Return a digest of the first two samples, or None if they cannot be encoded. Global generators are restored."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        samples = {str(index): draw_sample(series, series.create_seed_stream(), index)[0] for index in range(2)}
        return round(compute_digest(encode_value(samples)), 9)
    except DeclarationError, TypeError, ValueError:
        return None
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def run_replications(
    fitters: Mapping[int, SeriesFitter],
    replications: Sequence[int],
    lost_fits: Mapping[FitPosition, str],
    progress: MutableSequence[int],
) -> None:
    """Run the `fitters`, keyed by job index, on each sample. `progress` shows the supervisor which fit is running."""
    first_series, last_index = next(iter(fitters.values())).series, max(fitters)
    seeds = first_series.create_seed_stream()
    for replication in replications:
        progress[JOB_SLOT], progress[REPLICATION_SLOT] = SAMPLING, replication
        data, truths = draw_sample(first_series, seeds, replication)
        subject_results: dict[str, Any] = {}
        for job_index, fitter in fitters.items():
            progress[JOB_SLOT] = job_index
            recorder, start_time = fitter.recorder, time.perf_counter()
            if lost_fits and (replication, job_index) in lost_fits:
                recorder.add_empty_rows(error=lost_fits[replication, job_index], status=LOST_STATUS)
            else:
                try:
                    sample = data if job_index == last_index else copy.deepcopy(data)  # a fit may modify it
                    result = fitter.fit_sample(sample, replication, subject_results)
                    if fitter.is_subject:
                        subject_results[fitter.series.scenario.name] = result
                    if fitter.input_only:
                        recorder.add_empty_rows()
                    else:
                        recorder.add_result(result)
                except RExitError:
                    raise
                except BaseException as error:  # includes the SystemExit of quit()
                    recorder.add_empty_rows(error=recorder.format_error(error))
            fitter.annotate_rows(truths)
            fitter.seconds += time.perf_counter() - start_time


def _bind_method(method: Method, series: Series) -> Callable[[Any, int], Any]:
    """Return `fit(data, replication)`, which seeds the method from its own stream."""
    fit, seeds = method.bind(series.scenario.law, series.scenario.settings), series.create_seed_stream(method.name)

    def fit_replication(data: Any, replication: int) -> Any:
        seed = seeds[replication]
        seed.seed_global_generators()
        return fit(data, seed)

    return fit_replication


class RowRecorder:
    """Accumulates one row for each estimand of each replication of a series."""

    def __init__(self, series: Series, root: Path) -> None:
        self.series, self.root, self.scales = series, root, series.scenario.law.scales
        self.interval, self.needs_critical_value = series.implementation.interval, "critical_value" in series.extras
        self.dense_rows: list[tuple[float, ...]] = []
        self.sparse_columns: dict[str, dict[int, Any]] = {}  # column -> row index -> value
        self.configurations: set[tuple[str, str]] = set()  # (estimand, configuration) pairs

    def add_result(self, result: Any) -> None:
        if isinstance(result, pd.DataFrame):
            result = (result.set_index("estimand") if "estimand" in result else result).to_dict("index")
        elif not hasattr(result, "keys") and len(self.scales) == 1:
            result = dict.fromkeys(self.scales, result)
        for estimand in self.series.estimands:
            try:
                dense_values, sparse_values = self._read_estimand(result, estimand)
            except Exception as error:
                dense_values, sparse_values = EMPTY_ROW, {"error": self.format_error(error)}
            for name, value in sparse_values.items():
                self.sparse_columns.setdefault(name, {})[len(self.dense_rows)] = value
            self.dense_rows.append(dense_values)

    def add_empty_rows(self, **columns: Any) -> None:
        """Add a replication that has no estimates."""
        self.dense_rows += [EMPTY_ROW] * len(self.series.estimands)
        for name, value in columns.items():
            self.set_last_values(name, [value] * len(self.series.estimands))

    def set_last_values(self, column: str, values: list[Any]) -> None:
        """Set `column` in the rows of the last replication."""
        self.sparse_columns.setdefault(column, {}).update(enumerate(values, len(self.dense_rows) - len(values)))

    def format_error(self, error: BaseException) -> str:
        message = f"{type(error).__name__}: {error}".replace(f"{self.root}/", "")
        return message[:MAX_ERROR_LENGTH].encode(errors="replace").decode()

    def build_table(self, replications: Sequence[int], validate: bool = True) -> pa.Table:
        """With `validate`, rows with invalid values are marked as failed, and Wald limits are cleared."""
        series, estimands, row_indices = self.series, self.series.estimands, range(len(self.dense_rows))
        estimand_index = np.tile(np.arange(len(estimands)), len(replications))
        columns = {
            "replication": np.repeat(replications, len(estimands)),
            "estimand": pa.array(estimands).take(estimand_index),
            "scale": pa.array([self.scales[estimand] for estimand in estimands]).take(estimand_index),
            **dict(zip(DENSE_COLUMNS, np.array(self.dense_rows).T, strict=True)),
            **{name: list(map(column.get, row_indices)) for name, column in self.sparse_columns.items()},
        }
        table = build_table(columns)
        if validate:
            table = clear_wald_columns(mark_failures(table, series.implementation, series.extras))
        return table.replace_schema_metadata({CONFIGURATIONS_KEY: json.dumps(list(self.configurations))})

    def _read_estimand(self, result: Any, estimand: str) -> tuple[tuple[float, ...], dict[str, Any]]:
        """Return the values of `DENSE_COLUMNS`, and those of any other columns by name."""
        if not hasattr(result, "keys"):
            raise TypeError(f"the result must map each estimand to an Estimate, but it is a {type(result).__name__}")
        if estimand not in result:
            raise LookupError(f"the result has no {estimand!r}; it has {', '.join(map(repr, result)) or 'nothing'}")
        estimate = result[estimand]
        # A configuration counts only if the study reads the interval that users get, or they get none.
        is_user_interval = self.interval in ("full", "limits") or getattr(estimate, "withheld", False)
        self.configurations.add((estimand, getattr(estimate, "configuration", "") if is_user_interval else ""))
        if not isinstance(estimate, Estimate):
            estimate = self._convert_estimate(estimate, self.scales[estimand])
        lower, upper = (None, None) if estimate.ci is None else estimate.ci
        if lower is not None and self.interval != "none" and math.isnan(lower):  # a stored null would mean Wald
            raise ValueError("an interval limit is missing or not finite")
        values = (estimate.estimate, estimate.std_error, lower, upper, estimate.pvalue, estimate.initial_estimate)
        sparse_values: dict[str, Any] = {name: float(value) for name, value in estimate.extras.items()}
        if sparse_values and (reserved_names := sparse_values.keys() & {*RESERVED_COLUMNS, R_INPUT_COLUMN}):
            raise ValueError(f"an extra number cannot be named {min(reserved_names)}, which is a reserved column")
        if estimate.status is not None:
            sparse_values["status"] = str(estimate.status)
        if self.needs_critical_value and "critical_value" not in sparse_values:
            sparse_values["critical_value"] = float(result.band.critical_value)
        return tuple([math.nan if value is None else float(value) for value in values]), sparse_values

    def _convert_estimate(self, value: Any, scale: str) -> Estimate:
        """Convert a number, an (estimate, standard error) pair, a mapping of columns or an estimator's estimate."""
        if isinstance(value, numbers.Real):
            return Estimate(float(value))
        if isinstance(value, tuple | list) and not hasattr(value, "estimate"):
            return Estimate(*value)
        record = dict(value) if isinstance(value, Mapping) else {}
        if (reported_scale := record.pop("scale", getattr(value, "scale", scale))) != scale:
            raise ValueError(f"the estimate is on the {reported_scale} scale, but its target is on the {scale} scale")
        if record:
            return Estimate(ci=(record.pop("ci_lower", None), record.pop("ci_upper", None)), **record)
        metadata: dict[str, Any] = {name: getattr(value, name, None) for name in ("status", "initial_estimate")}
        if self.interval == "none":
            return Estimate(value.estimate, **metadata)
        if self.interval == "plugin":
            return Estimate(value.estimate, value.plugin_std_error, value.plugin_interval, **metadata)
        std_error, ci, pvalue = (getattr(value, name, None) for name in ("std_error", "ci", "pvalue"))
        return Estimate(value.estimate, std_error, ci, pvalue=pvalue, **metadata)
