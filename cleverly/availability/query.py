"""`available_methods` and its return types."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from cleverly.availability.catalog import METHODS, MethodCapabilities
from cleverly.availability.tables import format_capability_tables, format_incompatibilities
from cleverly.availability.terms import DESIGNS, validate_term


@dataclass(frozen=True)
class Availability:
    """Whether one method supports a request. Its truth value is `serves`.

    Attributes
    ----------
    estimator : str
        The name of the estimator class.
    settings : mapping of str to str
        The constructor arguments that select the method within that class.
    reasons : tuple of str
        Why the method does not support the request. Empty if it does.
    interval : bool
        Whether the method reports a confidence interval for the request.
    condition : str
        The condition under which it reports an interval, or the reason that it reports none.
    """

    estimator: str
    settings: Mapping[str, str]
    reasons: tuple[str, ...]
    interval: bool
    condition: str

    @property
    def serves(self) -> bool:
        """Whether the method supports the request."""
        return not self.reasons

    def __bool__(self) -> bool:
        return self.serves

    def __str__(self) -> str:
        if not self.serves:
            return "; ".join(self.reasons)
        if self.interval:
            return f"an interval {self.condition}".strip()
        return f"no interval: {self.condition}"


@dataclass(frozen=True, repr=False)
class Methods(Mapping[str, Availability]):
    """A mapping from each method's name to its `Availability`. An empty request prints the capability tables.

    Attributes
    ----------
    request : tuple of str
        The requested design, estimand and options.
    """

    request: tuple[str, ...]
    _availabilities: Mapping[str, Availability]

    def __getitem__(self, name: str) -> Availability:
        return self._availabilities[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._availabilities)

    def __len__(self) -> int:
        return len(self._availabilities)

    @property
    def serving(self) -> tuple[str, ...]:
        """The names of the methods that support the request."""
        return tuple(name for name, availability in self.items() if availability.serves)

    def __repr__(self) -> str:
        if not self.request:
            return f"{format_capability_tables()}\n\n{format_incompatibilities()}"
        lines = []
        for serves, heading in ((True, f"For {', '.join(self.request)}:"), (False, "Not available:")):
            names_by_text: dict[str, list[str]] = {}
            for name, availability in self.items():
                if availability.serves == serves:
                    names_by_text.setdefault(str(availability), []).append(name)
            entries = [f"  {', '.join(names)}: {text}" for text, names in names_by_text.items()]
            lines += [heading, *(entries or ["  none"])]
        return "\n".join(lines)


def available_methods(
    design: str | None = None, estimand: str | None = None, options: Iterable[str] | str = ()
) -> Methods:
    """List the methods that support a design, an estimand and options, and why the others do not.

    With no arguments, the result prints as the capability tables, which list every valid value.

    Parameters
    ----------
    design : str, optional
        The data structure, such as ``"point"``, ``"longitudinal"`` or ``"survival"``. By default, any.
    estimand : str, optional
        The estimand family, such as ``"ate"`` or ``"rmst"``. By default, any.
    options : str or iterable of str, default=()
        Features that the analysis needs, such as ``"clusters"`` or ``"missing_outcome"``.

    Returns
    -------
    Methods
        The availability of every method, by name.

    Raises
    ------
    DataError
        If a value is unknown, or belongs to another parameter.
    """
    option_list = options if isinstance(options, Iterable) and not isinstance(options, str) else [options]
    arguments = [("design", design), ("estimand", estimand), *(("options", option) for option in option_list)]
    request = tuple(dict.fromkeys(validate_term(keyword, value) for keyword, value in arguments if value is not None))
    designs = DESIGNS if design is None else [design]
    return Methods(request, {method.name: _evaluate_request(method, designs, set(request)) for method in METHODS})


def _evaluate_request(method: MethodCapabilities, designs: Iterable[str], request: set[str]) -> Availability:
    """Evaluate the request in the design with the fewest objections. An unsupported design hides other reasons."""

    def rank_design(design: str) -> tuple[bool, int, tuple[str, ...]]:
        design_rules = [rule for rule in method.rules if rule.rejects({design})]
        rules = design_rules or [rule for rule in method.rules if rule.rejects({design, *request})]
        return bool(design_rules), len(rules), tuple(dict.fromkeys(rule.reason for rule in rules))

    *_, reasons = min(map(rank_design, designs))
    interval = method.has_interval and not reasons and request.isdisjoint(method.interval_withheld_for.split())
    condition = method.condition if interval or not method.has_interval else f"available only {method.condition}"
    return Availability(method.estimator, dict(method.settings), reasons, interval, "" if reasons else condition)
