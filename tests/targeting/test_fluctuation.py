import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from cleverly.optimization import IDENTITY
from cleverly.targeting import compute_logit_offset, fluctuate


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10_000), st.floats(0, 1), st.floats(0, 6), st.floats(0.02, 0.98))
def test_fluctuation_solves_its_score_from_a_bad_start_with_extreme_covariates(seed, start, decades, mean):
    rng = np.random.default_rng(seed)
    target, weights = rng.beta(mean, 1 - mean, 80), rng.exponential(size=80)
    design = (rng.integers(2, size=80) == np.arange(2)[:, None]) * 10 ** rng.uniform(0, decades, 80)
    offset = compute_logit_offset(start + rng.normal(0, 0.2, 80), 0.9995)
    fit = fluctuate(target, offset, design, weights)
    score = design @ (weights * (target - expit(offset + fit.coefficients[0] @ design)))
    assert fit.converged
    assert np.abs(score / (design @ weights)).max() < 1e-10


def test_linear_fluctuation_is_weighted_least_squares():
    target, offset, clever_covariate, weights = np.random.default_rng(0).random((4, 50))
    epsilon = fluctuate(target, offset, clever_covariate[None], weights, IDENTITY).coefficients
    assert epsilon.item() == pytest.approx(
        (weights * clever_covariate) @ (target - offset) / (weights @ clever_covariate**2)
    )
