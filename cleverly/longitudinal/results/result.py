"""The results of a longitudinal fit, and the functionals of its curves."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.formatting import REFERENCE_LINE_STYLE, escape_label, resolve_axes
from cleverly.inference import Band, Contrast, Estimate, Estimates, EstimatorResult, Interval, odds_ratio, ratio
from cleverly.inference.contrasts import make_linear_function
from cleverly.inference.result import format_fold_count, format_g_bounds, format_sample_size
from cleverly.inference.status import CONSTANT_NODE, UNSOLVED_SCORE
from cleverly.longitudinal.core.trace import Convergence
from cleverly.longitudinal.results.diagnostics import SequentialDiagnostics
from cleverly.longitudinal.results.estimates import FitOutput, SequentialFit
from cleverly.longitudinal.results.parameters import Parameter, Timeline, project_levels
from cleverly.serialization import serializable
from cleverly.validation import format_count

PROJECTION_TOLERANCE = 1e-12  # a level that the isotonic projection changes by less is not listed as moved

type CurveScale = Literal["risk", "survival", "mean"]


@serializable("longitudinal.longitudinal_result")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LongitudinalResult(EstimatorResult):
    """Each regimen's mean (a level) and its contrast with the reference regimen, by name.

    It has every attribute and method of `Estimates`. A saved result keeps all but `diagnostics`, which need the data
    and the learners.

    Attributes
    ----------
    reference : str
        The regimen that each contrast subtracts.
    parameters : mapping
        For each estimand, an object with its `regimen`, `cause`, `horizon` and `reference`.
    convergence : tuple of Convergence
        Under ``survival_model="hazard"``, one record for each horizon, or one for the whole curve.
    unprojected : ndarray or None
        Under ``isotonic=True``, the estimates before the projection.
    """

    parameters: Mapping[str, Parameter]
    timeline: Timeline
    convergence: tuple[Convergence, ...] = ()
    unprojected: FloatArray | None = None

    @property
    def converged(self) -> bool:
        """Whether every targeting step solved its score equations."""
        return UNSOLVED_SCORE not in self.statuses and all(record.converged for record in self.convergence)

    @property
    def isotonic_moves(self) -> tuple[tuple[str, Hashable | None, int | None, float, float], ...]:
        """The regimen, cause, horizon, and value before and after, of each level that ``isotonic=True`` changed."""
        unprojected = self.estimates if self.unprojected is None else self.unprojected
        rows = zip(self.parameters.values(), unprojected.tolist(), self.estimates.tolist(), strict=True)
        return tuple(
            (parameter.regimen, parameter.cause, parameter.horizon, before, after)
            for parameter, before, after in rows
            if parameter.reference is None and abs(before - after) > PROJECTION_TOLERANCE
        )

    @cached_property
    def band(self) -> Band:
        """The simultaneous band. Under ``isotonic=True``, the band of `unprojected` with each limit projected."""
        band = super().band
        if self.unprojected is None:
            return band
        centers = self.unprojected[[self.get_index(name) for name in band]]
        margins = band.critical_value * np.array([self[name].std_error for name in band])
        parameters = [self.parameters[name] for name in band]
        lower, upper = (project_levels(centers + margin, parameters).tolist() for margin in (-margins, margins))
        return Band(band.critical_value, dict(zip(band, map(Interval, lower, upper, strict=True), strict=True)))

    @cached_property
    def bootstrap_band(self) -> Band:
        """The studentized bootstrap band. It is unavailable under ``isotonic=True``."""
        if self.unprojected is not None:
            raise CapabilityError(
                "The bootstrap replicates are projected, and a band centered on projected levels can lose coverage. "
                "Use band, or fit with isotonic=False."
            )
        return super().bootstrap_band

    def format_heading(self) -> list[str]:
        """Return the lines above the table."""
        lines = super().format_heading()
        if self.unprojected is None:
            return lines
        return [*lines, f"isotonic projection moved {format_count(len(self.isotonic_moves), 'level')}"]

    def tabulate(self) -> dict[str, Any]:
        """Return the columns of `to_frame`, with each estimand's `time` if the data have a time grid."""
        columns = super().tabulate()
        if self.timeline.grid:
            columns["time"] = [self.timeline.get_time(parameter) for parameter in self.parameters.values()]
        return columns

    def ratio(
        self, first: str, second: str, kind: Literal["rr", "or"] = "rr", view: Literal["risk", "survival"] = "risk"
    ) -> Estimate:
        """Estimate the ratio or the odds ratio of two levels, with an interval built on the log scale.

        Parameters
        ----------
        first, second : str
            The names of the levels in the numerator and in the denominator.
        kind : {"rr", "or"}, default "rr"
            The ratio, or the odds ratio of a binary outcome.
        view : {"risk", "survival"}, default "risk"
            "survival" compares one minus each level.

        Returns
        -------
        Estimate

        Raises
        ------
        DataError
            If a name is that of a contrast, or `kind` or `view` is unknown.
        CapabilityError
            If the outcome or a level's value has no such ratio.
        """
        numerator, denominator = self._get_level(first), self._get_level(second)
        if kind not in ("rr", "or") or view not in ("risk", "survival"):
            raise DataError(f"kind must be 'rr' or 'or' and view 'risk' or 'survival', not {kind!r} and {view!r}.")
        if kind == "or" and not (self.timeline.is_binary and tuple(self.q_bounds or ()) == (0, 1)):
            raise CapabilityError("An odds ratio needs a binary outcome coded 0 and 1. Use kind='rr'.")
        levels = self._convert_to_survival() if view == "survival" else self
        for name in (first, second):
            if not levels[name].withheld and not 0 < levels[name].estimate < (1 if kind == "or" else np.inf):
                raise CapabilityError(f"{name} is {self[name].estimate:g}, which has no {kind}. Use the difference.")
        family = kind if view == "risk" else f"survival_{kind}"
        name = f"{family}[{first} vs {second}]"
        if replace(numerator, regimen=denominator.regimen) == denominator:
            name = replace(numerator, reference=denominator.regimen).format_name(family)
        contrast = Contrast(ratio if kind == "rr" else odds_ratio, (first, second), "log")
        return levels.with_traits(self.traits).derive_functional(name, contrast)

    def curve(self, scale: CurveScale | None = None) -> pd.DataFrame:
        """Tabulate each level and contrast at each horizon.

        Parameters
        ----------
        scale : {"risk", "survival", "mean"}, optional
            "risk" (the default) or, with one cause, "survival" for an event; "mean" for a repeated outcome.

        Returns
        -------
        DataFrame
            One row for each estimand, with `band_lower` and `band_upper` if the fit has a simultaneous band.

        Raises
        ------
        CapabilityError
            If the outcome is measured only at the end of the study, or has no such `scale`.
        """
        if not self.timeline.is_time_indexed:
            raise CapabilityError("An end-of-study outcome has no curve. Use to_frame().")
        scales = ("risk", "survival") if self.timeline.is_absorbing else ("mean",)
        if (view := scale or scales[0]) not in scales:
            raise CapabilityError(f"This outcome has no {scale!r} curve. Its scales are {', '.join(scales)}.")
        estimates, parameters = self._convert_to_survival() if view == "survival" else self, [*self.parameters.values()]
        columns: dict[str, Any] = {"estimand": self.names, "parameter": self.names}
        columns |= self.timeline.tabulate(estimates, parameters, view=[view] * len(self))
        if view == "survival":
            columns["estimand"] = [
                parameter.format_name("survival_ate" if parameter.reference else "survival") for parameter in parameters
            ]
        with suppress(CapabilityError):  # the fit has no band
            lower, upper = np.array([self.band.get(name, (np.nan, np.nan)) for name in self.names]).T
            if view == "survival":
                is_level = np.array([parameter.reference is None for parameter in parameters])
                lower, upper = is_level - upper, is_level - lower
            columns |= {"band_lower": lower, "band_upper": upper}
        return pd.DataFrame(columns)

    def incidence_total(self) -> pd.DataFrame:
        """Estimate the risk of any cause, for each regimen and horizon.

        Returns
        -------
        DataFrame
            The sum of the cumulative incidences, with its joint standard error.

        Raises
        ------
        CapabilityError
            If the outcome is not an event.
        """
        self.timeline.require_event("incidence_total")
        terms: dict[Parameter, dict[str, float]] = {}
        for name, parameter in self.parameters.items():
            if parameter.reference is None:
                terms.setdefault(replace(parameter, cause=None), {})[name] = 1.0
        totals = self.map({total.format_name("risk"): _make_linear_contrast(terms[total]) for total in terms})
        return pd.DataFrame(self.timeline.tabulate(totals, list(terms)))

    def rmst(self, regimen: str, tau: float, *, reference: str | None = None) -> Estimate:
        """Estimate the restricted mean survival time, E[min(T, tau)].

        T is the end of the event's interval. With F the risk of any cause and tau the grid time g_m, this is
        tau - sum_(2 <= k <= m) (g_k - g_(k-1)) F(g_(k-1)).

        Parameters
        ----------
        regimen : str
            The regimen's label.
        tau : float
            A node or grid time, from the second to the last, or one past the last if the times are 1, 2, and so on.
        reference : str, optional
            A regimen whose restricted mean is subtracted.

        Returns
        -------
        Estimate

        Raises
        ------
        DataError
            If a regimen or `tau` is unknown.
        CapabilityError
            If the outcome is not an event, or a horizon before `tau` was not fitted.
        """
        self.timeline.require_event("rmst")
        target = Parameter(str(regimen), None, None, reference)
        node, coefficients = self.timeline.compute_time_lost_coefficients(self.parameters, tau, target)
        negated = {name: -coefficient for name, coefficient in coefficients.items()}
        contrast = _make_linear_contrast(negated, tau if reference is None else 0.0)
        return self.derive_functional(replace(target, horizon=node).format_name("rmst"), contrast)

    def rmtl(
        self, regimen: str, tau: float, cause: Hashable | None = None, *, reference: str | None = None
    ) -> Estimate:
        """Estimate the restricted mean time lost: the sum that `rmst` subtracts from `tau`.

        Parameters
        ----------
        regimen : str
            The regimen's label.
        tau : float
            A node or grid time, as for `rmst`.
        cause : hashable, optional
            The cause to which the time is lost. By default, any cause.
        reference : str, optional
            A regimen whose time lost is subtracted.

        Returns
        -------
        Estimate

        Raises
        ------
        DataError
            If a regimen, `tau` or `cause` is unknown.
        CapabilityError
            If the outcome is not an event, or a horizon before `tau` was not fitted.
        """
        self.timeline.require_event("rmtl")
        if cause is not None and cause not in self.timeline.causes:
            causes = [name for name in self.timeline.causes if name is not None]
            raise DataError(f"There is no cause {cause!r}. The causes are {causes}.")
        target = Parameter(str(regimen), cause, None, reference)
        node, coefficients = self.timeline.compute_time_lost_coefficients(self.parameters, tau, target)
        return self.derive_functional(
            replace(target, horizon=node).format_name("rmtl"), _make_linear_contrast(coefficients)
        )

    def plot_curve(self, scale: CurveScale | None = None, *, contrasts: bool = False, ax: Any = None) -> Any:
        """Plot a line for each regimen and cause, with pointwise intervals as bars and the band as shading.

        Parameters
        ----------
        scale : {"risk", "survival", "mean"}, optional
            As for `curve`.
        contrasts : bool, default False
            Plot the differences from the reference regimen instead of the levels.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        curve = self.curve(scale)
        if (rows := curve[curve["scale"] == ("difference" if contrasts else "level")]).empty:
            raise CapabilityError("A fit of one regimen has no contrast to plot.")
        ax, labels = resolve_axes(ax), rows["regimen"] + (" vs " + rows["reference"] if contrasts else "")
        if "cause" in rows:
            labels += ", " + rows["cause"].astype(str)
        plot_estimate_lines(ax, rows, "time", labels, contrasts)
        view = rows["view"].iloc[0]
        ax.set(xlabel="Time", ylabel=f"Difference in {view}" if contrasts else view.capitalize())
        if (times := rows["time"].unique()).size <= 12:
            ax.set_xticks(times)
        ax.legend(frameon=False)
        return ax

    def _convert_to_survival(self) -> Estimates:
        """Return one minus each level and the negative of each contrast, under the same names."""
        self.timeline.require_event("The survival view")
        if len(self.timeline.causes) > 1:
            raise CapabilityError("One minus one cause's incidence is not survival. Use incidence_total().")
        constants = {name: float(parameter.reference is None) for name, parameter in self.parameters.items()}
        return self.map({name: _make_linear_contrast({name: -1.0}, constant) for name, constant in constants.items()})

    def _get_level(self, name: str) -> Parameter:
        if self.parameters[self[name].name].reference is not None:
            raise DataError(f"{name} is a contrast. ratio() takes the names of two levels.")
        return self.parameters[name]


@serializable("longitudinal.msm_result")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MSMResult(EstimatorResult):
    """The coefficients of a working model, as `msm_regimen[term]`, or `msm_regimen[term, cause]`.

    It has every attribute and method of `Estimates`. A saved result keeps all but `diagnostics`, which need the data
    and the learners.

    Attributes
    ----------
    terms : tuple of str
        The terms of the working model.
    link : str
        The link function, on whose scale the coefficients are.
    """

    terms: tuple[str, ...]
    link: str


def constant_node_parameters(result: Estimates) -> tuple[str, ...]:
    """List the estimands whose interval is withheld because they depend on a node whose target never varies.

    Parameters
    ----------
    result : Estimates
        The result of a fit.

    Returns
    -------
    tuple of str
        The names with the status `constant_node_plugin`.
    """
    return tuple(name for name, status in zip(result.names, result.statuses, strict=True) if status == CONSTANT_NODE)


def build_result(fit: SequentialFit, output: FitOutput) -> LongitudinalResult | MSMResult:
    """Attach the description, the metadata and the diagnostics of `fit` to its estimates."""
    problem, data, model, folds = fit.problem, fit.problem.data, fit.problem.msm_design, fit.problem.fitter.folds
    size = f"{format_sample_size(data.units, 'unit')}, {format_count(len(data.nodes), 'node')}"
    subject = f"reference {fit.reference!r}"
    if model is not None:
        cells = f"{format_count(len(problem.regimens), 'regimen')} and {format_count(len(model.horizons), 'horizon')}"
        subject = f"working model over {cells}, {model.msm.link} link"
    fields = {
        "folds": folds.labels,
        "g_bounds": fit.g_bounds if fit.has_mechanism else None,
        "q_bounds": (problem.scale.low, problem.scale.high),
        "description": (
            f"{fit.estimator_name}, {format_fold_count(folds.count)}: {size}",
            *data.describe(),
            f"{subject}; {format_g_bounds(fit.g_bounds)}" if fit.has_mechanism else subject,
            *output.trace.convergence_summary,
        ),
        "dropped_learners": {**problem.dropped_learners, **dict(output.trace.dropped_learners)},
        "diagnostics_source": SequentialDiagnostics(fit, output.trace),
    }
    if model is not None:
        return MSMResult.from_estimates(output.estimates, **fields, terms=tuple(model.msm.terms), link=model.msm.link)
    outcomes = data.outcomes
    return LongitudinalResult.from_estimates(
        output.estimates,
        **fields,
        reference=fit.reference,
        parameters=output.parameters,
        timeline=Timeline(
            len(data.nodes),
            data.grid,
            outcomes.is_time_indexed,
            outcomes.is_absorbing,
            problem.is_binary,
            outcomes.causes,
        ),
        convergence=output.trace.convergence,
        unprojected=output.unprojected.estimates if fit.is_isotonic else None,
    )


def plot_estimate_lines(ax: Any, table: pd.DataFrame, x_column: str, labels: pd.Series, are_contrasts: bool) -> None:
    """Plot the estimates against `x_column`, one line for each label, with pointwise intervals and any band."""
    for label, rows in table.groupby(labels, sort=False):
        (line,) = ax.plot(rows[x_column], rows["estimate"], "o-", markersize=4, label=escape_label(label))
        ax.vlines(rows[x_column], rows["ci_lower"], rows["ci_upper"], color=line.get_color())
        if "band_lower" in rows:
            limits = rows["band_lower"], rows["band_upper"]
            ax.fill_between(rows[x_column], *limits, color=line.get_color(), alpha=0.15, linewidth=0)
    if are_contrasts:
        ax.axhline(0, **REFERENCE_LINE_STYLE)


def _make_linear_contrast(coefficients: Mapping[str, float], constant: float = 0.0) -> Contrast:
    return Contrast(make_linear_function(tuple(coefficients.values()), constant), tuple(coefficients))
