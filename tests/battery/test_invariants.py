"""Invariance and equivariance properties of every estimator."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cleverly
from cleverly.learners import SuperLearner

RECODINGS = {
    "float": ((0.0, 1.0), float),
    "bool": ((False, True), "boolean"),
    "text": (("control", "drug"), "str"),
    "object": (("control", "drug"), object),
    "categorical": (("placebo", "drug"), pd.CategoricalDtype(["placebo", "drug", "unused"])),
    "nullable": ((0, 1), "Int64"),
    "arrow": ((0, 1), "int64[pyarrow]"),
}


def assert_results_equal(first, second, tolerance=1e-8):
    """An interval that is withheld by design is compared through its diagnostic."""
    assert first.statuses == second.statuses
    numbers = [
        [(e.estimate, e.plugin_std_error, *e.plugin_interval, 0 if e.withheld else e.pvalue) for e in result.values()]
        for result in (first, second)
    ]
    np.testing.assert_allclose(*numbers, rtol=0, atol=tolerance, equal_nan=False)


def add_weights(frame, low=1):
    return frame.assign(weight=np.random.default_rng(1).integers(low, 4, len(frame)))


def rename_roles(roles, names):
    if isinstance(roles, dict):
        return {key: rename_roles(item, names) for key, item in roles.items()}
    return [rename_roles(item, names) for item in roles] if isinstance(roles, list | tuple) else names.get(roles, roles)


@pytest.mark.parametrize(("arms", "kind"), RECODINGS.values(), ids=RECODINGS)
def test_invariance_to_the_treatment_dtype(subject, frame, arms, kind):
    recoded = {name: frame[name].map(dict(enumerate(arms))).astype(kind) for name in subject.get_columns("treatment")}
    assert_results_equal(subject.fit(frame.assign(**recoded), arms=arms), subject.fit(frame))


@pytest.mark.parametrize("kind", ["str", "category"])
def test_labels_are_their_indicators_even_when_a_fold_lacks_one(subject, frame, kind):
    rows, names = np.arange(len(frame)), subject.get_columns(subject.baseline)
    text = pd.Series(np.where((rows % 2 == 0) & (rows < 120), "c", np.where(rows % 3, "a", "b")))
    frame = frame.assign(text=text.astype(kind), b=text == "b", c=text == "c")
    fits = (subject.fit(frame, folds=rows % 2, **{subject.baseline: names + extra}) for extra in (["text"], ["b", "c"]))
    assert_results_equal(*fits)


@pytest.mark.parametrize("index", [lambda rows: rows[::-1] * 7, lambda rows: rows * 0], ids=["gapped", "repeated"])
def test_invariance_to_frame_labels(subject, frame, index):
    names = {name: f"é [{name}] (x y)" for name in frame}
    renamed_frame = frame.rename(columns=names).set_axis(index(np.arange(len(frame))))
    before = renamed_frame.copy(deep=True)
    assert_results_equal(subject.fit(renamed_frame, **rename_roles(dict(subject.roles), names)), subject.fit(frame))
    pd.testing.assert_frame_equal(renamed_frame, before)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "arrow"])
def test_invariance_to_the_frame_library(subject, frame, convert):
    assert_results_equal(subject.fit(convert(frame)), subject.fit(frame))


@pytest.mark.parametrize("n_folds", [1, 2])
def test_invariance_to_an_ill_conditioned_design(subject, frame, n_folds):
    first, second, *_ = names = subject.get_columns(subject.baseline)
    scaled_frame = frame.assign(zero=0, tenth=0.1, twin=frame[first], mix=frame[first] - 3 * frame[second] + 1)
    scaled_frame = scaled_frame.assign(**{first: 1e12 * frame[first] + 1e13, second: 1e-12 * frame[second]})
    roles = {subject.baseline: ["zero", *names, "tenth", "twin", "mix"]}
    assert_results_equal(subject.fit(scaled_frame, n_folds=n_folds, **roles), subject.fit(frame, n_folds=n_folds))


@pytest.mark.parametrize(("shift", "factor"), [(1000, 0.01), (-3, 250), (2, -1)])
def test_equivariance_to_an_affine_outcome_transform(subject, frame, shift, factor):
    transformed = subject.fit(
        frame.assign(**{name: shift + factor * frame[name] for name in subject.get_columns("outcome")})
    )
    original, effect = subject.fit(frame), subject.effect
    assert (transformed[subject.mean].estimate - shift) / factor == pytest.approx(
        original[subject.mean].estimate, abs=1e-7
    )
    limits = sorted(np.divide(transformed[effect].plugin_interval, factor))
    assert limits == pytest.approx(original[effect].plugin_interval, abs=1e-7)
    if not original[effect].withheld:
        assert transformed[effect].pvalue == pytest.approx(original[effect].pvalue, abs=1e-7)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_invariance_to_the_weight_scale(subject, frame, factor):
    frame = add_weights(frame)
    assert_results_equal(
        *(subject.fit(item, weights="weight") for item in (frame, frame.assign(weight=factor * frame.weight)))
    )


def test_integer_weights_are_repeated_rows(subject, frame):
    frame, options = add_weights(frame), {"n_folds": 1, "g_bounds": 0.1}
    actual = subject.fit(frame, weights="weight", **options).estimates
    assert actual == pytest.approx(subject.fit(frame.loc[frame.index.repeat(frame.weight)], **options).estimates)
    assert actual != pytest.approx(subject.fit(frame, **options).estimates, abs=1e-3)


def test_zero_weight_rows_are_ignored(subject, frame):
    frame = add_weights(frame, low=0)
    assert_results_equal(subject.fit(frame, weights="weight"), subject.fit(frame[frame.weight > 0], weights="weight"))


def test_weights_are_propagated(subject, frame):
    frame, recorded_weights = add_weights(frame, low=0), []

    class RecordingLearner:
        def cross_predict(self, task):
            recorded_weights.append(task.units.weights)
            return cleverly.learners.Constant().cross_predict(task)

    result = subject.fit(frame, weights="weight", learner=RecordingLearner())
    assert len(recorded_weights) >= 2 and all(np.ptp(item[item > 0]) > 0 for item in recorded_weights)
    assert not result[subject.effect].influence_curve[frame.weight == 0].any()


def test_singleton_clusters_equal_independent_rows(subject, frame):
    assert_results_equal(
        subject.fit(frame.assign(site=[f"s{row:05}" for row in range(len(frame))]), id="site"),
        subject.fit(frame),
    )


def test_every_interval_uses_the_cluster_variance(subject, frame):
    site = np.sqrt(np.arange(len(frame)) * 2500 / len(frame)).astype(int)  # about 50, of unequal size
    result, count = subject.fit(frame.assign(site=site.astype(str)), id="site"), len(set(site))
    for item in (*result.values(), result.difference(subject.mean, subject.effect)):
        sums = pd.Series(item.influence_curve).groupby(site).sum()
        assert item.std_error == pytest.approx(np.sqrt(count * sums.var()) / len(frame))
    effect = result[subject.effect]
    assert result.band[effect.name].upper == pytest.approx(
        effect.estimate + result.band.critical_value * effect.std_error
    )


def test_random_state_is_the_only_source_of_randomness(subject, frame):
    learner = SuperLearner([make_pipeline(StandardScaler(), ExtraTreesRegressor(1, min_samples_leaf=20))], n_folds=2)
    before = pickle.dumps((np.random.get_state(), learner))
    first, repeat, other = (subject.fit(frame, learner=learner, random_state=seed) for seed in (3, 3, 4))
    assert_results_equal(first, repeat, tolerance=0)
    assert first[subject.effect].estimate != other[subject.effect].estimate
    assert pickle.dumps((np.random.get_state(), learner)) == before


def test_a_saved_result_round_trips(subject, frame, tmp_path):
    result = subject.fit(add_weights(frame).assign(site=np.arange(len(frame)) // 3), weights="weight", id="site")
    result.save(tmp_path / "result")
    loaded = cleverly.load(tmp_path / "result")
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame(), check_exact=True)
    assert loaded.band.critical_value == result.band.critical_value
    assert subject.effect in loaded._repr_html_()
