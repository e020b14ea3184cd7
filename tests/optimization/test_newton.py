import numpy as np
import pytest

from cleverly.data import Folds
from cleverly.optimization import IDENTITY, LOGIT, Likelihood, maximize_likelihood
from cleverly.optimization.kernels import fit_training_folds


def test_separation_is_distinguished_from_a_large_finite_maximum():
    x = np.linspace(-1, 1, 200)
    design, target, weights = np.array([np.ones(200), x]), (x > 0)[None] * 1.0, np.full(200, 0.005)
    assert maximize_likelihood(Likelihood(design, target, weights, LOGIT)).separated
    target[0, [98, 101]] = 1, 0
    fit = maximize_likelihood(Likelihood(design, target, weights, LOGIT))
    assert fit.converged and not fit.separated and fit.coefficients[0, 1] > 30


@pytest.mark.parametrize("link", [LOGIT, IDENTITY])
@pytest.mark.parametrize(("n", "levels"), [(400, 2), (400, 4), (9000, 2), (9000, 3)])
def test_joint_fold_fits_equal_separate_fits(link, n, levels):
    rng = np.random.default_rng(n)
    design = np.vstack([np.ones(n), rng.normal(size=(3, n))])
    codes = np.argmax(rng.gumbel(size=(levels, n)) + 0.5 * rng.normal(size=(levels, 4)) @ design, axis=0)
    model = Likelihood(design, (codes == np.arange(1, levels)[:, None]) * 1.0, rng.random(n) * 2 / n, link)
    folds = Folds(rng.integers(5, size=n), 5)
    joint_coefficients, converged = fit_training_folds(
        model.to_kernel_model(), maximize_likelihood(model).coefficients.reshape(1, -1), folds.labels, 5
    )
    separate_coefficients = [
        maximize_likelihood(model.select_rows(np.flatnonzero(folds.labels != fold))).coefficients for fold in range(5)
    ]
    assert converged.all()
    np.testing.assert_allclose(joint_coefficients, np.reshape(separate_coefficients, (5, -1)), rtol=0, atol=2e-10)
