"""The implementations that a study fits (its subject and comparators), and the estimates that they return."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

from cleverly.evidence.laws.base import BaseLaw
from cleverly.evidence.names import describe_unknown_name, format_label, match_wildcard
from cleverly.evidence.seeds import Seed
from cleverly.exceptions import DeclarationError

COMPARISON_KINDS = ("matching implementation", "related target", "different estimator")
OUTPUTS_BY_INTERVAL = {
    "full": {"estimate", "interval", "std_error"},
    "plugin": {"estimate", "interval", "std_error"},
    "limits": {"estimate", "interval"},
    "none": {"estimate"},
}
INJECTED_ARGUMENTS = ("rng", "law")  # passed by the harness, so they are not settings


class Estimate:
    """One estimand's result in one replication.

    Parameters
    ----------
    estimate : float
        The point estimate, on the natural scale.
    std_error : float, optional
        Its standard error, on the log scale for a ratio.
    ci : tuple of float, optional
        The 95% confidence limits, on the natural scale. The default is the Wald interval.
    pvalue : float, optional
        The p-value of the test of no effect. By default the interval decides the test.
    status : str, optional
        The estimator's status, which is stored with the row.
    initial_estimate : float, optional
        The estimate before targeting.
    **extras : float
        Further numbers to store, which claims read from `draws.extras`.
    """

    __slots__ = ("ci", "configuration", "estimate", "extras", "initial_estimate", "pvalue", "status", "std_error")

    def __init__(
        self,
        estimate: float,
        std_error: float | None = None,
        ci: tuple[float, float] | None = None,
        *,
        pvalue: float | None = None,
        status: str | None = None,
        initial_estimate: float | None = None,
        **extras: float,
    ) -> None:
        self.estimate, self.std_error, self.ci, self.pvalue = estimate, std_error, ci, pvalue
        self.status, self.initial_estimate, self.extras = status, initial_estimate, extras
        self.configuration = ""

    @classmethod
    def of(cls, estimate: Any, /, **keywords: Any) -> Self:
        """Copy an estimator's estimate, standard error and interval, and add further numbers.

        The copy keeps the `configuration`, so the study's verdicts count as evidence for that configuration.

        Parameters
        ----------
        estimate : object
            One estimand of an estimator's result, with attributes `estimate`, `std_error` and `ci`.
        **keywords
            The keyword-only arguments of `Estimate`.

        Returns
        -------
        Estimate
        """
        result = cls(estimate.estimate, estimate.std_error, estimate.ci, **keywords)
        result.configuration = getattr(estimate, "configuration", "")
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Implementation:
    """The options that every subject and comparator has. `Method` documents them."""

    name: str = ""
    about: str = ""
    interval: str = "full"
    laws: Collection[str] | None = None
    estimands: Collection[str] | None = None
    replications: int | None = None
    kind: str | Mapping[str, str] = COMPARISON_KINDS[0]
    same_targeting: bool = False
    same_scale: bool = True
    descriptive: bool = False

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", self.get_default_name())
        kinds = {self.kind} if isinstance(self.kind, str) else set(self.kind.values())
        for kind in kinds - set(COMPARISON_KINDS):
            raise DeclarationError(describe_unknown_name("comparison kind", kind, COMPARISON_KINDS))
        if self.interval not in OUTPUTS_BY_INTERVAL:
            raise DeclarationError(describe_unknown_name("interval type", self.interval, OUTPUTS_BY_INTERVAL))
        if self.descriptive and kinds != {"different estimator"}:
            raise DeclarationError(f"{self.name}: descriptive=True requires kind='different estimator'")

    def get_default_name(self) -> str:
        return "subject"

    def provides(self, output: str) -> bool:
        """Whether `interval` declares this output: "estimate", "interval" or "std_error"."""
        return output in OUTPUTS_BY_INTERVAL[self.interval]

    def supports_estimand(self, law_name: str, estimand: str) -> bool:
        supports_law = self.laws is None or law_name in self.laws
        return supports_law and (self.estimands is None or estimand in self.estimands)

    def get_comparison_kind(self, estimand: str) -> str:
        if isinstance(self.kind, str):
            return self.kind
        kinds = (kind for pattern, kind in self.kind.items() if match_wildcard(pattern, estimand))
        return next(kinds, COMPARISON_KINDS[0])

    @property
    def default_settings(self) -> Mapping[str, Any]:
        """The settings that the implementation declares, with their defaults."""
        return {}

    def accepts_setting(self, name: str) -> bool:
        return name in self.default_settings


@dataclass(frozen=True, eq=False)
class Method(Implementation):
    """A Python function or estimator as a study's subject or comparator.

    Parameters
    ----------
    fit : callable or estimator
        A function `fit(data, **settings)`. An argument named `rng` receives a generator on the method's own stream,
        and one named `law` receives the scenario's law. An estimator is copied with the scenario's settings and the
        replication's `random_state`, and fitted with `.fit(data, **roles)`.
    name : str, default ""
        Name on the page, which also keys the method's seed stream. The default is the function's or class's name.
    about : str, default ""
        Description for the page. The default is the function's docstring.
    interval : {"full", "limits", "none", "plugin"}, default "full"
        What the method reports: a standard error and an interval, an interval only, neither, or the estimator's
        plug-in diagnostic. Under "full", a withheld interval is a failed replication.
    laws, estimands : collection of str, optional
        Restrict the method to these laws and estimands.
    replications : int, optional
        Fit only this many of the first replications.
    kind : str or mapping, default "matching implementation"
        A comparator's relation to the subject: "matching implementation", "related target" or "different
        estimator", or a mapping from estimand patterns to these.
    same_targeting : bool, default False
        The comparator has the subject's targeting step, which adds the `targeting_gap` clause to `Agreement`.
    same_scale : bool, default True
        If false, the comparator's standard errors are on another scale, and `Agreement` does not compare them.
    descriptive : bool, default False
        Show the mean difference from a "different estimator" without judging it.
    roles : mapping, optional
        Keywords of an estimator's `fit`. By default they are inferred from the law.

    Raises
    ------
    DeclarationError
        If `fit` is neither a function nor an estimator instance, or an option is invalid.
    """

    fit: Any
    _: KW_ONLY
    roles: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if inspect.isclass(self.fit) or not (callable(self.fit) or self.is_estimator):
            raise DeclarationError(f"fit must be a function or an estimator instance, not {format_label(self.fit)}")
        super().__post_init__()

    @property
    def is_estimator(self) -> bool:
        return hasattr(self.fit, "fit")

    def get_default_name(self) -> str:
        return getattr(self.fit, "__name__", type(self.fit).__name__).strip("<>")

    @cached_property
    def default_settings(self) -> Mapping[str, Any]:
        if hasattr(self.fit, "get_params"):
            return self.fit.get_params(deep=False)
        if self.is_estimator:  # it can be reconstructed only if it stores every argument under the same name
            names = inspect.signature(type(self.fit)).parameters
            can_reconstruct = all(hasattr(self.fit, name) for name in names)
            return {name: getattr(self.fit, name) for name in names} if can_reconstruct else {}
        parameters = list(inspect.signature(self.fit).parameters.values())[1:]
        return {"**" if p.kind is p.VAR_KEYWORD else p.name: p.default for p in parameters}

    def accepts_setting(self, name: str) -> bool:
        return name not in INJECTED_ARGUMENTS and (name in self.default_settings or "**" in self.default_settings)

    def bind(self, law: BaseLaw, settings: Mapping[str, Any]) -> Callable[[Any, Seed], Any]:
        """Return the function of (sample, seed) that fits one replication."""
        fit, keywords = self.fit, {name: value for name, value in settings.items() if self.accepts_setting(name)}
        if self.is_estimator:
            roles = law.roles() if self.roles is None else self.roles

            def fit_copy(data: Any, seed: Seed) -> Any:
                seed_setting = {"random_state": seed.to_integer()} if "random_state" in self.default_settings else {}
                return self._copy_estimator(seed_setting | keywords).fit(data, **roles)

            return fit_copy
        if "law" in self.default_settings:
            keywords["law"] = law
        if "rng" in self.default_settings:
            return lambda data, seed: fit(data, rng=seed.create_generator(), **keywords)
        return lambda data, seed: fit(data, **keywords)

    def _copy_estimator(self, settings: dict[str, Any]) -> Any:
        if dataclasses.is_dataclass(self.fit):
            return dataclasses.replace(self.fit, **settings)  # type: ignore[type-var]
        if hasattr(self.fit, "get_params"):
            return copy.deepcopy(self.fit).set_params(**copy.deepcopy(settings))
        if settings:
            return type(self.fit)(**copy.deepcopy({**self.default_settings, **settings}))
        return copy.deepcopy(self.fit)
