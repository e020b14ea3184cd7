"""Modified treatment policies: the treatment becomes d(A, H), a known function of its natural value and the history.

A randomized policy is a finite mixture of such maps with known probabilities, and the draw is integrated out.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from typing import Any, Literal

import pandas as pd

from cleverly.data import Column
from cleverly.exceptions import CapabilityError, DataError
from cleverly.interventions.doses import Branch
from cleverly.interventions.kernel import InterventionContext, Kernel, require_known
from cleverly.interventions.policy_kernel import build_policy_kernel
from cleverly.interventions.policy_maps import AffineSegment, Piece, PolicyMap, UnrestrictedSegment
from cleverly.interventions.treatment import Bound
from cleverly.validation import check_between, find_closest_name

type MapMixture = list[tuple[float, PolicyMap]]  # (probability, map) pairs


@dataclass(frozen=True)
class Randomizer:
    """A known finite distribution, drawn independently for each unit and node.

    Parameters
    ----------
    values : sequence
        The possible draws.
    probabilities : sequence of float
        The probability of each value. They must be non-negative and sum to 1.
    """

    values: Sequence[Any]
    probabilities: Sequence[float]

    def __post_init__(self) -> None:
        probabilities = self.probabilities
        if len(probabilities) != len(self.values) or not all(probability >= 0 for probability in probabilities):
            raise DataError(f"Randomizer requires one non-negative probability for each value, got {probabilities!r}.")
        if abs(sum(probabilities) - 1) > 1e-8:
            raise DataError(f"Randomizer's probabilities must sum to 1, got a sum of {sum(probabilities):g}.")


class Policy:
    """Base class of modified treatment policies. A policy of one column implements only `build_maps`."""

    name: str

    @property
    def label(self) -> str:
        """The label of the regimen when the policy is listed without one."""
        return self.name or type(self).__name__

    def build_maps(self, component: Column) -> MapMixture:
        raise NotImplementedError

    def build_kernel(self, context: InterventionContext) -> Kernel:
        component, *other_components = context.treatment.components
        if other_components:
            raise CapabilityError(
                f"{context.error_context}: {self.label!r} modifies one column, but the node has the columns "
                f"{context.treatment.name}. Select one with JointPolicy(name, {{column: policy}})."
            )
        maps = self.build_maps(component)
        return build_policy_kernel(context, [Branch(weight, {component.name: segments}) for weight, segments in maps])


@dataclass(frozen=True)
class Shift(Policy):
    """Add `delta` to the natural treatment value, unless the result would be above `cap` or below `floor`.

    A value that would cross a bound stays unchanged; it is not clipped. `Shift(0)` is the natural course.

    Parameters
    ----------
    delta : float
        The finite amount to add.
    cap : float, callable or None, default=None
        The upper bound of the shifted value, also for a negative `delta`. A callable is a function of the history
        frame.
    name : str, default=""
        The label of the policy. By default it is derived from `delta`, as in "+0.5" or "natural course".
    floor : float, callable or None, default=None
        The lower bound of the shifted value.
    policy_kind : str or None, default=None
        Must be "known" if a bound is a callable. It declares that the function was specified before the data were
        seen.

    References
    ----------
    Díaz, Williams, Hoffman and Schenck (2023), Journal of the American Statistical Association 118(542).
    """

    delta: float
    cap: Bound = None
    name: str = ""
    _: KW_ONLY
    floor: Bound = None
    policy_kind: str | None = None

    def __post_init__(self) -> None:
        check_between("Shift's delta", self.delta, -math.inf, math.inf)

    @property
    def label(self) -> str:
        return self.name or (f"{self.delta:+g}" if self.delta else "natural course")

    def build_maps(self, component: Column) -> MapMixture:
        return _build_affine_maps(self, 1.0, self.delta)


@dataclass(frozen=True)
class Scale(Policy):
    """Multiply the natural treatment value by `factor`, unless the result would be above `cap` or below `floor`.

    Parameters
    ----------
    factor : float
        The positive, finite multiplier.
    cap, floor : float, callable or None, default=None
        The upper and lower bounds of the scaled value. A value that would cross a bound stays unchanged. A callable
        is a function of the history frame.
    name : str, default=""
        The label of the policy. By default it is derived from `factor`, as in "x1.5".
    policy_kind : str or None, default=None
        Must be "known" if a bound is a callable.
    """

    factor: float
    cap: Bound = None
    name: str = ""
    _: KW_ONLY
    floor: Bound = None
    policy_kind: str | None = None

    def __post_init__(self) -> None:
        check_between("Scale's factor", self.factor, 0, math.inf)

    @property
    def label(self) -> str:
        return self.name or f"x{self.factor:g}"

    def build_maps(self, component: Column) -> MapMixture:
        return _build_affine_maps(self, self.factor, 0.0)


@dataclass(frozen=True)
class Piecewise(Policy):
    """Apply a `Shift` or a `Scale` on each of several ranges of the natural dose. Other doses stay unchanged.

    Parameters
    ----------
    pieces : sequence of (lower, upper, Shift or Scale)
        Disjoint ranges and their policies. A bound is a number, or None for unbounded.
    closed : {"left", "right"}, default="left"
        The bound that belongs to each range.
    name : str, default=""
        The label of the policy. By default it is "Piecewise".
    """

    pieces: Sequence[tuple[float | None, float | None, Shift | Scale]]
    closed: Literal["left", "right"] = "left"
    name: str = ""

    def build_maps(self, component: Column) -> MapMixture:
        segments = []
        for piece in self.pieces:
            if not isinstance(piece, Sequence) or len(piece) != 3 or not isinstance(piece[2], Shift | Scale):
                raise DataError(f"Each piece of Piecewise must be (lower, upper, Shift or Scale), got {piece!r}.")
            lower, upper, policy = piece
            if callable(lower) or callable(upper):
                raise DataError("Piecewise requires numeric bounds. For functions, use ModifiedPolicy with Piece.")
            domain = Piece(lower, upper, closed=self.closed)
            [(_, policy_map)] = policy.build_maps(component)
            segments += [
                replace(segment, domain=domain) for segment in policy_map if isinstance(segment, AffineSegment)
            ]
        return [(1.0, tuple(segments))]


@dataclass(frozen=True)
class ModifiedPolicy(Policy):
    """A user-defined map of the natural treatment value, specified by exactly one of `pieces` and `apply`.

    Parameters
    ----------
    name : str
        The label of the policy.
    pieces : sequence of Piece, mapping or None, default=None
        Monotone maps on disjoint ranges of a dose. Other doses stay unchanged. With a `randomizer`, it may map each
        draw to its own sequence.
    apply : callable or None, default=None
        `apply(a, history)` returns the assigned level or dose of each row. With a `randomizer`, the draw is the third
        argument. It has no inverse, so a dose requires `ratio="classifier"`.
    randomizer : Randomizer or None, default=None
        The distribution of the draw of a randomized policy.
    policy_kind : str or None, default=None
        Must be "known", which declares that the map was specified before the data were seen.
    """

    name: str
    pieces: Sequence[Piece] | Mapping[Any, Sequence[Piece]] | None = None
    apply: Callable[..., Any] | None = None
    randomizer: Randomizer | None = None
    policy_kind: str | None = None

    def build_maps(self, component: Column) -> MapMixture:
        subject, draws = f"The policy {self.name!r}", _list_draws(self.randomizer)
        require_known("policy_kind", self.policy_kind, subject)
        if (self.pieces is None) != callable(self.apply):
            raise DataError(f"{subject} requires either pieces= or a function apply=, but not both.")
        if self.pieces is None:
            return [(probability, (UnrestrictedSegment(self.apply, draw),)) for probability, draw in draws]
        maps: MapMixture = []
        for probability, draw in draws:
            pieces = _select_for_draw(self.pieces, subject, *draw)
            if not isinstance(pieces, Sequence) or not all(isinstance(piece, Piece) for piece in pieces):
                raise DataError(f"{subject} requires a list of Piece in pieces=, got {pieces!r}.")
            maps.append((probability, tuple(pieces)))
        return maps


@dataclass(frozen=True)
class RiskRatioTilt(Policy):
    """Multiply P(treated | H) by `delta` if it is below 1, or divide P(untreated | H) by `delta` if it is above 1.

    Each unit keeps its natural arm with probability min(delta, 1 / delta). Otherwise it is untreated if delta < 1,
    and treated if delta > 1. The treatment must have two arms.

    Parameters
    ----------
    delta : float
        The positive, finite risk ratio.
    name : str, default=""
        The label of the policy. By default it is derived from `delta`, as in "risk x0.5".
    treated : label, default=None
        The treated arm. It may be omitted if the arms are 0 and 1.
    """

    delta: float
    name: str = ""
    _: KW_ONLY
    treated: Any = None

    def __post_init__(self) -> None:
        check_between("RiskRatioTilt's delta", self.delta, 0, math.inf)

    @property
    def label(self) -> str:
        return self.name or f"risk x{self.delta:g}"

    def build_maps(self, component: Column) -> MapMixture:
        levels = component.levels or ()
        if len(levels) != 2:
            raise DataError(
                f"RiskRatioTilt requires two arms, but {component.name!r} has {len(levels) or 'continuous values'}. "
                "Use a ModifiedPolicy with a Randomizer."
            )
        treated = 1 if self.treated is None and set(levels) == {0, 1} else self.treated
        if treated not in levels:
            raise DataError(f"{component.name!r} has the arms {list(levels)}. Pass one of them as treated=.")
        keep_probability = min(self.delta, 1 / self.delta)
        if keep_probability == 1:
            return [(1.0, ())]
        replacement = next(level for level in levels if (level == treated) == (self.delta > 1))
        return [(keep_probability, ()), (1 - keep_probability, (UnrestrictedSegment(replacement),))]


@dataclass(frozen=True)
class JointPolicy(Policy):
    """Modify several components of a vector treatment at once.

    The history frame of a component also holds the *natural* values of the categorical components. That of a dose
    also holds the natural values of the doses that precede it in `order`.

    Parameters
    ----------
    name : str
        The label of the policy.
    components : mapping
        For each column to modify, a policy of one column, a level, or a function `(a, history)`. A column that is
        omitted stays unchanged. The randomizers of different components are independent.
    randomizer : Randomizer or None, default=None
        One draw shared by all components. A function then receives the draw as its third argument, and a component
        may be a mapping from each draw to a policy.
    policy_kind : str or None, default=None
        Must be "known" if a component is a function.
    order : sequence of column names or None, default=None
        The order of the doses. None is the order of the treatment columns.
    """

    name: str
    components: Mapping[Hashable, Any]
    randomizer: Randomizer | None = None
    policy_kind: str | None = None
    order: Sequence[Hashable] | None = None

    def build_kernel(self, context: InterventionContext) -> Kernel:
        columns = {column.name: column for column in context.treatment.components}
        if not isinstance(self.components, Mapping):
            raise DataError(f"components of the policy {self.name!r} must be a mapping from columns to policies.")
        for name in (*self.components, *(self.order or ())):
            if name not in columns:
                raise DataError(
                    f"{context.error_context} refers to {name!r}, but the node has the columns {list(columns)}. The "
                    f"closest name is {find_closest_name(name, columns)!r}. Each node requires its own JointPolicy."
                )
        branches = []
        for probability, draw in _list_draws(self.randomizer):
            mixtures = [self._read_component(entry, draw, columns[name]) for name, entry in self.components.items()]
            for combination in product(*mixtures):
                maps = dict(zip(self.components, (segments for _, segments in combination), strict=True))
                branches.append(Branch(probability * math.prod(weight for weight, _ in combination), maps))
        return build_policy_kernel(context, branches, self.order or ())

    def _read_component(self, entry: Any, draw: tuple[Any, ...], column: Column) -> MapMixture:
        subject = f"The policy {self.name!r}"
        entry = _select_for_draw(entry, subject, *draw) if draw else entry
        if entry is None:
            return [(1.0, ())]
        if isinstance(entry, Policy) and not isinstance(entry, JointPolicy):
            return entry.build_maps(column)
        if callable(entry):
            require_known("policy_kind", self.policy_kind, subject)
        elif not pd.api.types.is_scalar(entry):
            raise CapabilityError(
                f"{subject} has a {type(entry).__name__} for {column.name!r}. A component must be a level, a function, "
                "or a modified treatment policy of one column. To draw a level at random, use a Randomizer."
            )
        return [(1.0, (UnrestrictedSegment(entry, draw),))]


def _build_affine_maps(policy: Shift | Scale, factor: float, delta: float) -> MapMixture:
    if callable(policy.cap) or callable(policy.floor):
        require_known("policy_kind", policy.policy_kind, f"The policy {policy.label!r}")
    return [(1.0, () if (factor, delta) == (1, 0) else (AffineSegment(factor, delta, policy.floor, policy.cap),))]


def _list_draws(randomizer: Randomizer | None) -> list[tuple[float, tuple[Any, ...]]]:
    """List (probability, draw) for each possible draw. A draw is a tuple of arguments: (value,), or () if none."""
    if randomizer is None:
        return [(1.0, ())]
    pairs = zip(randomizer.probabilities, randomizer.values, strict=True)
    return [(probability, (value,)) for probability, value in pairs if probability]


def _select_for_draw(entry: Any, subject: str, value: Any = None) -> Any:
    """Look up a randomizer value in `entry` if it is a mapping. Any other entry applies to every value."""
    if not isinstance(entry, Mapping):
        return entry
    if value not in entry:
        raise DataError(f"{subject} has no entry for the draw {value!r}. Map every value of its randomizer.")
    return entry[value]
