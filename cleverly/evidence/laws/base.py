"""The interface that every law implements, and `Sampler`, the law defined by a plain function."""

import copy
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from cleverly.evidence.laws.formulas import Array, Formula
from cleverly.evidence.names import describe_unknown_name
from cleverly.exceptions import DeclarationError


class Truth(NamedTuple):
    """The true value of an estimand.

    Attributes
    ----------
    value : float
        On the natural scale. NaN if the true value varies by replication.
    scale : {"identity", "log"}
        The inference scale, on which errors are measured.
    error : float
        Bound on the numerical error of `value`, on the inference scale.
    method : str
        How the value was obtained, such as "enumeration", "quadrature" or "simulation".
    """

    value: float
    scale: str = "identity"
    error: float = 0.0
    method: str = "stated"


class BaseLaw:
    """A named data-generating process with known true values. `scales` maps each estimand to its inference scale."""

    def __init__(self, name: str, about: str, parameters: dict[str, Any], scales: dict[str, str]) -> None:
        if not isinstance(name, str) or not name:
            raise DeclarationError(f"a law's name must be a non-empty string, not {name!r}")
        if not scales:
            raise DeclarationError(f"law {name!r} has no target")
        for scale in set(scales.values()) - {"identity", "log"}:
            raise DeclarationError(f"law {name!r}: scale must be 'identity' or 'log', not {scale!r}")
        self.name, self.about, self.scales = name, about, scales
        # Copies made by `at` share this `default_parameters` object, so `is` detects copies of one law.
        self.default_parameters, self.parameters = parameters, parameters
        self._cache: dict[Any, Any] = {}  # derived values only; fingerprints ignore it

    def at(self, **parameters: Any) -> Self:
        """Return the same law at other parameter values.

        Parameters
        ----------
        **parameters
            New values of the law's parameters.

        Returns
        -------
        Law or Sampler
            A copy. The original is unchanged.

        Raises
        ------
        DeclarationError
            If the law has no such parameter.
        """
        for name in parameters.keys() - self.parameters.keys():
            raise DeclarationError(f"law {self.name!r}: {describe_unknown_name('parameter', name, self.parameters)}")
        if not parameters:
            return self
        law = copy.copy(self)
        law.parameters, law._cache = {**self.parameters, **parameters}, {}
        return law

    def draw(self, rng: np.random.Generator, n: int) -> tuple[Any, dict[str, float] | None]:
        """Return a sample of size `n`, and its true values if they vary by replication."""
        raise NotImplementedError

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> Any:
        """Draw a sample.

        Parameters
        ----------
        n : int
            Sample size.
        rng : numpy.random.Generator or int, optional
            Generator or seed. By default the sample is not reproducible.

        Returns
        -------
        pandas.DataFrame or object
            One column per observed node, or whatever a `Sampler`'s function returns.
        """
        return self.draw(np.random.default_rng(rng), n)[0]

    def truth(self, estimand: str) -> Truth:
        """Return the true value of an estimand.

        Parameters
        ----------
        estimand : str
            Name of a target.

        Returns
        -------
        Truth
            A named tuple of `value`, inference `scale`, numerical `error` and `method`.

        Raises
        ------
        DeclarationError
            If the value is not finite, or is not positive for an estimand on the log scale.
        """
        raise NotImplementedError

    def covariance(self, estimands: tuple[str, ...]) -> Array:
        """Return the covariance matrix of one unit's efficient influence curves, on the inference scale.

        Parameters
        ----------
        estimands : tuple of str
            Names of K targets.

        Returns
        -------
        ndarray of shape (K, K)

        Raises
        ------
        DeclarationError
            If the efficiency bound cannot be derived, as for a `Sampler`, a clustered law, a law that is too large
            to enumerate, or a plan outside the observed support.
        """
        raise DeclarationError(f"law {self.name!r} has no nodes, so its efficiency bound is unknown")

    def efficient_sd(self, estimand: str) -> float:
        """Return the lower bound on sqrt(n) times the standard deviation of a regular estimator.

        Parameters
        ----------
        estimand : str
            Name of a target.

        Returns
        -------
        float
            The standard deviation of the efficient influence curve, on the inference scale.

        Raises
        ------
        DeclarationError
            If the bound cannot be derived; see `covariance`.
        """
        return float(np.sqrt(self.covariance((estimand,))[0, 0]))

    def roles(self) -> dict[str, Any]:
        """Return the column roles as keywords of a point-treatment estimator's `fit`."""
        raise DeclarationError(f"cannot infer the column roles of law {self.name!r}; use Method(estimator, roles=...)")

    def describe_nodes(self) -> list[str]:
        """Return the lines that define the nodes on the study's page."""
        return []

    def describe_targets(self, estimands: list[str]) -> dict[str, str]:
        """Return the definition of each of `estimands` that has one, for the study's page."""
        return {}


class Sampler(BaseLaw):
    """A law defined by a sampling function and stated true values. It has no oracle and no efficiency bound.

    Parameters
    ----------
    function : callable
        `function(rng, n, **parameters)` returns a sample of any type. Its keyword defaults are the law's parameters.
    truths : mapping or collection of str
        Maps each estimand to a number or to a function of the parameters. A list of estimand names declares that
        the true values vary by replication; `function` must then return `(sample, {estimand: truth})`.
    name : str, optional
        Name of the law, which keys its seed stream. The default is the function's name.
    log : collection of str, default ()
        Estimands to judge on the log scale.
    about : str, default ""
        Description for the study's page.

    Raises
    ------
    DeclarationError
        If `function` does not have exactly two required arguments, or `log` names an unknown estimand.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        truths: Mapping[str, Any] | Collection[str],
        *,
        name: str | None = None,
        log: Collection[str] = (),
        about: str = "",
    ) -> None:
        self.function, self.has_varying_truths = function, not isinstance(truths, Mapping)
        self.truths = dict(truths) if isinstance(truths, Mapping) else dict.fromkeys(truths, math.nan)
        formula = Formula(function)
        if len(formula.parents) != 2:
            raise DeclarationError(f"a Sampler's function must require only (rng, n), not {formula.parents}")
        for estimand in set(log) - self.truths.keys():
            raise DeclarationError(f"log: {describe_unknown_name('estimand', estimand, self.truths)}")
        scales = {estimand: "log" if estimand in log else "identity" for estimand in self.truths}
        super().__init__(name or function.__name__.strip("<>"), about, formula.default_parameters, scales)

    def draw(self, rng: np.random.Generator, n: int) -> tuple[Any, dict[str, float] | None]:
        output = self.function(rng, n, **self.parameters)
        if not self.has_varying_truths:
            return output, None
        if not (isinstance(output, tuple) and len(output) == 2 and self.truths.keys() <= set(output[1])):
            raise DeclarationError(f"the sampler must return (sample, truths) with truths for {list(self.truths)}")
        if not all(math.isfinite(output[1][estimand]) for estimand in self.truths):
            raise DeclarationError(f"the sampler returned a truth that is not finite: {output[1]}")
        return output

    def truth(self, estimand: str) -> Truth:
        value, scale = self.truths[estimand], self.scales[estimand]
        if self.has_varying_truths:
            return Truth(value, scale, method="each sample")
        if callable(value):
            formula = Formula(value)
            value = value(**{name: self.parameters[name] for name in (*formula.parents, *formula.default_parameters)})
        return Truth(validate_true_value(estimand, value, scale), scale)


def validate_true_value(estimand: str, value: float, scale: str) -> float:
    """Return `value` as a float. It must be finite on the inference scale."""
    if not math.isfinite(value) or (scale == "log" and value <= 0):
        raise DeclarationError(f"the true value of {estimand} is {value}, which cannot be judged on the {scale} scale")
    return float(value)
