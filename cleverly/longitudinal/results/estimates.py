"""From an algorithm's regimen means to named estimates, with their influence curves, statuses and warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from cleverly.data.arrays import scatter_rows
from cleverly.exceptions import ConvergenceWarning, DataWarning, ParameterSpaceWarning, warn
from cleverly.inference import Contrast, Estimates, InferenceOptions, difference, identity
from cleverly.inference.status import (
    CONSTANT_NODE,
    LEARNED_NUISANCE,
    STACK_FAILURE,
    UNSOLVED_SCORE,
    WITHHELD_REASONS,
    get_sample_status,
)
from cleverly.longitudinal.core.problem import Algorithm, Problem, RegimenMeans, solve_problem
from cleverly.longitudinal.core.regimen_paths import Bounds, RegimenPath
from cleverly.longitudinal.core.trace import FitTrace
from cleverly.longitudinal.results.parameters import Parameter, project_estimates
from cleverly.longitudinal.results.projection import estimate_coefficients
from cleverly.validation import format_count


class SequentialFit(NamedTuple):
    """Everything that determines the estimates, so that the diagnostics can replay a fit at other `g_bounds`."""

    estimator_name: str
    problem: Problem
    algorithm: Algorithm
    g_bounds: Bounds
    reference: str
    options: InferenceOptions
    is_isotonic: bool
    has_mechanism: bool
    intervention_traits: Mapping[str, set[str]]  # by regimen. The plans themselves may not be picklable


class FitOutput(NamedTuple):
    estimates: Estimates  # the levels and then the contrasts, or the coefficients of an MSM
    unprojected: Estimates  # the same, before any isotonic projection
    parameters: Mapping[str, Parameter]  # empty for an MSM
    trace: FitTrace


def compute_estimates(fit: SequentialFit, paths: Sequence[RegimenPath]) -> FitOutput:
    """Run the algorithm of `fit`, and derive every estimate that it reports."""
    problem = fit.problem
    means = solve_problem(problem, fit.algorithm, paths, fit.g_bounds)
    statuses = _get_level_statuses(problem, means)
    if problem.msm_design is not None:
        coefficients, trace = estimate_coefficients(problem, problem.msm_design, means, statuses, fit.options)
        return FitOutput(coefficients, coefficients, {}, trace)
    outcomes = problem.data.outcomes
    family = "ey" if not outcomes.is_absorbing else "risk" if outcomes.causes == (None,) else "cif"
    levels = [
        Parameter(regimen, endpoint.cause, endpoint.horizon if outcomes.is_time_indexed else None)
        for regimen, endpoint in product(problem.regimens, problem.endpoints)
    ]
    parameters = {level.format_name(family): level for level in levels}
    level_estimates = _estimate_levels(problem, means, tuple(parameters), statuses, fit.options)
    contrasts = {name: Contrast(identity, (name,)) for name in parameters}
    for level_name, level in list(parameters.items()):
        if level.regimen != fit.reference:
            effect = Parameter(level.regimen, level.cause, level.horizon, fit.reference)
            reference_name = Parameter(fit.reference, level.cause, level.horizon).format_name(family)
            parameters[name := effect.format_name("ate")] = effect
            contrasts[name] = Contrast(difference, (level_name, reference_name))
    estimates = unprojected = level_estimates.map(contrasts)
    if fit.is_isotonic:
        estimates = replace(estimates, estimates=project_estimates(estimates.estimates, list(parameters.values())))
    return FitOutput(estimates, unprojected, parameters, means.trace)


def _get_level_statuses(problem: Problem, means: RegimenMeans) -> tuple[str, ...]:
    unsolved_keys = {fluctuation[:3] for fluctuation in means.trace.fluctuations if not fluctuation.solved}
    failures, statuses = dict(means.trace.sandwich_failures), []
    levels = product(problem.regimens.items(), problem.endpoints)
    for ((regimen, nodes), endpoint), is_constant in zip(levels, means.constant_mask.ravel().tolist(), strict=True):
        if is_constant:
            statuses.append(CONSTANT_NODE)
        elif failure := failures.get((regimen, endpoint)):
            statuses.append(LEARNED_NUISANCE if failure == LEARNED_NUISANCE else STACK_FAILURE)
        elif unsolved_keys & {(regimen, endpoint.cause, endpoint.horizon), (None, endpoint.cause, None)}:
            statuses.append(UNSOLVED_SCORE)
        else:
            statuses.append(get_sample_status(problem.data.units, nodes[endpoint.horizon - 1].follower_rows))
    return tuple(statuses)


def _estimate_levels(
    problem: Problem, means: RegimenMeans, names: tuple[str, ...], statuses: tuple[str, ...], options: InferenceOptions
) -> Estimates:
    """psi = mean(w value), with the influence curve w (uncentered - psi), both on the outcome's scale."""
    units, scale, rows = problem.data.units, problem.scale, problem.data.units.included_mask.nonzero()[0]
    initial_values, values, uncentered = (array.reshape(len(names), -1) for array in means[:3])
    estimates = problem.compute_row_means(values)
    influence = (uncentered - estimates[:, None]) * (scale.width * units.weights[rows])
    return Estimates.from_influence(
        names,
        scale.from_unit(estimates),
        scale.from_unit(problem.compute_row_means(initial_values)),
        scatter_rows(influence, rows, len(units.weights)),
        statuses,
        units,
        options,
    )


def warn_on_estimates(problem: Problem, output: FitOutput, has_declared_bounds: bool) -> None:
    """Warn about failed solvers, withheld intervals, and levels outside the range of the outcome."""
    estimates, trace, level_count = output.unprojected, output.trace, len(problem.regimens) * len(problem.endpoints)
    if not all(record.converged for record in trace.convergence):
        warn(
            f"{trace.convergence_summary[0]}. See result.convergence. A coarser grid, tighter g_bounds or, for "
            "targeting='iterative', a larger max_iter may help.",
            ConvergenceWarning,
        )
    if failures := [failure for _, failure in trace.sandwich_failures if failure not in ("", LEARNED_NUISANCE)]:
        warn(f"No interval is reported for estimands that depend on a failed model: {failures[0]}. Use fewer terms.")
    for status, category in ((CONSTANT_NODE, DataWarning), (UNSOLVED_SCORE, ConvergenceWarning)):
        if status not in estimates.statuses:
            continue
        reason = f"because at some node {WITHHELD_REASONS[status]}"
        if problem.msm_design is not None:
            warn(f"No interval is reported for the MSM, {reason}.", category)
            continue
        names = [name for k, name in enumerate(estimates.names[:level_count]) if estimates.statuses[k] == status]
        warn(
            f"No interval is reported for {format_count(len(names), 'level')}, or for their contrasts, "
            f"{reason}: {', '.join(names[:10])}.",
            category,
        )
    if problem.msm_design is None:
        _warn_outside_range(problem, estimates, has_declared_bounds)


def _warn_outside_range(problem: Problem, estimates: Estimates, has_declared_bounds: bool) -> None:
    scale, violations, endpoints = problem.scale, [], [*problem.endpoints] * len(problem.regimens)
    for name, estimate, endpoint in zip(estimates.names, estimates.estimates, endpoints, strict=False):
        low, high = scale.low, scale.high
        if not has_declared_bounds and not problem.is_binary:
            column = problem.data.outcomes.columns[None][endpoint.horizon]
            observed = column.values[problem.nodes[endpoint.horizon - 1].uncensored_mask]
            low, high = observed.min(), observed.max()
        if not low - 1e-9 * scale.width <= estimate <= high + 1e-9 * scale.width:
            violations.append(f"{name} is {estimate:.4g}, outside [{low:g}, {high:g}]")
    if violations:
        warn(
            f"{'; '.join(violations[:10])}. It is reported as computed. See diagnostics.support().",
            ParameterSpaceWarning,
        )
