"""A binned conditional density of a dose, whose bin probabilities are fitted along a balanced binary tree.

    g(a | h) = f(e) P(bin(e) | h) / P(bin(e)),    e = a - m(h)

m is the least-squares fit. It only positions the bins, which are quantiles of e. f is the marginal density of e, a
smoothed histogram. Each point mass is a bin of its own, and the density is fitted on the other rows.

P(bin | h) is a product over the about log2(K) depths of the tree for K bins. Each depth is one regression with one row
per unit, so memory does not grow with K. A pooled hazard would need K / 2 rows per unit, with K more columns.

Each function evaluates Q queries on m rows. The first query is the observed data, on which the models are trained.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import BSpline

from cleverly.data import Column, Design, Folds
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray, scatter_rows
from cleverly.interventions.doses import PointMasses
from cleverly.learners import GLM, NuisanceFitter, cross_fit, map_folds
from cleverly.optimization import LOG, Likelihood, maximize_likelihood

MIN_SPLIT_PROBABILITY = 1e-3  # the lower bound on the probability of either side of a split of a continuous dose
TIE_TOLERANCE = 1e-9  # values that differ by at most this fraction of their range are tied

# Fitted values, and the error message of each Super Learner member that failed while they were fitted.
type FittedArray = tuple[FloatArray, dict[str, str]]


class TreatmentClassifier(NamedTuple):
    """The treatment learner of one node, applied to binary labels."""

    fitter: NuisanceFitter
    node: int | None
    per_fold: bool  # predict every row from each fold's fit, and not only out of fold

    def select_rows(self, rows: IndexArray) -> TreatmentClassifier:
        return self._replace(fitter=self.fitter.select_rows(rows))

    def fit_probabilities(self, label: Column, designs: Sequence[Design], training_mask: BoolArray) -> FittedArray:
        """Fit P(label = 1) on the first design, and predict it at each design, (V, Q, m). It is not bounded."""
        task = self.fitter.make_task(
            "treatment_learner", designs[0], label, queries=designs, training_mask=training_mask, node=self.node
        )
        fit = self.fitter.fit_by_fold(task, self.per_fold)
        return fit.predictions[:, :, 0], fit.dropped_learners


class Histogram(NamedTuple):
    sorted_values: FloatArray  # (n,)
    cumulative_weights: FloatArray  # (n + 1,): the fraction of the weight before each value, followed by 1
    edges: FloatArray

    @staticmethod
    def from_sample(values: FloatArray, weights: FloatArray, bin_count: int) -> Histogram:
        """Cut at weighted quantiles, midway between two values. The outer edges are the extremes. No bin is empty."""
        order = values.argsort()
        values, cumulative_weights = values[order], np.append(0, weights[order].cumsum() / weights.sum())
        gaps = np.flatnonzero(np.diff(values) > TIE_TOLERANCE * (values[-1] - values[0]))
        quantile_gaps = cumulative_weights[1:][gaps].searchsorted(np.arange(1, bin_count) / bin_count - TIE_TOLERANCE)
        cuts = gaps[np.unique(np.minimum(quantile_gaps, len(gaps) - 1))]
        edges = np.concatenate([values[:1], (values[cuts] + values[cuts + 1]) / 2, values[-1:]])
        return Histogram(values, cumulative_weights, edges)

    def estimate_density(self, points: FloatArray) -> FloatArray:
        """Estimate the density at `points` by a Poisson regression of a finer histogram on a quadratic spline.

        A piecewise-constant density is inaccurate in the tails, where bins are wide and a ratio depends on the slope.
        The spline has a knot at every fifth edge, and represents a normal, exponential or uniform density exactly.
        """
        edges, (cell_positions, knot_indices) = self.edges, _make_spline_grid(len(self.edges) - 1)
        cell_edges, knots = np.interp(cell_positions, np.arange(len(edges)), edges), edges[knot_indices]
        cell_ends = self.sorted_values.searchsorted(cell_edges, "right")
        cell_ends[0] = 0
        fractions = np.diff(self.cumulative_weights[cell_ends])
        widths = np.diff(cell_edges) / (cell_edges[-1] - cell_edges[0])
        basis = BSpline.construct_fast(knots, np.eye(len(knots) - 3), 2)((cell_edges[1:] + cell_edges[:-1]) / 2).T
        start = np.log(basis @ fractions / (basis @ widths))
        solution = maximize_likelihood(Likelihood(basis, (fractions / widths)[None], widths, LOG), start[None])
        log_density = BSpline.construct_fast(knots, solution.coefficients[0], 2)
        return np.exp(np.maximum(log_density(points.clip(edges[0], edges[-1])), -300))


def choose_bin_count(row_count: int) -> int:
    """Return max(20, 2 n^(1/3)). With a fixed bin count the density estimator would be inconsistent."""
    return max(20, math.ceil(2 * math.cbrt(row_count) - TIE_TOLERANCE))


def fit_conditional_density(
    doses: Sequence[Column], designs: Sequence[Design], classifier: TreatmentClassifier, bin_count: int
) -> FittedArray:
    """Fit the density or mass of each query's dose given its design, (V, Q, m), up to a factor for each row.

    In each row, either all Q doses are point masses or none is.
    """
    name, values = doses[0].name, np.array([dose.values for dose in doses])
    masses = PointMasses.from_sample(values[0])
    if not len(masses.values):
        return _fit_continuous_density(name, values, designs, classifier, bin_count)
    codes, density, dropped_learners = masses.encode(values), np.ones((1, *values.shape)), dict[str, str]()
    column_pairs = (pair for design in designs[1:] for pair in zip(design.columns, designs[0].columns, strict=True))
    if (codes != codes[0]).any() or not all(np.array_equal(left.values, right.values) for left, right in column_pairs):
        units, min_probability = classifier.fitter.units, 1e-12 if masses.is_discrete else MIN_SPLIT_PROBABILITY
        ratios, dropped_learners = _fit_bin_ratios(
            name, codes, designs, classifier, units.included_mask, min_probability
        )
        density = np.bincount(codes[0], units.weights)[codes] * ratios
    if len(rows := np.flatnonzero(codes[0] == len(masses.values))):
        continuous_density, newly_dropped = _fit_continuous_density(
            name,
            values[:, rows],
            [design.select_rows(rows) for design in designs],
            classifier.select_rows(rows),
            bin_count,
        )
        density = density * scatter_rows(continuous_density, rows, values.shape[1], fill=1)
        dropped_learners = dropped_learners | newly_dropped
    return density, dropped_learners


def _fit_continuous_density(
    name: Hashable, values: FloatArray, designs: Sequence[Design], classifier: TreatmentClassifier, bin_count: int
) -> FittedArray:
    """Fit the density of doses (Q, m) that have no point mass. Each fold has its own m(h), bins and histogram."""
    fitter, (query_count, row_count), stacked_design = classifier.fitter, values.shape, Design.stack(designs)
    predicts_all_rows = classifier.per_fold or fitter.folds.count == 1
    in_sample = classifier._replace(fitter=replace(fitter, folds=Folds(np.zeros(row_count, dtype=np.intp), 1)))

    def fit_fold(fold: int) -> tuple[IndexArray, FloatArray, dict[str, str]]:
        """Return the predicted rows and their density, from one design of training, validation and query rows."""
        fold_mask = fitter.folds.get_training_mask(fold)
        training_count = int(np.count_nonzero(fold_mask))
        order = np.argsort(~fold_mask, kind="stable")  # the training rows come first
        start = 0 if predicts_all_rows else training_count
        rows = order[start:]
        stacked_rows = np.concatenate([order, *(rows + row_count * query for query in range(1, query_count))])
        doses = values.take(stacked_rows)
        if not len(rows) or not training_count or doses[:training_count].min() == doses[:training_count].max():
            return rows, np.ones((query_count, len(rows))), {}
        design, training_mask = stacked_design.select_rows(stacked_rows), np.arange(len(doses)) < training_count
        fold_classifier = in_sample.select_rows(np.concatenate([order, *[rows] * (query_count - 1)]))
        residuals = _compute_residuals(Column(name, doses), design, fold_classifier.fitter, training_mask)
        weights = fold_classifier.fitter.units.weights
        histogram = Histogram.from_sample(residuals[:training_count], weights[:training_count], bin_count)
        codes = histogram.edges[1:-1].searchsorted(residuals)[None]
        ratios, dropped = _fit_bin_ratios(name, codes, [design], fold_classifier, training_mask, MIN_SPLIT_PROBABILITY)
        density = (ratios[0, 0, start:] * histogram.estimate_density(residuals[start:])).reshape(query_count, -1)
        for variable in (doses, residuals):
            density *= _is_in_range(variable[start:].reshape(query_count, -1), variable[:training_count])
        return rows, density, dropped

    densities = np.ones((fitter.folds.count if predicts_all_rows else 1, query_count, row_count))
    dropped_learners: dict[str, str] = {}
    for fold, (rows, density, dropped) in enumerate(map_folds(fit_fold, fitter.folds, fitter.n_jobs)):
        densities[fold % len(densities)][:, rows] = density
        dropped_learners |= dropped
    return densities, dropped_learners


def _compute_residuals(dose: Column, design: Design, fitter: NuisanceFitter, training_mask: BoolArray) -> FloatArray:
    """Subtract the least-squares fit from the doses, unless that fit would nearly interpolate the training rows."""
    if 4 * sum(column.width for column in design.columns) > np.count_nonzero(training_mask):
        return dose.values
    task = fitter.make_task("the linear model of the dose", design, dose, training_mask=training_mask)
    residuals = dose.values - cross_fit(GLM("gaussian"), task).predictions[0, 0]
    return residuals if np.ptp(residuals[training_mask]) > 1e-6 * np.ptp(dose.values[training_mask]) else dose.values


def _is_in_range(values: FloatArray, training_values: FloatArray) -> BoolArray:
    """Test whether `values` (Q, m) are in the training range, extended to each row's observed value."""
    low, high = training_values.min(), training_values.max()
    tolerance = TIE_TOLERANCE * (high - low)
    return (values >= np.minimum(low, values[0]) - tolerance) & (values <= np.maximum(high, values[0]) + tolerance)


def _fit_bin_ratios(
    name: Hashable,
    codes: IndexArray,
    designs: Sequence[Design],
    classifier: TreatmentClassifier,
    training_mask: BoolArray,
    min_probability: float,
) -> FittedArray:
    """Fit P(bin | h) / P(bin), (V, Q, m), for the bins `codes`, (Q, m).

    The splits at one depth share a regression of "in the upper side" on h and the split. A learner that shrinks
    therefore pulls an uneven split toward the others, so each split's odds are recalibrated to its marginal
    probability. For a side of marginal probability s, prediction p and mean prediction mu, the recalibrated
    probability divided by s is 1 / (s + (1 - s) odds(mu) / odds(p)).
    """
    weights = classifier.fitter.units.weights * training_mask
    bin_weights = np.bincount(codes[0], weights)
    starts, splits, ends = _build_tree(len(bin_weights))
    cumulative_weights, is_lower = np.append(0, bin_weights.cumsum()), np.arange(len(bin_weights)) < splits
    parent_weights = cumulative_weights[ends] - cumulative_weights[starts]
    upper_fractions = np.where(
        splits > 0, (cumulative_weights[ends] - cumulative_weights[splits]) / parent_weights, 0.5
    )
    side_fractions = np.where(splits > 0, np.abs(is_lower - upper_fractions), 1)
    split_logits = np.log(upper_fractions / (1 - upper_fractions)).round(8)
    ratios, dropped_learners = np.ones((1, *codes.shape)), dict[str, str]()
    for depth, (split, fraction) in enumerate(zip(splits, side_fractions, strict=True)):
        is_split, in_lower_side = split > 0, is_lower[depth].take(codes)
        features = {"_split": split / len(bin_weights), "_split_logit": split_logits[depth]}
        features = {key: table for key, table in features.items() if np.ptp(table[is_split]) > 0}
        split_designs = [
            Design(
                design.columns + tuple(Column(key, table[bins]) for key, table in features.items()), design.row_count
            )
            for design, bins in zip(designs, codes, strict=True)
        ]
        label = Column(f"the bins of {name}", (~in_lower_side[0]).astype(np.intp), (0, 1))
        split_mask = is_split[codes[0]] & training_mask
        upper_probabilities, dropped = classifier.fit_probabilities(label, split_designs, split_mask)
        upper_probabilities = upper_probabilities.clip(min_probability, 1 - min_probability)
        totals = [np.bincount(split, np.bincount(codes[0], weights * fit[0]))[split] for fit in upper_probabilities]
        mean = np.where(is_split, np.abs(is_lower[depth] - totals / parent_weights[depth]), 0.5)
        probability = np.abs(in_lower_side - upper_probabilities)
        scaled_odds = ((1 - fraction) * mean / (1 - mean)).take(codes, axis=1)
        ratios = ratios / (fraction.take(codes) + scaled_odds * (1 - probability) / probability)
        dropped_learners |= dropped
    return ratios, dropped_learners


@lru_cache(maxsize=4)
def _build_tree(bin_count: int) -> IndexArray:
    """Return the start, split and end of the subtree that holds each bin, (3, depths, K). A leaf has the split 0."""
    bins, depths = np.arange(bin_count), []
    start, end = np.zeros_like(bins), np.full_like(bins, bin_count)
    while (is_internal := end - start > 1).any():
        split = (start + end) // 2
        depths.append((start, split * is_internal, end))
        start, end = np.where(bins >= split, split, start), np.where(bins >= split, end, split)
    return np.array(depths, dtype=np.intp).reshape(-1, 3, bin_count).swapaxes(0, 1)


@lru_cache(maxsize=4)
def _make_spline_grid(bin_count: int) -> tuple[FloatArray, IndexArray]:
    """Return, in units of bins, the edges of the finer histogram, which is finest in the tails, and the knots."""
    tail = np.linspace(0, 1, 13)[1:] ** 2
    positions = np.concatenate([1 - tail[::-1], np.arange(4, 4 * bin_count - 3) / 4, bin_count - 1 + tail])
    return positions, np.pad(np.linspace(0, bin_count, math.ceil(bin_count / 5) + 1).round().astype(int), 2, "edge")
