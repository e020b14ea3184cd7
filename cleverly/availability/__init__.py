"""Which estimator supports which design, estimand and option. It imports no numerical library."""

from cleverly.availability.query import Availability, Methods, available_methods

__all__ = ["Availability", "Methods", "available_methods"]
