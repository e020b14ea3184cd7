"""Connect to a Dask cluster: a loopback cluster in this process, an existing scheduler, or a configured cluster."""

import logging
import pkgutil
from contextlib import ExitStack
from functools import cached_property
from typing import Any

lazy import dask
lazy from dask.system import CPU_COUNT
lazy from distributed import Client, LocalCluster, SpecCluster

from cleverly.evidence.names import describe_unknown_name
from cleverly.evidence.workspace import CONFIG_FILE, Workspace
from cleverly.exceptions import CleverlyError, DeclarationError
lazy from cleverly.evidence.execution.tls import IsolatedSecurity

# A Dask port executes any code that it receives. By default Dask binds every interface, even for a disabled
# dashboard, so each address is explicit. Other users of the machine can reach loopback, so each cluster also
# gets its own TLS key.
LOOPBACK_ADDRESS = "127.0.0.1:0"
LOOPBACK_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "protocol": "tls://",
    "security": True,
    "dashboard_address": None,
    "worker_dashboard_address": LOOPBACK_ADDRESS,
    "scheduler_kwargs": {"dashboard_address": LOOPBACK_ADDRESS, "dashboard": False},
}


class ClusterConnection(ExitStack):
    """Connects on the first use of `client`, and on exit closes what it started. A caller's client stays open."""

    def __init__(
        self,
        workspace: Workspace,
        jobs: int | None = None,
        scheduler: str | None = None,
        cluster: str | None = None,
        client: Client | None = None,
    ) -> None:
        super().__init__()
        options = {"jobs": jobs, "scheduler": scheduler, "cluster": cluster, "client": client}
        if len(provided_names := [name for name, value in options.items() if value is not None]) > 1:
            raise DeclarationError(f"choose one of {' and '.join(provided_names)}")
        if jobs is not None and jobs < 1:
            raise DeclarationError(f"jobs must be at least 1, not {jobs}")
        self.cluster_configs = workspace.config.get("clusters", {})
        if cluster is not None and cluster not in self.cluster_configs:
            raise DeclarationError(f"{CONFIG_FILE}: {describe_unknown_name('cluster', cluster, self.cluster_configs)}")
        self.jobs, self.scheduler, self.cluster_name, self.external_client = jobs, scheduler, cluster, client
        self.max_workers = 0  # of an adaptive cluster

    @cached_property
    def client(self) -> Client:
        if self.external_client is not None:
            return self.external_client
        security = IsolatedSecurity() if (self.scheduler or "").startswith("tls://") else None
        if security and not security.get_connection_args("client")["ssl_context"]:
            raise CleverlyError(f"{self.scheduler} requires Dask's TLS settings, under distributed.comm.tls")
        start_cluster = self._start_configured_cluster if self.cluster_name else self._start_local_cluster
        target = self.scheduler or self.enter_context(start_cluster())
        try:
            client = Client(target, security=security, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise CleverlyError(f"cannot connect to the scheduler at {target}: {error}") from error
        self.callback(client.close)
        return client

    def _start_local_cluster(self) -> Any:
        """Worker threads only supervise fitting processes, so they run in this process."""
        # This imports `distributed` first. Otherwise leaving `config.set` would delete the defaults that it registers.
        network_options = _create_tls_key(LOOPBACK_OPTIONS)
        self.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
        options = {"processes": False, "n_workers": 1, "memory_limit": None, "silence_logs": logging.CRITICAL}
        return LocalCluster(threads_per_worker=self.jobs or CPU_COUNT, **options, **network_options)

    def _start_configured_cluster(self) -> Any:
        error_context = f"{CONFIG_FILE}, clusters.{self.cluster_name}"
        options = dict(self.cluster_configs[self.cluster_name])
        if "class" not in options or "maximum" not in options:
            raise DeclarationError(f"{error_context}: set the cluster's `class` and the `maximum` number of workers")
        class_name, min_workers = options.pop("class"), options.pop("minimum", 0)
        self.max_workers = options.pop("maximum")
        try:
            cluster_class = pkgutil.resolve_name(class_name)
            cluster = cluster_class(**_restrict_interfaces(cluster_class, options))
        except Exception as error:
            raise DeclarationError(f"{error_context}: cannot start {class_name}: {error}") from error
        # Each worker has only a few seconds of queued batches, so the default target would never add workers.
        scaling = {"target_duration": "250ms", "wait_count": 30} if isinstance(cluster, SpecCluster) else {}
        cluster.adapt(minimum=min_workers, maximum=self.max_workers, **scaling)
        return cluster


def _restrict_interfaces(cluster_class: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with defaults that bind no port on every network interface."""
    base_names = {base.__name__ for base in cluster_class.__mro__}
    if "LocalCluster" in base_names:
        return _create_tls_key(LOOPBACK_OPTIONS | options)
    if "JobQueueCluster" not in base_names:
        return options
    section = f"jobqueue.{options.get('config_name') or cluster_class.job_cls.config_name}"
    scheduler_options = {**dask.config.get(f"{section}.scheduler-options", {}), **options.get("scheduler_options", {})}
    interface = options.get("interface") or dask.config.get(f"{section}.interface", None)
    if not interface and not {"host", "interface"} & scheduler_options.keys():
        raise DeclarationError(
            'name the private network that the nodes share, as interface = "ib0" or scheduler_options.host; '
            "otherwise Dask accepts code from every network"
        )
    worker_arguments = options.get("worker_extra_args", dask.config.get(f"{section}.worker-extra-args", None) or [])
    return _create_tls_key(options) | {
        "scheduler_options": {"dashboard": False, "dashboard_address": LOOPBACK_ADDRESS, **scheduler_options},
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", LOOPBACK_ADDRESS, *worker_arguments],
    }


def _create_tls_key(options: dict[str, Any]) -> dict[str, Any]:
    """Replace `security=True`, which asks Dask for a temporary key, by such a key with isolated sockets."""
    return options | {"security": IsolatedSecurity.temporary()} if options.get("security") is True else options
