"""What a table's numbers stand for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from lab.util.errors import InputError

_KEY = "lab_legend"


@dataclass(frozen=True)
class Legend:
    """It is kept among a source's metadata, and so survives a conversion to Minari. Other data has an empty one."""

    observation: dict[str, int] = field(default_factory=dict)  # the columns in order, and the numbers in each
    action: dict[str, int] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)  # by column; a label's code is its index
    alphabetical: list[str] = field(default_factory=list)  # the columns whose categories nobody put in order

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        return cls(**metadata.get(_KEY, {}))

    def as_metadata(self) -> dict[str, object]:
        return {_KEY: asdict(self)}


def check_codes_agree(legends: Mapping[str, Legend]) -> None:
    """Tables that were converted one by one may have numbered their labels differently."""
    first: dict[str, tuple[str, list[str]]] = {}
    for source, legend in legends.items():
        for column, labels in legend.categories.items():
            codes = [label.casefold() for label in labels]
            other, theirs = first.setdefault(column.casefold(), (source, codes))
            if codes != theirs:
                raise InputError(
                    f"the categories of {column!r} are {theirs} in {other} but {codes} in {source}; "
                    "convert the tables together, or with the same --categories"
                )
