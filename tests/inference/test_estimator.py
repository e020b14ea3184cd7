"""What an estimator inherits from `Estimator`, `EstimatorResult` and `Diagnostics`."""

import inspect
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest

from cleverly import CapabilityError, load
from cleverly.data import Units
from cleverly.diagnostics import Diagnostics, Report, make_dot_plotter
from cleverly.inference import Estimates, Estimator, EstimatorResult

VALUES = np.random.default_rng(0).exponential(size=100)
REPORT_NAMES = """
    support overlap balance score_equations nuisance_fit nuisance_models learners policies working_model
    truncation_curve ratios constant_nodes
"""


@dataclass(frozen=True, eq=False)
class Sample:
    values: np.ndarray
    units: Units


@dataclass(frozen=True, kw_only=True)
class MeanOptions:
    """Options of `SampleMean`.

    Parameters
    ----------
    offset : float, default=0
        Added to the mean.
    """

    offset: float = 0


@dataclass(frozen=True, kw_only=True)
class SampleMean(Estimator, MeanOptions):
    """The smallest estimator.

    Parameters
    ----------
    {inherited_parameters}

    Notes
    -----
    It has no learner.
    """

    def fit(self, values):
        return self.run_fit(SampleMean.estimate, Sample(values, Units.from_row_count(len(values))))

    def estimate(self, sample):
        means, influence = np.array([sample.values.mean() + self.offset]), sample.values[None] - sample.values.mean()
        options = self.resolve_inference_options()
        estimates = Estimates.from_influence(
            ("mean",), means, means, influence, ("influence_curve",), sample.units, options
        )
        return EstimatorResult.from_estimates(estimates, folds=np.zeros(len(sample.values), dtype=int))


@dataclass(frozen=True, eq=False, repr=False)
class UnsavableDiagnostics(Diagnostics):
    learner: Any

    def support(self):
        return Report("Support", {"estimand": self.result.names}, make_dot_plotter([], []))


def test_signature_starts_with_the_estimator_options():
    names = list(inspect.signature(SampleMean).parameters)
    assert (names[0], names[-1]) == ("offset", "progress")


def test_docstring_lists_every_parameter_in_signature_order():
    assert re.findall(r"^(\w+) : ", SampleMean.__doc__, re.MULTILINE) == list(inspect.signature(SampleMean).parameters)
    assert "    Added to the mean.\nalpha_sig" in SampleMean.__doc__
    assert SampleMean.__doc__.endswith(".\n\nNotes\n-----\nIt has no learner.\n")


def test_run_fit_adds_the_bootstrap():
    mean = SampleMean(n_bootstrap=400).fit(VALUES)["mean"]
    assert mean.bootstrap.std_error == pytest.approx(mean.std_error, rel=0.15)


def test_run_fit_adds_the_configuration():
    assert (
        SampleMean(offset=2).fit(VALUES)["mean"].configuration
        == "SampleMean; in sample; offset=2; mean; influence_curve"
    )


def test_summary_shows_the_fit_metadata():
    metadata = {"description": ("Heading",), "extra_notes": ("Note.",), "dropped_learners": {"outcome: GAM": "Error"}}
    lines = replace(SampleMean().fit(VALUES), **metadata).summary().splitlines()
    assert [lines[0], *lines[-2:]] == ["Heading", "Note.", "Dropped from outcome: GAM. Error"]


@pytest.mark.parametrize("name", REPORT_NAMES.split())
def test_report_that_does_not_apply_gives_the_reason(name):
    result = replace(SampleMean().fit(VALUES), diagnostics_source=Diagnostics(unavailable_reason="there is no model"))
    with pytest.raises(CapabilityError, match=rf"diagnostics.{name}\(\) is unavailable: there is no model"):
        getattr(result.diagnostics, name)()


def test_diagnostics_are_bound_to_their_result():
    result = replace(SampleMean().fit(VALUES), diagnostics_source=UnsavableDiagnostics(print))
    assert result.diagnostics.support().to_frame().estimand.tolist() == ["mean"]


def test_loaded_result_keeps_only_the_influence_report_of_unsavable_diagnostics(tmp_path):
    result = replace(SampleMean().fit(VALUES), diagnostics_source=UnsavableDiagnostics(print), description=("Heading",))
    result.save(tmp_path / "result")
    loaded = load(tmp_path / "result")
    assert loaded.summary() == result.summary()
    assert loaded.diagnostics.influence().equals(result.diagnostics.influence())
    with pytest.raises(CapabilityError, match="keeps no sample"):
        loaded.diagnostics.support()
