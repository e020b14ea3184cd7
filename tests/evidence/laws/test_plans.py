"""Tilts, vector treatments and projections, against reference g-formulas."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, logit

from cleverly.evidence import Bernoulli, Categorical, Law, Normal, Table, Tilt, mean, projection, share
from cleverly.exceptions import DeclarationError


def build_table_law(**targets):
    rng = np.random.default_rng(3)
    return Law(
        W=Bernoulli(0.4),
        A=Bernoulli(Table([0.3, 0.6], "W")),
        B=Categorical(Table(rng.dirichlet([4] * 3, (2, 2)), "W", "A")),
        Y=Bernoulli(Table(rng.uniform(0.1, 0.9, (2, 2, 3)), "W", "A", "B")),
        targets=targets,
    )


def assert_matches_g_formula(law, formula, name="t"):
    def evaluate_formula(weights):
        joint = weights.reshape(2, 2, 3, 2) / weights.sum()
        w, wa, wab = (joint.sum(axis=tuple(range(k, 4))) for k in (1, 2, 3))
        return formula(w, wa / w[:, None], wab / wa[..., None], joint[..., 1] / wab)

    weights = law.exact_data().weight.to_numpy()
    assert law.truth(name).value == pytest.approx(evaluate_formula(weights), abs=1e-12)
    derivative = [evaluate_formula(weights + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(weights))]
    np.testing.assert_allclose(law.efficient_curve(name), derivative, atol=1e-10)


def test_tilt_influence_curve_includes_the_propensity_score_term():
    def compute_reference(w, a, b, y):
        a, b = a * [1, 3], b * [0.5, 1, 2]
        return np.einsum("w,wa,wab,wab", w, a / a.sum(1, keepdims=True), b / b.sum(2, keepdims=True), y)

    assert_matches_g_formula(build_table_law(t=mean("Y", A=Tilt(3), B=Tilt({0: 0.5, 2: 2}))), compute_reference)


def test_vector_treatment_is_replaced_after_both_nodes_take_natural_values():
    def compute_reference(w, a, b, y):
        cells = itertools.product(range(2), range(2), range(3))
        transitions = ((i, j, k, 0.2 + 0.3 * k, min(k + j, 2)) for i, j, k in cells)
        return sum(
            w[i] * a[i, j] * b[i, j, k] * (p * y[i, 1, new_b] + (1 - p) * y[i, 0, new_b])
            for i, j, k, p, new_b in transitions
        )

    vector = {"A": Bernoulli(lambda B: 0.2 + 0.3 * B), "B": lambda A, B: np.minimum(A + B, 2)}
    assert_matches_g_formula(build_table_law(t=mean("Y", vector)), compute_reference)


@pytest.mark.parametrize(("link", "transform"), [("identity", lambda x: x), ("log", np.log), ("logit", logit)])
def test_a_saturated_projection_is_the_link_of_each_mean(link, transform):
    means = [mean("Y", A=0), mean("Y", A=1)]
    law = build_table_law(low=means[0], high=means[1], **projection(means, {"a": 1, "b": [0, 1]}, link, [1, 5]))
    low, high = (transform(law.truth(name).value) for name in ("low", "high"))
    assert [law.truth("a").value, law.truth("b").value] == pytest.approx([low, high - low], abs=1e-12)


def test_a_projection_over_a_modifier_weights_levels_by_their_probabilities():
    cells = list(itertools.product([0, 1], [0, 1]))
    terms = {"one": 1, "t": [a * (1 + w) for w, a in cells]}
    means, shares = [mean("Y", A=a).given(W=w) for w, a in cells], [share(W=w) for w, _ in cells]

    def compute_reference(w, a, b, y):
        x, h = np.column_stack([np.ones(4), terms["t"]]), np.repeat(w, 2)
        return np.linalg.solve(x.T * h @ x, x.T * h @ (b * y).sum(axis=2).ravel())[1]

    assert_matches_g_formula(build_table_law(**projection(means, terms, weights=shares)), compute_reference)


def test_tilt_does_not_affect_units_outside_the_risk_set():
    nodes = {
        "W": Bernoulli(0.5),
        "A": Bernoulli(0.5, when="W", otherwise=0),
        "Y": Bernoulli(lambda A: 0.8 * A),
    }
    law = Law(**nodes, targets={"t": mean("Y", A=Tilt(3)), "null_tilt": mean("Y", A=Tilt(1)), "observed": mean("Y")})
    assert law.truth("t").value == pytest.approx(0.5 * 0.75 * 0.8)
    np.testing.assert_allclose(law.efficient_curve("null_tilt"), law.efficient_curve("observed"), atol=1e-12)


def test_truth_of_capped_shift_of_continuous_dose():
    law = Law(
        W=Bernoulli(0.5),
        A=Normal(lambda W: W, breaks=[0.5]),
        Y=Normal(lambda A: A),
        targets={"t": mean("Y", A=lambda A: np.where(A < 0.5, A + 2, A))},
    )
    assert law.truth("t").value == pytest.approx(0.5 + 2 * 0.5, abs=1e-8)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (mean("Y", A=Tilt(2)), "latent node U"),
        (mean("Y", L=Tilt(2)), "Bernoulli or Categorical"),
        (mean("Y", {"A": 1, "B": 1}), "must be adjacent"),
        (mean("Y", B=Tilt(2)), "a factor for each"),
        (mean("Y", B=Tilt({7: 2})), "names 7"),
    ],
)
def test_ill_defined_plan_raises(plan, message):
    with pytest.raises(DeclarationError, match=message):
        Law(
            U=Bernoulli(0.5, latent=True),
            A=Bernoulli(lambda U: expit(U)),
            L=Normal(),
            B=Categorical([0.2, 0.3, 0.5]),
            Y=Normal(lambda A, L, B: A + L + B),
            targets={"t": plan},
        ).truth("t")
