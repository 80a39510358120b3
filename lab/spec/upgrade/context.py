"""What the upgrades of a spec's blocks share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lab.spec.scalars import as_value

Block = dict[str, Any]


@dataclass
class Context:
    version: int = 5  # SLM Lab's: 4 or 5
    notices: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    def drop_dead(self, block: Block, path: str, keys: Iterable[str]) -> None:
        """Remove keys that SLM Lab never reads."""
        for key in [key for key in block if key in keys]:
            del block[key]
            self.ignored.append(f"{path}.{key}")

    def drop_unused(self, block: Block, path: str, keys: Iterable[str]) -> None:
        """Remove keys that belong to another algorithm, network or memory. Those that ask for nothing go unremarked."""
        for key in [key for key in block if key in keys]:
            if as_value(block.pop(key)) not in (None, False, "default"):
                self.ignored.append(f"{path}.{key}")


def fill(block: Block, defaults: Block) -> None:
    for key, value in defaults.items():
        block.setdefault(key, value)


def drop_nulls(block: Block, keys: Iterable[str]) -> None:
    """For these keys SLM Lab's files write null to mean "not set", which the lab's schema says by leaving them out."""
    for key in keys:
        if key in block and block[key] is None:
            del block[key]


def inner_block(parent: Block, key: str) -> Block:
    """The block under `key`, made if absent. Anything but a mapping stays for the schema to refuse."""
    if parent.get(key) is None:
        parent[key] = {}
    return parent[key] if isinstance(parent[key], dict) else {}
