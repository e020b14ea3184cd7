"""A study with an R comparator through dask-jobqueue on a real one-node SLURM.

SLURM's daemons listen on every interface with no authentication, so they run in a network namespace.
"""

import os
import shutil
import socket
import subprocess
import sys

import pandas as pd
import pytest

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
SLURM_SCRIPT = """
ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit 9
slurmctld -D > "$1/slurmctld.log" 2>&1 &
slurmd -D > "$1/slurmd.log" 2>&1 &
for _ in $(seq 100); do sinfo -h -o %t 2> /dev/null | grep -q idle && break; sleep 0.3; done
"$0" -m cleverly.evidence.cli run --cluster slurm
"""


@pytest.mark.skipif(
    not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "ip", "unshare"))) or os.geteuid() != 0,
    reason="needs SLURM, iproute2 and root",
)
def test_slurm_gives_the_local_rows(r_workspace, tmp_path):
    jobs = tmp_path / "jobs"
    r_workspace.prepend_to_fit(f"open({str(jobs)!r} + os.environ.get('SLURM_JOB_ID', ''), 'w').close()")
    r_workspace.run(out=tmp_path / "local")
    (tmp_path / "slurm.conf").write_text(
        SLURM_CONFIG.format(host=socket.gethostname().split(".")[0], directory=tmp_path)
    )
    with (r_workspace.root / "cleverly.toml").open("a") as file:
        file.write(f"""
[clusters.slurm]
class = "dask_jobqueue.SLURMCluster"
maximum = 2
cores = 1
memory = "2GB"
log_directory = "{tmp_path}/logs"
scheduler_options.host = "127.0.0.1"
worker_extra_args = ["--host", "127.0.0.1"]
""")
    # The process namespace ends the daemons with the shell.
    command = [
        "unshare",
        "--net",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        SLURM_SCRIPT,
        sys.executable,
        tmp_path,
    ]
    env = {**os.environ, "SLURM_CONF": str(tmp_path / "slurm.conf")}
    process = subprocess.run(
        command, cwd=r_workspace.root, env=env, capture_output=True, text=True, timeout=240, check=False
    )
    assert process.returncode == 0, process
    assert list(tmp_path.glob("jobs[0-9]*"))
    pd.testing.assert_frame_equal(r_workspace.read_rows(), r_workspace.read_rows(tmp_path / "local/mean"))
