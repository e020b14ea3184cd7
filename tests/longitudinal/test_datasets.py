"""The longitudinal data sets match their documentation."""

import numpy as np
import pytest

from cleverly import DataError, LongitudinalData, datasets
from cleverly.learners import Constant


def test_colon_trial_without_covariates_matches_kaplan_meier(build_estimator):
    patients = datasets.load_colon()
    years = patients["time"] / 365.25
    patients["years"] = np.where(patients["death"], np.ceil(years), np.floor(years))
    data = LongitudinalData.from_time_to_event(patients, time="years", event="death", treatment="rx", grid=range(1, 6))
    # R's survfit on the exact days gives these at five years.
    for arm, expected_survival in {"Obs": 0.526, "Lev": 0.535, "Lev+5FU": 0.634}.items():
        arm_patients = patients[patients["rx"] == arm]
        hazards = [
            ((arm_patients["years"] == t) & arm_patients["death"])[arm_patients["years"] >= t].mean()
            for t in range(1, 6)
        ]
        survival = 1 - build_estimator(regimens={arm: arm}, learners=Constant).fit(data).estimates
        np.testing.assert_allclose(survival, np.cumprod(1 - np.array(hazards)), atol=1e-12)
        assert survival[-1] == pytest.approx(expected_survival, abs=0.003)
    assert (len(patients), np.count_nonzero((years < 5) & (patients["death"] == 0))) == (929, 14)


def test_generator_truths_match_fitted_estimands(build_estimator, end_of_study, survival, competing):
    generators = (
        datasets.make_longitudinal,
        datasets.make_longitudinal_survival,
        datasets.make_longitudinal_competing,
    )
    for generate, (_, roles) in zip(generators, (end_of_study, survival, competing), strict=True):
        frame, truth = generate(4000, seed=0)
        result = build_estimator().fit(frame, **roles)
        assert set(result) == set(truth)
        assert all(abs(estimate.estimate - truth[name]) < 3.5 * estimate.std_error for name, estimate in result.items())


def test_zero_hazard_scale_removes_events_at_visit():
    frame, truth = datasets.make_point_survival(300, seed=3, hazard_scale={3: 0.0})
    assert truth["risk_regimen[never @ t=3]"] == pytest.approx(truth["risk_regimen[never @ t=2]"])
    assert sorted(frame.query("event == 1")["time"].unique()) == [1, 2, 4, 5]


def test_hazard_scale_of_unknown_visit_is_rejected():
    with pytest.raises(DataError, match="hazard_scale"):
        datasets.make_point_survival(hazard_scale={6: 0.5})
