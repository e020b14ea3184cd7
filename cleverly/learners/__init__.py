"""Built-in learners, adapters for other learners, and the cross-fitting that every estimator shares."""

from cleverly.learners.adapters import adapt_learner, is_learner
from cleverly.learners.cell_means import CellMeans, Constant
from cleverly.learners.cross_fitting import Learner, cross_fit, map_folds
from cleverly.learners.gam import GAM
from cleverly.learners.glm import GLM, is_parametric
from cleverly.learners.lasso import Lasso, lasso_path
from cleverly.learners.mars import MARS
from cleverly.learners.nuisance_fitter import NuisanceConfig, NuisanceFitter
from cleverly.learners.protocol import CrossFitTask, LibraryMember, NuisanceFit
from cleverly.learners.super_learner import SuperLearner, default_library

__all__ = [
    "GAM",
    "GLM",
    "MARS",
    "CellMeans",
    "Constant",
    "CrossFitTask",
    "Lasso",
    "Learner",
    "LibraryMember",
    "NuisanceConfig",
    "NuisanceFit",
    "NuisanceFitter",
    "SuperLearner",
    "adapt_learner",
    "cross_fit",
    "default_library",
    "is_learner",
    "is_parametric",
    "lasso_path",
    "map_folds",
]
