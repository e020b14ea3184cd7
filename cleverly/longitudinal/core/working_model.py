"""The working model of a marginal structural model: its declaration, and its design on a sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.interventions import require_known
from cleverly.longitudinal.data import LongitudinalData
from cleverly.optimization import find_independent_terms
from cleverly.validation import check_choice, format_count

MAX_DESIGN_ENTRIES = 2**28  # over all cells and rows: 2 GiB

type CellFunction = Callable[[str, Any, pd.DataFrame], Any]


@dataclass(frozen=True)
class MSM:
    """The working model link(E[Y under regimen d at horizon t | V]) = x(d, t, V)' beta.

    The model need not be true: beta is the projection that solves
    E sum_(d,t) h(d, t, V) x(d, t, V) (Y^d_t - mean(x' beta)) = 0. A cell is one regimen at one horizon.

    Parameters
    ----------
    design : callable
        x, called as ``design(regimen, horizon, baseline)`` with a regimen's label, a node number or grid time, and
        the data frame of baseline covariates. It returns a list with a number or a column for each term, an array of
        shape (rows, terms), or a data frame. No intercept is added.
    terms : sequence of str
        The names of the coefficients.
    weights : callable, optional
        h, called like `design`. It returns a non-negative number or column. By default every weight is 1.
    link : {"identity", "log", "logit"}, default "identity"
        The link function, applied to the mean on the outcome's scale.
    design_kind, weights_kind : str, optional
        "known" declares that the function was fixed before the data were seen and treats each row separately. A fit
        requires this of `design`, and of `weights` if given.

    Raises
    ------
    DataError
        If `terms` is empty or has a duplicate, `link` is unknown, or `design` or `weights` is not callable.

    References
    ----------
    Petersen et al. (2014).
    """

    design: CellFunction
    terms: Sequence[str]
    weights: CellFunction | None = None
    link: Literal["identity", "log", "logit"] = "identity"
    _: KW_ONLY
    design_kind: str | None = None
    weights_kind: str | None = None

    def __post_init__(self) -> None:
        check_choice("link", self.link, ("identity", "log", "logit"))
        terms = (self.terms,) if isinstance(self.terms, str) else tuple(map(str, self.terms))
        if not terms or len(set(terms)) < len(terms):
            raise DataError(f"terms must name each column of the design once, not {self.terms!r}.")
        object.__setattr__(self, "terms", terms)
        for keyword in ("design",) if self.weights is None else ("design", "weights"):
            if not callable(getattr(self, keyword)):
                raise DataError(f"The MSM's {keyword} must be a function of (regimen, horizon, baseline).")


@dataclass(frozen=True, eq=False)
class MSMDesign:
    """A working model of p terms, evaluated at R regimens, H horizons and n rows."""

    msm: MSM
    horizons: tuple[int, ...]
    design: FloatArray  # (p, R, H, n), orthonormal
    weights: FloatArray  # (R, H, n): h, and zero in an excluded row
    basis: FloatArray  # (p, p): the coefficients of `design`, times `basis`, are beta
    is_targeted: bool  # whether all the cells of a cause share one fluctuation at each node


def build_msm_design(
    msm: MSM, regimens: Sequence[str], horizons: Sequence[int], data: LongitudinalData, is_targeted: bool
) -> MSMDesign:
    """Evaluate and check the design and the weights of every cell."""
    require_known("design_kind", msm.design_kind, "The MSM's design")
    if msm.weights is not None:
        require_known("weights_kind", msm.weights_kind, "The MSM's weights")
    shape = (len(msm.terms), len(regimens), len(horizons), data.baseline.row_count)
    if (size := math.prod(shape)) > MAX_DESIGN_ENTRIES:
        raise CapabilityError(
            f"The MSM's design has {size:,.0f} entries (terms, regimens, horizons, rows: {shape}), and the "
            f"limit is {MAX_DESIGN_ENTRIES:,}. Use fewer terms, regimens or horizons."
        )
    rows = np.flatnonzero(data.units.included_mask)
    baseline, design, weights = data.baseline.select_sorted_rows(rows).to_frame(), np.zeros(shape), np.zeros(shape[1:])
    for r, h in product(range(len(regimens)), range(len(horizons))):
        cell = regimens[r], data.grid[horizons[h] - 1] if data.grid else horizons[h], baseline
        design[:, r, h][:, rows] = _evaluate_cell(msm, "design", *cell, msm.terms)
        weights[r, h, rows] = 1 if msm.weights is None else _evaluate_cell(msm, "weights", *cell)[0]
    if (weights < 0).any() or not weights.any():
        raise DataError("The MSM's weights must be non-negative, and positive in at least one cell.")
    matrix = design.reshape(len(design), -1)
    basis = _compute_orthonormal_basis(matrix, (weights * data.units.weights).ravel(), msm.terms)
    return MSMDesign(msm, tuple(horizons), (basis @ matrix).reshape(shape), weights, basis, is_targeted)


def _evaluate_cell(
    msm: MSM, keyword: str, regimen: str, time: float, baseline: pd.DataFrame, terms: Sequence[str] = ("",)
) -> FloatArray:
    """(terms, rows): the checked output of the user's function `keyword` for one cell."""
    error_context = f"The MSM's {keyword}, for {regimen!r} at horizon {time:g},"
    try:
        output = getattr(msm, keyword)(regimen, time, baseline.copy(deep=False))
    except KeyError as error:
        raise DataError(
            f"{error_context} raised KeyError({error}). It receives that label and the baseline columns "
            f"{list(baseline)}."
        ) from error
    if isinstance(output, pd.DataFrame) and set(output) == set(terms):
        output = output[list(terms)]
    try:
        columns = output if isinstance(output, list | tuple) else np.transpose(np.asarray(output))
        if len(terms) == 1 and np.shape(output) in ((), (len(baseline),)):
            columns = [output]
        values = np.empty((len(columns), len(baseline)))
        for row, column in zip(values, columns, strict=True):
            row[:] = np.asarray(column, float)
    except TypeError, ValueError:
        values = np.empty((0, 0))
    if len(values) != len(terms):
        per_term = f", for each of the terms {list(terms)}" if keyword == "design" else ""
        raise DataError(f"{error_context} must return a number or a column of {len(baseline)} numbers{per_term}.")
    if count := np.count_nonzero(~np.isfinite(values).all(axis=0)):
        raise DataError(f"{error_context} is missing or infinite in {format_count(count)}.")
    return values


def _compute_orthonormal_basis(design: FloatArray, weights: FloatArray, terms: Sequence[str]) -> FloatArray:
    """(p, p): the map to terms that are orthonormal under `weights`. A linearly dependent term is an error."""
    gram = (design * weights) @ design.T / weights.sum()
    scale = np.where(gram.diagonal() > 0, gram.diagonal(), 1) ** -0.5
    cosines = gram * scale * scale[:, None]
    independent_indices = np.arange(len(gram))[find_independent_terms(cosines)] if gram.any() else ()
    if dependent_terms := [term for index, term in enumerate(terms) if index not in independent_indices]:
        raise DataError(
            f"The MSM's term {dependent_terms[0]!r} is zero, or a combination of the earlier terms, over the cells "
            "of positive weight. Drop it, or add regimens or horizons that separate it."
        )
    return np.linalg.inv(np.linalg.cholesky(cosines)) * scale
