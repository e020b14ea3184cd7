import shutil

import pytest

from cleverly import evidence as ev

COUNT = "replications=1000"


def add_amendment(workspace, amendment):
    workspace.edit("laws=[law]", f"laws=[law], amendments=[ev.Amendment({amendment})]")


def collect_objections(workspace):
    workspace.run()
    return workspace.gate(against="HEAD", quick=True)["mean"].objections


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (COUNT, f"{COUNT}, coverage=0.85", "margin"),
        (COUNT, f"{COUNT}, failure_budget=0.01", "margin"),
        ("subject=fit", "subject=ev.Method(fit, interval='none')", "margin"),
        ("seed=1", "seed=1, replay_tolerance=1e-3, replay_reason='GPU'", "margin"),
        ("subject=fit", "subject=ev.Method(fit, interval='plugin')", "margin"),
        ("n=100", "n=200", "removal"),
        (COUNT, f"{COUNT}, coverage=0.99, reporting=ev.Reporting('known', {{'coverage': 0.9}})", "demotion"),
        ("seed=1", "seed=2", "seed"),
        ("rng.normal(centre, size=n)", "rng.normal(centre, 2, size=n)", "law"),
    ],
)
def test_a_relaxation_needs_an_amendment_that_the_page_shows(published_workspace, old, new, change):
    published_workspace.edit(old, new)
    objections = collect_objections(published_workspace)
    assert objections
    assert all(f'Amendment("{change}"' in objection for objection in objections)
    add_amendment(published_workspace, f"'{change}', 'A stated reason.'")
    assert ev.report(root=published_workspace.root).status == 0
    assert published_workspace.gate(against="HEAD", quick=True).status == 0
    assert "A stated reason." in (published_workspace.report_directory / "README.md").read_text()


def test_a_stricter_green_cell_needs_no_amendment(published_workspace):
    published_workspace.edit(COUNT, "replications=1200, coverage=0.91")
    published_workspace.run()
    assert published_workspace.gate(against="HEAD").status == 0


def test_changed_estimates_are_reported_without_an_objection(published_workspace):
    published_workspace.edit("return data.mean(),", "return data.mean() + 0.001,", "mylib.py")
    published_workspace.run()
    outcome = published_workspace.gate(against="HEAD")
    assert outcome.status == 0
    assert any("estimates changed by up to 0.01" in note for note in outcome["mean"].notes)


def test_a_changed_law_in_another_module_is_detected(workspace):
    workspace.edit("rng.normal(centre, size=n)", "mylib.draw(rng, centre, n)")
    workspace.edit(
        "def mean", "def draw(rng, centre, n):\n    return rng.normal(centre, size=n)\n\ndef mean", "mylib.py"
    )
    workspace.run()
    workspace.commit()
    workspace.edit("rng.normal", "rng.laplace", "mylib.py")
    assert "the law changed" in collect_objections(workspace)[0]


def test_an_unresolved_cell_is_extended_once(workspace):
    workspace.edit(COUNT, "replications=40")
    assert workspace.run().verdicts[0].verdict == "unresolved"
    workspace.commit()
    workspace.edit("replications=40", "replications=60")
    assert "not green" in collect_objections(workspace)[0]
    add_amendment(workspace, "'extension', 'Too few.', to=60")
    assert collect_objections(workspace) == []
    workspace.commit()
    workspace.edit("60", "1000")
    outcome = (workspace.run(), workspace.gate(against="HEAD", quick=True))[1]
    assert outcome.status == 1
    assert "withdrawn" in outcome["mean"].objections[0]
    assert any("unresolved at HEAD, now pass" in note for note in outcome["mean"].notes)


def test_a_failed_cell_is_never_extended(published_workspace):
    published_workspace.edit(COUNT, f"{COUNT}, coverage=0.99")
    published_workspace.run()
    published_workspace.commit()
    published_workspace.edit(COUNT, "replications=1100")
    add_amendment(published_workspace, "'extension', 'Hoping.', to=1100")
    assert "never allowed" in collect_objections(published_workspace)[0]


def test_an_old_amendment_does_not_cover_a_new_change(published_workspace):
    add_amendment(published_workspace, "'margin', 'Long ago.'")
    published_workspace.run()
    published_workspace.commit()
    published_workspace.edit(COUNT, f"{COUNT}, coverage=0.5")
    assert "loosened" in collect_objections(published_workspace)[0]


def test_a_removed_study_must_be_retired(published_workspace):
    (published_workspace.root / "studies/mean.py").rename(published_workspace.root / "studies/other.py")
    shutil.rmtree(published_workspace.report_directory)
    ev.run(root=published_workspace.root, jobs=1, quiet=True)
    assert published_workspace.gate(against="HEAD", quick=True).status == 1
    published_workspace.write("cleverly.toml", '[retired]\nmean = "Renamed."\n')
    assert published_workspace.gate(against="HEAD", quick=True).status == 0
