"""Real `dask scheduler` and `dask worker` processes, started in a directory with no access to the workspace."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from distributed import Client

from cleverly.evidence.execution.clusters import ClusterConnection
from cleverly.evidence.workspace import Workspace
from cleverly.exceptions import DeclarationError, RunError
from tests.evidence.helpers import find_marked_processes, wait_until

LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class DaskCluster:
    def __init__(self, directory, env=(), protocol="tcp"):
        self.directory, self.processes, self.env = directory, [], {**os.environ, "MARK": str(directory), **dict(env)}
        directory.mkdir()
        file = directory / "scheduler.json"
        self.start("scheduler", "--port", "0", "--protocol", protocol, "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, *arguments, env=()):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK_ARGUMENTS]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.processes.append(subprocess.Popen(command, cwd=self.directory, env={**self.env, **dict(env)}, **streams))
        return self.processes[-1]

    def start_worker(self, **env):
        return self.start("worker", self.address, "--nthreads", 1, "--no-nanny", env=env)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.wait()
        wait_until(lambda: not find_marked_processes(self.directory), 20)


@pytest.fixture
def cluster(tmp_path):
    with DaskCluster(tmp_path / "elsewhere") as dask_cluster:
        yield dask_cluster


def test_a_replaced_worker_gives_the_local_rows(r_workspace, cluster, tmp_path):
    log = tmp_path / "parents"
    r_workspace.prepend_to_fit(f"""
        with open({str(log)!r}, "a") as file:
            print(os.getppid(), file=file)
        time.sleep(0.003 * ("MARK" in os.environ))
    """)
    r_workspace.run(out=tmp_path / "local")
    log.write_text("")
    process = r_workspace.start_cli("run", "--scheduler", cluster.address)
    assert "waiting for workers" in process.stderr.readline()
    first_worker = cluster.start_worker()
    wait_until(lambda: len(log.read_text().split()) > 200)
    first_worker.kill()
    late_worker = cluster.start_worker()
    _, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    assert set(log.read_text().split()) >= {str(first_worker.pid), str(late_worker.pid)}
    pd.testing.assert_frame_equal(r_workspace.read_rows(), r_workspace.read_rows(tmp_path / "local/mean"))
    assert not psutil.Process(late_worker.pid).children()


def test_an_edit_reaches_a_running_worker(r_workspace, cluster):
    cluster.start_worker()
    r_workspace.run(scheduler=cluster.address)
    before = r_workspace.read_rows().query("implementation == 'fit'").estimate
    r_workspace.edit("data.mean(),", "data.mean() * 2,", "mylib.py")
    with Client(cluster.address, set_as_default=False) as client:
        r_workspace.run(client=client)
        assert client.status == "running"
    pd.testing.assert_series_equal(r_workspace.read_rows().query("implementation == 'fit'").estimate, 2 * before)


@pytest.mark.parametrize("installed", [False, True], ids=["other code", "other version"])
def test_results_from_different_code_are_never_stored(published_workspace, cluster, tmp_path, monkeypatch, installed):
    for name, shift in (("good", 0), ("bad", 9)):
        directory = tmp_path / name
        (directory / "outside").mkdir(parents=True)
        (directory / "outside/__init__.py").write_text(f"SHIFT = {shift}\n")
        if installed:
            (info := directory / f"outside-1.{shift}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: outside\nVersion: 1.{shift}\n")
            (info / "RECORD").write_text("outside/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path / "good")
    expected_rows = published_workspace.read_rows()
    published_workspace.prepend_to_fit("import outside\ndata = data + outside.SHIFT\ntime.sleep(0.002)")
    cluster.start_worker(PYTHONPATH=str(tmp_path / "bad"))
    with pytest.raises(RunError, match=r"its code differs: outside( 1\.9 \(here 1\.0\)|/__init__\.py)"):
        published_workspace.run(scheduler=cluster.address)
    cluster.start_worker(PYTHONPATH=str(tmp_path / "good"))
    with Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(2)
    assert sum(published_workspace.run(scheduler=cluster.address, fresh=True).fit_counts.values()) == 1000
    pd.testing.assert_frame_equal(published_workspace.read_rows(), expected_rows)


def test_two_drivers_with_different_code_share_a_cluster(published_workspace, cluster, tmp_path):
    other_workspace = type(published_workspace)(shutil.copytree(published_workspace.root, tmp_path / "other"))
    other_workspace.edit("data.mean(),", "data.mean() * 2,", "mylib.py")
    expected_rows = published_workspace.read_rows()
    cluster.start_worker()
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda workspace: workspace.run_cli("run", "--fresh", "--scheduler", cluster.address),
                (published_workspace, other_workspace),
            )
        )
    pd.testing.assert_frame_equal(published_workspace.read_rows(), expected_rows)
    pd.testing.assert_series_equal(other_workspace.read_rows().estimate, 2 * expected_rows.estimate)


def test_dasks_tls_settings_are_honoured(published_workspace, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    arguments = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run(["openssl", *arguments], check=True, capture_output=True)
    prefix = "DASK_DISTRIBUTED__COMM__"
    env = {f"{prefix}TLS__CA_FILE": str(certificate), f"{prefix}REQUIRE_ENCRYPTION": "True"}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        env |= {f"{prefix}TLS__{role}__KEY": str(key), f"{prefix}TLS__{role}__CERT": str(certificate)}
    with DaskCluster(tmp_path / "secure", env, "tls") as cluster:
        cluster.start_worker()
        assert published_workspace.run_cli("run", "--fresh", "--scheduler", cluster.address, env=env).returncode == 0
        without_tls = published_workspace.run_cli(
            "run", "--fresh", "--scheduler", cluster.address, env={f"{prefix}TIMEOUTS__CONNECT": "2s"}
        )
    assert (without_tls.returncode, "TLS settings" in without_tls.stderr) == (2, True)


def test_a_configured_cluster_scales_up_from_no_workers(published_workspace):
    expected_rows = published_workspace.read_rows()
    published_workspace.write(
        "cleverly.toml",
        """
        [clusters.mine]
        class = "distributed.LocalCluster"
        maximum = 2
        n_workers = 0
        threads_per_worker = 1
    """,
    )
    process = published_workspace.run_cli("run", "--fresh", "--cluster", "mine")
    assert process.returncode == 0, process.stderr
    assert "waiting for workers" in process.stderr
    pd.testing.assert_frame_equal(published_workspace.read_rows(), expected_rows)


def test_a_job_queue_must_name_its_network(published_workspace):
    published_workspace.write("cleverly.toml", '[clusters.slurm]\nclass = "dask_jobqueue.SLURMCluster"\nmaximum = 2\n')
    with pytest.raises(DeclarationError, match="name the private network"):
        published_workspace.run(cluster="slurm", fresh=True)


def test_the_default_cluster_rejects_a_client_without_its_key(workspace):
    with ClusterConnection(Workspace.find(workspace.root), jobs=1) as connection:
        assert connection.client.submit(abs, -1).result() == 1
        port = connection.client.scheduler.address.rpartition(":")[2]
        with pytest.raises(OSError, match=r"(?i)closed|timed out"):
            Client(f"tcp://127.0.0.1:{port}", timeout=1, set_as_default=False)


def test_one_process_can_start_the_default_cluster_twice(workspace):
    """The first start imports `distributed`, so this needs a new process."""
    code = "from cleverly import evidence as ev\nfor _ in range(2): ev.run(jobs=1, fresh=True, quiet=True)"
    process = subprocess.run([sys.executable, "-c", code], cwd=workspace.root, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_by_default_nothing_listens_or_connects_off_loopback(r_workspace, tmp_path):
    """Every Python process of the run logs each address, and rejects any other before it is used."""
    log = tmp_path / "addresses"
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def audit_socket(event, arguments):\n"
        "    if event in ('socket.bind', 'socket.connect', 'socket.sendto') and isinstance(arguments[1], tuple):\n"
        f"        with open({str(log)!r}, 'a') as file:\n"
        "            print(event, repr(arguments[1][0]), file=file)\n"
        "        if arguments[1][0] not in ('127.0.0.1', '::1'):\n"
        "            raise OSError('off loopback')\n"
        "sys.addaudithook(audit_socket)\n"
    )
    for command in ("run", "gate"):
        assert r_workspace.run_cli(command, env={"PYTHONPATH": str(tmp_path)}).returncode == 0
    logged_events = set(log.read_text().splitlines())
    assert {"socket.bind '127.0.0.1'", "socket.connect '127.0.0.1'"} <= logged_events
    assert {line.split()[1] for line in logged_events} <= {"'127.0.0.1'", "'::1'"}
