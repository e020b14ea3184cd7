"""The environment variables of a fitting process."""

import socket

from cleverly.evidence.execution.worker import build_environment


def test_a_remote_host_gets_its_own_numba_cache(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    assert build_environment("another-host")["NUMBA_CACHE_DIR"].endswith(f"numba-{socket.gethostname()}")


def test_the_drivers_host_keeps_the_default_numba_cache(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    assert "NUMBA_CACHE_DIR" not in build_environment(socket.gethostname())


def test_a_users_numba_cache_is_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert build_environment("another-host")["NUMBA_CACHE_DIR"] == str(tmp_path)


def test_a_fit_runs_with_the_allocator_thresholds(workspace, monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    workspace.edit("*mylib.mean(data)", "*mylib.mean(data), threshold=int(os.environ['MALLOC_TRIM_THRESHOLD_'])")
    workspace.run()
    assert set(workspace.read_rows().threshold) == {64 << 20}
