"""A formula's model matrix has the columns that formulaic builds."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy.special import logit

from cleverly import TMLE
from cleverly.data import Column, Design
from cleverly.learners import GLM
from cleverly.learners import formula as formula_module

RNG = np.random.default_rng(0)
DESIGN = Design(
    (
        Column("A", RNG.integers(2, size=50), (2, 5)),
        Column("arm", RNG.integers(3, size=50), ("low", "mid", "high")),
        Column("site", RNG.integers(3, size=50), (1, 2, 7)),
        Column("x", RNG.normal(size=50)),
        Column("Q", RNG.uniform(size=50)),
        Column("my z", RNG.normal(size=50)),
    ),
    50,
)
FRAME = DESIGN.to_frame().astype({"arm": pd.CategoricalDtype(["low", "mid", "high"]), "site": "category"})
PRODUCT_FORMULAS = [
    "A * (x + `my z`)",
    "arm * site + arm * x",
    "0 + x + A:Q",
    "I(center(x) * center(Q))",
    "np.abs(`my z`)",
    "poly(logit(Q), 3) + I(x > 0)",
    "arm * bs(x, df=5) + cr(Q, df=3)",
    "scale(x):center(Q) + {A * x} + np.log(Q)",
]
MODEL_SPEC_FORMULAS = [
    "arm:x",
    "0 + arm",
    "C(A) * logit(Q)",
    "I(x / x.abs())",
    "I(arm == 'mid')",
    "2:x",
]


@pytest.mark.parametrize("text", PRODUCT_FORMULAS + MODEL_SPEC_FORMULAS)
def test_terms_match_formulaic_with_knots_fixed_on_the_design(text, monkeypatch):
    context, rows = {"logit": logit}, np.arange(7)
    expected = model_matrix(text, FRAME, context=context).drop(columns="Intercept", errors="ignore")
    if text in PRODUCT_FORMULAS:
        monkeypatch.delattr(formula_module, "ModelSpec")
    terms = formula_module.FormulaTerms(text, DESIGN, "learner")
    for actual, expected_terms in ((terms(DESIGN), expected), (terms(DESIGN.select_rows(rows)), expected.iloc[rows])):
        assert (actual[0] == 1).all() and len(actual) <= 2 + expected_terms.shape[1]
        np.testing.assert_allclose(actual[-expected_terms.shape[1] :].T, expected_terms, atol=1e-12)


@pytest.mark.parametrize("text", ["bs(x, df=5)", "poly(x, 2)", "arm:center(x)"])
def test_stateful_transforms_are_fitted_on_each_sample(text):
    formula_module.FormulaTerms(text, DESIGN, "learner")
    subset = DESIGN.select_rows(np.arange(20))
    actual = formula_module.FormulaTerms(text, subset, "learner")(subset)
    expected = model_matrix(text, FRAME.iloc[:20]).drop(columns="Intercept")
    np.testing.assert_allclose(actual[-expected.shape[1] :].T, expected, atol=1e-12)


def test_a_method_call_has_the_meaning_of_pandas():
    actual = formula_module.FormulaTerms("I(x / x.std())", DESIGN, "learner")(DESIGN)
    np.testing.assert_allclose(actual[-1], FRAME.x / FRAME.x.std(ddof=1))


def test_a_query_reevaluates_the_expressions_of_its_changed_column():
    text = "np.log(A) + bs(x, df=4) + I(A * x)"
    query = Design((DESIGN.columns[0].with_values(np.ones(50, dtype=int)), *DESIGN.columns[1:]), 50)
    expected = model_matrix(text, FRAME).model_spec.get_model_matrix(FRAME.assign(A=5))
    np.testing.assert_allclose(formula_module.FormulaTerms(text, DESIGN, "learner")(query).T, expected, atol=1e-12)


def test_a_row_of_weight_zero_moves_no_knot():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"W": np.sort(rng.normal(size=300)), "A": rng.integers(2, size=300)})
    frame = frame.assign(Y=rng.normal(np.sin(3 * frame.W)), w=1.0 * (frame.W < 1))
    learners = {"outcome_learner": GLM("gaussian", "A + bs(W, df=5)"), "treatment_learner": GLM()}
    fit = TMLE(**learners, n_folds=1, q_bounds=(-9, 9)).fit
    roles = {"outcome": "Y", "treatment": "A", "covariates": ["W"], "weights": "w"}
    expected = fit(frame[frame.w > 0], **roles)["ate"].estimate
    assert fit(frame, **roles)["ate"].estimate == pytest.approx(expected, abs=1e-10)
