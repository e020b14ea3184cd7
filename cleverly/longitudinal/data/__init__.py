"""Validated longitudinal data, and one module for each layout that it is read from and written to."""

from cleverly.longitudinal.data.container import LongitudinalData, read_data, read_folds
from cleverly.longitudinal.data.nodes import Decision, Node, find_node_number
from cleverly.longitudinal.data.outcomes import Endpoint, Repeated, ensure_list
from cleverly.longitudinal.data.probabilities import read_probabilities, split_by_column

__all__ = [
    "Decision",
    "Endpoint",
    "LongitudinalData",
    "Node",
    "Repeated",
    "ensure_list",
    "find_node_number",
    "read_data",
    "read_folds",
    "read_probabilities",
    "split_by_column",
]
