"""Marginal structural models: exact distributions, a reference implementation, R ltmle 1.3-0, and validation."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit, logit

import cleverly
from cleverly import (
    IPSI,
    LTMLE,
    MSM,
    SDR,
    CapabilityError,
    DataError,
    DataWarning,
    Incremental,
    LongitudinalData,
    Repeated,
)
from cleverly import evidence as ev
from cleverly.datasets import make_point_survival
from cleverly.interventions import Shift, Stochastic
from cleverly.longitudinal.core import problem, working_model
from registry import panels
from registry import working_models as models
from registry.sequential import get_roles, make_estimator
from registry.working_models import (
    DOSES,
    MODELS,
    PLANS,
    REGIMENS,
    count_treated_nodes,
    get_roles_with_baseline,
    make_msm,
)

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "canonical" / "fixtures" / "ltmle_msm"
LAWS = [models.logit_dose, models.log_dose, models.modified, models.survival]
RANDOM_POLICY = Stochastic(lambda history: np.tile([0.3, 0.7], (len(history), 1)), "coin", "known")


def assert_exact_on_full_support(law, working_model, regimens, estimator_type, copy_count=1):
    data = law.exact_data()
    stacked = pd.concat([data.assign(fold=fold) for fold in range(copy_count)])
    estimator = make_estimator(regimens, "saturated", "saturated", estimator_type, msm=working_model, g_bounds=1e-9)
    result = estimator.fit(stacked, **get_roles_with_baseline(data), weights="weight", folds="fold")
    assert list(result) == list(law.targets)
    for name, actual in result.items():
        assert actual.estimate == pytest.approx(law.truth(name).value, abs=1e-10)
        curve = np.tile(law.efficient_curve(name), copy_count)
        np.testing.assert_allclose(actual.influence_curve / result.units.weights, curve, rtol=0, atol=1e-10)


@pytest.mark.parametrize("copy_count", [1, 2], ids=["in sample", "one copy of the support per fold"])
@pytest.mark.parametrize(
    ("law", "estimator_type"),
    [
        *((law, estimator_type) for law in LAWS for estimator_type in (LTMLE, SDR)),
        (models.survival, IPSI),
        (models.log_delta, IPSI),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_estimator_is_exact_on_full_support(law, estimator_type, copy_count):
    assert_exact_on_full_support(law, MODELS[law.name], models.make_regimens(law), estimator_type, copy_count)


def test_cause_specific_weighted_msm_is_exact_on_full_support():
    cells = [(t, level, k) for t in (1, 2) for level in (0, 1) for k in range(4)]
    terms = {"1": 1, "dose": [DOSES[k] for *_, k in cells], "t:L1": [t * level for t, level, _ in cells]}
    targets = {}
    for cause, letter in (("relapse", "Y"), ("death", "D")):
        means = [ev.mean(f"{letter}{t}", **PLANS[k]).given(L1=level) for t, level, k in cells]
        named_terms = {f"msm_regimen[{term}, {cause}]": values for term, values in terms.items()}
        targets |= ev.projection(
            means, named_terms, "logit", [ev.share(L1=level) * (t + level) for t, level, _ in cells]
        )
    law = ev.Law(**panels.make_event_law(2, 1.0, competing=True).nodes, targets=targets)
    model = make_msm(
        "logit",
        terms,
        lambda regimen, t, V: [1, count_treated_nodes(regimen, 2), t * V["L1"]],
        lambda regimen, t, V: t + V["L1"],
    )
    assert_exact_on_full_support(law, model, REGIMENS, LTMLE)


@pytest.mark.parametrize("misspecified", ["regressions", "mechanism"])
@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.name)
def test_targeted_msm_is_doubly_robust(law, misspecified):
    data, correct_learners = law.exact_data(), {"regressions": "saturated", "mechanism": "saturated"}
    estimator = make_estimator(
        REGIMENS, **correct_learners | {misspecified: "constant"}, msm=MODELS[law.name], g_bounds=1e-9
    )
    result = estimator.fit(data, **get_roles_with_baseline(data), weights="weight")
    truth = [law.truth(name).value for name in result]
    np.testing.assert_allclose(result.estimates, truth, rtol=0, atol=1e-9)
    misspecified_estimator = make_estimator(REGIMENS, "constant", "constant", msm=MODELS[law.name])
    assert (
        np.abs(
            misspecified_estimator.fit(data, **get_roles_with_baseline(data), weights="weight").estimates - truth
        ).max()
        > 1e-2
    )
    assert result.diagnostics.score_equations().table["score"].abs().max() < 1e-10


@pytest.mark.parametrize("link", ["identity", "log", "logit"])
@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize("estimator_type", [LTMLE, SDR, IPSI])
def test_saturated_msm_equals_separate_fits(build_estimator, survival, estimator_type, n_folds, link):
    frame, roles = survival
    regimens = {"never": 0, "coin": (RANDOM_POLICY, 1), "other": Incremental(2) if estimator_type is IPSI else 1}
    cells = [(label, t) for label in regimens for t in (1, 2)]
    saturated = make_msm(link, map(str, cells), lambda regimen, t, _: [(regimen, t) == cell for cell in cells])
    separate, joint = (
        build_estimator(estimator_type, regimens, n_folds=n_folds, msm=msm).fit(frame, **roles)
        for msm in (None, saturated)
    )
    means = separate.estimates[:6]
    value, slope = {"identity": (means, 1 + 0 * means), "log": (np.log(means), means)}.get(
        link, (logit(means), means * (1 - means))
    )
    np.testing.assert_allclose(joint.estimates, value, rtol=0, atol=1e-10)
    np.testing.assert_allclose(joint.influence * slope[:, None], separate.influence[:6], rtol=0, atol=1e-9)
    assert np.abs(separate.estimates - separate.initial_estimates).max() > 1e-4
    table = joint.diagnostics.working_model().table
    np.testing.assert_allclose(table[["modelled", "unrestricted"]], np.c_[means, means], atol=1e-9)


def test_truncated_pooled_fluctuation_matches_reference(monkeypatch):
    """The initial regressions are constants, so the estimates depend on the fluctuation."""
    data = (
        panels.make_repeated_outcome_law(2, 1.0)
        .sample(900, rng=4)
        .assign(w=lambda rows: 1 + rows.index % 3, fold=lambda rows: rows.index % 2)
    )
    probabilities = {"A1": 0.3 + 0.4 * data["L1"], "A2": 0.3 + 0.4 * data["L2"], "C1": 0.9, "C2": 0.8}
    roles = get_roles_with_baseline(data) | {
        "outcome": Repeated(["Y1", "Y2"]),
        "weights": "w",
        "predictions": probabilities,
    }
    model = make_msm(
        "log",
        list("abc"),
        lambda regimen, t, V: [1, count_treated_nodes(regimen, t), t * V["L1"]],
        lambda regimen, t, V: t + V["L1"],
    )
    monkeypatch.setattr(problem, "MAX_SWEEP_ENTRIES", 1)  # One horizon per untargeted sweep.
    result = make_estimator(REGIMENS, "constant", msm=model, g_bounds=0.15).fit(data, **roles, folds="fold")

    w, folds, cells = (data["w"] / data["w"].mean()).to_numpy(), data["fold"].to_numpy(), []
    for label, arms in REGIMENS.items():
        follower_mask = np.cumprod([(data[f"A{t}"] == arms[t - 1]) & (data[f"C{t}"] == 1) for t in (1, 2)], axis=0)
        cumulative_probability = np.cumprod(
            [np.abs(1 - arms[t - 1] - probabilities[f"A{t}"]) * probabilities[f"C{t}"] for t in (1, 2)], axis=0
        )
        clever_covariate = np.where(follower_mask, 1 / cumulative_probability.clip(0.15, 1), 0)
        for t in (1, 2):
            y = data[f"Y{t}"].fillna(0).to_numpy()
            means = np.array([np.average(y, weights=w * follower_mask[t - 1] * (folds != fold)) for fold in (0, 1)])
            x = np.array([np.ones(len(y)), np.full(len(y), count_treated_nodes(label, t)), t * data["L1"]])
            hx = x * (t + data["L1"].to_numpy())
            cells.append(
                {"t": t, "x": x, "hx": hx, "R": clever_covariate, "offset": logit(means[folds]), "Z": y, "D": 0}
            )
    for node in (2, 1):
        active_cells = [cell for cell in cells if cell["t"] >= node]

        def compute_weighted_residual(cell, epsilon, node=node):
            return cell["R"][node - 1] * (cell["Z"] - expit(cell["offset"] + epsilon @ cell["x"]))

        epsilon = root(
            lambda e, active_cells=active_cells: sum(
                cell["hx"] @ (w * compute_weighted_residual(cell, e)) for cell in active_cells
            ),
            np.zeros(3),
            tol=1e-13,
        ).x
        for cell in active_cells:
            cell |= {
                "D": cell["D"] + compute_weighted_residual(cell, epsilon),
                "Z": expit(cell["offset"] + epsilon @ cell["x"]),
            }
    beta = root(
        lambda b: sum(cell["hx"] @ (w * (cell["Z"] - np.exp(b @ cell["x"]))) for cell in cells), np.zeros(3), tol=1e-13
    ).x
    slope = sum(cell["hx"] * w * np.exp(beta @ cell["x"]) @ cell["x"].T for cell in cells) / len(w)
    curve = np.linalg.solve(
        slope, sum(cell["hx"] * w * (cell["Z"] + cell["D"] - np.exp(beta @ cell["x"])) for cell in cells)
    )
    np.testing.assert_allclose(result.estimates, beta, rtol=0, atol=1e-9)
    np.testing.assert_allclose(result.influence, curve, rtol=0, atol=1e-8)
    np.testing.assert_allclose(result.diagnostics.score_equations().table["epsilon"][:3], epsilon, atol=1e-9)
    assert result.diagnostics.support().table["share_truncated"].max() > 0.1


def test_matches_ltmle_msm():
    """R fits the mechanism on each regimen's followers. Those fits are supplied, and the rest is compared.

    Regimens with the same treatment history share a fit, so each row has one probability for all regimens.
    """
    data, expected = (
        pd.read_csv(FIXTURE_DIRECTORY / "data.csv"),
        json.loads((FIXTURE_DIRECTORY / "expected.json").read_text()),
    )
    settings, supplied, arms = expected["settings"], {}, []
    for node in settings["nodes"]:
        for name, regressors in (
            (node["treatment"], "treatment_regressors"),
            (node["uncensored"], "censoring_regressors"),
        ):
            supplied[name] = pd.Series(0.5, data.index)
            at_risk = data[data[name].notna()]
            for _, rows in at_risk.groupby(arms) if arms else [(None, at_risk)]:
                if any(plan[: len(arms)] == rows[arms].iloc[0].tolist() for plan in settings["regimens"].values()):
                    x, beta = rows[node[regressors]].assign(one=1).to_numpy(float), 0
                    for _ in range(15):
                        p = expit(x @ (beta + np.zeros(x.shape[1])))
                        beta += np.linalg.solve(x.T * p * (1 - p) @ x, x.T @ (rows[name].to_numpy() - p))
                    supplied[name][rows.index] = p
            arms = arms + [name] * (name == node["treatment"])
    model = make_msm("logit", ["intercept", "dose"], lambda regimen, t, _: [1, sum(settings["regimens"][regimen])])
    roles = get_roles(data) | {"baseline": ["W1", "W2"], "time_varying": [[], ["L2"], ["L3"]]}
    result = make_estimator(settings["regimens"], msm=model).fit(data, **roles, predictions=supplied)
    for term, value in expected["values"].items():
        actual = result[f"msm_regimen[{term}]"]
        assert (actual.estimate, actual.std_error) == pytest.approx((value["estimate"], value["std_error"]), abs=1e-8)


def make_two_term_msm(link="identity", design=lambda regimen, t, V: [1, regimen == "always"], weights=None):
    return make_msm(link, ["intercept", "always"], design, weights)


@pytest.mark.parametrize(
    "design",
    [
        lambda regimen, t, V: np.array([1, regimen == "always"]),
        lambda regimen, t, V: np.column_stack([np.ones(len(V)), np.full(len(V), regimen == "always")]),
        lambda regimen, t, V: V[[]].assign(always=regimen == "always", intercept=1),
    ],
)
def test_design_formats_are_equivalent(build_estimator, end_of_study, design):
    frame, roles = end_of_study
    actual, separate = (
        build_estimator(msm=make_two_term_msm(design=design)).fit(frame, **roles),
        build_estimator().fit(frame, **roles),
    )
    np.testing.assert_allclose(actual.estimates, separate.estimates[[0, 2]], atol=1e-10)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_fit_is_equivariant_to_rescaling(build_estimator, end_of_study, factor):
    frame, roles = end_of_study
    baseline = build_estimator(msm=make_two_term_msm("log")).fit(frame, **roles)
    rescaled_msm = make_two_term_msm("log", lambda regimen, t, V: [1, factor * (2000 + (regimen == "always"))])
    actual = build_estimator(msm=rescaled_msm).fit(frame.assign(Y=factor * frame["Y"]), **roles)["msm_regimen[always]"]
    assert np.multiply(actual.ci, factor) == pytest.approx(baseline["msm_regimen[always]"].ci, abs=1e-7)


def test_bootstrapped_result_round_trips(build_estimator, survival, tmp_path):
    frame, roles = survival
    result = build_estimator(msm=make_two_term_msm("logit"), n_bootstrap=3).fit(frame, **roles)
    result.save(tmp_path / "result")
    loaded = cleverly.load(tmp_path / "result")
    assert loaded.summary() == result.summary()
    assert "2 regimens and 2 horizons, logit link" in loaded.summary()


def test_truncation_curve_matches_refit(build_estimator, survival):
    frame, roles = survival
    result = build_estimator(msm=make_two_term_msm("logit"), n_bootstrap=3).fit(frame, **roles)
    bounded = build_estimator(msm=make_two_term_msm("logit"), g_bounds=0.3).fit(frame, **roles)
    np.testing.assert_allclose(result.diagnostics.truncation_curve([0.3]).table["estimate"], bounded.estimates)


@pytest.fixture
def constant_cell(survival):
    """A survival sample with no event at node 2 among the treated."""
    frame, roles = survival
    frame = frame.assign(Y2=frame["Y2"].mask((frame["Y1"] == 0) & (frame["Y2"] == 1) & (frame["A2"] == 1), 0))
    return frame, roles


def test_ltmle_rejects_constant_cell(build_estimator, constant_cell):
    frame, roles = constant_cell
    with pytest.raises(CapabilityError, match=r"'always' at node 2: 'Y2' never varies.*weight 0"):
        build_estimator(LTMLE, None, None, msm=make_two_term_msm()).fit(frame, **roles)


def test_constant_cell_of_zero_weight_keeps_intervals(build_estimator, constant_cell):
    frame, roles = constant_cell
    excluding_cell = make_two_term_msm(weights=lambda regimen, t, V: (regimen, t) != ("always", 2))
    assert set(build_estimator(msm=excluding_cell).fit(frame, **roles).statuses) == {"influence_curve"}


def test_sdr_withholds_intervals_for_constant_cell(build_estimator, constant_cell):
    frame, roles = constant_cell
    with pytest.warns(DataWarning, match="No interval is reported for the MSM"):
        assert set(build_estimator(SDR, msm=make_two_term_msm()).fit(frame, **roles).statuses) == {
            "constant_node_plugin"
        }


@pytest.mark.parametrize("link", ["log", "logit"])
def test_mean_on_link_boundary_is_rejected(build_estimator, end_of_study, link):
    frame, roles = end_of_study
    with pytest.raises(CapabilityError, match="link='identity'"):
        build_estimator(SDR, msm=make_two_term_msm(link)).fit(frame.assign(Y=frame["Y"] * (1 - frame["A2"])), **roles)


INVALID_MSMS = {
    "design_kind='known'": MSM(lambda regimen, t, V: 1, "mean"),
    "weights_kind='estimated'": replace(make_two_term_msm(weights=lambda regimen, t, V: 1), weights_kind="estimated"),
    "must be an MSM": "1 + dose",
    "for each of the terms": make_two_term_msm(design=lambda regimen, t, V: [1]),
    "a column of 600 numbers": make_two_term_msm(design=lambda regimen, t, V: [1, V["W1"][:5]]),
    r"KeyError.'L2'.*\['W1', 'W2'\]": make_two_term_msm(design=lambda regimen, t, V: [1, V["L2"]]),
    "missing or infinite in 600 rows": make_two_term_msm(design=lambda regimen, t, V: [1, np.nan]),
    "'always' is zero, or a combination": make_two_term_msm(design=lambda regimen, t, V: [1, t]),
    "over the cells of positive weight": make_two_term_msm(weights=lambda regimen, t, V: regimen == "never"),
    "non-negative": make_two_term_msm(weights=lambda regimen, t, V: V["W1"]),
    r"outcome in \[0, 1\]": make_two_term_msm("logit"),
}


@pytest.mark.parametrize("estimator_type", [LTMLE, SDR, IPSI])
@pytest.mark.parametrize("message", INVALID_MSMS)
def test_invalid_msm_is_rejected_before_fitting(build_estimator, end_of_study, estimator_type, message):
    frame, roles = end_of_study
    with pytest.raises((DataError, CapabilityError), match=message):
        build_estimator(estimator_type, None, None, msm=INVALID_MSMS[message]).fit(
            frame.assign(Y=2 * frame["Y"]), **roles
        )


def test_incompatible_options_are_rejected(build_estimator, survival):
    frame, roles = survival
    for setting in ({"reference": "never"}, {"survival_model": "hazard"}, {"isotonic": True}):
        with pytest.raises((DataError, CapabilityError), match=r"(?i)msm"):
            build_estimator(LTMLE, None, None, msm=make_two_term_msm(), **setting).fit(frame, **roles)


def test_unknown_link_is_rejected():
    with pytest.raises(DataError, match="link must be one of"):
        make_two_term_msm("probit")


def test_oversized_design_is_rejected(build_estimator, survival, monkeypatch):
    frame, roles = survival
    monkeypatch.setattr(working_model, "MAX_DESIGN_ENTRIES", 1000)
    with pytest.raises(CapabilityError, match=r"7,200 entries .* limit is 1,000"):
        build_estimator(LTMLE, None, None, msm=make_two_term_msm()).fit(frame, **roles)


@pytest.mark.parametrize("estimator_type", [LTMLE, SDR])
def test_saturated_msm_over_dose_shifts_equals_separate_fits(build_estimator, end_of_study, estimator_type):
    frame, roles = end_of_study
    frame = frame.assign(A1=frame["A1"] + np.random.default_rng(0).normal(size=len(frame)))
    regimens = {"never": (Shift(-0.3), 0), "always": (Shift(0.3), 1)}
    separate, joint = (
        build_estimator(estimator_type, regimens, n_folds=2, msm=msm).fit(frame, **roles, continuous_treatment=["A1"])
        for msm in (None, make_two_term_msm())
    )
    np.testing.assert_allclose(joint.estimates, separate.estimates[[0, 2]], atol=1e-10)
    np.testing.assert_allclose(joint.influence, separate.influence[[0, 2]], atol=1e-9)


def test_design_receives_grid_times(build_estimator):
    days = [30, 60, 90, 120]
    frame = make_point_survival(800, seed=1)[0].assign(time=lambda rows: 30 * rows["time"])
    data = LongitudinalData.from_time_to_event(frame, time="time", event="event", treatment="A", grid=days)
    slope = make_msm("identity", ["intercept", "day"], lambda regimen, day, _: [1, day])
    risks, actual = (build_estimator(SDR, {"always": 1}, msm=msm).fit(data).estimates for msm in (None, slope))
    np.testing.assert_allclose(actual[::-1], np.polyfit(days, risks, 1), atol=1e-12)
