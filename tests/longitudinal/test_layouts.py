"""The long-panel and time-to-event layouts: round trips, equivalence to the wide layout, and validation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from cleverly import CapabilityError, DataError, DynamicRegimen, LongitudinalData, Repeated
from cleverly.datasets import make_point_survival
from cleverly.interventions import each_node
from registry import panels
from registry.sequential import get_roles

LONG_ROLES = {
    "unit": "unit",
    "time": "time",
    "treatment": "A",
    "censoring": "C",
    "time_varying": ["L"],
    "baseline": ["W1", "W2"],
}
OUTCOMES = {
    "end_of_study": {"outcome": "Y"},
    "survival": {"event": "Y"},
    "competing": {"event": {"relapse": "R", "death": "D"}},
}
TIME_TO_EVENT_ROLES = {"time": "time", "event": "event", "treatment": "A", "baseline": ["W1", "W2"]}


def convert_to_long(sample, **extra_roles):
    return LongitudinalData.from_frame(sample[0], **sample[1], **extra_roles).to_long_panel()


@pytest.mark.parametrize("name", OUTCOMES)
def test_shuffled_long_panel_matches_wide_fit(build_estimator, estimator_type, name, request):
    data, roles = request.getfixturevalue(name)
    data = data.assign(w=1 + data["W2"], site=data.index // 10)
    long = convert_to_long((data, roles), weights="w", id="site")
    panel = LongitudinalData.from_long_panel(
        long.sample(frac=1, random_state=0), **LONG_ROLES, **OUTCOMES[name], weights="weight", cluster="cluster"
    )
    wide, result = (
        build_estimator(estimator_type, n_folds=3).fit(data, **roles, weights="w", id="site"),
        build_estimator(estimator_type, n_folds=3).fit(panel),
    )
    assert result.names == wide.names
    np.testing.assert_allclose(result.covariance, wide.covariance, atol=1e-12)
    np.testing.assert_allclose(result.estimates, wide.estimates, atol=1e-10)
    assert np.abs(result.estimates - result.initial_estimates).max() > 1e-4
    assert "long panel: decision times 1, 2" in result.summary()
    pd.testing.assert_frame_equal(panel.to_long_panel(), long, check_dtype=False)


@pytest.mark.parametrize("name", OUTCOMES)
def test_wide_layout_round_trips(name, request):
    data, roles = request.getfixturevalue(name)
    pd.testing.assert_frame_equal(LongitudinalData.from_frame(data, **roles).to_frame(), data, check_dtype=False)


def test_long_panel_with_text_times_matches_wide_fit(build_estimator):
    data = panels.make_repeated_outcome_law(3, 1.0).sample(500, 1)
    long = convert_to_long((data, get_roles(data, repeated=True))).assign(p=0.4, q=0.6)
    long["time"] = long["time"].map({1: "spring", 2: "summer", 3: "autumn"})
    long_roles = LONG_ROLES | {"baseline": (), "outcome": Repeated("Y"), "treatment_probabilities": {0: "q", 1: "p"}}
    with pytest.raises(DataError, match="contains text"):
        LongitudinalData.from_long_panel(long, **long_roles)
    panel = LongitudinalData.from_long_panel(pl.from_pandas(long), **long_roles, times=["spring", "summer", "autumn"])
    rules = [DynamicRegimen("rule", each_node(lambda history, t, x=x: history[f"L{x}{t}"]), "known") for x in ("@", "")]
    wide = build_estimator(regimens=rules[1]).fit(
        data, **get_roles(data, repeated=True), treatment_probabilities=np.full((500, 3), 0.4)
    )
    np.testing.assert_allclose(build_estimator(regimens=rules[0]).fit(panel).estimates, wide.estimates, atol=1e-12)


def find_second_node_row(long):
    return long.index[long["time"] == 2][0]


INVALID_LONG_PANELS = {
    "has a duplicate": lambda frame: pd.concat([frame, frame.head(1)]),
    "skips a decision time": lambda frame: frame.drop(find_second_node_row(frame) - 1),
    "rows stop at time 1": lambda frame: frame.drop(find_second_node_row(frame)),
    "rows after a censoring or an event": lambda frame: frame.assign(
        Y=frame["Y"].mask(frame.index == find_second_node_row(frame) - 1, 1)
    ),
    "'W1' varies within 1 unit": lambda frame: frame.assign(
        W1=frame["W1"].mask(frame.index == find_second_node_row(frame), 9)
    ),
    "'L' has no value at time 2": lambda frame: frame.assign(L=np.where(frame["time"] == 1, frame["W1"], np.nan)),
    "equals the outcome": lambda frame: frame.assign(L=frame["Y"].fillna(0)),
    "already censored": lambda frame: frame.assign(Y=frame["Y"].fillna(1)),
}


@pytest.mark.parametrize("message", INVALID_LONG_PANELS)
def test_invalid_long_panel_is_rejected(survival, message):
    with pytest.raises(DataError, match=message):
        LongitudinalData.from_long_panel(
            INVALID_LONG_PANELS[message](convert_to_long(survival)), **LONG_ROLES, event="Y"
        )


def test_invalid_long_panel_roles_are_rejected(survival):
    long = convert_to_long(survival)
    for message, change in {
        "either outcome=": {},
        "cannot coarsen": {"event": "Y", "times": [1]},
        "with no censoring or event": {"outcome": "Y"},
    }.items():
        with pytest.raises(DataError, match=message):
            LongitudinalData.from_long_panel(long, **LONG_ROLES, **change)


@pytest.mark.parametrize("grid", [None, [0.5, 1.5, 2.0, 4.0, 7.0]])
def test_time_to_event_layout_matches_wide_fit(build_estimator, estimator_type, grid):
    (times, _), (wide, _) = (make_point_survival(800, 4, layout) for layout in ("time_to_event", "wide"))
    edges = np.array(grid or range(1, 6), dtype=float)
    times["time"] = edges[times["time"].astype(int) - 1]
    off_grid = times.assign(time=times["time"] - (0.2 if grid else 0) * times["event"])
    data = LongitudinalData.from_time_to_event(off_grid, **TIME_TO_EVENT_ROLES, grid=grid)
    pd.testing.assert_frame_equal(data.to_time_to_event(), times)
    roles = {role: [f"{letter}{t}" for t in range(1, 6)] for role, letter in (("outcome", "Y"), ("censoring", "C"))}
    result, expected = (
        build_estimator(estimator_type).fit(data),
        build_estimator(estimator_type).fit(wide, treatment="A", baseline=["W1", "W2"], **roles),
    )
    np.testing.assert_array_equal(result.influence, expected.influence)
    assert result.to_frame()["time"][:5].tolist() == edges.tolist()
    risks = np.array([0, *result.estimates[:4]])
    assert result.rmst("never", edges[-1]).estimate == pytest.approx(np.diff(edges, prepend=0) @ (1 - risks))
    assert build_estimator(estimator_type, horizons=[edges[2]]).fit(data).names[0] == "risk_regimen[never @ t=3]"
    if grid is None:
        assert result.rmst("never", 6).estimate == expected.rmst("never", 6).estimate


def test_event_times_are_assigned_to_grid_intervals():
    frame = pd.DataFrame(
        {"time": [2, 2, 2.5, 4, 9, 4.5, 1], "event": [0, 1, 2, 0, 1, 0, 2], "A": [0, 1, 0, 1, 0, 1, 0]}
    )
    data = LongitudinalData.from_time_to_event(
        frame,
        **TIME_TO_EVENT_ROLES | {"baseline": ()},
        grid=[2, 4],
        causes={1: "relapse", 2: "death"},
        treatment_probabilities=0.5,
    )
    assert data.nodes[1].at_risk_mask.tolist() == [True, False, True, True, True, True, False]
    assert data.to_time_to_event()[["time", "event"]].to_numpy().T.tolist() == [
        [2, 2, 4, 4, 4, 4, 2],
        [0, 1, 2, 0, 0, 0, 2],
    ]
    assert "known mechanisms: A" in repr(data)


INVALID_EVENT_TIMES = {
    "'time' is missing": ({"time": np.nan}, {}),
    "'time' is infinite": ({"time": np.inf}, {}),
    "zero or negative": ({"time": 0}, {}),
    "fractional in 1 row. Pass the visit times": ({"time": 1.5}, {}),
    "cost is quadratic": ({"time": 900, "event": 1}, {}),
    "strictly increasing": ({}, {"grid": [2, 1]}),
    "negative or fractional": ({"event": -1}, {}),
    "does not name": ({"event": 2}, {"causes": {1: "death"}}),
    "no event of code 2": ({}, {"causes": {1: "death", 2: "relapse"}}),
    "censored between two grid times in 1 row": ({"time": 1.5, "event": 0}, {"grid": [1, 2, 3, 4, 5]}),
    "time-varying": ({}, {"time_varying": ["W1"]}),
}


@pytest.mark.parametrize("message", INVALID_EVENT_TIMES)
def test_invalid_time_to_event_input_is_rejected(message):
    frame, (values, settings) = make_point_survival(60, 1)[0], INVALID_EVENT_TIMES[message]
    frame.loc[0, list(values)] = list(values.values())
    with pytest.raises(CapabilityError if "time_varying" in settings else DataError, match=message):
        LongitudinalData.from_time_to_event(frame, **TIME_TO_EVENT_ROLES, **settings)


def test_time_varying_data_cannot_be_written_as_time_to_event(survival):
    with pytest.raises(CapabilityError, match="one baseline treatment"):
        LongitudinalData.from_frame(survival.frame, **survival.roles).to_time_to_event()
