"""Write docs/spec.schema.json, with which editors complete and check specs. A test fails when it is stale."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from lab.agent import algorithms
from lab.agent.config import AgentConfig
from lab.agent.nets.config import NET_TYPES, CustomConfig
from lab.agent.schedules import Schedule
from lab.env.config import WrapperConfig
from lab.experiment.schema import Spec
from lab.world_model import config as world_model

FILE = Path(__file__).parents[1] / "docs/spec.schema.json"
IMPORT_PATH = {"type": "string", "pattern": ":"}
PLACEHOLDER = {"type": "string", "pattern": r"\$\{"}
SHORT_FORMS = {Schedule: {"type": "number"}, WrapperConfig: IMPORT_PATH}

Schema = dict[str, Any]


class ForEditors(GenerateJsonSchema):
    """Requires no key and states no default, since the algorithm that a spec names supplies many of them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> Schema:
        block = super().model_schema(schema)
        for key, field in block["properties"].items():
            text = {"description": " ".join(field.pop("description").split())} if "description" in field else {}
            if field.get("type") != "string" or "enum" in field:
                field = {"anyOf": [*field.get("anyOf", [field]), PLACEHOLDER]}
            block["properties"][key] = text | field
        return {"anyOf": [block, SHORT_FORMS[schema["cls"]]]} if schema["cls"] in SHORT_FORMS else block


def render() -> str:
    kinds = {name: algorithms.algorithm_class(name) for name in algorithms.ACCEPTED_NAMES}
    models = [Spec, AgentConfig, world_model.WorldModelConfig, CustomConfig, *NET_TYPES.values()]
    models += [block for kind in kinds.values() for block in (kind.Config, kind.Memory)]
    references, found = models_json_schema([(each, "validation") for each in models], schema_generator=ForEditors)
    definitions = found["$defs"]

    def reference(model: type[BaseModel]) -> Schema:
        return references[model, "validation"]

    def keys_of(model: type[BaseModel]) -> Schema:
        return definitions[model.__name__]["properties"]

    names_by_kind = defaultdict(list)
    for name, kind in kinds.items():
        names_by_kind[kind].append(name)
    definitions[AgentConfig.__name__]["allOf"] = [
        {
            "if": having("algorithm", having("name", {"enum": names})),
            "then": {"properties": {"algorithm": reference(kind.Config), "memory": reference(kind.Memory)}},
        }
        for kind, names in names_by_kind.items()
    ]
    net = {"anyOf": [*map(reference, dict.fromkeys([*NET_TYPES.values(), CustomConfig])), {"type": "null"}]}
    name = {"anyOf": [{"enum": [algorithms.AUTO, *kinds, world_model.NAME]}, IMPORT_PATH, PLACEHOLDER]}
    chosen_by_name = {"algorithm": having("name", name), "memory": {}, "net": net, "critic_net": net}
    for key, block in chosen_by_name.items():
        keys_of(AgentConfig)[key] = {"description": keys_of(AgentConfig)[key]["description"]} | block
    keys_of(Spec)["agent"] = {
        "if": having("algorithm", having("name", {"const": world_model.NAME})),
        "then": reference(world_model.WorldModelConfig),
        "else": reference(AgentConfig),
    }
    keys_of(Spec).update(spec_params={"type": "object"}, provenance={"type": "object"})
    variants = {"type": ["object", "null"], "additionalProperties": {"type": ["object", "null"]}}
    keys_of(Spec).update(extends={"type": "string"}, variants=variants)
    definitions[Spec.__name__]["patternProperties"] = skipped = {"^[_$]": {}}
    whole = {
        "$schema": ForEditors.schema_dialect,
        "title": "A spec, or a mapping of names to specs",
        "if": {"anyOf": [{"required": ["agent"]}, {"required": ["extends"]}]},
        "then": reference(Spec),
        "else": {"patternProperties": skipped, "additionalProperties": reference(Spec)},
        "$defs": definitions,
    }
    return json.dumps(whole, indent=1, ensure_ascii=False) + "\n"


def having(key: str, value: Schema) -> Schema:
    return {"required": [key], "properties": {key: value}}


if __name__ == "__main__":
    FILE.write_text(render(), encoding="utf-8")
