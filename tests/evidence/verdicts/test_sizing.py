"""Pass probabilities, against tabulated values for a correct estimator."""

import pytest

from cleverly import evidence as ev
from cleverly.evidence.verdicts import sizing
from tests.evidence.helpers import judge_synthetic_rows, make_normal_scores

# The probability that a correct estimator passes the coverage floor, the coverage band and the SE-ratio band.
EXPECTED_PROBABILITIES = {
    400: (0.85, 0.16, 0.0),
    800: (0.998, 0.75, 0.18),
    1600: (1.0, 0.99, 0.83),
    2400: (1.0, 1.0, 0.975),
}


@pytest.mark.parametrize("count", EXPECTED_PROBABILITIES)
def test_pass_probabilities_of_a_correct_estimator(count):
    claims = [
        ev.BootstrapInterval(replications=2000),
        ev.Calibration(replications=2000, se_ratio=(0.1, 10)),
        ev.Accuracy(replications=2000, bias=9, coverage=0.1, se_ratio=(0.93, 1.07)),
    ]
    results = judge_synthetic_rows(
        claims, lambda series, estimand: {"estimate": 1 + make_normal_scores(2000), "std_error": 1.0}
    )
    probabilities = [
        sizing.compute_pass_probability(result, count, assume_ideal=True)
        for result in results
        if result.cell.role == "positive"
    ]
    assert probabilities == pytest.approx(EXPECTED_PROBABILITIES[count], abs=0.035)
