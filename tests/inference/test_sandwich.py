"""Compare sandwich influence curves with the derivative of a complete refit in one row's weight."""

import numpy as np
import pytest

from cleverly import DataWarning
from cleverly.data import Column, Design, Folds, Units
from cleverly.inference.sandwich import StackedEquations
from cleverly.learners import GLM, CrossFitTask

ROW_COUNT = 240
RNG = np.random.default_rng(3)
W = RNG.normal(size=ROW_COUNT)
ARM = (W + 2 * RNG.normal(size=ROW_COUNT) > 0).astype(int) + (RNG.random(ROW_COUNT) < 0.4)
Y = (RNG.random(ROW_COUNT) < 0.3 + 0.1 * ARM + 0.15 * np.tanh(W)).astype(float)
WEIGHTS = RNG.uniform(0.5, 2, ROW_COUNT)
DESIGN = Design((Column("W", W), Column("copy", 1e6 + 3 * W)), ROW_COUNT)
UNITS = Units.from_row_count(ROW_COUNT)
ONE_FOLD = Folds.draw(UNITS, 1, 0)


def fit_model(learner, response, units=UNITS, folds=ONE_FOLD, training_mask=None, design=DESIGN):
    training_mask = units.included_mask if training_mask is None else training_mask
    return learner.fit_model(CrossFitTask("learner", design, response, (design,), training_mask, units, folds, 0))


def solve_dependent_equations(weights, n_folds, family):
    """Use a multinomial propensity score with an active bound and, in sample, an iterated regression."""
    units = Units(weights / weights.mean(), np.ones(ROW_COUNT, dtype=bool), ROW_COUNT, ROW_COUNT, True)
    equations, folds = StackedEquations(units), Folds.draw(units, n_folds, 0)
    propensities = equations.add_regression("arm", fit_model(GLM(), Column("A", ARM, (0, 1, 2)), units, folds))(DESIGN)
    first_propensity = (1 - propensities[0] - propensities[1]).select_out_of_fold(folds)
    outcome_model = fit_model(GLM(family, "W + I(W**2)"), Column("Y", Y), units, folds, ARM == 1)
    (q,) = equations.add_regression("outcome", outcome_model)(DESIGN)
    if n_folds == 1:
        iterated_model = fit_model(GLM(family), Column("q", q.value), units, folds, ARM == 2)
        (q,) = equations.add_regression("iterated", iterated_model, [q])(DESIGN)
    means = [
        equations.add_mean("weighted", Y, weight=(ARM == 0) / first_propensity.clip(0.25, 1)),
        equations.add_mean("standardized", q.select_out_of_fold(folds).clip(0.3, 0.6).logit() * first_propensity / 2),
    ]
    return np.array(means), equations.compute_influence_curves(["weighted", "standardized"])


@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_influence_curve_is_the_derivative_of_a_refit_in_the_row_weight(n_folds, family):
    _, (influence, failures) = solve_dependent_equations(WEIGHTS, n_folds, family)
    assert failures == ("", "")
    for row in range(6):
        above, below = (
            solve_dependent_equations(WEIGHTS * (1 + step * (np.arange(ROW_COUNT) == row)), n_folds, family)[0]
            for step in (1e-4, -1e-4)
        )
        np.testing.assert_allclose(influence[:, row], ROW_COUNT * (above - below) / 2e-4, rtol=1e-4, atol=1e-4)


def test_failure_propagates_only_to_dependent_blocks():
    equations = StackedEquations(UNITS)
    equations.add_block("unsolved", [Y - equations.make_parameter("unsolved", 0.9)])
    equations.add_block("flat", [equations.make_parameter("flat", 1.0) * 0.0])
    equations.add_mean("dependent", Y * equations.make_parameter("unsolved", 0.9))
    equations.add_mean("independent", Y)
    influence, failures = equations.compute_influence_curves(["dependent", "flat", "independent"])
    assert failures == ("the block 'unsolved' is not solved", "the block 'flat' is singular", "")
    expected = [0.9 * (Y - Y.mean()) + Y.mean() * (Y - 0.9), Y - Y.mean()]
    np.testing.assert_allclose(influence[[0, 2]], expected, atol=1e-12)


def test_separation_is_a_failure():
    with pytest.warns(DataWarning, match="separat"):
        model = fit_model(GLM(), Column("Y", (W > 0) * 1.0))
    equations = StackedEquations(UNITS)
    equations.add_mean("mean", equations.add_regression("separated", model)(DESIGN)[0])
    assert equations.compute_influence_curves(["mean"]).failures == ("the block 'separated' has no finite maximum",)


def test_constant_target_is_treated_as_known():
    equations = StackedEquations(UNITS)
    predict = equations.add_regression("constant", fit_model(GLM(), Column("Y", np.ones(ROW_COUNT))))
    assert equations.add_mean("mean", predict(DESIGN)[0]) == 1
    assert equations.compute_influence_curves(["mean"]).failures == ("",)


def test_one_separated_level_preserves_the_remaining_influence_curve():
    rare_mask = np.arange(ROW_COUNT) < 4
    design, outcome = Design((Column("W", W), Column("rare", rare_mask * 1.0)), ROW_COUNT), Y * ~rare_mask
    with pytest.warns(DataWarning, match="separat"):
        model = fit_model(GLM(), Column("Y", outcome), design=design)
    equations = StackedEquations(UNITS)
    equations.add_mean("mean", equations.add_regression("outcome", model)(design)[0])
    (influence,), (failure,) = equations.compute_influence_curves(["mean"])
    assert "no finite maximum" in failure
    np.testing.assert_allclose(influence, outcome - outcome.mean(), atol=1e-6)
