"""Laws with a binary treatment and continuous confounders, in which main-terms GLMs are correctly specified."""

from scipy.special import expit

from cleverly.evidence import Bernoulli, Law, Normal, Uniform, mean, odds

treated, untreated = mean("Y", A=1), mean("Y", A=0)
differences = {"ey0": untreated, "ey1": treated, "ate": treated - untreated}

logistic = Law(
    "logistic",
    W1=Normal(),
    W2=Uniform(-1, 1),
    A=Bernoulli(lambda W1, W2: expit(0.5 * W1 - 0.6 * W2)),
    Y=Bernoulli(lambda W1, W2, A, effect=0.6: expit(-0.4 + effect * A + 0.8 * W1 + 0.5 * W2)),
    targets={**differences, "rr": treated / untreated, "or": odds(treated) / odds(untreated)},
    about="Both nuisances are logistic in the covariates. `effect` is the conditional log odds ratio.",
)

clustered = Law(
    "clustered",
    U=Normal(sd=0.6, latent=True, cluster=True),
    V=Normal(cluster=True),
    W=Normal(),
    A=Bernoulli(lambda V: expit(0.4 * V), cluster=True),
    Y=Normal(lambda U, V, W, A: 0.5 * A + 0.5 * V + 0.7 * W + U),
    cluster_size=10,
    targets=differences,
    about="Whole clusters are treated, and their members share an unmeasured effect on the outcome.",
)
