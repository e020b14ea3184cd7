"""Claims that a curve is monotone. They read extra values that the subject reports with its estimates."""

from dataclasses import dataclass

import numpy as np

from cleverly import evidence as ev


def compute_largest_decrease(result):
    """Return the largest decrease between consecutive horizons of any curve. It is negative if all curves increase."""
    curves = {}
    for name, parameter in result.parameters.items():
        if parameter.reference is None:
            curves.setdefault((parameter.regimen, parameter.cause), []).append(result[name].estimate)
    return float(-np.diff(list(curves.values())).min())


@dataclass(frozen=True)
class NeverDecreases(ev.Claim):
    """No curve of any replication decreases, with no tolerance. The control's curves must often do so."""

    control: dict
    case: str
    share: float = 0.02

    def cells(self, source):
        source = source.but(extras=("fall",))
        largest_decrease = ev.measures.largest("fall", "largest fall", lambda draws: draws.extras["fall"])
        decrease_rate = ev.measures.share("falls", "share that fall", lambda draws: draws.extras["fall"] > 1e-6)
        yield ev.Cell([source], [ev.Clause(largest_decrease, high=0.0)], estimand="every curve")
        control_clause = ev.Clause(decrease_rate, high=self.share, outside=True)
        yield ev.Cell([source.at(**self.control)], [control_clause], self.case, "control", "every curve")
