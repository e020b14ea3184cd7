"""scikit-learn's parameter interface for frozen dataclasses, without the cost of importing scikit-learn."""

import copy
import dataclasses
from collections import defaultdict
from typing import Any, ClassVar, Self

from cleverly.exceptions import DataError
from cleverly.validation import find_closest_name

_IMMUTABLE_TYPES = (type(None), bool, int, float, str)


class Parameterized:
    """Base of estimators and learners. The constructor of a subclass must store its arguments unchanged."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of nested learners, as ``outcome_learner__family``.

        Returns
        -------
        dict
            The value of each parameter, by name.
        """
        parameters = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        for name, value in list(parameters.items()) if deep else ():
            if _has_parameters(value):
                parameters |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return parameters

    def set_params(self, **params: Any) -> Self:
        """Set parameters in place. Results of earlier fits are unaffected.

        Parameters
        ----------
        **params
            New values by name. ``outcome_learner__family`` addresses a parameter of a nested learner.

        Returns
        -------
        self
            This object.

        Raises
        ------
        DataError
            If a name is not a parameter, or the constructor rejects a value.
        """
        values = self.get_params(deep=False)
        nested_values = defaultdict[str, dict[str, Any]](dict)
        for key, value in params.items():
            name, _, nested_name = key.partition("__")
            if name not in values:
                closest = find_closest_name(name, values)
                hint = f" The closest match is {closest!r}." if closest else ""
                raise DataError(f"{type(self).__name__} has no parameter {name!r}.{hint}")
            if nested_name:
                nested_values[name][nested_name] = value
            else:
                values[name] = value
        validated = type(self)(**values)
        for name, nested in nested_values.items():
            if not _has_parameters(values[name]):
                raise DataError(f"Cannot set {name}__{next(iter(nested))}: {name}={values[name]!r} has no parameters.")
            values[name].set_params(**nested)
        vars(self).clear()  # discards fitted and cached attributes, which describe the previous parameters
        vars(self).update(vars(validated))
        return self


def copy_parameters(value: Any) -> Any:
    """Copy estimators and learners recursively, so that `set_params` on the original does not affect the copy."""
    if _has_parameters(value) and hasattr(value, "__dict__"):  # `clone` would discard the state of a prefitted learner
        duplicate = copy.copy(value)
        for name, item in vars(value).items():
            if type(item) not in _IMMUTABLE_TYPES:  # saves a call for most parameters
                vars(duplicate)[name] = copy_parameters(item)
        return duplicate
    if type(value) in (list, tuple):
        return type(value)(map(copy_parameters, value))
    if type(value) is dict:
        return {key: copy_parameters(item) for key, item in value.items()}
    return value


def _has_parameters(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)
