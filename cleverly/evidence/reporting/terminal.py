"""Plain-text formatting for a terminal. Imports no numerical library."""

import re
from typing import Any

CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def sanitize_text(value: Any) -> str:
    """Return `value` as one line with no control characters, which is safe in a terminal and in XML."""
    return CONTROL_CHARACTERS.sub(" ", str(value))


def format_frame(frame: Any) -> str:
    """Format a data frame with left-aligned text and right-aligned numbers. pandas aligns all columns alike."""
    columns = []
    for name, values in frame.items():
        cells = [f"{value:.3f}" if isinstance(value, float) else sanitize_text(value) for value in (name, *values)]
        width, justify = max(map(len, cells)), str.rjust if values.dtype.kind in "fiu" else str.ljust
        columns.append([justify(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
