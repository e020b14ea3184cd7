"""Inputs on which a fit could be silently wrong."""

import numpy as np
import pyarrow as pa
import pytest

from cleverly import TMLE, CapabilityError, DataWarning, Predictions


def test_an_arrow_dictionary_does_not_let_the_first_row_choose_the_reference(fit, frame):
    frame = frame.sort_values("A", ascending=False).assign(A=lambda d: np.where(d.A, "treated", "control"))
    table = pa.Table.from_pandas(frame)
    encoded = table.set_column(table.column_names.index("A"), "A", table["A"].dictionary_encode())
    assert fit(encoded)["ate"].estimate == fit(frame)["ate"].estimate


def test_separated_arms_warn_under_the_default_learners(frame):
    with pytest.warns(DataWarning, match="below g_bounds in"):
        TMLE(n_folds=2).fit(frame.assign(A=frame.W1 > 0), outcome="Y", treatment="A", covariates=["W1"])


def test_an_arm_in_few_clusters_has_no_interval(fit, frame):
    site = np.arange(len(frame)) % 50
    result = fit(frame.assign(site=site, A=site < 4), outcome="Z", id="site", n_folds=1, g_bounds=1e-3)
    assert [result[name].status for name in ("ey0", "ey1", "ate")] == [
        "influence_curve",
        *["few_cluster_plugin"] * 2,
    ]


def test_an_impossible_second_moment_does_not_inflate_the_robustness_value(fit, frame):
    def compute_robustness_value(extreme):
        g = np.full(len(frame), 0.5)
        g[frame.A.to_numpy().argmax()] = extreme
        result = fit(frame, outcome="Z", predictions=Predictions(treatment=g), g_bounds=1e-3)
        return result.sensitivity.omitted_variable("ate").robustness_value

    assert compute_robustness_value(0.03) < compute_robustness_value(0.5)


def test_an_arm_with_no_event_has_no_e_value(fit, frame):
    with pytest.warns(DataWarning):
        result = fit(frame.assign(Y=frame.Y * frame.A))
    with pytest.raises(CapabilityError, match="no event"):
        result.sensitivity.evalue()
