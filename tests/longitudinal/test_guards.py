"""Inputs on which a fit, or a conversion between layouts, could return a wrong result without an error."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from cleverly import IPSI, LTMLE, SDR, CapabilityError, DataError, DataWarning, SequentialIPW
from cleverly.datasets import make_longitudinal
from cleverly.interventions import Stochastic
from cleverly.learners import GLM, CellMeans, Constant, SuperLearner
from cleverly.longitudinal import LongitudinalData

ROLES = {
    "outcome": "Y",
    "treatment": ["A1", "A2"],
    "baseline": ["W1", "W2"],
    "time_varying": [[], ["L2"]],
    "censoring": ["C1", "C2"],
}
LEARNERS = {"outcome_learner": GLM(), "treatment_learner": GLM(), "censoring_learner": GLM(), "n_folds": 1}
REGIMENS = {"never": 0, "always": 1}
FRAME = make_longitudinal(600, 0)[0]


def fit_ltmle(frame=FRAME, **options):
    return LTMLE(REGIMENS, pseudo_learner=GLM(), **LEARNERS).fit(frame, **ROLES, **options)


def test_probability_frames_are_read_by_label():
    first, second = np.full(600, 0.4), np.full(600, 0.7)
    expected = fit_ltmle(treatment_probabilities={"A1": first, "A2": second}).estimates
    by_level = {"A1": pd.DataFrame({1: first, 0: 1 - first}), "A2": second}
    for probabilities in (pd.DataFrame({"A2": second, "A1": first}), by_level):
        np.testing.assert_allclose(fit_ltmle(treatment_probabilities=probabilities).estimates, expected)


def test_boundary_or_integer_known_probabilities_are_accepted():
    complete_cases = FRAME.dropna(subset="Y")
    probabilities = {"treatment_probabilities": {"A1": 0.9, "A2": 0.9}, "censoring_probabilities": {"C1": 1, "C2": 1}}
    assert np.isfinite(fit_ltmle(complete_cases, **probabilities).estimates).all()


def test_generated_columns_never_replace_declared_ones():
    frame = FRAME.assign(weight=FRAME.W1, time=FRAME.W2, A=FRAME.W1 * 2, w=1 + FRAME.index % 2)
    data = LongitudinalData.from_frame(frame, **{**ROLES, "baseline": ["weight", "time", "A"]}, weights="w")
    first = data.to_long_panel().query("time_ == 1")
    for name in ("weight", "time", "A"):
        np.testing.assert_array_equal(first[name], frame[name])
    np.testing.assert_array_equal(first["A_"], frame.A1)
    np.testing.assert_allclose(data.to_frame()["weight_"], frame.w / 1.5)


@pytest.mark.parametrize("learner", [GLM(), SuperLearner([LogisticRegression()]), SuperLearner(family="binomial")])
def test_sdr_rejects_logistic_pseudo_learner(learner):
    with pytest.raises(CapabilityError, match="can leave"):
        SDR(REGIMENS, pseudo_learner=learner, **LEARNERS).fit(FRAME, **ROLES)


def test_odds_ratio_requires_binary_outcome():
    with pytest.raises(CapabilityError, match="coded 0 and 1"):
        fit_ltmle(FRAME.assign(Y=1.5 * FRAME.Y)).ratio("ey_regimen[always]", "ey_regimen[never]", kind="or")


def test_regimen_followed_in_few_clusters_has_no_interval():
    always = (FRAME.A1 == 1) & (FRAME.A2 == 1)
    result = fit_ltmle(FRAME.assign(site=FRAME.index % np.where(always, 5, 50)), id="site")
    assert [result[f"ey_regimen[{plan}]"].status for plan in REGIMENS] == [
        "influence_curve",
        "few_cluster_plugin",
    ]


CODINGS = {
    "text": (["untreated", "treated"], object),
    "categories": (["untreated", "treated"], pd.CategoricalDtype(["untreated", "treated"])),
    "reversed numbers": ([0, 1], pd.CategoricalDtype([1, 0])),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_probabilities_are_invariant_to_level_order(coding):
    """Each format of probabilities or densities matches the 0/1 coding, or raises `DataError`."""
    (control, treated), dtype = CODINGS[coding]
    recoded = FRAME.assign(A1=FRAME["A1"].map({0: control, 1: treated}).astype(dtype))
    in_sorted_order = np.tile([0.7, 0.3] if control < treated else [0.3, 0.7], (len(FRAME), 1))
    labelled = pd.DataFrame({treated: 0.3, control: 0.7}, FRAME.index)

    def compute_influence(frame, known, density):
        plan = (Stochastic(lambda history: density, density_kind="known"), 1)
        estimator = LTMLE({"draw": plan}, **LEARNERS)
        return estimator.fit(frame, **ROLES, treatment_probabilities={"A1": known}).influence

    expected = compute_influence(FRAME, 0.3, np.tile([0.7, 0.3], (len(FRAME), 1)))
    for known, density, message in [
        (labelled, labelled, False),
        ({treated: 0.3}, labelled, False),
        ({control: 0.7}, labelled, False),
        (0.3, labelled, coding != "reversed numbers" and "Name the arm"),
        (in_sorted_order, labelled, coding == "categories" and "not in sorted order"),
        (labelled, in_sorted_order, coding == "categories" and "not in sorted order"),
    ]:
        if message:
            with pytest.raises(DataError, match=message):
                compute_influence(recoded, known, density)
        else:
            np.testing.assert_allclose(compute_influence(recoded, known, density), expected, atol=1e-9)
    np.testing.assert_allclose(
        compute_influence(recoded, 0.5, labelled), compute_influence(recoded, {treated: 0.5}, labelled)
    )


def test_unknown_role_error_suggests_keyword():
    for keyword, advice in {"cluster": "id=", "basline": "'baseline'", "interventions": "regimens"}.items():
        with pytest.raises(TypeError, match=advice):
            fit_ltmle(**{keyword: "W1"})


@pytest.mark.filterwarnings("error:Followers whose")
@pytest.mark.parametrize("estimator_type", [LTMLE, SDR, IPSI, SequentialIPW, partial(LTMLE, survival_model="hazard")])
def test_large_truncated_weight_fraction_warns(estimator_type):
    """Where W = 0, 4 of 800 units are treated, with truncated weight 100. Where W = 1, 300 of 600, with weight 2."""
    is_treated = np.r_[np.arange(800) < 4, np.arange(600) < 300]
    frame = pd.DataFrame({"W": np.repeat([0, 1], [800, 600]), "A": is_treated * 1, "Y": np.arange(1400) % 2})
    learners = {"treatment_learner": CellMeans()} | (
        {} if estimator_type is SequentialIPW else {"outcome_learner": GLM()}
    )
    roles = {"outcome": ["Y"], "treatment": "A", "baseline": "W"}
    with pytest.warns(
        DataWarning, match=r"raises to 0.01 have a large fraction of the total weight: 40% under 'always'\."
    ):
        estimator_type(REGIMENS, **learners, n_folds=1).fit(frame, **roles)
    estimator_type(REGIMENS, **learners, n_folds=1, g_bounds=0.004).fit(frame, **roles)


@pytest.mark.parametrize("model", ["iterated_mean", "hazard"])
def test_default_shrinkage_does_not_bias_rare_outcome(model):
    w, a, y = np.indices((2, 2, 2)).reshape(3, -1)
    probabilities = np.abs(1 - a - (0.2 + 0.6 * w)) * np.abs(1 - y - 1e-4 * (1 + 3 * w + a))
    learners = {"outcome_learner": CellMeans(), "treatment_learner": Constant()}
    result = LTMLE(REGIMENS, **learners, survival_model=model, n_folds=1, g_bounds=1e-6).fit(
        {"W": w, "A": a, "Y": y, "mass": probabilities}, outcome=["Y"], treatment="A", baseline="W", weights="mass"
    )
    assert result.estimates == pytest.approx([2.5e-4, 3.5e-4, 1e-4])


def test_hazard_fit_traits_omit_pseudo_learner():
    frame = FRAME.assign(Y=FRAME["W2"] > 0)
    for model, labelled in (("iterated_mean", True), ("hazard", False)):
        result = LTMLE(REGIMENS, **LEARNERS, survival_model=model).fit(frame, outcome=["Y"], treatment="A1")
        assert ("pseudo_learner=GLM" in result.traits[0]) == labelled
