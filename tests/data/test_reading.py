from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from cleverly import DataError, DataWarning
from cleverly.data import Folds, Outcome, Table, Units


def make_table(**columns):
    return Table(pd.DataFrame(columns))


def test_design_round_trips_labels_through_codes():
    frame = pd.DataFrame({"x": [1, 2, 3], "t": ["b", "c", "a"], "d": [Decimal("0.5")] * 3})
    design = Table(frame).read_design(["x", "t", "d"])
    assert design.to_matrix().tolist() == [[1, 1, 1], [1, 2, 3], [1, 0, 0], [0, 1, 0], [0.5] * 3]
    pd.testing.assert_frame_equal(design.to_frame(), frame.assign(d=0.5))
    assert design.select_rows(np.array([0])).to_matrix().ravel().tolist() == [1, 1, 1, 0, 0.5]


@pytest.mark.parametrize("extra_columns", [{}, {"text": ["a", "b"]}], ids=["all numbers", "beside text"])
def test_columns_retain_their_dtypes(extra_columns):
    table = make_table(x=[0.5, 2], count=[3, 1], flag=[True, False], large=[2**60 + 1, 2**60], **extra_columns)
    columns = [table.read_label_column(name, "id") for name in ("x", "count", "flag", "large")]
    assert repr([column.levels for column in columns]) == repr([(0.5, 2.0), (1, 3), (False, True), (2**60, 2**60 + 1)])
    assert [column.values.tolist() for column in columns] == [[0, 1], [1, 0], [1, 0], [1, 0]]


@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nan, np.nan],
        ["a", None, None],
        pd.array([1, None, None], dtype="Int64"),
        pd.array([True, None, None], dtype="boolean"),
        pd.Categorical(["a", None, None]),
        np.array([1, None, pd.NA], dtype=object),
    ],
)
def test_missing_values_are_rejected_with_their_count(values):
    with pytest.raises(DataError, match="covariate column 'x' is missing in 2 rows"):
        make_table(x=values).read_design(["x"])
    with pytest.raises(DataError, match="treatment column 'x' is missing in 2 rows"):
        make_table(x=values).read_label_column("x", "treatment")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, np.inf], "infinite in 1 row"),
        (pd.date_range("2020-01-01", periods=2), "has dtype datetime"),
        ([str(number) for number in range(80)], "80 different labels"),
    ],
)
def test_invalid_covariates_are_rejected(values, message):
    with pytest.raises(DataError, match=message):
        make_table(x=values).read_design(["x"])


def test_invalid_frames_are_rejected():
    with pytest.raises(DataError, match="not a ndarray"):
        Table(np.zeros((2, 2)))
    with pytest.raises(DataError, match="no rows"):
        make_table(x=[])
    with pytest.raises(DataError, match="2 columns named 'x'"):
        Table(pd.DataFrame([[1, 2]], columns=["x", "x"])).read_design(["x"])
    with pytest.raises(DataError, match="Code it as numbers"):
        make_table(y=["yes", "no"]).read_numeric_column("y", "outcome")
    with pytest.raises(DataError, match="Name the weights column"):
        make_table(y=[1, 2]).read_numeric_column(np.ones(2), "weights")


@pytest.mark.parametrize(
    ("delta", "message"),
    [
        ([0, 0, 1], "reverse-coded"),
        ([1, 1, 1], "is 1 in 1 row with no outcome"),
        ([0, 1, 0], "0 in 1 row with an observed outcome"),
        ([1, 1, 2], "neither 0 nor 1"),
    ],
)
def test_delta_must_agree_with_the_missing_values(delta, message):
    with pytest.raises(DataError, match=f"{message}.*1 means that 'y' is observed"):
        Outcome.read(make_table(y=[0, 1, np.nan], d=delta), "y", "d", None, Units.from_row_count(3))


@pytest.mark.parametrize(("weights", "message"), [([1, -1], "negative in 1 row"), ([0, 0], "zero in every")])
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(DataError, match=message):
        Units.read(make_table(w=weights), "w", None)


def test_fold_count_is_capped_at_one_cluster_per_fold():
    sites = np.array(list("aabbbcdddde"))
    units = Units.read(make_table(site=sites), None, "site")
    with pytest.warns(DataWarning, match="exceeds the 5"):
        folds = Folds.draw(units, 10, seed=0)
    assert folds.count == 5
    assert sorted("".join(sites[rows]) for rows in folds.get_validation_rows()) == ["aa", "bbb", "c", "dddd", "e"]


def test_folds_are_balanced():
    assert sorted(map(len, Folds.draw(Units.from_row_count(23), 5, seed=1).get_validation_rows())) == [4, 4, 5, 5, 5]


def test_supplied_folds_are_checked():
    table = make_table(site=list("aabb"), fold=list("xyyy"))
    units = Units.read(table, None, "site")
    with pytest.raises(DataError, match="split 1 cluster"):
        Folds.read(table, "fold", units)
    with pytest.raises(DataError, match="4 labels"):
        Folds.read(table, [0, 1], units)
    assert Folds.read(table, ["q", "q", "p", "p"], units).labels.tolist() == [1, 1, 0, 0]
