"""The report type, and the two plots that most reports use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from cleverly.formatting import REFERENCE_LINE_STYLE, Columns, escape_label, format_html, format_text, resolve_axes

type Plotter = Callable[[pd.DataFrame, Any], None]  # draws a table on matplotlib axes


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A titled table with a plot.

    Parameters
    ----------
    title : str
        The line above the table, and the title of the plot.
    columns : mapping of str to array-like, or pandas.DataFrame
        The table.
    plotter : callable
        ``plotter(frame, ax)`` draws the table on matplotlib axes.
    notes : sequence of str, default=()
        The lines below the table.
    """

    title: str
    columns: Columns | pd.DataFrame
    plotter: Plotter
    notes: Sequence[str] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table as a data frame, built once."""
        return self.to_frame()

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of the table.

        Returns
        -------
        pandas.DataFrame
        """
        return pd.DataFrame(self.columns, copy=True)

    def summary(self) -> str:
        """Format the title, the table and the notes as text.

        Returns
        -------
        str
        """
        return format_text([self.title], self.table, self.notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the report.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax = resolve_axes(ax)
        self.plotter(self.table, ax)
        ax.set_title(escape_label(self.title), fontsize="medium")
        return ax

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return format_html([self.title], self.table, self.notes)


def make_dot_plotter(
    label_columns: Sequence[str], value_columns: Sequence[str], reference_values: Sequence[float] = (0,)
) -> Plotter:
    """Make a dot plot: `label_columns` name each row, and each of `value_columns` is a series."""

    def plot_dots(table: pd.DataFrame, ax: Any) -> None:
        positions = range(len(table))
        for column in value_columns:
            ax.plot(table[column], positions, "o", label=column)
        for value in reference_values:
            ax.axvline(value, **REFERENCE_LINE_STYLE)
        labels = [escape_label(", ".join(map(str, row))) for row in table[list(label_columns)].to_numpy()]
        ax.set_yticks(positions, labels)
        ax.invert_yaxis()
        if len(value_columns) > 1:
            ax.legend()
        else:
            ax.set_xlabel(value_columns[0])

    return plot_dots


def make_line_plotter(
    x_column: str, y_column: str, group_column: str, reference_value: float | None = None, log_scale: bool = False
) -> Plotter:
    """Make a plot with a line for each value of `group_column`, and a ribbon if the table has `ci_lower`."""

    def plot_lines(table: pd.DataFrame, ax: Any) -> None:
        for group, rows in table.sort_values(x_column, kind="stable").groupby(group_column, sort=False):
            (line,) = ax.plot(rows[x_column], rows[y_column], marker=".", label=escape_label(group))
            if "ci_lower" in rows:
                ax.fill_between(rows[x_column], rows.ci_lower, rows.ci_upper, color=line.get_color(), alpha=0.15)
        if reference_value is not None:
            ax.axhline(reference_value, **REFERENCE_LINE_STYLE)
        ax.set(xlabel=x_column, ylabel=y_column, xscale="log" if log_scale else "linear")
        ax.legend()

    return plot_lines
