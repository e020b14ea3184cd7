"""The compiled kernels equal their formulas, including at sizes that leave partial blocks and tiles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from cleverly.data import Folds
from cleverly.optimization import (
    IDENTITY,
    LOG,
    LOGIT,
    Likelihood,
    compute_out_of_fold_predictor,
    expit,
    solve_symmetric_systems,
)

PROPERTY_SETTINGS = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@PROPERTY_SETTINGS
@given(st.integers(1, 600), st.integers(1, 10), st.integers(1, 3), st.sampled_from([IDENTITY, LOGIT, LOG]))
def test_derivatives_equal_their_formulas(n, terms, levels, link):
    rng = np.random.default_rng([n, terms, levels])
    x, y, w, offset = rng.normal(size=(terms, n)), rng.random((levels, n)), rng.random(n), rng.normal(size=n)
    ridge, coefficient_batch = rng.random(levels * terms), rng.normal(size=(5, levels, terms)) / 3
    scores, informations = Likelihood(x, y, w, link, offset, ridge).compute_derivatives(coefficient_batch)
    for beta, score, information in zip(coefficient_batch, scores, informations, strict=True):
        mean, identity = link.invert(offset + beta @ x), np.eye(levels)[:, :, None]
        covariance = identity if link is IDENTITY else mean[:, None] * (identity - mean * (link is LOGIT))
        expected = np.block([[(x * w * entry) @ x.T for entry in row] for row in covariance]) + np.diag(ridge)
        np.testing.assert_allclose(score, ((y - mean) * w @ x.T).ravel() - ridge * beta.ravel(), atol=1e-9)
        np.testing.assert_allclose(information, expected, atol=1e-9)


def test_the_exponential_is_exact_to_rounding():
    one = np.ones((1, 1))
    eta = np.linspace(-299, 299, 20_001)
    scores, _ = Likelihood(one, 0 * one, one[0], LOG).compute_derivatives(eta[:, None, None], False)
    np.testing.assert_allclose(-scores[:, 0], np.exp(eta), rtol=5e-16)


def test_huge_logits_of_several_levels_keep_their_order():
    logits = np.array([[800.0], [400.0]])
    score, _ = Likelihood(np.ones((1, 1)), np.zeros((2, 1)), np.ones(1), LOGIT).compute_derivatives(logits)
    np.testing.assert_allclose(-score, special.softmax([0, 800, 400])[1:], atol=1e-100)


def test_derivatives_do_not_depend_on_memory_layout():
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=(3, 50)), rng.random((1, 50)) < 0.5, rng.random(50)
    expected = Likelihood(x, y * 1.0, w, LOGIT).compute_derivatives(np.ones((1, 3)))
    strided = np.broadcast_to(w.repeat(2)[::2], 50)
    actual = Likelihood(np.asfortranarray(x), y, strided, LOGIT).compute_derivatives(np.ones((1, 3)))
    np.testing.assert_array_equal(actual[0], expected[0])
    np.testing.assert_array_equal(actual[1], expected[1])


@pytest.mark.parametrize("field", ["target", "weights", "offset", "ridge"])
def test_mismatched_shapes_are_rejected_before_the_kernels(field):
    model = Likelihood(np.ones((2, 9)), np.ones((1, 9)), np.ones(9), LOGIT, np.ones(9), np.ones(2))
    with pytest.raises(ValueError, match=r"shape|design"):
        model._replace(**{field: getattr(model, field)[..., 1:]}).compute_derivatives(np.ones((1, 2)))


@PROPERTY_SETTINGS
@given(st.integers(1, 600), st.integers(1, 6), st.integers(1, 4))
def test_each_row_uses_the_coefficients_of_its_fold(n, terms, count):
    rng = np.random.default_rng([n, terms])
    x, beta, labels = (
        rng.normal(size=(terms, n)),
        rng.normal(size=(count, 2, terms)),
        rng.integers(count, size=n),
    )
    expected = np.einsum("ncp,pn->cn", beta[labels], x)
    np.testing.assert_allclose(compute_out_of_fold_predictor(beta, x, Folds(labels, count)), expected, atol=1e-12)


def test_a_linearly_dependent_term_is_dropped():
    x = np.random.default_rng(0).normal(size=(4, 30))
    x[2] = x[0] - x[1]
    gram, right_hand_side, independent_indices = x @ x.T, x @ np.arange(30), [0, 1, 3]
    solutions, pivots = solve_symmetric_systems(gram[None], right_hand_side[None, None], 1e-11)
    assert solutions[0, 0, 2] == pivots[0, 2] == 0
    np.testing.assert_allclose(
        solutions[0, 0, independent_indices],
        np.linalg.solve(gram[independent_indices][:, independent_indices], right_hand_side[independent_indices]),
    )


def test_expit_is_exact_to_rounding():
    eta = np.linspace(-700, 700, 20_002).reshape(2, -1).T
    np.testing.assert_allclose(expit(eta), special.expit(eta), rtol=1e-15)


def test_expit_maps_the_extremes_to_their_limits():
    np.testing.assert_array_equal(expit(np.array([-np.inf, -800, 800, np.inf, np.nan])), [0, 0, 1, 1, np.nan])
