"""Isotonic projection changes estimates and band limits, but not influence curves."""

import numpy as np
import pytest

import cleverly
from registry.hazards import get_roles, make_estimator, make_nonmonotone_estimator, nearly_flat, two_causes


def project_isotonic(values):
    """Return the isotonic regression of `values`, by the max-min formula."""
    count = len(values)
    return [
        max(min(np.mean(values[start : end + 1]) for end in range(k, count)) for start in range(k + 1))
        for k in range(count)
    ]


@pytest.fixture
def nonmonotone_data():
    frame = nearly_flat.sample(2000, 2)
    return cleverly.LongitudinalData.from_frame(frame, **get_roles(frame))


@pytest.fixture
def fits(nonmonotone_data):
    return [make_nonmonotone_estimator(isotonic=isotonic).fit(nonmonotone_data) for isotonic in (False, True)]


def test_estimates_derive_from_projected_levels(fits):
    unprojected, result = fits
    never, always = map(project_isotonic, unprojected.estimates[:6].reshape(2, 3))
    assert result.estimates == pytest.approx([*never, *always, *np.subtract(always, never)], abs=1e-15)
    assert np.array_equal(result.influence, unprojected.influence)
    changed_names = [name for name in result.names[:6] if result[name].estimate != unprojected[name].estimate]
    assert len(changed_names) >= 2
    assert [
        (f"risk_regimen[{regimen} @ t={horizon}]", before, after)
        for regimen, _, horizon, before, after in result.isotonic_moves
    ] == [(name, unprojected[name].estimate, result[name].estimate) for name in changed_names]
    assert f"isotonic projection moved {len(changed_names)} levels" in result.summary()
    assert result.rmst("always", 4).estimate == pytest.approx(4 - sum(always))
    assert unprojected.isotonic_moves == ()


def test_band_limits_are_projected(fits, tmp_path):
    unprojected, result = fits
    before = np.array(list(unprojected.band.values()))
    expected = before.copy()
    for curve in (slice(3), slice(3, 6)):
        expected[curve] = np.transpose([project_isotonic(limits) for limits in before[curve].T])
    assert np.abs(expected - before).max() > 1e-4
    result.save(tmp_path / "fit")
    for candidate in (result, cleverly.load(tmp_path / "fit")):
        assert candidate.band.critical_value == unprojected.band.critical_value
        np.testing.assert_allclose(list(candidate.band.values()), expected, rtol=0, atol=1e-15)
        assert candidate.isotonic_moves == result.isotonic_moves
    limits = ["band_lower", "band_upper"]
    np.testing.assert_allclose(result.curve()[limits], expected)
    is_level = (np.arange(9) < 6)[:, None]
    np.testing.assert_allclose(result.curve("survival")[limits], is_level - expected[:, ::-1])


def test_truncation_curve_is_projected(fits):
    result = fits[1]
    assert result.diagnostics.truncation_curve([0.01]).table["estimate"].tolist() == pytest.approx(result.estimates)


@pytest.mark.parametrize("settings", [{"survival_model": "iterated_mean"}, {}, {"targeting": "one_step"}])
def test_monotone_curves_are_unchanged(settings):
    frame = two_causes.sample(600, 1)
    unprojected, result = (
        make_estimator(isotonic=isotonic, **settings).fit(frame, **get_roles(frame)) for isotonic in (False, True)
    )
    assert np.array_equal(result.estimates, unprojected.estimates)
    assert (result.isotonic_moves, len(result.convergence)) == ((), len(unprojected.convergence))


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
def test_withheld_level_is_projected_without_band_limits(nonmonotone_data):
    frame = nonmonotone_data.to_time_to_event()
    frame.loc[frame.eval("time == 2 and event == 1"), "time"] = 3
    data = type(nonmonotone_data).from_time_to_event(
        frame, time="time", event="event", treatment="A", baseline=["W1", "W2"]
    )
    result = make_nonmonotone_estimator(isotonic=True).fit(data)
    assert result.isotonic_moves
    assert np.diff(result.estimates[:6].reshape(2, 3)).min() >= 0
    assert "risk_regimen[always @ t=2]" not in result.band
    assert result.curve().query("status != 'influence_curve'")["band_lower"].isna().tolist() == [True] * 3


def test_projected_bootstrap_has_no_band(nonmonotone_data):
    result = make_nonmonotone_estimator(isotonic=True, n_bootstrap=8).fit(nonmonotone_data)
    assert np.diff(result.bootstrap.draws[:6].reshape(2, 3, -1), axis=1).min() == 0
    assert "isotonic projection moved" in result.summary()
    with pytest.raises(cleverly.CapabilityError, match="projected"):
        _ = result.bootstrap_band
