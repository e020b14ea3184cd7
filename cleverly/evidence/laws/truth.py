"""The true value of a functional: by enumeration, by quadrature, or by quasi-Monte Carlo with a stated error."""

from collections.abc import Callable

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

from cleverly.evidence.laws.base import Truth
from cleverly.evidence.laws.nodes import Node
from cleverly.evidence.laws.paths import (
    NodeExpander,
    Paths,
    TooManyPathsError,
    build_enumerator,
    build_sampler,
    extend_paths,
    find_ancestors,
)
from cleverly.evidence.laws.targets import Functional
from cleverly.exceptions import DeclarationError

# Odd and even orders alternate, so that consecutive orders cannot agree by symmetry across an undeclared jump.
QUADRATURE_ORDERS = (11, 16, 25, 36, 55, 82, 123)
SOBOL_SCRAMBLE_COUNT, SOBOL_POINT_COUNT = 16, 2**16
CHECK_SAMPLE_SIZE = 50_000


def evaluate_functional(functional: Functional, start_paths: Callable[[int], Paths]) -> Truth:
    """Compute the value of `functional` in the law whose `start_paths(n)` returns n empty paths."""
    nodes, outcome = start_paths(1).nodes, functional.outcome
    condition_parents = functional.condition.parents if functional.condition else ()
    names = find_ancestors(nodes, filter(None, (outcome, *condition_parents)), functional)
    moment_matched_node = None if names[-1] in condition_parents or names[-1] in functional.plan else names[-1]

    def compute_mean_and_rms(n: int, expander: NodeExpander) -> tuple[float, float]:
        paths = extend_paths(start_paths(n), names, expander, functional)
        y = paths.get_labels(outcome) if outcome else np.ones(len(paths))
        if y.dtype.kind == "U":
            raise DeclarationError(f"{outcome} has string levels, so it has no mean")
        if np.isnan(y).any():
            raise DeclarationError(
                f"{outcome} is missing for some units under the plan; "
                "the plan must also set the nodes that its `when` depends on, as in Delta=1"
            )
        return float(paths.weights @ y) / n, float(np.sqrt(paths.weights @ y**2 / n))

    sources = [nodes[name] for name in names if name != moment_matched_node] + list(functional.plan.values())
    try:
        value, _ = compute_mean_and_rms(1, build_enumerator(QUADRATURE_ORDERS[0], moment_matched_node))
        if all(source.finite for source in sources if isinstance(source, Node)):
            return Truth(value, method="enumeration")
        for order in QUADRATURE_ORDERS[1:]:
            previous_value = value
            value, rms = compute_mean_and_rms(1, build_enumerator(order, moment_matched_node))
            if abs(value - previous_value) <= 1e-9 * rms:
                # Two orders can both miss a narrow feature of the integrand, so confirm with a random sample.
                sampler = build_sampler(np.random.default_rng(0))
                sample_mean, sample_rms = compute_mean_and_rms(CHECK_SAMPLE_SIZE, sampler)
                if abs(sample_mean - value) <= 6 * sample_rms / np.sqrt(CHECK_SAMPLE_SIZE):
                    return Truth(value, error=abs(value - previous_value), method="quadrature")
    except TooManyPathsError:
        pass
    means = [
        compute_mean_and_rms(SOBOL_POINT_COUNT, _build_sobol_sampler(names, seed))[0]
        for seed in range(SOBOL_SCRAMBLE_COUNT)
    ]
    error = special.stdtrit(len(means) - 1, 0.995) * np.std(means, ddof=1) / np.sqrt(len(means))
    return Truth(float(np.mean(means)), error=float(error), method="simulation")


def _build_sobol_sampler(names: list[str], seed: int) -> NodeExpander:
    """Use scrambled Sobol points with two coordinates per node: its natural value, and a policy that replaces it."""
    points = qmc.Sobol(2 * len(names), rng=np.random.default_rng(seed)).random(SOBOL_POINT_COUNT).clip(1e-12)

    def draw_values(paths: Paths, name: str, node: Node) -> Paths:
        coordinate = names.index(name) + len(names) * (node is not paths.nodes[name])
        uniforms = points[paths.root_index, coordinate]
        return paths.with_column(name, node.compute_quantile(uniforms, *paths.evaluate_arguments(node)))

    return draw_values
