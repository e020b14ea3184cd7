"""Validation rows never leak into training, the search finds confounders, and early stopping skips fits."""

import math

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

from cleverly.collaborative import PropensityArrays, selector
from cleverly.collaborative.candidate_evaluator import CandidateEvaluator
from cleverly.collaborative.selector import apply_early_stopping
from cleverly.learners import GLM, Constant

STRATEGIES = {
    "greedy": {},
    "ordered": {},
    "discrete": {"candidates": [[], ["C"], ["C", "P"], ["I"]]},
    "lasso": {"lambdas": [0.2, 0.1, 0.05, 0.02, 0]},
    "learners": {"treatment_candidates": [Constant(), GLM(formula="I"), GLM(formula="I + P")]},
}
CALLS = []


class SpyLearner(ClassifierMixin, BaseEstimator):
    """Logs its training and prediction rows, which it reads from the integer part of any covariate."""

    def __init__(self, role):
        self.role = role

    def fit(self, x, y):
        self.rows_, self.classes_ = set(np.asarray(x)[:, -1].astype(int)), np.unique(y)
        return self

    def predict_proba(self, x):
        x = np.asarray(x)[:, -1]
        CALLS.append((self.role, self.rows_, set(x.astype(int))))
        return np.c_[0.7 - 0.4 * (x % 1), 0.3 + 0.4 * (x % 1)]


@pytest.mark.parametrize("strategy", ["greedy", "ordered", "discrete", "learners"])
def test_no_validation_row_trains_a_fit_that_scores_it(simulate_frame, fit_estimator, monkeypatch, strategy):
    frame, init = simulate_frame(120), CandidateEvaluator.__init__
    frame[["C", "I", "P"]] = (frame[["C", "I", "P"]].rank() / 121).add(frame.index, axis=0)
    monkeypatch.setattr(
        CandidateEvaluator, "__init__", lambda *arguments: CALLS.append(arguments[2].name) or init(*arguments)
    )
    options = {"treatment_candidates": [SpyLearner("entry")]} if strategy == "learners" else STRATEGIES[strategy]
    spies = {f"{role}_learner": SpyLearner(role) for role in ("outcome", "treatment", "missingness")}
    CALLS.clear()
    result = fit_estimator(
        frame, strategy=strategy, outcome="M", delta="Delta", n_folds=3, selection_folds=3, **spies, **options
    )

    all_rows, outer_folds = set(frame.index), [set(np.flatnonzero(result.folds == k)) for k in range(3)]
    validated_roles = {fold: set() for fold in range(3)}
    for call in CALLS:
        if isinstance(call, str):
            fold = call.split()[-1]
            continue
        role, training_rows, predicted_rows = call
        assert not training_rows & predicted_rows
        if predicted_rows not in outer_folds:
            validation = set(np.flatnonzero(result.selection.folds == int(fold)))
            assert not training_rows & validation
            if predicted_rows & validation:
                eligible_rows = set(frame.index[frame.Delta == 1]) if role == "outcome" else all_rows
                assert (training_rows, predicted_rows) == (eligible_rows - validation, validation)
                validated_roles[int(fold)].add(role)
    assert all(roles >= {"outcome", "treatment", "missingness"} for roles in validated_roles.values())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_fold_path_is_independent_of_validation_rows(simulate_frame, fit_estimator, monkeypatch, strategy):
    """Covers the batched fits, the preorders and the fluctuations, which a spy learner cannot observe."""
    frame, evaluate_candidates, loss_logs = simulate_frame(), CandidateEvaluator.evaluate_candidates, []
    split = frame.index % 5

    def record_losses(evaluator, *arguments):
        candidates = evaluate_candidates(evaluator, *arguments)
        if evaluator.split.name == "selection fold 0":
            loss_logs[-1] += [candidate.totals[:, 0] for candidate in candidates]
        return candidates

    monkeypatch.setattr(CandidateEvaluator, "evaluate_candidates", record_losses)
    perturbed = frame.mask(np.broadcast_to((split == 0)[:, None], frame.shape), simulate_frame(seed=1))
    for data in (frame, perturbed):
        loss_logs.append([])
        fit_estimator(data, strategy=strategy, selection_split=split, **STRATEGIES[strategy])
    training_change, validation_change = np.abs(np.subtract(*loss_logs)).T
    assert training_change.max() < 1e-8 < 0.1 < validation_change.max()


def has_confounder_without_instrument(results):
    subsets = [result.selection.selected_covariates for result in results]
    error = np.mean([abs(result["ate"].estimate - 1) for result in results])
    return all("C" in subset for subset in subsets) and sum("I" in subset for subset in subsets) <= 1 and error < 0.15


@pytest.mark.parametrize("options", [{}, {"strategy": "ordered", "preorder": "partial_correlation"}])
def test_search_finds_confounder_under_constant_outcome_model(simulate_frame, fit_estimator, monkeypatch, options):
    """The instrument is strong. A weak instrument adds little risk, so it is selected more often."""

    def run_searches():
        return [
            fit_estimator(
                simulate_frame(1500, seed=seed, instrument_strength=2.5),
                outcome="Z",
                outcome_learner=Constant(),
                **options,
            )
            for seed in range(3)
        ]

    assert has_confounder_without_instrument(run_searches())
    monkeypatch.setattr(selector, "apply_early_stopping", lambda risks, _: ([next(risks)], False))
    assert not has_confounder_without_instrument(run_searches())


@pytest.mark.parametrize(
    ("risks", "patience", "expected_length", "stopped"),
    [
        ([3, 4, 2, 1], 1, 2, True),
        ([3, 4, 2, 5, 6, 1], 2, 5, True),
        ([3, 4, 3, 4, 2], 2, 5, False),
        ([3, math.nan, math.inf, 1], 2, 3, True),
        ([1, 2, 3, 4], None, 4, False),
    ],
)
def test_early_stopping_counts_worse_risks_since_last_minimum(risks, patience, expected_length, stopped):
    assert apply_early_stopping(risks, patience) == (risks[:expected_length], stopped)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_early_stopping_scores_prefix_of_full_path(simulate_frame, fit_estimator, strategy):
    full, long, short = (
        fit_estimator(simulate_frame(), strategy=strategy, patience=patience, **STRATEGIES[strategy]).selection
        for patience in (None, 9, 1)
    )
    assert long.cv_risk == pytest.approx(full.cv_risk, abs=1e-8) and long.stopped_at is None
    risks, stopped = apply_early_stopping(full.cv_risk, 1)
    assert short.cv_risk == pytest.approx(risks, abs=1e-8) and short.path == full.path[: len(risks)]
    assert stopped and short.stopped_at == len(risks) - 1 and "stopped the search" in short.summary()


def test_early_stopping_fits_no_subsequent_candidate(simulate_frame, fit_estimator):
    column_counts = []

    class CountingLearner:
        def cross_predict(self, task):
            column_counts.append(len(task.design.columns))
            return GLM().cross_predict(task)

    options = {"strategy": "discrete", "outcome": "Z", "treatment_learner": CountingLearner()}
    options["candidates"] = list(np.array([["I"], ["C", "I"], ["C", "I", "P"], []], dtype=object))
    selection = fit_estimator(simulate_frame(), **options).selection
    order = np.argsort(selection.cv_risk)[[1, 2, 0]]
    options["candidates"] = [options["candidates"][k] for k in order]
    assert fit_estimator(simulate_frame(), **options).selection.selected == 2
    column_counts.clear()
    assert fit_estimator(simulate_frame(), patience=1, **options).selection.selected == 0
    assert set(column_counts) == {len(subset) for subset in options["candidates"][:2]} - {0}


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
@pytest.mark.parametrize("strategy", ["greedy", "ordered"])
def test_batched_propensities_match_unbatched_learner(simulate_frame, fit_estimator, strategy):
    """Covers more terms than one batch holds, categorical levels that some folds lack, and separation."""

    class UnbatchedGLM(GLM):
        def cross_predict(self, task):
            return super().cross_predict(task)

    frame, rng = simulate_frame(400), np.random.default_rng(1)
    extra = {"site": rng.choice(list("abcdefghijklmn"), 400), "kind": rng.choice(list("xyz"), 400)}
    frame = frame.assign(**extra, once=frame.index == 0)
    options = {"strategy": strategy, "covariates": ["C", "I", "site", "kind", "once"], "selection_folds": 2}
    batched, unbatched = (
        fit_estimator(frame, treatment_learner=learner, **options).selection for learner in (GLM(), UnbatchedGLM())
    )
    assert batched.path == unbatched.path and batched.cv_risk == pytest.approx(unbatched.cv_risk, abs=1e-5)


@pytest.fixture(scope="module")
def array_selections(simulate_frame, fit_estimator):
    """The selections with baseline arrays, with a constant `cv` array, and with a constant `full` array."""
    frame = simulate_frame()
    g = LogisticRegression().fit(frame[["C"]], frame.A).predict_proba(frame[["C"]])
    constant = np.full(len(frame), 0.5)
    options = {"strategy": "learners", "selection_split": frame.index % 5, "outcome_learner": Constant()}
    return [
        fit_estimator(frame, treatment_candidates=[PropensityArrays(full=full, cv=cv)], **options).selection
        for full, cv in ((g, g), (g, constant), (constant, g))
    ]


def test_full_sample_path_reads_full_array(array_selections):
    baseline, changed_cv, changed_full = array_selections
    assert baseline.steps == changed_cv.steps != changed_full.steps


def test_selection_folds_read_cv_array(array_selections):
    baseline, changed_cv, changed_full = array_selections
    assert baseline.cv_risk.tolist() == changed_full.cv_risk.tolist() != changed_cv.cv_risk.tolist()


@pytest.mark.parametrize("strategy", ["greedy", "ordered", "lasso", "learners"])
def test_propensity_models_use_only_treatment_covariates(simulate_frame, fit_estimator, strategy):
    options = {"strategy": strategy, "outcome_learner": Constant(), "outcome": "Z"}
    options |= {"treatment_candidates": [Constant()]} if strategy == "learners" else {}
    restricted = fit_estimator(simulate_frame(), treatment_covariates=["C", "P"], **options)
    reduced, unrestricted = (
        fit_estimator(simulate_frame(), covariates=["C", "P"], **options),
        fit_estimator(simulate_frame(), **options),
    )
    assert restricted.selection.steps == reduced.selection.steps != unrestricted.selection.steps
    assert restricted.predictions.treatment == pytest.approx(reduced.predictions.treatment, abs=1e-12)
    assert "candidate pool: C, P" in restricted.summary() and reduced.selection.restricted_pool is None
