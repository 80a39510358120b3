"""Recognising an SLM Lab spec, and upgrading it block by block."""

import re
from collections.abc import Mapping
from typing import Any

from lab.spec.overrides import with_values
from lab.spec.search_space import flatten_search
from lab.spec.upgrade.algorithm import known_algorithm, upgrade_algorithm, upgrade_memory
from lab.spec.upgrade.context import Block, Context, drop_nulls, fill, inner_block
from lab.spec.upgrade.env import upgrade_env, upgrade_env_key, upgrade_env_name
from lab.spec.upgrade.net import upgrade_net_key, upgrade_nets, upgrade_optimiser_name
from lab.util.errors import InputError
from lab.util.trees import map_data

# What SLM Lab adds to `meta` when it saves a spec.
_BOOKKEEPING = (
    *("experiment", "trial", "session", "experiment_ts", "resume", "ckpt", "cuda_offset", "git_sha", "random_seed"),
    *("predir", "prepath", "graph_prepath", "info_prepath", "log_prepath", "model_prepath", "eval_model_prepath"),
)
# It overwrites those, whatever a file says. `trial` and `session` are keys of this lab's too.
_DEAD_IN_META = ("search", "train_mode", *(key for key in _BOOKKEEPING if key not in ("trial", "session")))
_RESOURCES = {"num_cpus": "cpu", "num_gpus": "gpu"}
_SEARCHED = re.compile(r"(?P<block>env|agent\.net)\.(?P<key>\w+?)(?P<rest>(?:\.|__).*)")


def is_slm_lab(data: Mapping[str, Any]) -> bool:
    """All of SLM Lab's specs have `agent.name`, and the lab's own never do."""
    agent = data.get("agent")
    first = agent[0] if isinstance(agent, list) and agent else agent
    return isinstance(first, Mapping) and "name" in first


def upgrade(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> tuple[Block, list[str]]:
    """The lab's spec, and notices for the user. Overrides edit the file, with or without version 4's `.0.`."""
    context = Context(version=4 if isinstance(data["agent"], list) else 5)
    single = {key: _only(data[key], key) for key in ("agent", "env") if key in data}
    edits = {re.sub(r"^(agent|env)\.0(?=\.|$)", r"\1", path): value for path, value in overrides.items()}
    spec = with_values({**data, **single}, edits)
    spec.pop("body", None)
    agent, env = inner_block(spec, "agent"), inner_block(spec, "env")
    _upgrade_agent(agent, context, env.get("num_envs"))
    net = agent.get("net")
    upgrade_env(env, context, convolutional=isinstance(net, dict) and "conv" in str(net.get("type")).lower())
    _upgrade_meta(inner_block(spec, "meta"), context)
    if isinstance(spec.get("search"), dict):
        spec["search"] = dict(_upgrade_searched(*leaf, context) for leaf in flatten_search(spec["search"]).items())
    if context.ignored:
        context.notices.append(f"These keys have no effect, and are ignored: {', '.join(context.ignored)}.")
    return spec, context.notices


def _only(block: Any, key: str) -> Any:
    if not (isinstance(block, list) and block):
        return block
    if len(block) > 1:
        raise InputError(f"{key}: it lists {len(block)}, but several agents or environments are not supported")
    return block[0]


def _upgrade_agent(agent: Block, context: Context, num_envs: Any) -> None:
    agent.pop("name", None)
    algorithm, memory = inner_block(agent, "algorithm"), inner_block(agent, "memory")
    if str(algorithm.get("name")).lower() == "hydradqn":
        raise InputError("agent.algorithm.name: HydraDQN serves several environments at once, which is not supported")
    name = known_algorithm(algorithm.get("name"))
    upgrade_algorithm(algorithm, context, memory, num_envs)
    if name == "Random":  # SLM Lab demands these blocks even of an agent that never learns.
        del agent["memory"]
        agent.pop("net", None)
        return
    inner_block(agent, "net").pop("cuda_id", None)
    upgrade_memory(memory, context, name)
    upgrade_nets(agent, context, name)


def _upgrade_meta(meta: Block, context: Context) -> None:
    if "experiment_ts" in meta or "prepath" in meta:
        for key in _BOOKKEEPING:
            meta.pop(key, None)
    context.drop_dead(meta, "meta", _DEAD_IN_META)
    drop_nulls(meta, ["max_trial", "distributed", "rigorous_eval"])
    for old, new in _RESOURCES.items():
        if (amount := meta.pop(old, None)) is not None:
            fill(inner_block(meta, "search_resources"), {new: amount})
    if meta.get("rigorous_eval") in (True, False):
        meta["rigorous_eval"] = int(meta["rigorous_eval"])
    fill(meta, {"log_frequency": 10_000, "eval_frequency": 10_000})


def _upgrade_searched(key: str, arguments: Any, context: Context) -> tuple[str, Any]:
    """Follow the renamed keys and names. A path that the schema lacks stays, for the search to refuse."""
    if match := _SEARCHED.fullmatch(key):
        moved = upgrade_env_key(match["key"]) if match["block"] == "env" else upgrade_net_key(match["key"])
        key = f"{match['block'].partition('.')[0]}.{moved}{match['rest']}"
    if key.startswith("env.name__"):
        return key, map_data(lambda name: upgrade_env_name(name, context), arguments)
    return key, map_data(upgrade_optimiser_name, arguments) if "optim_spec" in key else arguments
