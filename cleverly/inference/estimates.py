"""Jointly asymptotically linear estimates, from which every interval, contrast and band is computed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from cleverly import serialization
from cleverly.data import Units
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.formatting import build_frame, format_html, format_text
from cleverly.inference import variance
from cleverly.inference.bands import Band, draw_max_t_statistics
from cleverly.inference.bootstrap import Bootstrap
from cleverly.inference.contrasts import (
    Contrast,
    ScaleName,
    difference,
    differentiate_numerically,
    linearize_contrast,
    make_linear_function,
    odds_ratio,
    ratio,
)
from cleverly.inference.estimate import Estimate, format_support_notes, plot_forest, tabulate_estimates
from cleverly.inference.intervals import InferenceOptions, ReferenceDistribution
from cleverly.inference.status import WITHHELD_REASONS, combine_statuses, get_degrees_of_freedom
from cleverly.validation import check_choice


@serialization.serializable("inference.estimates")
@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Mapping[str, Estimate]):
    """A read-only mapping from each of k estimand names to its `Estimate`.

    Attributes
    ----------
    names : tuple of str
        The estimands, in the order of the arrays.
    estimates, initial_estimates : ndarray of shape (k,)
        The estimates after and before targeting, on the natural scale.
    influence : ndarray of shape (k, n)
        The influence curves, each on its scale and multiplied by the observation weights.
    scales, statuses : tuple of str
        The `scale` and the `status` of each estimate.
    repeats : tuple of Estimates
        The result of each sample split, if these estimates are medians over splits.
    bootstrap : Bootstrap or None
        The replicates, if the estimator has `n_bootstrap`.
    """

    names: tuple[str, ...]
    estimates: FloatArray
    initial_estimates: FloatArray
    influence: FloatArray
    scales: tuple[ScaleName, ...]
    statuses: tuple[str, ...]
    units: Units
    options: InferenceOptions
    _: KW_ONLY
    repeats: tuple[Estimates, ...] = ()
    bootstrap: Bootstrap | None = None
    traits: tuple[tuple[str, ...], ...] = ()  # of each estimate; see `validation_status`

    @staticmethod
    def from_influence(
        names: tuple[str, ...],
        estimates: FloatArray,
        initial_estimates: FloatArray,
        influence: FloatArray,
        statuses: tuple[str, ...],
        units: Units,
        options: InferenceOptions,
    ) -> Estimates:
        """Build estimates that are all on the identity scale."""
        scale: ScaleName = "identity"
        return Estimates(
            names, estimates, initial_estimates, influence, (scale,) * len(names), statuses, units, options
        )

    @staticmethod
    def from_repeats(repeats: Sequence[Estimates]) -> Estimates:
        """Combine fits on different sample splits (Chernozhukov et al., 2018, section 3.4). One fit is unchanged.

        The estimate is the median on its scale, and the influence curve is the mean over splits. An interval that
        any split withholds is withheld.
        """
        first = repeats[0]
        if len(repeats) == 1:
            return first
        return Estimates(
            first.names,
            variance.compute_medians([repeat.estimates for repeat in repeats], np.array(first.scales) == "log"),
            np.median([repeat.initial_estimates for repeat in repeats], axis=0),
            np.mean([repeat.influence for repeat in repeats], axis=0),
            first.scales,
            tuple(map(combine_statuses, zip(*(repeat.statuses for repeat in repeats), strict=True))),
            first.units,
            first.options,
            repeats=tuple(repeats),
        )

    def __getitem__(self, name: str) -> Estimate:
        return self.entries[self.get_index(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return format_html(self.format_heading(), self.to_frame(), self.format_notes())

    def map(self, contrasts: Mapping[str, Contrast]) -> Estimates:
        """Estimate smooth functions of the estimates jointly, by the delta method.

        A function of an estimate whose interval is withheld inherits its status. Under repeated splits, the function
        is applied within each split before the median is taken. It is also applied to each bootstrap replicate.

        Parameters
        ----------
        contrasts : mapping of str to Contrast
            The functions, by the names of the new estimates.

        Returns
        -------
        Estimates

        Raises
        ------
        CapabilityError
            If a contrast on the log scale is not positive and finite.
        """
        if self.bootstrap is not None:
            return replace(replace(self, bootstrap=None).map(contrasts), bootstrap=self.bootstrap.map(contrasts))
        if self.repeats:
            return Estimates.from_repeats([repeat.map(contrasts) for repeat in self.repeats])
        return self._apply_delta_method(contrasts)

    def contrast(
        self,
        function: Callable[..., float] | Mapping[str, float],
        names: Iterable[str] = (),
        *,
        name: str = "contrast",
        scale: ScaleName = "identity",
    ) -> Estimate:
        """Estimate a linear combination or a smooth function of the estimates.

        Parameters
        ----------
        function : callable or mapping of str to float
            A function of the estimates in `names`, which is differentiated numerically, or the coefficient of each
            estimate in a linear combination.
        names : iterable of str, default=()
            The arguments of a callable `function`, in order.
        name : str, default="contrast"
            The name of the new estimate.
        scale : {"identity", "log"}, default="identity"
            The scale on which its interval is built.

        Returns
        -------
        Estimate

        Raises
        ------
        DataError
            If the contrast names no estimate.
        """
        check_choice("scale", scale, ("identity", "log"))
        input_names = tuple(function if isinstance(function, Mapping) else names)
        if not input_names:
            raise DataError("A contrast needs at least one estimate. Pass a function with names=, or coefficients.")
        if isinstance(function, Mapping):
            linearize = make_linear_function(list(function.values()))
        else:
            inputs = [self[input_name] for input_name in input_names]
            std_errors = [entry.build_interval(entry.plugin_std_error).upper - entry.estimate for entry in inputs]
            linearize = differentiate_numerically(function, std_errors)
        return self._derive_estimate(name, Contrast(linearize, input_names, scale))

    def difference(self, first: str, second: str) -> Estimate:
        """Estimate `first` minus `second`.

        Parameters
        ----------
        first, second : str
            The names of two estimates.

        Returns
        -------
        Estimate
        """
        return self._derive_estimate(f"{first} - {second}", Contrast(difference, (first, second)))

    def ratio(self, first: str, second: str) -> Estimate:
        """Estimate `first` divided by `second`, with the interval built on the log scale.

        Parameters
        ----------
        first, second : str
            The names of two estimates.

        Returns
        -------
        Estimate

        Raises
        ------
        CapabilityError
            If the ratio is not positive and finite.
        """
        return self._derive_estimate(f"{first} / {second}", Contrast(ratio, (first, second), "log"))

    def odds_ratio(self, first: str, second: str) -> Estimate:
        """Estimate the odds of `first` divided by the odds of `second`, with the interval built on the log scale.

        Parameters
        ----------
        first, second : str
            The names of two estimated probabilities.

        Returns
        -------
        Estimate

        Raises
        ------
        CapabilityError
            If an estimate lies outside [0, 1].
        """
        for name in (first, second):
            if not 0 <= self[name].estimate <= 1:
                raise CapabilityError(f"{name} is {self[name].estimate:g}, and only a probability has odds.")
        return self._derive_estimate(f"odds({first}) / odds({second})", Contrast(odds_ratio, (first, second), "log"))

    def derive_functional(self, name: str, contrast: Contrast) -> Estimate:
        """Estimate a built-in functional. Unlike a user-defined contrast, it inherits the traits of its inputs."""
        indices = map(self.get_index, contrast.reads) if self.traits else ()
        traits = [trait for index in indices for trait in self.traits[index]]
        return replace(self._derive_estimate(name, contrast), traits=tuple(dict.fromkeys(traits)))

    @cached_property
    def covariance(self) -> FloatArray:
        """The (k, k) covariance of the estimates on their scales, including the variation between sample splits."""
        if not self.repeats:
            return variance.compute_covariance(self.influence, self.units)
        estimates = np.array([repeat.estimates for repeat in self.repeats])
        covariances = np.array([repeat.covariance for repeat in self.repeats])
        return variance.compute_median_covariance(
            self.estimates, estimates, covariances, np.array(self.scales) == "log"
        )

    @cached_property
    def variances(self) -> FloatArray:
        """The (k,) diagonal of `covariance`, computed without the other entries where possible."""
        return self.covariance.diagonal() if self.repeats else variance.compute_variances(self.influence, self.units)

    @cached_property
    def max_t_draws(self) -> FloatArray:
        """The `n_multiplier` draws of max |t| over the estimates whose inference is not withheld."""
        if not self.options.simultaneous:
            raise CapabilityError("This fit has no band. Fit with simultaneous=True.")
        if self.repeats:
            raise CapabilityError("A median over sample splits has no influence curve for a band. Fit with repeats=1.")
        return draw_max_t_statistics(self.entries, self.units, self.options)

    @cached_property
    def band(self) -> Band:
        """The simultaneous multiplier band over the estimates whose inference is not withheld."""
        return Band.from_estimates(self.entries, float(np.quantile(self.max_t_draws, 1 - self.options.alpha_sig)))

    @cached_property
    def bootstrap_band(self) -> Band:
        """The studentized bootstrap band over the estimates whose inference is not withheld."""
        if self.bootstrap is None or not self.options.simultaneous:
            raise CapabilityError("This fit has no bootstrap band. Fit with n_bootstrap= and simultaneous=True.")
        return self.bootstrap.build_band(self.entries, self.options.alpha_sig)

    @cached_property
    def entries(self) -> tuple[Estimate, ...]:
        """Every estimate, in the order of `names`."""
        alpha_sig, bootstrap = self.options.alpha_sig, self.bootstrap
        distribution = ReferenceDistribution.from_level(alpha_sig, get_degrees_of_freedom(self.units))
        influence = self.influence.view()
        influence.flags.writeable = False
        numbers = self.estimates.tolist(), self.initial_estimates.tolist(), np.sqrt(self.variances).tolist()
        count = len(self.names)
        columns = self.names, *numbers, self.statuses, self.scales, influence, [distribution] * count
        entries = list(map(Estimate, *columns, self.traits or [()] * count, strict=True))
        if bootstrap is not None:
            entries = [
                replace(entry, bootstrap=bootstrap.build_distribution(entry, self.units, alpha_sig))
                for entry in entries
            ]
        return tuple(entries)

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the estimates.

        Returns
        -------
        pandas.DataFrame
            A row for each estimand, with `estimand`, `estimate`, `std_error`, `ci_lower`, `ci_upper`, `pvalue`,
            `status` and any bootstrap columns. Withheld values are NaN.
        """
        return build_frame(self.tabulate())

    def summary(self) -> str:
        """Format the table as text, with a description of the fit and notes on the intervals.

        Returns
        -------
        str
        """
        return format_text(self.format_heading(), self.to_frame(), self.format_notes())

    def plot(self, names: Iterable[str] | None = None, *, ax: Any = None) -> Any:
        """Draw a forest plot. An estimate whose interval is withheld is a hollow point.

        Parameters
        ----------
        names : str or iterable of str, default=None
            The estimates to draw. None draws all.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        names = self.names if names is None else [names] if isinstance(names, str) else names
        return plot_forest([self[name] for name in names], 1 - self.options.alpha_sig, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `cleverly.load` reads. A user-defined subclass is saved as plain `Estimates`.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced only after the write succeeds.
        """
        serialization.save(self._to_serializable(), path)

    def tabulate(self) -> dict[str, Any]:
        """Tabulate the columns of `to_frame` and `summary`. A subclass may add columns."""
        columns = tabulate_estimates(self.entries)
        return columns if self.bootstrap is None else columns | self.bootstrap.tabulate(self.entries)

    def format_heading(self) -> list[str]:
        """Format the lines above the table."""
        return []

    def format_notes(self) -> list[str]:
        """Format the lines below the table."""
        df, notes = get_degrees_of_freedom(self.units), []
        if not all(entry.withheld for entry in self.entries):
            distribution = "normal reference" if df is None else f"t reference with {df} degrees of freedom"
            notes.append(f"{100 * (1 - self.options.alpha_sig):g}% pointwise Wald intervals, {distribution}.")
        if "log" in self.scales:
            notes.append("A ratio's std_error is on the log scale.")
        if self.repeats:
            notes.append(f"Medians over {len(self.repeats)} splits; std_error includes the variation between them.")
        if self.bootstrap is not None:
            notes += self.bootstrap.format_notes(self.entries)
        notes += format_support_notes(self.entries)
        return notes + [
            f"{status}: {reason}." for status, reason in WITHHELD_REASONS.items() if status in self.statuses
        ]

    def get_index(self, name: str) -> int:
        """Get the position of an estimate in the arrays."""
        try:
            return self.names.index(name)
        except ValueError:
            raise KeyError(f"{name!r} was not estimated. The result holds {', '.join(self.names)}.") from None

    def with_traits(self, traits: tuple[tuple[str, ...], ...]) -> Self:
        """Copy the estimates with new `traits`. Unlike `dataclasses.replace`, this keeps the cached variances."""
        labeled = copy(self)
        vars(labeled)["traits"] = traits
        vars(labeled).pop("entries", None)
        return labeled

    def _to_serializable(self) -> Estimates:
        if serialization.is_serializable(self):
            return self
        return Estimates(**{field.name: getattr(self, field.name) for field in fields(Estimates)})

    def _derive_estimate(self, name: str, contrast: Contrast) -> Estimate:
        return self.map({name: contrast})[name]

    @np.errstate(divide="ignore", invalid="ignore")  # a ratio with a constant arm
    def _apply_delta_method(self, contrasts: Mapping[str, Contrast]) -> Estimates:
        """With influence curves D, f(psi) has the curve grad f(psi) D, and log f(psi) has grad f(psi) D / f(psi)."""
        values, initial_values = np.empty((2, len(contrasts)))
        influence, statuses = np.empty((len(contrasts), self.influence.shape[1])), []
        for row, (name, contrast) in enumerate(contrasts.items()):
            indices = [self.get_index(input_name) for input_name in contrast.reads]
            statuses.append(combine_statuses([self.statuses[index] for index in indices]))
            # An undefined contrast must not discard the other estimates of a bootstrap replicate.
            is_reported = statuses[row] not in WITHHELD_REASONS and not self.units.is_resampled
            values[row], gradient = linearize_contrast(name, contrast, self.estimates[indices], is_reported)
            initial_values[row] = contrast.function(*self.initial_estimates[indices])[0]
            coefficients = [
                derivative * self.estimates[index] if self.scales[index] == "log" else derivative
                for index, derivative in zip(indices, gradient, strict=True)
            ]
            np.dot(np.array(coefficients, float), self.influence[indices], out=influence[row])
        scales = tuple(contrast.scale for contrast in contrasts.values())
        return Estimates(
            tuple(contrasts), values, initial_values, influence, scales, tuple(statuses), self.units, self.options
        )
