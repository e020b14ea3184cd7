"""Every estimand on a finite distribution: its value by enumeration, and its curve by differentiation."""

import numpy as np
import pytest

from cleverly import TMLE
from cleverly.learners import CellMeans, Constant
from cleverly.point.omitted_variable import estimate_bound_elements
from tests.point.helpers import EXACT_FAMILIES, EXACT_FRAME, EXACT_MASS, assert_matches_functional, compute_true_values


def fit_exact(outcome=CellMeans, propensity=CellMeans, frame=EXACT_FRAME, roles=(), **settings):
    learners = {
        "outcome_learner": outcome(),
        "treatment_learner": propensity(),
        "missingness_learner": propensity(),
    }
    return TMLE(**learners, n_folds=1, g_bounds=1e-6, **{"estimands": EXACT_FAMILIES, "reference": 1} | settings).fit(
        frame,
        outcome="Y",
        treatment="A",
        covariates=["W"],
        strata="S",
        delta="Delta",
        weights="mass",
        **dict(roles),
    )


@pytest.mark.parametrize("by_arm", [False, True])
def test_estimates_match_their_functionals(by_arm):
    result = fit_exact(outcome_by_arm=by_arm)
    assert set(result) == set(compute_true_values(EXACT_MASS))
    for name in list(result)[by_arm::2]:
        assert_matches_functional(result[name], lambda mass, name=name: compute_true_values(mass)[name])


@pytest.mark.parametrize("fluctuation", ["logistic", "linear"])
@pytest.mark.parametrize("target_weights", [False, True])
def test_estimates_are_doubly_robust(fluctuation, target_weights):
    def compute_errors(outcome, propensity):
        result = fit_exact(outcome, propensity, fluctuation=fluctuation, target_weights=target_weights)
        return np.abs([result[name].estimate - value for name, value in compute_true_values(EXACT_MASS).items()])

    assert compute_errors(Constant, CellMeans).max() < 1e-10
    assert compute_errors(CellMeans, Constant).max() < 1e-10
    assert compute_errors(Constant, Constant).min() > 1e-6


@pytest.mark.parametrize("name", ["ate[2 vs 1]", "rr[0 vs 1][S=1]", "att[2 vs 1]", "atc[0 vs 1][S=0]", "paf"])
def test_the_tilt_matches_the_tilted_functional(name):
    _, evaluate = fit_exact().sensitivity._build_tilt(name, {0: 1, 1: -0.5, 2: 2})
    _, actual = evaluate(np.array([-0.3, 0.8])).entries
    assert_matches_functional(actual, lambda mass: compute_true_values(mass, 0.8 * np.array([1, -0.5, 2]))[name])


@pytest.mark.parametrize(
    ("name", "conditioning_arm", "strata"), [("ate[2 vs 1]", None, [0, 1]), ("att[2 vs 1][S=1]", 2, [1])]
)
def test_the_omitted_variable_elements_have_their_efficient_curves(name, conditioning_arm, strata):
    def compute_elements(mass):
        stratum_mass = mass[strata] / mass[strata].sum()
        observed_mass = stratum_mass[..., :2].sum(axis=-1)
        population = (
            stratum_mass.sum(axis=(2, 3))
            if conditioning_arm is None
            else stratum_mass[:, :, conditioning_arm].sum(axis=-1)
        )
        nu2 = ((population / population.sum())[..., None] ** 2 / observed_mass[..., 1:]).sum()
        return {"sigma2": (stratum_mass[..., 0] * stratum_mass[..., 1] / observed_mass).sum(), "nu2": nu2}

    result = fit_exact()
    actual = estimate_bound_elements(result.fits[0], result, name)
    for element in ("sigma2", "nu2"):
        assert_matches_functional(actual[element], lambda mass, element=element: compute_elements(mass)[element])


def test_a_missing_treatment():
    """Arm 2 plays the unrecorded rows."""
    frame = EXACT_FRAME.assign(A=EXACT_FRAME.A.where(EXACT_FRAME.A < 2), R=EXACT_FRAME.A < 2)
    options = {"frame": frame, "roles": {"treatment_delta": "R"}, "estimands": ["ey"]}
    result = fit_exact(**options)
    assert_matches_functional(result["ey0"], lambda mass: compute_true_values(mass)["ey[0]"])
    assert fit_exact(Constant, **options).estimates == pytest.approx(result.estimates, abs=1e-10)
    options["roles"] |= {"predictions": result.predictions}
    assert fit_exact(Constant, Constant, **options).estimates == pytest.approx(result.estimates, abs=1e-10)
