"""The per-horizon hazard TMLE is accurate for risks and incidences, and matches R's survtmle."""

from cleverly import evidence as ev
from registry.hazards import (
    MISSPECIFIED,
    POLICIES,
    clustered,
    get_roles,
    make_estimator,
    one_cause,
    policies,
    two_causes,
    weighted,
)
from registry.sequential import STATIC, draw_seed

ONE_CAUSE_ESTIMANDS = [name for name in one_cause.targets if name.endswith("t=3]")]
TWO_CAUSE_ESTIMANDS = [name for name in two_causes.targets if name.endswith("t=3]")]
EFFECTS = ["ate_regimen[always vs never @ t=3]", "ate_regimen[always vs never, relapse @ t=3]"]
TWO_VISIT_EFFECT = ["ate_regimen[always vs never @ t=2]"]


def fit_hazard_tmle(data, rng, hazards="glm", mechanism="glm", n_folds=1, weights="weight", id="cluster"):
    """Main-terms GLMs at each visit. A "constant" learner ignores the arm and the baseline.

    Weights and clusters are used where the law has them.
    """
    regimens = POLICIES if data["A"].max() == 2 else STATIC
    design = {role: name for role, name in (("weights", weights), ("id", id)) if name in data}
    fit = make_estimator(regimens, hazards, mechanism, n_folds=n_folds, random_state=draw_seed(rng)).fit
    return fit(data, **get_roles(data), **design)


def make_survtmle_comparator(law, estimands, replications, **options):
    return ev.RFunction(
        "survtmle.R",
        name=f"survtmle, {law.name}",
        packages={"survtmle": "1.1.3.9000"},
        laws=[law.name],
        estimands=estimands,
        replications=replications,
        **options,
    )


study = ev.Study(
    laws=[one_cause, two_causes],
    subject=ev.Method(fit_hazard_tmle, name="hazard TMLE"),
    comparators=[
        make_survtmle_comparator(
            one_cause,
            ONE_CAUSE_ESTIMANDS,
            100,
            settings={"hazards": "glm"},
            same_targeting=True,
            about="It is given only the data.",
        ),
        make_survtmle_comparator(
            two_causes,
            [name for name in TWO_CAUSE_ESTIMANDS if name.startswith("ate")],
            200,
            settings={"hazards": "glm", "sweeps": 2},
            about="Its sweeps over two causes do not solve the scores, so it is stopped after three.",
        ),
    ],
    n=1000,
    seed=91,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Accuracy(
            laws=["two causes"], at={"n_folds": 5}, estimands=TWO_CAUSE_ESTIMANDS, comparators=False, replications=1000
        ),
        ev.Accuracy(laws=[policies], at={"n": 1500}, comparators=False, replications=1200),
        ev.Accuracy(laws=[weighted], comparators=False, replications=1000),
        ev.Agreement(at={"hazards": "constant", "n": 600}),
        ev.Robustness(MISSPECIFIED, estimands=EFFECTS, replications=800),
        ev.Necessity("weights", {"weights": None}, laws=[weighted], replications=800),
        ev.Clusters({"id": None}, laws=[clustered], estimands=TWO_VISIT_EFFECT, replications=4000),
    ],
    limits=[
        "At most three visits, two discrete covariates and parametric learners. No cell is empty or full.",
        "Agreement is measured from constant hazards, so that targeting makes the whole adjustment.",
    ],
)
