"""Recognising an SLM Lab spec, and upgrading it block by block."""

from collections.abc import Mapping
from typing import Any

from lab.spec.overrides import with_values


def is_slm_lab(data: Mapping[str, Any]) -> bool:
    """All of SLM Lab's specs have `agent.name`, and the lab's own never do."""
    agent = data.get("agent")
    first = agent[0] if isinstance(agent, list) and agent else agent
    return isinstance(first, Mapping) and "name" in first


def upgrade(data: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    return with_values(data, overrides or {})
