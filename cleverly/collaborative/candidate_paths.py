"""The three constructions of a path of candidate TMLEs: forward, listed and indexed.

Each is a generator, so early stopping skips the work for subsequent candidates.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from operator import attrgetter

import numpy as np

from cleverly.collaborative.candidate_evaluator import Candidate, CandidateEvaluator, PropensityBatch, is_worse
from cleverly.collaborative.propensity_models import Subset, SubsetFitter
from cleverly.data.arrays import FloatArray

LISTED_BATCH_SIZE = 16  # the number of listed subsets that are fitted and fluctuated together


def iter_forward_path(fitter: SubsetFitter, pool: Sequence[int], is_greedy: bool) -> Iterator[Candidate]:
    """From the intercept-only model, add one covariate at a time: the best remaining one, or the next in `pool`.

    If no addition lowers the risk, the previous candidate's targeted fit becomes the base of later fluctuations, and
    the best addition to it is accepted whatever its risk (van der Laan and Gruber, 2010; Ju, Gruber et al., 2019).
    """
    subset: Subset = ()
    evaluator, remaining, base = fitter.evaluator, list(pool), None
    (previous,) = evaluator.evaluate_candidates(fitter.fit_subsets([subset]))
    yield previous
    while remaining:
        batch = fitter.fit_subsets([(*subset, index) for index in (remaining if is_greedy else remaining[:1])])
        best = _find_minimum_risk(evaluator.evaluate_candidates(batch, base))
        if is_worse(best.risk, previous.risk):
            base = previous
            best = _find_minimum_risk(evaluator.evaluate_candidates(batch, base))
        subset, previous = (*subset, remaining.pop(best.batch_index)), best
        yield best


def iter_listed_path(fitter: SubsetFitter, subsets: Sequence[Subset], batch_size: int) -> Iterator[Candidate]:
    """Fluctuate the initial fit with the propensity model of each subset. The subsets need not be nested."""
    for subset_batch in batched(subsets, batch_size, strict=False):
        yield from fitter.evaluator.evaluate_candidates(fitter.fit_subsets(subset_batch))


def iter_indexed_path(evaluator: CandidateEvaluator, batch: PropensityBatch) -> Iterator[Candidate]:
    """Follow a sequence of increasingly adaptive propensity models (Ju, Wyss et al., 2019, algorithm 1).

    Evaluate all remaining models and accept the best. The models before it remain fluctuations of the current base,
    and its targeted fit becomes the base for the rest. Once the best is worse than the base, the base is final.
    """
    base, start_index = None, 0
    while start_index < len(batch.probabilities):
        candidates = evaluator.evaluate_candidates(batch, base, start_index)
        best = _find_minimum_risk(candidates)
        if base is not None and is_worse(best.risk, base.risk):
            yield from candidates
            return
        yield from candidates[: best.batch_index + 1 - start_index]
        base, start_index = best, best.batch_index + 1


def fit_final_step(evaluator: CandidateEvaluator, selected: Candidate) -> Candidate | None:
    """C-TMLE1: fluctuate the selected fit with each subsequent model, and return the one with the minimum loss."""
    candidates = evaluator.evaluate_candidates(selected.batch, selected, selected.batch_index + 1)
    return min(candidates, key=attrgetter("loss"), default=None)


def rank_by_targeted_loss(fitter: SubsetFitter, pool: Sequence[int]) -> list[int]:
    """The logistic preorder: sort covariates by the loss of the TMLE whose propensity model has that one alone."""
    candidates = iter_listed_path(fitter, [(index,) for index in pool], LISTED_BATCH_SIZE)
    return [pool[k] for k in np.argsort([candidate.loss for candidate in candidates], kind="stable")]


def rank_by_partial_correlation(evaluator: CandidateEvaluator, pool: Sequence[int]) -> list[int]:
    """Sort covariates by correlation with the initial residual within arms; multiple correlation if categorical."""
    data = evaluator.data
    arm_weights = data.follower_masks * evaluator.split.training_mask * data.units.weights
    root_weights, mean_weights = np.sqrt(arm_weights.sum(axis=0)), arm_weights / arm_weights.sum(axis=1, keepdims=True)

    def subtract_arm_means(values: FloatArray) -> FloatArray:
        return (values - (values @ mean_weights.T).take(data.treatment.values, axis=-1)) * root_weights

    residual = subtract_arm_means(data.scaled_outcome - evaluator.select_observed_arm(evaluator.initial_predictions))
    explained_squares = []
    for index in pool:
        terms = subtract_arm_means(data.treatment_covariates.columns[index].encode())
        moments = terms @ residual
        explained_squares.append(moments @ np.linalg.lstsq(terms @ terms.T, moments, rcond=1e-11)[0])
    return [pool[k] for k in np.argsort(np.negative(explained_squares), kind="stable")]


def _find_minimum_risk(candidates: Sequence[Candidate]) -> Candidate:
    return min(candidates, key=attrgetter("risk"))
