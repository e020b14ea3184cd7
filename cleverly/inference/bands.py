"""Simultaneous confidence bands, and the multiplier bootstrap of the maximum t statistic."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cleverly.data import Units
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError
from cleverly.inference.estimate import Estimate
from cleverly.inference.intervals import InferenceOptions, Interval
from cleverly.inference.status import MIN_CLUSTERS_FOR_NORMAL, get_degrees_of_freedom
from cleverly.inference.variance import compute_centered_sums
from cleverly.random import RandomStream

MULTIPLIERS_PER_BLOCK = 2**16
MAX_CURVES_FOR_VECTOR_PRODUCTS = 6  # up to this count, a product for each curve is faster than one matrix product


@dataclass(frozen=True, eq=False)
class Band(Mapping[str, Interval]):
    """A mapping from estimand names to intervals that cover all the estimands simultaneously.

    Attributes
    ----------
    critical_value : float
        The half-width of each interval, in standard errors.
    limits : mapping of str to Interval
        The interval of each estimand whose inference is not withheld.
    """

    critical_value: float
    limits: Mapping[str, Interval]

    @classmethod
    def from_estimates(cls, estimates: Iterable[Estimate], critical_value: float) -> Self:
        """Build the band over the estimates whose inference is not withheld."""
        reported = (entry for entry in estimates if not entry.withheld)
        limits = {entry.name: entry.build_interval(critical_value * entry.std_error) for entry in reported}
        return cls(critical_value, limits)

    def __getitem__(self, name: str) -> Interval:
        return self.limits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.limits)

    def __len__(self) -> int:
        return len(self.limits)

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the band.

        Returns
        -------
        pandas.DataFrame
            The columns `estimand`, `lower` and `upper`.
        """
        return pd.DataFrame([{"estimand": name, **interval._asdict()} for name, interval in self.items()])


def draw_max_t_statistics(estimates: Sequence[Estimate], units: Units, options: InferenceOptions) -> FloatArray:
    """Draw `options.n_multiplier` values of max |t| over the estimates whose inference is not withheld."""
    if get_degrees_of_freedom(units) is not None:
        raise CapabilityError(f"A band needs {MIN_CLUSTERS_FOR_NORMAL} clusters, and there are {units.count}.")
    reported = [entry for entry in estimates if not entry.withheld]
    if not reported:
        raise CapabilityError("There is no band, because every interval of this fit is withheld.")
    terms = compute_centered_sums(np.array([entry.influence_curve for entry in reported]), units)
    terms /= np.array([units.included_count * entry.std_error or math.inf for entry in reported])[:, None]
    return draw_max_signed_sums(terms, options.n_multiplier, RandomStream.MULTIPLIERS.make_generator(options.seed))


def draw_max_signed_sums(terms: FloatArray, draw_count: int, generator: np.random.Generator) -> FloatArray:
    """Draw max_k |sum_j xi_j terms[k, j]| with independent Rademacher multipliers xi_j: (draw_count,).

    Each row of the (k, J) `terms` sums to zero. So with xi = 2 b - 1 for a random bit b, the signed sum is twice
    the sum over the units whose bit is set. Units are processed in blocks, so memory does not grow with J.
    """
    word_count, block_size = math.ceil(draw_count / 64), max(1, MULTIPLIERS_PER_BLOCK // draw_count)
    has_few_curves = len(terms) <= MAX_CURVES_FOR_VECTOR_PRODUCTS
    sums = np.zeros((len(terms), 1, draw_count) if has_few_curves else (draw_count, len(terms)))
    for start in range(0, terms.shape[1], block_size):
        block = terms[:, start : start + block_size]
        words = generator.bit_generator.random_raw((block.shape[1], word_count)).astype("<u8", copy=False)
        bits = np.unpackbits(words.view(np.uint8), axis=1, count=draw_count).astype(np.float64)
        sums += block[:, None] @ bits if has_few_curves else bits.T @ block.T
    return 2 * np.abs(sums).max(axis=(0, 1) if has_few_curves else 1)
