"""The inputs of the omitted-variable bound, from a point-treatment fit."""

import numpy as np

from cleverly.inference import Estimates
from cleverly.point.fit import PointFit
from cleverly.sensitivity import OMITTED_VARIABLE_ELEMENTS


def estimate_bound_elements(fit: PointFit, estimates: Estimates, name: str) -> Estimates:
    """Return one split's estimate of `name`, a mean or a difference over one population B, with sigma^2 and nu^2.

    The Riesz representer is alpha = sum_a +-I_a H_a / P(B), and the functional applied to it is
    m(alpha) = B sum_a H_a / P(B)^2. nu^2 is the mean of 2 m(alpha) - alpha^2, which is insensitive to small errors
    in H. If that is 10% below the minimum of nu^2 (1 for a mean, 4 for a difference), it is the mean of alpha^2.
    sigma^2 uses the initial regression, and is zero on a row with no outcome. In a stratum, both are stratum means.
    """
    data, means, index = fit.data, fit.plan.estimands[name].means, estimates.get_index(name)
    group, _ = fit.find_targeted_mean(means[0].name)
    mean_indices = [group.names.index(mean.name) for mean in means]
    weights, row_count = data.units.weights, data.units.included_count
    if means[0].stratum:
        weights = weights * data.stratum_masks[means[0].stratum]
        weights *= row_count / weights.sum()
    is_marginal = means[0].conditioning_arm is None
    population_fraction = 1.0 if is_marginal else weights @ group.population_mask / row_count
    doubled_indicator = 2.0 if is_marginal else group.population_mask * (2 / population_fraction)  # 2 B / P(B)

    covariates = group.clever_covariates[mean_indices]
    squared_representer = ((group.follower_masks[mean_indices] * covariates).sum(axis=0) / population_fraction) ** 2
    nu2_terms = covariates.sum(axis=0) * (doubled_indicator / population_fraction) - squared_representer
    if not weights @ nu2_terms / row_count > 0.9 * len(means) ** 2:
        nu2_terms = squared_representer
    sigma2_terms = (data.follower_masks * (data.outcome.column.values - fit.nuisances.outcome)).sum(axis=0) ** 2
    sigma2, nu2 = weights @ sigma2_terms / row_count, weights @ nu2_terms / row_count

    sigma2_curve, nu2_curve = (sigma2_terms - sigma2) * weights, (nu2_terms - nu2 * (doubled_indicator - 1)) * weights
    curves = np.array([estimates.influence[index], sigma2_curve, nu2_curve])
    values, statuses = np.array([estimates.estimates[index], sigma2, nu2]), (estimates.statuses[index],) * 3
    return Estimates.from_influence(
        OMITTED_VARIABLE_ELEMENTS, values, values, curves, statuses, data.units, fit.inference
    )
