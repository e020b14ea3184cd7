"""The collaborative estimators without a selection step: C-TMLE0 and outcome-adaptive TMLE."""

import numpy as np
from case import FIT_OPTIONS, make_fit_call, register_workload


def make_ctmle_call(case, frame, roles, fold_count, **options):
    defaults = case.make_classifiers("outcome", "treatment", "missingness") | FIT_OPTIONS
    defaults["estimands"] = ["ey0", "ey1", "ate"]
    estimator = case.import_object("CTMLE")(**defaults | case.get_fold_options(fold_count) | options)
    return make_fit_call(estimator, frame, roles)


@register_workload("ctmle0", fold_count=10)
@register_workload("ctmle0-in-sample", fold_count=1)
@register_workload("ctmle0-penalties", fold_count=10, lambdas=(0.01, 0.012))
def prepare_lasso_pair(case, fold_count, **options):
    return make_ctmle_call(case, *case.draw_point_data(), fold_count, strategy="derivative", **options)


@register_workload("ctmle0-learners")
def prepare_learner_pair(case):
    from sklearn.dummy import DummyClassifier

    candidates = (case.make_classifier(), DummyClassifier() if case.is_peer else case.make_learner("Constant"))
    return make_ctmle_call(case, *case.draw_point_data(), 10, strategy="derivative", treatment_candidates=candidates)


@register_workload("oat-shared")
def prepare_shared_design(case):
    return make_ctmle_call(case, *case.draw_point_data(), 10, strategy="oat", oat_design="shared")


@register_workload("oat-strata-missing")
def prepare_stratified_missing_outcomes(case):
    frame, roles = case.draw_point_data()
    observed = case.draw_bernoulli(1.5 + 0.5 * frame.W1)
    frame = frame.assign(S=case.draw_bernoulli(0), Delta=observed, Y=np.where(observed, frame.Y, np.nan))
    roles |= {"covariates": [*roles["covariates"], "S"], "strata": "S", "delta": "Delta"}
    return make_ctmle_call(case, frame, roles, 5, strategy="oat")


@register_workload("oat-stack", fold_count=5, uses_learners=False)
@register_workload("oat-stack-in-sample", fold_count=1, uses_learners=False)
def prepare_stacked_equations(case, fold_count):
    """The outcome model has slopes by arm. The propensity model is cubic in the logit of the predicted outcome."""
    frame, roles = case.draw_point_data()
    if case.is_peer:
        outcome_learner = case.make_learner("ParametricOutcome")
        treatment_learner = case.make_learner("ParametricMechanism")
    else:
        outcome_learner = case.make_learner("GLM", formula=f"A * ({' + '.join(roles['covariates'])})")
        treatment_learner = case.make_learner("GLM", formula="poly(logit(Q), 3)")
    learners = {"outcome_learner": outcome_learner, "treatment_learner": treatment_learner}
    return make_ctmle_call(case, frame, roles, fold_count, strategy="oat", **learners)
