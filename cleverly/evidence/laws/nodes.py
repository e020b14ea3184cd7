"""Nodes: the conditional distributions that make up a law.

`validate_arguments` converts a node's evaluated formulas to its distribution parameters, each a scalar or one value
per unit. The other methods take those parameters. A node with `levels` works in their integer codes 0, 1, ...
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from cleverly.evidence.laws.formulas import Array, Formula, as_formula
from cleverly.exceptions import DeclarationError

type Atoms = tuple[Array, Array]  # support points and their weights, each broadcastable to (units, atoms)
type Moments = tuple[Any, Any, Any]  # mean, standard deviation, skewness


class Node:
    """Base class of the conditional distributions.

    Parameters
    ----------
    arguments : dict
        Each distribution argument as a constant, a `Table` or a function of earlier nodes.
    latent : bool, default False
        Draw the node, but omit it from the sample.
    when : str or callable, optional
        The node exists only for units where this function is true, or where the named node equals 1.
    otherwise : constant or callable, default NaN
        The node's value for the remaining units.
    cluster : bool, default False
        Draw one value per cluster.
    """

    finite: ClassVar[bool] = True
    levels: Array | None = None
    level_count: int | None = None  # None if the declaration alone does not determine it

    def __init__(
        self,
        arguments: dict[str, Any],
        *,
        latent: bool = False,
        when: str | Callable[..., Any] | Formula | None = None,
        otherwise: Any = np.nan,
        cluster: bool = False,
    ) -> None:
        self.arguments = {name: as_formula(value) for name, value in arguments.items()}
        if isinstance(when, str):
            when = Formula.from_node_values({when: 1})
        self.when = None if when is None else as_formula(when)
        self.latent, self.cluster, self.otherwise = latent, cluster, as_formula(otherwise)

    @property
    def formulas(self) -> list[Formula]:
        return [*self.arguments.values(), *self.at_risk_formulas]

    @property
    def at_risk_formulas(self) -> list[Formula]:
        """`when` and `otherwise`, which still apply after a plan replaces the node."""
        return [self.when, self.otherwise] if self.when else []

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        """Return the distribution parameters, or raise `DeclarationError`."""
        arrays = [np.asarray(value, dtype=float) for value in arguments.values()]
        for name, array in zip(arguments, arrays, strict=True):
            _require(array.ndim < 2 and np.isfinite(array).all(), f"{name} must be one finite number per unit")
        return arrays

    def draw(self, rng: np.random.Generator, n: int, *args: Any, **kwargs: Any) -> Array:
        return self.compute_quantile(rng.random(n), *args)

    def compute_quantile(self, u: Array, *args: Any, **kwargs: Any) -> Array:
        raise NotImplementedError

    def compute_atoms(self, order: int, *args: Any, **kwargs: Any) -> Atoms:
        """Return the support of a finite node, or a quadrature rule of `order` points for a continuous one."""
        raise NotImplementedError

    def compute_density(self, x: Array, *args: Any, **kwargs: Any) -> Array:
        raise NotImplementedError


class Bernoulli(Node):
    """A node that is 1 with probability `p`, and otherwise 0.

    Parameters
    ----------
    p : float, Table or callable
        The probability of 1.
    **options
        `latent`, `when`, `otherwise` and `cluster`; see `Law`.
    """

    level_count = 2

    def __init__(self, p: Any, **options: Any) -> None:
        super().__init__({"p": p}, **options)

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        (p,) = super().validate_arguments(**arguments)
        _require(p.min() >= 0 and p.max() <= 1, "the probability p lies outside [0, 1]")
        return [p]

    def compute_quantile(self, u: Array, p: Array) -> Array:
        return (u < p).astype(np.int64)

    def compute_atoms(self, order: int, p: Array) -> Atoms:
        return np.arange(2), np.stack([1 - p, p], axis=-1)

    def compute_density(self, x: Array, p: Array) -> Array:
        return np.where(x == 1, p, 1 - p)


class Categorical(Node):
    """A node that takes one of several levels.

    Parameters
    ----------
    probabilities : sequence of float, Table or callable
        One probability per level. A function returns a list with one entry per level.
    levels : sequence, optional
        Distinct labels, 0, 1, ... by default. String labels give a categorical column.
    **options
        `latent`, `when`, `otherwise` and `cluster`; see `Law`.
    """

    def __init__(self, probabilities: Any, levels: Sequence[Any] | None = None, **options: Any) -> None:
        super().__init__({"probabilities": probabilities}, **options)
        self.levels = None if levels is None else np.asarray(levels)
        self.level_count = len(probabilities) if hasattr(probabilities, "__len__") else None
        _require(levels is None or len(set(levels)) == len(levels), f"levels={levels} contains a duplicate")

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        p = arguments["probabilities"]
        if isinstance(p, list | tuple):
            p = np.stack(np.broadcast_arrays(*p), axis=-1)
        p = np.asarray(p, dtype=float)
        has_valid_shape = p.ndim in (1, 2) and (self.levels is None or p.shape[-1] == len(self.levels))
        _require(has_valid_shape, "probabilities must have one entry per level")
        _require(p.min() >= 0, "probabilities contains a negative or missing value")
        totals = np.atleast_1d(p @ np.ones(p.shape[-1]))
        worst_total = totals[np.abs(totals - 1).argmax()]
        _require(abs(worst_total - 1) < 1e-9, f"the probabilities sum to {worst_total:.10g}, not to 1")
        return [p]

    def compute_quantile(self, u: Array, p: Array) -> Array:
        edges = np.cumsum(p[..., :-1], axis=-1)
        return np.searchsorted(edges, u, "right") if edges.ndim == 1 else (u[:, None] >= edges).sum(axis=1)

    def compute_atoms(self, order: int, p: Array) -> Atoms:
        return np.arange(p.shape[-1]), p

    def compute_density(self, x: Array, p: Array) -> Array:
        codes = x.astype(int)
        return p[codes] if p.ndim == 1 else p[np.arange(len(x)), codes]


class Computed(Node):
    """A node that is a deterministic function of earlier nodes.

    Parameters
    ----------
    value : float, Table or callable
        One number per unit.
    **options
        `latent`, `when`, `otherwise` and `cluster`; see `Law`.
    """

    def __init__(self, value: Any, **options: Any) -> None:
        super().__init__({"value": value}, **options)

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        value = np.asarray(arguments["value"])
        _require(value.dtype.kind in "biuf" and value.ndim < 2, "value must be one number per unit")
        return [value.astype(float if value.dtype.kind == "f" else np.int64)]

    def draw(self, rng: np.random.Generator, n: int, value: Array) -> Array:
        return self.compute_quantile(np.empty(n), value)  # consumes no random numbers

    def compute_quantile(self, u: Array, value: Array) -> Array:
        return np.broadcast_to(value, u.shape).copy()

    def compute_atoms(self, order: int, value: Array) -> Atoms:
        return value[..., None], np.ones(1)

    def compute_density(self, x: Array, value: Array) -> Array:
        return np.isclose(x, value, rtol=1e-12, atol=0).astype(float)


class Continuous(Node):
    """A node with a density. `breaks` lists the values at which later nodes or plans have a jump or a kink."""

    finite = False

    def __init__(self, arguments: dict[str, Any], *, breaks: Sequence[float] = (), **options: Any) -> None:
        super().__init__(arguments, **options)
        self.breaks = np.sort(np.asarray(breaks, dtype=float))

    def compute_cdf(self, x: Array, *args: Any, **kwargs: Any) -> Array:
        raise NotImplementedError

    def compute_moments(self, *args: Any, **kwargs: Any) -> Moments:
        raise NotImplementedError

    def build_quadrature_rule(self, order: int) -> Atoms:
        """Return the tanh-sinh rule on (0, 1), which tolerates a quantile function's infinite slope at the ends."""
        t = np.linspace(-3, 3, order)
        u = special.expit(np.pi * np.sinh(t))
        weights = np.cosh(t) * u * (1 - u)
        return u, weights / weights.sum()

    def compute_atoms(self, order: int, *parameters: Array) -> Atoms:
        """Apply the quadrature rule on the probability scale, once between each pair of adjacent breaks."""
        columns = [np.reshape(parameter, (-1, 1)) for parameter in np.broadcast_arrays(*parameters)]
        edges = np.pad(self.compute_cdf(self.breaks, *columns), ((0, 0), (1, 1)), constant_values=(0, 1))
        u, weights = self.build_quadrature_rule(order)
        widths = np.diff(edges)[..., None]
        u = (edges[:, :-1, None] + widths * u).reshape(len(edges), -1).clip(1e-300, 1 - 2e-16)
        return self.compute_quantile(u, *columns), (widths * weights).reshape(len(edges), -1)

    def match_moments(self, *parameters: Array) -> Atoms:
        """Return the two-point distribution with the same first three moments. Both points are in the support."""
        mean, sd, skewness = (np.asarray(moment)[..., None] for moment in self.compute_moments(*parameters))
        z = skewness / 2 + np.array([-1, 1]) * np.sqrt(1 + skewness**2 / 4)
        return mean + sd * z, 1 / (1 + z**2)


class Normal(Continuous):
    """A normally distributed node.

    Parameters
    ----------
    mean : float, Table or callable, default 0.0
        The mean.
    sd : float, Table or callable, default 1.0
        The standard deviation, which must be positive.
    **options
        `latent`, `when`, `otherwise`, `cluster` and `breaks`; see `Law`.
    """

    def __init__(self, mean: Any = 0.0, sd: Any = 1.0, **options: Any) -> None:
        super().__init__({"mean": mean, "sd": sd}, **options)

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        mean, sd = super().validate_arguments(**arguments)
        _require(sd.min() > 0, "sd must be positive")
        return [mean, sd]

    def draw(self, rng: np.random.Generator, n: int, mean: Array, sd: Array) -> Array:
        return mean + sd * rng.standard_normal(n)

    def compute_quantile(self, u: Array, mean: Array, sd: Array) -> Array:
        return mean + sd * special.ndtri(u)

    def compute_cdf(self, x: Array, mean: Array, sd: Array) -> Array:
        return special.ndtr((x - mean) / sd)

    def compute_density(self, x: Array, mean: Array, sd: Array) -> Array:
        return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))

    def compute_moments(self, mean: Array, sd: Array) -> Moments:
        return mean, sd, 0.0

    def compute_atoms(self, order: int, *parameters: Array) -> Atoms:
        if self.breaks.size:
            return super().compute_atoms(order, *parameters)
        mean, sd = parameters
        z, weights = np.polynomial.hermite_e.hermegauss(order)
        return mean[..., None] + sd[..., None] * z, weights / weights.sum()


class Uniform(Continuous):
    """A uniformly distributed node.

    Parameters
    ----------
    low : float, Table or callable, default 0.0
        The lower limit.
    high : float, Table or callable, default 1.0
        The upper limit, which must exceed `low`.
    **options
        `latent`, `when`, `otherwise`, `cluster` and `breaks`; see `Law`.
    """

    def __init__(self, low: Any = 0.0, high: Any = 1.0, **options: Any) -> None:
        super().__init__({"low": low, "high": high}, **options)

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        low, high = super().validate_arguments(**arguments)
        _require((low < high).all(), "low must be less than high")
        return [low, high - low]

    def compute_quantile(self, u: Array, low: Array, width: Array) -> Array:
        return low + width * u

    def compute_cdf(self, x: Array, low: Array, width: Array) -> Array:
        return ((x - low) / width).clip(0, 1)

    def compute_density(self, x: Array, low: Array, width: Array) -> Array:
        return ((x >= low) & (x <= low + width)) / width

    def compute_moments(self, low: Array, width: Array) -> Moments:
        return low + width / 2, width / np.sqrt(12), 0.0

    def build_quadrature_rule(self, order: int) -> Atoms:
        x, weights = np.polynomial.legendre.leggauss(order)
        return (x + 1) / 2, weights / 2


class Beta(Continuous):
    """A beta-distributed node with shapes `precision * mean` and `precision * (1 - mean)`, rescaled to `bounds`.

    Parameters
    ----------
    mean : float, Table or callable
        The mean on the unit scale, in (0, 1).
    precision : float, Table or callable
        The sum of the two shape parameters, which must be positive.
    bounds : tuple of float, default (0, 1)
        The lower and upper limits of the support.
    **options
        `latent`, `when`, `otherwise`, `cluster` and `breaks`; see `Law`.
    """

    def __init__(self, mean: Any, precision: Any, bounds: tuple[float, float] = (0, 1), **options: Any) -> None:
        super().__init__({"mean": mean, "precision": precision}, **options)
        self.low, self.width = bounds[0], bounds[1] - bounds[0]
        _require(self.width > 0, f"bounds must be increasing, not {bounds}")

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        mean, precision = super().validate_arguments(**arguments)
        _require(mean.min() > 0 and mean.max() < 1, "mean is on the unit scale, and must lie in (0, 1)")
        _require(precision.min() > 0, "precision must be positive")
        return [precision * mean, precision * (1 - mean)]

    def draw(self, rng: np.random.Generator, n: int, a: Array, b: Array) -> Array:
        return self.low + self.width * rng.beta(a, b, n)

    def compute_quantile(self, u: Array, a: Array, b: Array) -> Array:
        return self.low + self.width * special.betaincinv(a, b, u)

    def compute_cdf(self, x: Array, a: Array, b: Array) -> Array:
        return special.betainc(a, b, ((x - self.low) / self.width).clip(0, 1))

    def compute_density(self, x: Array, a: Array, b: Array) -> Array:
        u = (x - self.low) / self.width
        return np.exp(special.xlogy(a - 1, u) + special.xlog1py(b - 1, -u) - special.betaln(a, b)) / self.width

    def compute_moments(self, a: Array, b: Array) -> Moments:
        scaled_sd = np.sqrt(a * b / (a + b + 1))  # (a + b) times the SD on the unit scale
        skewness = 2 * (b - a) / ((a + b + 2) * scaled_sd)
        return self.low + self.width * a / (a + b), self.width * scaled_sd / (a + b), skewness


class Tilt(Node):
    """An incremental intervention in a plan: q(a | H) is proportional to factor(a) p(a | H).

    Parameters
    ----------
    factors : float or mapping
        A number multiplies the odds of the second of two levels. A mapping gives the factor of each level, and an
        omitted level has factor 1.

    Raises
    ------
    DeclarationError
        If a factor is not positive and finite.

    References
    ----------
    Kennedy (2019), on incremental propensity score interventions.
    """

    def __init__(self, factors: float | Mapping[Any, float]) -> None:
        super().__init__({})
        self.factors = factors
        values = np.array(list(factors.values()) if isinstance(factors, Mapping) else [factors], dtype=float)
        _require((np.isfinite(values) & (values > 0)).all(), f"Tilt factors must be positive numbers, not {factors!r}")

    def get_level_factors(self, node: Node, level_count: int) -> Array:
        """Return the factor of each level of `node`, shape (level_count,)."""
        levels = list(range(level_count)) if node.levels is None else node.levels.tolist()
        if not isinstance(self.factors, Mapping):
            _require(level_count == 2, f"a scalar Tilt needs two levels; pass a factor for each of {levels}")
            return np.array([1.0, self.factors])
        for level in self.factors.keys() - set(levels):
            raise DeclarationError(f"the Tilt names {level!r}, but the node's levels are {levels}")
        return np.array([self.factors.get(level, 1.0) for level in levels])


class TiltedNode(Categorical):
    """The distribution of a finite node under a `Tilt`."""

    def __init__(self, node: Node, tilt: Tilt) -> None:
        Node.__init__(self, node.arguments)
        self.node, self.tilt, self.levels = node, tilt, node.levels

    def validate_arguments(self, **arguments: Any) -> list[Array]:
        _, probabilities = self.node.compute_atoms(2, *self.node.validate_arguments(**arguments))
        tilted = probabilities * self.tilt.get_level_factors(self.node, probabilities.shape[-1])
        return [tilted / tilted.sum(axis=-1, keepdims=True)]


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise DeclarationError(message)
