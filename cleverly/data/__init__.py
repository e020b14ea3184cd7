"""The input boundary: a user's frame is validated once here, and converted to arrays.

Inside the package, rows run along the last axis, so that each variable is contiguous.
"""

from cleverly.data.design import Column, Design
from cleverly.data.folds import Folds
from cleverly.data.outcome import Outcome, OutcomeScale
from cleverly.data.table import Table
from cleverly.data.units import Units

__all__ = ["Column", "Design", "Folds", "Outcome", "OutcomeScale", "Table", "Units"]
