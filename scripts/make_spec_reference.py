"""Write docs/spec-reference.md from the schema. A test fails when that page is stale."""

import inspect
import json
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from lab.agent import algorithms
from lab.agent.algorithms.base import AlgorithmConfig
from lab.agent.config import AgentConfig
from lab.agent.memory.config import MemoryConfig, ReplayConfig, RolloutConfig, SelfImitationMemoryConfig
from lab.agent.nets.config import NET_TYPES, CustomConfig, NetConfig
from lab.experiment.schema import Spec
from lab.world_model.config import WorldModelConfig

PAGE = Path(__file__).parents[1] / "docs/spec-reference.md"
# Blocks whose keys depend on a name in them; each has sections of its own.
CHOSEN_BY_NAME = (AgentConfig, AlgorithmConfig, MemoryConfig, NetConfig, WorldModelConfig)


def render() -> str:
    lines = [
        "# Spec reference",
        "",
        "Every key and its default. [Specs](specs.md) describes the syntax. This page is written from the schema by",
        "`python scripts/make_spec_reference.py`.",
    ]
    shown: set[type[BaseModel]] = set(CHOSEN_BY_NAME)
    lines += section("The whole spec", Spec, shown, path="")
    lines += section("`agent`", AgentConfig, shown)
    for name in (*algorithms.NAMES, *algorithms.OFFLINE_NAMES):
        kind = algorithms.algorithm_class(name)
        lines += section(f"`agent.algorithm` of {name}", kind.Config, shown, skip={"name"})
        if kind.defaults:
            lines += ["", f"Its own defaults for other blocks: `{json.dumps(kind.defaults)}`"]
    lines += section("`agent.net`", NetConfig, shown)
    for schema in dict.fromkeys([*NET_TYPES.values(), CustomConfig]):
        names = " and ".join(name for name, each in NET_TYPES.items() if each is schema) or "`module:Class`"
        lines += section(f"`agent.net` of {names}", schema, shown, skip=set(NetConfig.model_fields))
    for title, schema in {"rollouts": RolloutConfig, "replay": ReplayConfig, "SIL": SelfImitationMemoryConfig}.items():
        lines += section(f"`agent.memory` for {title}", schema, shown)
    lines += section("`agent` of a world model", WorldModelConfig, shown, path="agent.")
    return "\n".join(lines) + "\n"


def section(
    title: str, schema: type[BaseModel], shown: set[type[BaseModel]], skip: set[str] | None = None, path: str = "*."
) -> list[str]:
    """Return a block's table, followed by those of the blocks inside it that have not been shown yet."""
    fields = {key: field for key, field in schema.model_fields.items() if key not in (skip or ())}
    lines = ["", f"## {title}", ""]
    if schema.__doc__:
        lines += [one_line(schema.__doc__), ""]
    lines += ["| Key | Default | Meaning |", "|---|---|---|"]
    lines += [
        f"| `{field.alias or key}` | {default_of(field)} | {meaning_of(field)} |" for key, field in fields.items()
    ]
    for key, field in fields.items():
        for inner in leaves(field.annotation):
            if isinstance(inner, type) and issubclass(inner, BaseModel) and inner not in shown:
                shown.add(inner)
                heading = "A schedule" if inner.__name__ == "Schedule" else f"`{path.removeprefix('*.')}{key}`"
                lines += section(heading, inner, shown, path=f"{path}{key}.")
    return lines


def leaves(annotation: Any) -> Iterator[Any]:
    arguments = typing.get_args(annotation)
    if not arguments:
        yield annotation
    for argument in arguments:
        yield from leaves(argument)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    default = field.get_default(call_default_factory=True)
    if isinstance(default, BaseModel):
        default = default.model_dump(exclude_unset=True)
        default = default["start_val"] if default.get("name") == "no_decay" else default
    return f"`{json.dumps(to_jsonable_python(default))}`"


def meaning_of(field: FieldInfo) -> str:
    choices = [f"`{leaf}`" for leaf in leaves(field.annotation) if isinstance(leaf, str)]
    return one_line(field.description or "") + (f" Names: {', '.join(choices)}." if choices else "")


def one_line(text: str) -> str:
    return " ".join(inspect.cleandoc(text).split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
