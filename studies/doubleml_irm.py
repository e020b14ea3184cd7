"""DoubleML's interactive regression model gives valid intervals for the ATE, and agrees with cross-fitted TMLE."""

from sklearn.linear_model import LogisticRegression

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.confounded import logistic


def fit_irm(data):
    """`DoubleMLIRM` with five folds. Unpenalised logistic regressions fit the propensity and each arm's outcome."""
    from doubleml import DoubleMLData, DoubleMLIRM

    learner = LogisticRegression(C=float("inf"))
    model = DoubleMLIRM(DoubleMLData(data, y_col="Y", d_cols="A"), learner, learner, n_folds=5).fit()
    return {"ate": ev.Estimate(model.coef[0], model.se[0], tuple(model.confint().iloc[0]))}


tmle = TMLE(outcome_learner=GLM(), treatment_learner=GLM(), n_folds=5)

study = ev.Study(
    laws=[logistic],
    subject=ev.Method(fit_irm, name="DoubleMLIRM", estimands=["ate"]),
    comparators=[ev.Method(tmle, kind="different estimator", about="It draws its own folds and pools the arms.")],
    n=1000,
    seed=3,
    claims=[ev.Accuracy(), ev.Agreement()],
    limits=["One law with good overlap, in which both nuisance models are right."],
)
