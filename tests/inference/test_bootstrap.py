"""Compare the bootstrap with a reference implementation that copies the frame's rows and calls the public `fit`."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

import cleverly
from cleverly import LTMLE, SDR, TMLE, CapabilityError, DataError, DataWarning, Predictions, SparseInfluenceWarning
from cleverly.datasets import make_longitudinal_survival
from cleverly.learners import GLM, Constant, SuperLearner
from cleverly.random import RandomStream

pytestmark = pytest.mark.filterwarnings("ignore::cleverly.SparseInfluenceWarning")
POINT_ROLES = {"outcome": "Y", "treatment": "A", "covariates": ["W"]}
PANEL_ROLES = {
    "outcome": ["Y1", "Y2"],
    "treatment": ["A1", "A2"],
    "baseline": ["W1", "W2"],
    "time_varying": [[], ["L2"]],
    "censoring": ["C1", "C2"],
}
DESIGNS = {"rows": {}, "weights": {"weights": "w"}, "clusters": {"id": "site", "weights": "w"}}


def make_point_frame(row_count=200):
    rng = np.random.default_rng(0)
    w = rng.normal(size=row_count)
    a = rng.logistic(size=row_count) < w
    return pd.DataFrame({"W": w, "A": a * 1, "Y": (rng.logistic(size=row_count) < a + w**2 - 2) * 1})


def make_tmle(learner=None, **settings):
    learners = dict.fromkeys(("outcome_learner", "treatment_learner"), learner or GLM())
    return TMLE(**learners, **{"n_folds": 1, "g_bounds": 0.2, "estimands": ("ey", "ate", "rr")} | settings)


def fit_tmle(learner=None, **settings):
    return make_tmle(learner, **settings).fit(make_point_frame(), **POINT_ROLES)


def make_sequential(estimator_type=LTMLE, **settings):
    learners = dict.fromkeys(("outcome_learner", "treatment_learner", "censoring_learner"), GLM())
    learners["pseudo_learner"] = GLM("gaussian") if estimator_type is SDR else None
    return estimator_type({"never": 0, "always": 1}, **learners, **{"n_folds": 1} | settings)


def draw_unit_indices(replicate, unit_count):
    return RandomStream.BOOTSTRAP.make_generator(0, replicate).integers(unit_count, size=unit_count)


def fit_reference_replicates(estimator, frame, roles):
    """Yield each replicate's result. Copies of a unit share its fold, and each copy of a cluster is a new cluster."""
    frame = frame[frame["w"] > 0] if "weights" in roles else frame
    unit_rows = list(frame.groupby(roles.get("id", np.arange(len(frame)))).indices.values())
    for replicate in range(estimator.n_bootstrap):
        unit_indices = np.sort(draw_unit_indices(replicate, len(unit_rows)))
        distinct_units, inverse = np.unique(unit_indices, return_inverse=True)
        folds = RandomStream.FOLDS.make_generator(0).permutation(len(distinct_units))[inverse] % estimator.n_folds
        sizes = [len(unit_rows[index]) for index in unit_indices]
        resample = frame.iloc[np.concatenate([unit_rows[index] for index in unit_indices])]
        resample = resample.assign(site=np.arange(len(unit_indices)).repeat(sizes))
        yield replace(estimator, n_bootstrap=0).fit(resample, **{"folds": folds.repeat(sizes)} | roles)


@pytest.fixture(scope="module")
def result():
    return fit_tmle(n_bootstrap=199)


@pytest.fixture(scope="module")
def panel():
    return make_longitudinal_survival(900, seed=2)[0]


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize("name", ["TMLE", "copied rows", "LTMLE", "SDR"])
def test_replicates_match_the_reference(panel, name, n_folds, design):
    settings, frame, roles = {"n_bootstrap": 3, "n_folds": n_folds}, panel, PANEL_ROLES
    if name in ("LTMLE", "SDR"):
        estimator = make_sequential(getattr(cleverly, name), g_bounds=0.1, **settings)
    else:
        learner = GLM() if name == "TMLE" else LogisticRegression(alpha=20, solver="newton-cholesky", tol=1e-12)
        estimator, frame, roles = make_tmle(learner, **settings), make_point_frame(), POINT_ROLES
    rng = np.random.default_rng(1)
    frame = frame.assign(w=rng.integers(0, 4, len(frame)), site=rng.integers(0, 60, len(frame)))
    bootstrap = estimator.fit(frame, **roles, **design).bootstrap
    refits = list(fit_reference_replicates(estimator, frame, roles | design))
    assert (bootstrap.frequency_weights, bootstrap.n_failed) == (name != "copied rows", 0)
    assert bootstrap.resampling == ("cluster" if "id" in design else "iid")
    np.testing.assert_allclose(bootstrap.draws.T, [refit.estimates for refit in refits], rtol=0, atol=1e-10)
    std_errors = [[estimate.plugin_std_error for estimate in refit.values()] for refit in refits]
    np.testing.assert_allclose(bootstrap.std_errors.T, std_errors, rtol=0, atol=1e-10)


def test_supplied_arrays_are_resampled_with_their_rows():
    frame = make_point_frame().assign(g=lambda frame: stats.logistic.cdf(frame.W), fold=np.arange(200) % 2)
    estimator = make_tmle(n_bootstrap=3, g_bounds=1e-4)
    column_roles = POINT_ROLES | {"treatment_probabilities": "g", "folds": "fold"}
    array_roles = POINT_ROLES | {"treatment_probabilities": frame.g.to_numpy(), "folds": frame.fold.to_numpy()}
    expected = [refit.estimates for refit in fit_reference_replicates(estimator, frame, column_roles)]
    np.testing.assert_allclose(estimator.fit(frame, **array_roles).bootstrap.draws.T, expected, atol=1e-10)


class FoldCheckingLearner:
    """Asserts that copies of a row share a fold, and records whether each cross-fitted task had copies."""

    def __init__(self):
        self.copy_flags = []

    def cross_predict(self, task):
        folds_by_row = pd.Series(task.folds.labels).groupby(task.design.columns[-1].values)
        assert folds_by_row.nunique().max() == 1
        self.copy_flags.append(folds_by_row.size().max() > 1 and task.folds.count > 1)
        return Constant().cross_predict(task)


def test_copies_share_an_outer_fold():
    learner = FoldCheckingLearner()
    fit_tmle(learner, n_folds=2, n_bootstrap=2)
    assert learner.copy_flags == [False] * 2 + [True] * 4


def test_copies_share_an_inner_fold_of_a_super_learner():
    learner = FoldCheckingLearner()
    result = fit_tmle(SuperLearner([learner, GLM()], n_folds=2), n_folds=2, n_bootstrap=2)
    assert sum(learner.copy_flags) >= 4 and not result.dropped_learners and not result.bootstrap.n_failed


def test_bootstrap_leaves_the_original_fit_unchanged(result):
    expected = fit_tmle()
    pd.testing.assert_frame_equal(result.to_frame().iloc[:, :7], expected.to_frame(), check_exact=True)
    assert result.band.critical_value == expected.band.critical_value and expected["ate"].bootstrap is None


@pytest.mark.parametrize("name", ["ey0", "rr"])
def test_percentile_inference_matches_the_reference(result, name):
    distribution = result[name].bootstrap
    draws = distribution.draws
    assert distribution.ci == pytest.approx(np.quantile(draws, [0.025, 0.975]))
    assert distribution.std_error == pytest.approx(np.std(np.log(draws) if name == "rr" else draws, ddof=1))


@pytest.mark.parametrize("name", ["ey0", "rr"])
def test_bca_interval_matches_the_reference(result, name):
    distribution, influence = result[name].bootstrap, result[name].influence_curve
    z0 = stats.norm.ppf(np.mean(distribution.draws < result[name].estimate))
    acceleration = stats.skew(influence) / (6 * math.sqrt(len(influence)))
    z = z0 + stats.norm.ppf([0.025, 0.975])
    lower_rank, upper_rank = 200 * stats.norm.cdf(z0 + z / (1 - acceleration * z))
    assert abs(acceleration) > 0.005
    assert (distribution.z0, distribution.acceleration) == pytest.approx((z0, acceleration))
    assert distribution.bca == tuple(
        np.sort(distribution.draws)[[math.floor(lower_rank) - 1, math.ceil(upper_rank) - 1]]
    )
    bca_result = replace(result, bootstrap=replace(result.bootstrap, interval="bca"))
    assert tuple(bca_result.to_frame().set_index("estimand").loc[name].iloc[-2:]) == distribution.bca


def test_bca_counts_ties_as_half(result):
    draws = np.tile(result.estimates[:, None], 10) + np.array([-1, 0, 0, 0, 0, 1, 1, 1, 1, 1]) * 0.01
    tied_result = replace(result, bootstrap=replace(result.bootstrap, draws=draws))
    assert tied_result["ate"].bootstrap.z0 == pytest.approx(stats.norm.ppf(0.3))


def test_decreasing_function_mirrors_the_bca_interval(result):
    lower, upper = result["ey0"].bootstrap.bca
    assert result.contrast(lambda risk: 1 - risk, ["ey0"]).bootstrap.bca == pytest.approx((1 - upper, 1 - lower))


def test_acceleration_uses_cluster_sums():
    frame = make_point_frame().assign(site=np.arange(200) // 4)
    estimate = make_tmle(n_bootstrap=2, bootstrap_interval="bca").fit(frame, **POINT_ROLES, id="site")["ey0"]
    sums = estimate.influence_curve.reshape(50, 4).sum(axis=1)
    assert estimate.bootstrap.acceleration == pytest.approx(stats.skew(sums) / (6 * math.sqrt(50)))


def test_studentized_band_matches_the_reference(result):
    deviations = result.bootstrap.draws - result.estimates[:, None]
    deviations[3] = np.log(result.bootstrap.draws[3] / result["rr"].estimate)
    critical_value = np.sort(np.abs(deviations / result.bootstrap.std_errors).max(axis=0))[189]
    assert result.bootstrap_band.critical_value == pytest.approx(critical_value)
    expected_upper = result["rr"].estimate * np.exp(critical_value * result["rr"].std_error)
    assert result.bootstrap_band["rr"].upper == pytest.approx(expected_upper)


def test_band_requires_enough_replicates():
    with pytest.raises(CapabilityError, match="needs 19 replicates"):
        _ = fit_tmle(n_bootstrap=18).bootstrap_band


def test_band_requires_standard_errors_in_most_replicates():
    frame = make_point_frame()
    frame.loc[frame.A == 0, "Y"] = (np.arange(np.count_nonzero(frame.A == 0)) == 0) * 1
    with pytest.raises(CapabilityError, match="ey0 has no standard error in"):
        _ = make_tmle(Constant(), estimands=["ey"], n_bootstrap=30).fit(frame, **POINT_ROLES).bootstrap_band


def test_bca_warns_of_too_few_draws():
    with pytest.warns(DataWarning, match="beyond its 5 draws"):
        _ = fit_tmle(n_bootstrap=5)["ate"].bootstrap.bca


def test_derived_estimates_apply_their_function_to_each_replicate(panel):
    estimator, names = make_sequential(n_bootstrap=3), ["risk_regimen[always @ t=2]", "risk_regimen[never @ t=2]"]
    result, refits = estimator.fit(panel, **PANEL_ROLES), list(fit_reference_replicates(estimator, panel, PANEL_ROLES))
    derivations = [
        lambda result: result.rmst("always", 3, reference="never"),
        lambda result: result.rmtl("never", 3),
        lambda result: result.ratio(*names, kind="or", view="survival"),
        lambda result: result.contrast(lambda a, b: math.log(a) * b, names),
    ]
    for derive in derivations:
        assert derive(result).bootstrap.draws == pytest.approx([derive(refit).estimate for refit in refits], abs=1e-9)
    survival_lower = result.curve("survival")["bootstrap_ci_lower"][0]
    assert 1 - survival_lower == pytest.approx(result.to_frame()["bootstrap_ci_upper"][0])


def test_draw_outside_the_function_domain_counts_as_failed(result):
    first_decile = np.quantile(result["ate"].bootstrap.draws, 0.1)
    distribution = result.contrast(lambda ate: math.sqrt(ate - first_decile), ["ate"]).bootstrap
    assert (distribution.n_failed, len(distribution.draws)) == (20, 179)


def test_failed_replicates_are_counted_without_redrawing():
    frame = make_point_frame(40).assign(A=np.arange(40) < 4, Y=np.arange(40) % 2)
    with pytest.warns(DataWarning, match="of 30 bootstrap replicates failed.*at least 2"):
        result = make_tmle(Constant(), estimands=["ate"], n_bootstrap=30).fit(frame, **POINT_ROLES)
    resamples = (draw_unit_indices(replicate, 40) for replicate in range(30))
    failure_count = sum(len(set(rows[rows < 4])) < 2 for rows in resamples)
    assert 0 < failure_count == result.bootstrap.n_failed == result["ate"].bootstrap.n_failed
    assert len(result["ate"].bootstrap.draws) == 30 - failure_count
    assert f"30 refits, {failure_count} failed" in result.summary()


@pytest.mark.parametrize(
    ("cluster_count", "resampling", "reason"),
    [(10, "auto", "cannot support"), (30, "auto", "fewer than 40"), (50, "iid", "ignores the dependence")],
)
def test_bootstrap_is_only_a_diagnostic_where_inference_is_withheld(cluster_count, resampling, reason):
    frame = make_point_frame().assign(site=np.arange(200) % cluster_count)
    result = make_tmle(n_bootstrap=20, bootstrap_resampling=resampling).fit(frame, **POINT_ROLES, id="site")
    for distribution in (result["ate"].bootstrap, result.ratio("ey1", "ey0").bootstrap):
        for name in ("ci", "bca", "percentile", "std_error"):
            with pytest.raises(CapabilityError, match=reason):
                getattr(distribution, name)
    with pytest.raises(CapabilityError, match="no bootstrap band"):
        _ = result.bootstrap_band
    row, distribution = result.to_frame().set_index("estimand").loc["ate"], result["ate"].bootstrap
    assert row[["bootstrap_std_error", "bootstrap_ci_lower"]].isna().all() and "diagnostic" in result.summary()
    assert (row.bootstrap_sd, row.bootstrap_range_lower) == (distribution.sd, distribution.range.lower)


def test_parallel_run_with_a_progress_bar_gives_the_first_draws(result, capsys):
    bootstrap = fit_tmle(n_bootstrap=8, n_jobs=2, progress=True).bootstrap
    np.testing.assert_allclose(bootstrap.draws, result.bootstrap.draws[:, :8], rtol=1e-13)
    output = capsys.readouterr()
    assert "Bootstrap" in output.err and "100%" in output.err and not output.out


def test_bootstrap_is_saved_with_the_result(result, tmp_path):
    result.save(tmp_path / "result")
    loaded = cleverly.load(tmp_path / "result")
    assert loaded.summary() == result.summary()
    assert loaded.bootstrap_band.critical_value == result.bootstrap_band.critical_value
    assert loaded.odds_ratio("ey1", "ey0").bootstrap.bca == result.odds_ratio("ey1", "ey0").bootstrap.bca


@pytest.mark.parametrize(
    ("settings", "roles", "error", "message"),
    [
        ({"bootstrap_interval": "bca"}, {}, DataError, "needs replicates"),
        ({"n_bootstrap": 1}, {}, DataError, "no variance estimate"),
        ({"n_bootstrap": 2.5}, {}, DataError, "n_bootstrap must be an integer"),
        ({"n_bootstrap": 9, "bootstrap_resampling": "cluster"}, {}, DataError, "id="),
        ({"n_bootstrap": 9, "bootstrap_interval": "basic"}, {}, DataError, "'percentile', 'bca'"),
        ({"n_bootstrap": 9}, {"predictions": Predictions(treatment=[0.5] * 200)}, CapabilityError, "refitted"),
    ],
)
def test_invalid_options_are_rejected_before_any_learner_runs(settings, roles, error, message):
    class UnreachableLearner:
        def cross_predict(self, task):
            raise AssertionError("A learner ran.")

    with pytest.raises(error, match=message):
        make_tmle(UnreachableLearner(), **settings).fit(make_point_frame(), **POINT_ROLES, **roles)


def test_influence_report_matches_the_reference(result):
    row, influence = result.diagnostics.influence().set_index("estimand").loc["ey0"], result["ey0"].influence_curve
    relative_sd = math.sqrt((stats.kurtosis(influence, fisher=False) - 1) / 200)
    assert [row.relative_sd, row.skewness] == pytest.approx([relative_sd, stats.skew(influence)])
    assert relative_sd > 0.125 and row["sparse"]


@pytest.mark.parametrize("settings", [{}, {"n_bootstrap": 2}])
def test_sparse_influence_curve_warns(panel, settings):
    with pytest.warns(SparseInfluenceWarning, match="effective rows"):
        make_sequential(**settings).fit(panel.head(300), **PANEL_ROLES)


@pytest.mark.parametrize(
    ("settings", "roles", "repetitions"),
    [({"n_bootstrap": 2, "bootstrap_interval": "bca"}, {}, 1), ({}, {"id": "site"}, 1), ({}, {}, 30)],
    ids=["bca", "clusters", "large sample"],
)
def test_sparse_influence_warning_is_not_raised(panel, recwarn, settings, roles, repetitions):
    frame = pd.concat([panel.head(300).assign(site=np.arange(300) // 2)] * repetitions)
    make_sequential(**settings).fit(frame, **PANEL_ROLES, **roles)
    assert SparseInfluenceWarning not in [warning.category for warning in recwarn]


def test_negative_ratio_does_not_discard_draws_of_other_estimates():
    frame = make_point_frame().assign(Y=np.random.default_rng(3).normal(size=200))
    frame["Y"] += frame.A + 0.05 - make_tmle(estimands=["ey"]).fit(frame, **POINT_ROLES)["ey0"].estimate
    without_ratio, with_ratio = (
        make_tmle(estimands=estimands, n_bootstrap=30).fit(frame, **POINT_ROLES) for estimands in (["ey"], ["ey", "rr"])
    )
    negative_count = np.count_nonzero(without_ratio["ey0"].bootstrap.draws < 0)
    assert with_ratio["ey0"].bootstrap.ci == without_ratio["ey0"].bootstrap.ci
    assert 0 < negative_count == with_ratio["rr"].bootstrap.n_failed
    assert without_ratio.ratio("ey1", "ey0").bootstrap.n_failed == negative_count
    assert f"rr is undefined in {negative_count} more" in with_ratio.summary()


def test_fit_succeeds_when_every_replicate_fails():
    class OriginalSampleLearner:
        def cross_predict(self, task):
            if task.units.is_resampled:
                raise ValueError("not this sample")
            return GLM().cross_predict(task)

    with pytest.warns(DataWarning, match="3 of 3"):
        result = fit_tmle(OriginalSampleLearner(), n_bootstrap=3)
    assert result.bootstrap.failures == {"ValueError: not this sample": 3}
    assert result.to_frame()["bootstrap_ci_lower"].isna().all() and result.ratio("ey1", "ey0").bootstrap.withheld
