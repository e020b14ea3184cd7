"""Validation of arguments, and the helpers that error messages share."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from cleverly.exceptions import DataError

# Keywords of related packages, separated by spaces, and what to use in their place.
_KEYWORD_HINTS = {
    "cross_fit": "Set n_folds=; n_folds=1 fits in sample.",
    "nuisance_bound": "g_bounds= clips the product of the treatment and response probabilities.",
    "cluster": "Pass the cluster column as id=.",
    "learner_folds": "Set the folds on the learner, as in SuperLearner(n_folds=5).",
    "family": "The outcome type is inferred from the data. Set family= on the learner.",
    "incremental": "Pass incremental interventions to IPSI, as in IPSI([Incremental(1), Incremental(2)]).",
    "interventions policies": "TMLE takes policies=. LTMLE and SDR take each policy as one of their regimens.",
    "alpha": "alpha= bounds a fluctuation's offset, and this estimator has no fluctuation. "
    "alpha_sig= sets the significance level.",
    "max_iter tol targeting step_size": "Only LTMLE(survival_model='hazard') has this parameter.",
    "targeting_scheme cv_evaluation": "The fluctuation is always pooled over the folds.",
    "multiplier_kind": "Simultaneous bands always use Rademacher multipliers. n_multiplier= sets the number of draws.",
    "survival_model isotonic": "Only LTMLE has this parameter.",
    "stopping step_bound step_search iterate": "The fluctuation always solves its score equation, or warns if it fails.",
}


def format_count(count: Any, noun: str = "row") -> str:
    """Return text such as "1 row" or "3 rows"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def find_closest_name(name: Any, candidates: Iterable[Any]) -> Any:
    """Return the candidate whose spelling is closest to `name`, or None if there are no candidates."""
    by_spelling = {str(candidate).lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(str(name).lower(), by_spelling, n=1, cutoff=0)
    return by_spelling[matches[0]] if matches else None


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if type(value).__hash__ is None or value not in choices:
        raise DataError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_integer(name: str, value: Any, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or value < minimum:
        raise DataError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def check_between(name: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, float | Real) or not low < float(value) < high:
        raise DataError(f"{name} must be a number strictly between {low} and {high}, not {value!r}.")


def read_interval(name: str, value: Any) -> tuple[float, float]:
    """Convert `value` to a finite, increasing pair of floats."""
    try:
        low, high = map(float, value)
    except TypeError, ValueError:
        raise DataError(f"{name} must be a pair (lower, upper), not {value!r}.") from None
    if not -math.inf < low < high < math.inf:
        raise DataError(f"{name} must be finite, with lower < upper, not {value!r}.")
    return low, high


def reject_unknown_keywords(caller: str, keywords: Iterable[str], valid_keywords: Collection[str]) -> None:
    """Raise `TypeError` for an invalid keyword, naming its equivalent or else the closest valid one."""
    for keyword in keywords:
        if keyword not in valid_keywords:
            hint = next((text for names, text in _KEYWORD_HINTS.items() if keyword in names.split()), "")
            hint = hint or f"The closest match is {find_closest_name(keyword, valid_keywords)!r}."
            raise TypeError(f"{caller} got an unexpected keyword argument {keyword!r}. {hint}")
