"""Efficient influence curves, efficiency bounds and oracles."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit

from cleverly.evidence import Bernoulli, Computed, Law, Normal, Table, mean
from cleverly.exceptions import DeclarationError


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 2**32))
def test_influence_curve_equals_complex_step_derivative_of_g_formula(seed):
    """Two treatments, a rule, a random policy, a plan that reads the natural value, and a latent cause."""
    rng = np.random.default_rng(seed)

    def build_node(*parents, **options):
        return Bernoulli(Table(rng.uniform(0.1, 0.9, [2] * len(parents)), *parents), **options)

    rule_mean = mean("Y", A=lambda W: 1 - W, B=Bernoulli(lambda L: 0.2 + 0.5 * L))
    law = Law(
        U=Bernoulli(0.4, latent=True),
        W=build_node("U"),
        A=build_node("W"),
        L=build_node("U", "W", "A"),
        B=build_node("A", "L"),
        Y=build_node("U", "A", "L", "B"),
        targets={"t": rule_mean / mean("Y", A=1, B=lambda B, L: B * L).given(A=0)},
    )
    data = law.exact_data()
    assert list(data.iloc[:, :5].itertuples(index=False, name=None)) == list(itertools.product([0, 1], repeat=5))

    def evaluate_g_formula(weights):
        joint = weights.reshape([2] * 5) / weights.sum()
        marginals = [joint.sum(axis=tuple(range(k + 1, 5))) for k in range(5)]
        w, a, m, b, y = [marginals[0]] + [marginals[k] / marginals[k - 1][..., None] for k in range(1, 5)]
        numerator = denominator = 0
        for i, j, k in itertools.product([0, 1], repeat=3):
            policy = 0.2 + 0.5 * j if k else 0.8 - 0.5 * j
            numerator += w[i] * m[i, 1 - i, j] * policy * y[i, 1 - i, j, k, 1]
            denominator += w[i] * a[i, 0] * m[i, 1, j] * b[i, 1, j, k] * y[i, 1, j, k * j, 1]
        return np.log(numerator / (denominator / (w @ a[:, 0])))

    weights = data.weight.to_numpy()
    derivative = [evaluate_g_formula(weights + 1e-30j * unit).imag / 1e-30 for unit in np.eye(32)]
    np.testing.assert_allclose(law.efficient_curve("t"), derivative, atol=1e-10)
    assert law.efficient_sd("t") == pytest.approx(np.sqrt(weights @ np.square(derivative)))


def test_bound_with_continuous_covariate_equals_hahn_bound():
    law = Law(
        W=Normal(),
        A=Bernoulli(lambda W: expit(0.5 * W)),
        Y=Normal(lambda W, A: A * W, lambda A: 1 + A),
        targets={"ate": mean("Y", A=1) - mean("Y", A=0)},
    )
    bound = integrate.quad(lambda w: (4 / expit(0.5 * w) + 1 / expit(-0.5 * w) + w**2) * stats.norm.pdf(w), -12, 12)[0]
    assert law.efficient_sd("ate") == pytest.approx(np.sqrt(bound), rel=1e-6)


def test_a_plan_outside_the_support_has_no_bound():
    law = Law(W=Bernoulli(0.5), A=Bernoulli(lambda W: 0.5 * W), Y=Normal(lambda A: A), targets={"t": mean("Y", A=1)})
    assert law.truth("t").value == pytest.approx(1)
    with pytest.raises(DeclarationError, match="zero observed probability"):
        law.efficient_sd("t")


@pytest.mark.parametrize("proxy", [Normal(lambda U: U), Computed(lambda U, E: U + 0.7 * E)])
def test_a_continuous_proxy_of_a_latent_node_has_no_bound(proxy):
    latent_nodes = {name: Normal(latent=True) for name in "UE"}
    law = Law(**latent_nodes, W=proxy, A=Bernoulli(0.5), Y=Normal(lambda U, A: U + A), targets={"t": mean("Y", A=1)})
    with pytest.raises(DeclarationError, match="W is continuous with a latent cause"):
        law.efficient_sd("t")


def test_oracle_marginalises_latent_nodes():
    law = Law(
        U=Bernoulli(0.3, latent=True),
        W=Normal(lambda U: U),
        A=Bernoulli(lambda U: 0.2 + 0.5 * U),
        Y=Normal(lambda U, W, A: 2 * U + W + A),
        targets={"t": mean("Y", A=1)},
    )
    data = pd.DataFrame({"W": [-1.0, 0.3, 2.0], "A": [1, 0, 1]})
    odds = 0.3 / 0.7 * np.exp(data.W - 0.5)
    np.testing.assert_allclose(law.oracle("A").predict_proba(data)[:, 1], 0.2 + 0.5 * odds / (1 + odds))
    odds *= np.where(data.A, 0.7 / 0.2, 0.3 / 0.8)
    np.testing.assert_allclose(law.oracle("Y").predict(data), 2 * odds / (1 + odds) + data.W + data.A)
    assert law.oracle("A").classes_.tolist() == [0, 1]
