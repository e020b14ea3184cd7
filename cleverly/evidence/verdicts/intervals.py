"""99% Monte Carlo intervals: Student t, Clopper-Pearson and percentile bootstrap."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from cleverly.evidence.laws.formulas import Array

CONFIDENCE_LEVEL = 0.99
TAIL_PROBABILITY = (1 - CONFIDENCE_LEVEL) / 2
RESAMPLE_COUNT, RESAMPLE_CHUNK_SIZE = 10_000, 250
MAX_BLOCKS = 20_000  # above this count, blocks of adjacent replications are resampled, which bounds the cost
MAX_BATCH_COLUMNS = 1_500  # bounds the memory of one matrix product


@dataclass(frozen=True)
class Interval:
    """A measure's value and its Monte Carlo interval. A clause's margins are multiples of `unit`."""

    value: float
    low: float
    high: float
    unit: float = 1.0
    mcse: float = 0.0  # the Monte Carlo standard error; 0 for a value that is not an average


@dataclass(frozen=True)
class BootstrapRequest:
    """A deferred percentile bootstrap of `statistic`, which takes the mean of each of `columns`."""

    columns: Sequence[Array]
    statistic: Callable[..., Any]
    tail_probability: float = TAIL_PROBABILITY


def compute_t_interval(values: Array, unit: float = 1.0) -> Interval:
    mean = float(values.mean())
    mcse = float(values.std(ddof=1) / np.sqrt(len(values)))
    half_width = float(special.stdtrit(len(values) - 1, 1 - TAIL_PROBABILITY)) * mcse
    return Interval(mean, mean - half_width, mean + half_width, unit, mcse)


def compute_clopper_pearson_limits(successes: Any, count: int) -> tuple[Array, Array]:
    low = special.betaincinv(successes, count - successes + 1, TAIL_PROBABILITY)
    high = special.betaincinv(successes + 1, count - successes, 1 - TAIL_PROBABILITY)
    return np.where(successes > 0, low, 0.0), np.where(successes < count, high, 1.0)


def resolve_intervals(requests: Sequence[Interval | BootstrapRequest]) -> list[Interval]:
    """Replace each bootstrap request by its interval.

    Requests with the same replication count share their resamples, so one matrix product serves a whole batch. The
    resamples depend on that count alone, so no cell's interval depends on the other cells.
    """
    intervals = {index: request for index, request in enumerate(requests) if isinstance(request, Interval)}
    for batch in _iter_batches(requests):
        means = iter(_resample_means([column for request in batch.values() for column in request.columns]))
        for index, request in batch.items():
            value = request.statistic(*map(np.mean, request.columns))
            replicates = request.statistic(*(next(means) for _ in request.columns))
            low, high = np.quantile(replicates, [request.tail_probability, 1 - request.tail_probability])
            intervals[index] = Interval(float(value), float(low), float(high), mcse=float(np.std(replicates)))
    return [intervals[index] for index in range(len(requests))]


def _iter_batches(requests: Sequence[Interval | BootstrapRequest]) -> Iterator[dict[int, BootstrapRequest]]:
    """Group the bootstrap requests, keyed by index, into batches with one replication count."""
    batches = defaultdict[int, dict[int, BootstrapRequest]](dict)
    for index, request in enumerate(requests):
        if isinstance(request, BootstrapRequest):
            count = len(request.columns[0])
            batches[count][index] = request
            if sum(len(member.columns) for member in batches[count].values()) > MAX_BATCH_COLUMNS:
                yield batches.pop(count)
    yield from batches.values()


def _resample_means(columns: list[Array]) -> Array:
    """Return the mean of each column in each resample, shape (columns, RESAMPLE_COUNT)."""
    count = len(columns[0])
    block_count = min(count, MAX_BLOCKS)
    starts = np.arange(block_count) * count // block_count
    block_sums = np.array([np.add.reduceat(column, starts, dtype=float) for column in [np.ones(count), *columns]])
    rng, chunks = np.random.default_rng(count), []
    weights = np.empty((RESAMPLE_CHUNK_SIZE, block_count))  # how often each resample draws each block
    for _ in range(RESAMPLE_COUNT // RESAMPLE_CHUNK_SIZE):
        for row, blocks in zip(weights, rng.integers(block_count, size=weights.shape, dtype=np.int32), strict=True):
            row[:] = np.bincount(blocks, minlength=block_count)
        chunks.append(block_sums @ weights.T)
    totals = np.hstack(chunks)
    return totals[1:] / totals[0]  # row 0 sums the column of ones, so it holds the resample sizes
