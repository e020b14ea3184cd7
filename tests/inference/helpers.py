"""Estimates with known influence curves."""

import numpy as np

from cleverly.data import Units
from cleverly.inference import Estimates, InferenceOptions


def make_estimate_pair(values=(0.6, 0.3), seed=0, statuses=("influence_curve",) * 2):
    """Make two estimates from 200 rows. The name of the second needs HTML escaping."""
    influence, values = np.random.default_rng(seed).normal(size=(2, 200)), np.array(values)
    units = Units.from_row_count(200)
    return Estimates.from_influence(("a", "<b>"), values, values, influence, statuses, units, InferenceOptions())
