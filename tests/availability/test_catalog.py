"""A real fit succeeds exactly where the catalog says that the request is supported."""

from itertools import combinations

import pytest

from cleverly import CapabilityError, DataError, available_methods
from cleverly.availability.catalog import METHODS
from cleverly.availability.terms import DESIGNS, ESTIMANDS, OPTIONS
from tests.availability.helpers import NoSuchResultError, fit_request

pytestmark = pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
parametrize_methods = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)


def make_request(design, *terms):
    return frozenset({design, *terms} | (set() if ESTIMANDS.keys() & terms else {"ey"}))


def is_supported(method, request):
    return len(request & ESTIMANDS.keys()) == 1 and not any(rule.rejects(request) for rule in method.rules)


def find_disagreement(method, request):
    (design,), (estimand,) = request & DESIGNS.keys(), request & ESTIMANDS.keys()
    availability = available_methods(design, estimand, request & OPTIONS.keys())[method.name]
    try:
        estimate = fit_request(method, request)
    except (CapabilityError, DataError, NoSuchResultError, TypeError) as error:
        if isinstance(error, TypeError) and "unexpected keyword" not in str(error):
            raise
        return availability.serves and f"{sorted(request)} is refused: {error}"
    if not availability.serves:
        return f"{sorted(request)} is accepted, though {availability}"
    return estimate.withheld == availability.interval and f"{sorted(request)} has the status {estimate.status}"


def assert_fits_match_catalog(method, requests):
    assert requests
    assert not [message for request in requests if (message := find_disagreement(method, request))]


def list_single_term_requests():
    return [make_request(design, term) for design in DESIGNS for term in ESTIMANDS | OPTIONS]


def list_pairwise_requests(method):
    """List each incompatible pair of terms, and a few large requests that cover every compatible pair."""
    design = "point_survival" if is_supported(method, make_request("point_survival")) else "point"
    terms = [term for term in ESTIMANDS | OPTIONS if is_supported(method, make_request(design, term))]
    term_pairs = [pair for pair in combinations(terms, 2) if not ESTIMANDS.keys() >= set(pair)]
    requests = [
        make_request(design, *pair) for pair in term_pairs if not is_supported(method, make_request(design, *pair))
    ]
    requests += [make_request(design, rule.terms, rule.unless) for rule in method.rules if rule.unless]
    covering_requests = []
    for pair in term_pairs:
        if is_supported(method, make_request(design, *pair)) and not any(
            request >= set(pair) for request in covering_requests
        ):
            included_terms = list(pair)
            for term in OPTIONS:
                included_terms += [term] if is_supported(method, make_request(design, *included_terms, term)) else []
            covering_requests.append(make_request(design, *included_terms))
    return requests + covering_requests


@parametrize_methods
def test_each_design_with_each_term(method):
    assert_fits_match_catalog(method, list_single_term_requests())


@parametrize_methods
def test_each_pair_of_terms(method):
    assert_fits_match_catalog(method, list_pairwise_requests(method))
