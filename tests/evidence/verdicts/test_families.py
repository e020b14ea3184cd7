"""Each claim family passes a correct estimator, and fails on the defect that it is designed to detect."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from cleverly import evidence as ev
from cleverly.evidence.claims.uncertainty import compute_max_t_quantile
from cleverly.exceptions import DeclarationError
from tests.evidence.helpers import judge_synthetic_rows, make_normal_scores


def build_row_generator(sd=lambda scenario: 1.0, se=None, bias=lambda scenario: 0.0):
    """Return a generator of synthetic rows. Each argument is a function of the scenario."""

    def generate_columns(series, estimand):
        scenario = series.scenario
        centre = scenario.law.truth(estimand).value + bias(scenario)
        return {"estimate": centre + sd(scenario) * make_normal_scores(series.count), "std_error": (se or sd)(scenario)}

    return generate_columns


def get_verdicts(claim, columns, **options):
    return [result.verdict for result in judge_synthetic_rows([claim], columns, **options)]


def test_calibration_detects_wrong_standard_errors():
    claim = ev.Calibration(replications=3000)
    assert get_verdicts(claim, build_row_generator()) == ["pass", "pass"]
    assert get_verdicts(claim, build_row_generator(se=lambda scenario: 0.88)) == ["fail", "pass"]
    assert get_verdicts(claim, build_row_generator(se=lambda scenario: 1.45)) == ["fail", "fail"]


def test_robustness_detects_unexpected_bias_patterns():
    claim = ev.Robustness({"q": "wrong", "g": "wrong"})
    assert get_verdicts(claim, build_row_generator(bias=lambda scenario: len(scenario.settings) == 2)) == ["pass"] * 3
    assert get_verdicts(claim, build_row_generator(bias=lambda scenario: "g" in scenario.settings)) == [
        "pass",
        "fail",
        "pass",
    ]
    assert get_verdicts(claim, build_row_generator()) == ["pass", "pass", "fail"]


def test_necessity_control_must_be_biased():
    claim = ev.Necessity("weights", without={"weights": False})
    assert get_verdicts(claim, build_row_generator(bias=lambda scenario: len(scenario.settings))) == ["pass", "pass"]
    assert get_verdicts(claim, build_row_generator()) == ["pass", "fail"]


def test_root_n_detects_a_slow_rate():
    claim = ev.RootN([100, 400, 1600])
    assert get_verdicts(claim, build_row_generator(lambda scenario: scenario.n**-0.5)) == ["pass"]
    assert get_verdicts(
        claim, build_row_generator(lambda scenario: scenario.n**-0.25, se=lambda scenario: scenario.n**-0.5)
    ) == ["fail"]
    assert get_verdicts(
        claim, build_row_generator(lambda scenario: scenario.n**-0.5, se=lambda scenario: scenario.n**-0.25)
    ) == ["fail"]


def test_efficiency_detects_excess_variance():
    law = ev.Law(Y=ev.Normal(sd=10), targets={"mean": ev.mean("Y")})  # the bound is 1 at n = 100
    assert get_verdicts(ev.Efficiency(), build_row_generator(), law=law) == ["pass", "pass"]
    assert get_verdicts(ev.Efficiency(), build_row_generator(lambda scenario: 1.2), law=law) == ["fail", "pass"]


@pytest.mark.parametrize(
    ("std_error", "expected"), [(0.25, ["pass", "pass"]), (0.15, ["fail", "pass"]), (5.0, ["pass", "fail"])]
)
def test_testing_detects_a_miscalibrated_test(std_error, expected):
    generate_columns = build_row_generator(lambda scenario: 0.25, se=lambda scenario: std_error)
    assert get_verdicts(ev.Testing(null={"effect": 0}), generate_columns) == expected


def test_testing_rejects_a_null_with_an_effect():
    with pytest.raises(DeclarationError, match="must be 0 at a null"):
        get_verdicts(ev.Testing(null={"effect": 0.5}), build_row_generator())


@pytest.mark.parametrize("claim", [ev.Overfitting({"naive": True}), ev.Clusters({"naive": True}, replications=3000)])
def test_a_naive_control_must_be_too_narrow(claim):
    assert get_verdicts(claim, build_row_generator(se=lambda scenario: 0.5 if scenario.settings else 1.0)) == [
        "pass",
        "pass",
    ]
    assert get_verdicts(claim, build_row_generator()) == ["fail", "fail"]


def test_bootstrap_interval_detects_undercoverage():
    assert get_verdicts(ev.BootstrapInterval(), build_row_generator()) == ["pass"]
    assert get_verdicts(ev.BootstrapInterval(), build_row_generator(se=lambda scenario: 0.7)) == ["fail"]


def test_max_t_quantile_matches_closed_forms():
    assert compute_max_t_quantile(np.eye(4), 0.95) == pytest.approx(stats.norm.ppf((1 + 0.95**0.25) / 2), abs=1e-3)
    assert compute_max_t_quantile(np.ones((3, 3)), 0.95) == pytest.approx(1.959964, abs=1e-6)


@pytest.mark.parametrize(("sidak", "expected"), [(False, "pass"), (True, "fail")])
def test_a_band_that_ignores_correlation_fails_on_its_critical_value(sidak, expected):
    a, b = ev.mean("A"), ev.mean("B")
    law = ev.Law(A=ev.Normal(), B=ev.Normal(), targets={"a": a, "b": b, "gap": a - b})
    critical_value = compute_max_t_quantile(np.eye(3) if sidak else law.covariance(("a", "b", "gap")), 0.9491)
    first, second = make_normal_scores(3000, 1), make_normal_scores(3000, 2)
    errors = {"a": first, "b": second, "gap": (first - second) / 2**0.5}

    def generate_columns(series, estimand):
        return {"estimate": errors[estimand], "std_error": 1.0, "critical_value": critical_value}

    band, control = judge_synthetic_rows([ev.SimultaneousCoverage(replications=3000)], generate_columns, law)
    assert [clause_result.verdict for clause_result in band.clause_results] == ["pass", expected]
    assert control.verdict == "pass"


def list_red_agreement_clauses(comparator_columns, move=0.05, **options):
    def generate_columns(series, estimand):
        estimates = 1 + make_normal_scores(series.count)
        columns = {"estimate": estimates, "std_error": 1.0, "initial_estimate": estimates - move}
        return columns | comparator_columns(estimates) if series.implementation.name == "comparator" else columns

    (result,) = judge_synthetic_rows(
        [ev.Agreement()], generate_columns, comparators=[ev.Method(lambda data: None, name="comparator", **options)]
    )
    return [
        clause_result.clause.measure.name for clause_result in result.clause_results if clause_result.verdict != "pass"
    ]


@pytest.mark.parametrize(
    ("comparator_columns", "options", "expected"),
    [
        (lambda estimates: {}, {}, []),
        (lambda estimates: {"estimate": estimates + 0.2}, {}, ["difference"]),
        (lambda estimates: {"estimate": estimates + 0.2}, {"kind": "different estimator", "descriptive": True}, []),
        (lambda estimates: {"estimate": 1 + (estimates - 1) / 2, "std_error": 0.5}, {}, ["rmse_ratio"]),
        (lambda estimates: {"std_error": 2.0}, {}, ["coverage_difference"]),
    ],
)
def test_agreement_fails_the_clause_of_each_discrepancy(comparator_columns, options, expected):
    assert list_red_agreement_clauses(comparator_columns, **options) == expected


def test_only_the_targeting_clause_detects_a_missing_targeting_step():
    def apply_targeting(estimates):
        return {"estimate": estimates + 0.05}

    assert list_red_agreement_clauses(apply_targeting, move=0) == []
    assert list_red_agreement_clauses(apply_targeting, move=0, same_targeting=True) == ["targeting_gap"]
    assert list_red_agreement_clauses(lambda estimates: {}, move=0, same_targeting=True) == ["targeting_gap"]
    assert list_red_agreement_clauses(lambda estimates: {"estimate": estimates + 1e-5}, same_targeting=True) == []


def test_probe_bounds_every_replication():
    claim = ev.Probe(ev.Method(lambda data: None, name="probe"), {"gap": 18})
    assert get_verdicts(claim, lambda series, estimand: {"estimate": 0, "std_error": 1, "gap": np.arange(20.0)}) == [
        "fail"
    ]
    assert get_verdicts(
        claim, lambda series, estimand: {"estimate": 0, "std_error": 1, "gap": np.arange(20.0) / 2}
    ) == ["pass"]


def test_user_defined_claim_is_judged():
    width = ev.measures.average("width", "mean width", lambda draws: draws.upper - draws.lower, needs="interval")

    @dataclass(frozen=True)
    class Narrow(ev.Claim):
        """Intervals are short."""

        def cells(self, source):
            yield ev.Cell([source], [ev.Clause(width, high=4)])

    assert get_verdicts(Narrow(), build_row_generator()) == ["pass"]
    assert get_verdicts(Narrow(), build_row_generator(lambda scenario: 1.1)) == ["fail"]
