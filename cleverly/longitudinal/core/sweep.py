"""The backward sweep over the nodes. At each node it obtains an initial fit, and then applies a step.

    Z_t = reward_t + alive_t V_(t+1),    m_t = initial(Z_t),    V_t = step(Z_t, m_t)

Arrays start with the axes (M, V). M counts the endpoints whose horizon is at or after the node, in order of decreasing
horizon; they share the node's rows and design. V counts the folds that each run their own recursion, or is one.

    estimator        initial fit   step
    g-computation    regression    average over the intervention
    LTMLE, one fold  regression    fluctuation
    LTMLE, V folds   regression    average; then a second sweep fluctuates the out-of-fold predictions
    SDR              regression    doubly robust transform
    IPSI             regression    average, recording the terms of the one-step correction
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray, scatter_rows
from cleverly.longitudinal.core.regimen_nodes import RegimenNode
from cleverly.longitudinal.core.regimen_paths import NodeRatio, RegimenPath
from cleverly.longitudinal.core.trace import FitTrace, merge_traces
from cleverly.longitudinal.data import Endpoint
from cleverly.targeting import get_constant_value


class StepOutput(Protocol):
    """What a step returns for one regimen: V_t, and whatever else it passes to the step at the previous node."""

    @property
    def value(self) -> FloatArray:
        """(M, V, m): V_t."""


class NodeState(NamedTuple):
    """The inputs of the initial fit and of the step, for one regimen at one node."""

    regimen: str
    number: int  # of the node, from 1
    regimen_node: RegimenNode
    ratio: NodeRatio
    endpoints: Sequence[Endpoint]  # the M whose horizon is at or after the node
    target: FloatArray  # (M, V, r): Z_t
    constant_mask: BoolArray  # (M,): the target is all 0 or all 1
    next_output: Any  # the step's output at node t + 1. None at the last node


# Both take all the regimens at one node, so that regimens can share a regression or a fluctuation.
type InitialFit[F] = Callable[[Sequence[NodeState]], tuple[Sequence[F], FitTrace]]
type Step[F, S] = Callable[[Sequence[NodeState], Sequence[F]], tuple[Sequence[S], FitTrace]]


def run_backward_sweep[F, S: StepOutput](
    paths: Sequence[RegimenPath], endpoints: Sequence[Endpoint], fit_initial: InitialFit[F], step: Step[F, S]
) -> tuple[Sequence[S], BoolArray, FitTrace]:
    """Return each regimen's output at the first node, whether any of its targets is constant, (R, M), and the trace."""
    outputs: Sequence[Any] = [None] * len(paths)
    any_constant, traces = np.zeros((len(paths), len(endpoints)), dtype=bool), []
    for number in range(endpoints[0].horizon, 0, -1):
        active_endpoints, states = [endpoint for endpoint in endpoints if endpoint.horizon >= number], []
        for index, (path, output) in enumerate(zip(paths, outputs, strict=True)):
            node, ratio = path.nodes[number - 1], path.ratios[number - 1]
            target = compose_target(node, active_endpoints, None if output is None else output.value)
            constant_mask = np.array([not row.size or get_constant_value(row.ravel()) is not None for row in target])
            any_constant[index, : len(target)] |= constant_mask
            states.append(NodeState(path.regimen, number, node, ratio, active_endpoints, target, constant_mask, output))
        fits, fit_trace = fit_initial(states)
        outputs, step_trace = step(states, fits)
        traces += [fit_trace, step_trace]
        del fits  # frees the predictions before the next node's are allocated
    return outputs, any_constant, merge_traces(traces)


def compose_target(node: RegimenNode, endpoints: Sequence[Endpoint], next_value: FloatArray | None) -> FloatArray:
    """(M, V, r): Z_t on the followers, from V_(t+1) of the endpoints that have a later horizon."""
    rewards, rows = [endpoint.rewards[node.node.number - 1] for endpoint in endpoints], node.follower_rows
    future = (
        np.zeros((0, 1, len(rows)))
        if next_value is None
        else scatter_rows(next_value, node.continuing_indices, len(rows))
    )
    if all(reward is None for reward in rewards):
        return future
    target = np.concatenate([future, np.zeros((len(endpoints) - len(future), *future.shape[1:]))])
    for row, reward in zip(target, rewards, strict=True):
        if reward is not None:
            row += reward[rows]
    return target


def map_over_regimens[F, S](step: Callable[[NodeState, F], S]) -> Step[F, S]:
    """Make a `Step` from a function that treats one regimen and records nothing."""
    return lambda states, fits: (list(map(step, states, fits, strict=True)), FitTrace())
