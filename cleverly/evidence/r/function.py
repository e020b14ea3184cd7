"""An R function as a subject or comparator."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from cleverly.evidence.implementations import Implementation
from cleverly.exceptions import DeclarationError

SEND_PARAMETERS = ("data", "result", "law")


@dataclass(frozen=True, eq=False)
class RFunction(Implementation):
    """A subject or comparator that is a function in an R file, called with the sample as a data frame.

    The function returns a list named by estimand, or a data frame with an `estimand` column.

    Parameters
    ----------
    file : str
        The R file, in `canonical/`, `studies/` or the workspace's root.
    function : str, default "fit"
        The name of the function in `file`.
    name : str, default ""
        The name in rows and pages. By default "R", the stem of `file`, and `function` unless it is "fit".
    about : str, default ""
        A description for the study's page.
    interval : {"full", "limits", "none", "plugin"}, default "full"
        What the function reports: a standard error and an interval, interval limits only, neither, or the
        plug-in diagnostic.
    laws, estimands : collection of str, optional
        The laws and estimands that a comparator supports. By default all of them.
    replications : int, optional
        Fit only this many replications, from the first.
    kind : str or mapping of str to str, default "matching implementation"
        The relation to the subject: "matching implementation", "related target" or "different estimator", or a
        mapping from estimand patterns to these.
    same_targeting : bool, default False
        Whether the comparator claims the same targeting step as the subject.
    same_scale : bool, default True
        Whether its standard errors are on the subject's scale.
    descriptive : bool, default False
        Report the mean difference from the subject without judging it. It requires `kind="different estimator"`.
    packages : mapping of str to str, optional
        The exact version of each R package that the function requires, such as `{"tmle": "2.1.1"}`.
    settings : mapping of str to object, optional
        Further arguments, with their defaults. A scenario's setting of the same name replaces a default.
    send : callable, optional
        Returns a dict of named arguments to pass instead of the sample. Its parameters may be `data`, `law`, and
        `result`, which is the subject's result on the same sample.

    Raises
    ------
    DeclarationError
        If `send` has any other parameter, or `interval`, `kind` or `descriptive` is invalid.
    """

    file: str
    function: str = "fit"
    _: KW_ONLY
    packages: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    send: Callable[..., Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown_names := [name for name in self.send_parameters if name not in SEND_PARAMETERS]:
            raise DeclarationError(f"send may take {', '.join(SEND_PARAMETERS)}, not {', '.join(unknown_names)}")

    def get_default_name(self) -> str:
        return f"R {PurePath(self.file).stem}" + ("" if self.function == "fit" else f" {self.function}")

    @property
    def default_settings(self) -> Mapping[str, Any]:
        return self.settings

    @cached_property
    def send_parameters(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.send).parameters) if self.send else ()

    @property
    def reads_result(self) -> bool:
        return "result" in self.send_parameters

    def build_arguments(self, settings: Mapping[str, Any], **inputs: Any) -> dict[str, Any]:
        """Return the R call's arguments by name. The empty name is the first, positional argument."""
        arguments: Mapping[str, Any] = {"": inputs["data"]}
        if self.send:
            arguments = self.send(**{name: inputs[name] for name in self.send_parameters})
        return {**arguments, **{name: settings.get(name, default) for name, default in self.settings.items()}}
