"""The nuisance fitter resolves learners by keyword and node, and returns what each fit reports."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from cleverly import DataError, DataWarning
from cleverly.data import Column, Design, Folds, Units
from cleverly.learners import GLM, Constant, NuisanceConfig, NuisanceFitter, SuperLearner, is_parametric

RNG = np.random.default_rng(0)
DESIGN = Design((Column("x", RNG.normal(size=90)),), 90)
RESPONSE = Column("y", 1.0 * (RNG.logistic(size=90) < DESIGN.columns[0].values))
FOLDS = Folds(np.arange(90) % 3, 3)


class FailingLearner:
    def cross_predict(self, task):
        raise RuntimeError("failed")


def make_fitter(learner, **options):
    return NuisanceFitter(NuisanceConfig({"outcome_learner": learner}, **options), Units.from_row_count(90), FOLDS, 0)


def test_none_resolves_to_the_default_learner():
    assert isinstance(make_fitter(None).get_learner("outcome_learner"), SuperLearner)
    assert make_fitter(None, default_learner=GLM).get_learner("outcome_learner") == GLM()


def test_a_list_gives_each_node_its_learner():
    fitter = make_fitter([GLM(), Constant()], node_count=2)
    assert [fitter.get_learner("outcome_learner", node) for node in (1, 2)] == [GLM(), Constant()]


@pytest.mark.parametrize(
    ("learners", "message"), [([GLM()], "lists 1 learners for 2 nodes"), ([GLM(), "glm"], "has no fit method")]
)
def test_check_learners_validates_every_node(learners, message):
    with pytest.raises(DataError, match=message):
        make_fitter(learners, node_count=2).check_learners()


@pytest.mark.parametrize("per_fold", [False, True])
def test_dropped_member_is_returned_with_its_context(per_fold):
    fitter = make_fitter(SuperLearner([GLM(), FailingLearner()]))
    task = fitter.make_task("outcome_learner", DESIGN, RESPONSE, node=2, regimen="always")
    with pytest.warns(DataWarning, match="FailingLearner was dropped"):
        fit = fitter.fit_by_fold(task, per_fold)
    assert fit.dropped_learners == {"outcome_learner at node 2 of 'always': FailingLearner": "RuntimeError: failed"}


@pytest.mark.parametrize("learner", [GLM(), Constant(), LogisticRegression()], ids=repr)
def test_per_fold_predictions_contain_the_out_of_fold_predictions(learner):
    fitter = make_fitter(learner)
    task = fitter.make_task("outcome_learner", DESIGN, RESPONSE)
    actual = FOLDS.select_own_fold(fitter.fit_by_fold(task, per_fold=True).predictions)
    np.testing.assert_allclose(actual, fitter.fit(task).predictions, rtol=0, atol=1e-9)


def test_a_constant_target_skips_the_learner():
    fitter = make_fitter(FailingLearner())
    task = fitter.make_task("outcome_learner", DESIGN, Column("y", np.ones(90)))
    np.testing.assert_array_equal(fitter.fit(task).predictions, np.ones((1, 1, 90)))


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        (GLM(), True),
        (GLM("gaussian"), False),
        (LogisticRegression(), True),
        (LinearRegression(), False),
        (SuperLearner(), False),
        (SuperLearner([Constant(), LogisticRegression()]), True),
    ],
    ids=repr,
)
def test_requires_unit_target(learner, expected):
    assert make_fitter(learner).get_learner("outcome_learner").requires_unit_target is expected


def test_only_a_glm_with_unchanged_fitting_methods_is_parametric():
    class Subclass(GLM):
        pass

    class OverridingSubclass(GLM):
        def cross_predict(self, task):
            return super().cross_predict(task).clip(0.1, 0.9)

    assert is_parametric(GLM()) and is_parametric(Subclass())
    assert not any(map(is_parametric, [OverridingSubclass(), GLM, Constant(), LogisticRegression(), None]))
