"""A real Ray cluster on 127.0.0.1, which contacts nothing else."""

import contextlib
import os
import tempfile
from pathlib import Path

import psutil
import pytest

from lab.runtime.executors.ray_cluster import QUIET_HEAD, QUIET_NODE, loopback_environment, reread_settings
from lab.util.paths import cache_folder

ROOT = Path(__file__).parents[1]
ON_LOOPBACK = {"node_ip_address": "127.0.0.1", "no_monitor": True, "num_gpus": 0}


class LoopbackCluster:
    """A head with no cores of its own, so that tasks run on the nodes that a test adds."""

    def __init__(self):
        from ray.cluster_utils import Cluster

        self._cluster = Cluster(enable_token_auth=False)
        head = QUIET_HEAD | {"_system_config": QUIET_HEAD["_system_config"] | {"health_check_period_ms": 500}}
        self._cluster.add_node(num_cpus=0, **head, **ON_LOOPBACK)
        self.address = self._cluster.address
        self.nodes = []

    def add_node(self):
        self.nodes.append(self._cluster.add_node(num_cpus=2, **QUIET_NODE, **ON_LOOPBACK))

    def replace_node(self):
        """Kill the node that runs the tasks, and start another.

        Its workers go with it, as on a lost machine. Left alone they would work on until they missed their node.
        """
        node = self.nodes.pop()
        workers = psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True)
        assert workers
        self._cluster.remove_node(node, allow_graceful=False)
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        self.add_node()

    def shutdown(self):
        self._cluster.shutdown()


@contextlib.contextmanager
def loopback_cluster():
    # Not under tmp_path: the paths of Ray's sockets must stay within 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray") as home, pytest.MonkeyPatch.context() as patch:
        variables = {"XDG_CACHE_HOME": str(cache_folder().parent), "TMPDIR": home, "RAY_TMPDIR": home}
        variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])
        for name, value in (variables | loopback_environment(Path(home))).items():
            patch.setenv(name, value)
        ray = pytest.importorskip("ray")
        reread_settings(ray)  # an earlier test in this process may have imported it
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray would look for the outward address"
        cluster = LoopbackCluster()
        try:
            cluster.add_node()
            yield cluster
        finally:
            cluster.shutdown()
