"""The methods of `result.diagnostics`. Every estimator's result has all of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import pandas as pd

from cleverly.diagnostics.report import Report
from cleverly.exceptions import CapabilityError
from cleverly.serialization import TRANSIENT, serializable


@serializable("diagnostics.diagnostics")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Diagnostics:
    """The diagnostic reports of a fit, each computed on request.

    An estimator family subclasses this, adds the fitted state as fields, and overrides the reports that
    apply to it. Every other report raises `CapabilityError` with the reason.

    Parameters
    ----------
    result : EstimatorResult, default=None
        The result that the reports describe. ``result.diagnostics`` sets it.
    unavailable_reason : str, default="this estimator does not provide it"
        The clause that completes the error message of a report that does not apply.
    """

    result: Any = field(default=None, metadata=TRANSIENT)
    unavailable_reason: str = "this estimator does not provide it"

    def support(self) -> Report:
        """Check positivity: the probabilities in the denominator, and the resulting weights.

        Returns
        -------
        Report
            For a point treatment, a row for each arm, with `followers`, `effective_size`, `largest_weight_share`,
            `g_min`, `g_median`, `g_max` and `share_truncated`. Over time, a row for each regimen and node, with
            `at_risk`, `followers`, `min_probability`, `median_probability`, `share_truncated`, `max_ratio` and
            `effective_n`. For point-treatment policies, the report of `policies`.
        """
        self.reject_report("support")

    def overlap(self, arm: Any = None, bins: int = 20) -> Report:
        """Compare the distribution of the propensity score between the arms of a point treatment.

        Parameters
        ----------
        arm : arm label, default=None
            The arm whose propensity score is binned. None is the last arm.
        bins : int, default=20
            The number of equal bins on [0, 1].

        Returns
        -------
        Report
            A row for each arm and bin, with the bin's `lower` and `upper` edges and its `share` of the arm.
        """
        self.reject_report("overlap")

    def balance(self) -> Report:
        """Compare each arm's covariate means with those of the whole sample, for a point treatment.

        Returns
        -------
        Report
            A row for each covariate and arm, with the standardized difference `before` and `after` weighting.
        """
        self.reject_report("balance")

    def score_equations(self) -> Report:
        """Check that the targeting step solved its score equations.

        Returns
        -------
        Report
            A row for each targeted mean or node, with the fluctuation coefficient `epsilon`, the remaining `score`
            on the outcome's scale, and `solved`. A point treatment adds `initial_score` and `score_over_std_error`.
        """
        self.reject_report("score_equations")

    def nuisance_fit(self) -> Report:
        """Measure the initial predictions of a point-treatment fit against the observed values.

        Returns
        -------
        Report
            A row for each nuisance model, with `mse`, `r_squared`, `calibration_slope`, `log_loss` and `auc`.
            The plot shows calibration by decile.
        """
        self.reject_report("nuisance_fit")

    def nuisance_models(self) -> Report:
        """Measure the out-of-fold loss of each nuisance model of a longitudinal fit.

        Returns
        -------
        Report
            A row for each model and node, with `status`, `loss` and `r_squared`. `loss` is the mean squared error;
            for a treatment or censoring model it is summed over the levels and halved. One fold gives in-sample loss.
        """
        self.reject_report("nuisance_models")

    def learners(self) -> Report:
        """List the members of each `SuperLearner` library of a point-treatment fit.

        Returns
        -------
        Report
            A row for each member, with its mean `weight`, its inner `risk`, and its error if it was `dropped`.
        """
        self.reject_report("learners")

    def policies(self) -> Report:
        """Summarize how each modified treatment policy changes the treatment, and its density ratio.

        A correct density ratio has a mean near one, unless the policy leaves the treatment's support.

        Returns
        -------
        Report
            A row for each policy, or for each regimen and node.
        """
        self.reject_report("policies")

    def working_model(self) -> Report:
        """Compare a marginal structural model with the unrestricted estimates.

        Returns
        -------
        Report
            A row for each regimen, cause and horizon, with the `modelled` and the `unrestricted` mean.
        """
        self.reject_report("working_model")

    def truncation_curve(self, bounds: Iterable[Any] | None = None) -> Report:
        """Estimate again under other values of `g_bounds`, with the same propensity scores.

        No interval accounts for choosing a bound from this curve.

        Parameters
        ----------
        bounds : iterable of float or (float, float), default=None
            Values of `g_bounds`. None is a grid of lower bounds that starts at 0.001.

        Returns
        -------
        Report
            A row for each bound and estimand, with `lower`, `upper`, `estimate` and `share_truncated`.
            A point treatment adds the Wald columns of ``result.to_frame()``.
        """
        self.reject_report("truncation_curve")

    def ratios(self) -> pd.DataFrame:
        """List the density ratios of each follower of a longitudinal regimen.

        Returns
        -------
        pandas.DataFrame
            A row for each regimen, node and follower, whose position in the sample is `row`. `node_ratio` is the
            treatment's q / g at the node. `cumulative_ratio` is their product up to the node, divided by the
            probability of remaining uncensored. `bounded_ratio` is the cumulative ratio under `g_bounds`.
        """
        self.reject_report("ratios")

    def constant_nodes(self) -> pd.DataFrame:
        """List the nodes at which a constant outcome causes the status `constant_node_plugin`.

        Returns
        -------
        pandas.DataFrame
            The columns `regimen`, `cause`, `horizon` and `node`.
        """
        self.reject_report("constant_nodes")

    def influence(self) -> pd.DataFrame:
        """Measure how concentrated each influence curve is, over the clusters if there are any.

        Returns
        -------
        pandas.DataFrame
            A row for each estimand, with `effective_units`, the `relative_sd` of the variance estimate, the
            `skewness` of the influence curve, and `sparse`, which is true if `relative_sd` exceeds 0.125.
        """
        return pd.DataFrame(self.result.tabulate_influence())

    def reject_report(self, name: str, reason: str = "") -> NoReturn:
        """Raise `CapabilityError` for the report `name`. `reason` defaults to `unavailable_reason`."""
        raise CapabilityError(f"diagnostics.{name}() is unavailable: {reason or self.unavailable_reason}.")
