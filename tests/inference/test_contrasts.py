"""The delta method, and medians over sample splits."""

import math

import numpy as np
import pytest

from cleverly import CapabilityError, DataError
from cleverly.inference import Estimates, difference, odds_ratio, ratio
from cleverly.inference.contrasts import attributable_fraction, make_linear_function
from tests.inference.helpers import make_estimate_pair


@pytest.fixture
def repeats():
    pairs = [(0.6, 0.3), (0.5, 0.1), (0.9, 0.2), (0.4, 0.4)]
    return [make_estimate_pair(values, seed) for seed, values in enumerate(pairs)]


@pytest.mark.parametrize(
    "function", [difference, ratio, odds_ratio, attributable_fraction, make_linear_function([2, -3], 1)]
)
def test_gradient_matches_the_complex_step_derivative(function):
    expected = [function(0.6 + 1e-20j, 0.3)[0].imag * 1e20, function(0.6, 0.3 + 1e-20j)[0].imag * 1e20]
    assert function(0.6, 0.3)[1] == pytest.approx(expected)


def test_contrasts_follow_the_delta_method():
    result = make_estimate_pair()
    a, b = result.influence
    cases = [
        (result.difference("a", "<b>"), 0.3, a - b),
        (result.contrast({"a": 2, "<b>": -1}), 0.9, 2 * a - b),
        (result.ratio("a", "<b>"), 2, a / 0.6 - b / 0.3),
        (result.odds_ratio("a", "<b>"), 3.5, a / 0.24 - b / 0.21),
        (result.contrast(lambda x, y: math.exp(x) * y, ["a", "<b>"], scale="log"), 0.3 * math.exp(0.6), a + b / 0.3),
    ]
    for contrast, value, influence in cases:
        assert (contrast.estimate, contrast.std_error) == pytest.approx((value, influence.std(ddof=1) / math.sqrt(200)))


def test_contrast_rejects_an_unknown_name():
    with pytest.raises(KeyError, match="holds a, <b>"):
        make_estimate_pair().ratio("a", "c")


def test_contrast_requires_an_estimate():
    with pytest.raises(DataError, match="at least one"):
        make_estimate_pair().contrast(abs)


def test_odds_ratio_requires_probabilities():
    with pytest.raises(CapabilityError, match="only a probability"):
        make_estimate_pair((2.0, 0.5)).odds_ratio("a", "<b>")


@pytest.mark.parametrize(
    ("select", "transform"),
    [(lambda result: result["a"], np.array), (lambda result: result.ratio("a", "<b>"), np.log)],
    ids=["estimate", "contrast within each split"],
)
def test_median_includes_the_variation_between_splits(repeats, select, transform):
    median = select(Estimates.from_repeats(repeats))
    values = transform([select(repeat).estimate for repeat in repeats])
    variances = np.array([select(repeat).std_error for repeat in repeats]) ** 2 + (values - np.median(values)) ** 2
    assert transform(median.estimate) == pytest.approx(np.median(values))
    assert median.std_error**2 == pytest.approx(np.median(variances))


def test_median_has_no_band(repeats):
    with pytest.raises(CapabilityError, match="repeats=1"):
        _ = Estimates.from_repeats(repeats).band


def test_median_withholds_what_any_split_withholds(repeats):
    repeats[2] = make_estimate_pair(statuses=("influence_curve", "unsolved_score_plugin"))
    assert Estimates.from_repeats(repeats).statuses == repeats[2].statuses
