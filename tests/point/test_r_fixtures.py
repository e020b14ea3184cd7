"""Values frozen from R `tmle` 2.1.1, reached through the public interface."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cleverly import TMLE
from cleverly.learners import GLM

FIXTURES = Path(__file__).parents[2] / "canonical" / "fixtures"
NAMES = {"EY0": "ey0", "EY1": "ey1", "ATE": "ate", "log_RR": "rr", "log_OR": "or"}


def fit_case(name, names=NAMES):
    case = json.loads((FIXTURES / name / "expected.json").read_text())
    settings = case["settings"]
    result = TMLE(
        outcome_learner=GLM(family=settings["family"]),
        treatment_learner=GLM(),
        missingness_learner=GLM(),
        estimands=[name for r_name, name in names.items() if r_name in case["values"]],
        n_folds=1,
        fluctuation=settings["fluctuation"],
        target_weights=settings["target_gwt"],
        g_bounds=settings["gbound"],
        alpha=settings["alpha"],
    ).fit(
        pd.read_csv(FIXTURES / name / "data.csv"),
        outcome=settings["outcome"],
        treatment=settings["treatment"],
        covariates=settings["treatment_regressors"],
        delta=settings["observed"],
        weights=settings["weights"],
        id=settings["cluster"],
        folds=settings["fold"],
    )
    return case, result


def compute_differences(name):
    """Ours minus R's, for every value on which the two algorithms are the same."""
    case, result = fit_case(name)
    values, diagnostics = case["values"], case["diagnostics"]
    errors = {r_name: values[r_name]["std_error"] for r_name in NAMES if r_name in values}
    if name == "tmle_weights":  # R leaves this curve uncentred
        errors["log_OR"] = diagnostics["log_OR_std_error_from_centred_curve"]
    if name == "tmle_cluster_unequal":  # R averages within clusters, where we sum
        errors = {"ATE": diagnostics["ATE_std_error_from_cluster_sums"]}
    differences = {f"{r_name} SE": result[NAMES[r_name]].std_error - error for r_name, error in errors.items()}
    for r_name, value in values.items():
        if r_name in ("ATT", "ATC"):  # R targets these along another path
            continue
        actual = result.epsilon[int(r_name[-1])] if r_name.startswith("epsilon") else result[NAMES[r_name]].estimate
        differences[r_name] = (np.log(actual) if r_name.startswith("log") else actual) - value["estimate"]
    return differences


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("tmle_*")))
def test_matches_r(name):
    differences = compute_differences(name)
    assert differences == pytest.approx(dict.fromkeys(differences, 0), abs=1e-6)


@pytest.mark.parametrize("name", ["binary", "missing", "crossfit", "weights"])
def test_initial_estimate_is_the_untargeted_plug_in(name):
    case, result = fit_case(f"tmle_{name}")
    assert result["ate"].initial_estimate == pytest.approx(case["diagnostics"]["untargeted_ATE"], abs=1e-6)


@pytest.mark.parametrize("name", ["ATT", "ATC"])
def test_conditional_effects_are_within_a_tenth_of_a_standard_error(name):
    case, result = fit_case("tmle_att", {name: name.lower()})
    actual, expected = result[name.lower()], case["values"][name]
    assert actual.estimate == pytest.approx(expected["estimate"], abs=0.1 * expected["std_error"])
    assert actual.std_error == pytest.approx(expected["std_error"], rel=0.05)
