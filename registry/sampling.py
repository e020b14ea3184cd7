"""Samples that are not simple random ones: unequal selection, unrecorded treatments and clusters."""

import numpy as np
import pandas as pd
from scipy.special import expit

from cleverly.evidence import Law, Sampler
from registry.populations import effect, modified, stratified, targets

weighted = Law("population", **modified.nodes, targets={"ate": effect, "att": targets["att"], "par": targets["par"]})


def draw_survey_sample(rng, n):
    population, _ = weighted.draw(rng, 6 * n)
    probability = expit(-0.6 + 0.6 * population.W + 1.2 * population.Y * (1 - 2 * population.A))
    return population.assign(weight=1 / probability)[rng.random(6 * n) < probability].head(n)


survey = Sampler(
    draw_survey_sample,
    {name: weighted.truth(name).value for name in weighted.targets},
    name="survey",
    about="People are sampled with a chance that depends on W, the treatment and the outcome. "
    "The weight is its inverse.",
)


def draw_missing_treatments(rng, n):
    frame, _ = stratified.draw(rng, n)
    recorded = rng.random(n) < expit(1.3 - 0.8 * frame.W - 1.2 * frame.S)
    return frame.assign(A=frame.A.where(recorded), Recorded=recorded * 1)


unrecorded = Sampler(
    draw_missing_treatments,
    {"ate": stratified.truth("ate").value},
    name="unrecorded",
    about="The treatment is missing in about three rows of ten, at random given the covariates.",
)

SIZES = np.array([4, 8, 12, 24])


def draw_cluster_sample(rng, n):
    """n / 12 clusters of independent sizes, so n rows on average."""
    count = n // int(SIZES.mean())
    sizes = rng.choice(SIZES, count)
    cluster = np.arange(count).repeat(sizes)
    shared, response = rng.normal(size=(2, count))[:, cluster]
    w = rng.normal(size=len(cluster))
    a = rng.random(len(cluster)) < expit(0.6 * w)
    effect = 0.2 + sizes[cluster] / 40 + 0.8 * response
    y = 0.7 * w + 0.5 * shared + a * effect + rng.normal(size=len(cluster))
    return pd.DataFrame({"W": w, "A": a * 1, "Y": y, "cluster": cluster})


row_effect = 0.2 + (SIZES**2).sum() / SIZES.sum() / 40
unequal = Sampler(
    draw_cluster_sample,
    {"ey1": row_effect, "ate": row_effect},
    name="unequal",
    about="Clusters of 4 to 24 rows, 12 on average. The effect varies by cluster and grows with its size, "
    "so the mean over rows is not the mean over clusters.",
)
