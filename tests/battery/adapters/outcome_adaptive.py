from dataclasses import replace

from cleverly import CTMLE
from cleverly.learners import Constant
from tests.battery.adapter import Adapter
from tests.battery.adapters.tmle import ROLES, make_sampler

COMPLETE_CASE_ROLES = {key: value for key, value in ROLES.items() if key != "delta"}
NO_CLUSTERS = dict.fromkeys(
    (
        "test_singleton_clusters_equal_independent_rows",
        "test_every_interval_uses_the_cluster_variance",
        "test_a_saved_result_round_trips",
        "test_fewer_clusters_than_folds",
        "test_a_cluster_bootstrap_survives_saving",
    ),
    "it rejects id=",
)


class PluginAdapter(Adapter):
    """Shows a withheld interval's diagnostic as the interval, so that the invariants reach it."""

    def fit(self, frame, **options):
        result = super().fit(frame, **options)
        statuses = ("influence_curve" if item == "generated_design_plugin" else item for item in result.statuses)
        return replace(result, statuses=tuple(statuses))


def make_builder(strategy, partner=None, **fixed_settings):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "missingness_learner"), learner)
        pair = {} if partner is None else {"treatment_candidates": (learner, partner)}
        return CTMLE(strategy=strategy, **learners, **pair, **fixed_settings, **settings)

    return build


def draw_complete_cases(seed):
    frame = make_sampler(True)(seed, 400)
    return frame[frame.Delta == 1].drop(columns="Delta").reset_index(drop=True)


ADAPTERS = [
    Adapter(
        "C-TMLE0",
        make_builder("derivative", Constant()),
        make_sampler(False),
        ROLES,
        "ey1",
        "ate",
        indicator="delta",
        exempt={"test_weights_are_propagated": "its constant learner is the partner too"},
    ),
    PluginAdapter(
        "outcome-adaptive, stacked",
        make_builder("oat", estimands=("ey", "ate", "ey_obs", "par")),
        draw_complete_cases,
        COMPLETE_CASE_ROLES,
        "ey1",
        "ate",
        exempt=NO_CLUSTERS,
    ),
    PluginAdapter(
        "outcome-adaptive, missing outcomes",
        make_builder("oat"),
        make_sampler(False),
        ROLES,
        "ey1",
        "ate",
        indicator="delta",
        exempt=NO_CLUSTERS,
    ),
]
