"""The package's errors and warnings. A message names the parameter or column, its value and the remedy."""

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

# Frames of this package, and of `cached_property` between them. A prefix must be shorter than the file name.
_SKIPPED_PREFIXES = (f"{Path(__file__).parent}{os.sep}", functools.__file__.removesuffix(".py"))
_WARNINGS_SUPPRESSED = ContextVar("warnings_suppressed", default=False)


class CleverlyError(Exception):
    """Base class of every error that this package raises deliberately."""


class DataError(CleverlyError, ValueError):
    """The data or an argument is invalid."""


class MissingValueError(DataError):
    """A column has missing values in rows that require one."""


class CapabilityError(CleverlyError):
    """The request is valid, but no implemented method or theory supports it."""


class DeclarationError(CleverlyError, ValueError):
    """The declaration of a law, claim, study or workspace is invalid."""


class EvidenceError(CleverlyError):
    """Stored evidence is stale, incomplete or altered."""


class RunError(CleverlyError):
    """A run stopped early. Its completed batches are retained as checkpoints."""


class DataWarning(UserWarning):
    """The fit completed, but a property of the data makes its result less reliable."""


class ConvergenceWarning(DataWarning):
    """A targeting step stopped before it solved its score equations."""


class ParameterSpaceWarning(DataWarning):
    """An estimate lies outside the range of its outcome, and is reported as computed."""


class SparseInfluenceWarning(DataWarning):
    """A few rows dominate an estimate's variance, so its Wald interval may undercover."""


def warn(message: str, category: type[DataWarning] = DataWarning) -> None:
    """Issue a warning that is attributed to the first caller outside this package."""
    if not _WARNINGS_SUPPRESSED.get():
        warnings.warn(message, category, skip_file_prefixes=_SKIPPED_PREFIXES)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Disable `warn` in this thread, for auxiliary fits whose warnings would be duplicates or misleading."""
    with _WARNINGS_SUPPRESSED.set(True):
        yield
