"""The record of a search: its candidate path, the risks along it, and the selected candidate."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.diagnostics import Report
from cleverly.formatting import REFERENCE_LINE_STYLE, escape_label
from cleverly.serialization import serializable
from cleverly.validation import format_count


@serializable("collaborative.path_step")
@dataclass(frozen=True)
class PathStep:
    """One candidate TMLE, fitted on the full sample.

    Parameters
    ----------
    label : str
        The name of its propensity model.
    covariates : tuple
        The covariates of its propensity model.
    fluctuations : int
        The number of fluctuations since the initial fit.
    loss : float
        The weighted loss of its targeted outcome regression.
    penalty : float
        Its variance and bias penalty, whether or not the risk includes it.
    treatment_risk : float
        The negative log likelihood of its propensity model.
    estimates : tuple of float
        Its estimates of ``selection_estimand``.
    """

    label: str
    covariates: tuple[Hashable, ...]
    fluctuations: int
    loss: float
    penalty: float
    treatment_risk: float
    estimates: tuple[float, ...]


@serializable("collaborative.selection")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection:
    """The record of a collaborative search. Indices start at zero, and the path ends where the search stopped.

    Parameters
    ----------
    strategy : str
        The strategy that built the path.
    loss : {"loglik", "squared"}
        The loss that scored the candidates.
    penalized : bool
        Whether the risk includes the penalty.
    target_names : tuple of str
        The estimates whose influence curves enter the penalty.
    covariates : tuple
        The covariate pool.
    restricted_pool : tuple or None
        The pool if ``treatment_covariates`` made it smaller than the adjustment set, and otherwise None.
    left_out : tuple, default=()
        The covariates that were skipped as constant or as linear functions of earlier covariates.
    steps : tuple of PathStep
        Each candidate's label, covariates, fluctuations, loss, penalty, treatment risk and estimates.
    cv_risk : ndarray of shape (n_candidates,)
        Each candidate's cross-validated risk. It is NaN if the parameters left nothing to select.
    selected : int
        The index of the selected candidate.
    patience : int or None
        The early stopping parameter of the search.
    is_lazy : bool, default=True
        Whether early stopping skips the fits of subsequent propensity models.
    uses_supplied_predictions : bool, default=False
        Whether every selection fold used the same supplied predictions.
    stopped_at : int or None, default=None
        The index at which early stopping ended the search.
    final : int or None, default=None
        The index of the penalty that the final step of "lasso" used.
    final_step : PathStep or None, default=None
        The candidate after that final step.
    folds : ndarray of shape (n,) or None, default=None
        Each row's selection fold. It is None if there was nothing to select.
    """

    strategy: str
    loss: str
    penalized: bool
    target_names: tuple[str, ...]
    covariates: tuple[Hashable, ...]
    restricted_pool: tuple[Hashable, ...] | None
    left_out: tuple[Hashable, ...] = ()
    steps: tuple[PathStep, ...]
    cv_risk: FloatArray
    selected: int
    patience: int | None
    is_lazy: bool = True
    uses_supplied_predictions: bool = False
    stopped_at: int | None = None
    final: int | None = None
    final_step: PathStep | None = None
    folds: IndexArray | None = None

    @property
    def path(self) -> tuple[tuple[Hashable, ...], ...]:
        """The covariates of each candidate's propensity model."""
        return tuple(step.covariates for step in self.steps)

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each candidate."""
        return tuple(step.label for step in self.steps)

    @property
    def reported(self) -> PathStep:
        """The candidate that gives the estimates: the final step if there is one, and otherwise the selected one."""
        return self.final_step or self.steps[self.selected]

    @property
    def selected_covariates(self) -> tuple[Hashable, ...]:
        """The covariates of the reported propensity model."""
        return self.reported.covariates

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the path.

        Returns
        -------
        pandas.DataFrame
            One row for each candidate, with its risks and then one column for each of `target_names`.
        """
        steps, indices = self.steps, np.arange(len(self.steps))
        loss, penalty = np.array([(step.loss, step.penalty) for step in steps]).T
        columns = {
            "candidate": indices,
            "label": self.labels,
            "n_covariates": [len(step.covariates) for step in steps],
            "fluctuations": [step.fluctuations for step in steps],
            "treatment_risk": [step.treatment_risk for step in steps],
            "train_loss": loss,
            "penalty": penalty,
            "train_risk": loss + penalty if self.penalized else loss,
            "cv_risk": self.cv_risk,
            "selected": indices == self.selected,
            "stopped": indices == self.stopped_at,
        }
        estimates = np.array([step.estimates for step in steps]).T
        return pd.DataFrame(columns | dict(zip(self.target_names, estimates, strict=True)))

    def get_notes(self) -> list[str]:
        """Describe the selection and its caveats.

        Returns
        -------
        list of str
            The lines that a summary prints below its table.
        """
        notes = [
            "The only candidate uses the whole covariate pool, so this is the ordinary TMLE."
            if self.folds is None
            else f"The {self.strategy} search scored {format_count(len(self.steps), 'candidate')}, "
            f"and selected number {self.selected}: {self.steps[self.selected].label}."
        ]
        if self.final_step is not None:
            notes.append(f"The final step fluctuated it once more, with {self.final_step.label}.")
        if self.stopped_at is not None:
            state = "not fitted" if self.is_lazy else "fitted but not scored"
            notes.append(
                f"patience={self.patience} stopped the search at candidate {self.stopped_at}. "
                f"Later propensity models were {state}."
            )
        elif self.patience is not None:
            notes.append(f"patience={self.patience} did not stop the search before the end of the path.")
        if not self.is_lazy and len(self.steps) > 1:
            is_monotone = (np.diff([step.treatment_risk for step in self.steps]) <= 1e-8).all()
            notes.append(f"The treatment risk {'falls' if is_monotone else 'does not always fall'} along the sequence.")
        if self.restricted_pool is not None:
            notes.append(
                f"Collaborative candidate pool: {_join_names(self.restricted_pool)}. "
                "This assumes that the treatment depends on no other covariate."
            )
        if self.uses_supplied_predictions:
            notes.append("Supplied predictions were not refitted in the folds, so they may depend on validation rows.")
        if self.left_out:
            notes.append(
                f"Not searched, as constant or collinear with earlier covariates: {_join_names(self.left_out)}."
            )
        return notes

    def summary(self) -> str:
        """Format the path and the notes as text.

        Returns
        -------
        str
            The table of `to_frame`, followed by the notes.
        """
        return self._build_report().summary()

    def plot(self, ax: Any = None) -> Any:
        """Plot the training and cross-validated risks, and mark the selected candidate and any early stop.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes of the plot.
        """
        return self._build_report().plot(ax)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._build_report()._repr_html_()

    def _build_report(self) -> Report:
        penalty = f", penalised for {_join_names(self.target_names)}" if self.penalized else ""
        return Report(f"Selection by {self.loss} loss{penalty}", self.to_frame(), self._plot_risks, self.get_notes())

    def _plot_risks(self, table: pd.DataFrame, ax: Any) -> None:
        ax.plot(table.candidate, table.cv_risk, marker=".", label="cross-validated")
        ax.plot(table.candidate, table.train_risk, marker=".", label="full sample")
        selected_risk = self.cv_risk[self.selected]
        ax.plot(self.selected, selected_risk, "o", color="black", fillstyle="none", markersize=11, label="selected")
        if self.stopped_at is not None:
            ax.axvline(self.stopped_at, label="early stop", **REFERENCE_LINE_STYLE)
        labels = list(self.labels)
        if self.strategy in ("greedy", "ordered"):
            labels[1:] = [f"+ {covariates[-1]}" for covariates in self.path[1:]]
        ticks = slice(None, None, 1 + len(labels) // 16)
        ax.set_xticks(table.candidate[ticks], list(map(escape_label, labels[ticks])), rotation=45, ha="right")
        ax.set(xlabel="candidate", ylabel="risk")
        ax.legend()


def _join_names(names: tuple[Hashable, ...]) -> str:
    return ", ".join(map(str, names))
