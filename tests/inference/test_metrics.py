"""Prediction metrics of a binary response."""

import math

import numpy as np
import pytest

from cleverly.diagnostics.metrics import compute_prediction_metrics


@pytest.mark.parametrize(("observed", "predicted"), [([0, 1], [1, 1]), ([1, 0], [0, 0]), ([0, 1], [1.2, 1.2])])
def test_log_loss_floors_the_probability_of_the_observed_class(observed, predicted):
    metrics = compute_prediction_metrics(np.array(observed, float), np.array(predicted, float), np.ones(2))
    assert metrics["log_loss"] == pytest.approx(-math.log(1e-15) / 2, rel=1e-12)
