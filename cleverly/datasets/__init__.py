"""Example data: simulated samples with their exact true values, and a randomized trial."""

from cleverly.datasets.colon import load_colon
from cleverly.datasets.simulated import (
    make_longitudinal,
    make_longitudinal_competing,
    make_longitudinal_survival,
    make_point_survival,
)

__all__ = [
    "load_colon",
    "make_longitudinal",
    "make_longitudinal_competing",
    "make_longitudinal_survival",
    "make_point_survival",
]
