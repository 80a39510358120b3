"""What a task asks of a Ray cluster, which leaves it waiting for as long as no single node has that much."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

AUTOSCALED = "ray.io/node-group"  # the label of a node that an autoscaler started


class ResourceRequest(NamedTuple):
    cpus: float
    gpus: float
    remark: str = ""  # for the user, if no node has what was wanted


def fit_request(cpus: float, gpus: float, nodes: Sequence[dict[str, Any]]) -> ResourceRequest:
    """Ask for all of it where a node has it or may yet be started, and else for what the nearest node has."""
    cpus, gpus = _whole_above_one(cpus), _whole_above_one(gpus)
    alive = [node for node in nodes if node["Alive"]]
    offers = [
        (min(gpus, resources.get("GPU", 0)), min(cpus, resources["CPU"]))
        for resources in (node["Resources"] for node in alive)
        if resources.get("CPU")
    ]
    if (gpus, cpus) in offers:
        return ResourceRequest(cpus, gpus)
    lack = f"no node of the Ray cluster has cpu: {cpus:g}, gpu: {gpus:g} (meta.search_resources)"
    if not offers or any(AUTOSCALED in node.get("Labels", {}) for node in alive):
        return ResourceRequest(cpus, gpus, f"{lack}; waiting for one to join")
    gpus, cpus = max(offers)
    return ResourceRequest(cpus, gpus, f"{lack}; reserving cpu: {cpus:g}, gpu: {gpus:g}")


def _whole_above_one(amount: float) -> float:
    """Ray takes fractions only below one."""
    return math.ceil(amount) if amount > 1 else amount
