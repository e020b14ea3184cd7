"""`Plasmode`: a law whose covariates are resampled from real data."""

from typing import Any

import numpy as np
import pandas as pd

from cleverly.evidence.laws.descriptions import format_nodes
from cleverly.evidence.laws.formulas import Formula
from cleverly.evidence.laws.law import Law
from cleverly.evidence.laws.nodes import Categorical, Computed, Node
from cleverly.exceptions import DeclarationError

ROW_NODE = "source row"  # the latent node that holds the index of the resampled row


class Plasmode(Law):
    """A law that resamples the rows of a frame with replacement, and then draws its nodes.

    The real rows are the population, so every true value is an exact sum over them.

    Parameters
    ----------
    covariates : pandas.DataFrame
        The real rows, with no missing value. Nodes depend on its columns by name.
    name : str, default "plasmode"
        Name of the law, which keys its seed stream.
    **declaration
        The simulated nodes, `targets`, and the other keywords of `Law`.

    Raises
    ------
    DeclarationError
        If `covariates` is empty, has a missing value or a duplicate column, or has a column named as a node.
    """

    def __init__(self, covariates: pd.DataFrame, name: str = "plasmode", /, **declaration: Any) -> None:
        if covariates.empty or covariates.columns.has_duplicates:
            raise DeclarationError(f"law {name!r}: covariates must be non-empty, with distinct column names")
        for column, missing_count in covariates.isna().sum().items():
            if missing_count:
                raise DeclarationError(f"law {name!r}: {column} is missing in {missing_count} rows; fill or drop them")
            if column in declaration:
                raise DeclarationError(f"law {name!r}: {column} is both a covariate and a node")
        self.row_count, self.covariate_count = covariates.shape
        row_node = Categorical(np.full(self.row_count, 1 / self.row_count), latent=True)
        covariate_nodes = {str(column): _build_covariate_node(values) for column, values in covariates.items()}
        super().__init__(name, **{ROW_NODE: row_node, **covariate_nodes, **declaration})

    def describe_nodes(self) -> list[str]:
        names = list(self.nodes)[1:]
        simulated_nodes = {name: self.nodes[name] for name in names[self.covariate_count :]}
        resampling = f"{', '.join(names[: self.covariate_count])} ~ one of {self.row_count:,} real rows"
        return [resampling, *format_nodes(simulated_nodes)]


def _build_covariate_node(column: pd.Series) -> Node:
    levels = None
    if pd.api.types.is_numeric_dtype(column):
        values = np.array(column.tolist())
    else:
        categorical = pd.Categorical(column)
        values, levels = categorical.codes, np.array(categorical.categories, dtype=str)
    node = Computed(Formula.from_function(lambda **nodes: values[nodes[ROW_NODE]], ROW_NODE))
    node.levels = levels
    return node
