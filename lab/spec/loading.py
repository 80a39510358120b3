"""One spec out of a file or a dict, merged over those that it `extends`."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lab.spec.jobs import is_job_list
from lab.spec.lookup import find_spec_file, name_within
from lab.spec.names import find_name, suggest
from lab.spec.overrides import with_values
from lab.spec.parsing import Repeat, parse_file, refuse_repeats
from lab.spec.placeholders import fill_placeholders, find_placeholders
from lab.spec.scalars import as_text
from lab.spec.upgrade import is_slm_lab
from lab.spec.zoo.files import is_zoo_file, upgrade_zoo_file
from lab.util.dicts import merge
from lab.util.errors import InputError, naming

logger = logging.getLogger(__name__)

MAX_EXTENDED = 50
_BLOCKS = ("agent", "env", "meta", "search", "dataset", "record", "world_model", "extends")


class LoadedSpec(NamedTuple):
    name: str
    data: dict[str, Any]
    source: str  # for messages
    document: Any  # all that its file holds


def load(
    spec: str | Path | Mapping[str, Any],
    name: str | None,
    settings: Mapping[str, Any],
    fillers: Mapping[str, Any] = {},
    folder: Path = Path(),
    chain: tuple[str, ...] = (),
) -> LoadedSpec:
    """A file is looked for in `folder`. `chain` holds the specs that extend this one.

    An `extends` with a placeholder that `fillers` lacks stays in the data.
    """
    repeats: list[Repeat] = []
    if isinstance(spec, Mapping):
        path, document, source, default_name = None, with_values(spec, {}), "the spec", name or "spec"
    else:
        path = find_spec_file(spec, folder)
        name = name or name_within(path, spec)
        document, source, default_name = parse_file(path, repeats), str(path), path.stem
    if is_zoo_file(document):
        return LoadedSpec(*upgrade_zoo_file(document, default_name, name, settings, source, repeats), {})
    with naming(source):
        specs = _specs_in(document, default_name)
        name = _choose(specs, name)
    source = f"{source} ({name})" if len(specs) > 1 else source
    data = dict(specs[name])
    repeats = [repeat for repeat in repeats if repeat.path[0] == name or repeat.path[0] not in specs]
    if not is_slm_lab(data):
        refuse_repeats(source, repeats)
    for repeat in repeats:
        logger.warning("%s: %s is a duplicate key; as in SLM Lab, its last value holds.", name, repeat.location)
    extended = data.get("extends")
    if extended is not None and not fillers.keys() >= set(find_placeholders(extended)):
        return LoadedSpec(name, data, source, document)
    if data.pop("extends", None) is not None:
        if (identity := f"{path and path.resolve()}:{name}") in chain:
            raise InputError(f"{source} is reached again: `extends` goes round in a cycle")
        if len(chain) >= MAX_EXTENDED:
            raise InputError(f"{source}: `extends` may lead through at most {MAX_EXTENDED} specs")
        with naming(f"{source}: extends"):
            file, within = _file_and_name(fill_placeholders(extended, fillers))
            base = load(file, within, settings, fillers, path.parent if path else Path(), (*chain, identity))
        data = merge({key: value for key, value in base.data.items() if key != "name"}, data)
    return LoadedSpec(name, data, source, document)


def _file_and_name(text: Any) -> tuple[str, str | None]:
    if not (isinstance(text, str) and text.strip()):
        raise InputError(f"should be a spec file, or FILE:NAME (found {text!r})")
    # A drive's letter has a colon too, and an environment's id may have a slash or a colon.
    named = re.fullmatch(r"(.+?\.(?:json|ya?ml)):(.*)", text.strip(), re.IGNORECASE)
    named = named or re.fullmatch(r"(.+):([^/\\]*)", text.strip())
    return (named[1], named[2].strip() or None) if named else (text.strip(), None)


def _specs_in(document: Any, default_name: str) -> dict[str, Any]:
    if not document:
        raise InputError("it is empty; a spec needs at least `agent` and `env`")
    if not isinstance(document, dict):
        raise InputError(f"a spec is a mapping with the keys `agent` and `env` (found {str(document)[:60]!r})")
    # Keys that start with an underscore hold YAML anchors; editors put $schema.
    entries = {key: value for key, value in document.items() if not str(key).startswith(("_", "$"))}
    if is_job_list(entries):
        raise InputError("it is a job file, which is given alone, with no name or mode")
    holds_specs = any(map(_has_blocks, entries.values()))
    if not holds_specs or any(key in _BLOCKS and not _has_blocks(value) for key, value in entries.items()):
        return {name_of(entries, default_name): entries}
    return {key: value for key, value in entries.items() if isinstance(value, dict)}


def _has_blocks(value: Any) -> bool:
    return isinstance(value, dict) and any(str(key).lower() in _BLOCKS for key in value)


def name_of(data: Mapping[str, Any], default: str) -> str:
    name = as_text(data.get("name", default))
    if not isinstance(name, str):
        raise InputError(f"name: should be text (found {name!r})")
    return name


def _choose(specs: Mapping[str, Any], name: str | None) -> str:
    if name is None:
        if len(specs) > 1:
            raise InputError(f"it holds {len(specs)} specs, so name one of them: {', '.join(specs)}")
        return next(iter(specs))
    if (found := find_name(name, specs)) is None:
        raise InputError(f"it holds no spec named {name!r}; {suggest(name, specs)}")
    return found
