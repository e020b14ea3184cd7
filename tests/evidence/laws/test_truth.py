"""True values and samples of laws, against closed forms and scipy."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

from cleverly.evidence import (
    Bernoulli,
    Beta,
    Categorical,
    Computed,
    Law,
    Normal,
    Plasmode,
    Table,
    Uniform,
    mean,
    odds,
)
from cleverly.exceptions import DeclarationError

P_W = np.array([0.3, 0.4, 0.3])
G, Q = expit(np.arange(3) - 1), expit(np.arange(3)[:, None] - 1 + 0.6 * np.arange(2))


def build_confounded_law(**targets):
    return Law(
        W=Categorical(P_W),
        A=Bernoulli(lambda W: expit(W - 1)),
        Y=Bernoulli(lambda W, A, effect=0.6: expit(W - 1 + effect * A)),
        targets=targets,
    )


TREATED, UNTREATED = mean("Y", A=1), mean("Y", A=0)
M0, M1 = P_W @ Q


@pytest.mark.parametrize(
    ("target", "expected", "scale"),
    [
        (TREATED - UNTREATED, M1 - M0, "identity"),
        (TREATED / UNTREATED, M1 / M0, "log"),
        (odds(TREATED) / odds(UNTREATED), M1 / (1 - M1) / (M0 / (1 - M0)), "log"),
        (1 - UNTREATED / mean("Y"), 1 - M0 / (P_W @ (G * Q[:, 1] + (1 - G) * Q[:, 0])), "identity"),
        ((TREATED - UNTREATED).given(A=1), (P_W * G) @ (Q[:, 1] - Q[:, 0]) / (P_W @ G), "identity"),
        (TREATED.given(lambda W: W > 0), P_W[1:] @ Q[1:, 1] / 0.7, "identity"),
        (mean("Y", A=lambda W: W == 2), P_W @ Q[[0, 1, 2], [0, 0, 1]], "identity"),
        (mean("Y", A=Bernoulli(0.2)), 0.2 * M1 + 0.8 * M0, "identity"),
        (mean("Y", A=lambda A: 1 - A), P_W @ (G * Q[:, 0] + (1 - G) * Q[:, 1]), "identity"),
    ],
)
def test_finite_truths_match_reference(target, expected, scale):
    assert build_confounded_law(t=target).truth("t") == (pytest.approx(expected, abs=1e-14), scale, 0, "enumeration")


def test_node_definitions_are_formatted():
    assert build_confounded_law(t=TREATED).describe_nodes() == [
        "W ~ Categorical((0.3, 0.4, 0.3))",
        "A ~ Bernoulli(expit(W - 1))",
        "Y ~ Bernoulli(expit(W - 1 + effect * A))",
    ]


def test_at_changes_the_truth_of_the_copy_only():
    law = build_confounded_law(ate=TREATED - UNTREATED)
    assert law.at(effect=0).truth("ate").value == 0
    assert law.truth("ate").value == pytest.approx(M1 - M0)


def test_survival_nodes_exist_only_at_risk():
    law = Law(
        C1=Bernoulli(0.9),
        Y1=Bernoulli(0.2, when="C1"),
        C2=Bernoulli(0.8, when=lambda Y1: Y1 == 0),
        Y2=Bernoulli(0.3, when="C2", otherwise=lambda Y1: np.where(Y1 == 1, 1, np.nan)),
        targets={"risk": mean("Y2", C1=1, C2=1)},
    )
    assert law.truth("risk").value == pytest.approx(1 - 0.8 * 0.7)
    data = law.sample(2000, 0)
    assert data.C2.isna().equals(data.Y1 != 0)
    assert (data.Y2[data.Y1 == 1] == 1).all()
    assert data.Y2.isna().equals((data.C1 == 0) | (data.C2 == 0))


@pytest.mark.parametrize(
    ("node", "density"),
    [
        (lambda **options: Normal(0.5, 2, **options), stats.norm(0.5, 2)),
        (lambda **options: Uniform(-1, 3, **options), stats.uniform(-1, 4)),
        (lambda **options: Beta(0.3, 5, (-1, 3), **options), stats.beta(1.5, 3.5, -1, 4)),
    ],
)
def test_quadrature_with_a_declared_break(node, density):
    rule = mean("Y", A=lambda W: W > 0.3)
    law = Law(W=node(breaks=[0.3]), A=Bernoulli(0.5), Y=Bernoulli(lambda W, A: expit(W + A)), targets={"t": rule})
    low, high = density.support()
    pieces = [
        integrate.quad(lambda w, a=a: expit(w + a) * density.pdf(w), *limits)[0]
        for a, limits in enumerate([(low, 0.3), (0.3, high)])
    ]
    assert law.truth("t").method == "quadrature"
    assert law.truth("t").value == pytest.approx(sum(pieces), abs=1e-8)
    assert stats.kstest(law.sample(4000, 1).W, density.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("low", "high"), [(0.05, np.inf), (0.10, 0.15)])
def test_undeclared_jump_falls_back_to_simulation_with_a_stated_error(low, high):
    law = Law(W=Normal(), Y=Computed(lambda W: (low < W) & (high > W)), targets={"t": mean("Y")})
    truth = law.truth("t")
    assert truth.method == "simulation"
    assert 0 < truth.error < 1e-4
    assert abs(truth.value - (stats.norm.cdf(high) - stats.norm.cdf(low))) < 2 * truth.error


@pytest.fixture
def large_law():
    return Law(
        **{name: Normal() for name in "abcdefgh"},
        Y=Normal(lambda a, b, c, d, e, f, g, h: np.exp((a + b + c + d + e + f + g + h) / 4)),
        targets={"t": mean("Y")},
    )


def test_truth_of_law_too_large_to_enumerate_is_simulated(large_law):
    truth = large_law.truth("t")
    assert truth.method == "simulation"
    assert abs(truth.value - np.exp(0.25)) < 2 * truth.error < 2e-3


def test_law_too_large_to_enumerate_has_no_bound(large_law):
    with pytest.raises(DeclarationError, match=r"[\d,]+ paths, and the limit is 2,000,000"):
        large_law.efficient_sd("t")


@pytest.fixture
def clustered_law():
    return Law(
        U=Normal(latent=True, cluster=True),
        A=Categorical([0.2, 0.8], ["z", "a"], cluster=True),
        Y=Computed(lambda U, A: U + 10 * (A == "z")),
        cluster_size=[2, 3],
        targets={"t": mean("Y", A="z")},
    )


def test_sample_omits_latent_nodes(clustered_law):
    assert list(clustered_law.sample(501, 0)) == ["A", "Y", "cluster"]


def test_string_levels_become_categories_in_declared_order(clustered_law):
    assert list(clustered_law.sample(501, 0).A.cat.categories) == ["z", "a"]


def test_plan_sets_a_string_level(clustered_law):
    assert clustered_law.truth("t").value == pytest.approx(10)


def test_cluster_level_nodes_are_drawn_once_per_cluster(clustered_law):
    data = clustered_law.sample(501, 0)
    assert data.cluster.tolist()[:7] == [0, 0, 1, 1, 1, 2, 2]
    assert (data.groupby("cluster").Y.nunique() == 1).all()
    assert data.Y.nunique() == data.cluster.nunique()


COVARIATES = pd.DataFrame({"age (y)": [30, 40, 50, 50], "x": [0.5, 1.0, 2.0, 4.0], "sex": ["f", "m", "f", "f"]})


@pytest.fixture
def plasmode():
    outcome = Normal(lambda x, sex, A: A * x * (sex == "f"))
    return Plasmode(COVARIATES, A=Bernoulli(0.5), Y=outcome, targets={"ate": TREATED - UNTREATED})


def test_plasmode_truth_is_the_mean_over_the_real_rows(plasmode):
    assert plasmode.truth("ate").value == pytest.approx(6.5 / 4)


def test_plasmode_resamples_complete_rows(plasmode):
    sample = plasmode.sample(200, 0)[list(COVARIATES)].astype({"sex": str})
    assert set(sample.itertuples(index=False, name=None)) == set(COVARIATES.itertuples(index=False, name=None))


def test_plasmode_columns_have_the_covariate_role(plasmode):
    assert plasmode.roles()["covariates"] == list(COVARIATES)


def test_plasmode_rejects_missing_covariates():
    with pytest.raises(DeclarationError, match="x is missing in 1 rows"):
        Plasmode(COVARIATES.assign(x=[1, 2, 3, None]), targets={"t": mean("x")})


@pytest.mark.parametrize(
    ("nodes", "target", "message"),
    [
        ({"Y": Categorical([0.5, 0.4])}, mean("Y"), "node Y: the probabilities sum to 0.9"),
        ({"A": Bernoulli(0.5), "Y": Bernoulli(lambda A: A / 2)}, TREATED.given(Y=1), "only natural values"),
        ({"Y": Bernoulli(1.2)}, mean("Y"), r"outside \[0, 1\]"),
        ({"Age": Normal(), "Y": Normal(lambda age: age)}, mean("Y"), "no node 'age'; did you mean 'Age'"),
        ({"Y": Normal(lambda W: W), "W": Normal()}, mean("Y"), "W does not precede it"),
        ({"Y": Normal()}, mean("Y", B=1), "no node 'B'"),
        (
            {"A": Categorical([0.5, 0.5], ["a", "b"]), "Y": Normal(lambda A: A == "a")},
            mean("Y", A="c"),
            "no level 'c'",
        ),
        ({"D": Bernoulli(0.5), "Y": Normal(when="D")}, mean("Y"), "missing for some units"),
        (
            {"W": Categorical([0.5, 0.2, 0.3]), "Y": Bernoulli(Table([0.1, 0.2], "W"))},
            mean("Y"),
            "has no entry",
        ),
        ({"Y": Normal(lambda: 1 / 0)}, mean("Y"), "node Y: ZeroDivisionError"),
        ({"Y": Normal(-1)}, mean("Y").on_scale("log"), "cannot be judged on the log scale"),
        ({"A": Bernoulli(0.5), "Y": Normal(lambda A: A)}, mean("Y", A=2), "sets A to 2"),
    ],
)
def test_invalid_law_raises_with_its_cause(nodes, target, message):
    with pytest.raises(DeclarationError, match=message):
        Law(**nodes, targets={"t": target}).truth("t")
