"""Changing a spec from outside: `--set KEY=VALUE`, and the values that a search proposes."""

from collections.abc import Mapping, Sequence
from typing import Any

from lab.spec.parsing import MAX_DEPTH, parse_text
from lab.spec.scalars import parse_scalar
from lab.spec.search_space import flatten_search
from lab.util.errors import InputError
from lab.util.trees import map_data

Settings = Sequence[str] | Mapping[str, Any]


def parse_settings(settings: Settings) -> dict[str, Any]:
    """{KEY: value} from "KEY=VALUE" texts. Values are read as in a file; a mapping is taken as it is."""
    if isinstance(settings, Mapping):
        return dict(settings)
    values = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise InputError(f"--set {setting!r} should be KEY=VALUE, such as env.max_frame=1e5")
        is_structured = text.startswith(("[", "{", "'", '"'))
        values[key] = parse_text(text, f"--set {key}") if is_structured else parse_scalar(text)
    return values


def with_values(data: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `data` with each value put at its dotted path. Missing blocks are made; a number indexes a list."""
    changed = _copy(data)
    for path, value in values.items():
        keys = path.split(".")
        if not all(keys) or len(keys) > MAX_DEPTH:
            raise InputError(f"{path!r} is not a dotted path such as env.max_frame")
        if keys[0] == "search" and len(keys) > 1:
            _set_search_key(changed, path.removeprefix("search."), value)
        else:
            _set(changed, keys, _copy(value))
    return changed


def _copy(data: Any) -> Any:
    return map_data(lambda value: value, data)


def _set_search_key(data: dict[str, Any], path: str, value: Any) -> None:
    """A search block may itself use dotted keys, so the new key replaces whichever spelling is there."""
    searched = path.rpartition("__")[0] or path
    kept = {key: old for key, old in flatten_search(data.get("search")).items() if key.rpartition("__")[0] != searched}
    data["search"] = kept if value is None else kept | flatten_search({path: _copy(value)})


def _set(block: Any, keys: list[str], value: Any) -> None:
    for depth, key in enumerate(keys):
        slot = _slot(block, key, f"cannot set {'.'.join(keys)}: {'.'.join(keys[:depth])}")
        if depth == len(keys) - 1:
            block[slot] = value
            return
        inner = block[slot] if isinstance(block, list) else block.get(slot)
        block[slot] = {} if inner is None else list(inner) if isinstance(inner, tuple) else inner
        block = block[slot]


def _slot(block: Any, key: str, problem: str) -> Any:
    if isinstance(block, dict):
        return key
    if not isinstance(block, list):
        raise InputError(f"{problem} is {block!r}, which has no keys; set it as a whole")
    if not (key.isdecimal() and int(key) < len(block)):
        raise InputError(f"{problem} is a list of {len(block)}, which has no item {key!r}")
    return int(key)
