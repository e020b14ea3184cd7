"""The base class of every estimator: the inference options, the bootstrap and the validation label."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from cleverly.data import Units
from cleverly.data.resampling import BootstrapPopulation
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.inference.bootstrap import Bootstrap
from cleverly.inference.intervals import BootstrapIntervalName, InferenceOptions
from cleverly.inference.replicates import ReplicateFitter
from cleverly.inference.result import EstimatorResult
from cleverly.inference.status import MIN_CLUSTERS_FOR_NORMAL
from cleverly.inference.validation_status import FitTraits, list_traits
from cleverly.parameters import Parameterized
from cleverly.random import resolve_seed
from cleverly.validation import check_choice, check_integer, reject_unknown_keywords

_PARAMETERS_SECTION = re.compile(r"^Parameters\n-+\n(.*?)\s*(?=^[A-Z][\w ]*\n-+\n|\Z)", re.MULTILINE | re.DOTALL)
_PARAMETER_ENTRY = re.compile(r"^(\w[\w, ]*) : .*(?:\n+ .*)*", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Estimator(Parameterized):
    """The base class of estimators.

    A subclass lists `Estimator` before the dataclasses that hold its options, so that these parameters end its
    signature. Its `fit` validates the data and calls `run_fit`. In the Parameters section of its docstring, the
    line ``{inherited_parameters}`` stands for the entries of all its base classes.

    Parameters
    ----------
    alpha_sig : float, default=0.05
        One minus the confidence level of the intervals and bands.
    simultaneous : bool, default=True
        Whether the result offers the simultaneous `band`, which is computed on first use.
    n_multiplier : int, default=1000
        The number of multiplier draws for `band`.
    random_state : int or None, default=0
        Seeds the folds, the band, the bootstrap and each unseeded learner. None uses fresh entropy.
    n_bootstrap : int, default=0
        The number of resamples on which the whole estimator is refitted. 0 disables the bootstrap.
    bootstrap_resampling : {"auto", "iid", "cluster"}, default="auto"
        "iid" draws rows and "cluster" draws whole clusters. "auto" draws clusters if the data have `id`.
    bootstrap_interval : {"percentile", "bca"}, default="percentile"
        The bootstrap interval that ``bootstrap.ci`` and the table show.
    n_jobs : int, default=1
        The number of threads that fit a learner's folds, and of processes that fit bootstrap replicates.
        -1 uses every processor. No result depends on it.
    progress : bool or None, default=None
        Whether the bootstrap shows a progress bar on standard error. None shows it in a terminal or a notebook.
    """

    alpha_sig: float = 0.05
    simultaneous: bool = True
    n_multiplier: int = 1000
    random_state: int | None = 0
    n_bootstrap: int = 0
    bootstrap_resampling: Literal["auto", "iid", "cluster"] = "auto"
    bootstrap_interval: BootstrapIntervalName = "percentile"
    n_jobs: int = 1
    progress: bool | None = None

    supports_frequency_weights: ClassVar[bool] = False  # an integer weight equals copied rows, if the learners agree
    warns_on_sparse_influence: ClassVar[bool] = False
    data_dependent_bounds: ClassVar[tuple[str, ...]] = ("g_bounds", "q_bounds")  # options that replicates hold fixed

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        reject_unknown_keywords(cls.__name__, keywords, [field.name for field in fields(cls) if field.init])
        return super().__new__(cls)

    def __init_subclass__(cls) -> None:
        """Expand ``{inherited_parameters}`` in the docstring. A later entry replaces an earlier one of the same name."""
        super().__init_subclass__()
        if (
            cls.__doc__
            and (section := _PARAMETERS_SECTION.search(cls.__doc__))
            and "{inherited_parameters}" in section[1]
        ):
            entries = {
                entry[1]: entry[0]
                for base in reversed(cls.__mro__)
                for text in _PARAMETERS_SECTION.findall(base.__doc__ or "")
                for entry in _PARAMETER_ENTRY.finditer(text)
            }
            cls.__doc__ = cls.__doc__.replace(section[1], "\n".join(entries.values()))

    def run_fit[R: EstimatorResult](
        self, fit_function: Callable[..., R], *arguments: Any, get_traits: Callable[..., FitTraits] | None = None
    ) -> R:
        """Call `fit_function(self, *arguments)`, and add the bootstrap and the validation label to its result.

        `arguments[0].units` describes the rows. Each replicate calls `fit_function` with a copy of the estimator and
        a resample of `arguments`, so it redraws the folds and refits every learner; the estimator must hold no rows.
        `get_traits(result, self, *arguments)` describes the design for the label.
        """
        self._check_bootstrap_options(arguments[0].units)
        estimator = replace(self, n_bootstrap=0, bootstrap_interval="percentile") if self.n_bootstrap else self
        result = fit_function(estimator, *arguments)
        if self.n_bootstrap:
            result = replace(result, bootstrap=self._run_bootstrap(fit_function, arguments, result))
        if self.warns_on_sparse_influence and self.bootstrap_interval != "bca":
            result.warn_of_sparse_influence()
        fit_traits = get_traits(result, self, *arguments) if get_traits else FitTraits()
        return result.with_traits(list_traits(self, fit_traits, result.names, result.units, bool(result.folds.any())))

    def resolve_inference_options(self) -> InferenceOptions:
        """Validate the inference options. Call this once for each fit: `random_state=None` draws a new seed."""
        return InferenceOptions(self.alpha_sig, self.simultaneous, self.n_multiplier, resolve_seed(self.random_state))

    def get_bootstrap_caveat(self) -> str:
        """Get the reason why this estimator's bootstrap is only a diagnostic, or "" if it is valid."""
        return ""

    def reject_bootstrap(self, input_description: str) -> None:
        """Raise `CapabilityError` if a bootstrap is requested, for an input that is tied to the original rows."""
        if self.n_bootstrap:
            raise CapabilityError(
                f"n_bootstrap={self.n_bootstrap} refits every learner, and {input_description} cannot be refitted. "
                "Pass the learner, or omit n_bootstrap."
            )

    def _check_bootstrap_options(self, units: Units) -> None:
        check_integer("n_bootstrap", self.n_bootstrap, 0)
        check_choice("bootstrap_resampling", self.bootstrap_resampling, ("auto", "iid", "cluster"))
        check_choice("bootstrap_interval", self.bootstrap_interval, ("percentile", "bca"))
        check_choice("progress", self.progress, (None, False, True))
        if self.n_jobs != -1:
            check_integer("n_jobs", self.n_jobs, 1)
        if self.n_bootstrap == 1:
            raise DataError("n_bootstrap=1 gives no variance estimate. Use several hundred replicates, or 0.")
        if self.bootstrap_interval == "bca" and not self.n_bootstrap:
            raise DataError("bootstrap_interval='bca' needs replicates. Pass n_bootstrap=, such as 2000.")
        if self.bootstrap_resampling == "cluster" and units.clusters is None:
            raise DataError("bootstrap_resampling='cluster' needs clusters. Name their column in id=.")

    def _run_bootstrap(
        self, fit_function: Callable[..., EstimatorResult], arguments: tuple[Any, ...], result: EstimatorResult
    ) -> Bootstrap:
        units = arguments[0].units
        population = BootstrapPopulation.from_units(units, self.bootstrap_resampling != "iid")
        refit = partial(fit_function, self._make_replicate_estimator(result))
        fitter = ReplicateFitter(refit, arguments, result.names, population, result.options.seed)
        use_frequency_weights = self._can_use_frequency_weights() and fitter.verify_frequency_weights()
        n_jobs = (os.cpu_count() or 1) if self.n_jobs == -1 else self.n_jobs
        replicates = fitter.fit_replicates(self.n_bootstrap, use_frequency_weights, n_jobs, self.progress)
        failures = Counter(replicate for replicate in replicates if isinstance(replicate, str))
        if failures:
            warn(
                f"{failures.total()} of {self.n_bootstrap} bootstrap replicates failed. The intervals exclude them, "
                f"and may be too short. The most frequent error: {failures.most_common(1)[0][0]}"
            )
        successes = [replicate for replicate in replicates if not isinstance(replicate, str)]
        draws, std_errors = np.reshape(successes, (-1, 2, len(result))).transpose(1, 2, 0)
        return Bootstrap(
            result.names,
            draws,
            std_errors,
            dict(failures),
            "cluster" if population.is_clustered else "iid",
            self.bootstrap_interval,
            use_frequency_weights,
            self.get_bootstrap_caveat() or _get_cluster_caveat(units, population),
        )

    def _make_replicate_estimator(self, result: EstimatorResult) -> Self:
        """Copy the estimator with one thread, no bootstrap, and the seed and bounds of the original fit."""
        bounds = {name: getattr(result, name) for name in self.data_dependent_bounds if getattr(self, name, ()) is None}
        estimator = replace(self, n_bootstrap=0, bootstrap_interval="percentile", bootstrap_resampling="auto", n_jobs=1)
        return replace(estimator, random_state=result.options.seed, **bounds)

    def _can_use_frequency_weights(self) -> bool:
        """Check that each learner declares `frequency_exact`. `verify_frequency_weights` covers those set to None."""
        values = [getattr(self, field.name) for field in fields(self) if field.name.endswith("_learner")]
        learners = [learner for value in values for learner in (value if isinstance(value, list | tuple) else [value])]
        return self.supports_frequency_weights and all(
            learner is None or getattr(learner, "frequency_exact", False) for learner in learners
        )


def _get_cluster_caveat(units: Units, population: BootstrapPopulation) -> str:
    if units.clusters is None:
        return ""
    if not population.is_clustered:
        return "it resamples rows, which ignores the dependence within clusters"
    if units.count < MIN_CLUSTERS_FOR_NORMAL:
        return f"it resamples fewer than {MIN_CLUSTERS_FOR_NORMAL} clusters"
    return ""
