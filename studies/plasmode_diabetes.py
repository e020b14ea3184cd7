"""Cross-fitted TMLE gives valid intervals on real covariates, with their skew and their collinearity.

The covariates are the baseline measurements of the diabetes patients in Efron, Hastie, Johnstone and Tibshirani,
"Least Angle Regression", Annals of Statistics (2004), as scikit-learn ships them. Treatment and outcome are simulated.
"""

from scipy.special import expit
from sklearn.datasets import load_diabetes

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM, Constant


def compute_propensity(age, bmi, s5, confounding=1.0):
    return expit(confounding * (0.015 * (age - 50) + 0.08 * (bmi - 26) + 0.5 * (s5 - 4.6)))


def compute_risk(sex, bmi, bp, s5, A):
    return expit(-0.3 - 0.5 * A + 0.3 * (sex == 2) + 0.12 * (bmi - 26) + 0.02 * (bp - 95) + 0.8 * (s5 - 4.6))


law = ev.Plasmode(
    load_diabetes(as_frame=True, scaled=False).data,
    "diabetes",
    A=ev.Bernoulli(compute_propensity),
    Y=ev.Bernoulli(compute_risk),
    targets={"ate": ev.mean("Y", A=1) - ev.mean("Y", A=0)},
    about="`confounding` scales the log odds of treatment.",
)

study = ev.Study(
    laws=[law],
    subject=TMLE(outcome_learner=GLM(), treatment_learner=GLM()),
    n=[500, 2000],
    grid={"confounding": [0.5, 1.0, 1.5]},
    seed=4,
    claims=[
        ev.Accuracy(),
        ev.Robustness(
            {"outcome_learner": Constant(), "treatment_learner": Constant()},
            at={"n": 2000, "confounding": 1.0},
        ),
    ],
    limits=["Treatment and outcome are logistic in the covariates, so main-terms GLMs are right."],
)
