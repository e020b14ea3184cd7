"""Tables as text and HTML, and the forest plot."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cleverly.formatting import format_text
from tests.inference.helpers import make_estimate_pair


def test_text_has_four_significant_digits_with_a_dash_for_nan():
    table = pd.DataFrame({"name": ["a", "longer"], "count": [1, 20], "value": [1 / 3, np.nan]})
    expected = ["Title", "", "  name  count  value", "     a      1 0.3333", "longer     20      -", "", "Note."]
    assert format_text(["Title"], table, ["Note."]).splitlines() == expected


def test_empty_table_prints_its_header():
    assert format_text([], pd.DataFrame({"arm": [], "share": []}), []) == "arm share"


def test_html_escapes_labels():
    html = make_estimate_pair()._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html


def test_forest_plot_draws_only_reported_intervals():
    result = make_estimate_pair(statuses=("influence_curve", "few_cluster_plugin"))
    ax = result.plot(ax=Figure().subplots())
    (interval,) = ax.collections
    assert tuple(interval.get_segments()[0][:, 0]) == result["a"].ci
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "<b>"]
