"""Every estimator's bootstrap refits it on the resampled rows, and does not change the original fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cleverly
from cleverly.data import Units
from cleverly.learners import GLM
from cleverly.random import RandomStream

pytestmark = pytest.mark.filterwarnings("ignore::cleverly.DataWarning")


def with_settings(subject, **extra):
    def build(*arguments, **settings):
        return replace(subject.build(*arguments, **settings), **extra)

    return replace(subject, build=build)


def test_a_replicate_is_the_fit_to_its_rows(subject, frame, monkeypatch):
    options = {"n_folds": 1, "learner": subject.learner or GLM()}
    result = with_settings(subject, n_bootstrap=2).fit(frame, **options)
    pd.testing.assert_frame_equal(
        result.to_frame().filter(regex="^(?!bootstrap)"), subject.fit(frame, **options).to_frame()
    )
    assert result.bootstrap.n_failed == 0
    estimator = subject.build(GLM(), (0, 1))
    bounds = {
        name: getattr(result, name)
        for name in estimator.data_dependent_bounds
        if getattr(estimator, name, ()) is None and hasattr(result, name)
    }
    rows = np.sort(RandomStream.BOOTSTRAP.make_generator(0, 1).integers(len(frame), size=len(frame)))
    if type(estimator).__name__ == "CTMLE":  # tell the refit's selection folds which rows are copies
        read = Units.read
        monkeypatch.setattr(Units, "read", lambda *arguments: replace(read(*arguments), source_units=rows))
    refit = with_settings(subject, **bounds).fit(frame.iloc[rows], **options)
    errors = np.sqrt(refit.covariance.diagonal())
    np.testing.assert_allclose(result.bootstrap.draws[:, 1], refit.estimates, rtol=0, atol=1e-10)
    np.testing.assert_allclose(result.bootstrap.std_errors[:, 1], errors, rtol=0, atol=1e-10)


def test_a_cluster_bootstrap_survives_saving(subject, frame, tmp_path):
    frame = frame.assign(site=np.arange(len(frame)) % 50)
    clusters = {} if "test_singleton_clusters_equal_independent_rows" in subject.exempt else {"id": "site"}
    result = with_settings(subject, n_bootstrap=2).fit(frame, **clusters, learner=subject.learner or GLM())
    effect = result.difference(subject.mean, subject.effect)
    assert (result.bootstrap.resampling, result.bootstrap.n_failed) == ("cluster" if clusters else "iid", 0)
    assert effect.bootstrap.draws == pytest.approx(
        result[subject.mean].bootstrap.draws - result[subject.effect].bootstrap.draws
    )
    assert effect.bootstrap.sd > 0 and bool(effect.bootstrap.withheld) == bool(
        effect.withheld or result.bootstrap.caveat
    )
    result.save(tmp_path / "result")
    pd.testing.assert_frame_equal(cleverly.load(tmp_path / "result").to_frame(), result.to_frame())
    assert "2 refits, 0 failed" in result.summary()
