import numpy as np
import pandas as pd
import pytest

from cleverly.formatting import build_frame


@pytest.mark.parametrize("values", [["a", "b"], [0.5, np.nan], np.ones(2), [1, 2], ["a", None], [None, 1.5]])
def test_build_frame_equals_the_pandas_constructor(values):
    columns = {"estimand": ["x", "y"], "values": values}
    pd.testing.assert_frame_equal(build_frame(columns), pd.DataFrame(columns))


def test_frames_share_no_mutable_state():
    columns = {"estimate": np.zeros(2)}
    frame = build_frame(columns)
    frame.columns.name = "changed"
    frame.loc[0, "estimate"] = 1.0
    pd.testing.assert_frame_equal(build_frame(columns), pd.DataFrame({"estimate": np.zeros(2)}))
