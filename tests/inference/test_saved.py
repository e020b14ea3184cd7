"""Results saved by a release load in every later one. Add files for a new format version; never rewrite these."""

import json
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cleverly import DataError, load
from cleverly.serialization import CLASSES_BY_TAG, VERSION, get_serialized_fields

DIRECTORY = Path(__file__).parent / "saved"
EXPECTED = pd.read_csv(DIRECTORY / "expected.csv")

pytestmark = pytest.mark.filterwarnings("ignore::cleverly.DataWarning")


def assert_matches_expected(result, file):
    expected = EXPECTED[EXPECTED.file == file].drop(columns="file").reset_index(drop=True)
    pd.testing.assert_frame_equal(result.to_frame()[expected.columns], expected, rtol=1e-9)
    assert expected.estimand.iloc[0] in result.summary()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("file", EXPECTED.file.unique())
def test_a_saved_result_has_its_original_values(file, version):
    assert_matches_expected(load((DIRECTORY / file).with_suffix(f".v{version}")), file)


@pytest.mark.parametrize("file", EXPECTED.file.unique())
def test_a_migrated_result_can_be_saved_again(file, tmp_path):
    load(DIRECTORY / file).save(tmp_path / "result")
    assert_matches_expected(load(tmp_path / "result"), file)


def test_a_saved_point_fit_can_be_targeted_again():
    result = load(DIRECTORY / "tmle-default.v1")
    curve = result.diagnostics.truncation_curve([result.g_bounds, 0.45]).to_frame().groupby("lower").estimate
    at_original_bounds, at_tight_bounds = (list(estimates) for _, estimates in curve)
    assert at_original_bounds == pytest.approx(result.estimates)
    assert at_tight_bounds != pytest.approx(at_original_bounds)


def test_the_stored_schema_matches_its_format_version():
    """Add a new class, or a new field with a default, to the schema file. Any other change needs a migration."""
    for package in ("collaborative.ctmle", "point.tmle", "point.baselines", "longitudinal.estimators.ipsi"):
        import_module(f"cleverly.{package}")
    schema = {
        tag: sorted(get_serialized_fields(cls))
        for tag, cls in CLASSES_BY_TAG.items()
        if cls.__module__.startswith("cleverly.")
    }
    assert schema == json.loads((DIRECTORY / f"schema-v{VERSION}.json").read_text())


def test_an_array_header_cannot_claim_more_than_the_file_holds(tmp_path):
    with zipfile.ZipFile(DIRECTORY / "ipw.v1") as source, zipfile.ZipFile(tmp_path / "result", "w") as corrupt:
        for name in source.namelist():
            with corrupt.open(name, "w") as member:
                if name == "0.npy":
                    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
                    np.lib.format.write_array_header_1_0(member, header)
                else:
                    member.write(source.read(name))
    with pytest.raises(DataError, match=r"size of 0\.npy does not match its header"):
        load(tmp_path / "result")
