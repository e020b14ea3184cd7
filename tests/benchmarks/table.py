"""Render measurements as Markdown, in decreasing order of the shortfall from the target.

A shape is a (covariate count, row count) pair. A measurement has this package's timing under "ours", and the peer's
under "peer". `measure.measure_workload` lists the keys of a timing.
"""

import math
from collections import defaultdict
from statistics import geometric_mean

MIN_SPEEDUP, MAX_GROWTH, MAX_OVERHEAD_FRACTION = 5, 12, 0.10
REFERENCE_SHAPE = (4, 2000)  # the shape at which a workload's own target speedup applies


def compute_speedup(measurement):
    """Return the peer's time over this package's. None if the peer has no time, or this package timed out."""
    if "ms" not in measurement.get("peer", {}) or "at_least" in measurement["ours"]:
        return None
    return measurement["peer"]["ms"] / measurement["ours"]["ms"]


def compute_growth(measurements_by_shape, metric):
    """Return the largest factor by which `metric` grows when the row count is multiplied by ten."""
    factors = []
    for (covariate_count, row_count), measurement in measurements_by_shape.items():
        larger_timing = measurements_by_shape.get((covariate_count, 10 * row_count), {}).get("ours", {})
        if measurement["ours"].get(metric) and metric in larger_timing:
            factors.append(larger_timing[metric] / measurement["ours"][metric])
    return max(factors, default=0)


def compute_shortfall(measurements_by_shape):
    """Return the largest factor by which a speedup or a growth misses its target. Below 1, all targets are met."""
    factors = [compute_growth(measurements_by_shape, metric) / MAX_GROWTH for metric in ("ms", "MB")]
    for shape, measurement in measurements_by_shape.items():
        if speedup := compute_speedup(measurement):
            target = measurement["target"] if shape == REFERENCE_SHAPE else min(MIN_SPEEDUP, measurement["target"])
            factors.append(target / speedup)
    return max(factors)


def format_number(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def format_cell(measurement):
    """Format this package's milliseconds, with the speedup in parentheses. `>` marks a lower bound."""
    timing = measurement.get("ours", {})
    if "ms" not in timing:
        return "refused" if "error" in timing else ""
    text = ">" * ("at_least" in timing) + format_number(timing["ms"])
    if speedup := compute_speedup(measurement):
        text += f" ({'>' * ('at_least' in measurement['peer'])}{format_number(speedup)}x)"
    return text


def format_row(name, measurements_by_shape, boosting_measurement, shapes):
    peak_megabytes = max(
        (measurement["ours"].get("MB", 0) for measurement in measurements_by_shape.values()), default=0
    )
    growth_factors = [compute_growth(measurements_by_shape, metric) for metric in ("ms", "MB")]
    overhead_fraction = boosting_measurement.get("ours", {}).get("share")
    return [
        f"`{name}`",
        *(format_cell(measurements_by_shape.get(shape, {})) for shape in shapes),
        format_number(peak_megabytes),
        ", ".join(format_number(factor) for factor in growth_factors if factor),
        format_cell(boosting_measurement),
        f"{overhead_fraction:.0%}" if overhead_fraction else "",
    ]


def render_report(measurements):
    features, boosting_measurements = defaultdict(dict), {}
    for measurement in measurements:
        measurements_by_shape = features[measurement["name"]]  # a feature timed only with boosting also has a row
        if measurement["learners"] == "boosting":
            boosting_measurements[measurement["name"]] = measurement
        else:
            measurements_by_shape[measurement["width"], measurement["rows"]] = measurement
    shapes = sorted(set().union(*features.values()))
    column_shapes = [shape for shape in shapes if shape[1] != 20_000 or (shape[0], 200_000) not in shapes]
    header = [
        "feature",
        *(f"{row_count:,} x {covariate_count}" for covariate_count, row_count in column_shapes),
        "peak MB",
        "growth: time, memory",
        "boosting",
        "our share",
    ]
    rows = [header, ["---"] * len(header)]
    for name in sorted(features, key=lambda name: -compute_shortfall(features[name])):
        rows.append(format_row(name, features[name], boosting_measurements.get(name, {}), column_shapes))
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{table}\n\n{render_summary(features, boosting_measurements, shapes)}"


def render_summary(features, boosting_measurements, shapes):
    lines = []
    for shape in shapes:
        speedups = [speedup for feature in features.values() if (speedup := compute_speedup(feature.get(shape, {})))]
        if speedups:
            lines.append(
                f"{shape[1]:,} x {shape[0]}: geometric mean {geometric_mean(speedups):.1f}x "
                f"over {len(speedups)} features; "
                f"{sum(speedup < MIN_SPEEDUP for speedup in speedups)} under {MIN_SPEEDUP}x, "
                f"{sum(speedup < 1 for speedup in speedups)} slower than the peer"
            )
    for metric, label in (("ms", "time"), ("MB", "memory")):
        count = sum(compute_growth(feature, metric) > MAX_GROWTH for feature in features.values())
        lines.append(f"{label} grows more than {MAX_GROWTH} times in {count} of {len(features)} features")
    fractions = [measurement["ours"].get("share", math.nan) for measurement in boosting_measurements.values()]
    count = sum(fraction > MAX_OVERHEAD_FRACTION for fraction in fractions)
    lines.append(f"our share is over {MAX_OVERHEAD_FRACTION:.0%} in {count} of {len(fractions)} boosted fits")
    return "\n".join(f"- {line}" for line in lines)
