import subprocess
import sys
import typing

import pytest

import cleverly
from cleverly import CTMLE, DataError, available_methods
from cleverly.availability.catalog import METHODS


def test_a_request_gives_each_methods_availability():
    methods = available_methods(design="survival", estimand="msm", options=["clusters"])
    assert methods.serving == ("LTMLE", "SDR", "IPSI")
    assert methods["LTMLE"] and methods["LTMLE"].interval
    assert not methods["CTMLE oat"] and not methods["CTMLE oat"].interval
    assert methods["CTMLE oat"].reasons == ("C-TMLE has no longitudinal derivation",)


def test_an_omitted_argument_is_unconstrained():
    assert available_methods().serving == tuple(method.name for method in METHODS)
    assert available_methods(options="isotonic").serving == ("LTMLE", "LTMLE hazard", "LTMLE one-step")
    assert available_methods(estimand="att")["LTMLE hazard"].reasons == available_methods("point", "att")["SDR"].reasons


def test_an_unsupported_request_prints_none():
    assert "For survival, att:\n  none\n" in str(available_methods("survival", "att"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"design": "survivl"}, "closest match is 'survival'"),
        ({"estimand": "ATE"}, "closest match is 'ate'"),
        ({"options": ["weights", "cluster"]}, "closest match is 'clusters'"),
        ({"options": ["msm"]}, "Pass it as estimand="),
        ({"design": ["point"]}, "closest match is 'point'"),
        ({"options": 3}, "no value 3"),
    ],
)
def test_an_unknown_value_is_rejected(arguments, message):
    with pytest.raises(DataError, match=message):
        available_methods(**arguments)


def test_the_catalog_is_complete():
    estimators = {name for name in cleverly.__all__ if hasattr(getattr(cleverly, name), "fit")}
    assert {method.estimator for method in METHODS} == estimators
    strategies = {method.settings["strategy"] for method in METHODS if method.estimator == "CTMLE"}
    assert strategies == set(typing.get_args(typing.get_type_hints(CTMLE)["strategy"]))


def test_a_query_imports_no_numerical_library():
    code = "import sys, cleverly; str(cleverly.available_methods()); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
