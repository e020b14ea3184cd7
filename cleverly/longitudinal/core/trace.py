"""The records that an algorithm returns beside its estimates, for statuses, warnings and diagnostics."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from cleverly.data.arrays import FloatArray
from cleverly.longitudinal.data import Endpoint
from cleverly.serialization import serializable


class RegressionLoss(NamedTuple):
    """Weighted mean squares of one node's regression over its followers, out of fold and on the unit scale."""

    regimen: str
    node: int  # from 1
    endpoint: Endpoint
    mean_squared_error: float
    target_variance: float
    is_constant: bool


class Fluctuation(NamedTuple):
    """One coefficient of a targeting step. That of an MSM `term` is shared by every regimen and horizon."""

    regimen: str | None
    cause: Hashable | None
    horizon: int | None
    node: int  # from 1
    epsilon: float
    score: float  # the mean of the node's term of the influence curve, on the unit scale
    solved: bool
    term: str | None = None


@serializable("longitudinal.convergence")
@dataclass(frozen=True, eq=False)
class Convergence:
    """The convergence record of one hazard targeting, for one horizon or for the whole curve.

    Attributes
    ----------
    targets : tuple of (regimen, cause, horizon)
        The parameter of each score equation.
    initial_scores, scores : ndarray
        For each target, the mean of its influence curve before and after targeting.
    epsilon : ndarray
        For each target, its fluctuation coefficient, summed over the steps.
    trace : ndarray
        The largest relative score, before the first step and after each step.
    likelihood : ndarray
        The mean log likelihood at the same points, less its initial value.
    survival : ndarray
        For each target, the targeted probability of no event of any cause by its horizon.
    failure : {None, "step_limit", "stalled"}
        Why the targeting stopped before it solved the score equations, if it did.
    """

    targets: tuple[tuple[str, Hashable | None, int], ...]
    initial_scores: FloatArray
    scores: FloatArray
    epsilon: FloatArray
    trace: FloatArray
    likelihood: FloatArray
    survival: FloatArray
    failure: str | None

    @property
    def converged(self) -> bool:
        """Whether every relative score is at most `tol`."""
        return self.failure is None

    @property
    def steps(self) -> int:
        """The number of targeting steps."""
        return len(self.trace) - 1


class FitTrace(NamedTuple):
    """Every field is a tuple of records, so that traces merge by concatenation."""

    losses: tuple[RegressionLoss, ...] = ()
    fluctuations: tuple[Fluctuation, ...] = ()
    dropped_learners: tuple[tuple[str, str], ...] = ()  # each library member that failed, and its error
    # By regimen, node and endpoint: the variance of a tilt's mechanism term over that of the influence curve.
    mechanism_shares: tuple[tuple[tuple[str, int, Endpoint], float], ...] = ()
    # By regimen and endpoint: why an untargeted mean has no valid sandwich variance.
    sandwich_failures: tuple[tuple[tuple[str, Endpoint], str], ...] = ()
    # Regimen, cause, horizon, and the mean with and without the working model.
    cell_means: tuple[tuple[str, Hashable | None, int, float, float], ...] = ()
    convergence: tuple[Convergence, ...] = ()
    convergence_summary: tuple[str, ...] = ()  # lines for the result's heading


def merge_traces(traces: Iterable[FitTrace]) -> FitTrace:
    """Concatenate each field of `traces`, in order."""
    return FitTrace(*(tuple(chain(*records)) for records in zip(*traces, strict=True)))
