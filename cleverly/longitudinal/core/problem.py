"""A checked estimation problem, and the interface of the algorithms that solve it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cleverly.data import OutcomeScale
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.learners import NuisanceFitter
from cleverly.longitudinal.core.regimen_nodes import RegimenNodes
from cleverly.longitudinal.core.regimen_paths import Bounds, Mechanism, RegimenPath, build_regimen_paths
from cleverly.longitudinal.core.trace import FitTrace, merge_traces
from cleverly.longitudinal.core.working_model import MSMDesign
from cleverly.longitudinal.data import Endpoint, LongitudinalData, Node
from cleverly.targeting import choose_alpha

MAX_SWEEP_ENTRIES = 2**25  # the endpoints of one sweep are limited to about this many numbers in an array


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that does not depend on the values of `g_bounds`, so that a fit can be replayed at other bounds."""

    data: LongitudinalData
    nodes: Sequence[Node]  # through the last horizon
    regimens: RegimenNodes
    endpoints: Sequence[Endpoint]
    scale: OutcomeScale
    is_binary: bool
    fitter: NuisanceFitter
    has_relative_bounds: bool  # see `compute_node_ratio`
    is_mechanism_per_fold: bool  # each fold's mechanism predicts every row. Otherwise V = 1, out of fold
    mechanism: Mechanism  # only the known and supplied probabilities, until the strategy fits the others
    msm_design: MSMDesign | None = None
    dropped_learners: Mapping[str, str] = field(default_factory=dict)  # of the nuisance models fitted so far

    def build_paths(self) -> list[RegimenPath]:
        """Return each regimen with its density ratios. They are not stored, to keep a finished fit small."""
        return build_regimen_paths(self.regimens, self.mechanism, self.fitter.folds, self.has_relative_bounds)

    def group_endpoints(self) -> list[list[Endpoint]]:
        """Return the batches of endpoints that an algorithm receives, each in order of decreasing horizon."""
        if self.msm_design is None or not self.msm_design.is_targeted:
            return self.split_endpoints(self.endpoints)
        causes = self.data.outcomes.causes
        return [[endpoint for endpoint in reversed(self.endpoints) if endpoint.cause == cause] for cause in causes]

    def split_endpoints(self, endpoints: Sequence[Endpoint]) -> list[list[Endpoint]]:
        """Sort `endpoints` by decreasing horizon, and split them so that one sweep over all folds fits in memory.

        Regimens with estimated tilts are swept a few at a time, so only their representative counts.
        """
        sorted_endpoints = sorted(endpoints, key=lambda endpoint: -endpoint.horizon)
        row_count = sum(
            len(node.at_risk_rows)
            for regimen, nodes in self.regimens.items()
            for node in nodes
            if node.representative == regimen or not node.has_estimated_tilt
        )
        size = max(1, MAX_SWEEP_ENTRIES // (row_count * self.fitter.folds.count))
        return [sorted_endpoints[start : start + size] for start in range(0, len(endpoints), size)]

    def compute_row_means(self, values: FloatArray) -> FloatArray:
        """From (k, m) to (k,): the weighted means over the included rows."""
        units = self.data.units
        return values @ units.weights[units.included_mask] / units.included_count

    def resolve_alpha(self, alpha: float | None) -> float:
        """Return `alpha`, or for None the default that suits the rarity of the outcome."""
        return choose_alpha(self._iter_mean_rewards()) if alpha is None else alpha

    def _iter_mean_rewards(self) -> Iterator[float]:
        """Yield the mean of the scaled outcome at the last horizon, or each cause's hazard pooled over the nodes."""
        for endpoint in self.endpoints:
            if endpoint.horizon == len(self.nodes):
                total = total_weight = 0.0
                for reward, node in zip(endpoint.rewards, self.nodes, strict=True):
                    if reward is not None:
                        weights = self.data.units.weights[node.uncensored_mask]
                        total += float(weights @ reward[node.uncensored_mask])
                        total_weight += weights.sum()
                yield total / total_weight


class RegimenMeans(NamedTuple):
    """An algorithm's output for R regimens and M endpoints, on the unit scale, at the m included rows."""

    initial_values: FloatArray  # (R, M, m): their weighted mean is the initial estimate
    values: FloatArray  # (R, M, m): their weighted mean is the estimate
    uncentered_influence: FloatArray  # (R, M, m): the influence curve plus the estimate
    constant_mask: BoolArray  # (R, M): the target is constant at some node
    trace: FitTrace


type Algorithm = Callable[[Problem, Sequence[RegimenPath], Sequence[Endpoint], Bounds], RegimenMeans]


def solve_problem(
    problem: Problem, algorithm: Algorithm, paths: Sequence[RegimenPath], g_bounds: Bounds
) -> RegimenMeans:
    """Run `algorithm` on each batch of endpoints, and return the means in the order of `problem.endpoints`."""
    batches = problem.group_endpoints()
    outputs = [algorithm(problem, paths, batch, g_bounds) for batch in batches]
    if batches == [list(problem.endpoints)]:
        return outputs[0]
    solved_endpoints = [endpoint for batch in batches for endpoint in batch]
    order = [solved_endpoints.index(endpoint) for endpoint in problem.endpoints]
    *arrays, traces = zip(*outputs, strict=True)
    initial, values, influence, constant = (np.concatenate(parts, axis=1).take(order, axis=1) for parts in arrays)
    return RegimenMeans(initial, values, influence, constant, merge_traces(traces))
