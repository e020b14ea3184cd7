"""On the full support of a distribution, both targeting algorithms give the g-formula and its Gateaux derivative."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from registry import hazards
from registry.hazards import POLICIES, get_roles, make_estimator
from registry.sequential import STATIC

pytestmark = [
    pytest.mark.filterwarnings("error", "ignore::cleverly.SparseInfluenceWarning"),
    pytest.mark.parametrize("targeting", ["iterative", "one_step"]),
    pytest.mark.parametrize("name", ["one_cause", "two_causes", "policies"]),
]


@cache
def load_case(name):
    law = getattr(hazards, name)
    return law, POLICIES if name == "policies" else STATIC, law.exact_data()


@pytest.mark.parametrize("copy_count", [1, 3], ids=["in sample", "one copy of the support per fold"])
def test_estimator_is_exact_on_full_support(name, targeting, copy_count):
    law, regimens, data = load_case(name)
    stacked = pd.concat([data.assign(fold=fold) for fold in range(copy_count)])
    fit = make_estimator(regimens, "saturated", "saturated", targeting=targeting).fit
    result = fit(stacked, **get_roles(data), weights="weight", folds="fold")
    assert set(result) == set(law.targets)
    weights = (stacked["weight"] / stacked["weight"].mean()).to_numpy()
    for estimand, actual in result.items():
        assert actual.estimate == pytest.approx(law.truth(estimand).value, abs=1e-10)
        curve = np.tile(law.efficient_curve(estimand), copy_count)
        np.testing.assert_allclose(actual.influence_curve / weights, curve, rtol=0, atol=1e-10)


def test_estimator_is_doubly_robust(name, targeting):
    law, regimens, data = load_case(name)

    def compute_max_errors(*learners):
        result = make_estimator(regimens, *learners, targeting=targeting).fit(data, **get_roles(data), weights="weight")
        truths = np.array([law.truth(estimand).value for estimand in result])
        return np.abs(result.initial_estimates - truths).max(), np.abs(result.estimates - truths).max()

    initial_error, targeted_error = compute_max_errors("constant", "saturated")
    assert initial_error > 0.02
    assert targeted_error < 1e-9
    assert compute_max_errors("saturated", "constant")[1] < 1e-9
    assert compute_max_errors("constant", "constant")[1] > 0.02


def test_known_censoring_probabilities_correct_misspecified_hazards(name, targeting):
    """A known censoring probability is missing wherever a unit is not at risk, so it weights the loss."""
    law, regimens, data = load_case(name)
    roles = get_roles(data)
    known = {column: f"p{column}" for column in roles["censoring"][1:]}
    data = data.assign(
        **{
            probability_column: hazards.compute_retention_probability(data["W1"], data["A"]).where(data[column].notna())
            for column, probability_column in known.items()
        }
    )
    fit = make_estimator(regimens, "constant", "saturated", targeting=targeting).fit
    result = fit(data, **roles, weights="weight", censoring_probabilities=known)
    assert result.estimates == pytest.approx([law.truth(estimand).value for estimand in result], abs=1e-9)
