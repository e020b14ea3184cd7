"""What a change refits, and how the gate reports it."""

import hashlib
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cleverly import evidence as ev
from cleverly.evidence.storage.publishing import Destination
from cleverly.exceptions import CleverlyError, EvidenceError

KEY = ("normal, n=100", "fit")


def get_state(workspace):
    return ev.list_studies(workspace.root).state.item()


def tamper_with_rows(workspace, change, update_checksum):
    """Edit the stored rows and, with `update_checksum`, make the manifest and the page match them."""
    path = workspace.report_directory / "rows.parquet"
    table = pq.read_table(path)
    pq.write_table(
        pa.Table.from_pandas(change(table.to_pandas()), table.schema, preserve_index=False).replace_schema_metadata(
            table.schema.metadata
        ),
        path,
    )
    if update_checksum:
        manifest = json.loads((workspace.report_directory / "manifest.json").read_text())
        manifest["checksums"]["rows.parquet"] = hashlib.sha256(path.read_bytes()).hexdigest()
        (workspace.report_directory / "manifest.json").write_text(json.dumps(manifest))
        ev.report(root=workspace.root)


def test_a_fresh_study_is_green(published_workspace):
    outcome = published_workspace.gate(against="HEAD")
    assert (
        outcome.status,
        ev.report(root=published_workspace.root, check=True).status,
        get_state(published_workspace),
    ) == (0, 0, "fresh")
    assert "replayed all 1,000 fits" in outcome["mean"].notes


def test_no_command_rewrites_a_fresh_study(published_workspace):
    before = published_workspace.read_files()
    published_workspace.gate(against="HEAD")
    ev.report(root=published_workspace.root, check=True)
    ev.list_studies(published_workspace.root)
    assert published_workspace.read_files() == before
    assert published_workspace.run().fit_counts == {}
    assert {path: file for path, file in published_workspace.read_files().items() if path.suffix != ".lock"} == {
        path: file for path, file in before.items() if path.suffix != ".lock"
    }


def test_raising_the_count_fits_only_the_new_replications(published_workspace):
    old = published_workspace.read_rows()
    published_workspace.edit("replications=1000", "replications=1200")
    assert (published_workspace.gate().status, get_state(published_workspace)) == (3, "partial")
    assert published_workspace.run().fit_counts == {KEY: 200}
    pd.testing.assert_frame_equal(published_workspace.read_rows()[:1000], old)
    published_workspace.run(out=published_workspace.root / "refit", jobs=2)
    pd.testing.assert_frame_equal(
        published_workspace.read_rows(published_workspace.root / "refit/mean"), published_workspace.read_rows()
    )


def test_changing_a_margin_fits_nothing(published_workspace):
    rows = published_workspace.read_files()[
        published_workspace.report_directory.relative_to(published_workspace.root) / "rows.parquet"
    ]
    published_workspace.edit("replications=1000", "replications=1000, coverage=FLOOR")
    published_workspace.edit("study = ", "FLOOR = 0.98\nstudy = ")
    outcome = published_workspace.run()
    assert (outcome.fit_counts, outcome.status) == ({}, 1)
    assert rows in published_workspace.read_files().values()


def test_a_changed_setting_or_size_refits_only_its_scenario(published_workspace):
    published_workspace.edit("n=100", "n=[100, 120]")
    assert published_workspace.run().fit_counts == {("normal, n=120", "fit"): 1000}


def test_an_edited_comment_keeps_the_rows_after_a_replay(published_workspace):
    rows = (published_workspace.report_directory / "rows.parquet").read_bytes()
    published_workspace.edit("# the estimate", "# an estimate", "mylib.py")
    outcome = published_workspace.gate()
    assert (outcome.status, get_state(published_workspace)) == (0, "stale")
    assert any("mylib.py" in note for note in outcome["mean"].notes)
    assert published_workspace.run().fit_counts == {KEY: 1000}
    assert (get_state(published_workspace), (published_workspace.report_directory / "rows.parquet").read_bytes()) == (
        "fresh",
        rows,
    )


@pytest.mark.parametrize("quick", [False, True])
def test_a_change_of_1e_5_standard_errors_is_stale(published_workspace, quick):
    published_workspace.edit("return data.mean(),", "return data.mean() + 1e-6,", "mylib.py")
    outcome = published_workspace.gate(quick=quick)
    assert outcome.status == 3
    assert "estimate differs" in outcome["mean"].errors[0]


def test_a_full_replay_detects_a_change_to_one_row(published_workspace, monkeypatch):
    monkeypatch.setattr("cleverly.evidence.commands.gate.DEFAULT_SAMPLE_SECONDS", 0)
    largest = float(published_workspace.read_rows().estimate.max())
    published_workspace.edit("return data.mean(),", f"return min(data.mean(), {largest - 1e-6!r}),", "mylib.py")
    assert "differs in 1 of 1,000 rows" in published_workspace.gate()["mean"].errors[0]
    published_workspace.run()
    assert published_workspace.read_rows().estimate.max() == largest - 1e-6


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("n=100", "n=101"),
        ("seed=1", "seed=2"),
        ("centre=1.0", "centre=1.5"),
        ("lambda centre: centre", "lambda centre: centre + 0.001"),
        ("rng.normal(centre, size=n)", "rng.normal(centre, 1.001, size=n)"),
        ("law = ", "mylib.mean = lambda data: (1.0, 1.0)\nlaw = "),
    ],
)
def test_a_changed_declaration_is_stale(published_workspace, old, new):
    published_workspace.edit(old, new)
    assert (published_workspace.gate(quick=True).status, get_state(published_workspace)) == (3, "stale")


def test_a_data_file_counts_as_code(workspace):
    workspace.write("data/shift.txt", "0")
    workspace.prepend_to_fit('data = data + float(open("data/shift.txt").read())')
    workspace.run()
    workspace.write("data/shift.txt", "0.001")
    assert (get_state(workspace), workspace.gate().status) == ("stale", 3)


@pytest.mark.parametrize("update_checksum", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(estimate=rows.estimate.mask(rows.replication == 500, 1.0)),
        lambda rows: rows.drop(index=500),
        lambda rows: rows.assign(replication=rows.replication.replace(500, 501)),
        lambda rows: rows.assign(truth=rows.truth.mask(rows.replication == 500, 1.1)),
        lambda rows: rows.assign(ci_lower=0.0, ci_upper=2.0),
        lambda rows: rows.assign(scale="log"),
    ],
    ids=["edited", "missing", "repeated", "truth", "limits", "scale"],
)
def test_altered_rows_are_rejected(published_workspace, change, update_checksum):
    tamper_with_rows(published_workspace, change, update_checksum)
    assert published_workspace.gate().status == 3


def test_against_detects_an_edited_row_that_a_sample_misses(published_workspace, monkeypatch):
    monkeypatch.setattr("cleverly.evidence.commands.gate.DEFAULT_SAMPLE_SECONDS", 0)
    tamper_with_rows(
        published_workspace,
        lambda rows: rows.assign(estimate=rows.estimate.mask(rows.replication == 500, 1.0)),
        update_checksum=True,
    )
    assert any("though no code" in error for error in published_workspace.gate(against="HEAD")["mean"].errors)
    assert published_workspace.gate(replay_all=True).status == 3


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mean/README.md", "| 1,000 |", "| 9,000 |"),
        ("mean/README.md", "<!-- /generated -->\n\n<!-- generated: laws -->", ""),
        ("mean/figures/margins.svg", "1 of 1 pass", "2 of 2 pass"),
        ("mean/verdicts.json", "0.9,", "0.5,"),
        ("mean/manifest.json", '"series"', '"other"'),
        ("README.md", "Red cells: 0", "Red cells: none"),
    ],
)
def test_an_edited_generated_file_is_rejected(published_workspace, name, old, new):
    published_workspace.edit(old, new, f"reports/{name}")
    assert ev.report(root=published_workspace.root, check=True).status == 3
    assert published_workspace.gate(quick=True).status == 3


def test_a_renamed_study_is_not_matched_with_its_old_evidence(published_workspace):
    (published_workspace.root / "studies/mean.py").rename(published_workspace.root / "studies/other.py")
    outcome = published_workspace.gate()
    assert outcome["other"].errors[0] == "the study has never run"
    assert "reports/mean has no file" in outcome["reports"].errors[0]


def test_an_authors_additions_survive_a_run(published_workspace):
    note = "Our *own* note, with a | and {{ braces }}.\n\n"
    published_workspace.edit("<!-- generated: laws -->", f"{note}<!-- generated: laws -->", "reports/mean/README.md")
    published_workspace.write("reports/mean/notes/why.txt", "mine")
    assert ev.report(root=published_workspace.root, check=True).status == 0
    published_workspace.edit("seed=1", "seed=3")
    published_workspace.run()
    page = (published_workspace.report_directory / "README.md").read_text()
    assert f"{note}<!-- generated: laws -->" in page
    assert "seed 3" in page
    assert (published_workspace.report_directory / "notes/why.txt").read_text() == "mine"


def test_a_trial_run_does_not_modify_reports(published_workspace, tmp_path):
    before = published_workspace.read_files()
    assert published_workspace.run(out=tmp_path / "trial", replications=30).fit_counts == {KEY: 30}
    assert published_workspace.read_files() == before


def test_a_second_run_of_one_study_is_refused(published_workspace):
    with Destination(published_workspace.report_directory, published_workspace.root / ".cleverly").lock():
        process = published_workspace.run_cli("run")
    assert (process.returncode, "another command is writing mean" in process.stderr) == (2, True)


def test_evidence_from_a_later_format_is_never_overwritten(published_workspace):
    published_workspace.edit('"format": 1', '"format": 99', "reports/mean/manifest.json")
    with pytest.raises(EvidenceError, match="upgrade cleverly"):
        published_workspace.run()
    with pytest.raises(CleverlyError, match="format 99"):
        ev.explain("mean", root=published_workspace.root)


def test_a_slow_r_comparator_does_not_shrink_the_quick_sample(r_workspace):
    r_workspace.run()
    path = r_workspace.report_directory / "manifest.json"
    manifest = json.loads(path.read_text())
    for series in manifest["series"]:
        series["seconds"] = 60 if series["implementation"] == "R mean" else 1 / 64
    path.write_text(json.dumps(manifest))
    assert "replayed a sample: 320 of 2,000 fits" in r_workspace.gate(quick=True)["mean"].notes
