"""Saving estimates, and rejecting files that `save` did not write."""

import io
import json
import zipfile
from dataclasses import dataclass, replace

import numpy as np
import pytest

from cleverly import CapabilityError, DataError, load, serialization
from cleverly.inference import Estimates
from tests.inference.helpers import make_estimate_pair


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result"


def test_unregistered_subclass_is_saved_as_estimates(path):
    @dataclass(frozen=True, eq=False, repr=False)
    class CustomEstimates(Estimates):
        extra: object

    CustomEstimates(**vars(make_estimate_pair()), extra=print).save(path)
    assert load(path).summary() == make_estimate_pair().summary()


def test_failed_save_leaves_the_existing_file(path):
    make_estimate_pair().save(path)
    with pytest.raises(CapabilityError, match="array of objects"):
        replace(make_estimate_pair(), influence=np.array([print])).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert load(path)["a"].estimate == 0.6


@pytest.mark.parametrize(
    ("manifest_changes", "error", "message"),
    [
        ({"version": serialization.VERSION + 1}, CapabilityError, f"version {serialization.VERSION + 1}"),
        ({"format": "other"}, DataError, "its format is 'other'"),
        ({"value": {"class": "evidence.Study", "fields": {}}}, DataError, "unknown class"),
        ({"value": {"class": "inference.estimates", "fields": {}}}, DataError, "corrupt.*missing"),
        ({"version": 1, "value": {"class": "inference.Estimates", "fields": {}}}, DataError, "corrupt.*missing"),
        ({"value": {"array": 0, "row": 0}}, DataError, "Object arrays cannot be loaded"),
    ],
)
def test_load_rejects_what_save_never_writes(path, manifest_changes, error, message):
    np.save(pickled_array := io.BytesIO(), np.array([{}]), allow_pickle=True)
    manifest = {"format": "cleverly-result", "version": serialization.VERSION} | manifest_changes
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("0.npy", pickled_array.getvalue())
    with pytest.raises(error, match=message):
        load(path)


def test_load_rejects_a_truncated_file(path):
    make_estimate_pair().save(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(DataError, match="corrupt"):
        load(path)


def test_load_rejects_a_changed_byte(path):
    make_estimate_pair().save(path)
    content = bytearray(path.read_bytes())
    content[content.index(make_estimate_pair().influence.tobytes()[:16])] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match="corrupt"):
        load(path)


def test_arrays_of_every_layout_round_trip(path):
    large = np.arange(300_000.0)  # exceeds the read buffer
    arrays = [large, -large, large[::2], np.arange(6).reshape(2, 3).T, np.empty((2, 0)), np.array(True)]
    serialization.save(arrays, path)
    for loaded, original in zip(load(path), arrays, strict=True):
        np.testing.assert_array_equal(loaded, original, strict=True)
        assert loaded.flags.writeable


def test_shared_arrays_stay_shared(path):
    array = np.arange(3.0)
    serialization.save([array, -array, array], path)
    first, _, last = load(path)
    assert first is last
