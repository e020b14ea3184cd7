"""Fit the replicates of a bootstrap, in one process or in several."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
lazy from joblib import Parallel, delayed
lazy from rich.console import Console
lazy from rich.progress import track

from cleverly.data.arrays import FloatArray
from cleverly.data.resampling import BootstrapPopulation, make_row_selector
from cleverly.exceptions import CleverlyError, DataError, suppress_warnings
from cleverly.inference.estimates import Estimates

type Replicate = FloatArray | str  # the (2, k) estimates and standard errors, or the error of a failed fit

BATCHES_PER_PROCESS = 4  # balances the load
BATCHES_PER_PROCESS_WITH_PROGRESS = 50  # updates the progress bar often
FREQUENCY_WEIGHT_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class ReplicateFitter:
    """Calls `fit_function(*arguments)` on resamples of the rows of `arguments`."""

    fit_function: Callable[..., Estimates]
    arguments: tuple[Any, ...]
    estimands: tuple[str, ...]
    population: BootstrapPopulation
    seed: int

    def fit_batch(self, indices: Iterable[int], use_frequency_weights: bool) -> list[Replicate]:
        population = self.population
        select_rows = make_row_selector(self.arguments, len(self.arguments[0].units.included_mask))
        resample = population.resample_by_weighting if use_frequency_weights else population.resample_by_copying
        with suppress_warnings():
            resamples = (resample(population.draw_counts(self.seed, index)) for index in indices)
            return [self._fit_replicate(arguments) for arguments in map(select_rows, resamples)]

    def verify_frequency_weights(self) -> bool:
        """Check whether the first resample gives the same fit with copied rows and with frequency weights."""
        (copied,), (weighted,) = self.fit_batch([0], False), self.fit_batch([0], True)
        if isinstance(copied, str) or isinstance(weighted, str):
            return False
        tolerance = FREQUENCY_WEIGHT_TOLERANCE
        return bool(np.allclose(copied, weighted, rtol=tolerance, atol=tolerance * copied[1], equal_nan=True))

    def fit_replicates(
        self, count: int, use_frequency_weights: bool, n_jobs: int, progress: bool | None
    ) -> list[Replicate]:
        """Fit the first `count` replicates. They do not depend on `n_jobs`."""
        if progress is None:
            progress = sys.stderr.isatty() or "ipykernel" in sys.modules
        batch_count = n_jobs * (BATCHES_PER_PROCESS_WITH_PROGRESS if progress else BATCHES_PER_PROCESS)
        batches = list(batched(range(count), math.ceil(count / batch_count), strict=False))
        results: Iterable[list[Replicate]] = (self.fit_batch(batch, use_frequency_weights) for batch in batches)
        if n_jobs != 1:
            tasks = (delayed(self.fit_batch)(batch, use_frequency_weights) for batch in batches)
            results = Parallel(n_jobs, return_as="generator")(tasks)
        if progress:
            results = track(results, "Bootstrap", len(batches), console=Console(stderr=True))
        return [replicate for batch in results for replicate in batch]

    def _fit_replicate(self, arguments: tuple[Any, ...]) -> Replicate:
        """A learner raises `ValueError` for a sample that it cannot fit. Errors of other types propagate."""
        try:
            if hasattr(arguments[0], "validate_resample"):
                arguments[0].validate_resample()
            result = self.fit_function(*arguments)
            if result.names != self.estimands:
                raise DataError("The resample has different estimands, for example because it lacks a stratum.")
            return np.array([result.estimates, np.sqrt(result.variances)])
        except (CleverlyError, ValueError, ArithmeticError) as error:
            return f"{type(error).__name__}: {error}"
