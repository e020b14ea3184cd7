"""Read an external results file, and rename its columns to the standard row columns."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.names import describe_unknown_name
from cleverly.evidence.rows import FORMAT_KEY, NUMERIC_COLUMNS, RESERVED_COLUMNS
from cleverly.exceptions import DataError

MAX_FILE_BYTES = 1_000_000_000
MAX_HEADER_LINE = 50  # title lines may precede the header
MISSING_MARKERS = ("", "na", "nan", "n/a", "#n/a", "null", "<na>", "none", ".")
NUMBER_PATTERN = r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?|nan)"
THOUSANDS_PATTERN = r"[-+]?[1-9]\d{0,2}(,\d{3})+"
# Common names of the optional columns. Ignoring such a column would silently drop a clause or assume Wald limits.
SYNONYM_PATTERNS = {
    "std_error": r"se|s_e|std_?err(or)?|standard_error|se_.*|.*_se",
    "ci_lower": r"(ci_?|conf_?|asymp_)?(l|lo|low|lower|lwr|lb|lcl|ll)(_?(c[il]|limit|bound|95))?|x?2_5",
    "ci_upper": r"(ci_?|conf_?|asymp_)?(u|hi|high|up|upper|upr|ub|ucl|ul)(_?(c[il]|limit|bound|95))?|x?97_5",
}


@dataclass(frozen=True)
class ResultsTable:
    """The unparsed contents of a results file. The frame's index holds 1-based line or row numbers for messages."""

    name: str
    frame: pd.DataFrame
    index_label: str = "row"  # "line" for a text file
    is_native: bool = False  # written by cleverly, which stores Wald limits as nulls

    def reject_rows(self, invalid_mask: Array | pd.Series, message: str) -> None:
        """Raise `DataError` at the first row in `invalid_mask`, if there is one."""
        if invalid_mask.any():
            suffix = f" (and {invalid_mask.sum() - 1:,} more)" if invalid_mask.sum() > 1 else ""
            location = f"{self.index_label} {self.frame.index[invalid_mask.argmax()]}"
            raise DataError(f"{self.name}, {location}{suffix}: {message}")

    def read_text_column(self, name: str) -> pd.Series:
        """Return a column as stripped strings, with "" for a null."""
        return self.frame[name].astype("string").fillna("").str.strip()

    def get_missing_mask(self, name: str) -> Array:
        return self.read_text_column(name).str.lower().isin(MISSING_MARKERS).to_numpy()

    def parse_numeric_columns(self) -> dict[str, Array]:
        """Parse the standard numeric columns, with one decimal mark for the whole file."""
        arrays, text_columns = {}, {}
        for name in NUMERIC_COLUMNS:
            if name not in self.frame:
                continue
            if self.frame[name].dtype.kind in "fiu":
                arrays[name] = self.frame[name].to_numpy(float, na_value=np.nan)
            else:
                text = self.read_text_column(name).mask(self.get_missing_mask(name), "nan")
                text_columns[name] = text.str.replace("\N{MINUS SIGN}", "-")
        self._reject_ambiguous_commas(text_columns)
        for name, text in text_columns.items():
            normalized = text.str.replace(",", ".")
            invalid_mask = ~normalized.str.fullmatch(NUMBER_PATTERN).to_numpy()
            value = text.iloc[invalid_mask.argmax()]
            self.reject_rows(invalid_mask, f"{name} is {value!r}, which is not a number; leave a missing value empty")
            arrays[name] = pa.array(normalized).cast(pa.float64()).to_numpy()
        return arrays

    def _reject_ambiguous_commas(self, text_columns: dict[str, pd.Series]) -> None:
        """Commas are decimal marks, unless the file also has points or every comma fits a thousands separator."""
        masks = {name: text.str.contains(",", regex=False).to_numpy() for name, text in text_columns.items()}
        comma_values = {name: text_columns[name][mask] for name, mask in masks.items() if mask.any()}
        if not comma_values:
            return
        has_points = any(text.str.contains(".", regex=False).any() for text in text_columns.values())
        if has_points or all(values.str.fullmatch(THOUSANDS_PATTERN).all() for values in comma_values.values()):
            name = next(iter(comma_values))
            self.reject_rows(
                masks[name],
                f"the comma in {name} {comma_values[name].iloc[0]!r} may be a decimal mark or a thousands separator; "
                "save the numbers with one decimal mark and no thousands separator",
            )


def read_results(source: str | Path | pd.DataFrame, column_mapping: Mapping[str, str]) -> ResultsTable:
    """Read `source`. `column_mapping` maps standard column names to the file's, ignoring case and punctuation."""
    for name in column_mapping.keys() - RESERVED_COLUMNS:
        reason = describe_unknown_name("standard column", name, sorted(RESERVED_COLUMNS))
        raise DataError(f"--column takes OURS=YOURS, but {reason}")
    if isinstance(source, pd.DataFrame):
        table = ResultsTable("rows", source.set_axis(range(1, len(source) + 1)))
    else:
        table = _read_file(Path(source), _normalize_name(column_mapping.get("estimate", "estimate")))
    headers = table.frame.columns
    names = [_normalize_name(header) for header in headers]
    for header in column_mapping.values():
        if _normalize_name(header) not in names:
            raise DataError(f"{table.name}: {describe_unknown_name('column', header, map(str, headers))}")
    standard_names = {_normalize_name(header): name for name, header in column_mapping.items()}
    # A column with a standard name is dropped (named "") if another column is mapped to that name.
    names = [standard_names.get(name, "" if name in column_mapping else name) for name in names]
    for name in RESERVED_COLUMNS:
        if names.count(name) > 1:
            raise DataError(f"{table.name} has two columns named {name}")
    for standard_name, pattern in SYNONYM_PATTERNS.items():
        for name, header in zip(names, headers, strict=True):
            if standard_name not in names and re.fullmatch(pattern, name):
                raise DataError(
                    f"{table.name} has no {standard_name} column, but {header!r} looks like one; "
                    f"add --column {standard_name}={header}"
                )
    frame = table.frame.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]
    if frame.empty:
        raise DataError(f"{table.name} has no rows")
    return replace(table, frame=frame)


def _normalize_name(name: object) -> str:
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_").replace("p_value", "pvalue")


def _read_file(path: Path, estimate_column: str) -> ResultsTable:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = b"" if path.stat().st_size > MAX_FILE_BYTES else file.read(MAX_FILE_BYTES + 1)
        if max(len(content), path.stat().st_size) > MAX_FILE_BYTES:
            raise DataError(f"{path.name} is larger than the limit of {MAX_FILE_BYTES // 10**9} GB")
        if content.startswith(b"PAR1"):
            table = pq.ParquetFile(pa.BufferReader(content)).read()
            frame = table.to_pandas(ignore_metadata=True).set_axis(range(1, len(table) + 1))
            return ResultsTable(path.name, frame, is_native=FORMAT_KEY in (table.schema.metadata or {}))
        return _parse_delimited_text(path.name, content.decode("utf-8-sig"), estimate_column)
    except UnicodeDecodeError:
        raise DataError(f"{path.name} is neither Parquet nor UTF-8 text; save it as CSV in UTF-8") from None
    except (OSError, EOFError, pa.ArrowException) as error:
        raise DataError(f"{path.name} cannot be read: {error}") from None


def _find_header(file_name: str, text: str, estimate_column: str) -> tuple[int, str, list[str]]:
    """Return the line number, delimiter and fields of the first line that contains `estimate_column`."""
    lines = list(itertools.islice(io.StringIO(text, newline=None), MAX_HEADER_LINE))
    for (line_number, line), delimiter in itertools.product(enumerate(lines, 1), ",;\t| "):
        fields = next(csv.reader([line[:10_000].strip("\n")], delimiter=delimiter, skipinitialspace=True), [])
        names = [_normalize_name(field) for field in fields]
        standard_count = sum(name in RESERVED_COLUMNS or name == estimate_column for name in names)
        if estimate_column in names and (delimiter != " " or standard_count > 2):  # a title also splits on spaces
            return line_number, delimiter, fields
    detail = f"; its first line is {lines[0].strip()[:200]!r}" if lines else ", and it is empty"
    raise DataError(f"{file_name} has no header with a column {estimate_column!r} (use --column estimate=NAME){detail}")


def _parse_delimited_text(file_name: str, text: str, estimate_column: str) -> ResultsTable:
    header_line, delimiter, header = _find_header(file_name, text, estimate_column)
    lines = itertools.islice(io.StringIO(text, newline=None), header_line, None)
    reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), {}
    try:
        for row in reader:
            if "".join(row).strip() and row != header:  # concatenated files repeat the header
                rows[header_line + reader.line_num] = row
    except csv.Error as error:
        line_number = header_line + reader.line_num
        raise DataError(f"{file_name}, line {line_number}: {error}; check for an unclosed quote") from None
    if rows and all(len(row) == len(header) + 1 for row in rows.values()):
        has_trailing_delimiter = not any(row[-1] for row in rows.values())
        header = [*header, ""] if has_trailing_delimiter else ["", *header]  # R's write.table has unnamed row names
    for line_number, row in rows.items():
        if len(row) != len(header):
            raise DataError(
                f"{file_name}, line {line_number}: it has {len(row)} fields, and the header has {len(header)}"
            )
    return ResultsTable(file_name, pd.DataFrame(list(rows.values()), list(rows), header, dtype="string"), "line")
