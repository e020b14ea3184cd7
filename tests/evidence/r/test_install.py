from cleverly import evidence as ev
from cleverly.evidence.r import environment
from cleverly.evidence.workspace import Workspace


def test_a_second_machine_installs_the_locked_builds(workspace, pin_r, tmp_path, monkeypatch):
    """The real solver reads the committed lock. Only the download and linking are mocked."""
    installed = []

    async def install(records, prefix, **options):
        installed.extend(f"{record.name.normalized}={record.version}={record.build}" for record in records)
        prefix.mkdir()

    monkeypatch.setattr("rattler.install", install)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    builds = environment.read_locked_builds(Workspace.find(pin_r(workspace).root))
    assert ev.install_r(workspace.root).is_relative_to(tmp_path)
    assert sorted(installed) == builds
    assert "r-tmle=2.1.1" in " ".join(builds)
