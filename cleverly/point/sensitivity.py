"""`result.sensitivity`: how a point-treatment estimate would change if an assumption failed."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from cleverly import sensitivity
from cleverly.data import Column, Design
from cleverly.data.arrays import FloatArray
from cleverly.diagnostics import Report, make_line_plotter
from cleverly.exceptions import CapabilityError, DataError, suppress_warnings
from cleverly.inference import Estimates
from cleverly.inference.estimate import tabulate_estimates
from cleverly.inference.status import WITHHELD_REASONS
from cleverly.point.data import PointData
from cleverly.point.estimands import make_contrast
from cleverly.point.fit import PointFit
from cleverly.point.missingness_tilt import build_missingness_tilt
from cleverly.point.omitted_variable import estimate_bound_elements
from cleverly.random import RandomStream
from cleverly.sensitivity import EValue, OmittedVariableBound, Refutation, TippingPoint, e_value, find_nearest_root
from cleverly.validation import check_between, check_choice, check_integer

EFFECT_FAMILIES = ("ate", "rr", "or", "att", "atc")
CONTRAST_FAMILIES = (*EFFECT_FAMILIES, "par", "paf")
ALL_FAMILIES = (*CONTRAST_FAMILIES, "ey", "ey_obs")


@dataclass(frozen=True, repr=False)
class Sensitivity:
    """The sensitivity analyses of a `TMLEResult`, available as `result.sensitivity`.

    Parameters
    ----------
    result : Estimates
        The result to analyze.
    fits : tuple of PointFit
        Its fit on each split.
    uses_supplied_predictions : bool
        Whether supplied predictions replaced a learner.
    estimator : estimator or None
        The estimator that `refute` refits. None for a loaded result.
    """

    result: Estimates
    fits: tuple[PointFit, ...]
    uses_supplied_predictions: bool
    estimator: Any

    def evalue(self, estimand: str | None = None) -> EValue:
        """Compute the E-value from the risk ratio of the two means that an effect compares.

        For an outcome that is not binary the ratio is exp(0.91 d), with d the difference in standard deviations.

        Parameters
        ----------
        estimand : str, default=None
            An estimand of the family "ate", "rr", "or", "att" or "atc". None is the first.

        Returns
        -------
        EValue
            The E-values of the estimate and of the confidence limit nearer to no effect.

        Raises
        ------
        CapabilityError
            If the estimator reports no interval, or an arm has no event.
        """
        fit, name = self.fits[0], self._select_estimand(estimand, EFFECT_FAMILIES, "An E-value")
        if fit.withheld_status:
            reason = WITHHELD_REASONS[fit.withheld_status]
            raise CapabilityError(f"An E-value needs an interval, and this fit has none: {reason}.")
        is_risk = fit.data.outcome.is_binary and fit.data.outcome.scale.low == 0
        contrast = make_contrast("rr" if is_risk else "ate", *fit.plan.contrasts[name].reads)
        effect = Estimates.from_repeats([split.compute_means() for split in self.fits]).map({name: contrast})[name]
        if is_risk:
            if not 0 < effect.estimate < math.inf:
                raise CapabilityError("An arm has no event, so there is no risk ratio to compute an E-value from.")
            return e_value(effect.estimate, None if effect.withheld else effect.ci)
        slope = sensitivity.LOG_RATIO_PER_SD / _compute_outcome_sd(fit.data, fit.plan.estimands[name].means[0].stratum)
        ci = None if effect.withheld else (math.exp(slope * effect.ci.lower), math.exp(slope * effect.ci.upper))
        return e_value(math.exp(slope * effect.estimate), ci, approximate=True)

    def omitted_variable(
        self,
        estimand: str | None = None,
        *,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        null: float = 0.0,
    ) -> OmittedVariableBound:
        """Bound the bias under unmeasured confounding of a given strength.

        Parameters
        ----------
        estimand : str, default=None
            An estimand of the family "ate", "att", "atc" or "ey". None is the first, in that order.
        cf_y : float, default=0.03
            The fraction of the outcome's residual variance that omitted variables explain.
        cf_d : float, default=0.03
            Their fraction of the second moment of the true inverse probability weights.
        rho : float, default=1.0
            The correlation of the two errors. 1 is the worst case.
        null : float, default=0.0
            The value that the robustness values move a bound to.

        Returns
        -------
        OmittedVariableBound
            The bounds, their confidence limits and the robustness values.

        Raises
        ------
        CapabilityError
            If the propensity score was selected collaboratively.

        References
        ----------
        Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis.
        """
        name = self._select_estimand(estimand, ("ate", "att", "atc", "ey"), "The omitted-variable bound")
        if not self.fits[0].has_full_propensity:
            raise CapabilityError(
                "The omitted-variable bound needs P(A | W) for the whole adjustment set. A collaborative propensity "
                "score may condition on fewer covariates, which would overstate robustness. Fit TMLE for this bound."
            )
        check_between("null", null, -math.inf, math.inf)
        splits = zip(self.fits, self.result.repeats or [self.result], strict=True)
        elements = [estimate_bound_elements(fit, estimates, name) for fit, estimates in splits]
        return OmittedVariableBound.from_repeats(name, elements, cf_y, cf_d, rho, null)

    def missingness_tilt(
        self, gammas: Iterable[float] | None = None, estimand: str | None = None, *, arms: Any = None
    ) -> Report:
        """Estimate as if non-respondents differed by gamma from respondents with the same arm and covariates.

        Parameters
        ----------
        gammas : list of float, default=None
            Log odds ratios for a binary outcome, and otherwise shifts in the outcome's units. None is nine values
            from -2 to 2, in log odds or in standard deviations of the outcome.
        estimand : str, default=None
            None is the first, with effects before means.
        arms : arm, list or mapping, default=None
            The arms to tilt, or a mapping from each to its multiple of gamma. None is all but the reference.

        Returns
        -------
        Report
            The one-step estimate and its interval at each gamma.

        Raises
        ------
        CapabilityError
            If the fit has no `delta`, or has a `treatment_delta`.
        """
        name, evaluate = self._build_tilt(estimand, arms)
        if gammas is None:
            gammas = np.linspace(-2, 2, 9) * self._get_gamma_unit()
        grid = np.array(gammas, dtype=float, ndmin=1)
        if grid.ndim != 1 or not len(grid) or not np.isfinite(grid).all():
            raise DataError(f"gammas must be a list of finite numbers, not {gammas!r}.")
        table = {"gamma": grid, **tabulate_estimates(evaluate(grid).entries, include_plugin=True)}
        return Report(
            "Missingness tilt", table, make_line_plotter("gamma", "estimate", "estimand", self._get_null(name))
        )

    def tipping_gamma(
        self, estimand: str | None = None, *, arms: Any = None, null: float | None = None
    ) -> TippingPoint:
        """Find the missingness tilts nearest zero at which the estimate, and a confidence limit, equal `null`.

        Parameters
        ----------
        estimand : str, default=None
            None is the first, with effects before means.
        arms : arm, list or mapping, default=None
            As in `missingness_tilt`.
        null : float, default=None
            None is 1 for a ratio and otherwise 0.

        Returns
        -------
        TippingPoint
            Both gammas. Each is NaN if there is none within 20 log odds or 20 standard deviations.
        """
        name, evaluate = self._build_tilt(estimand, arms)
        null_value = self._get_null(name) if null is None else null
        check_between("null", null_value, -math.inf, math.inf)
        search_limit = 20 * self._get_gamma_unit()

        def compute_distance(gamma: float, uses_interval: bool) -> float:
            try:
                tilted = evaluate(np.array([gamma]))[name]
                if uses_interval:
                    return max(tilted.ci.lower - null_value, null_value - tilted.ci.upper)
                return tilted.estimate - null_value
            except CapabilityError:  # a withheld interval, or a ratio that is no longer positive
                return math.nan

        root = find_nearest_root(lambda gamma: compute_distance(gamma, False), search_limit)
        # The interval covers the null value at `root`, so a search up to it cannot step over a narrow interval.
        interval_limit = abs(root) if compute_distance(0, True) > 0 and abs(root) > 0 else search_limit
        interval_root = find_nearest_root(lambda gamma: compute_distance(gamma, True), interval_limit)
        return TippingPoint(root, interval_root, search_limit)

    def refute(
        self,
        method: Literal["placebo", "random_common_cause"],
        estimand: str | None = None,
        *,
        draws: int = 20,
        estimator: Any = None,
    ) -> Refutation:
        """Refit the estimator on perturbed data for which the correct answer is known.

        Parameters
        ----------
        method : {"placebo", "random_common_cause"}
            Permute the treatment, or add a random binary covariate.
        estimand : str, default=None
            None is the first, with effects before means. A placebo needs a contrast.
        draws : int, default=20
            The number of refits.
        estimator : estimator, default=None
            The estimator that was fitted. A loaded result holds no learners, so it needs one.

        Returns
        -------
        Refutation
            The refitted estimates, and whether the fit `passed`.

        Raises
        ------
        CapabilityError
            If the fit used supplied predictions, there is no estimator, or no learner uses the added covariate.
        """
        check_choice("method", method, ("placebo", "random_common_cause"))
        check_integer("draws", draws, 2)
        is_placebo, fit = method == "placebo", self.fits[0]
        name = self._select_estimand(estimand, CONTRAST_FAMILIES if is_placebo else ALL_FAMILIES, "This refutation")
        original = self.result[name]
        if is_placebo:
            _ = original.ci  # the verdict needs intervals, so raise now if they are withheld
        estimator = self.estimator if estimator is None else estimator
        if self.uses_supplied_predictions:
            raise CapabilityError("Supplied predictions cannot be refitted. Refute a fit that has learners.")
        if estimator is None:
            raise CapabilityError("A saved result holds no learners. Pass the estimator that was fitted as estimator=.")
        seed, perturb = fit.inference.seed, permute_treatment if is_placebo else add_random_covariate
        estimator, generator = replace(estimator, random_state=seed), RandomStream.REFUTATION.make_generator(seed)
        data = replace(fit.data, folds=fit.folds if len(self.fits) == 1 else None)  # the seed redraws repeated splits
        with suppress_warnings():
            refits = [estimator.fit_data(perturb(data, generator))[name] for _ in range(draws)]
        if is_placebo:
            return Refutation.from_placebo_refits(refits, self._get_null(name), fit.inference.alpha_sig)
        if all(refit.estimate == original.estimate for refit in refits):
            raise CapabilityError("No learner used the added covariate, as with a formula, so this tests nothing.")
        return Refutation.from_noise_refits(refits, original)

    def _select_estimand(self, name: str | None, families: tuple[str, ...], analysis: str) -> str:
        """Return `name` if the analysis applies to it. None selects the first estimand, in the order of `families`."""
        estimands, all_names = self.fits[0].plan.estimands, ", ".join(self.result)
        candidates = [key for family in families for key, estimand in estimands.items() if estimand.family == family]
        if name is not None and name not in self.result.names:
            raise DataError(f"{name!r} was not estimated. The result holds {all_names}.")
        if not candidates or name not in (None, *candidates):
            raise CapabilityError(f"{analysis} applies to {', '.join(families)}, and not to {name or all_names}.")
        return name or candidates[0]

    def _build_tilt(self, estimand: str | None, arms: Any) -> tuple[str, Callable[[FloatArray], Estimates]]:
        """Return the estimand's name, and the function from gammas to its tilted estimates."""
        name, data = self._select_estimand(estimand, ALL_FAMILIES, "The missingness tilt"), self.fits[0].data
        if data.outcome.response is None or data.recorded is not None:
            raise CapabilityError("The missingness tilt needs a fit with delta=, and with every treatment recorded.")
        if arms is None:
            arms = [arm for index, arm in enumerate(data.arms) if index != self.fits[0].reference_index]
        if not isinstance(arms, Mapping):
            arms = dict.fromkeys(arms if isinstance(arms, list | tuple | set) else [arms], 1)
        if not arms or not set(arms) <= set(data.arms):
            raise DataError(f"arms must name some of the arms {list(data.arms)}, not {list(arms)}.")
        multipliers = np.array([arms.get(arm, 0) for arm in data.arms], dtype=float)
        tilts = [build_missingness_tilt(fit, multipliers, name) for fit in self.fits]
        return name, lambda gammas: Estimates.from_repeats([evaluate(gammas) for evaluate in tilts])

    def _get_gamma_unit(self) -> float:
        data = self.fits[0].data
        return 1.0 if data.outcome.is_binary else _compute_outcome_sd(data)

    def _get_null(self, name: str) -> float:
        return float(self.fits[0].plan.contrasts[name].scale == "log")


def add_random_covariate(data: PointData, generator: np.random.Generator) -> PointData:
    """Add a Bernoulli(1/2) covariate to every model. A binary one suits every learner, `CellMeans` included."""
    row_count = data.covariates.row_count
    column = Column("random common cause", generator.integers(2, size=row_count))
    return replace(
        data,
        covariates=Design((*data.covariates.columns, column), row_count),
        treatment_covariates=Design((*data.treatment_covariates.columns, column), row_count),
        added_covariates=(*data.added_covariates, column.name),
    )


def permute_treatment(data: PointData, generator: np.random.Generator) -> PointData:
    """Permute the recorded treatments, between clusters if they are constant within each.

    A known propensity score does not describe the permuted treatment, so it is dropped.
    """
    codes, clusters, mask = data.treatment.values.copy(), data.units.clusters, data.recorded_mask
    unit_codes = codes[mask]
    unit_indices: Any = slice(None)
    if clusters is not None:
        _, first_rows, cluster_indices = np.unique(clusters[mask], return_index=True, return_inverse=True)
        if (unit_codes == unit_codes[first_rows][cluster_indices]).all():
            unit_codes, unit_indices = unit_codes[first_rows], cluster_indices
    codes[mask] = generator.permutation(unit_codes)[unit_indices]
    return replace(data, treatment=data.treatment.with_values(codes), known_propensity=None).validate()


def _compute_outcome_sd(data: PointData, stratum: str = "") -> float:
    """Return the weighted standard deviation of the observed outcomes, or 1 if they are constant."""
    weights = data.units.weights * data.outcome.observed_mask * data.stratum_masks.get(stratum, True)
    values = data.outcome.column.values
    return math.sqrt(np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)) or 1.0
