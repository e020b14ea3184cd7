"""A scenario is a law with a sample size and settings. A series is one implementation's fits in one scenario."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cleverly.evidence.implementations import Implementation
from cleverly.evidence.laws.base import BaseLaw
from cleverly.evidence.names import SeriesKey, describe_unknown_name, format_label
from cleverly.evidence.seeds import SeedStream
from cleverly.exceptions import DeclarationError


@dataclass(frozen=True, eq=False)
class Scenario:
    """A law at fixed parameter values, a sample size `n`, and the settings that the study declares."""

    law: BaseLaw
    n: int  # 0 for external results, whose sample size is unknown
    subject: Implementation
    settings: Mapping[str, Any] = field(default_factory=dict)

    def at(self, **changes: Any) -> Scenario:
        """Return the scenario with new values of `n`, the law's parameters or the subject's settings."""
        if not changes:
            return self
        n = changes.pop("n", self.n)
        if isinstance(n, bool) or not hasattr(n, "__index__") or n < 1:
            raise DeclarationError(f"n must be a positive integer, not {n!r}")
        parameters = {name: changes.pop(name) for name in list(changes) if name in self.law.parameters}
        for name in parameters.keys() & self.subject.default_settings.keys():
            raise DeclarationError(f"{name} is both a parameter of law {self.law.name!r} and a setting; rename one")
        for name in changes:
            if not self.subject.accepts_setting(name):
                valid_names = [*self.law.parameters, *self.subject.default_settings]
                raise DeclarationError(describe_unknown_name("parameter or setting", name, valid_names))
        return replace(self, law=self.law.at(**parameters), n=int(n), settings={**self.settings, **changes})

    def get_settings(self, implementation: Implementation) -> dict[str, Any]:
        """Return the settings that `implementation` accepts and that differ from its defaults."""
        settings = {name: value for name, value in self.settings.items() if implementation.accepts_setting(name)}
        return _drop_defaults(settings, implementation.default_settings)

    @cached_property
    def name(self) -> str:
        """The law's name, then its non-default parameters, `n`, and the subject's non-default settings."""
        values = _drop_defaults(self.law.parameters, self.law.default_parameters) | ({"n": self.n} if self.n else {})
        values |= self.get_settings(self.subject)
        return ", ".join([self.law.name, *(f"{name}={format_label(value)}" for name, value in values.items())])

    @cached_property
    def sample_key(self) -> tuple[Any, ...]:
        """(law name, parameters, n). It omits the settings, so that all settings are fitted on the same samples."""
        parameters = sorted((name, format_label(value)) for name, value in self.law.parameters.items())
        return self.law.name, tuple(parameters), self.n


@dataclass(frozen=True, eq=False)
class Series:
    """Replications 0 to `count` - 1 of one implementation in one scenario, and the estimands and extras to store."""

    scenario: Scenario
    implementation: Implementation
    seed: int
    count: int
    estimands: tuple[str, ...]
    extras: tuple[str, ...]

    @property
    def key(self) -> SeriesKey:
        return self.scenario.name, self.implementation.name

    @property
    def name(self) -> str:
        return f"{self.implementation.name} in {self.scenario.name}"

    def create_seed_stream(self, *names: str) -> SeedStream:
        """Return the seeds of the samples or, given an implementation's name, the seeds of its fits."""
        return SeedStream(self.seed, *self.scenario.sample_key, *names)


def _drop_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items that differ from `defaults`, sorted by name. Only simple types are compared by value."""
    simple_type = str | int | float | tuple

    def is_default(value: Any, default: Any) -> bool:
        are_simple = isinstance(value, simple_type) and isinstance(default, simple_type)
        return value is default or (are_simple and value == default)

    items = sorted(values.items())
    return {name: value for name, value in items if name not in defaults or not is_default(value, defaults[name])}
