"""Frozen values of R ctmle on R's own arrays. Its cross-validation leaks validation rows, so selections can differ."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cleverly import Predictions
from cleverly.collaborative import PropensityArrays, logistic_plugin, selector
from cleverly.collaborative.candidate_evaluator import PropensityBatch
from cleverly.collaborative.candidate_paths import fit_final_step, iter_indexed_path

FIXTURE = Path(__file__).parents[2] / "canonical" / "fixtures" / "ctmle_sequences"
FRAME, EXPECTED = pd.read_csv(FIXTURE / "data.csv"), json.loads((FIXTURE / "expected.json").read_text())
OPTIONS = {
    "covariates": ["W1", "W2", "W3", "W4"],
    "predictions": Predictions(outcome=FRAME[["Q0", "Q1"]].to_numpy()),
    "g_bounds": (EXPECTED["gbound"], 1 - EXPECTED["gbound"]),
    "alpha": EXPECTED["alpha"],
}
LASSO_OPTIONS = OPTIONS | {
    "strategy": "lasso",
    "lambdas": EXPECTED["lambdas"],
    "outcome": "B",
    "predictions": Predictions(outcome=FRAME[["P0", "P1"]].to_numpy()),
}
DISCRETE_OPTIONS = OPTIONS | {"strategy": "discrete", "candidates": [["W1", "W2"]]}
PENALTY_COUNT = len(EXPECTED["lambdas"])


def read_propensities(column_names):
    g = FRAME[column_names].to_numpy().T
    return PropensityBatch(np.stack([1 - g, g], axis=1), [()] * len(g))


def compute_ate(candidate):
    return np.diff(candidate.means).item()


@pytest.fixture
def evaluator(fit_estimator, monkeypatch):
    """The full-sample evaluator of a lasso fit."""
    evaluators = []
    monkeypatch.setattr(selector, "fit_final_step", lambda evaluator, _: evaluators.append(evaluator))
    fit_estimator(FRAME, **LASSO_OPTIONS)
    return evaluators[0]


@pytest.fixture
def glmnet_path(evaluator):
    return list(iter_indexed_path(evaluator, read_propensities([f"built{k}" for k in range(PENALTY_COUNT)])))


@pytest.mark.parametrize("loss", ["squared", "loglik"])
def test_indexed_path_matches_r(fit_estimator, loss):
    arrays = [PropensityArrays(full=FRAME[f"nested{k}"], cv=FRAME[f"nested{k}"]) for k in range(4)]
    options = {"treatment_candidates": arrays, "selection_split": FRAME.index % 5, "loss": loss}
    table = fit_estimator(FRAME, strategy="learners", **options, **OPTIONS).selection.to_frame()
    assert table.ate.tolist() == pytest.approx(EXPECTED[f"{loss}_estimates"], abs=1e-6)
    assert table.train_loss.tolist() == pytest.approx(EXPECTED[f"{loss}_losses"], abs=1e-6)
    assert table.fluctuations.max() > 1


def test_lasso_path_matches_r_up_to_glmnet_interpolation(fit_estimator):
    table = fit_estimator(FRAME, **LASSO_OPTIONS).selection.to_frame()
    assert table.ate.tolist() == pytest.approx(EXPECTED["lasso_estimates"], abs=3e-3)


def test_lasso_path_matches_r_on_glmnet_fits(glmnet_path):
    assert list(map(compute_ate, glmnet_path)) == pytest.approx(EXPECTED["lasso_estimates"], abs=1e-6)


def test_final_step_matches_r(evaluator, glmnet_path):
    """R refits the propensity scores of the smaller penalties for its final step."""
    selected_index = EXPECTED["lasso_selected"]
    selected = glmnet_path[selected_index]
    refitted = read_propensities([f"{'later' if k > selected_index else 'built'}{k}" for k in range(PENALTY_COUNT)])
    final = fit_final_step(evaluator, selected._replace(batch=refitted))
    assert compute_ate(final) == pytest.approx(EXPECTED["lasso_final"], abs=1e-6)
    assert abs(compute_ate(final) - compute_ate(selected)) > 1e-3
    assert PENALTY_COUNT - selected_index > 2


def test_logistic_plugin_matches_r(fit_estimator):
    result = fit_estimator(FRAME, **DISCRETE_OPTIONS)
    diagnostic = logistic_plugin(result)["ate"]
    variances = np.square([result["ate"].plugin_std_error, diagnostic.plugin_logistic_std_error])
    assert variances == pytest.approx(EXPECTED["plugin_variances"], rel=1e-6)
    assert variances[0] != pytest.approx(variances[1], rel=1e-3)
    assert np.mean(diagnostic.plugin_logistic_interval) == pytest.approx(result["ate"].estimate)


def test_logistic_plugin_is_invariant_to_reference_arm(fit_estimator):
    first, second = (logistic_plugin(fit_estimator(FRAME, reference=arm, **DISCRETE_OPTIONS))["ate"] for arm in (0, 1))
    assert second.plugin_logistic_std_error == pytest.approx(first.plugin_logistic_std_error)
