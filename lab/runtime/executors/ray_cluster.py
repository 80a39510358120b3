"""Joining a Ray cluster, or starting an instance that talks to nothing outside this machine."""

import logging
import os
import secrets
import shutil
import signal
import site
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lab.util.errors import InputError
from lab.util.imports import require_extra
from lab.util.processes import environment, in_main_thread, lab_on_path

NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
# Counting TPUs leads to a query for cloud metadata, and metrics are exported on a port of their own.
QUIET_NODE: dict[str, Any] = {"include_dashboard": False, "resources": {"TPU": 0}}
QUIET_HEAD: dict[str, Any] = {**QUIET_NODE, "_system_config": {"enable_metrics_collection": False}}
CONNECT_SECONDS = 10


def loopback_environment(home: Path) -> dict[str, str]:
    """Prepare `home`, and return the variables under which Ray stays on 127.0.0.1 and looks nothing up.

    Even with usage reports off, a head asks three clouds' metadata services unless it finds this file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        **NO_USAGE_REPORTS,
        "HOME": str(home),
        "RAY_worker_niceness": "0",  # at Ray's own 15, sessions all but stop on a busy machine
        "PYTHONUSERBASE": site.getuserbase(),  # packages installed with --user are otherwise found through HOME
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray from using the outward address
    }


def start_instance(cpus: int, resources: ExitStack) -> Any:
    """Start a private instance, whose workers import what this process can, and return the `ray` module."""
    home = resources.enter_context(tempfile.TemporaryDirectory(prefix="lab-ray-"))
    with lab_on_path():
        python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    variables = {
        **loopback_environment(Path(home)),
        "PYTHONPATH": python_path,
        "RAY_AUTH_MODE": "token",  # keeps the machine's other users off it
        "RAY_AUTH_TOKEN": os.getenv("RAY_AUTH_TOKEN", secrets.token_hex(32)),
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # a session that reserves no GPU may still use one
    }
    with environment(variables):
        ray = require_extra("ray", "ray")
        _initialise(
            ray, address="local", num_cpus=cpus, num_gpus=None if shutil.which("nvidia-smi") else 0, **QUIET_HEAD
        )
    return ray


def join_cluster(address: str) -> Any:
    """Connect to the cluster at `address`, which is HOST:PORT or `auto`, and return the `ray` module."""
    if address != "auto":
        _check_reachable(address)
    with environment(NO_USAGE_REPORTS):
        ray = require_extra("ray", "ray")
        try:
            _initialise(ray, address=address)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
    return ray


def reread_settings(ray: Any) -> None:
    """Ray keeps the address rule, authentication mode and token that it first saw, perhaps for another cluster."""
    constants = ray._private.ray_constants
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(
        constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not constants.IS_WINDOWS_OR_OSX
    )
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _check_reachable(address: str) -> None:
    """Ray itself tries for minutes before it gives up."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"the Ray address should be HOST:PORT of the cluster's head, or 'auto'; found {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None


def _initialise(ray: Any, **options: Any) -> None:
    reread_settings(ray)
    handler = signal.getsignal(signal.SIGTERM)
    job = ray.job_config.JobConfig(_client_job=True)  # any other job has the current folder first on its workers' path
    try:
        with lab_on_path():  # Ray hands on the folder of run_lab.py if it is there
            # Ray would echo its workers on standard output, which is kept for results.
            ray.init(logging_level=logging.ERROR, log_to_driver=False, job_config=job, **options)
    finally:
        if handler is not None and in_main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own exits at once, with nothing saved
