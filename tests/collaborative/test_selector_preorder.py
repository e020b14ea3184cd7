"""A selection fold ranks the covariates on its training rows, even if the full sample ranks them differently."""

import numpy as np

from cleverly.learners import GLM, Constant


class RecordingLearner:
    """Records the covariates of each propensity model that is trained on exactly `training_mask`."""

    def __init__(self, training_mask):
        self.training_mask, self.covariate_sets = training_mask, []

    def cross_predict(self, task):
        if np.array_equal(task.training_mask, self.training_mask):
            self.covariate_sets.append({column.name for column in task.design.columns})
        return GLM().cross_predict(task)


def test_validation_rows_do_not_affect_partial_correlations(simulate_frame, fit_estimator):
    """The initial fit is constant. I predicts the outcome strongly, but only in the rows of fold 0."""
    frame = simulate_frame(400)
    fold_labels = np.arange(len(frame)) % 2
    frame["Z"] += 20 * frame["I"] * (fold_labels == 0)
    learner = RecordingLearner(fold_labels != 0)
    result = fit_estimator(
        frame,
        outcome="Z",
        strategy="ordered",
        preorder="partial_correlation",
        outcome_learner=Constant(),
        treatment_learner=learner,
        selection_folds=2,
        selection_split=fold_labels,
    )
    assert result.selection.path[1] == ("I",)
    assert [covariates for covariates in learner.covariate_sets if len(covariates) == 1] == [{"C"}]
