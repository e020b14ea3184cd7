"""The result of `IPSI`: the effect as a function of delta, its band, and the test that it is constant."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from cleverly.exceptions import CapabilityError, DataError
from cleverly.formatting import REFERENCE_LINE_STYLE, escape_label, resolve_axes
from cleverly.inference import Contrast, difference, identity
from cleverly.longitudinal.data import find_node_number
from cleverly.longitudinal.results.parameters import check_regimen
from cleverly.longitudinal.results.result import LongitudinalResult, plot_estimate_lines
from cleverly.serialization import serializable
from cleverly.validation import check_choice


class NoEffectTest(NamedTuple):
    """The test statistic and the p-value of `IncrementalResult.no_effect_test`."""

    statistic: float
    pvalue: float


@serializable("longitudinal.incremental_result")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IncrementalResult(LongitudinalResult):
    """A `LongitudinalResult` of `IPSI`, with the effect curve over the odds multiplier delta.

    Attributes
    ----------
    deltas : mapping of str to float
        The multiplier of each regimen that has a single one, the same at every node.
    arms : tuple
        At each node, the arm whose odds those multipliers change.
    """

    deltas: Mapping[str, float] = field(default_factory=dict)

    def format_heading(self) -> list[str]:
        """Return the lines above the table."""
        lines = super().format_heading()
        return [*lines, f"delta multiplies the odds of {self._format_arms()}"] if self.arms else lines

    def effect_curve(self, *, contrasts: bool = False, deltas: Mapping[str, float] | None = None) -> pd.DataFrame:
        """Tabulate each regimen's mean in order of delta, with a simultaneous band over these rows.

        Parameters
        ----------
        contrasts : bool, default False
            Tabulate the differences from the reference regimen instead of the means.
        deltas : mapping of str to float, optional
            The position of each regimen on the axis, for regimens that have no single multiplier. By default, the
            attribute `deltas`.

        Returns
        -------
        DataFrame

        Raises
        ------
        CapabilityError
            If no regimen has a position on the axis.
        """
        if deltas is not None:
            deltas = dict(zip(self._read_regimens(deltas), deltas.values(), strict=True))
        positions = self.deltas if deltas is None else deltas
        parameters = {
            name: parameter
            for name, parameter in self.parameters.items()
            if parameter.regimen in positions and (parameter.reference is not None) == contrasts
        }
        if not parameters:
            raise CapabilityError(
                f"There is no {'contrast of a ' if contrasts else ''}regimen with one multiplier at every node, or the "
                "regimens tilt different arms. Give each regimen's position as deltas={label: number}."
            )
        estimates = self.map({name: Contrast(identity, (name,)) for name in parameters})
        table = self.timeline.tabulate(estimates, list(parameters.values()))
        del table["scale"]
        delta = [positions[parameter.regimen] for parameter in parameters.values()]
        columns = {"estimand": estimates.names, "regimen": table["regimen"], "delta": delta} | table
        with suppress(CapabilityError):  # the fit has no band
            margins = estimates.band.critical_value * table["std_error"]
            columns |= {"band_lower": estimates.estimates - margins, "band_upper": estimates.estimates + margins}
        return pd.DataFrame(columns).sort_values("delta", kind="stable", ignore_index=True)

    def plot_effect(self, *, contrasts: bool = False, deltas: Mapping[str, float] | None = None, ax: Any = None) -> Any:
        """Plot `effect_curve` for each horizon and cause, with pointwise intervals as bars and the band as shading.

        Parameters
        ----------
        contrasts : bool, default False
            Plot the differences from the reference regimen instead of the means.
        deltas : mapping of str to float, optional
            As for `effect_curve`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        table, ax = self.effect_curve(contrasts=contrasts, deltas=deltas), resolve_axes(ax)
        keys = table.filter(["cause", "time"])
        labels = pd.Series([", ".join(f"{key} {value}" for key, value in row.items()) for _, row in keys.iterrows()])
        plot_estimate_lines(ax, table, "delta", labels, contrasts)
        ax.axvline(1, **REFERENCE_LINE_STYLE)
        quantity = "risk" if self.timeline.is_absorbing else "mean"
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_xlabel(escape_label(f"δ, on the odds of {self._format_arms()}") if self.arms and deltas is None else "δ")
        ax.set_ylabel(
            escape_label(f"Difference in {quantity} from {self.reference}" if contrasts else quantity.capitalize())
        )
        if len(keys.columns):
            ax.legend(frameon=False)
        return ax

    def no_effect_test(
        self,
        method: Literal["band", "contrasts"] = "band",
        *,
        regimens: Iterable[str] | None = None,
        horizon: float | None = None,
        cause: Hashable | None = None,
    ) -> NoEffectTest:
        """Test that all the regimens have the same mean.

        Both methods use the multiplier draws of the band, so they need ``simultaneous=True``, and no p-value is below
        1 / (n_multiplier + 1).

        Parameters
        ----------
        method : {"band", "contrasts"}, default "band"
            "band" is the conservative test of Kennedy (2019). Its statistic is max (psi_j - psi_k) / (se_j + se_k),
            and its p-value the largest level at which the band over the means contains a horizontal line. "contrasts"
            takes the largest absolute t statistic of the differences from the reference, and has the nominal size.
        regimens : iterable of str, optional
            The regimens to compare. By default, all.
        horizon : float, optional
            The node or grid time to test. By default, all jointly.
        cause : hashable, optional
            The cause to test. By default, all jointly.

        Returns
        -------
        NoEffectTest
            A named tuple of `statistic` and `pvalue`.

        Raises
        ------
        CapabilityError
            If there are fewer than two regimens, or the fit has no band.
        """
        check_choice("method", method, ("band", "contrasts"))
        curves = self._group_levels(regimens, horizon, cause)
        if method == "band":
            estimates = self.map({name: Contrast(identity, (name,)) for names in curves for name in names})
            differences = [
                (first.estimate - second.estimate, first.std_error + second.std_error)
                for names in curves
                for first, second in product([estimates[name] for name in names], repeat=2)
            ]
        else:
            estimates = self.map(
                {name: Contrast(difference, (name, first)) for first, *rest in curves for name in rest}
            )
            differences = [(abs(estimate.estimate), estimate.std_error) for estimate in estimates.values()]
        statistic = max((value / std_error for value, std_error in differences if std_error > 0), default=0.0)
        draws = estimates.max_t_draws
        return NoEffectTest(statistic, (1 + int(np.count_nonzero(draws >= statistic))) / (1 + len(draws)))

    def _format_arms(self) -> str:
        return "arm " + ", then ".join(map(repr, self.arms[:1] if len(set(self.arms)) == 1 else self.arms))

    def _group_levels(self, regimens: Iterable[str] | None, horizon: float | None, cause: Hashable) -> list[list[str]]:
        """Return the names of the regimens' means for each horizon and cause, with the reference regimen first."""
        regimens, timeline = self._read_regimens(regimens), self.timeline
        if len(regimens) < 2:
            raise CapabilityError("A test of no effect compares two or more regimens. Fit and name at least two.")
        node = None if horizon is None else find_node_number(horizon, "horizon", timeline.grid, timeline.node_count)
        curves: dict[Any, list[str]] = {}
        for name, parameter in sorted(self.parameters.items(), key=lambda item: item[1].regimen != self.reference):
            is_selected = node in (None, parameter.horizon or timeline.node_count) and cause in (None, parameter.cause)
            if is_selected and parameter.reference is None and parameter.regimen in regimens:
                curves.setdefault((parameter.cause, parameter.horizon), []).append(name)
        if not curves:
            raise DataError(f"This fit has no mean at horizon={horizon!r} and cause={cause!r}. See to_frame().")
        return list(curves.values())

    def _read_regimens(self, regimens: Iterable[str] | None) -> list[str]:
        """Return the checked, distinct labels of `regimens`, or all the labels for None."""
        if regimens is None:
            regimens = [parameter.regimen for parameter in self.parameters.values()]
        labels = list(dict.fromkeys(map(str, regimens)))
        for label in labels:
            check_regimen(label, self.parameters)
        return labels
