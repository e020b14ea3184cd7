"""Conversion of frames to validated `LongitudinalData`."""

import numpy as np
import pandas as pd
from case import register_workload


@register_workload("read-wide", uses_learners=False)
def prepare_wide_frame(case):
    frame, roles = case.draw_panel_data(5, "event")
    read_data = case.import_object("LongitudinalData").from_frame
    return lambda: read_data(frame, **roles)


@register_workload("read-long", uses_learners=False)
def prepare_long_panel(case):
    wide_frame, wide_roles = case.draw_panel_data(5, "event")
    baseline = wide_roles["baseline"]
    node_frames = [
        wide_frame[baseline].assign(
            unit=wide_frame.index, time=node, **{prefix: wide_frame[f"{prefix}{node}"] for prefix in "LACY"}
        )
        for node in range(5)
    ]
    frame = pd.concat(node_frames, ignore_index=True).dropna(subset="A")
    roles = {"unit": "unit", "time": "time", "treatment": "A", "censoring": "C", "event": "Y"}
    read_data = case.import_object("LongitudinalData").from_long_panel
    return lambda: read_data(frame, **roles, baseline=baseline, time_varying=["L"])


@register_workload("read-times", uses_learners=False)
def prepare_event_times(case):
    frame, roles = case.draw_point_data()
    event_times = case.rng.geometric(0.15, case.row_count)
    censoring_times = np.minimum(case.rng.geometric(0.05, case.row_count), 10)
    frame = frame.assign(T=np.minimum(event_times, censoring_times), E=(event_times <= censoring_times) * 1)
    read_data = case.import_object("LongitudinalData").from_time_to_event
    return lambda: read_data(frame, time="T", event="E", treatment="A", baseline=roles["covariates"])


@register_workload("read-arrow", has_peer=False, uses_learners=False)
def prepare_arrow_table(case):
    import pyarrow as pa

    frame, roles = case.draw_panel_data(5, "event")
    table, read_data = pa.table(frame), case.import_object("LongitudinalData").from_frame
    return lambda: read_data(table, **roles)
