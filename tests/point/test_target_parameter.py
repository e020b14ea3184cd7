"""New estimands, defined here without a change to the package."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pytest

from cleverly import IPW, TMLE, CapabilityError, DataError, load
from cleverly.learners import GLM, CellMeans, Constant
from cleverly.point.estimands import make_contrast
from cleverly.point.nuisances import NuisanceModel
from cleverly.point.targeting import Submodel, TargetParameter
from cleverly.serialization import TRANSIENT, serializable
from tests.point.helpers import ROLES, assert_matches_functional, assert_results_equal

SHAPE = (2, 2, 2, 2, 2)
MASS = np.random.default_rng(3).uniform(0.2, 1, SHAPE)
MASS /= MASS.sum()
EXACT_FRAME = pd.DataFrame(product(*map(range, SHAPE)), columns=["S", "W", "A", "M", "Y"]).assign(mass=MASS.ravel())


@serializable("tests.controlled_direct_effect")
@dataclass(frozen=True)
class ControlledDirectEffect(TargetParameter):
    """E[Y(1, m = 1)] - E[Y(0, m = 1)], with a column, two nuisances and a learner that the package does not know."""

    mediator: str
    mediator_learner: Any = field(default=None, metadata=TRANSIENT)

    def declare_columns(self):
        return {self.mediator: "mediator"}

    def declare_nuisances(self, data):
        return [
            NuisanceModel("mediator", "mediator_learner", self.build_mediator_tasks, self.mediator_learner),
            NuisanceModel("controlled_outcome", "outcome_learner", self.build_outcome_tasks),
        ]

    def declare_contrasts(self, data):
        return {"cde": make_contrast("ate", "controlled1", "controlled0")}

    def build_submodels(self, data, nuisances, g_bounds):
        yield Submodel(
            ("controlled0", "controlled1"),
            data.outcome.scale.to_unit(nuisances["controlled_outcome"]),
            1 / (nuisances.joint_propensity * nuisances["mediator"]).clip(*g_bounds),
            data.follower_masks & (data.extra_columns[self.mediator].values == 1),
        )

    def build_mediator_tasks(self, data, fitter, earlier):
        mediator, queries = data.extra_columns[self.mediator], data.build_counterfactual_designs()
        return [fitter.make_task("mediator_learner", data.build_design(), mediator, queries=queries)]

    def build_outcome_tasks(self, data, fitter, earlier):
        mediator, outcome = data.extra_columns[self.mediator], data.outcome
        controlled = mediator.with_values(np.ones_like(mediator.values))
        queries = tuple(query.with_first_column(controlled) for query in data.build_counterfactual_designs())
        options = {"queries": queries, "training_mask": outcome.observed_mask, "scale": outcome.scale}
        design = data.build_design().with_first_column(mediator)
        return [fitter.make_task("outcome_learner", design, outcome.column, **options)]


class OverlapWeightedEffect(TargetParameter):
    """The effect under the weights g (1 - g), whose influence function has a term for the estimated g."""

    def declare_contrasts(self, data):
        return {"ato": make_contrast("ate", "overlap1", "overlap0")}

    def build_submodels(self, data, nuisances, g_bounds):
        initial = data.outcome.scale.to_unit(nuisances.outcome)
        yield Submodel(("overlap0", "overlap1"), initial, nuisances.treatment[::-1], data.follower_masks)

    def compute_influence(self, data, nuisances, means):
        weights = (data.arm_masks[1] - nuisances.treatment[1]) ** 2 * means.population_mask
        total = means.compute_average(weights, data.units)
        estimates, initial = (
            means.compute_average(values * weights, data.units) / total for values in (means.targeted, means.initial)
        )
        curves = means.compute_residuals(data, means.targeted) + weights * (means.targeted - estimates[:, None])
        return estimates, initial, curves * means.weights / total


def compute_true_cde(mass):
    risk = mass[..., 1, 1] / mass[..., 1, :].sum(axis=-1)
    return (mass.sum(axis=(2, 3, 4)) * (risk[..., 1] - risk[..., 0])).sum() / mass.sum()


def compute_true_ato(mass):
    arm_mass = mass.sum(axis=(3, 4))
    risk, weights = mass[..., 1].sum(axis=-1) / arm_mass, arm_mass.prod(axis=-1) / arm_mass.sum(axis=-1)
    return (weights * (risk[..., 1] - risk[..., 0])).sum() / weights.sum()


def fit_exact_distribution(parameter, outcome_learner=CellMeans):
    learners = {"outcome_learner": outcome_learner(), "treatment_learner": CellMeans()}
    estimator = TMLE(**learners, estimands=parameter, n_folds=1, g_bounds=1e-6)
    return estimator.fit(EXACT_FRAME, outcome="Y", treatment="A", covariates=["W"], strata="S", weights="mass")


@pytest.fixture
def fit_cde(frame, fit):
    def fit_cde(**options):
        return fit(frame, estimands=("ate", ControlledDirectEffect("Delta", GLM())), **options)

    return fit_cde


@pytest.mark.parametrize(
    ("parameter", "name", "functional"),
    [
        (ControlledDirectEffect("M", CellMeans()), "cde", compute_true_cde),
        (OverlapWeightedEffect(), "ato", compute_true_ato),
    ],
)
def test_new_estimand_has_its_efficient_curve_in_every_stratum(parameter, name, functional):
    result = fit_exact_distribution(parameter)
    assert list(result) == [name, f"{name}[S=0]", f"{name}[S=1]"]
    assert_matches_functional(result[name], functional, MASS)
    assert_matches_functional(result[f"{name}[S=1]"], lambda mass: functional(mass[1:]), MASS)


def test_declared_nuisance_repairs_a_misspecified_outcome_regression():
    repaired, biased = (
        fit_exact_distribution(ControlledDirectEffect("M", learner), Constant)["cde"].estimate
        for learner in (CellMeans(), Constant())
    )
    assert repaired == pytest.approx(compute_true_cde(MASS), abs=1e-10)
    assert abs(biased - compute_true_cde(MASS)) > 1e-4


def test_builtin_estimands_are_unchanged_beside_a_new_one(frame, fit, fit_cde):
    assert fit_cde()["ate"].ci == fit(frame)["ate"].ci


def test_score_equations_include_the_new_means(fit_cde):
    table = fit_cde().diagnostics.score_equations().to_frame().set_index("mean")
    assert abs(table.score["controlled1"]) < 1e-10 < abs(table.initial_score["controlled1"])


def test_truncation_curve_equals_refitting(fit_cde):
    table = fit_cde(g_bounds=1e-4).diagnostics.truncation_curve([1e-4, 0.1]).to_frame().query("estimand == 'cde'")
    refits = [fit_cde(g_bounds=bound)["cde"].estimate for bound in (1e-4, 0.1)]
    assert refits[0] != refits[1]
    assert table.estimate.tolist() == pytest.approx(refits, abs=1e-12)


def test_bootstrap_resamples_the_declared_column(fit_cde):
    cde = fit_cde(n_folds=1, n_bootstrap=200)["cde"]
    assert cde.bootstrap.std_error == pytest.approx(cde.std_error, rel=0.2)


def test_repeated_result_survives_saving(fit_cde, tmp_path):
    result = fit_cde(repeats=2)
    result.save(tmp_path / "result")
    loaded = load(tmp_path / "result")
    assert_results_equal(loaded, result, tolerance=0)
    assert repr(loaded.diagnostics.score_equations()) == repr(result.diagnostics.score_equations())


def test_new_estimand_is_labelled_experimental(fit_cde):
    cde = fit_cde(n_folds=1)["cde"]
    assert cde.support == "experimental"
    assert "ControlledDirectEffect" in cde.configuration


def test_declared_column_cannot_be_a_covariate(fit_cde):
    with pytest.raises(DataError, match="as covariate and again as mediator"):
        fit_cde(covariates=["W1", "Delta"])


def test_duplicate_estimand_names_are_rejected(frame, fit):
    with pytest.raises(DataError, match=r"defines \['ato'\] twice"):
        fit(frame, estimands=[OverlapWeightedEffect(), OverlapWeightedEffect()])


def test_sensitivity_rejects_a_new_estimand(fit_cde):
    with pytest.raises(CapabilityError, match="not to cde"):
        fit_cde().sensitivity.evalue("cde")


def test_untargeted_estimator_rejects_a_new_estimand(frame):
    with pytest.raises(CapabilityError, match="only built-in estimands"):
        IPW(estimands=OverlapWeightedEffect()).fit(frame, **ROLES)
