"""A GLM's coefficients agree with plain Newton's method on each fold's own rows."""

import numpy as np
import pytest

from cleverly.data import Column, Design, Folds, Units
from cleverly.learners import GLM, CrossFitTask
from cleverly.learners.glm_solver import fit_fold_coefficients, solve_least_squares
from cleverly.optimization import IDENTITY, LOGIT, Likelihood, StandardizedDesign

ROW_COUNT, TERM_COUNT = 3000, 16


def make_sample(kind):
    rng = np.random.default_rng(5)
    design = np.vstack([np.ones(ROW_COUNT), rng.normal(size=(TERM_COUNT - 1, ROW_COUNT))])
    design[3] = design[3] > 0
    logit = 0.5 * design[1] - 0.4 * design[2] + (5 * design[3] - 2.5) * (kind == "strong")
    target = (rng.logistic(size=ROW_COUNT) < logit - 3.5 * (kind == "rare"))[None] * 1.0
    if kind == "levels":
        target = target * (rng.integers(2, size=ROW_COUNT) == np.arange(2)[:, None])
    if kind == "dependent":
        design[4], design[5] = design[1] - design[2], 0.3
    design[1] += {"off center": 500, "far off center": 1e5}.get(kind, 0)
    return Likelihood(design, target, rng.exponential(size=ROW_COUNT), IDENTITY if kind == "linear" else LOGIT)


def make_folds(fold_count):
    return Folds(np.arange(ROW_COUNT) % fold_count, fold_count)


def compute_reference_predictors(likelihood, folds):
    """Return (V, C, n) linear predictors."""
    return np.array([run_reference_newton(likelihood, folds.get_training_mask(fold)) for fold in range(folds.count)])


def run_reference_newton(likelihood, rows):
    x = likelihood.design - likelihood.design.mean(axis=1, keepdims=True) * (np.arange(TERM_COUNT) > 0)[:, None]
    w, y, levels = likelihood.weights * rows, likelihood.target, len(likelihood.target)
    beta = np.zeros((levels, TERM_COUNT))
    for _ in range(12):
        mean, covariance = beta @ x, np.ones((1, 1, ROW_COUNT))
        if likelihood.link is LOGIT:
            mean = np.exp(mean) / (1 + np.exp(mean).sum(axis=0))
            covariance = mean[:, None] * (np.eye(levels)[:, :, None] - mean)
        information = np.block([[(x * w * entry) @ x.T for entry in row] for row in covariance])
        beta += np.linalg.lstsq(information, ((y - mean) * w @ x.T).ravel(), 1e-10)[0].reshape(beta.shape)
    return beta @ x


@pytest.mark.parametrize("fold_count", [1, 4])
@pytest.mark.parametrize("kind", ["plain", "strong", "rare", "levels", "dependent", "off center", "linear"])
def test_every_fold_matches_reference_newton(kind, fold_count):
    likelihood, folds = make_sample(kind), make_folds(fold_count)
    actual, has_finite_maximum = fit_fold_coefficients(likelihood, folds)
    assert has_finite_maximum
    expected = compute_reference_predictors(likelihood, folds)
    np.testing.assert_allclose(actual @ likelihood.design, expected, rtol=0, atol=2e-9 if fold_count > 1 else 2e-10)


@pytest.mark.parametrize("kind", ["plain", "dependent", "off center", "far off center"])
def test_standardized_terms_have_a_full_rank_correlation_matrix(kind):
    likelihood = make_sample(kind)._replace(weights=np.ones(ROW_COUNT))
    design = StandardizedDesign.from_likelihood(likelihood)
    retained_mask = design.model.scale > 0
    correlation = design.correlation[retained_mask][:, retained_mask]
    assert len(correlation) == TERM_COUNT - 2 * (kind == "dependent")
    np.testing.assert_allclose(design.terms @ design.terms.T / ROW_COUNT, correlation, rtol=0, atol=1e-9)
    np.testing.assert_allclose(correlation.diagonal(), 1)


def test_a_term_far_from_zero_loses_no_accuracy():
    likelihood = make_sample("far off center")
    actual = fit_fold_coefficients(likelihood, make_folds(4))[0] @ likelihood.design
    np.testing.assert_allclose(
        actual, compute_reference_predictors(make_sample("plain"), make_folds(4)), rtol=0, atol=2e-9
    )


@pytest.mark.parametrize("fold_count", [1, 4])
@pytest.mark.parametrize(("kind", "outcome"), [("plain", 0), ("plain", 1), ("rare", 0), ("rare", 1)])
def test_separation_is_confined_to_the_separated_level(kind, outcome, fold_count):
    likelihood, folds = make_sample(kind), make_folds(fold_count)
    likelihood.design[6], likelihood.target[:, :5] = np.arange(ROW_COUNT) < 5, outcome
    actual, has_finite_maximum = fit_fold_coefficients(likelihood, folds)
    assert not has_finite_maximum
    assert ((actual @ likelihood.design[:, :5]) * (2 * outcome - 1) > 18).all()
    expected = compute_reference_predictors(
        likelihood._replace(weights=likelihood.weights * (np.arange(ROW_COUNT) >= 5)), folds
    )
    np.testing.assert_allclose(actual @ likelihood.design[:, 5:], expected[..., 5:], rtol=0, atol=1e-8)


def test_a_separated_fold_is_refitted_on_its_training_rows():
    rng = np.random.default_rng(1834)
    n, terms = rng.choice([30, 60, 120, 300]), rng.choice([2, 4, 8])
    design = np.vstack([np.ones(n), rng.normal(size=(terms, n))[1:]])
    logit = rng.choice([0, -3]) + rng.choice([1, 3]) * rng.normal(size=terms - 1) @ design[1:]
    likelihood = Likelihood(design, (rng.logistic(size=n) < logit)[None] * 1.0, np.ones(n), LOGIT)
    folds = Folds(rng.permutation(n) % 5, 5)
    fold_coefficients, is_finite = fit_fold_coefficients(
        likelihood.select_rows(np.flatnonzero(folds.get_training_mask(3)))
    )
    assert fit_fold_coefficients(likelihood)[1] and not is_finite
    np.testing.assert_array_equal(fit_fold_coefficients(likelihood, folds)[0][3], fold_coefficients[0])


@pytest.mark.parametrize("kind", ["dependent", "far off center"])
def test_least_squares_gives_each_fold_its_own_targets(kind):
    likelihood, folds = make_sample(kind)._replace(link=IDENTITY), make_folds(3)
    likelihood.design[7, folds.labels != 2] = 0
    targets = np.random.default_rng(0).random((2, 3, 1, ROW_COUNT))
    actual, solved_mask = solve_least_squares(likelihood, targets, folds)
    assert solved_mask.tolist() == [True, True, False]
    for index, fold in np.ndindex(2, 2):
        expected = compute_reference_predictors(likelihood._replace(target=targets[index, fold]), folds)[fold]
        np.testing.assert_allclose(actual[index, fold] @ likelihood.design, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("fold_count", [1, 3])
def test_queries_that_share_columns_are_predicted_like_full_designs(fold_count):
    rng, units = np.random.default_rng(1), Units.from_row_count(ROW_COUNT)
    shared = [Column(k, row) for k, row in enumerate(make_sample("plain").design[1:])]
    arm = Column("arm", rng.integers(3, size=ROW_COUNT), ("a", "b", "c"))
    arm_columns = [arm, arm.with_values(np.full(ROW_COUNT, 2)), arm.with_values(np.zeros(ROW_COUNT, dtype=int))]
    designs = tuple(Design((*shared[:4], column, *shared[4:]), ROW_COUNT) for column in arm_columns)
    response = Column("y", (rng.logistic(size=ROW_COUNT) < arm.values - 1 + shared[0].values) * 1.0)
    task = CrossFitTask("learner", designs[0], response, designs, units.included_mask, units, make_folds(fold_count), 0)
    fit = GLM().fit_model(task)
    expected = LOGIT.invert(np.stack([fit.coefficients @ design.to_matrix() for design in designs], axis=1))
    np.testing.assert_allclose(fit.predict_per_fold().swapaxes(0, 1), expected)
    np.testing.assert_allclose(GLM().fit_targets(task, task.target[None, None]).predictions[0], expected)
    np.testing.assert_allclose(
        fit.cross_predict()[:, 0].T, expected[make_folds(fold_count).labels, :, 0, np.arange(ROW_COUNT)]
    )
