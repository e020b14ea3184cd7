"""A reference implementation of the nested search, which fits one regression at a time."""

from operator import itemgetter

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax

from cleverly.collaborative import selector
from cleverly.learners import GLM
from cleverly.learners.lasso_solver import LassoProblem

POOL, LOWER_BOUND, ALPHA = ["C", "I", "P"], 0.15, 0.9
LAMBDAS, SUBSETS = [0.15, 0.08, 0.04, 0.02, 0.005], [["I"], ["C", "I", "P"], ["C"]]


def predict_multinomial(x, y, weights, query):
    """Fit a multinomial logistic regression of (n, K) proportions, and predict at `query`."""
    x, query = (np.c_[np.ones(len(matrix)), matrix] for matrix in (x, query))
    beta = np.zeros((y.shape[1], x.shape[1]))
    for _ in range(9):
        p = softmax(x @ beta.T, axis=1)[:, 1:]
        covariance = weights[:, None, None] * p[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
        hessian = np.einsum("ncd,nij->cidj", covariance, x[:, :, None] * x[:, None]).reshape(beta[1:].size, -1)
        score = ((weights[:, None] * (y[:, 1:] - p)).T @ x).ravel()
        beta[1:] += np.linalg.solve(hessian, score).reshape(len(p.T), -1)
    return softmax(query @ beta.T, axis=1)


class ReferenceSearch:
    """The search on one training set. `mask_pairs` holds the training and prediction rows of each nuisance fit."""

    def __init__(self, frame, options, training_mask, mask_pairs):
        self.frame, self.options, self.training_mask, self.mask_pairs = frame, options, training_mask, mask_pairs
        self.weights = (frame.w / frame.w.mean()).to_numpy() if "weights" in options else np.ones(len(frame))
        y = frame[options["outcome"]].to_numpy(float)
        self.observed_mask, self.low, self.width = ~np.isnan(y), np.nanmin(y), np.nanmax(y) - np.nanmin(y)
        self.y = np.nan_to_num((y - self.low) / self.width)
        self.arms = np.eye(frame.A.max() + 1)[frame.A]
        self.initial = self.predict_by_arm(self.y, ["P"], self.observed_mask)
        self.response = self.predict_by_arm(self.observed_mask * 1.0, POOL, True) if "delta" in options else 1.0

    def predict_by_arm(self, y, covariates, eligible_mask):
        x, predictions = self.frame[covariates].to_numpy(), np.empty(self.arms.shape)
        design, target = np.c_[self.arms[:, 1:], x], np.c_[1 - y, y]
        for training_mask, validation_mask in self.mask_pairs:
            rows = training_mask & eligible_mask
            for arm, indicators in enumerate(np.eye(len(predictions.T))):
                query = np.c_[np.tile(indicators[1:], (validation_mask.sum(), 1)), x[validation_mask]]
                probabilities = predict_multinomial(design[rows], target[rows], self.weights[rows], query)
                predictions[validation_mask, arm] = probabilities[:, 1]
        return predictions

    def predict_propensity(self, model):
        """`model` is a lasso penalty or a list of covariates."""
        propensity, x = np.empty(self.arms.shape), self.frame[POOL if np.isscalar(model) else model].to_numpy()
        for rows, validation_mask in self.mask_pairs:
            if np.isscalar(model):  # a single penalty is never solved as a batch
                path = LassoProblem(x[rows].T, self.arms[rows, 1:].T, self.weights[rows]).solve([model])
                propensity[validation_mask, 1:] = path.predict(x[validation_mask].T)[0].T
                propensity[validation_mask, 0] = 1 - propensity[validation_mask, 1:].sum(axis=1)
            else:
                query = x[validation_mask]
                propensity[validation_mask] = predict_multinomial(x[rows], self.arms[rows], self.weights[rows], query)
        return propensity

    def fit_candidate(self, q, model):
        h = 1 / np.clip(self.predict_propensity(model) * self.response, LOWER_BOUND, 1)
        is_linear = "fluctuation" in self.options
        offset, inverse_link = (q, lambda eta: eta) if is_linear else (logit(q.clip(1 - ALPHA, ALPHA)), expit)
        covariate = h**0 if "target_weights" in self.options else h
        followers, targeted = self.arms * self.observed_mask[:, None], q.copy()

        def compute_score(epsilon, arm):
            residual = self.y - inverse_link(offset[:, arm] + epsilon * covariate[:, arm])
            return (self.weights * self.training_mask * followers[:, arm] * h[:, arm]) @ residual

        for arm in range(len(q.T)):
            epsilon = brentq(compute_score, -9, 9, args=(arm,), xtol=1e-14)
            targeted[:, arm] = inverse_link(offset[:, arm] + epsilon * covariate[:, arm])
        psi = np.average(targeted, axis=0, weights=self.weights * self.training_mask)
        curves = self.weights[:, None] * (followers * h * (self.y[:, None] - targeted) + targeted - psi)
        means, estimand = self.low + self.width * psi, self.options.get("selection_estimand", "ate")
        curves *= {"rr": self.width / means, "or": 1 / (psi * (1 - psi))}.get(estimand, 1)
        curves = curves if estimand == "ey" else curves[:, 1:] - curves[:, :1]
        fitted = (targeted * self.arms).sum(axis=1)
        is_continuous = self.options["outcome"] == "Z"
        losses = (self.y - fitted) ** 2 if is_continuous else -np.log(np.where(self.y, fitted, 1 - fitted))
        losses *= self.weights * self.observed_mask
        return {
            "model": model,
            "q": targeted,
            "means": means,
            "losses": losses,
            "curves": curves,
            "loss": losses[self.training_mask].sum(),
            "risk": self.compute_risk(losses[self.training_mask], curves[self.training_mask]),
        }

    def compute_risk(self, losses, curves):
        penalty = curves.var(axis=0, ddof=1).sum() + len(curves) * (curves.mean(axis=0) ** 2).sum()
        return losses.sum() + penalty * self.options.get("penalty", True)

    def find_best_candidate(self, q, models, criterion="risk"):
        return min((self.fit_candidate(q, model) for model in models), key=itemgetter(criterion))

    def rank_covariates(self):
        if self.options.get("preorder") != "partial_correlation":
            return sorted(POOL, key=lambda name: self.fit_candidate(self.initial, [name])["loss"])
        rows = self.training_mask & self.observed_mask
        root_weights = np.sqrt(self.weights[rows, None])
        values = np.c_[self.y - (self.initial * self.arms).sum(axis=1), self.frame[POOL]][rows] * root_weights
        values -= self.arms[rows] * root_weights @ np.linalg.lstsq(self.arms[rows] * root_weights, values)[0]
        correlations = np.abs(values[:, 0] @ values[:, 1:]) / np.linalg.norm(values[:, 1:], axis=0)
        return [POOL[k] for k in np.argsort(-correlations)]

    def build_path(self):
        strategy, q = self.options["strategy"], self.initial
        if strategy == "discrete":
            return [self.fit_candidate(q, subset) for subset in SUBSETS]
        if strategy == "lasso":
            path, accepted_risk = [], np.inf
            while remaining := LAMBDAS[len(path) :]:
                best = self.find_best_candidate(q, remaining)
                path += [
                    self.fit_candidate(q, penalty)
                    for penalty in remaining
                    if penalty >= best["model"] or best["risk"] > accepted_risk
                ]
                q, accepted_risk = best["q"], best["risk"]
            return path
        path, order = [self.fit_candidate(q, [])], POOL if strategy == "greedy" else self.rank_covariates()
        for _ in POOL:
            subset = path[-1]["model"]
            models = [[*subset, name] for name in order if name not in subset][: None if strategy == "greedy" else 1]
            if self.find_best_candidate(q, models)["risk"] > path[-1]["risk"]:
                q = path[-1]["q"]
            path.append(self.find_best_candidate(q, models))
        return path


CASES = {
    "greedy": (2, {"strategy": "greedy"}),
    "greedy, three arms, ratios": (3, {"strategy": "greedy", "outcome": "Z", "selection_estimand": "rr", "n_folds": 2}),
    "greedy, linear": (2, {"strategy": "greedy", "outcome": "Z", "fluctuation": "linear", "penalty": False}),
    "ordered, missing": (2, {"strategy": "ordered", "outcome": "M", "delta": "Delta", "weights": "w", "n_folds": 3}),
    "partial correlation": (3, {"strategy": "ordered", "preorder": "partial_correlation", "weights": "w"}),
    "means": (3, {"strategy": "discrete", "candidates": SUBSETS, "selection_estimand": "ey", "target_weights": True}),
    "lasso": (2, {"strategy": "lasso", "lambdas": LAMBDAS, "selection_estimand": "or", "weights": "w", "n_folds": 2}),
    "lasso, three arms": (3, {"strategy": "lasso", "lambdas": LAMBDAS, "outcome": "Z"}),
}


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
@pytest.mark.parametrize(("arm_count", "options"), CASES.values(), ids=CASES)
def test_search_matches_reference(simulate_frame, fit_estimator, monkeypatch, arm_count, options):
    """The outcome regression omits the confounder, and both `g_bounds` and `alpha` bind."""
    frame, options = simulate_frame(arm_count=arm_count), {"outcome": "Y", **options}
    splits, make_nested_splits = [], selector.make_nested_splits

    def record_splits(*arguments):
        splits.extend(make_nested_splits(*arguments))
        return splits

    monkeypatch.setattr(selector, "make_nested_splits", record_splits)
    result = fit_estimator(
        frame,
        outcome_learner=GLM(formula="P + " + " + ".join(f"{{A == {a}}}" for a in range(1, arm_count))),
        g_bounds=LOWER_BOUND,
        alpha=ALPHA,
        selection_folds=3,
        **options,
    )
    selection, outer_labels, all_rows = result.selection, result.folds, np.ones(len(frame), dtype=bool)

    losses, curves = 0, 0
    for fold, split in enumerate(splits):
        training_mask, inner_labels = selection.folds != fold, split.folds.labels
        mask_pairs = [(training_mask & (inner_labels != k), training_mask & (inner_labels == k)) for k in (0, 1)]
        path = ReferenceSearch(
            frame, options, training_mask, [*mask_pairs, (training_mask, ~training_mask)]
        ).build_path()
        losses += np.array([candidate["losses"] * ~training_mask for candidate in path])
        curves += np.array([candidate["curves"] * ~training_mask[:, None] for candidate in path])
    mask_pairs = [(outer_labels != k, outer_labels == k) for k in set(outer_labels)]
    reference = ReferenceSearch(frame, options, all_rows, mask_pairs if outer_labels.any() else [(all_rows, all_rows)])
    path, cv_risks = reference.build_path(), list(map(reference.compute_risk, losses, curves, strict=True))
    reported = path[np.argmin(cv_risks)]
    if options["strategy"] == "lasso" and (smaller_penalties := LAMBDAS[np.argmin(cv_risks) + 1 :]):
        reported = reference.find_best_candidate(reported["q"], smaller_penalties, criterion="loss")
        assert LAMBDAS[selection.final] == reported["model"]

    training_risks = [candidate["risk"] for candidate in path]
    assert selection.cv_risk == pytest.approx(cv_risks, abs=1e-6)
    assert selection.to_frame().train_risk.tolist() == pytest.approx(training_risks, abs=1e-6)
    assert result.estimates[:arm_count] == pytest.approx(reported["means"], abs=1e-7)
    assert np.abs(result.estimates - result.initial_estimates).max() > 0.005
    if "selection_estimand" not in options:
        assert result.influence[arm_count:] == pytest.approx(reported["curves"].T * reference.width, abs=1e-6)
