"""Target the hazards, and compute each regimen's cumulative incidences and their influence curves.

psi = mean(w sum_a q(a | W) F_j(t | a, W))
D = w (sum_(k <= t) sum_l h_l(k) R_k (dN_l(k) - lambda_l(k)) + sum_a q(a | W) F_j(t | a, W) - psi)
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.exceptions import CapabilityError
from cleverly.interventions import DynamicRule, StaticIntervention, Stochastic
from cleverly.longitudinal.core.problem import Problem, RegimenMeans
from cleverly.longitudinal.core.regimen_nodes import Plans
from cleverly.longitudinal.core.regimen_paths import Bounds, RegimenPath
from cleverly.longitudinal.core.trace import Convergence, FitTrace, Fluctuation
from cleverly.longitudinal.data import Endpoint, LongitudinalData
from cleverly.longitudinal.hazard.problem import HazardProblem
from cleverly.longitudinal.hazard.solver import HazardSolution, StoppingRule, solve_score_equations
from cleverly.longitudinal.hazard.submodel import HazardBlock, ObservedBlock, accumulate_in_place
from cleverly.validation import format_count

MAX_HAZARDS = 2**26  # in one array, which is half a GiB. A fit holds about twenty such arrays
MAX_EQUATIONS = 4000  # the information matrix has the square of this many entries


def check_hazard_design(data: LongitudinalData, plans: Plans, last_horizon: int) -> None:
    """Reject a design in which hazards given the baseline do not identify the curve, or do not fit in memory."""
    option, remedy = "survival_model='hazard'", "Use survival_model='iterated_mean'."
    treatment = data.nodes[0].treatment.treatment
    if not data.outcomes.is_absorbing:
        raise CapabilityError(
            f"{option} needs an event, and this outcome has no hazard. Leave survival_model= out, "
            "or give outcome= a list with the event's column at each node."
        )
    if data.decision_count > 1:
        raise CapabilityError(
            f"{option} needs one baseline treatment, and there are {data.decision_count} treatment nodes. "
            f"If the first treatment never changes, give treatment={treatment.column.name!r}. Otherwise: {remedy}"
        )
    if names := [column.name for node in data.nodes[1:] for column in node.time_varying]:
        raise CapabilityError(
            f"{option} adjusts for baseline covariates only, and the time-varying {names[0]!r} is measured "
            f"after the treatment. {remedy}"
        )
    if treatment.doses:
        raise CapabilityError(f"{option} needs arms, and {treatment.doses[0].name!r} is continuous. {remedy}")
    for regimen, plan in plans.items():
        if not isinstance(plan[0], StaticIntervention | DynamicRule | Stochastic):
            raise CapabilityError(
                f"{option} takes an arm, a known rule or a known stochastic policy. Regimen {regimen!r} depends on "
                f"the natural treatment or its propensity score, as a modified treatment policy does. {remedy}"
            )
    cell_count = last_horizon * len(data.outcomes.causes)
    for count, limit, noun in (
        (cell_count * max(treatment.column.width + 1, len(plans)) * data.units.included_count, MAX_HAZARDS, "hazards"),
        (cell_count * len(plans), MAX_EQUATIONS, "score equations"),
    ):
        if count > limit:
            raise CapabilityError(
                f"{option} would need {count:,} {noun}, and the limit is {limit:,}. "
                "Use a coarser grid, an earlier last horizon or fewer regimens."
            )


def estimate_incidences(
    problem: Problem,
    paths: Sequence[RegimenPath],
    endpoints: Sequence[Endpoint],
    g_bounds: Bounds,
    *,
    alpha: float | None,
    rule: StoppingRule,
    whole_curve: bool,
) -> RegimenMeans:
    """Target each horizon separately from the initial hazards, or with `whole_curve` all the horizons together."""
    assert isinstance(problem, HazardProblem)
    horizons, alpha = np.unique([endpoint.horizon for endpoint in endpoints]), problem.resolve_alpha(alpha)
    blocks, counterfactual_blocks = (
        problem.build_blocks(is_observed, g_bounds, alpha) for is_observed in (True, False)
    )
    observations = [problem.build_observed_block(block, g_bounds) for block in blocks]
    score_scale, records = _compute_score_scale(problem, blocks, observations), []
    shape = (len(horizons), len(problem.data.outcomes.causes), problem.propensity.size)
    initial_values, values, corrections = np.zeros((3, *shape))
    for block in (*blocks, *counterfactual_blocks):
        initial_values[:, :, block.pair_indices] = problem.compute_initial_incidence(block)[horizons - 1]

    for part in [slice(None)] if whole_curve else [slice(k, k + 1) for k in range(len(horizons))]:
        targeted_horizons, last_horizon = horizons[part], horizons[part][-1]
        indices = targeted_horizons - 1
        truncated_observations = [block.truncate(last_horizon) for block in observations]
        initial_blocks = [block.truncate(last_horizon) for block in blocks]
        solution = solve_score_equations(
            initial_blocks, truncated_observations, targeted_horizons, score_scale[indices, None], rule
        )
        for block, observed in zip(solution.blocks, truncated_observations, strict=True):
            residuals = accumulate_in_place(np.add, observed.compute_residuals(block))
            corrections[part, :, block.pair_indices] = residuals[indices]
        survival = np.zeros((len(indices), len(paths)))
        fluctuated_blocks = (solution.apply_steps(block.truncate(last_horizon)) for block in counterfactual_blocks)
        for block in (*solution.blocks, *fluctuated_blocks):
            values[part, :, block.pair_indices] = block.compute_incidence()[indices]
            weights = block.policy * problem.weights[block.pair_indices % len(problem.weights)]
            survival += block.compute_survival()[targeted_horizons] @ weights.T
        records.append(_build_convergence(problem, solution, targeted_horizons, survival))

    corrections += values
    initial_values, values, influence = (
        _aggregate_arms(array, problem.policy) for array in (initial_values, values, corrections)
    )
    constant_nodes, no_event_mask = problem.find_constant_nodes()
    constant_mask = (np.logical_or.accumulate(constant_nodes)[:, None] | no_event_mask)[horizons - 1]
    return RegimenMeans(
        initial_values, values, influence, constant_mask.T.reshape(len(paths), -1), _build_trace(records, whole_curve)
    )


def _compute_score_scale(
    problem: HazardProblem, blocks: Sequence[HazardBlock], observations: Sequence[ObservedBlock]
) -> FloatArray:
    """(K, R): the mean of q / bound(g G) over the person-time at risk through each node."""
    pairs = zip(blocks, observations, strict=True)
    total = sum((observed.ratio @ (block.policy * observed.weights).T for block, observed in pairs), np.zeros(()))
    return total.cumsum(axis=0) / (problem.uncensored_mask @ problem.weights).cumsum()[:, None]


def _aggregate_arms(values: FloatArray, policy: FloatArray) -> FloatArray:
    """From each pair's values, (H, J, A m), to each regimen's, (R, J H, m). The arms are added in a fixed order."""
    (regimen_count, arm_count, row_count), (horizon_count, cause_count, _) = policy.shape, values.shape
    by_arm = values.reshape(horizon_count, cause_count, arm_count, row_count).transpose(2, 1, 0, 3)
    means = np.zeros((regimen_count, cause_count, horizon_count, row_count))
    for regimen, arm in np.argwhere(policy.any(axis=2)):
        means[regimen] += by_arm[arm] * policy[regimen, arm]
    return means.reshape(regimen_count, -1, row_count)


def _build_convergence(
    problem: Problem, solution: HazardSolution, horizons: IndexArray, survival: FloatArray
) -> Convergence:
    """Order the targets by regimen, then cause, then horizon. `survival` is (H, R)."""
    coefficients = sum(solution.steps, np.zeros((horizons[-1], *solution.scores.shape[1:])))[horizons - 1]
    return Convergence(
        targets=tuple(product(problem.regimens, problem.data.outcomes.causes, horizons.tolist())),
        initial_scores=solution.initial_scores.T.ravel(),
        scores=solution.scores.T.ravel(),
        epsilon=-np.diff(coefficients, axis=0, append=0).T.ravel(),
        trace=np.array(solution.largest_scores),
        likelihood=np.cumsum(solution.likelihood_gains),
        survival=survival[:, None].repeat(solution.scores.shape[1], axis=1).T.ravel(),
        failure=solution.failure,
    )


def _build_trace(records: Sequence[Convergence], whole_curve: bool) -> FitTrace:
    """Record one fluctuation for each target, at the node of its horizon, and summarize the convergence."""
    fluctuations = tuple(
        Fluctuation(*target, target[2], epsilon, score, record.converged)
        for record in records
        for target, epsilon, score in zip(record.targets, record.epsilon.tolist(), record.scores.tolist(), strict=True)
    )
    steps = format_count(max(record.steps for record in records), "step")
    extent = (
        f"one step over {format_count(len(fluctuations), 'parameter')}, {steps}"
        if whole_curve
        else f"per horizon over {format_count(len(records), 'horizon')}, at most {steps}"
    )
    failures = sorted({record.failure for record in records if record.failure})
    state = f"not converged ({', '.join(failures)})" if failures else "converged"
    summary = (
        f"hazard targeting: {extent}, largest relative score {max(record.trace[-1] for record in records):.1g}, {state}"
    )
    return FitTrace(fluctuations=fluctuations, convergence=tuple(records), convergence_summary=(summary,))
