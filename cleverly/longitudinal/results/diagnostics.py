"""The diagnostics of every longitudinal fit. Each report is computed on request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data.arrays import FloatArray
from cleverly.diagnostics import (
    Diagnostics,
    Report,
    build_policy_report,
    build_score_report,
    build_truncation_report,
    compute_effective_size,
    make_dot_plotter,
    make_line_plotter,
)
from cleverly.exceptions import CapabilityError, DataError
from cleverly.formatting import concatenate_tables
from cleverly.interventions import IncrementalKernel, summarize_policy
from cleverly.longitudinal.core.regimen_nodes import RegimenNode, find_known_decisions
from cleverly.longitudinal.core.regimen_paths import Bounds, NodeRatio, accumulate_ratios, check_known_bounds
from cleverly.longitudinal.core.trace import FitTrace
from cleverly.longitudinal.data import Decision, Node
from cleverly.longitudinal.hazard.problem import HazardProblem
from cleverly.longitudinal.results.estimates import SequentialFit, compute_estimates
from cleverly.targeting import read_g_bounds

DEFAULT_LOWER_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1)
LOSS_COLUMNS = ("model", "node", "regimen", "cause", "horizon", "rows", "status", "loss", "r_squared")

type Row = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class SequentialDiagnostics(Diagnostics):
    """The reports of a longitudinal fit. They need its data and learners, so a loaded result has none."""

    fit: SequentialFit
    trace: FitTrace

    def support(self) -> Report:
        """Report the followers of each regimen and node, their cumulative probabilities and their weights.

        Returns
        -------
        Report
            `share_truncated` is the fraction of followers whose probability `g_bounds` changes, and `effective_n` is
            (sum w R)^2 / sum (w R)^2. A tilted node also has `min_factor` and `max_factor`, the range of delta_A / D;
            `share_degenerate`, the fraction of units for which some arm has probability zero; and `mechanism_share`,
            the variance of its mechanism term over that of the influence curve, at the last horizon.
        """
        self._require_mechanism("support")
        problem, g_bounds, rows = self.fit.problem, self.fit.g_bounds, []
        shares, last_endpoint = dict(self.trace.mechanism_shares), max(problem.endpoints, key=attrgetter("horizon"))
        for regimen, nodes, lazy_ratios in problem.build_paths():
            ratios = list(lazy_ratios)
            for node, ratio, product in zip(nodes, ratios, accumulate_ratios(nodes, ratios), strict=True):
                number, count = node.node.number, len(node.follower_rows)
                row: Row = {"regimen": regimen, "node": number, "at_risk": len(node.at_risk_rows), "followers": count}
                if count:
                    weights = product.apply_bounds(g_bounds)
                    row |= {
                        "min_probability": product.denominator.min(),
                        "median_probability": np.median(product.denominator),
                        "share_truncated": product.count_truncated(g_bounds) / count,
                        "max_ratio": weights.max(),
                        "effective_n": compute_effective_size(weights * problem.data.units.weights[node.follower_rows]),
                    }
                if isinstance(node.kernel, IncrementalKernel):
                    row |= self._describe_tilt(node, ratio)
                    row["mechanism_share"] = shares.get((regimen, number, last_endpoint), 0)
                rows.append(row)
        return Report("Support", pd.DataFrame(rows), make_line_plotter("node", "effective_n", "regimen"))

    def ratios(self) -> pd.DataFrame:
        """List the density ratios of each regimen, node and follower.

        Returns
        -------
        DataFrame
            `row` is the follower's position in the data. `node_ratio` is q / g of the treatment at the node.
            `cumulative_ratio` is the product of those so far, over the probability of remaining uncensored.
            `bounded_ratio` is the same under `g_bounds`.
        """
        self._require_mechanism("ratios")
        tables = []
        for regimen, nodes, ratios in self.fit.problem.build_paths():
            for node, product in zip(nodes, accumulate_ratios(nodes, ratios), strict=True):
                with np.errstate(divide="ignore", invalid="ignore"):
                    columns = {
                        "regimen": regimen,
                        "node": node.node.number,
                        "row": node.follower_rows,
                        "node_ratio": self._compute_treatment_ratio(node)[node.follower_indices],
                        "cumulative_ratio": product.numerator / product.denominator,
                        "bounded_ratio": product.apply_bounds(self.fit.g_bounds),
                    }
                tables.append(columns)
        return concatenate_tables(tables)

    def constant_nodes(self) -> pd.DataFrame:
        """List the nodes whose target never varies, which give a level the status `constant_node_plugin`.

        Returns
        -------
        DataFrame
            The columns `regimen`, `cause`, `horizon` and `node`.
        """
        problem = self.fit.problem
        if isinstance(problem, HazardProblem):
            (constant_nodes, no_event_mask), causes = problem.find_constant_nodes(), problem.data.outcomes.causes
            rows = [
                (regimen, endpoint.cause, endpoint.horizon, k + 1)
                for r, regimen in enumerate(problem.regimens)
                for endpoint in problem.endpoints
                for k in range(endpoint.horizon)
                if constant_nodes[k, r] or no_event_mask[endpoint.horizon - 1, causes.index(endpoint.cause), r]
            ]
        elif losses := self.trace.losses:
            rows = [
                (loss.regimen, loss.endpoint.cause, loss.endpoint.horizon, loss.node)
                for loss in losses
                if loss.is_constant
            ]
        else:
            reason = f"{self.fit.estimator_name} fits no outcome regression. Use constant_node_parameters(result)"
            self.reject_report("constant_nodes", reason)
        return pd.DataFrame(sorted(rows, key=_get_sort_key), columns=["regimen", "cause", "horizon", "node"])

    def policies(self) -> Report:
        """Report how many units each modified treatment policy moves at each node, how far, and its density ratio.

        Returns
        -------
        Report
            A correct ratio has a mean near one, unless the policy leaves the support of the treatment.
        """
        problem, rows = self.fit.problem, []
        for regimen, nodes in problem.regimens.items():
            for node in nodes:
                ratio = self._compute_treatment_ratio(node, self.fit.g_bounds)
                if row := summarize_policy(node.kernel, ratio, problem.data.units.weights[node.at_risk_rows]):
                    rows.append({"regimen": regimen, "node": node.node.number, **row})
        if not rows:
            self.reject_report("policies", "no regimen has a modified treatment policy. Use support()")
        return build_policy_report(rows, ["regimen", "node"])

    def score_equations(self) -> Report:
        """Report the coefficient of each fluctuation, and its remaining score on the outcome's scale.

        Returns
        -------
        Report
            One row for each regimen, cause, horizon and node. For an MSM, one for each cause, node and term.
        """
        if not (fluctuations := sorted(self.trace.fluctuations, key=_get_sort_key)):
            self.reject_report("score_equations", f"{self.fit.estimator_name} fits no fluctuation")
        is_pooled = self.fit.problem.msm_design is not None
        keys = ("cause", "node", "term") if is_pooled else ("regimen", "cause", "horizon", "node")
        names = (*keys, "epsilon", "score", "solved")
        columns: Row = {name: list(map(attrgetter(name), fluctuations)) for name in names}
        columns["score"] = np.array(columns["score"]) * self.fit.problem.scale.width
        return build_score_report(columns, [key for key in keys if key != "cause"])

    def nuisance_models(self) -> Report:
        """Report how well each nuisance model predicts its validation rows, or why a node has no model.

        Returns
        -------
        Report
            `loss` is the mean squared error; for a mechanism, summed over the levels and halved. `r_squared` is its
            gain over a constant. With `n_folds=1` both are in sample.
        """
        problem = self.fit.problem
        rows = [
            {"model": decision.role, "node": node.number, "rows": int(np.count_nonzero(node.at_risk_mask))}
            | self._describe_mechanism_loss(node, decision)
            for node in (problem.nodes if self.fit.has_mechanism else ())
            for decision in node.decisions
        ]
        for regimen, number, endpoint, error, variance, is_constant in self.trace.losses:
            row = {
                "model": "outcome" if endpoint.horizon == number else "pseudo",
                "node": number,
                "regimen": regimen,
                "cause": endpoint.cause,
                "horizon": endpoint.horizon,
                "rows": len(problem.regimens[regimen][number - 1].follower_rows),
                "status": "constant_target",
            }
            factor = problem.scale.width**2  # from the unit scale to the outcome's
            rows.append(row if is_constant else row | _describe_loss(error * factor, variance * factor))
        if isinstance(problem, HazardProblem):
            rows += _iter_hazard_losses(problem)
        return Report(
            "Nuisance models",
            pd.DataFrame(rows, columns=LOSS_COLUMNS),
            make_dot_plotter(["model", "node"], ["r_squared"]),
        )

    def working_model(self) -> Report:
        """Report each cell's mean under the working model of an MSM, beside its one-step estimate under no model.

        Returns
        -------
        Report
            The columns `regimen`, `cause`, `horizon`, `modelled` and `unrestricted`.
        """
        if not self.trace.cell_means:
            self.reject_report("working_model", "the fit has no msm=")
        table = pd.DataFrame(self.trace.cell_means, columns=["regimen", "cause", "horizon", "modelled", "unrestricted"])
        return Report("Working model", table, make_dot_plotter(["regimen", "horizon"], ["modelled", "unrestricted"]))

    def truncation_curve(self, bounds: Iterable[Any] | None = None) -> Report:
        """Recompute the estimates at other `g_bounds`, with the fitted mechanism and a new run of the recursion.

        Parameters
        ----------
        bounds : iterable of float or of (float, float), optional
            Each is read like `g_bounds`. The default is (0.001, 0.005, 0.01, 0.025, 0.05, 0.1).

        Returns
        -------
        Report
            Point estimates only, since no interval accounts for choosing a bound from them.

        Raises
        ------
        CapabilityError
            If the learners do not reproduce the fit, or a bound would truncate known probabilities.
        """
        self._require_mechanism("truncation_curve")
        problem, bounds = self.fit.problem, DEFAULT_LOWER_BOUNDS if bounds is None else bounds
        row_count = problem.data.units.included_count
        if np.isscalar(bounds) or not (pairs := [read_g_bounds(bound, row_count) for bound in bounds]):
            raise DataError(f"bounds must list one or more lower bounds or pairs, not {bounds!r}.")
        for pair in pairs:
            check_known_bounds(problem.regimens, pair, problem.has_relative_bounds)
        paths, entries = problem.build_paths(), []
        replayed = compute_estimates(self.fit, paths).estimates
        if not np.allclose(replayed.estimates, self.result.estimates, rtol=0, atol=1e-9 * problem.scale.width):
            raise CapabilityError("The learners do not reproduce this fit at its own g_bounds. Seed every learner.")
        products = [product for path in paths for product in accumulate_ratios(path.nodes, path.ratios)]
        follower_count = sum(len(product.numerator) for product in products)
        for pair in pairs:
            refit = replayed
            if pair != self.fit.g_bounds:
                refit = compute_estimates(self.fit._replace(g_bounds=pair), paths).estimates
            fraction = sum(product.count_truncated(pair) for product in products) / follower_count
            entries.append((pair, {"estimand": refit.names, "estimate": refit.estimates}, fraction))
        return build_truncation_report(entries)

    def _require_mechanism(self, report_name: str) -> None:
        if not self.fit.has_mechanism:
            self.reject_report(report_name, "g-computation fits no mechanism. Use SequentialIPW with the same regimens")

    def _compute_treatment_ratio(self, node: RegimenNode, g_bounds: Bounds = (0, np.inf)) -> FloatArray:
        """(m,): q / g of the treatment, out of fold, for the units at risk."""
        rows, decision = node.at_risk_rows, node.node.treatment
        propensity = self.fit.problem.mechanism[decision].take(rows, axis=2)
        _, numerator, denominator = node.kernel.compute_factors(decision.column.values[rows], propensity)
        with np.errstate(divide="ignore", invalid="ignore"):
            return node.at_risk_folds.select_own_fold(numerator / denominator.clip(*g_bounds))

    def _get_out_of_fold_probabilities(self, decision: Decision) -> FloatArray:
        """(K, n)."""
        return self.fit.problem.fitter.folds.select_own_fold(self.fit.problem.mechanism[decision])

    def _describe_tilt(self, node: RegimenNode, ratio: NodeRatio) -> Row:
        factors = node.at_risk_folds.select_own_fold(ratio.at_risk_numerator)
        propensity = self._get_out_of_fold_probabilities(node.node.treatment)
        is_degenerate = (propensity[:, node.at_risk_rows] == 0).any(axis=0)
        return {"min_factor": factors.min(), "max_factor": factors.max(), "share_degenerate": is_degenerate.mean()}

    def _describe_mechanism_loss(self, node: Node, decision: Decision) -> Row:
        if decision.treatment.doses:
            return {"status": "density_ratio"}
        if decision in find_known_decisions(node):
            return {"status": "known"}
        rows = node.at_risk_mask.nonzero()[0]
        codes, weights = decision.column.values[rows], self.fit.problem.data.units.weights[rows]
        if codes.min() == codes.max():
            treatment_status = "one_arm" if decision.is_declared else "held"
            return {"status": "no_censoring" if decision is node.censoring else treatment_status}
        indicators, weights = codes == np.arange(decision.column.width + 1)[:, None], weights / weights.sum()
        errors = (indicators - self._get_out_of_fold_probabilities(decision).take(rows, axis=1)) ** 2 @ weights
        return _describe_loss(errors.sum() / 2, (1 - ((indicators @ weights) ** 2).sum()) / 2)


def _iter_hazard_losses(problem: HazardProblem) -> Iterator[Row]:
    """Yield a row for each node and cause, with the loss of its conditional hazard."""
    for k, uncensored_mask in enumerate(problem.uncensored_mask):
        rows = uncensored_mask.nonzero()[0]
        for j, cause in enumerate(problem.data.outcomes.causes):
            events, weights = problem.event_mask[k, j, rows], problem.weights[rows]
            row = {"model": "hazard", "node": k + 1, "cause": cause, "rows": len(rows), "status": "constant_target"}
            if events.any() and not events.all():
                weights, hazards = weights / weights.sum(), problem.conditional_hazards[k, j, problem.arms[rows], rows]
                row |= _describe_loss((events - hazards) ** 2 @ weights, (events @ weights) * (1 - events @ weights))
            yield row
            rows = rows[~events]


def _describe_loss(loss: float, constant_loss: float) -> Row:
    r_squared = 1 - loss / constant_loss if constant_loss > 1e-20 else np.nan
    return {"status": "fitted", "loss": loss, "r_squared": r_squared}


def _get_sort_key(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Order by regimen, cause, horizon and node. Causes may have types that do not compare."""
    return row[0], str(row[1]), row[2], row[3]
