"""Adapt scikit-learn estimators, frame learners and objects with `cross_predict` to `Learner`."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from sklearn import clone, config_context
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from cleverly.data import Design, OutcomeScale, Units
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.learners.cross_fitting import FoldTrainer, FoldwiseLearner, Learner
from cleverly.learners.protocol import CrossFitTask
from cleverly.random import RandomStream


def is_learner(candidate: Any) -> bool:
    """Return whether `candidate` has one of the methods that `adapt_learner` looks for."""
    return hasattr(candidate, "fit") or hasattr(candidate, "cross_predict")


def adapt_learner(learner: Any, context: str, units: Units) -> Learner:
    """Validate a user's learner and return it as a `Learner`. `context` names it in error messages."""
    if isinstance(learner, type):
        raise DataError(f"{context} is the class {learner.__name__}. Pass an instance: {learner.__name__}().")
    if hasattr(learner, "fit_out_of_fold"):
        return learner.validate(context, units)
    if hasattr(learner, "cross_predict"):
        return CrossPredictAdapter(learner)
    if not hasattr(learner, "fit"):
        raise DataError(f"{context}={learner!r} has no fit method. Pass GLM() or a scikit-learn estimator.")
    adapter = FrameAdapter(learner) if getattr(learner, "wants_frame", False) else SklearnAdapter(learner)
    return adapter.validate(context, units)


@dataclass(frozen=True)
class CrossPredictAdapter(Learner):
    """Supplies the other members of `Learner` for an object that has only `cross_predict`."""

    learner: Any

    def cross_predict(self, task: CrossFitTask) -> FloatArray:
        return self.learner.cross_predict(task)


@dataclass(frozen=True)
class FrameAdapter(FoldwiseLearner):
    """Fits a shallow copy of a `wants_frame` learner on a frame of labels, with the response on its own scale."""

    learner: Any

    def validate(self, context: str, units: Units) -> Learner:
        if units.is_weighted and "sample_weight" not in inspect.signature(self.learner.fit).parameters:
            raise _make_sample_weight_error(self.learner, context, "use the weights")
        return self

    def make_trainer(self, task: CrossFitTask) -> FoldTrainer[pd.DataFrame]:
        queries, response, levels = Design.stack(task.queries), task.response.decode(), task.response.levels
        if not hasattr(self.learner, method := "predict" if levels is None else "predict_proba"):
            raise DataError(f"{task.context}: {type(self.learner).__name__} needs a {method} method.")

        def fit_rows(rows: IndexArray) -> Callable[[pd.DataFrame], FloatArray]:
            model = copy.copy(self.learner)
            keywords = {"sample_weight": task.units.weights[rows]} if task.units.is_weighted else {}
            model.fit(task.design.select_rows(rows).to_frame(), response[rows], **keywords)
            if levels is None:
                return partial(_predict_means, [model], task.scale)
            return partial(_predict_probabilities, model, levels, task.context)

        return FoldTrainer(fit_rows, Design.to_frame, lambda rows: queries.select_rows(rows).to_frame())


@dataclass(frozen=True)
class SklearnAdapter(FoldwiseLearner):
    """Fits a fresh copy of a scikit-learn estimator in each fold, on the main terms and the unit-scale target.

    An estimator with `predict_proba` is a classifier. It receives a row with a fractional target y twice, as
    class 1 with weight y and as class 0 with weight 1 - y, which has the same Bernoulli likelihood. Any other
    estimator is a regressor, and is fitted to each indicator of a categorical response.
    """

    estimator: Any

    @property
    def requires_unit_target(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    def validate(self, context: str, units: Units) -> Learner:
        estimator = self.estimator
        is_classifier = (
            hasattr(estimator, "__sklearn_tags__") and estimator.__sklearn_tags__().estimator_type == "classifier"
        )
        if is_classifier and not hasattr(estimator, "predict_proba"):
            raise CapabilityError(
                f"{context}: {type(estimator).__name__} gives no probabilities. "
                "Use a classifier that has predict_proba, or a regressor."
            )
        if units.is_weighted:
            _find_weight_keyword(estimator, context, "use the weights")
        return self

    def make_trainer(self, task: CrossFitTask) -> FoldTrainer[NDArray[Any]]:
        template, target = _clone_with_seed(self.estimator, task.seed), task.target
        is_classifier = self.requires_unit_target
        is_fractional = is_classifier and bool(((target != 0) & (target != 1)).any())
        weight_keyword = ""
        if task.units.is_weighted or is_fractional:
            weight_keyword = _find_weight_keyword(template, task.context, "classify a fractional target")
        # A tree takes float32 predictors with `check_input=False`, which saves validating each fold's rows again.
        options = {"check_input": False} if type(template) in (DecisionTreeClassifier, DecisionTreeRegressor) else {}
        encode = partial(_encode_main_terms, np.float32 if options else np.float64)
        predictors, queries = encode(task.design), encode(Design.stack(task.queries))
        codes = target[0].astype(np.intp) if task.response.levels is None else task.response.values
        is_validated = False

        def fit_copy(rows: IndexArray, y: NDArray[Any], weights: FloatArray) -> Any:
            nonlocal is_validated
            model, keywords = copy.deepcopy(template), {weight_keyword: weights} if weight_keyword else {}
            with config_context(skip_parameter_validation=is_validated):
                model.fit(predictors.take(rows, axis=0), y, **options, **keywords)
            is_validated = True
            return model

        def fit_rows(rows: IndexArray) -> Callable[[NDArray[Any]], FloatArray]:
            weights = task.units.weights[rows]
            if not is_classifier:
                return partial(_predict_means, [fit_copy(rows, y[rows], weights) for y in target], None, **options)
            if is_fractional:
                copy_weights = np.concatenate([weights * (1 - target[0, rows]), weights * target[0, rows]])
                copies = np.flatnonzero(copy_weights)
                model = fit_copy(np.tile(rows, 2)[copies], copies // len(rows), copy_weights[copies])
            else:
                model = fit_copy(rows, codes[rows], weights)
            return partial(_predict_probabilities, model, tuple(range(len(target) + 1)), task.context, **options)

        return FoldTrainer(fit_rows, encode, partial(queries.take, axis=0))


def _encode_main_terms(dtype: type, design: Design) -> NDArray[Any]:
    return np.ascontiguousarray(design.to_matrix()[1:].T, dtype=dtype)


def _predict_means(models: list[Any], scale: OutcomeScale | None, features: Any, **options: Any) -> FloatArray:
    """Return (C, m) predictions of one model for each target row, mapped from `scale` if there is one."""
    means = np.array([np.ravel(model.predict(features, **options)) for model in models], dtype=float)
    return means if scale is None else scale.to_unit(means)


def _predict_probabilities(
    model: Any, levels: tuple[Any, ...], context: str, features: Any, **options: Any
) -> FloatArray:
    """Return (K - 1, m) probabilities of the levels after the first. A level absent from `classes_` gets zero."""
    probabilities = np.asarray(model.predict_proba(features, **options), dtype=float)
    classes = list(model.classes_)
    if unknown_classes := [label for label in classes if label not in levels]:
        raise DataError(f"{context} has classes_ {unknown_classes}, which are not among the levels {list(levels)}.")
    by_level = np.zeros((len(levels), len(probabilities)))
    by_level[[levels.index(label) for label in classes]] = probabilities.T
    return by_level[1:]


def _clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every `random_state` that is None, at any depth, derives from `seed`."""
    template = clone(estimator, safe=False)
    parameters = template.get_params().values() if hasattr(template, "get_params") else ()
    generator = RandomStream.LEARNERS.make_generator(seed)
    for component in (template, *parameters):  # nested estimators, and splitters such as KFold(shuffle=True)
        if getattr(component, "random_state", 0) is None:
            component.random_state = int(generator.integers(2**31))
    return template


def _find_weight_keyword(estimator: Any, context: str, purpose: str) -> str:
    """Return the keyword of `fit` that passes weights to the final estimator, through pipelines and searches."""
    if isinstance(estimator, Pipeline):
        name, final_estimator = estimator.steps[-1]
        return f"{name}__{_find_weight_keyword(final_estimator, context, purpose)}"
    parameters = inspect.signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return "sample_weight"
    inner_estimator = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return "sample_weight" if inner_estimator is None else _find_weight_keyword(inner_estimator, context, purpose)
    raise _make_sample_weight_error(estimator, context, purpose)


def _make_sample_weight_error(learner: Any, context: str, purpose: str) -> CapabilityError:
    return CapabilityError(
        f"{context}: {type(learner).__name__}.fit takes no sample_weight, so it cannot {purpose}. "
        "Use a learner that accepts sample_weight."
    )
