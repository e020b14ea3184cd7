"""Hazard TMLE on the colon trial, against the Aalen-Johansen estimator."""

import numpy as np
import pytest

from cleverly import LongitudinalData
from cleverly.datasets import load_colon
from registry.hazards import make_estimator


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
def test_one_step_without_covariates_equals_aalen_johansen():
    """The initial hazards ignore the arm, and the yearly grid has cells with no events."""
    patients = load_colon()
    patients["first"] = np.where(patients["recurrence"] == 1, 1, 2 * patients["death"])
    patients["years"] = np.ceil(patients["recurrence_time"] / 365.25)
    data = LongitudinalData.from_time_to_event(patients, time="years", event="first", treatment="rx", grid=range(1, 6))
    arms = {arm: arm for arm in patients["rx"].unique()}
    result = make_estimator(arms, "constant", "saturated", targeting="one_step").fit(data)
    for arm, arm_patients in patients.groupby("rx"):
        survival, risks = 1.0, np.zeros(2)
        for t in range(1, 6):
            at_risk = arm_patients[arm_patients["years"] >= t]
            hazards = np.array([(at_risk["first"] * (at_risk["years"] == t) == j).mean() for j in (1, 2)])
            risks, survival = risks + survival * hazards, survival * (1 - hazards.sum())
            actual = [result[f"cif_regimen[{arm}, {j} @ t={t}]"].estimate for j in (1, 2)]
            assert actual == pytest.approx(risks, abs=1e-9)
