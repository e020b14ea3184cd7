"""`cleverly judge`: parsing, validating and judging external results files."""

import gzip
import json
from xml.etree import ElementTree

import markdown
import numpy as np
import pandas as pd
import pytest

from cleverly import evidence as ev
from cleverly.evidence.cli import main
from cleverly.exceptions import DataError
from tests.evidence.helpers import REPOSITORY_ROOT, make_normal_scores

MARKUP_LABEL = 'a|b <img src=x> `c` "d" =1+1 ../up *e* [f](g) $h$ {{ 7*7 }} \\ <!-- /generated --> &amp; _i_ #j'


@pytest.fixture(scope="module")
def rows():
    subject = pd.DataFrame({"replication": range(1, 401), "estimate": (0.5 + 0.1 * make_normal_scores(400)).round(6)})
    subject = subject.assign(scenario="s", estimand="ate", truth=0.5, std_error=0.103, implementation="ours")
    comparator = subject.assign(
        implementation="theirs", estimate=(subject.estimate + 1e-3 * make_normal_scores(400, 1)).round(6)
    )
    frame = pd.concat([subject, comparator], ignore_index=True)
    frame.loc[3, "std_error"] = np.nan
    return frame


def judge_to_cells(source, **options):
    return json.loads(ev.judge(source, **{"subject": "ours", "failure_budget": 0.01, **options}).to_json())["cells"]


def judge_to_measures(source, **options):
    return [(cell["verdict"], cell["failed"], cell["measures"]) for cell in judge_to_cells(source, **options)]


SERIALIZERS = {
    "write.csv": lambda frame: frame.to_csv(na_rep="NA", quoting=2),
    "write.csv2": lambda frame: frame.to_csv(sep=";", decimal=",", na_rep="NA"),
    "write.table": lambda frame: frame.to_csv(sep=" ", na_rep="NA", index_label=False),
    "quoted decimal commas": lambda frame: frame.to_csv(decimal=",", index=False),
    "excel": lambda frame: "\ufeffsep=;\r\n" + frame.to_csv(sep=";", index=False, lineterminator="\r\n") + ";;;;;;\r\n",
    "titles": lambda frame: "The estimate of each run\n\n" + frame.to_csv(sep="\t", index=False, na_rep="#N/A"),
    "letter case": lambda frame: frame.rename(columns={"std_error": " Std. Error", "truth": "TRUTH"}).to_csv(
        index=False
    ),
    "joined files": lambda frame: frame[:400].to_csv(index=False) + frame[400:].to_csv(index=False),
    "shuffled": lambda frame: frame.iloc[np.r_[0, np.random.default_rng(0).permutation(799) + 1]].to_csv(index=False),
}


@pytest.mark.parametrize("dialect", SERIALIZERS)
def test_text_dialects_give_the_same_measures(rows, tmp_path, dialect):
    (path := tmp_path / "rows.csv").write_bytes(SERIALIZERS[dialect](rows).encode())
    assert judge_to_measures(path) == judge_to_measures(rows)


def test_parquet_file_gives_the_same_measures(rows, tmp_path):
    rows.to_parquet(tmp_path / "rows.parquet")
    assert judge_to_measures(tmp_path / "rows.parquet") == judge_to_measures(rows)


def test_gzipped_file_with_mapped_columns_gives_the_same_measures(rows, tmp_path):
    renamed = rows.rename(columns={"std_error": "se", "estimate": "b"}).drop(columns="truth")
    (path := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(renamed.to_csv().encode()))
    assert judge_to_measures(path, columns=["std_error=se", "estimate=b"], truth=0.5) == judge_to_measures(rows)


@pytest.mark.parametrize(
    ("serialize", "message"),
    [
        (lambda frame: pd.concat([frame, frame[7:8]]).to_csv(), "line 802: it repeats"),
        (lambda frame: frame.rename(columns={"std_error": "SE"}).to_csv(), "--column std_error=SE"),
        (lambda frame: frame.drop(columns="truth").to_csv(), "--truth"),
        (lambda frame: frame.drop(columns="replication").to_csv(), "no replication column"),
        (lambda frame: frame.rename(columns={"estimate": "b"}).to_csv(), "--column estimate=NAME"),
        (lambda frame: frame.assign(truth="50%").to_csv(), "line 2 .*truth is '50%'"),
        (lambda frame: frame.assign(truth="1,234").to_csv(), "decimal mark or a thousands separator"),
        (lambda frame: frame.assign(scale="logit").to_csv(), "identity or log"),
        (lambda frame: frame.assign(scale="log", truth=-0.2).to_csv(), "the ratio itself"),
        (lambda frame: frame.to_csv()[:-20], "line 801: it has 5 fields"),
        (lambda frame: frame[:0].to_csv(), "has no rows"),
        (lambda frame: frame.to_csv().replace(",ate,", ",ATE,", 1), "line 2: no other row"),
        (lambda frame: frame.assign(**{"lower.CL": 0, "upper.CL": 1}).to_csv(), "ci_lower=lower.CL"),
        (lambda frame: frame.assign(truth=frame.index // 400).to_csv(), "line 402 .*another implementation"),
        (lambda frame: "", "it is empty"),
        (lambda frame: frame.to_csv().encode("utf-16"), "save it as CSV in UTF-8"),
    ],
)
def test_invalid_file_raises_with_its_cause(rows, tmp_path, serialize, message):
    content = serialize(rows)
    (path := tmp_path / "rows.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(DataError, match=message):
        ev.judge(path)


def test_pairs_are_joined_on_the_replication(rows):
    agreement = judge_to_cells(rows.drop(index=range(400, 500)))[-1]
    assert (agreement["table"], agreement["replications"], agreement["verdict"]) == ("agreement", 300, "pass")
    assert abs(agreement["measures"]["difference_high"]) < 1e-3


@pytest.fixture
def rows_with_limits(rows):
    return rows.assign(ci_lower=rows.estimate - 0.2, ci_upper=rows.estimate + 0.2)


def test_limits_without_standard_errors_skip_only_the_se_ratio(rows_with_limits):
    cell = judge_to_cells(rows_with_limits.drop(columns="std_error"))[0]
    assert {"bias", "coverage"} <= cell["measures"].keys()
    assert "se_ratio" not in cell["measures"]
    assert cell["failed"] == 0


def test_row_without_limits_is_a_failure_if_its_group_has_them(rows_with_limits):
    rows_with_limits.loc[9, ["ci_lower", "ci_upper"]] = np.nan
    assert judge_to_cells(rows_with_limits)[0]["failed"] == 2  # row 3 has no standard error


def test_stored_rows_of_a_study_reproduce_its_measures(published_workspace):
    (expected,) = published_workspace.gate(quick=True)["mean"].verdicts
    (cell,) = judge_to_cells(published_workspace.report_directory / "rows.parquet", subject=None)
    assert cell["measures"] == expected.measures


def test_performance_measures_match_rsimsum():
    case = REPOSITORY_ROOT / "canonical/fixtures/rsimsum_summary"
    expected = json.loads((case / "expected.json").read_text())
    measures = (
        ev.judge(case / "data.csv", truth=expected["settings"]["truth"]).studies[0].performance().set_index("measure")
    )
    names = {
        "empse": "empirical_se",
        "modelse": "model_se",
        "relerror": "model_se_error",
        "cover": "coverage",
    }
    for name, value in expected["values"].items():
        row = measures.loc[{**names, "becover": "bias_eliminated_coverage"}.get(name, name)]
        assert (row.value, row.mcse) == pytest.approx((value["estimate"], value["std_error"]), abs=1e-9)


def test_remaining_performance_measures_match_their_formulas(rows):
    subject = rows[:400].assign(std_error=0.1)
    comparator = subject.assign(implementation="theirs", estimate=subject.estimate + 0.1 * make_normal_scores(400, 1))
    table = ev.judge(pd.concat([subject, comparator]), subject="ours").studies[0].performance()
    measures = table[table.implementation == "theirs"].set_index("measure")
    errors, ratio = comparator.estimate - 0.5, subject.estimate.var() / comparator.estimate.var()
    rmse = np.sqrt((errors**2).mean())
    expected = {
        "precision_gain": (
            100 * (ratio - 1),
            200 * ratio * np.sqrt((1 - subject.estimate.corr(comparator.estimate) ** 2) / 399),
        ),
        "relative_bias": (errors.mean() / 0.5, errors.std() / 0.5 / 20),
        "rmse": (rmse, (errors**2).std() / 20 / (2 * rmse)),
        "width": (0.2 * 1.959963985, 0),
    }
    for name, value in expected.items():
        assert tuple(measures.loc[name, ["value", "mcse"]]) == pytest.approx(value, abs=1e-9)


def test_markup_in_labels_stays_literal_in_every_output(rows, tmp_path, capsys):
    labelled = rows.assign(
        scenario=MARKUP_LABEL + "\x1b\n", estimand=MARKUP_LABEL, implementation=rows.implementation + MARKUP_LABEL
    )
    labelled.assign(error=labelled.estimand.where(rows.index == 5)).to_csv(source := tmp_path / "<b> `x`.csv")
    outputs = ["--out", tmp_path / "out", "--junit", tmp_path / "j.xml", "--summary", tmp_path / "s.md", "--json"]
    assert main(["judge", str(source), "--subject", "ours" + MARKUP_LABEL, *map(str, outputs)]) == 1
    assert json.loads(capsys.readouterr().out)["cells"][0]["estimand"] == MARKUP_LABEL
    assert MARKUP_LABEL in ElementTree.parse(tmp_path / "j.xml").findall(".//testcase")[1].get("name")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"README.md", "b-x"}
    for figure in tmp_path.glob("out/b-x/figures/*.svg"):
        assert {element.tag.split("}")[1] for element in ElementTree.parse(figure).iter()} <= {
            "svg",
            "rect",
            "g",
            "path",
            "text",
        }
    for page in (tmp_path / "s.md", *tmp_path.glob("out/**/README.md")):
        html = ElementTree.fromstring(f"<body>{markdown.markdown(page.read_text(), extensions=['tables'])}</body>")
        assert any(MARKUP_LABEL in (cell.text or "") for cell in html.iter("td"))
        assert not [
            element
            for element in html.iter()
            if element.tag in ("em", "b") or element.get("src") == "x" or element.get("href") == "g"
        ]
        assert all(row[-1].text or len(row[-1]) or len(row) > 8 for row in html.iter("tr"))
    first_page = (tmp_path / "out/b-x/README.md").read_text()
    ev.judge(source, subject="ours" + MARKUP_LABEL, out=tmp_path / "out")
    assert (tmp_path / "out/b-x/README.md").read_text() == first_page
