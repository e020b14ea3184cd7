"""An augmented IPW estimator, built outside the package to show that a new estimator is one file."""

from dataclasses import dataclass

import numpy as np

from cleverly.inference import Estimates, EstimatorResult
from cleverly.inference.status import get_sample_status
from cleverly.point.data import PointData
from cleverly.point.estimands import plan_estimands
from cleverly.point.estimator import PointEstimator
from cleverly.point.nuisances import fit_nuisances
from cleverly.point.options import EstimandOptions, OutcomeLearnerOptions, PropensityLearnerOptions
from cleverly.point.result import build_arm_result


@dataclass(frozen=True, kw_only=True)
class AIPWOptions(EstimandOptions, PropensityLearnerOptions, OutcomeLearnerOptions):
    n_folds: int = 10
    g_bounds: float | tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class AIPW(PointEstimator[EstimatorResult], AIPWOptions):
    """psi = sum w (B Q + I H (Y - Q)) / sum w B, for each mean with population B."""

    def estimate(self, data: PointData) -> EstimatorResult:
        units, scale, options = data.units, data.outcome.scale, self.resolve_inference_options()
        plan = plan_estimands(self.get_estimand_request(), data, self.get_reference_index(data))
        fitter, g_bounds = self.make_fitter(data, self.n_folds, options.seed), data.resolve_g_bounds(self.g_bounds)
        nuisances = fit_nuisances(plan.declare_nuisances(data), data, fitter)

        rows = []
        for submodel in plan.parameters[0].build_submodels(data, nuisances, g_bounds):
            for suffix, stratum in {"": units.included_mask, **data.stratum_masks}.items():
                population = stratum if submodel.population_mask is None else stratum & submodel.population_mask
                weights = units.weights * stratum / units.compute_mean(population)
                for name, initial, covariate, followers in zip(*submodel[:4], strict=True):
                    terms = population * initial + followers * covariate * (data.scaled_outcome - initial)
                    mean, plug_in = np.array([terms, population * initial]) @ weights / units.included_count
                    curve = weights * (terms - population * mean) * scale.width
                    status = get_sample_status(units, followers & stratum, population)
                    rows.append((name + suffix, scale.from_unit(mean), scale.from_unit(plug_in), curve, status))

        names, *arrays, statuses = zip(*rows, strict=True)
        means = Estimates.from_influence(names, *map(np.array, arrays), statuses, units, options)
        return build_arm_result(self, means.map(plan.contrasts), data, nuisances, fitter.folds, g_bounds)
