"""Replication rows, the only stored result. In memory each series is one Arrow table, sorted by replication."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import special

from cleverly.evidence.implementations import Implementation
from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.names import SeriesKey
from cleverly.evidence.scenarios import Series
from cleverly.exceptions import EvidenceError

FORMAT_KEY, FORMAT_VERSION = b"cleverly.rows", 1
ALPHA = 0.05
WALD_QUANTILE = float(special.ndtri(1 - ALPHA / 2))
LOST_STATUS = "lost"  # the fit timed out or crashed its process
R_INPUT_COLUMN = "sent"  # the digest of the arguments sent to R

NUMERIC_COLUMNS = ("truth", "estimate", "std_error", "ci_lower", "ci_upper", "pvalue", "initial_estimate")
KEY_COLUMNS = ["scenario", "implementation"]
SCHEMA = pa.schema(
    [("replication", pa.int64()), ("estimand", pa.string())]
    + [(name, pa.float64()) for name in NUMERIC_COLUMNS]
    + [(name, pa.string()) for name in ("scale", "status", "error")]
)
RESERVED_COLUMNS = frozenset({*KEY_COLUMNS, *SCHEMA.names})

type RowsBySeries = Mapping[SeriesKey, pa.Table]


def build_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build a table with every column of `SCHEMA`. Any other column is numeric, and NaN is stored as null."""
    row_count = len(columns["replication"])
    fields = [*SCHEMA, *(pa.field(name, pa.float64()) for name in sorted(columns.keys() - RESERVED_COLUMNS))]
    arrays = [
        pa.array(columns[field.name], field.type, from_pandas=True)
        if field.name in columns
        else pa.nulls(row_count, field.type)
        for field in fields
    ]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def get_numeric_column(rows: pa.Table, name: str) -> Array:
    """Return a column with NaN for null. An absent column is all NaN."""
    return rows[name].to_numpy() if name in rows.column_names else np.full(len(rows), np.nan)


def get_inference_scale_column(rows: pa.Table, name: str) -> Array:
    """Return a column with its log-scale rows transformed. A ratio at or below zero becomes minus infinity."""
    values, log_mask = get_numeric_column(rows, name), pc.equal(rows["scale"], "log").to_numpy()
    with np.errstate(divide="ignore"):
        return np.where(log_mask, np.log(values.clip(0)), values) if log_mask.any() else values


def get_extra_column_names(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if name not in RESERVED_COLUMNS]


def get_replications(rows: pa.Table) -> Array:
    return pc.unique(rows["replication"]).to_numpy()


def get_lost_replications(rows: pa.Table) -> Array:
    return get_replications(rows.filter((pc.field("status") == LOST_STATUS) & pc.field("error").is_valid()))


def get_replayable_replications(rows: pa.Table) -> Array:
    """Return the replications that a replay can confirm: all but those lost to a timeout or a crash."""
    return np.setdiff1d(get_replications(rows), get_lost_replications(rows))


def select_replications(rows: pa.Table, replications: Array | Sequence[int]) -> pa.Table:
    return rows.filter(np.isin(rows["replication"].to_numpy(), replications))


def merge_tables(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate tables and sort by replication. A replication that is in several comes from the first."""
    tables = [SCHEMA.empty_table(), *tables]
    rows = pa.concat_tables(tables, promote_options="default")
    replication = rows["replication"].to_numpy()
    order = np.argsort(replication, kind="stable")
    replication = replication[order]
    table_index = np.repeat(np.arange(len(tables)), [len(table) for table in tables])[order]
    order = order[table_index == table_index[np.searchsorted(replication, replication)]]
    return rows.select([*SCHEMA.names, *sorted(get_extra_column_names(rows))]).take(order)


def replace_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    field = rows.field(name)
    return rows.set_column(rows.column_names.index(name), field, pa.array(values, field.type, from_pandas=True))


def fill_truth(rows: pa.Table, series: Series) -> pa.Table:
    """Set the `truth` column to the law's fixed truths. Returns `rows` itself if it already has them."""
    truths = np.array([series.scenario.law.truth(estimand).value for estimand in series.estimands])
    if np.isnan(truths).all():
        return rows
    truths = np.tile(truths, len(rows) // len(truths))
    is_filled = np.allclose(get_numeric_column(rows, "truth"), truths, rtol=1e-9, atol=1e-13)
    return rows if is_filled else replace_column(rows, "truth", truths)


def mark_failures(rows: pa.Table, implementation: Implementation, required_columns: Iterable[str] = ()) -> pa.Table:
    """Set `error` in each row that lacks a valid value. The first failed check gives the message."""
    estimate, std_error, lower, upper = (
        get_numeric_column(rows, name) for name in ("estimate", "std_error", "ci_lower", "ci_upper")
    )
    masks = {
        "the estimate is missing or not finite": ~np.isfinite(estimate),
        "a ratio's estimate is not positive": ~np.isfinite(get_inference_scale_column(rows, "estimate")),
    }
    for name in required_columns:
        masks[f"{name} is missing or not finite"] = ~np.isfinite(get_numeric_column(rows, name))
    if implementation.provides("std_error"):
        masks["the standard error is missing or not finite"] = ~np.isfinite(std_error)
        masks["the standard error is not positive"] = std_error <= 0
    if implementation.provides("interval"):
        wald_mask = np.isnan(lower) & np.isnan(upper) & implementation.provides("std_error")
        masks["an interval limit is missing or not finite"] = ~wald_mask & ~np.isfinite(lower + upper)
        masks["the interval is inverted"] = lower > upper
    if not any(mask.any() for mask in masks.values()):
        return rows
    messages = np.array([*masks, None])[np.argmax([*masks.values(), np.ones(len(rows), bool)], axis=0)]
    return replace_column(rows, "error", pc.coalesce(rows["error"], pa.array(messages, pa.string())))


def clear_wald_columns(rows: pa.Table) -> pa.Table:
    """Set to null the limits and p-values that can be recomputed from the estimate and its standard error."""
    estimate, lower, upper = (get_inference_scale_column(rows, name) for name in ("estimate", "ci_lower", "ci_upper"))
    std_error, pvalue = get_numeric_column(rows, "std_error"), get_numeric_column(rows, "pvalue")
    with np.errstate(all="ignore"):
        half_width = WALD_QUANTILE * std_error
        wald_mask = np.abs(lower - estimate + half_width) + np.abs(upper - estimate - half_width) <= 1e-10 * std_error
        wald_test_mask = wald_mask & (np.abs(pvalue - 2 * special.ndtr(-np.abs(estimate) / std_error)) <= 1e-10)
    for name, mask in (("ci_lower", wald_mask), ("ci_upper", wald_mask), ("pvalue", wald_test_mask)):
        if mask.any():
            rows = replace_column(rows, name, np.where(mask, np.nan, get_numeric_column(rows, name)))
    return rows


def combine_series(rows: RowsBySeries) -> pa.Table:
    """Concatenate the series into one table that starts with the `scenario` and `implementation` columns."""
    tables = []
    for (scenario, implementation), table in sorted(rows.items()) or [(("", ""), SCHEMA.empty_table())]:
        table = table.add_column(0, "implementation", pa.repeat(implementation, len(table)))
        tables.append(table.add_column(0, "scenario", pa.repeat(scenario, len(table))))
    return pa.concat_tables(tables, promote_options="default")


def split_series(table: pa.Table) -> dict[SeriesKey, pa.Table]:
    """Invert `combine_series`."""
    keys = table.select(KEY_COLUMNS).to_pandas(strings_to_categorical=True)
    tables = {}
    for key, indices in keys.groupby(KEY_COLUMNS, observed=True, sort=False).indices.items():
        is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
        rows = table.slice(indices[0], len(indices)) if is_contiguous else table.take(indices)
        null_columns = [name for name in get_extra_column_names(rows) if rows[name].null_count == len(rows)]
        tables[key] = rows.drop_columns(KEY_COLUMNS + null_columns)
    return tables


def to_parquet(rows: RowsBySeries) -> bytes:
    table = combine_series(rows).combine_chunks().replace_schema_metadata({FORMAT_KEY: str(FORMAT_VERSION)})
    dictionary_columns = [*KEY_COLUMNS, "estimand", "truth", "scale", "status", "error"]
    encodings = {name: "BYTE_STREAM_SPLIT" for name in table.column_names if name not in dictionary_columns}
    encodings["replication"] = "DELTA_BINARY_PACKED"
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=dictionary_columns, column_encoding=encodings)
    return sink.getvalue().to_pybytes()


def from_parquet(content: bytes) -> dict[SeriesKey, pa.Table]:
    table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=KEY_COLUMNS).read()
    version = int((table.schema.metadata or {}).get(FORMAT_KEY, 0))
    if version != FORMAT_VERSION:
        raise EvidenceError(f"the rows have format {version}, and this release of cleverly reads {FORMAT_VERSION}")
    return split_series(table.replace_schema_metadata())


def to_ipc(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return sink.getvalue().to_pybytes()


def from_ipc(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
