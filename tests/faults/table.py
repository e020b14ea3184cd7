"""Plausible simplifications that would make an estimator incorrect, each written as a patch of the source.

On an exact distribution every fluctuation is zero and nothing is truncated, so most faults need a test with a
misspecified initial fit or an active bound. The patched code must still run: an exception does not count as detection.
"""

from tests.faults.fault import Fault

POINT_REFERENCE_TESTS = "point/test_reference.py"
SEQUENTIAL_REFERENCE_TEST = "longitudinal/test_reference.py::test_estimator_matches_reference"
INCREMENTAL_REFERENCE_TEST = "longitudinal/test_incremental.py::test_truncated_fit_on_unequal_folds_matches_reference"
HAZARD_REFERENCE_TEST = "longitudinal/hazard/test_hazard_reference.py::test_targeting_matches_small_step_reference"
SELECTOR_REFERENCE_TESTS = "collaborative/test_selector_reference.py"
HELD_TREATMENT_TEST = "longitudinal/test_reductions.py::test_held_treatment_is_modelled_once"
STACKED_FOLDS_TEST = "interventions/test_reference_policies.py::test_copies_of_a_unit_share_every_fold"

FAULTS_BY_CATEGORY = {
    "point treatment as one node": [
        Fault(
            "point-fits-followers",
            "point/estimands.py",
            "OUTCOME_BY_ARM if self.outcome_by_arm else OUTCOME",
            "OUTCOME_BY_ARM",
            POINT_REFERENCE_TESTS,
        ),
        Fault(
            "point-weighted-intercept",
            "point/targeting.py",
            "if options.is_weighted:",
            "if True:",
            POINT_REFERENCE_TESTS,
        ),
    ],
    "one rule for arms at every node": [
        Fault(
            "labels-pool-arms",
            "longitudinal/core/regimen_nodes.py",
            "follower_mask = kernel.follower_mask & node.uncensored_mask[rows]\n",
            "if not kernel.is_stochastic:\n"
            "        class Pooled(Kernel):\n"
            "            def find_observed_branch(self, observed):\n"
            "                return None\n"
            "        kernel = Pooled(kernel.values, kernel.weights, rows >= 0, is_stochastic=True)\n"
            "    follower_mask = kernel.follower_mask & node.uncensored_mask[rows]\n",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "policies-add-no-column",
            "longitudinal/core/regimen_nodes.py",
            "            predictors += decision.treatment.predictors if kernel.is_stochastic else ()\n",
            "",
            SEQUENTIAL_REFERENCE_TEST,
        ),
    ],
    "bound before multiplying": [
        Fault(
            "bound-each-factor",
            "longitudinal/steps/fluctuation.py",
            "accumulate_ratios(nodes, ratios)",
            "accumulate_ratios(nodes, [ratio._replace(denominator=ratio.denominator.clip(*g_bounds)) for ratio "
            "in ratios])",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "clipped-prefix-fed-forward",
            "longitudinal/steps/fluctuation.py",
            "[product.apply_bounds(g_bounds) for product",
            "[product.numerator / product.denominator.clip(*g_bounds, out=product.denominator) for product",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "point-bounds-treatment-alone",
            "point/estimands.py",
            "select_arms(nuisances.joint_propensity, means, data).clip(*g_bounds)",
            "select_arms(nuisances.joint_propensity / nuisances.treatment * nuisances.treatment.clip(*g_bounds), "
            "means, data)",
            POINT_REFERENCE_TESTS,
        ),
        Fault(
            "policy-bounds-each-factor",
            "point/policies.py",
            'nuisances["ratio_denominator"].clip(*g_bounds)',
            '((nuisances["ratio_denominator"] / (response := nuisances.predictions.get("response", '
            "np.ones(1)))).clip(*g_bounds) * response.clip(*g_bounds))",
            "interventions/test_policy_bounds.py",
        ),
        Fault(
            "hazard-bounds-each-factor",
            "longitudinal/hazard/problem.py",
            "1 / self._compute_denominator(pairs).clip(*g_bounds)",
            "1 / _select_pairs(self.fitted_retention, pairs).clip(*g_bounds)\n"
            "            inverse_probability /= _select_pairs(self.propensity, pairs).clip(*g_bounds)",
            HAZARD_REFERENCE_TEST,
        ),
        Fault(
            "hazard-clips-twice",
            "longitudinal/hazard/problem.py",
            "(self._compute_denominator(block.pair_indices) * retention)",
            "(retention / block.inverse_probability)",
            "longitudinal/hazard/test_hazard_bounds.py",
        ),
    ],
    "SDR by a recurrence": [
        Fault(
            "sdr-one-step-recurrence",
            "longitudinal/steps/doubly_robust.py",
            "residuals = compose_target(node, state.endpoints, next_plug_in) - ",
            "next_terms = ()\n    residuals = state.target - ",
            SEQUENTIAL_REFERENCE_TEST,
        ),
    ],
    "one path for any fold count": [
        Fault(
            "one-fold-regresses-untargeted",
            "longitudinal/steps/fluctuation.py",
            "if problem.fitter.folds.count > 1:",
            "if True:",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "folds-regress-targeted",
            "longitudinal/steps/fluctuation.py",
            "        fit_initial, untargeted_trace = _cross_fit_recursion(problem, paths, endpoints, fit_initial)\n",
            "        def fit_initial(states, regress=fit_initial):\n"
            "            fits, trace = regress(states)\n"
            "            pairs = zip(states, fits)\n"
            "            return [state.regimen_node.select_validation_predictions(fit)[:, None] for state, fit "
            "in pairs], trace\n",
            SEQUENTIAL_REFERENCE_TEST,
        ),
    ],
    "one out-of-fold mechanism": [
        Fault(
            "sdr-shares-mechanism",
            "longitudinal/estimators/sdr.py",
            "is_mechanism_per_fold=True",
            "is_mechanism_per_fold=False",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "ipsi-shares-mechanism",
            "longitudinal/estimators/ipsi.py",
            "is_mechanism_per_fold=True",
            "is_mechanism_per_fold=False",
            INCREMENTAL_REFERENCE_TEST,
        ),
    ],
    "a tilt as any other policy": [
        Fault(
            "ipsi-as-sdr",
            "longitudinal/estimators/ipsi.py",
            "steps.incremental import estimate_one_step_means",
            "steps.doubly_robust import estimate_doubly_robust_means as estimate_one_step_means",
            INCREMENTAL_REFERENCE_TEST,
        ),
        Fault(
            "ipsi-bounds-q-over-g",
            "longitudinal/steps/incremental.py",
            "    terms = CorrectionTerms(node, state.ratio, ",
            "    if mechanism_term is not None:\n"
            "        arms = node.node.treatment.column.values[node.follower_rows]\n"
            "        g = node.follower_folds.select_own_fold(mechanism[node.node.treatment][:, arms, "
            "node.follower_rows])\n"
            "        ratio = ratio._replace(numerator=ratio.numerator * g, denominator=ratio.denominator * g)\n"
            "    terms = CorrectionTerms(node, ratio, ",
            INCREMENTAL_REFERENCE_TEST,
        ),
    ],
    "clip regressions, average folds": [
        Fault(
            "sdr-clips-regressions",
            "longitudinal/steps/doubly_robust.py",
            "problem, clip=False",
            "problem, clip=True",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "ipsi-clips-regressions",
            "longitudinal/steps/incremental.py",
            "clip = any(",
            "clip = True or any(",
            INCREMENTAL_REFERENCE_TEST,
        ),
        Fault(
            "average-fold-means",
            "longitudinal/results/estimates.py",
            "estimates = problem.compute_row_means(values)",
            "folds = problem.fitter.folds.labels[rows]\n"
            "    by_fold = units.weights[rows] * (folds == [[k] for k in set(folds)])\n"
            "    estimates = (values @ by_fold.T / by_fold.sum(axis=1)).mean(axis=1)",
            SEQUENTIAL_REFERENCE_TEST,
        ),
    ],
    "events as censoring": [
        Fault(
            "event-leaves-its-node",
            "longitudinal/core/regimen_nodes.py",
            "follower_mask = kernel.follower_mask & node.uncensored_mask[rows]\n",
            "follower_mask = kernel.follower_mask & node.uncensored_mask[rows]\n"
            "    if node.number < len(nodes):\n"
            "        follower_mask &= nodes[node.number].at_risk_mask[rows]\n",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "survival-in-the-denominator",
            "longitudinal/core/regimen_paths.py",
            "denominator.take(indices, axis=1) * retention\n",
            "denominator.take(indices, axis=1) * retention\n"
            "    if len(regimen_node.continuing_indices):\n"
            "        denominator *= len(regimen_node.continuing_indices) / len(indices)\n",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "survival-of-own-cause",
            "longitudinal/core/sweep.py",
            "            row += reward[rows]\n",
            "            row += reward[rows]\n"
            "            if np.shares_memory(row, target[: len(future)]) and len(node.continuing_indices):\n"
            "                other_cause = reward[rows] == 0\n"
            "                other_cause[node.continuing_indices] = False\n"
            "                row[:, other_cause] = row[:, node.continuing_indices].mean(axis=1, keepdims=True)\n",
            SEQUENTIAL_REFERENCE_TEST,
        ),
        Fault(
            "hazard-survival-of-own-cause",
            "longitudinal/hazard/submodel.py",
            "self.hazards * self.compute_survival()[:-1, None]",
            "self.hazards * np.cumprod([np.ones_like(self.hazards[0]), *(1 - self.hazards[:-1])], axis=0)",
            HAZARD_REFERENCE_TEST,
        ),
    ],
    "a held treatment as copies": [
        Fault(
            "held-is-modelled-again",
            "longitudinal/data/wide.py",
            'treatment = Decision.make_constant("treatment", history)',
            "first = nodes[0].treatment.column\n"
            '                treatment = Decision("treatment", Treatment.from_column(Column(f"copy {number}", '
            "first.values, first.levels)), history)\n"
            "                treatments += treatment.treatment.predictors",
            HELD_TREATMENT_TEST,
        ),
        Fault(
            "held-adds-design-columns",
            "longitudinal/data/wide.py",
            'treatment = Decision.make_constant("treatment", history)',
            'treatment = Decision.make_constant("treatment", history)\n'
            '                treatments += (Column(f"{treatments[0].name}{number}", treatments[0].values, '
            "treatments[0].levels),)",
            HELD_TREATMENT_TEST,
        ),
    ],
    "constants through the solver": [
        Fault(
            "node-constant-is-fluctuated",
            "longitudinal/steps/fluctuation.py",
            "for index in state.constant_mask.nonzero()[0]:",
            "for index in ():",
            "longitudinal/test_reductions.py::test_event_free_node_has_zero_risk_without_interval",
        ),
        Fault(
            "later-constant-keeps-interval",
            "longitudinal/core/sweep.py",
            "any_constant[index, : len(target)] |= ",
            "any_constant[index, : len(target)] = ",
            "longitudinal/test_reductions.py::test_event_free_last_node_carries_risk_forward_without_interval",
        ),
        Fault(
            "arm-constant-is-fluctuated",
            "point/targeting.py",
            "constants = find_constant_outcomes(outcome, follower_masks)",
            "constants = {}",
            "point/test_edge_cases.py",
        ),
    ],
    "selection that shares its rows": [
        Fault(
            "selection-on-outer-folds",
            "collaborative/selector.py",
            "Folds.draw(units, fold_count, RandomStream.INNER_FOLDS.draw_seeds(task.seed, 2)[1])",
            "Folds.draw(units, fold_count, task.seed)",
            "collaborative/test_selector_cross_validation.py::test_no_validation_row_trains_a_fit_that_scores_it",
        ),
        Fault(
            "full-sample-order",
            "collaborative/strategies.py",
            "order = rank_by_targeted_loss(fitter, pool)",
            "full_split = evaluator.split._replace(training_mask=task.data.units.included_mask, folds=task.folds)\n"
            "            full_evaluator = CandidateEvaluator(task, full_split, evaluator.criterion)\n"
            "            order = rank_by_targeted_loss(SubsetFitter(full_evaluator, learner), pool)",
            SELECTOR_REFERENCE_TESTS,
        ),
        Fault(
            "full-sample-correlations",
            "collaborative/candidate_paths.py",
            "data.follower_masks * evaluator.split.training_mask * ",
            "data.follower_masks * ",
            "collaborative/test_selector_preorder.py",
        ),
        Fault(
            "penalty-in-each-fold",
            "collaborative/selector.py",
            "criterion.compute_risk(sum(fold_totals[1:], fold_totals[0]), task.data.units.included_count)",
            "sum(criterion.compute_risk(totals, task.data.units.included_count // len(splits)) for totals in "
            "fold_totals)",
            SELECTOR_REFERENCE_TESTS,
        ),
    ],
    "select g, then plain TMLE": [
        Fault(
            "selected-regression-dropped",
            "collaborative/selector.py",
            "initial_offsets=evaluator.compute_predictor(reported)",
            "initial_offsets=None",
            SELECTOR_REFERENCE_TESTS,
        ),
    ],
    "status from the fitted path": [
        Fault(
            "full-pool-gets-an-interval",
            "collaborative/selector.py",
            "withheld_status=WORKING_MECHANISM",
            "withheld_status='' if set(record.selected_covariates) == set(record.covariates) else WORKING_MECHANISM",
            "collaborative/test_selector_results.py::test_search_that_selects_full_pool_withholds_interval",
        ),
    ],
    "folds over stacked rows": [
        Fault(
            "outer-folds-divide-copies",
            "interventions/density_ratio.py",
            "folds=fitter.folds.select_rows(source_rows)",
            "folds=Folds.draw(Units.from_row_count(len(source_rows)), fitter.folds.count, fitter.seed)",
            STACKED_FOLDS_TEST,
        ),
        Fault(
            "inner-folds-divide-copies",
            "interventions/density_ratio.py",
            "unit_ids = rows if units.clusters is None",
            "unit_ids = np.arange(len(rows)) if units.clusters is None",
            STACKED_FOLDS_TEST,
        ),
    ],
}

FAULTS = {fault.name: fault for faults in FAULTS_BY_CATEGORY.values() for fault in faults}
