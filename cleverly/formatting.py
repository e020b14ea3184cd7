"""Tables of named columns, their text and HTML, and the axes that plots draw on."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks
lazy from matplotlib import pyplot

type Columns = Mapping[str, Any]  # sequences of equal length

REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
_STRING_DTYPE = pd.StringDtype(na_value=np.nan)
_TABLE_FORMAT: dict[str, Any] = {"index": False, "float_format": "{:.4g}".format, "na_rep": "-"}


def build_frame(columns: Columns) -> pd.DataFrame:
    """Return `pd.DataFrame(columns)`, without the type inference that takes a third of a small fit's time."""
    blocks = []
    for index, values in enumerate(columns.values()):
        is_text = all(isinstance(value, str) for value in values)
        if not is_text and not all(isinstance(value, float) for value in values):
            return pd.DataFrame(columns)
        blocks.append((pd.array(values, dtype=_STRING_DTYPE) if is_text else np.array([values]), np.array([index])))
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(values)), _make_column_index(tuple(columns)).copy())


@cache
def _make_column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def concatenate_tables(tables: Iterable[Columns]) -> pd.DataFrame:
    """Concatenate the rows of `tables`, with NaN where a table lacks a column. A scalar fills its column."""
    return pd.concat(map(pd.DataFrame, tables), ignore_index=True)


def format_text(heading: Sequence[str], table: pd.DataFrame, notes: Sequence[str]) -> str:
    """Format the heading, the table and the notes as paragraphs of plain text."""
    body = " ".join(table.columns) if table.empty else table.to_string(**_TABLE_FORMAT)
    return "\n\n".join("\n".join(lines) for lines in (heading, [body], notes) if lines)


def format_html(heading: Sequence[str], table: pd.DataFrame, notes: Sequence[str]) -> str:
    """Format the heading, the table and the notes as escaped HTML."""
    header, footer = (f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else "" for lines in (heading, notes))
    return f"<div>{header}{table.to_html(border=0, **_TABLE_FORMAT)}{footer}</div>"


def resolve_axes(ax: Any = None, height: float = 4.0) -> Any:
    """Return `ax` or, if it is None, the axes of a new figure that is `height` inches tall."""
    if ax is None:
        _, ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_label(label: Any) -> str:
    """Escape dollar signs, which matplotlib reads as mathtext delimiters."""
    return str(label).replace("$", r"\$")
