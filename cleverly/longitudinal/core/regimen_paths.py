"""Each regimen's density ratios under the mechanism, their cumulative products, and the effect of `g_bounds`.

The mechanism is the propensity score and the probability of remaining uncensored at every node. The cumulative ratio
of a follower at node t is R_t = prod_(s <= t) q_s / bound(prod_(s <= t) g_s c_s): the unbounded factors are
multiplied first, and each product is then clipped.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cleverly.data import Folds
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.exceptions import CapabilityError, warn
from cleverly.longitudinal.core.regimen_nodes import RegimenNode, RegimenNodes, find_known_decisions
from cleverly.longitudinal.data import Decision
from cleverly.validation import format_count

MAX_CLIPPED_FRACTION = 0.25  # a fit warns when clipped followers have more of a regimen's total weight

type Bounds = tuple[float, float]
type Mechanism = Mapping[Decision, FloatArray]  # (V, K, n): the probability of each level under each of V fits


class NodeRatio(NamedTuple):
    """The branch weights and the unbounded density ratio of one regimen at one node, under V fitted mechanisms."""

    branch_weights: FloatArray  # (V, B, m)
    numerator: FloatArray  # (V, r)
    denominator: FloatArray  # (V, r)
    at_risk_numerator: FloatArray  # (V, m): includes the units that are censored at the node

    def average_branches(self, predictions: FloatArray) -> FloatArray:
        """From (M, V, Q, m) to (M, V, m): the mean of the predictions under the intervention."""
        if predictions.shape[2] == 1:
            return predictions[:, :, 0]
        return np.einsum("...bn,...bn->...n", predictions[:, :, -self.branch_weights.shape[1] :], self.branch_weights)


class RegimenPath(NamedTuple):
    """One regimen over all nodes, under the fitted mechanism."""

    regimen: str
    nodes: Sequence[RegimenNode]
    ratios: Sequence[NodeRatio]


class CumulativeRatio(NamedTuple):
    """The unbounded products of one regimen's factors through one node, out of fold, on its r followers."""

    regimen_node: RegimenNode
    numerator: FloatArray
    denominator: FloatArray

    def apply_bounds(self, g_bounds: Bounds) -> FloatArray:
        """(r,): R_t."""
        return self.numerator / self.denominator.clip(*g_bounds)

    def count_truncated(self, g_bounds: Bounds) -> int:
        """Count the followers whose denominator lies outside `g_bounds`."""
        return int(np.count_nonzero((self.denominator < g_bounds[0]) | (self.denominator > g_bounds[1])))


@dataclass(frozen=True, eq=False)
class LazyRatios(Sequence[NodeRatio]):
    """The ratios of a regimen with an estimated tilt, computed on access: a grid of tilts has too many to store."""

    nodes: Sequence[RegimenNode]
    mechanism: Mechanism
    is_relative: bool

    def __getitem__(self, index: Any) -> Any:
        return compute_node_ratio(self.nodes[index], self.mechanism, self.is_relative)

    def __len__(self) -> int:
        return len(self.nodes)


def build_regimen_paths(
    regimens: RegimenNodes, mechanism: Mechanism, folds: Folds, is_relative: bool
) -> list[RegimenPath]:
    """Attach the density ratios to each regimen. One with an estimated tilt gets out-of-fold ratios only."""
    paths, out_of_fold = [], dict[Decision, FloatArray]()
    for regimen, nodes in regimens.items():
        ratios: Sequence[NodeRatio]
        if any(node.has_estimated_tilt for node in nodes):
            out_of_fold = out_of_fold or {
                decision: folds.select_own_fold(probabilities)[None] for decision, probabilities in mechanism.items()
            }
            ratios = LazyRatios(nodes, out_of_fold, is_relative)
        else:
            ratios = [compute_node_ratio(node, mechanism, is_relative) for node in nodes]
        paths.append(RegimenPath(regimen, nodes, ratios))
    return paths


def compute_node_ratio(regimen_node: RegimenNode, mechanism: Mechanism, is_relative: bool) -> NodeRatio:
    """With `is_relative`, a policy's denominator is min(1, g / q), so that `g_bounds` clips only large weights."""
    kernel, rows, indices = regimen_node.kernel, regimen_node.at_risk_rows, regimen_node.follower_indices
    treatment, censoring = regimen_node.node.decisions
    compute_factors = kernel.compute_relative_factors if is_relative else kernel.compute_factors
    weights, numerator, denominator = compute_factors(
        treatment.column.values[rows], select_sorted_rows(mechanism[treatment], rows)
    )
    retention = mechanism[censoring][:, -1].take(regimen_node.follower_rows, axis=1)
    denominator = denominator.take(indices, axis=1) * retention
    return NodeRatio(weights, numerator.take(indices, axis=1), denominator, numerator)


def select_sorted_rows(values: FloatArray, rows: IndexArray) -> FloatArray:
    """From (..., n) to (..., m), for increasing `rows`. Selecting all the rows makes no copy."""
    return values if len(rows) == values.shape[-1] else values.take(rows, axis=-1)


def accumulate_ratios(nodes: Sequence[RegimenNode], ratios: Iterable[NodeRatio]) -> Iterator[CumulativeRatio]:
    """Yield the running products of the out-of-fold factors, node by node."""
    product = None
    for node, ratio in zip(nodes, ratios, strict=True):
        numerator = node.follower_folds.select_own_fold(ratio.numerator)
        denominator = node.follower_folds.select_own_fold(ratio.denominator)
        if product is not None:
            indices = product.regimen_node.continuing_indices[node.follower_indices]
            numerator, denominator = product.numerator[indices] * numerator, product.denominator[indices] * denominator
        product = CumulativeRatio(node, numerator, denominator)
        yield product


def check_known_bounds(regimens: RegimenNodes, g_bounds: Bounds, is_relative: bool) -> None:
    """Reject bounds that would truncate a product of known probabilities, which could only add bias."""
    nodes = [regimen_node.node for regimen_node in next(iter(regimens.values()))]
    if (first_index := next((index for index, node in enumerate(nodes) if find_known_decisions(node)), None)) is None:
        return
    mechanism = {
        decision: make_unit_probabilities(decision)
        if decision.known_probabilities is None
        else decision.known_probabilities[None]
        for node in nodes
        for decision in node.decisions
    }
    tolerant_bounds = g_bounds[0] * (1 - 1e-9), g_bounds[1] * (1 + 1e-9)
    for regimen_nodes in regimens.values():
        products = list(accumulate_ratios(regimen_nodes, LazyRatios(regimen_nodes, mechanism, is_relative)))
        for product in products[first_index:]:
            if count := product.count_truncated(tolerant_bounds):
                raise CapabilityError(
                    f"{product.regimen_node.error_context}: the known probabilities multiply to between "
                    f"{product.denominator.min():.3g} and {product.denominator.max():.3g}, outside g_bounds={g_bounds} "
                    f"in {format_count(count)}. Truncating a known product only adds bias: pass wider bounds, such as "
                    "g_bounds=(1e-8, 1)."
                )


def make_unit_probabilities(decision: Decision) -> FloatArray:
    """(1, K, n) ones: a placeholder that leaves `decision` out of every denominator."""
    return np.broadcast_to(1.0, (1, decision.column.width + 1, decision.history.row_count))


def warn_on_clipping(paths: Sequence[RegimenPath], weights: FloatArray, lower_bound: float) -> None:
    """Warn if sum w R 1{prod g < lower_bound} / sum w R is large at a regimen's last node with followers.

    A tilt's factor is not bounded, so the first regimen that tilts at every node represents all such regimens.
    """
    tilted_regimens = [path.regimen for path in paths if all(node.has_estimated_tilt for node in path.nodes)]
    descriptions = []
    for regimen, nodes, lazy_ratios in paths:
        if regimen in tilted_regimens[1:]:
            continue
        ratios = list(lazy_ratios)
        if math.prod(ratio.denominator.min(initial=1) for ratio in ratios) >= lower_bound:
            continue  # no follower is clipped, which spares most fits the products
        for product in accumulate_ratios(nodes, ratios):
            if len(product.denominator):
                last_product = product
        if (clipped_mask := last_product.denominator < lower_bound).any():
            total = last_product.apply_bounds((lower_bound, np.inf)) * weights[last_product.regimen_node.follower_rows]
            if (fraction := total[clipped_mask].sum() / (total.sum() or 1)) > MAX_CLIPPED_FRACTION:
                descriptions.append(f"{fraction:.0%} under {regimen!r}")
    if descriptions:
        warn(
            f"Followers whose cumulative probability g_bounds raises to {lower_bound:g} have a large fraction of the "
            f"total weight: {', '.join(descriptions[:10])}. Clipped weights leave residual confounding, so the "
            "estimate may be biased and its interval too short. See diagnostics.support()."
        )
