"""Wald inference, covariances and multiplier bands."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from cleverly import CapabilityError, DataError
from cleverly.data import Units
from cleverly.inference import Contrast, Estimates, InferenceOptions, identity, ratio
from cleverly.inference.bands import draw_max_signed_sums
from cleverly.inference.variance import compute_covariance

INFLUENCE = np.random.default_rng(0).normal(size=(3, 500))


def make_estimates(influence=INFLUENCE, units=None, **options):
    values, units = np.array([0.6, 0.3, 0.5]), units or Units.from_row_count(influence.shape[1])
    statuses, options = ("influence_curve",) * 3, InferenceOptions(**options)
    return Estimates.from_influence(("a", "b", "c"), values, values / 2, influence, statuses, units, options)


def test_ratio_inference_is_on_the_log_scale():
    risk_ratio = make_estimates().map({"rr": Contrast(ratio, ("a", "b"), "log")})["rr"]
    std_error = (INFLUENCE[0] / 0.6 - INFLUENCE[1] / 0.3).std(ddof=1) / np.sqrt(500)
    assert (risk_ratio.estimate, risk_ratio.initial_estimate, risk_ratio.std_error) == pytest.approx((2, 2, std_error))
    assert risk_ratio.ci == pytest.approx(np.exp(stats.norm.interval(0.95, np.log(2), std_error)))
    assert risk_ratio.pvalue == pytest.approx(2 * stats.norm.sf(np.log(2) / std_error))


def test_maps_compose_through_the_log_scale():
    log_scale = make_estimates().map({"rr": Contrast(ratio, ("a", "b"), "log")})
    natural_scale = make_estimates().map({"rr": Contrast(ratio, ("a", "b"))})
    np.testing.assert_allclose(log_scale.map({"rr": Contrast(identity, ("rr",))}).influence, natural_scale.influence)


def test_estimates_are_a_mapping():
    result = make_estimates()
    assert "a" in result and "z" not in result
    with pytest.raises(KeyError, match="holds a, b, c"):
        result["z"]


def test_frame_row_matches_the_estimate():
    result = make_estimates()
    assert result.to_frame().iloc[1].to_dict() == {
        "estimand": "b",
        "estimate": 0.3,
        "std_error": result["b"].std_error,
        "ci_lower": result["b"].ci.lower,
        "ci_upper": result["b"].ci.upper,
        "pvalue": result["b"].pvalue,
        "status": "influence_curve",
    }


def test_multipliers_are_independent_signs():
    terms = np.zeros((1, 200))
    terms[0, [0, 1, 199]] = 1, 2, -3  # the last is in another block
    values, counts = np.unique(draw_max_signed_sums(terms, 20_001, np.random.default_rng(0)), return_counts=True)
    assert values.tolist() == [0, 2, 4, 6]
    assert counts / 20_001 == pytest.approx([0.25] * 4, abs=0.01)


@pytest.mark.parametrize(
    ("influence", "independent_count"), [(INFLUENCE + 5, 3), (INFLUENCE[[0, 0, 0]] * [[1], [-9], [2]], 1)]
)
def test_critical_value_matches_sidak_for_the_independent_curves(influence, independent_count):
    result = make_estimates(influence, n_multiplier=20_000)
    critical_value = result.band.critical_value
    assert critical_value == pytest.approx(stats.norm.ppf((1 + 0.95 ** (1 / independent_count)) / 2), abs=0.04)
    assert result.band["b"].upper == pytest.approx(0.3 + critical_value * result["b"].std_error)
    assert result.band.to_frame().lower[1] == result.band["b"].lower


def test_rows_copied_within_clusters_add_no_information():
    units = Units(np.ones(1500), np.ones(1500, dtype=bool), 1500, 500, clusters=np.arange(1500) // 3)
    clustered = make_estimates(INFLUENCE.repeat(3, axis=1), units)
    np.testing.assert_allclose(clustered.covariance, np.cov(INFLUENCE) / 500)
    assert clustered.band.critical_value == pytest.approx(make_estimates().band.critical_value)


def test_multipliers_do_not_depend_on_the_curve_count():
    terms = INFLUENCE - INFLUENCE.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(
        draw_max_signed_sums(terms, 100, np.random.default_rng(0)),
        draw_max_signed_sums(terms[[0, 1, 2] * 3], 100, np.random.default_rng(0)),
    )


@pytest.mark.parametrize("multiplicities", [None, np.arange(500) % 3 + 1.0])
def test_variances_are_the_diagonal_of_the_covariance(multiplicities):
    result = make_estimates(INFLUENCE + 0.5, replace(Units.from_row_count(500), multiplicities=multiplicities))
    np.testing.assert_allclose(result.variances, result.covariance.diagonal(), rtol=1e-12)


@pytest.mark.parametrize("repetitions", [1, 3])
def test_covariance_matches_numpy_for_any_curve_count(repetitions):
    influence = INFLUENCE[[0, 1, 2] * repetitions] + 0.5
    np.testing.assert_allclose(compute_covariance(influence, Units.from_row_count(500)), np.cov(influence) / 500)


def test_with_traits_relabels_a_copy_that_shares_the_variances():
    original = make_estimates()
    assert original["a"].traits == ()
    labeled = original.with_traits((("x",),) * 3)
    assert labeled.variances is original.variances
    assert (labeled["a"].traits, original["a"].traits) == (("x",), ())


def test_confidence_level_is_rejected_as_alpha_sig():
    with pytest.raises(DataError, match="alpha_sig"):
        make_estimates(alpha_sig=0.95)


def test_band_is_determined_by_the_seed():
    first, repeated, other = (make_estimates(seed=seed).band.critical_value for seed in (1, 1, 2))
    assert first == repeated != other


def test_band_requires_simultaneous():
    with pytest.raises(CapabilityError, match="simultaneous=True"):
        _ = make_estimates(simultaneous=False).band
