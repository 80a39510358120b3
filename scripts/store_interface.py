"""Write what programs may rely on in a release, for tests/test_stored_interface.py: names, flags and spec keys.

cd SOMEWHERE_EMPTY && PYTHONPATH=RELEASE python CHECKOUT/scripts/store_interface.py > interface_vN.json
"""

import ast
import inspect
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

import lab

ROOT = Path(lab.__file__).parents[1]
PACKAGES = ("lab", "lab.agent", "lab.experience", "lab.experience.loaders")
FIELD_TYPES = (
    "Config",
    "Integer",
    "Count",
    "PositiveCount",
    "Number",
    "Positive",
    "NonNegative",
    "Fraction",
    "Importable",
)
RETURNED = ("lab.agent.policy:Policy",)
COMMANDS = ("", "dataset info", "dataset validate", "dataset convert", "dataset split")

ONLINE = {"agent.algorithm.name": "PPO", "env": {"name": "CartPole-v1", "max_frame": 100}}
OFFLINE = {"dataset": {"path": "episodes", "max_step": 1}}
EVERY_BLOCK = {
    "env.name": "ALE/Pong-v5",
    "env.wrappers": ["gymnasium.wrappers:ClipAction"],
    "agent.net": {"optim_spec": {"name": "Lookahead"}, "lr_scheduler_spec": {"name": "StepLR", "step_size": 1}},
    "agent.critic_net": {},
    "meta.search_scheduler": {},
    "record": {},
}


def parameters(target: Any) -> list[str] | None:
    """Return them as they are written, less annotations and with `=` for a default. None if they are not ours."""
    if not callable(target) or not getattr(target, "__module__", "").startswith("lab."):
        return None
    if inspect.isclass(target) and issubclass(target, BaseException | BaseModel):
        return None
    signature = inspect.signature(target)
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else None)
        for each in signature.parameters.values()
    ]
    return re.findall(r"[*/\w]+=?", str(inspect.Signature(bare)).replace("=None", "="))


def options(command: str) -> list[str]:
    """Return the flags, and the choices of their values, that a command's help lists."""
    text = subprocess.check_output([sys.executable, "-m", "lab", *command.split(), "--help"], text=True)
    choices = [word for listed in re.findall(r"\{([a-z0-9,]+)\}", text) for word in listed.split(",")]
    return sorted({*re.findall(r"(?<![\w-])(?<!python )--?[a-z][a-z-]*", text), *choices})


def spec_keys(block: Any, path: str = "") -> Iterator[str]:
    """Yield each dotted key of a validated spec, and `key=value` for the values of those that have a fixed few."""
    if isinstance(block, list):
        for item in block:
            yield from spec_keys(item, path)
    elif isinstance(block, BaseModel):
        for key, field in type(block).model_fields.items():
            yield path + key
            yield from (f"{path}{key}={value}" for value in _choices(field.annotation))
            yield from spec_keys(getattr(block, key), f"{path}{key}.")


def _choices(annotation: Any) -> list[Any]:
    parts = get_args(annotation)
    return list(parts) if get_origin(annotation) is Literal else [each for part in parts for each in _choices(part)]


def all_names() -> dict[str, list[str] | None]:
    manual = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    sources = {path.stem: path.read_text() for path in ROOT.glob("lab/agent/algorithms/[a-z]*.py")}
    names = {f"{package}:{name}" for package in PACKAGES for name in import_module(package).__all__}
    names |= {*RETURNED, *_utilities(), *(f"lab.spec.config:{name}" for name in FIELD_TYPES)}
    for code in [*sources.values(), *re.findall(r"^from lab.* import .*", manual, re.MULTILINE)]:
        imports = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.ImportFrom)]
        names |= {f"{node.module}:{each.name}" for node in imports for each in node.names}
    defined = {
        f"lab.agent.algorithms.{module}:{name}"
        for module, code in sources.items()
        for name in re.findall(r"^(?:class|def) ([a-zA-Z]\w*)", code, re.MULTILINE)
    }
    names = {name for name in names | defined if name.startswith("lab")}
    # An algorithm keeps all of its methods. Another class keeps those that the algorithms or the manual use.
    used = set(re.findall(r"[.`]([a-z]\w*)", manual + "".join(sources.values())))
    for name in [name for name in names if inspect.isclass(resolve_name(name))]:
        own = [kind for kind in resolve_name(name).__mro__ if kind.__module__.startswith("lab.")]
        members = {member for kind in own for member in vars(kind) if not member.startswith(("_", "model_"))}
        whole = name in defined or name.startswith("lab.experience")
        names |= {f"{name}.{member}" for member in (members if whole else members & used)}
    return {name: parameters(resolve_name(name)) for name in sorted(names)}


def _utilities() -> Iterator[str]:
    module = ""
    for first, second in re.findall(r"^\|([^|]*)\|([^|]*)\|", (ROOT / "docs/util.md").read_text(), re.MULTILINE):
        if first.endswith("Error` ") or "Error` (" in first:
            yield f"lab.util.errors:{first.split('`')[1]}"
        else:
            module = first.strip("` ") or module
            yield from (f"lab.util.{module}:{name}" for name in re.findall(r"`(\w[\w.]*)[^`]*`", second))


def all_spec_keys() -> list[dict[str, Any]]:
    """Return specs that between them have every key, each with its keys under the blocks that set it apart."""
    from lab.agent.algorithms import ACCEPTED_NAMES, algorithm_class
    from lab.agent.nets.config import NET_TYPES

    arc = {"arc": {"modules": {"body": {"Sequential": ["ReLU"]}}}}
    cases = [(EVERY_BLOCK, ""), ({"agent.algorithm.name": "BC", **OFFLINE}, "dataset.")]
    cases += [({"agent.algorithm.name": "WorldModel"}, "agent.")]
    for name in ACCEPTED_NAMES:
        data = OFFLINE if algorithm_class(name).offline else {}
        cases += [({"agent.algorithm.name": name, **data}, ("agent.algorithm.", "agent.memory."))]
    for kind in (*NET_TYPES, "torch.nn:Identity"):
        cases += [({"agent.net": {"type": kind, **(arc if kind == "TorchArcNet" else {})}}, "agent.net.")]
    found = []
    for values, blocks in cases:
        spec = lab.load_spec({"name": "keys"}, settings=ONLINE | values)
        found.append({"values": ONLINE | values, "keys": [key for key in spec_keys(spec) if key.startswith(blocks)]})
    return found


if __name__ == "__main__":
    flags = {command: options(command) for command in COMMANDS}
    print(json.dumps({"names": all_names(), "options": flags, "specs": all_spec_keys()}, separators=(",", ":")))
