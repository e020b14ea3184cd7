"""Verdict rules: intervals, failed replications, simulated truths and reporting policies."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cleverly import evidence as ev
from cleverly.evidence.laws.base import Truth
from cleverly.evidence.verdicts import intervals
from cleverly.evidence.verdicts.intervals import BootstrapRequest, Interval, resolve_intervals
from cleverly.exceptions import DeclarationError
from tests.evidence.helpers import judge_synthetic_rows, make_normal_scores


def build_row_generator(bias=0.0, se=1.0, **extra_columns):
    return lambda series, estimand: {
        "estimate": 1 + bias + make_normal_scores(series.count),
        "std_error": se,
        **extra_columns,
    }


@pytest.mark.parametrize(
    ("low", "high", "inside", "outside"),
    [(-1, 1, "pass", "fail"), (0, 2, "unresolved", "unresolved"), (-3, 3, "unresolved", "unresolved"),
     (1.5, 2, "fail", "pass"), (-3, -2, "fail", "pass"), (np.nan, np.nan, "fail", "fail")],
)  # fmt: skip
def test_clause_verdict_follows_the_position_of_the_interval(low, high, inside, outside):
    interval = Interval(0, low, high, unit=4)
    assert ev.Clause(ev.measures.bias, -0.25, 0.25).judge_interval(interval) == inside
    assert ev.Clause(ev.measures.bias, -0.25, 0.25, outside=True).judge_interval(interval) == outside


def test_intervals_match_scipy():
    (result,) = judge_synthetic_rows([ev.Accuracy(replications=900)], build_row_generator(bias=0.1, se=0.95))
    errors, measures = 0.1 + make_normal_scores(900), result.measures
    assert (measures["bias_low"], measures["bias_high"]) == pytest.approx(
        stats.ttest_1samp(errors, 0).confidence_interval(0.99)
    )
    covered_count = int((np.abs(errors) <= stats.norm.ppf(0.975) * 0.95).sum())
    assert (measures["coverage_low"], measures["coverage_high"]) == pytest.approx(
        stats.binomtest(covered_count, 900).proportion_ci(0.99)
    )
    reference = stats.bootstrap(
        [errors],
        lambda e, axis: 0.95 / e.std(axis=axis, ddof=1),
        confidence_level=0.99,
        method="percentile",
        rng=1,
    )
    assert (measures["se_ratio_low"], measures["se_ratio_high"]) == pytest.approx(
        reference.confidence_interval, abs=0.005
    )


def test_bootstrap_interval_does_not_depend_on_other_requests():
    first, second = (BootstrapRequest([make_normal_scores(3000, seed)], lambda mean: mean) for seed in (1, 2))
    assert resolve_intervals([first, second])[1].high == pytest.approx(resolve_intervals([second])[0].high, abs=1e-14)


def test_block_resampling_preserves_the_interval_width(monkeypatch):
    monkeypatch.setattr(intervals, "MAX_BLOCKS", 1300)
    (interval,) = resolve_intervals([BootstrapRequest([make_normal_scores(3000, 2)], lambda mean: mean)])
    assert interval.high == pytest.approx(2.576 / 3000**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("generate_columns", "expected", "deciding"),
    [
        (build_row_generator(), "pass", None),
        (build_row_generator(bias=0.25), "unresolved", "bias"),
        (build_row_generator(bias=-0.4, se=1.1), "fail", "bias"),
        (build_row_generator(se=1.4), "fail", "se_ratio"),
        (build_row_generator(ci_lower=0.0, ci_upper=0.5), "fail", "coverage"),
    ],
)
def test_accuracy_is_decided_by_the_violated_clause(generate_columns, expected, deciding):
    (result,) = judge_synthetic_rows([ev.Accuracy()], generate_columns)
    assert result.verdict == expected
    assert deciding in (None, result.deciding_result.clause.measure.name)


def test_a_ratio_is_judged_on_the_log_scale():
    law = ev.Sampler(lambda rng, n: None, {"rr": 2.0}, log=["rr"])
    (result,) = judge_synthetic_rows(
        [ev.Accuracy()],
        lambda series, estimand: {"estimate": 2 * np.exp(make_normal_scores(series.count)), "std_error": 1.0},
        law,
    )
    assert result.verdict == "pass"
    assert result.measures["bias"] == pytest.approx(0, abs=1e-12)


def build_failing_row_generator(select_failures, se=1.0):
    def generate_columns(series, estimand):
        errors = make_normal_scores(series.count)
        return {"estimate": 1 + errors, "std_error": np.where(select_failures(errors), np.nan, se)}

    return generate_columns


def test_one_failure_fails_a_cell_with_no_budget():
    (result,) = judge_synthetic_rows(
        [ev.Accuracy()], build_failing_row_generator(lambda errors: np.arange(len(errors)) == 7)
    )
    assert (result.verdict, result.failure_count, result.count) == ("fail", 1, 1600)
    assert "1 of 1,600 replications failed" in result.objection


def test_withholding_non_covering_intervals_cannot_improve_coverage():
    claim = ev.Accuracy(failure_budget=0.05, coverage=0.95, se_ratio=(0.1, 10), bias=5)
    (result,) = judge_synthetic_rows([claim], build_failing_row_generator(lambda errors: np.abs(errors) > 2))
    assert not result.exceeds_failure_budget
    assert result.measures["coverage"] > 0.99
    assert result.verdict == "unresolved"


def test_failures_within_the_budget_widen_each_interval_to_both_extremes():
    (result,) = judge_synthetic_rows(
        [ev.Accuracy(failure_budget=0.01)], build_failing_row_generator(lambda errors: np.arange(len(errors)) < 8)
    )
    observed_errors = make_normal_scores(1600)[8:]
    worst = stats.ttest_1samp(np.r_[observed_errors, [observed_errors.max()] * 8], 0).confidence_interval(0.99)
    assert result.verdict == "pass"
    assert result.measures["bias_high"] == pytest.approx(worst.high)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 999), st.integers(1, 10))
def test_failures_outside_the_tails_never_narrow_an_interval(seed, failure_count):
    claim, errors = ev.Accuracy(replications=200, failure_budget=0.05), make_normal_scores(200)
    failed_mask = np.isin(
        np.arange(200), np.random.default_rng(seed).choice(np.flatnonzero(np.abs(errors) < 2.2), failure_count)
    )
    (complete,), (incomplete,) = (
        judge_synthetic_rows([claim], build_row_generator()),
        judge_synthetic_rows([claim], build_failing_row_generator(lambda errors: failed_mask)),
    )
    for name in ("bias", "coverage"):
        assert incomplete.measures[f"{name}_low"] <= complete.measures[f"{name}_low"] + 1e-12
        assert incomplete.measures[f"{name}_high"] >= complete.measures[f"{name}_high"] - 1e-12


def test_the_error_of_a_simulated_truth_enters_the_verdict():
    class SimulatedTruthSampler(ev.Sampler):
        def truth(self, estimand):
            return Truth(1.0, error=0.2, method="simulation")

    (result,) = judge_synthetic_rows(
        [ev.Accuracy()], build_row_generator(), SimulatedTruthSampler(lambda rng, n: None, {"ate": 1.0})
    )
    assert result.verdict == "unresolved"
    assert result.measures["bias_high"] > 0.26


def test_a_subject_with_no_interval_is_judged_on_bias_alone():
    subject = ev.Method(lambda data: None, interval="none")
    (result,) = judge_synthetic_rows([ev.Accuracy()], build_row_generator(se=np.nan), subject=subject)
    assert (result.verdict, list(result.measures)) == ("pass", ["bias", "bias_low", "bias_high"])


def test_calibration_rejects_a_subject_with_no_interval():
    subject = ev.Method(lambda data: None, interval="none")
    with pytest.raises(DeclarationError, match="declares interval='none'"):
        judge_synthetic_rows([ev.Calibration()], build_row_generator(), subject=subject)


@pytest.mark.parametrize(
    ("bias", "worst", "objection"),
    [(0.35, {"bias": 0.4}, ""), (0.45, {"bias": 0.4}, "worse than"), (-0.45, {"bias": 0.4}, "worse than"),
     (0.0, {"bias": 0.4}, "turned green"), (0.35, {"coverage": 0.5}, "no worst value of bias")],
)  # fmt: skip
def test_a_reporting_cell_blocks_when_it_is_worse_or_green(bias, worst, objection):
    (result,) = judge_synthetic_rows(
        [ev.Accuracy(reporting=ev.Reporting("known", worst))], build_row_generator(bias, se=1.1)
    )
    assert objection in result.objection
    assert bool(objection) == bool(result.objection)
