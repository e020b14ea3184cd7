"""Hazard TMLE on samples: monotonicity, totals, constant cells, convergence records and validation."""

import numpy as np
import pytest

import cleverly
from cleverly import (
    CapabilityError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    DynamicRegimen,
    LongitudinalData,
    Repeated,
)
from cleverly.datasets import make_point_survival
from cleverly.interventions import Shift, Stochastic
from cleverly.learners import GLM
from cleverly.longitudinal import MSM, constant_node_parameters
from cleverly.longitudinal.hazard import problem
from cleverly.longitudinal.hazard import targeting as hazard_targeting
from registry.hazards import get_roles, make_estimator, one_cause, two_causes

parametrize_targeting = pytest.mark.parametrize("targeting", ["iterative", "one_step"])


class RecordingLearner:
    def __init__(self):
        self.contexts = []

    def cross_predict(self, regression):
        self.contexts.append(regression.context)
        return GLM().cross_predict(regression)


def sample_event_times(law, n=600, seed=1):
    frame = law.sample(n, seed)
    return LongitudinalData.from_frame(frame, **get_roles(frame)).to_time_to_event()


def read_event_times(frame, **overrides):
    roles = {"time": "time", "event": "event", "treatment": "A", "baseline": ["W1", "W2"]}
    return LongitudinalData.from_time_to_event(frame, **(roles | overrides))


def get_incidences(result, causes=1):
    """Return the estimates of two regimens, shape (regimens, causes, horizons)."""
    return result.estimates[: len(result) * 2 // 3].reshape(2, causes, -1)


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
def test_one_step_curve_is_monotone_where_iterated_means_decrease():
    data = read_event_times(make_point_survival(150, 79, hazard_scale={3: 0.1})[0])
    iterated = make_estimator(survival_model="iterated_mean", n_folds=5).fit(data)
    assert np.diff(get_incidences(iterated)).min() < -0.01
    assert np.diff(get_incidences(make_estimator(targeting="one_step", n_folds=5).fit(data))).min() >= 0


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
@pytest.mark.parametrize("n", [301, 402, 503, 604])
def test_incidence_is_constant_over_event_free_intervals(n):
    frame = sample_event_times(two_causes, n, seed=n)
    frame["time"] = frame["time"].map({1: 1, 2: 4, 3: 7})
    increments = np.diff(get_incidences(make_estimator(targeting="one_step").fit(read_event_times(frame)), 2))
    assert (increments[..., [0, 1, 3, 4]] == 0).all()
    assert (increments[..., [2, 5]] > 0).all()


@parametrize_targeting
def test_incidences_plus_survival_equal_one(targeting):
    result = make_estimator(hazards="constant", targeting=targeting, n_folds=3).fit(
        read_event_times(sample_event_times(two_causes))
    )
    totals = result.incidence_total().set_index(["regimen", "time"])["estimate"]
    for record in result.convergence:
        assert record.steps > 1
        risks = [totals[regimen, horizon] for regimen, _, horizon in record.targets]
        np.testing.assert_allclose(risks + record.survival, 1, rtol=0, atol=1e-13)


@parametrize_targeting
def test_convergence_record_reports_solved_scores(targeting):
    result = make_estimator(hazards="constant", targeting=targeting).fit(
        read_event_times(sample_event_times(two_causes))
    )
    assert result.converged
    assert len(result.convergence) == (1 if targeting == "one_step" else 3)
    assert sum(len(record.targets) for record in result.convergence) == 12
    assert np.abs(result.influence.mean(axis=1)).max() < 1e-9
    for record in result.convergence:
        assert record.trace[-1] <= 1e-10 < 0.01 < np.abs(record.initial_scores).max()
        assert np.diff(record.likelihood).min() > -1e-13
        assert record.likelihood[-1] > 1e-3
    assert result.format_heading()[-1].startswith("hazard targeting: ")
    assert result.format_heading()[-1].endswith(", converged")


@parametrize_targeting
def test_convergence_record_round_trips(targeting, tmp_path):
    result = make_estimator(hazards="constant", targeting=targeting).fit(
        read_event_times(sample_event_times(two_causes))
    )
    result.save(tmp_path / "fit")
    loaded = cleverly.load(tmp_path / "fit")
    assert loaded.summary() == result.summary()
    assert loaded.convergence[-1].targets == result.convergence[-1].targets


def test_first_step_scales_with_step_size():
    """To first order, a step increases the log-likelihood by `step_size` times the norm of the score."""
    data = read_event_times(sample_event_times(one_cause))
    short, long = (
        make_estimator(hazards="constant", targeting="one_step", step_size=step_size).fit(data)
        for step_size in (1e-5, 1e-3)
    )
    assert long.convergence[0].likelihood[1] / short.convergence[0].likelihood[1] == pytest.approx(100, rel=0.01)
    assert short.estimates == pytest.approx(long.estimates, abs=1e-4)


def test_each_horizon_is_targeted_from_initial_hazards():
    data, name = read_event_times(sample_event_times(one_cause)), "risk_regimen[always @ t=2]"
    single_horizon, all_horizons = (
        make_estimator(hazards="constant", horizons=horizons).fit(data)[name] for horizons in ([2], None)
    )
    assert single_horizon.estimate == pytest.approx(all_horizons.estimate, abs=1e-13)


def test_reaching_max_iter_withholds_intervals():
    with pytest.warns(ConvergenceWarning) as caught:
        result = make_estimator(hazards="constant", max_iter=1).fit(read_event_times(sample_event_times(one_cause)))
    assert "not converged (step_limit)" in str(caught[0].message)
    assert not result.converged
    assert set(result.statuses) == {"unsolved_score_plugin"}
    assert not result.diagnostics.score_equations().table["solved"].any()


@parametrize_targeting
@pytest.mark.parametrize("n_folds", [1, 3])
def test_event_free_cell_has_hazard_zero(targeting, n_folds):
    frame = sample_event_times(two_causes)
    frame.loc[frame.eval("A == 1 and time == 2 and event == 2"), "event"] = 1
    with pytest.warns(DataWarning, match="No interval is reported for 4 levels") as caught:
        result = make_estimator(targeting=targeting, n_folds=n_folds).fit(read_event_times(frame))
    assert result.converged
    assert not any("separate" in str(warning.message) for warning in caught)
    deaths = get_incidences(result, 2)[1, 1]
    assert deaths[1] == pytest.approx(deaths[0], abs=0 if targeting == "one_step" else 1e-3)
    assert set(constant_node_parameters(result)) == {name for name in result if "always" in name and "t=1" not in name}
    flagged = result.diagnostics.constant_nodes()
    assert flagged[["regimen", "horizon", "node"]].to_numpy().tolist() == [["always", 2, 2], ["always", 3, 2]] * 2


@parametrize_targeting
@pytest.mark.parametrize("law", [one_cause, two_causes], ids=["one cause", "two causes"])
def test_all_event_cell_has_hazard_one(targeting, law):
    frame = sample_event_times(law)
    late_treated = frame.eval("A == 1 and time >= 2")
    frame.loc[late_treated, "event"], frame.loc[late_treated, "time"] = (
        frame.loc[late_treated, "event"].clip(lower=1),
        2,
    )
    with pytest.warns(DataWarning, match="is constant"):
        result = make_estimator(targeting=targeting).fit(read_event_times(frame))
    totals = result.incidence_total().query("regimen == 'always'")
    assert result.converged
    assert totals["estimate"].iloc[1:].tolist() == pytest.approx([1, 1], abs=1e-14)
    assert totals["status"].tolist() == ["influence_curve", *["constant_node_plugin"] * 2]
    assert not any("[never" in name for name in constant_node_parameters(result))


@parametrize_targeting
def test_rule_with_event_free_followers_has_no_interval(targeting):
    frame = sample_event_times(one_cause)
    frame.loc[frame.eval("A == W2 and time == 1 and event == 1"), "time"] = 2
    rule = DynamicRegimen("rule", lambda history: history["W2"], "known")
    with pytest.warns(DataWarning, match="is constant"):
        result = make_estimator([rule], targeting=targeting).fit(read_event_times(frame))
    assert result.converged
    assert result.estimates[0] < 1e-8
    assert constant_node_parameters(result) == ("risk_regimen[rule @ t=1]",)
    assert result.diagnostics.constant_nodes().to_numpy().tolist() == [["rule", None, 1, 1]]


@parametrize_targeting
def test_redundant_regimens_do_not_change_estimates(targeting):
    data = read_event_times(sample_event_times(one_cause))
    mixture = Stochastic(lambda rows: np.tile([0.3, 0.7], (len(rows), 1)), "mix", "known")
    baseline, repeated = (
        make_estimator({"never": 0, "always": 1} | extra_regimens, "constant", targeting=targeting).fit(data).estimates
        for extra_regimens in ({}, {"again": 1, "mix": mixture})
    )
    expected = [*baseline[:6], *baseline[3:6], *(0.3 * baseline[:3] + 0.7 * baseline[3:6])]
    assert repeated[:12] == pytest.approx(expected, abs=1e-8)


def test_block_size_does_not_change_influence(monkeypatch):
    fit, data = (
        make_estimator(hazards="constant", targeting="one_step").fit,
        read_event_times(sample_event_times(two_causes)),
    )
    single_block = fit(data)
    monkeypatch.setattr(problem, "split_into_blocks", lambda n: [slice(k, k + 170) for k in range(0, n, 170)])
    np.testing.assert_allclose(fit(data).influence, single_block.influence, rtol=0, atol=1e-8)


@parametrize_targeting
def test_truncation_curve_matches_refit_without_fitting_learners(targeting):
    learner, data = RecordingLearner(), read_event_times(sample_event_times(two_causes))
    result = make_estimator(outcome_learner=learner, censoring_learner=learner, targeting=targeting).fit(data)
    assert len(learner.contexts) == 6 + 2
    replayed = result.diagnostics.truncation_curve([0.4]).table["estimate"]
    assert len(learner.contexts) == 6 + 2
    assert replayed.tolist() == pytest.approx(make_estimator(g_bounds=0.4, targeting=targeting).fit(data).estimates)
    assert np.abs(replayed - result.estimates).max() > 1e-4


@parametrize_targeting
def test_diagnostic_tables_describe_hazard_fit(targeting):
    learner, data = RecordingLearner(), read_event_times(sample_event_times(two_causes))
    result = make_estimator(outcome_learner=learner, censoring_learner=learner, targeting=targeting).fit(data)
    scores, models = result.diagnostics.score_equations().table, result.diagnostics.nuisance_models().table
    assert len(scores) == 12
    assert (scores["node"] == scores["horizon"]).all()
    assert models.query("model == 'hazard'")["r_squared"].between(0, 0.3).tolist() == [True] * 6
    iterated = make_estimator(survival_model="iterated_mean").fit(data).diagnostics.support().table
    np.testing.assert_allclose(result.diagnostics.support().table["effective_n"], iterated["effective_n"])


def test_vector_treatment_equals_joint_level():
    frame = one_cause.sample(800, 2).assign(B=lambda rows: rows.index % 2, AB=lambda rows: 2 * rows.A + rows.B)
    vector = make_estimator({"none": [(0, 0)], "both": [(1, 1)]}).fit(
        frame, **get_roles(frame) | {"treatment": [["A", "B"]]}
    )
    joint = make_estimator({"none": 0, "both": 3}).fit(frame, **get_roles(frame) | {"treatment": "AB"})
    assert vector.estimates == pytest.approx(joint.estimates, abs=1e-8)


def test_one_step_bootstrap_agrees_with_std_errors():
    result = make_estimator(targeting="one_step", n_bootstrap=20).fit(read_event_times(sample_event_times(one_cause)))
    std_error_ratios = result.bootstrap.draws.std(axis=1) / [estimate.std_error for estimate in result.values()]
    assert ((std_error_ratios > 0.5) & (std_error_ratios < 1.6)).all()


ITERATED = {"survival_model": "iterated_mean"}
INTERCEPT_MSM = MSM(lambda *_: [1.0], ["one"], design_kind="known")


@pytest.mark.parametrize(
    ("settings", "roles", "error", "message"),
    [
        ({"survival_model": "cox"}, {}, DataError, "survival_model must be one of"),
        ({"targeting": "onestep"}, {}, DataError, "targeting must be one of"),
        ({"isotonic": "yes"}, {}, DataError, "isotonic must be one of"),
        ({"step_size": 0}, {}, DataError, "step_size must be"),
        ({"tol": -1}, {}, DataError, "tol must be"),
        ({"max_iter": 0}, {}, DataError, "max_iter must be"),
        (ITERATED | {"targeting": "one_step"}, {}, CapabilityError, "Add survival_model='hazard'"),
        ({"pseudo_learner": GLM()}, {}, CapabilityError, "no pseudo-outcome"),
        ({"msm": INTERCEPT_MSM}, {}, CapabilityError, "survival_model='hazard' .* msm="),
        (ITERATED | {"msm": INTERCEPT_MSM, "isotonic": True}, {}, CapabilityError, "isotonic=True .* msm="),
        ({}, {"outcome": "L", "censoring": None}, CapabilityError, "needs an event"),
        ({}, {"outcome": Repeated(["L", "M"]), "censoring": None}, CapabilityError, "needs an event"),
        (
            ITERATED | {"isotonic": True},
            {"outcome": "L", "censoring": None},
            CapabilityError,
            "needs an event",
        ),
        ({}, {"treatment": ["A", "B", "E"]}, CapabilityError, "3 treatment nodes"),
        ({}, {"time_varying": [[], ["L"], []]}, CapabilityError, "time-varying 'L'"),
        ({"regimens": {"up": Shift(1, cap=1)}}, {}, CapabilityError, "modified treatment policy"),
        ({}, {"treatment": "L", "continuous_treatment": ["L"]}, CapabilityError, "'L' is continuous"),
    ],
)
def test_invalid_options_are_rejected_before_fitting(settings, roles, error, message):
    frame, learner = one_cause.sample(200, 1), RecordingLearner()
    frame = frame.assign(B=frame.A, E=frame.A, L=np.sin(frame.index), M=np.cos(frame.index))
    with pytest.raises(error, match=message):
        make_estimator(treatment_learner=learner, censoring_learner=learner, **settings).fit(
            frame, **get_roles(frame) | roles
        )
    assert not learner.contexts


@pytest.mark.parametrize(("limit", "size"), [("MAX_HAZARDS", "3,600 hazards"), ("MAX_EQUATIONS", "6 score")])
def test_oversized_problem_error_reports_size(monkeypatch, limit, size):
    monkeypatch.setattr(hazard_targeting, limit, 5)
    with pytest.raises(CapabilityError, match=f"{size}.* the limit is 5"):
        make_estimator().fit(read_event_times(sample_event_times(one_cause)))
