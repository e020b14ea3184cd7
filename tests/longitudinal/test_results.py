"""Curves, functionals, diagnostics, plots and saved results."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import cleverly
from cleverly import LTMLE, SDR, CapabilityError, DataError, DataWarning, DynamicRegimen
from cleverly.datasets import make_longitudinal
from cleverly.learners import GLM, Constant, SuperLearner


def test_survival_curve_complements_risk_curve(build_estimator, estimator_type, survival):
    result = build_estimator(estimator_type).fit(survival.frame, **survival.roles)
    risk, survival_curve = result.curve(), result.curve("survival")
    is_level = (risk["scale"] == "level") * 1.0
    for survival_column, risk_column in {
        "estimate": "estimate",
        "ci_lower": "ci_upper",
        "band_upper": "band_lower",
    }.items():
        np.testing.assert_allclose(survival_curve[survival_column], is_level - risk[risk_column], atol=1e-12)
    np.testing.assert_allclose(risk[["band_lower", "band_upper"]], list(result.band.values()))
    assert (risk["band_upper"] > risk["ci_upper"]).all()
    assert survival_curve.loc[0, ["estimand", "parameter"]].tolist() == [
        "survival_regimen[never @ t=1]",
        result.names[0],
    ]


def test_survival_ratio_uses_complemented_risks(build_estimator, estimator_type, survival):
    result = build_estimator(estimator_type).fit(survival.frame, **survival.roles)
    always, never = (result[f"risk_regimen[{label} @ t=2]"] for label in ("always", "never"))
    ratio = result.ratio(always.name, never.name, view="survival")
    assert ratio.name == "survival_rr_regimen[always vs never @ t=2]"
    assert ratio.estimate == pytest.approx((1 - always.estimate) / (1 - never.estimate))
    np.testing.assert_allclose(
        ratio.influence_curve,
        never.influence_curve / (1 - never.estimate) - always.influence_curve / (1 - always.estimate),
        atol=1e-12,
    )


def test_rmst_complements_rmtl(build_estimator, estimator_type, survival):
    result = build_estimator(estimator_type).fit(survival.frame, **survival.roles)
    assert result.rmst("always", 3).estimate + result.rmtl("always", 3).estimate == pytest.approx(3)


def test_invalid_functionals_are_rejected(build_estimator, end_of_study, survival, competing):
    mean_result, competing_result = (
        build_estimator().fit(end_of_study.frame, **end_of_study.roles),
        build_estimator().fit(competing.frame, **competing.roles),
    )
    last_horizon_result = build_estimator(horizons=[2]).fit(survival.frame, **survival.roles)
    nonbinary_result = build_estimator().fit(
        end_of_study.frame.assign(Y=end_of_study.frame["Y"] + end_of_study.frame["W2"]), **end_of_study.roles
    )
    for error, message, call in [
        (CapabilityError, "no curve", mean_result.curve),
        (CapabilityError, "needs an event", mean_result.incidence_total),
        (CapabilityError, "needs an event", lambda: mean_result.rmst("never", 2)),
        (CapabilityError, "needs an event", lambda: mean_result.ratio(*mean_result.names[:2], view="survival")),
        (CapabilityError, "binary", lambda: nonbinary_result.ratio(*mean_result.names[:2], kind="or")),
        (CapabilityError, "not survival", lambda: competing_result.curve("survival")),
        (CapabilityError, "no 'mean' curve", lambda: competing_result.curve("mean")),
        (CapabilityError, "needs the risk at 1", lambda: last_horizon_result.rmst("never", 3)),
        (DataError, "is a contrast", lambda: mean_result.ratio(*mean_result.names[1:])),
        (DataError, "tau contains 4", lambda: competing_result.rmst("never", 4)),
        (DataError, "tau must be later", lambda: competing_result.rmst("never", 1)),
        (DataError, "no cause 'flu'", lambda: competing_result.rmtl("never", 2, "flu")),
        (DataError, "closest name is 'never'", lambda: competing_result.rmst("nevr", 2)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("cluster_count", [19, 20, 40])
def test_derived_estimates_use_clusters(build_estimator, estimator_type, competing, cluster_count):
    site = np.random.default_rng(0).permutation(1200) ** 2 % 1201 % cluster_count
    result = build_estimator(estimator_type, n_folds=3).fit(
        competing.frame.assign(site=site), **competing.roles, id="site"
    )
    rmtl = result.rmtl("always", 3, "death", reference="never")
    assert rmtl.plugin_std_error == pytest.approx(
        np.bincount(site, rmtl.influence_curve).std(ddof=1) * cluster_count**0.5 / 1200
    )
    assert set(result.incidence_total()["status"]) == {
        "few_cluster_plugin" if cluster_count < 20 else "influence_curve"
    }
    assert ("band_lower" in result.curve()) == (cluster_count >= 40)
    if cluster_count == 20:
        assert rmtl.ci.upper - rmtl.estimate == pytest.approx(stats.t.ppf(0.975, 18) * rmtl.std_error)


@pytest.mark.parametrize("n_folds", [1, 3])
def test_truncation_curve_matches_refits(build_estimator, estimator_type, survival, n_folds):
    data, roles = survival
    curve = (
        build_estimator(estimator_type, n_folds=n_folds)
        .fit(data, **roles)
        .diagnostics.truncation_curve([0.01, 0.3, (0.2, 0.4)])
        .to_frame()
    )
    for bounds, rows in curve.groupby(["lower", "upper"]):
        refit = build_estimator(estimator_type, n_folds=n_folds, g_bounds=bounds).fit(data, **roles)
        np.testing.assert_array_equal(rows["estimate"], refit.estimates)
    assert curve["share_truncated"].nunique() == curve.groupby("estimand")["estimate"].nunique().max() == 3


def test_truncation_curve_rejects_nondeterministic_learner(build_estimator, end_of_study):
    class NondeterministicLearner:
        rng = np.random.default_rng(0)

        def cross_predict(self, regression):
            return self.rng.uniform(0.2, 0.8, regression.shape)

    with pytest.raises(CapabilityError, match="do not reproduce"):
        build_estimator(outcome_learner=NondeterministicLearner()).fit(
            end_of_study.frame, **end_of_study.roles
        ).diagnostics.truncation_curve()


def test_support_table_matches_reference(build_estimator, end_of_study):
    data, roles = end_of_study
    estimator = build_estimator(regimens={"always": 1}, learners=Constant, g_bounds=0.35)
    diagnostics = estimator.fit(data, **roles).diagnostics
    first, second = (data[[f"A{t}", f"C{t}"]].mean().prod() for t in (1, 2))
    followers = data.query("A1 == 1 and A2 == 1 and C2 == 1")
    last = diagnostics.support().to_frame().iloc[-1]
    assert first * second < 0.35 < first
    assert last[["followers", "min_probability", "max_ratio", "effective_n"]].tolist() == pytest.approx(
        [len(followers), first * second, 1 / 0.35, len(followers)]
    )
    assert diagnostics.support().to_frame()["share_truncated"].tolist() == [0, 1]


def test_nuisance_losses_match_reference(build_estimator, end_of_study):
    data, roles = end_of_study
    estimator = build_estimator(regimens={"always": 1}, learners=Constant, g_bounds=0.35)
    diagnostics = estimator.fit(data, **roles).diagnostics
    followers = data.query("A1 == 1 and A2 == 1 and C2 == 1")
    losses = diagnostics.nuisance_models().to_frame().set_index(["model", "node"])["loss"]
    assert losses["treatment", 2] == pytest.approx(data["A2"].var(ddof=0))
    assert losses["outcome", 2] == pytest.approx(followers["Y"].var(ddof=0))


def test_sdr_has_no_score_equations(build_estimator, end_of_study):
    data, roles = end_of_study
    with pytest.raises(CapabilityError, match="no fluctuation"):
        build_estimator(SDR).fit(data, **roles).diagnostics.score_equations().to_frame()


def test_sdr_does_not_clip_out_of_range_estimate(build_estimator):
    data = pd.DataFrame({"A": [1, 1, 1, 0, 0], "Y": [1, 0, 0, 0, 1]})
    estimator = build_estimator(SDR, {"on": 1, "off": 0}, Constant)
    with pytest.warns(DataWarning, match=r"ey_regimen\[on\] is -.*outside \[0, 1\]"):
        result = estimator.fit(
            data,
            outcome="Y",
            treatment="A",
            treatment_probabilities={"A": np.array([0.9, 0.02, 0.5, 0.5, 0.5])},
        )
    with pytest.raises(CapabilityError, match="has no rr"):
        result.ratio(*result.names[:2])


def test_plot_draws_curves_with_bands(build_estimator, competing):
    result = build_estimator().fit(competing.frame, **competing.roles)
    curve = result.curve().query("regimen == 'always' and cause == 'death' and scale == 'level'")
    ax = result.plot_curve(ax=Figure().subplots())
    assert ax.lines[-1].get_label() == "always, death"
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), curve["estimate"])
    assert ax.collections[-1].get_paths()[0].vertices[:, 1].max() == curve["band_upper"].max()
    assert result.plot_curve(contrasts=True, ax=Figure().subplots()).lines[0].get_label() == "always vs never, relapse"


def test_result_with_lambda_rule_is_serializable(build_estimator, estimator_type, competing, tmp_path):
    regimens = [DynamicRegimen("never", 0), DynamicRegimen("rule", lambda history: history["W2"], "known")]
    result = build_estimator(estimator_type, regimens).fit(competing.frame, **competing.roles)
    result.save(tmp_path / "fit")
    loaded, pickled = cleverly.load(tmp_path / "fit"), pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(loaded.curve(), result.curve())
    assert (loaded.summary(), loaded.rmst("rule", 3).ci) == (result.summary(), result.rmst("rule", 3).ci)
    pd.testing.assert_frame_equal(
        pickled.diagnostics.truncation_curve([0.1]).to_frame(),
        result.diagnostics.truncation_curve([0.1]).to_frame(),
    )
    with pytest.raises(CapabilityError, match="loaded result"):
        loaded.diagnostics.support()


def test_default_learners_recover_truth(estimator_type, end_of_study):
    data, truth = make_longitudinal(1500, seed=0)
    actual = estimator_type({"never": 0, "always": 1}, n_folds=3).fit(data, **end_of_study.roles)
    assert all(abs(actual[name].estimate - value) < 3 * actual[name].std_error < 0.12 for name, value in truth.items())


def test_dropped_library_member_is_listed(build_estimator, end_of_study):
    class BrokenLearner:
        def cross_predict(self, regression):
            raise RuntimeError("no")

    with pytest.warns(DataWarning, match="dropped"):
        result = build_estimator(LTMLE, pseudo_learner=SuperLearner([GLM(), BrokenLearner()]), n_folds=2).fit(
            end_of_study.frame, **end_of_study.roles
        )
    assert result.dropped_learners["pseudo_learner at node 1 of 'never': BrokenLearner"] == "RuntimeError: no"


def test_density_ratios_match_reference(build_estimator, estimator_type, end_of_study):
    data, roles = end_of_study
    rng = np.random.default_rng(0)
    probabilities = {name: rng.uniform(0.3, 0.9, len(data)) for name in ("A1", "C1", "A2", "C2")}
    result = build_estimator(estimator_type, g_bounds=0.1, n_folds=3).fit(data, **roles, predictions=probabilities)
    table = result.diagnostics.ratios().query("regimen == 'never' and node == 2")
    rows = np.flatnonzero(data.eval("A1 == 0 and C1 == 1 and A2 == 0 and C2 == 1"))
    cumulative_probability = (
        (1 - probabilities["A1"]) * probabilities["C1"] * (1 - probabilities["A2"]) * probabilities["C2"]
    )[rows]
    assert table["row"].tolist() == rows.tolist() and cumulative_probability.min() < 0.1 < cumulative_probability.max()
    np.testing.assert_allclose(table["node_ratio"], 1 / (1 - probabilities["A2"][rows]))
    np.testing.assert_allclose(table["cumulative_ratio"], 1 / cumulative_probability)
    np.testing.assert_allclose(table["bounded_ratio"], 1 / cumulative_probability.clip(0.1))


@pytest.mark.parametrize("n_folds", [1, 3])
def test_constant_nodes_identify_withheld_intervals(build_estimator, estimator_type, survival, n_folds):
    data, roles = survival
    estimator = build_estimator(estimator_type, n_folds=n_folds)
    assert estimator.fit(data, **roles).diagnostics.constant_nodes().empty
    data.loc[data.eval("A1 == 1 and A2 == 1 and Y1 == 0 and Y2 == 1"), "Y2"] = 0
    with pytest.warns(DataWarning, match="is constant"):
        result = estimator.fit(data, **roles)
    assert result.diagnostics.constant_nodes().to_numpy().tolist() == [["always", None, 2, 2]]
    assert [name for name in result if result[name].withheld and " vs " not in name] == ["risk_regimen[always @ t=2]"]
