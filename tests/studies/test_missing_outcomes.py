"""The laws of the stacked CV-TMLE study, and TMLE on their exact data."""

import numpy as np
import pytest

from cleverly import TMLE
from cleverly.learners import CellMeans
from registry.missing_outcomes import DESIGNS, SUPPORT, make_law

# Published efficient standard errors at n = 2,000, in the order of each law's targets.
EFFICIENT_STD_ERRORS = {
    "L1": [0.0238, 0.0233, 0.0335, 0.0743, 0.1403],
    "L2": [0.1100, 0.1144, 0.1619],
    "L3": [0.0269, 0.0241, 0.0265, 0.0378, 0.0807, 0.1677, 0.0362, 0.0596, 0.1580],
    "L4": [0.1237, 0.1156, 0.1214, 0.1734, 0.1760],
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("noise", [0, 8])
def test_efficient_standard_errors_match_published_values(design, noise):
    law = make_law(design, noise)
    assert [round(law.efficient_sd(name) / 2000**0.5, 4) for name in law.targets] == EFFICIENT_STD_ERRORS[design]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("oracle", [False, True])
def test_tmle_is_exact_on_full_support(design, oracle):
    law = make_law(design)
    data = law.exact_data()
    nodes = {"outcome_learner": "Y", "treatment_learner": "A", "missingness_learner": "Delta"}
    result = TMLE(
        **{keyword: law.oracle(node) if oracle else CellMeans() for keyword, node in nodes.items()},
        estimands=tuple(law.targets),
        reference=0 if "ate" in law.targets else "high",
        n_folds=1,
        g_bounds=1e-6,
        q_bounds=None if DESIGNS[design][1] else SUPPORT,
    ).fit(data, **law.roles(), weights="weight")
    for name in law.targets:
        assert result[name].estimate == pytest.approx(law.truth(name).value, abs=1e-10)
        curve = result[name].influence_curve / (data.weight / data.weight.mean())
        np.testing.assert_allclose(curve, law.efficient_curve(name), atol=1e-10)
