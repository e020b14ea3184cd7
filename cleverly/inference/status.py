"""The inference status of an estimate. Every status except `INFLUENCE_CURVE` withholds its interval."""

from collections.abc import Iterable

from cleverly.data import Units
from cleverly.data.arrays import BoolArray, IndexArray

INFLUENCE_CURVE = "influence_curve"
FEW_CLUSTERS = "few_cluster_plugin"
CONSTANT_NODE = "constant_node_plugin"
UNSOLVED_SCORE = "unsolved_score_plugin"
WORKING_MECHANISM = "working_mechanism_plugin"
GENERATED_DESIGN = "generated_design_plugin"
STACK_FAILURE = "stack_failure_plugin"
LEARNED_NUISANCE = "learned_nuisance_plugin"

MIN_CLUSTERS = 20  # for an interval
MIN_CLUSTERS_PER_ARM = MIN_CLUSTERS // 2  # matters when whole clusters are treated
MIN_CLUSTERS_FOR_NORMAL = 40  # with fewer, the reference distribution is Student's t and there is no band

WITHHELD_REASONS = {
    FEW_CLUSTERS: (
        f"fewer than {MIN_CLUSTERS} clusters, or fewer than {MIN_CLUSTERS_PER_ARM} in an arm, "
        "cannot support the variance estimate"
    ),
    CONSTANT_NODE: "an outcome that the estimate depends on is constant, so the influence curve omits its variance",
    UNSOLVED_SCORE: "the targeting step did not solve its score equation",
    WORKING_MECHANISM: "the propensity model was selected for the outcome, and the influence curve treats it as correct",
    GENERATED_DESIGN: "the propensity model uses a fitted outcome regression, which the influence curve treats as fixed",
    STACK_FAILURE: "the stacked estimating equations of the parametric models have no regular solution",
    LEARNED_NUISANCE: "an untargeted estimate has a sandwich variance only if every learner is a GLM",
}


def get_sample_status(units: Units, followers: BoolArray | IndexArray, population: BoolArray | None = None) -> str:
    """Get the status that the cluster counts allow for a mean over `population`, estimated from `followers`."""
    if units.clusters is None:
        return INFLUENCE_CURVE
    cluster_count = units.count if population is None else units.count_units(population)
    has_few_clusters = cluster_count < MIN_CLUSTERS or units.count_units(followers) < MIN_CLUSTERS_PER_ARM
    return FEW_CLUSTERS if has_few_clusters else INFLUENCE_CURVE


def combine_statuses(statuses: Iterable[str]) -> str:
    """Get the status of a function of several estimates: the first of theirs that withholds an interval."""
    for status in statuses:
        if status in WITHHELD_REASONS:
            return status
    return INFLUENCE_CURVE


def get_degrees_of_freedom(units: Units) -> int | None:
    """Get J - 2 for J < 40 clusters, and otherwise None, which selects the normal distribution."""
    return max(units.count - 2, 1) if units.clusters is not None and units.count < MIN_CLUSTERS_FOR_NORMAL else None
