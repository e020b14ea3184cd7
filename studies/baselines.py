"""G-computation and IPW have calibrated sandwich intervals, and each fails where TMLE survives a wrong model."""

from dataclasses import dataclass

from cleverly import IPW, LTMLE, TMLE, GComputation, SequentialGComputation, SequentialIPW
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.confounded import logistic
from registry.panels import make_event_law
from registry.sequential import STATIC, get_roles

BASELINES = ["g-computation", "IPW"]
ESTIMANDS = ["ey1", "ate", "risk_regimen[always @ t=2]", "ate_regimen[always vs never @ t=2]"]
DERIVED = ["rr", "rmst_regimen[always vs never @ t=3]"]
EFFECTS = ESTIMANDS[1::2]


class OpaqueGLM:
    """The same fit as `GLM`, from a learner that does not expose its estimating equations."""

    def cross_predict(self, task):
        return GLM().cross_predict(task)


def fit_baseline(data, method="g-computation", outcome="right", mechanism="right"):
    """Main-terms GLMs in sample, which are correctly specified. A wrong model leaves out every covariate."""
    is_point_treatment = "A" in data
    models = {"right": GLM(), "fixed": OpaqueGLM()}
    regression = {"outcome_learner": models.get(outcome, GLM(formula="A" if is_point_treatment else "1"))}
    learner_roles = ["treatment_learner"] + ["censoring_learner"] * (not is_point_treatment)
    mechanism_learners = dict.fromkeys(learner_roles, models.get(mechanism, GLM(formula="1")))
    estimator_classes, learners = {
        "g-computation": ((GComputation, SequentialGComputation), regression),
        "IPW": ((IPW, SequentialIPW), mechanism_learners),
        "TMLE": ((TMLE, LTMLE), regression | mechanism_learners),
    }[method]
    if is_point_treatment:
        estimator = estimator_classes[0](**learners, n_folds=1, estimands=("ey1", "ate", "rr"))
        estimates = list(estimator.fit(data, outcome="Y", treatment="A", covariates=["W1", "W2"]).values())
    else:
        result = estimator_classes[1](STATIC, **learners, n_folds=1).fit(data, **get_roles(data))
        estimates = [*(result[name] for name in ESTIMANDS[2:]), result.rmst("always", 3, reference="never")]
    if outcome == "fixed":
        return {estimate.name: ev.Estimate(estimate.estimate, estimate.plugin_std_error) for estimate in estimates}
    return {estimate.name: ev.Estimate.of(estimate) for estimate in estimates}


@dataclass(frozen=True, kw_only=True)
class WithoutTheSandwich(ev.Claim):
    """A control: treating the fitted regression as known makes g-computation's standard error too small."""

    def cells(self, source):
        yield ev.Cell([source], [ev.Clause(ev.measures.se_ratio, high=0.80)], "model as known", "control")


def make_necessity_claim(method, model):
    step = f"a right {model} model"
    return ev.Necessity(step, {model: "wrong"}, at={"method": method}, estimands=EFFECTS, replications=600)


study = ev.Study(
    laws=[logistic, make_event_law(2, persistence=1.0)],
    subject=ev.Method(fit_baseline, name="baseline"),
    n=1500,
    seed=92,
    claims=[
        *(ev.Accuracy(at={"method": method}, estimands=ESTIMANDS + DERIVED, replications=4400) for method in BASELINES),
        *(ev.Calibration(at={"method": method}, estimands=ESTIMANDS, replications=4400) for method in BASELINES),
        WithoutTheSandwich(at={"outcome": "fixed"}, estimands=EFFECTS, replications=200),
        make_necessity_claim("g-computation", "outcome"),
        make_necessity_claim("IPW", "mechanism"),
        ev.Robustness(
            {"outcome": "wrong", "mechanism": "wrong"},
            at={"method": "TMLE"},
            estimands=EFFECTS,
            replications=800,
        ),
    ],
    limits=[
        "One decision with two continuous covariates, and two decisions with binary ones, censoring and an event.",
        "Light weights, no clusters and no cross-fitting. All three methods see the same samples.",
    ],
)
