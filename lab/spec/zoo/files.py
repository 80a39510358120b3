"""Recognising one of the Zoo's files, finding an environment's entry in it, and upgrading that."""

import contextlib
import importlib
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from lab.spec.names import as_name, find_name, nearest_name
from lab.spec.parsing import Repeat
from lab.spec.zoo.algorithms import ALGORITHMS
from lab.spec.zoo.entry import Block, Entry
from lab.spec.zoo.env import upgrade_env
from lab.util.errors import InputError, naming

logger = logging.getLogger(__name__)

_ATARI, _DEFAULT = "atari", "default"


def is_zoo_file(document: Any) -> bool:
    """The Zoo's entries have `n_timesteps` and `policy`, where a spec has `agent`."""
    entries = [each for each in document.values() if isinstance(each, dict)] if isinstance(document, dict) else []
    looks_so = any("n_timesteps" in each or "policy" in each for each in entries)
    return looks_so and not any("agent" in each or "extends" in each for each in (document, *entries))


def upgrade_zoo_file(
    document: Mapping[str, Any],
    stem: str,
    name: str | None,
    settings: Mapping[str, Any],
    source: str,
    repeats: Sequence[Repeat],
) -> tuple[str, Block, str]:
    """Return the spec's name, the spec, and where it is from. Of the `settings`, only the id matters here."""
    other_env = settings.get("env.name") if isinstance(settings.get("env.name"), str) else None
    with naming(source):
        algorithm, (key, env_id) = _algorithm_of(stem), _choose_entry(document, name, other_env)
    source, name = f"{source} ({key})", name_for(stem, env_id)
    with naming(source):
        spec, notices = translate(algorithm, other_env or env_id, document[key])
    if key == _DEFAULT:
        near = nearest_name(env_id, document, 0.8)
        notices.append(
            f"The file has no entry for {env_id}{f', though one for {near}' if near else ''}; using `{key}`."
        )
    notices += [f"{each.location} is a duplicate key; its last value holds." for each in repeats if each.path[0] == key]
    for notice in notices:
        logger.warning("%s: %s", name, notice)
    return name, spec, source


def name_for(algorithm: str, env_id: str) -> str:
    return as_name(f"{algorithm}_{env_id}")


def _algorithm_of(stem: str) -> str:
    """Only the file's name says which it is for."""
    words = "|".join(sorted(ALGORITHMS, key=len, reverse=True))
    stem = stem.lower().replace("-", "_").replace("qr_dqn", "qrdqn")
    named = set(re.findall(rf"(?<![a-z])(?:{words})(?![a-z])", stem))
    if len(named) != 1:
        raise InputError(
            "it holds RL Zoo's hyperparameters, so it must be a file whose name has that of one algorithm, "
            f"as ppo.yml and my_ppo.yml do: {', '.join(ALGORITHMS)}"
        )
    return named.pop()


def _choose_entry(document: Mapping[str, Any], name: str | None, env: str | None) -> tuple[str, str]:
    """Return the entry's key and the environment's id, given NAME and any `env.name` that was set."""
    env_id = env if name in (None, _ATARI, _DEFAULT) else name
    if env_id is None and len(document) == 1:
        env_id = next(iter(document))
    if env_id is None or env_id in (_ATARI, _DEFAULT):
        listed = ", ".join(key for key in document if key not in (_ATARI, _DEFAULT))
        raise InputError(f"name an environment after the file, by its id. It has entries for: {listed or 'none'}")
    if key := find_name(name, document) or find_name(env_id, document):
        return key, env_id if key in (_ATARI, _DEFAULT) else key
    for key in document:
        if re.fullmatch(rf"{re.escape(env_id)}-v\d+", key, re.IGNORECASE):  # Gymnasium takes an id with no version
            return key, key
    key = _ATARI if _is_atari(env_id) else _DEFAULT
    if key not in document:
        raise InputError(f"it has no entry for {env_id}, and none named `{key}`; it has {', '.join(document)}")
    return key, env_id


def _is_atari(env_id: str) -> bool:
    from gymnasium import registry

    if env_id not in registry:
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")  # which registers its games
    known = find_name(env_id, registry)
    return "AtariEnv" in str(registry[known].entry_point) if known else bool(re.search("^ALE/|NoFrameskip", env_id))


def translate(algorithm: str, env_id: str, hyperparameters: Any) -> tuple[Block, list[str]]:
    """Return the lab's spec for one entry, which is whole only `with_budget`, and notices for the user."""
    entry = Entry(hyperparameters)
    agent = ALGORITHMS[algorithm](entry)
    if "Lstm" in entry.get("policy", "") and "recurrent" not in agent["net"]:
        raise entry.error("policy", "an LSTM needs RecurrentPPO, and so a file whose name has ppo_lstm")
    spec = {"agent": agent, "env": upgrade_env(entry, env_id, agent["net"]["type"] == "ConvNet")}
    if unread := entry.unread():
        raise InputError(f"the lab's {agent['algorithm']['name']} has nothing for {', '.join(unread)}")
    return spec, entry.notices
