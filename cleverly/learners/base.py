"""The scikit-learn interface of the built-in learners, over the code that the estimators call."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, NamedTuple, Self, dataclass_transform

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from sklearn.exceptions import NotFittedError
lazy from sklearn.metrics import accuracy_score, r2_score
lazy from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

from cleverly.data import Column, Design, Folds, OutcomeScale, Table, Units
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import DataError
from cleverly.learners.cross_fitting import Learner, fit_in_sample
from cleverly.learners.protocol import UNIT_SCALE, CrossFitTask, PredictFunction
from cleverly.parameters import Parameterized

MAX_INTEGER_CLASSES = 20  # an integer y with more distinct values is more likely a count than a set of labels


@dataclass_transform(frozen_default=True)
def freeze_parameters[T](cls: type[T]) -> type[T]:
    """Make a `BuiltinLearner` a frozen dataclass that inherits its `__setattr__`, which protects only parameters."""
    dataclass(frozen=True)(cls)
    del cls.__setattr__, cls.__delattr__
    return cls


class ClassifierMethod:
    """A method that a regression lacks, since scikit-learn and `adapt_learner` detect classifiers with `hasattr`."""

    def __init__(self, function: Callable[..., FloatArray]) -> None:
        self.function = function

    def __get__(self, learner: BuiltinLearner | None, owner: type) -> Callable[..., FloatArray]:
        if learner is not None and learner._sklearn_type == "regressor":
            raise AttributeError(f"{learner!r} is a regression, so it has no predict_proba. Use predict.")
        return self.function.__get__(learner, owner)


class FittedState(NamedTuple):
    """What `fit` leaves on a learner."""

    predict: PredictFunction
    levels_by_column: dict[Hashable, tuple[Any, ...] | None]  # None for a numeric column
    has_column_names: bool
    classes: NDArray[Any] | None  # None after a regression
    scale: OutcomeScale


class BuiltinLearner(Learner, Parameterized):
    """Gives a frozen dataclass `fit`, `predict` and `score`. Estimators call none of these, so they never change it."""

    _fitted_state: FittedState | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__:  # scikit-learn's `Pipeline` must be able to set other attributes
            raise FrozenInstanceError(f"{type(self).__name__} is frozen. Use set_params to change {name!r}.")
        super().__setattr__(name, value)

    @property
    def frequency_exact(self) -> bool:
        """Whether an integer weight gives the same fit as that many copies of the row."""
        return False

    @property
    def requires_unit_target(self) -> bool:
        return getattr(self, "family", None) in ("binomial", "multinomial")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the learner on all rows, outside any estimator.

        Inner cross-validation uses a fixed seed, so the same data give the same fit.

        Parameters
        ----------
        X : data frame or array of shape (n, p)
            The predictors. Text and categorical columns become indicators. A formula calls the columns of an
            array `x0`, `x1` and so on.
        y : array of shape (n,)
            The response. Text, booleans, integers and floats that are all 0 or 1 are class labels. Other floats
            give a regression, and so does any numeric `y` with `family="gaussian"`. A response that leaves
            [0, 1] is scaled to that interval by its range, as an estimator scales its outcome.
        sample_weight : array of shape (n,), default=None
            Non-negative weights of any scale. A row of weight zero is left out.

        Returns
        -------
        self
            The fitted learner.

        Raises
        ------
        DataError
            If a parameter is invalid, a value is missing or infinite, or the shapes do not agree.
        """
        table, names, has_column_names = _open_predictors(X)
        design, context = table.read_design(names), type(self).__name__
        weights = np.ones(table.row_count) if sample_weight is None else sample_weight
        vectors = {"y": y, "sample_weight": weights}
        responses = Table({name: _read_vector(name, values, table.row_count) for name, values in vectors.items()})
        units = Units.read(responses, "sample_weight", None)
        rows, response = np.flatnonzero(units.included_mask), self._read_response(responses)
        design, units, scale = design.select_sorted_rows(rows), units.select_rows(rows), UNIT_SCALE
        response = response.with_values(response.values[rows])
        if response.levels is None and np.abs(response.values - 0.5).max() > 0.5:
            scale = OutcomeScale.read(response.values, "y", None)
        folds = Folds.draw(units, 1, 0)
        task = CrossFitTask(context, design, response, (design,), units.included_mask, units, folds, 0, scale)
        predict = fit_in_sample(self.validate(context, units), task)
        levels_by_column = {column.name: column.levels for column in design.columns}
        classes = None if response.levels is None else response.get_level_array()
        vars(self)["_fitted_state"] = FittedState(predict, levels_by_column, has_column_names, classes, scale)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the conditional mean, or the most probable class after a fit to class labels.

        Parameters
        ----------
        X : data frame or array of shape (m, p)
            The columns that `fit` received. They are matched by name between frames, and otherwise by position.

        Returns
        -------
        ndarray of shape (m,)
            Means on the scale of `y`, or labels from `classes_`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        DataError
            If the columns differ from those of the fit, or hold a missing value or a new label.
        """
        state = self._get_fitted_state()
        if state.classes is None:
            return state.scale.from_unit(state.predict(_read_new_design(X, state))[0])
        return state.classes[self.predict_proba(X).argmax(axis=1)]

    @ClassifierMethod
    def predict_proba(self, X: Any) -> FloatArray:
        """Predict the probability of each class. As in scikit-learn, a regression does not have this method.

        Parameters
        ----------
        X : data frame or array of shape (m, p)
            The predictors, as for `predict`.

        Returns
        -------
        ndarray of shape (m, K)
            The probabilities, in the order of `classes_`.
        """
        state = self._get_fitted_state()
        means = state.predict(_read_new_design(X, state))
        probabilities = np.vstack([1 - means.sum(axis=0), means]).clip(0, 1)  # a least-squares member can leave [0, 1]
        return (probabilities / probabilities.sum(axis=0)).T

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted class labels, after a fit to class labels."""
        if (classes := self._get_fitted_state().classes) is None:
            raise AttributeError(f"{self!r} was fitted as a regression, so it has no classes_.")
        return classes

    @property
    def n_features_in_(self) -> int:
        """The number of columns that `fit` received."""
        return len(self._get_fitted_state().levels_by_column)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute scikit-learn's default score of the predictions.

        Parameters
        ----------
        X : data frame or array of shape (m, p)
            The predictors, as for `predict`.
        y : array of shape (m,)
            The observed response.
        sample_weight : array of shape (m,), default=None
            The weight of each row.

        Returns
        -------
        float
            The accuracy after a fit to class labels, and otherwise the coefficient of determination.
        """
        metric = r2_score if self._get_fitted_state().classes is None else accuracy_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_state is not None

    def __sklearn_tags__(self) -> Any:
        return Tags(
            estimator_type=self._sklearn_type,
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if self._sklearn_type == "classifier" else None,
            regressor_tags=RegressorTags() if self._sklearn_type == "regressor" else None,
            input_tags=InputTags(categorical=True, string=True),
        )

    @property
    def _sklearn_type(self) -> str | None:
        """Classifier or regressor: from the response after a fit, and from `family` before it, unless None."""
        if self._fitted_state is not None:
            return "regressor" if self._fitted_state.classes is None else "classifier"
        if getattr(self, "family", None) is None:
            return None
        return "classifier" if self.requires_unit_target else "regressor"

    def _get_fitted_state(self) -> FittedState:
        if self._fitted_state is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit(X, y) first.")
        return self._fitted_state

    def _read_response(self, table: Table) -> Column:
        values = table.with_roles_cleared().get_raw_column("y", "response")
        is_continuous = values.dtype.kind == "f" and not np.isin(values, (0, 1)).all()
        if is_continuous or getattr(self, "family", None) == "gaussian":
            return Column("y", table.read_numeric_column("y", "response"))
        response = table.read_label_column("y", "response")
        if values.dtype.kind in "iu" and response.width >= MAX_INTEGER_CLASSES:
            raise DataError(
                f"y has {response.width + 1} distinct integers, which would be fitted as classes. "
                "Convert y to float for a regression, or to str for a classification."
            )
        return response


def _open_predictors(X: Any) -> tuple[Table, list[Hashable], bool]:
    """Return `X` as a table, its column names, and whether `X` supplied those names."""
    if isinstance(X, Mapping):
        return Table(X), list(X), True
    if hasattr(X, "columns"):
        return Table(X), list(X.column_names if hasattr(type(X), "column_names") else X.columns), True  # Arrow differs
    array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if array.ndim != 2 or not array.size:
        raise DataError(f"X must be a data frame or a dense, non-empty 2-D array; it has shape {array.shape}.")
    columns: dict[Hashable, Any] = {f"x{index}": column for index, column in enumerate(array.T)}
    return Table(columns), list(columns), False


def _read_vector(name: str, values: Any, row_count: int) -> NDArray[Any]:
    vector = np.asarray(values)
    if vector.shape != (row_count,):
        raise DataError(f"{name} must have shape ({row_count},), one value for each row of X, not {vector.shape}.")
    return pd.Series(vector).infer_objects().to_numpy()


def _read_new_design(X: Any, state: FittedState) -> Design:
    """Read `X` with the columns and levels of the fit."""
    table, names, has_column_names = _open_predictors(X)
    fitted_names = list(state.levels_by_column)
    match_by_name = has_column_names and state.has_column_names
    if len(names) != len(fitted_names) or (match_by_name and set(names) != set(fitted_names)):
        raise DataError(f"X has the columns {names}, but the learner was fitted on {fitted_names}.")
    columns = []
    for source, name in zip(fitted_names if match_by_name else names, fitted_names, strict=True):
        if (levels := state.levels_by_column[name]) is None:
            columns.append(Column(name, table.read_numeric_column(source, "predictor")))
            continue
        labels = table.read_label_column(source, "predictor")
        if new_levels := [level for level in labels.levels or () if level not in levels]:
            raise DataError(f"Column {source!r} has the labels {new_levels}, which are not among the fitted {levels}.")
        codes = np.array([levels.index(level) for level in labels.levels or ()])
        columns.append(Column(name, codes[labels.values], levels))
    return Design(tuple(columns), table.row_count)
