"""What `GAM` and `MARS` share: standardized predictors, a ridge fit, its linearization, and one-vs-rest fitting."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cleverly.data import Design
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.learners.protocol import CrossFitTask
from cleverly.optimization import LOGIT, Likelihood, Link, find_independent_terms, maximize_likelihood

type ResponseModel = Callable[[FloatArray], FloatArray]  # from (k, m) features to the (m,) linear predictor

VAGUE_PRECISION = 1.0  # a prior precision, against the information in n rows, that only keeps a logit finite
RIDGE_TOLERANCE = 1e-6  # a Newton decrement from which one more step is far inside the sampling error


@dataclass(frozen=True, eq=False)
class StandardizedPredictors:
    """The main terms with mean 0 and variance 1, without those that are constant or collinear with earlier ones.

    Like spline knots, these choices depend on the predictors of all training rows, and never on a response.
    """

    observed: FloatArray  # (p, n)
    queries: FloatArray  # (p, Q n). It is the array `observed` when the design is the only query
    training: FloatArray  # (p, r): the rows of the training mask
    standardize: Callable[[Design], FloatArray]  # the same terms of any design

    @classmethod
    def from_task(cls, task: CrossFitTask) -> StandardizedPredictors:
        """Select and scale the main terms of `task.design`."""
        observed = task.design.to_matrix()[1:]
        training = observed.compress(task.training_mask, axis=1)
        indices = np.flatnonzero(np.ptp(training, axis=1) > 0)
        training = training[indices]
        center, scale = training.mean(axis=1, keepdims=True), training.std(axis=1, keepdims=True)
        training = (training - center) / scale
        if 1 < len(indices) < training.shape[1] / 2:  # with more terms, dependence can come from too few rows
            subset = find_independent_terms(training @ training.T / training.shape[1])
            indices, training, center, scale = indices[subset], training[subset], center[subset], scale[subset]
        observed, standardize = (observed[indices] - center) / scale, partial(_standardize, indices, center, scale)
        queries = observed if task.queries == (task.design,) else standardize(Design.stack(task.queries))
        return cls(observed, queries, training, standardize)

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return (p, len(probabilities)) nearest-rank quantiles of the training rows."""
        sorted_values = np.sort(self.training, axis=1)
        return sorted_values[:, np.rint(probabilities * (sorted_values.shape[1] - 1)).astype(np.intp)]


def _standardize(indices: IndexArray, center: FloatArray, scale: FloatArray, design: Design) -> FloatArray:
    return (design.to_matrix()[1 + indices] - center) / scale


class TrainingSample(NamedTuple):
    """One response on one fold's training rows."""

    rows: IndexArray
    target: FloatArray
    weights: FloatArray  # they sum to one
    link: Link

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size."""
        return 1 / float(self.weights.dot(self.weights))

    def fit_ridge(
        self, terms: FloatArray, precision: FloatArray | None = None, start: FloatArray | None = None
    ) -> FloatArray:
        """Return the (k,) coefficients of (k, n) terms, the first an intercept, under normal priors.

        `precision` is on the scale of the mean log likelihood, and is vague by default. `start` holds initial
        values of the leading coefficients.
        """
        if precision is None:
            precision = np.full(len(terms), (VAGUE_PRECISION if self.link is LOGIT else 1e-6) / self.effective_size)
            precision[0] = 0
        likelihood = Likelihood(terms, self.target[None], self.weights, self.link, ridge=precision)
        if self.link is not LOGIT:  # one Newton step is exact
            return maximize_likelihood(likelihood, None, math.inf).coefficients[0]
        if start is None:
            mean = float(np.clip(self.weights.dot(self.target), 1e-9, 1 - 1e-9))
            start = np.array([math.log(mean / (1 - mean))])
        padded_start = np.zeros((1, len(terms)))
        padded_start[0, : len(start)] = start
        return maximize_likelihood(likelihood, padded_start, RIDGE_TOLERANCE).coefficients[0]

    def linearize(self, terms: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        """Return the response and weights of a least-squares approximation to the likelihood.

        Under the logit link they are the working response and weights at a pilot fit on `terms`, whose
        coefficients are the third value.
        """
        if self.link is not LOGIT:
            return self.target, self.weights, None
        pilot_coefficients = self.fit_ridge(terms)
        linear_predictor = pilot_coefficients.dot(terms)
        mean = LOGIT.invert(linear_predictor[None])[0]
        variance = mean * (1 - mean)
        variance = np.maximum(variance, 0.1 * variance.dot(self.weights))  # so that no single row dominates
        return linear_predictor + (self.target - mean) / variance, self.weights * variance, pilot_coefficients


def fit_one_vs_rest(
    task: CrossFitTask, link: Link, fit_response: Callable[[TrainingSample], ResponseModel], rows: IndexArray
) -> Callable[[FloatArray], FloatArray]:
    """Fit `rows` with a learner of one response, and return the map from features to (C, m) means.

    Each of three or more levels is fitted against the rest, and the probabilities are then normalized.
    """
    target, weights = task.target.take(rows, axis=1), task.units.weights[rows]
    if len(target) > 1:
        target = np.concatenate([1 - target.sum(axis=0, keepdims=True), target])
    weights = weights / weights.sum()
    models = [fit_response(TrainingSample(rows, y, weights, link)) if np.ptp(y) else y[0] for y in target]
    return partial(_predict_one_vs_rest, models, link)


def _predict_one_vs_rest(models: list[ResponseModel | float], link: Link, features: FloatArray) -> FloatArray:
    means = np.empty((len(models), features.shape[1]))
    for mean, model in zip(means, models, strict=True):
        mean[:] = link.invert(model(features)[None]) if callable(model) else model
    if len(models) == 1:
        return means
    means = means.clip(1e-12, 1)
    return means[1:] / means.sum(axis=0)


def add_intercept(terms: FloatArray) -> FloatArray:
    """Return (p, n) terms under a row of ones."""
    return np.concatenate([np.ones((1, terms.shape[1])), terms])
