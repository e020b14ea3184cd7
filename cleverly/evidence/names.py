"""Verdict names, series keys, and the formatting of names in keys and messages. Imports no numerical library."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from cleverly.exceptions import DeclarationError

type SeriesKey = tuple[str, str]  # (scenario name, implementation name)

PASS, UNRESOLVED, PENDING, FAIL = VERDICTS = ("pass", "unresolved", "pending", "fail")  # from best to worst


def describe_unknown_name(noun: str, name: str, valid_names: Iterable[str]) -> str:
    """Return an error message for an unknown `name`, with the closest of `valid_names` or a list of them."""
    choices = list(valid_names)
    closest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"did you mean {closest[0]!r}?" if closest else f"the choices are {', '.join(choices[:20]) or 'none'}"
    return f"there is no {noun} {name!r}; {hint}"


def format_label(value: Any) -> str:
    """Format `value` identically in every process. 1 and 1.0 get the same label.

    Scenario names and seed keys contain these labels, so the output is a stored format.
    """
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(format_label, value))})"
    if isinstance(value, set | frozenset):
        return format_label(sorted(map(format_label, value)))
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", " ".join(repr(value).split()))


def match_wildcard(pattern: str, text: str) -> bool:
    """Match with `*` as the only wildcard. `fnmatch` would interpret the brackets in estimand names."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL) is not None


def describe_error(error: BaseException) -> str:
    """Return the message of `error`, prefixed with its type unless it is a `DeclarationError`."""
    return str(error) if isinstance(error, DeclarationError) else f"{type(error).__name__}: {error}"


def format_truncated_list(names: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` names, and count the remainder."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
