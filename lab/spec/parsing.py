"""JSON and YAML as people write them, turned into data. Nothing in a file is ever run or imported."""

import json
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import regex
import yaml

from lab.spec.placeholders import PLACEHOLDER
from lab.spec.scalars import parse_scalar
from lab.spec.validation import fault_list
from lab.util.errors import InputError, naming
from lab.util.files import decode_text

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 50_000  # Counted with aliases expanded.

# The braces of ${KEY} would be taken for a mapping, so a private-use character stands in for them during parsing.
_HIDDEN_PLACEHOLDER = regex.compile("\ue000([\\w.-]+)\ue000")
_UNQUOTED = "\ue001"
_COMMENT = r"(?://|\#)[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_JSON_TOKEN = regex.compile(
    rf"""(?P<string>"(?:[^"\\\n]++|\\.)*+"?)
    | (?P<ignored>{_COMMENT} | (?<![\[{{,]\s*),(?=(?>\s+|{_COMMENT})*+[\]}}]) | [^\S\n ])
    | (?P<word>[\w.+\-\ue000]++)""",
    regex.VERBOSE,
)
_NOT_FINITE = {"Infinity": math.inf, "-Infinity": -math.inf, "NaN": math.nan}
_NOT_FINITE |= {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_YAML_TAG = "tag:yaml.org,2002:"
_UNQUOTED_TAGS = {"unquoted", *(_YAML_TAG + name for name in ("int", "float", "bool", "null"))}
_KNOWN_TAGS = _UNQUOTED_TAGS | {_YAML_TAG + name for name in ("str", "seq", "map")}


class Repeat(NamedTuple):
    """A key that its mapping has had before."""

    path: tuple[str, ...]
    location: str  # for messages


def refuse_repeats(source: str, repeats: Sequence[Repeat]) -> None:
    if repeats:
        raise fault_list(source, [f"{repeat.location}: duplicate key; keep one" for repeat in repeats])


def parse_file(path: Path, repeats: list[Repeat] | None = None) -> Any:
    """The data in a JSON or YAML file. Where the extension does not say which, a leading brace means JSON.

    A repeated key is an error, unless there is a list of `repeats` to note it in. Its last value then holds.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a spec file may have at most {MAX_BYTES:,} bytes")
    with naming(path):
        text = decode_text(content).rstrip("\x1a")
    extension = path.suffix.lower()
    is_json = extension == ".json" or (extension not in (".yaml", ".yml") and text.lstrip().startswith(("{", "/")))
    return parse_text(text, str(path), is_json, repeats)


def parse_text(text: str, source: str, is_json: bool = False, repeats: list[Repeat] | None = None) -> Any:
    """One YAML document, with anchors and merges but no tags of its own; or JSON, with comments and trailing commas."""
    compose = _compose_json if is_json else _compose_yaml
    builder = _Builder()
    try:
        with naming(source):
            root = compose(PLACEHOLDER.sub("\ue000\\1\ue000", text))
            data = None if root is None else builder.build(root, ())
    except RecursionError:
        raise InputError(f"{source}: {_too_deep()}") from None
    if repeats is None:
        refuse_repeats(source, builder.repeats)
    else:
        repeats += builder.repeats
    return data


def _too_deep() -> InputError:
    return InputError(f"values are nested more than {MAX_DEPTH} deep, or an alias holds itself")


def _too_many() -> InputError:
    return InputError(f"the file holds more than {MAX_VALUES:,} values, counted with any aliases expanded")


def _syntax_error(text: str, line: int, problem: str) -> InputError:
    shown = _restore_placeholders(text.split("\n")[line - 1].strip()[:80])
    return InputError(f"line {line}: {problem}" + (f" (found {shown!r})" if shown else ""))


def _restore_placeholders(text: str) -> str:
    return _HIDDEN_PLACEHOLDER.sub(r"${\1}", text)


class _Members(list[tuple[str, Any]]):
    """A JSON object, with its duplicate keys still in it."""


def _compose_json(text: str) -> yaml.Node | None:
    strict = _JSON_TOKEN.sub(_make_strict, text)
    if not strict.strip():
        return None
    try:
        return _json_node(json.loads(strict, object_pairs_hook=_Members, strict=False))
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise _syntax_error(text, error.lineno, f"not valid JSON: {problem}") from None


def _make_strict(token: regex.Match[str]) -> str:
    if token["ignored"]:
        return " " + "\n" * token[0].count("\n")
    word = token["word"]
    if word and (word in _NOT_FINITE or "\ue000" in word or not isinstance(parse_scalar(word), str)):
        return f'"{_UNQUOTED}{word}"'
    return token[0]


def _json_node(value: Any) -> yaml.Node:
    """Both syntaxes meet in YAML's tree of nodes, so that one builder applies the rules and the limits."""
    if isinstance(value, _Members):
        return yaml.MappingNode(_YAML_TAG + "map", [(_json_node(key), _json_node(item)) for key, item in value])
    if isinstance(value, list):
        return yaml.SequenceNode(_YAML_TAG + "seq", [_json_node(item) for item in value])
    if not isinstance(value, str):
        raise InputError(f"the number {value} is too large")
    return yaml.ScalarNode("unquoted" if value.startswith(_UNQUOTED) else _YAML_TAG + "str", value.lstrip(_UNQUOTED))


class _Composer(yaml.BaseLoader):
    """Marks unquoted scalars in place of guessing their types by YAML 1.1's rules."""

    _values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values += index is not None  # A key has no index.
        if self._values > MAX_VALUES:  # Said now, since reading the rest takes seconds.
            raise _too_many()
        return super().compose_node(parent, index)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return "unquoted" if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        if self.flow_level > MAX_DEPTH:  # The scanner's time grows with the square of the depth.
            raise _too_deep()
        super().fetch_flow_collection_start(token_class)


@lru_cache(maxsize=16)  # It is slow, and each of a spec's combinations may extend the same file.
def _compose_yaml(text: str) -> yaml.Node | None:
    # Text pasted from a web page has no-break spaces; editors leave tabs at the ends of lines and before comments.
    text = regex.sub(r"\t[ \t]*+(*SKIP)(?=#|$)|(?<=\S:)\t+", " ", text.replace("\xa0", " "), flags=regex.MULTILINE)
    try:
        return yaml.compose(text, _Composer)
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        hint = "; indent with spaces, not tabs" if "\\t" in problem else ""
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _syntax_error(text, min(line, text.count("\n") + 1), f"not valid YAML: {problem}{hint}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None


class _Builder:
    """Expands a tree of nodes into data in which nothing is shared, so that an override changes one place only."""

    def __init__(self) -> None:
        self.repeats: list[Repeat] = []
        self._values = 0

    def build(self, node: yaml.Node, path: tuple[str, ...]) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _too_many()
        if len(path) > MAX_DEPTH:
            raise _too_deep()
        if node.tag not in _KNOWN_TAGS:
            raise InputError(f"{_location(path, node)}: the tag {node.tag.replace(_YAML_TAG, '!!')} is not allowed")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*path, str(index))) for index, item in enumerate(node.value)]
        text = _restore_placeholders(node.value)
        return _NOT_FINITE.get(text, parse_scalar(text)) if node.tag in _UNQUOTED_TAGS else text

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{_location(path, key_node)}: a key must be a name, not a list or a mapping")
            key = _restore_placeholders(key_node.value).strip()
            value = self.build(value_node, (*path, key))
            if key == "<<" and key_node.tag == "unquoted":
                merged |= self._merged(value, _location(path, key_node))
                continue
            if key in own:
                self.repeats.append(Repeat((*path, key), _location((*path, key), key_node)))
            own[key] = value
        return merged | own

    @staticmethod
    def _merged(value: Any, location: str) -> dict[str, Any]:
        blocks = value if isinstance(value, list) else [value]
        if not all(isinstance(block, dict) for block in blocks):
            raise InputError(f"{location}: only mappings can be merged with <<")
        return {key: item for block in reversed(blocks) for key, item in block.items()}


def _location(path: tuple[str, ...], node: yaml.Node) -> str:
    line = f" (line {node.start_mark.line + 1})" if node.start_mark else ""
    return (".".join(path) or "top level") + line
