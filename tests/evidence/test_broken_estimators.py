"""A TMLE with injected defects, compared with R's tmle, fails the matching cells and exits with status 1."""

from cleverly import evidence as ev

STUDY_SOURCE = """
from cleverly import TMLE, evidence as ev
from cleverly.learners import GLM
from registry.confounded import logistic

def fit(data, law, defect="none"):
    ate = TMLE(outcome_learner=GLM(), treatment_learner=GLM(), n_folds=1).fit(data, **law.roles())["ate"]
    if defect == "fails unless covering" and not ate.ci[0] <= law.truth("ate").value <= ate.ci[1]:
        raise RuntimeError("did not converge")
    value = ate.initial_estimate if defect == "untargeted" else ate.estimate
    std_error = ate.std_error * (0.7 if defect == "shrunk" else 1)
    return {"ate": ev.Estimate(value, std_error, initial_estimate=ate.initial_estimate)}

study = ev.Study(
    laws=[logistic], subject=ev.Method(fit, estimands=["ate"]), n=500, seed=1, replications=1000,
    comparators=[ev.RFunction("tmle.R", packages={"tmle": "2.1.1"}, same_targeting=True, replications=30)],
    grid={"defect": ["none", "untargeted", "shrunk", "fails unless covering"]},
    claims=[ev.Accuracy(comparators=False), ev.Agreement()],
)
"""


def test_each_defect_fails_its_cell(workspace, pin_r):
    pin_r(workspace)
    ev.copy(["tmle.R", "confounded"], root=workspace.root)
    workspace.write("studies/mean.py", STUDY_SOURCE)
    assert workspace.run_cli("run").returncode == 1
    outcome = workspace.gate(quick=True)["mean"]
    assert (outcome.status, outcome.errors) == (1, [])
    results = {(result.cell.scenario.partition("defect=")[2], result.cell.table): result for result in outcome.verdicts}
    assert results["", "accuracy"].verdict == results["", "agreement"].verdict == "pass"
    untargeted, shrunk, selective = (
        results["untargeted", "agreement"],
        results["shrunk", "accuracy"],
        results["fails unless covering", "accuracy"],
    )
    assert untargeted.verdict == shrunk.verdict == selective.verdict == "fail"
    assert untargeted.deciding_result.clause.measure.name == "targeting_gap"
    assert shrunk.measures["se_ratio_high"] < 0.8
    assert (selective.exceeds_failure_budget, selective.measures["coverage"]) == (True, 1)
