"""Laws in which the effect differs between the treated, the untreated and the strata."""

from scipy.special import expit

from cleverly.evidence import Bernoulli, Law, Normal, Uniform, mean

treated, untreated, observed = mean("Y", A=1), mean("Y", A=0), mean("Y")
effect = treated - untreated
targets = {
    "att": effect.given(A=1),
    "atc": effect.given(A=0),
    "ey_obs": observed,
    "par": observed - untreated,
    "paf": (1 - (untreated / observed).on_scale("identity")),
}
nodes = {
    "S": Bernoulli(0.4),
    "W": Uniform(-1.5, 1.5),
    "A": Bernoulli(lambda S, W: expit(0.9 * W + 0.5 * S - 0.3)),
}


def compute_risk(S, W, A):
    return expit(-0.8 + 0.9 * W + 0.4 * S + A * (0.6 + 0.6 * W))


modified = Law(
    "modified",
    **nodes,
    Y=Bernoulli(compute_risk),
    targets=targets,
    about="W raises both the chance of treatment and its effect, so the ATT is well above the ATC.",
)

incomplete = Law(
    "incomplete",
    **nodes,
    Delta=Bernoulli(lambda W, A: expit(1.2 - 0.8 * W + 0.4 * A)),
    Y=Bernoulli(compute_risk, when="Delta"),
    targets={
        "att": (mean("Y", A=1, Delta=1) - mean("Y", A=0, Delta=1)).given(A=1),
        "ey_obs": mean("Y", Delta=1),
        "par": mean("Y", Delta=1) - mean("Y", A=0, Delta=1),
    },
    about="The same, with outcomes missing at random given W and the treatment.",
)

stratified = Law(
    "stratified",
    **nodes,
    Y=Normal(lambda S, W, A: W + 0.5 * S + A * (0.4 + 0.8 * S + 0.3 * W)),
    targets={"ate": effect, "ate[S=0]": effect.given(S=0), "ate[S=1]": effect.given(S=1)},
    about="A normal outcome whose effect is three times as large in one stratum as in the other.",
)
