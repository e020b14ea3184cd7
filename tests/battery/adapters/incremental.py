from cleverly import IPSI, LTMLE, MSM, SDR, Incremental
from cleverly.learners import GLM
from tests.battery.adapter import Adapter
from tests.battery.adapters.longitudinal import ROLES, make_sampler

PANEL_OPTIONS = {
    "draw": make_sampler(False),
    "roles": ROLES | {"outcome": "Y"},
    "baseline": "baseline",
    "indicator": "censoring",
}
LINEAR_MSM = MSM(lambda regimen, horizon, baseline: [1, regimen == "high"], ["low", "slope"], design_kind="known")


def make_builder(estimator_class, **fixed_settings):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "censoring_learner"), learner)
        regimens = (Incremental(0.5, treated=arms[1]), Incremental({arms[1]: 2})) if estimator_class is IPSI else arms
        pseudo = GLM("gaussian") if estimator_class is SDR else learner
        return estimator_class(
            dict(zip(("low", "high"), regimens, strict=True)),
            **learners,
            pseudo_learner=pseudo,
            **fixed_settings,
            **settings,
        )

    return build


def make_msm_adapter(estimator_class, *exempt):
    return Adapter(
        f"{estimator_class.__name__} MSM",
        make_builder(estimator_class, msm=LINEAR_MSM),
        mean="msm_regimen[low]",
        effect="msm_regimen[slope]",
        exempt=dict.fromkeys(exempt, "the pooled fluctuation rejects a cell with no event"),
        **PANEL_OPTIONS,
    )


ADAPTERS = [
    Adapter("IPSI", make_builder(IPSI), mean="ey_regimen[high]", effect="ate_regimen[high vs low]", **PANEL_OPTIONS),
    make_msm_adapter(
        LTMLE,
        "test_an_outcome_with_no_event_withholds_the_interval",
        "test_one_event_in_the_whole_sample_crashes_no_learner",
    ),
    make_msm_adapter(SDR),
]
