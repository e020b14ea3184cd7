import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

from cleverly import CapabilityError, DataError
from cleverly.learners import CellMeans
from cleverly.optimization import Solution


def test_support_uses_the_joint_propensity(frame, fit):
    result = fit(frame, outcome="M", delta="Delta", weights="w", g_bounds=0.2)
    g = (result.predictions.treatment * result.predictions.response)[:, 1]
    weights = (frame.w / g.clip(0.2))[(frame.A == 1) & (frame.Delta == 1)]
    row = result.diagnostics.support().to_frame().iloc[1]
    assert row.share_truncated == pytest.approx(np.average(g < 0.2, weights=frame.w)) and row.share_truncated > 0
    assert (row.followers, row.g_min) == (len(weights), g.min())
    assert row.effective_size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert "binding in" in result.summary()


def test_overlap_is_each_arms_histogram(frame, fit):
    result = fit(frame)
    shares = result.diagnostics.overlap(bins=2).to_frame().query("upper == 1").share
    assert shares.tolist() == pytest.approx(
        frame.assign(high=result.predictions.treatment[:, 1] >= 0.5).groupby("A").high.mean()
    )


def test_a_saturated_propensity_balances_exactly(frame, fit):
    frame["T"] = np.where(frame.W1 > 0, "up", "down")
    table = fit(frame, covariates=["T"], treatment_learner=CellMeans(), n_folds=1).diagnostics.balance().to_frame()
    up = frame["T"] == "up"
    assert table.covariate.tolist() == ["T=up"] * 2 and table.after.abs().max() < 1e-12
    assert table.before[1] == pytest.approx((up[frame.A == 1].mean() - up.mean()) / up.std(ddof=0))


def test_scores_are_solved(frame, fit):
    options = {"estimands": ["att", "par"], "strata": "w", "outcome": "M", "delta": "Delta"}
    table = fit(frame, **options).diagnostics.score_equations().to_frame()
    assert len(table) == 5 * 4 and table.solved.all()
    assert table.score.abs().max() < 1e-10 < table.initial_score.abs().min()


def test_a_skipped_targeting_step_is_reported_as_unsolved(frame, fit, monkeypatch):
    monkeypatch.setattr("cleverly.point.targeting.fluctuate", lambda *_: Solution(np.zeros((1, 2)), True, False))
    assert not fit(frame).diagnostics.score_equations().to_frame().solved.any()


def test_nuisance_fit_equals_scikit_learns_metrics(frame, fit):
    result = fit(frame.assign(W1=frame.W1.round()), covariates=["W1"], outcome="M", delta="Delta", weights="w")
    table, respondents = result.diagnostics.nuisance_fit().to_frame().set_index("nuisance"), frame[frame.Delta == 1]
    predicted = result.predictions.outcome[respondents.index, respondents.A]
    assert list(table.index) == ["outcome", "treatment[1]", "response"]
    scores = {
        "mse": metrics.mean_squared_error,
        "r_squared": metrics.r2_score,
        "log_loss": metrics.log_loss,
        "auc": metrics.roc_auc_score,
    }
    for name, score in scores.items():
        assert table.loc["outcome", name] == pytest.approx(score(respondents.M, predicted, sample_weight=respondents.w))
    assert table.calibration_slope.outcome == pytest.approx(
        np.polyfit(predicted, respondents.M, 1, w=np.sqrt(respondents.w))[0]
    )


@pytest.mark.parametrize("repeats", [1, 2])
def test_truncation_curve_equals_refitting_at_each_bound(frame, fit, repeats):
    options = {"estimands": ["ate", "att"], "repeats": repeats, "g_bounds": 0.2}
    bounds = [0.001, 0.002, (0.002, 0.8), 0.2, (0.3, 0.8)]  # the first two move no probability
    table = fit(frame, **options).diagnostics.truncation_curve(bounds).to_frame()
    refits = pd.concat([fit(frame, **options | {"g_bounds": b}).to_frame() for b in bounds], ignore_index=True)
    pd.testing.assert_frame_equal(table[refits.columns], refits, rtol=1e-12)
    assert table.estimate.nunique() == table.std_error.nunique() == 8
    assert 0 == table.share_truncated[0] < table.share_truncated[6] < table.share_truncated[8]
    assert "plugin_std_error" not in table


def test_a_curve_reports_plugin_columns_where_the_interval_is_withheld(frame, fit):
    result = fit(frame.assign(site=frame.index % 10), outcome="M", delta="Delta", id="site", estimands="ate")
    for report in (
        result.diagnostics.truncation_curve([result.g_bounds]),
        result.sensitivity.missingness_tilt([0]),
    ):
        (row,) = report.to_frame().itertuples()
        assert row.status == "few_cluster_plugin" and np.isnan([row.std_error, row.ci_lower, row.pvalue]).all()
        expected = result["ate"].plugin_std_error, *result["ate"].plugin_interval
        assert (row.plugin_std_error, row.plugin_lower, row.plugin_upper) == pytest.approx(expected)


def test_a_report_returns_independent_frames(frame, fit):
    report = fit(frame).diagnostics.support()
    first, second = report.to_frame(), report.to_frame()
    first.loc[0, "g_min"] = -1.0
    assert second.g_min[0] == report.to_frame().g_min[0] > 0


def test_every_report_renders_special_characters(draw, fit):
    frame = draw(arms=3)
    result = fit(
        frame.assign(A=frame.A.map({0: "$a", 1: "b$_", 2: "<c>$$"})),
        outcome="M",
        delta="Delta",
        treatment_learner=None,
    )
    methods = (
        "support",
        "overlap",
        "balance",
        "score_equations",
        "nuisance_fit",
        "learners",
        "truncation_curve",
    )
    reports = [getattr(result.diagnostics, name)() for name in methods]
    reports += [result.sensitivity.omitted_variable(), result.sensitivity.missingness_tilt()]
    for report in [*reports, result.sensitivity.refute("placebo", draws=2)]:
        ax = report.plot(Figure().subplots())
        ax.figure.draw_without_rendering()
        assert ax.has_data() and report.title in repr(report) and "<c>" not in report._repr_html_()
    assert reports[5].to_frame().weight.sum() == pytest.approx(1)


def test_invalid_requests_are_rejected(frame, fit):
    diagnostics = fit(frame).diagnostics
    with pytest.raises(CapabilityError, match="SuperLearner"):
        diagnostics.learners()
    for call in (lambda: diagnostics.overlap("drug"), lambda: diagnostics.truncation_curve(0.1)):
        with pytest.raises(DataError):
            call()
