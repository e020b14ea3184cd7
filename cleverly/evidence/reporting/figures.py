"""The figures of a study's page."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cleverly.evidence.names import FAIL, PASS, UNRESOLVED, format_label
from cleverly.evidence.reporting.svg import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    RED,
    Panel,
    compute_axis_limits,
    render_figure,
)
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.judge import CellResult, ClauseResult
from cleverly.evidence.verdicts.performance import MEASURE_LABELS

MAX_CELL_PANELS = 8  # in a figure with one panel per cell
VERDICT_COLOURS = {PASS: BLUE, UNRESOLVED: ORANGE, FAIL: RED}


def render_figures(study: Study, results: Sequence[CellResult], performance: pd.DataFrame) -> dict[str, bytes]:
    """Return each figure's SVG by name. A figure for which the study has no panel is omitted."""
    results = [result for result in results if result.draws and len(result.draws[0]) > 1]
    by_slack = sorted(results, key=lambda result: round(result.deciding_result.relative_slack, 6))
    accuracy = [
        result
        for result in by_slack
        if result.cell.table == "accuracy" and result.cell.implementation == study.subject.name
    ]
    agreement = [result for result in by_slack if result.cell.table == "agreement"]
    rates = [result for result in by_slack if "sd_slope" in result.measures]
    figures = {
        "margins": (
            _plot_margins(results),
            "Each line is one cell's 99% interval. It passes (blue) when it lies entirely in the green zone; "
            "orange is unresolved and red fails. A control's zone is the range expected of a broken estimator.",
        ),
        "zip": (
            [_plot_zip(result) for result in accuracy[:MAX_CELL_PANELS] if "coverage" in result.measures],
            "Zip plots of the accuracy cells nearest a margin: intervals minus the truth, at each centile of the "
            "error divided by the half-width. Red intervals do not cover, and should begin at the dashed line.",
        ),
        "paired": (
            [_plot_paired_differences(result) for result in agreement[:MAX_CELL_PANELS]],
            "Subject minus comparator (vertical) against their mean error (horizontal), on the same samples, "
            "for the agreement cells nearest a margin.",
        ),
        "root-n": (
            [_plot_convergence_rate(result) for result in rates[:MAX_CELL_PANELS]],
            "The SD of the error (blue) and the mean standard error (red) against n, on log axes. "
            "The dashed line has slope -1/2.",
        ),
        "grid": (
            _plot_nested_loops(study, performance),
            "Nested-loop plots over the grid. The grey steps show each factor's level, in the order listed.",
        ),
    }
    return {name: render_figure(panels, caption) for name, (panels, caption) in figures.items() if panels}


def _plot_margins(results: Sequence[CellResult]) -> list[Panel]:
    """One panel per family and clause, with every cell's interval against the acceptance region."""
    groups = defaultdict[tuple[str, str], list[ClauseResult]](list)
    for result in results:
        family = result.cell.family + (", control" if result.cell.role == "control" else "")
        for clause_result in result.clause_results:
            if clause_result.clause.has_margin:
                groups[family, clause_result.clause.description].append(clause_result)
    panels = []
    for (family, description), clause_results in groups.items():
        clause, count = clause_results[0].clause, len(clause_results)
        intervals = [clause_result.interval for clause_result in clause_results]
        with np.errstate(all="ignore"):
            low, high = np.transpose(
                [np.divide([interval.low, interval.high], interval.unit) for interval in intervals]
            )
        verdicts = np.array([clause_result.verdict for clause_result in clause_results])
        titles = [f"{family}: {(verdicts == PASS).sum()} of {count} pass", description]
        panel = Panel(titles, compute_axis_limits([*low, *high, clause.low, clause.high]), (count, -1), 3, 92)
        if clause.outside:
            panel.fill_x_range(-np.inf, clause.low)
            panel.fill_x_range(clause.high, np.inf)
        else:
            panel.fill_x_range(clause.low, clause.high)
        for verdict, colour in VERDICT_COLOURS.items():
            rows, width = np.flatnonzero(verdicts == verdict), float(np.clip(28 / count, 0.6, 4))
            panel.draw_segments(low[rows], high[rows], rows, colour, width if verdict == PASS else max(width, 2.5))
        panel.draw_x_axis()
        panels.append(panel)
    return panels


def _plot_zip(result: CellResult) -> Panel:
    """The zip plot of Morris, White and Crowther (2019): the interval at each centile of the standardised error."""
    draws = result.draws[0]
    with np.errstate(all="ignore"):
        half_width = np.where(draws.error > 0, draws.error - draws.lower, draws.upper - draws.error)
        order = np.argsort(np.abs(draws.error / half_width).round(9), kind="stable")
    centiles = draws.select_rows(order[((np.arange(100) + 0.5) * len(draws) / 100).astype(int)])
    x_limits = compute_axis_limits([*centiles.lower, *centiles.upper])
    panel = Panel([result.cell.estimand, result.cell.scenario], x_limits, (0, 101), 4, 200)
    panel.draw_y_axis([5, 50, 95])
    for mask, colour in ((centiles.covered, BLUE), (~centiles.covered, RED)):
        panel.draw_segments(centiles.lower[mask], centiles.upper[mask], np.flatnonzero(mask) + 1, colour, 0.9)
    panel.draw_line([0, 0], panel.y_limits, BLACK)
    panel.draw_line(panel.x_limits, [95.5, 95.5], BLACK, dashed=True)
    panel.draw_x_axis()
    return panel


def _plot_paired_differences(result: CellResult) -> Panel:
    """A Bland-Altman plot of the first 200 replications and the two with the most extreme differences."""
    subject, comparator = result.draws
    difference = subject.error - comparator.error
    difference = np.where(np.abs(difference) < 1e-10 * subject.sd, 0.0, difference)  # rounding varies by processor
    rows = np.union1d(np.arange(min(200, len(difference))), [difference.argmin(), difference.argmax()])
    x, y = (subject.error + comparator.error)[rows] / 2, difference[rows]
    titles = [result.cell.estimand, result.cell.scenario, result.cell.implementation]
    panel = Panel(titles, compute_axis_limits(x), compute_axis_limits([0, *y]), 4, 190)
    panel.draw_y_axis()
    panel.draw_line(panel.x_limits, [0, 0], GREY, dashed=True)
    panel.draw_segments(x, x, y, VERDICT_COLOURS[result.verdict], 2.4)
    panel.draw_x_axis()
    return panel


def _plot_convergence_rate(result: CellResult) -> Panel:
    sources = result.cell.sources
    log_n = np.log([source.scenario.n for source in sources])
    with np.errstate(all="ignore"):
        log_sd, log_se = np.log([[draws.sd, draws.std_error.mean()] for draws in result.draws]).T
    reference = log_sd[0] - (log_n - log_n[0]) / 2
    titles = [result.cell.estimand, f"{sources[0].scenario.law.name}, slope {result.measures['sd_slope']:.3f}"]
    panel = Panel(titles, compute_axis_limits(log_n), compute_axis_limits([*log_sd, *log_se, *reference]), 4, 190)
    panel.draw_y_axis(log_sd[np.isfinite(log_sd)], log_scale=True)
    panel.draw_line(log_n, reference, GREY, dashed=True)
    panel.draw_line(log_n, log_se, RED)
    panel.draw_line(log_n, log_sd, BLUE)
    panel.draw_segments(log_n, log_n, log_sd, BLUE, 5)
    panel.draw_x_axis(log_n, log_scale=True)
    return panel


def _plot_nested_loops(study: Study, performance: pd.DataFrame) -> list[Panel]:
    """Rücker and Schwarzer's nested-loop plot: one step per scenario, above a step track for each factor."""
    if all(len(values) < 2 for values in study.factors.values()):
        return []
    levels = {"law": [law.name for law in study.laws]}
    levels |= {factor: list(map(format_label, values)) for factor, values in study.factors.items()}
    levels = {factor: labels for factor, labels in levels.items() if len(labels) > 1}
    scenarios = [scenario.name for scenario in study.iter_scenarios()]
    level_heights = np.array(list(itertools.product(*(np.linspace(0, 1, len(labels)) for labels in levels.values()))))
    step_x = np.repeat(np.arange(len(scenarios) + 1), 2)[1:-1]  # the start and end of each scenario's step
    panels = []
    performance = performance[performance.scenario.isin(scenarios)]
    for estimand, measure in itertools.product(performance.estimand.unique()[:2], ("bias", "rmse", "coverage")):
        rows = performance[(performance.estimand == estimand) & (performance.measure == measure)]
        if rows.empty:
            continue
        reference = 0.95 if measure == "coverage" else 0.0
        low, high = compute_axis_limits([reference, *rows.value])
        track_height = (high - low) * 0.24
        y_limits = (low - track_height * len(levels), high + track_height / 2)
        title = f"{MEASURE_LABELS[measure]} of {estimand}"
        panel = Panel([title], (0, len(scenarios)), y_limits, 1, 170 + 28 * len(levels))
        panel.draw_y_axis(np.unique([reference, rows.value.min(), rows.value.max()])[[0, -1]])
        panel.draw_line(panel.x_limits, [reference] * 2, GREY, dashed=True)
        for index, (implementation, group) in enumerate(rows.groupby("implementation", sort=False)):
            colour, values = PALETTE[index % len(PALETTE)], group.set_index("scenario").value.reindex(scenarios)
            panel.draw_line(step_x, np.repeat(values.to_numpy(), 2), colour)
            panel.draw_label(len(scenarios) * (0.01 + 0.16 * index), high, implementation, colour)
        for index, (factor, labels) in enumerate(levels.items()):
            baseline = low - track_height * (index + 0.9)
            panel.draw_line(step_x, baseline + np.repeat(level_heights[:, index], 2) * track_height * 0.35, GREY)
            panel.draw_label(len(scenarios) * 0.01, baseline + track_height * 0.48, f"{factor}: {', '.join(labels)}")
        panels.append(panel)
    return panels
