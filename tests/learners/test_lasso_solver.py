"""A lasso path solved as a batch equals the path solved one penalty at a time."""

import numpy as np
import pytest

from cleverly.learners.lasso_solver import KKT_TOLERANCE, LassoProblem


@pytest.mark.parametrize(
    ("common_factor", "signal"), [(0, 1), (10, 1), (0, 50)], ids=["plain", "correlated", "separated"]
)
def test_batch_solution_equals_sequential_solution(common_factor, signal):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(6, 120)) + common_factor * rng.normal(size=120)
    problem = LassoProblem(x, (rng.logistic(size=(1, 120)) < signal * (x[0] - x[1])) * 1.0, np.ones(120))
    grid = problem.make_penalty_grid(40)
    path = problem.solve(grid)
    assert path.residuals.max() <= KKT_TOLERANCE and not path.coefficients[0, 0, 1:].any()
    sequential = np.concatenate([problem.solve([penalty]).predict(x) for penalty in grid[::6]])
    assert path.predict(x)[::6] == pytest.approx(sequential, abs=1e-6)
