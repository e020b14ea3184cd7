from dataclasses import replace

from cleverly import IPW, GComputation, SequentialGComputation, SequentialIPW
from tests.battery.adapter import Adapter
from tests.battery.adapters import longitudinal, tmle

NO_MECHANISM = {"test_separation_warns_with_a_finite_estimate": "it has no mechanism to separate"}
ONE_MODEL = {"test_weights_are_propagated": "it counts two regressions, and this fits one"}
EVENT = {"test_equivariance_to_an_affine_outcome_transform": "an event is 0 or 1"}


def make_builder(estimator_class, roles):
    def build(learner, arms, **settings):
        if "treatment" not in roles:
            settings.pop("g_bounds", None)
        regimens = [{"never": arms[0], "always": arms[1]}] if estimator_class.__name__.startswith("Sequential") else []
        return estimator_class(*regimens, **{f"{role}_learner": learner for role in roles}, **settings)

    return build


def make_point_adapter(estimator_class, roles, exempt):
    build = make_builder(estimator_class, roles)
    return Adapter(
        estimator_class.__name__,
        build,
        tmle.make_sampler(False),
        tmle.ROLES,
        "ey1",
        "ate",
        indicator="delta",
        exempt=exempt,
    )


def make_sequential_adapter(estimator_class, roles, survival, exempt):
    name = estimator_class.__name__ + " survival" * survival
    return replace(
        longitudinal.make_adapter(name, estimator_class, survival, exempt), build=make_builder(estimator_class, roles)
    )


ADAPTERS = [
    make_point_adapter(GComputation, ["outcome"], NO_MECHANISM | ONE_MODEL),
    make_point_adapter(IPW, ["treatment", "missingness"], {}),
    make_sequential_adapter(SequentialGComputation, ["outcome"], False, NO_MECHANISM),
    make_sequential_adapter(SequentialIPW, ["treatment", "censoring"], True, EVENT),
]
