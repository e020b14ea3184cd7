"""Maximum quasi-likelihood with canonical links. GLM learners and the fluctuation share this solver."""

from cleverly.optimization.kernels import COLLINEARITY_TOLERANCE
from cleverly.optimization.likelihood import (
    NEWTON_TOLERANCE,
    Likelihood,
    Solution,
    compute_gram_matrix,
    compute_out_of_fold_predictor,
    maximize_likelihood,
    solve_symmetric_systems,
)
from cleverly.optimization.links import BLOCK_ENTRIES, IDENTITY, LOG, LOGIT, Link, expit, split_into_blocks
from cleverly.optimization.standardization import StandardizedDesign, find_independent_terms

__all__ = [
    "BLOCK_ENTRIES",
    "COLLINEARITY_TOLERANCE",
    "IDENTITY",
    "LOG",
    "LOGIT",
    "NEWTON_TOLERANCE",
    "Likelihood",
    "Link",
    "Solution",
    "StandardizedDesign",
    "compute_gram_matrix",
    "compute_out_of_fold_predictor",
    "expit",
    "find_independent_terms",
    "maximize_likelihood",
    "solve_symmetric_systems",
    "split_into_blocks",
]
