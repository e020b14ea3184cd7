"""What sequential g-computation and inverse probability weighting share: the inputs and outputs of the sandwich."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cleverly.data import Design, Units
from cleverly.data.arrays import FloatArray, IndexArray, scatter_rows
from cleverly.learners.glm import FittedGLM
from cleverly.longitudinal.core.problem import RegimenMeans
from cleverly.longitudinal.core.trace import FitTrace
from cleverly.longitudinal.data import Endpoint


class PaddedModel:
    """A GLM that was fitted on a subset `rows`, padded with zeros to all the rows, as `StackedEquations` requires."""

    def __init__(self, model: FittedGLM, rows: IndexArray, row_count: int) -> None:
        self._model, self._rows, self._row_count = model, rows, row_count
        self._observed_predictor: tuple[FloatArray, FloatArray] | None = None
        self.link, self.has_finite_maximum, self.is_constant = model.link, model.has_finite_maximum, model.is_constant
        self.target = scatter_rows(model.target, rows, row_count)
        self.training_mask = scatter_rows(model.training_mask, rows, row_count)

    def compute_linear_predictor(self, design: Design | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the model matrix and the linear predictor at `design`, by default the training design."""
        if design is not None and design is not self._model.task.design:
            return self._pad_predictor(design)
        self._observed_predictor = self._observed_predictor or self._pad_predictor(None)
        return self._observed_predictor

    def _pad_predictor(self, design: Design | None) -> tuple[FloatArray, FloatArray]:
        terms, predictor = self._model.compute_linear_predictor(design)
        return scatter_rows(terms, self._rows, self._row_count), scatter_rows(predictor, self._rows, self._row_count)


class UntargetedMean(NamedTuple):
    """One regimen's mean of one endpoint, on the unit scale."""

    estimate: float
    influence: FloatArray  # (n,), multiplied by the weights
    is_constant: bool
    failure: str  # `LEARNED_NUISANCE`, the failure of a stacked equation, or ""


def collect_means(
    means: Mapping[str, Mapping[Endpoint, UntargetedMean]], units: Units, trace: FitTrace
) -> RegimenMeans:
    """Arrange `means`, by regimen and endpoint, as an algorithm's output."""
    mask, rows = units.included_mask, [list(by_endpoint.values()) for by_endpoint in means.values()]
    influence = np.array([[mean.influence for mean in row] for row in rows])[:, :, mask] / units.weights[mask]
    values = np.broadcast_to([[[mean.estimate] for mean in row] for row in rows], influence.shape)
    constant_mask = np.array([[mean.is_constant for mean in row] for row in rows])
    failures = [((regimen, endpoint), mean.failure) for regimen in means for endpoint, mean in means[regimen].items()]
    return RegimenMeans(
        values, values, values + influence, constant_mask, trace._replace(sandwich_failures=tuple(failures))
    )
