"""Point-treatment TMLE: its outcome types, estimands, options and learners."""

import numpy as np
import pandas as pd
from case import POINT_OPTIONS, make_fit_call, register_workload
from sklearn.tree import DecisionTreeClassifier

NUISANCES = ("outcome", "treatment", "missingness")
LEARNER_WORKLOAD = {"has_peer": False, "uses_learners": False}


def make_tmle_call(case, frame, roles, fold_count=10, **options):
    defaults = case.make_classifiers(*NUISANCES) | POINT_OPTIONS | case.get_fold_options(fold_count)
    return make_fit_call(case.import_object("TMLE")(**defaults | options), frame, roles)


@register_workload("point", target_speedup=10)
@register_workload("point-in-sample", fold_count=1)
@register_workload("point-ratios", estimands=("rr", "or"))
@register_workload("point-att", estimands=("att", "atc"))
@register_workload("point-attributable", estimands=("par", "paf"))
@register_workload("point-repeats", repeats=3)
@register_workload("point-by-arm", outcome_by_arm=True)
def prepare_binary_outcome(case, **options):
    return make_tmle_call(case, *case.draw_point_data(), **options)


@register_workload("point-continuous")
def prepare_continuous_outcome(case):
    frame, roles = case.draw_point_data(continuous_outcome=True)
    return make_tmle_call(case, frame, roles, outcome_learner=case.make_regressor(), q_bounds=(-9, 9))


@register_workload("point-missing", role="delta")
@register_workload("point-weights", role="weights")
@register_workload("point-clusters", role="id")
@register_workload("point-strata", role="strata")
def prepare_optional_role(case, role):
    frame, roles = case.draw_point_data()
    frame["R"] = {
        "delta": case.draw_bernoulli(1.5 + frame.W0 / 2),
        "weights": case.rng.uniform(0.5, 2, case.row_count),
        "id": np.arange(case.row_count) // 4,
        "strata": case.draw_bernoulli(frame.W1 / 2),
    }[role]
    if role == "delta":
        frame["Y"] = frame.Y.where(frame.R == 1)
    if role == "strata":
        roles["covariates"].append("R")
    return make_tmle_call(case, frame, roles | {role: ["R"] if case.is_peer and role == "strata" else "R"})


@register_workload("point-three-arms")
def prepare_three_arms(case):
    frame, roles = case.draw_point_data()
    frame["A"] = np.array(["low", "middle", "high"])[frame.A + case.draw_bernoulli(frame.W2 / 2)]
    return make_tmle_call(case, frame, roles, estimands=("ey", "ate"))


def draw_discrete_data(case):
    """Return a frame with missing outcomes and one three-level covariate, whatever `case.covariate_count` is."""
    covariate = case.rng.integers(3, size=case.row_count)
    treatment, observed = case.draw_bernoulli(0.4 - 0.5 * covariate), case.draw_bernoulli(covariate - 0.3)
    outcome = np.where(observed, case.draw_bernoulli(treatment * (1 - covariate) + 0.3 * covariate - 0.4), np.nan)
    return pd.DataFrame({"W": covariate * 1.0, "A": treatment, "Delta": observed * 1.0, "Y": outcome})


def make_tree(case):
    return DecisionTreeClassifier(max_depth=5, min_samples_leaf=min(25, case.row_count // 80), random_state=0)


@register_workload("stacked-saturated", uses_learners=False, target_speedup=25)
@register_workload("stacked-trees", uses_learners=False, target_speedup=2, uses_trees=True)
def prepare_stacked_cvtmle(case, uses_trees=False):
    """The peer always uses trees, which fit the same saturated model as `CellMeans`."""
    learner = make_tree(case) if uses_trees or case.is_peer else case.make_learner("CellMeans")
    options = {f"{nuisance}_learner": learner for nuisance in NUISANCES}
    options |= {"g_bounds": (0.01, 0.99), "estimands": ("ey0", "ey1", "ate", "rr", "or")}
    roles = {"outcome": "Y", "treatment": "A", "covariates": ["W"], "delta": "Delta"}
    return make_tmle_call(case, draw_discrete_data(case), roles, **options)


@register_workload("point-default-learners", uses_learners=False, target_speedup=30)
def prepare_default_learners(case):
    frame, roles = case.draw_point_data()
    return lambda: case.import_object("TMLE")(random_state=0).fit(frame, **roles).to_frame()


@register_workload("learner-lasso", class_name="Lasso", **LEARNER_WORKLOAD)
@register_workload("learner-gam", class_name="GAM", **LEARNER_WORKLOAD)
@register_workload("learner-mars", class_name="MARS", **LEARNER_WORKLOAD)
@register_workload("learner-formula", class_name="GLM", formula="W0 * W1 + bs(W2, df=4)", **LEARNER_WORKLOAD)
def prepare_treatment_learner(case, class_name, **options):
    learner = case.make_learner(class_name, **options)
    return make_tmle_call(case, *case.draw_point_data(), fold_count=5, treatment_learner=learner)


@register_workload("stacked-trees-bare", **LEARNER_WORKLOAD)
def prepare_tree_fits(case):
    """Time only the `fit` and `predict_proba` calls that `stacked-trees` requires, on precomputed arrays."""
    covariate, treatment, observed, outcome = draw_discrete_data(case).to_numpy().T
    folds, tasks = np.arange(case.row_count) % 10, []
    observed_design, covariate_design = np.column_stack([treatment, covariate]), covariate[:, None]
    counterfactual_designs = [np.column_stack([np.full_like(treatment, arm), covariate]) for arm in (0, 1)]
    for design, queries, target, row_mask in (
        (observed_design, counterfactual_designs, outcome, observed == 1),
        (covariate_design, [covariate_design], treatment, True),
        (observed_design, counterfactual_designs, observed, True),
    ):
        for fold in range(10):
            training_mask = row_mask & (folds != fold)
            validation_design = np.concatenate([query[folds == fold] for query in queries])
            tasks.append((make_tree(case), design[training_mask], target[training_mask].astype(int), validation_design))
    return lambda: [tree.fit(design, target).predict_proba(query) for tree, design, target, query in tasks]
