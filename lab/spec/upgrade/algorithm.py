"""The `agent.algorithm` and `agent.memory` blocks."""

from typing import Any

from lab.spec.names import find_name
from lab.spec.upgrade.context import Block, Context, fill

_PATH = "agent.algorithm"
_DEAD = ("normalize_state", "clip_val_loss", "clip_eps", "entropy_coef")

_EXPLORING = {"action_policy", "explore_var_spec"}
_REPLAYING = {"training_start_step", "training_frequency", "training_iter", "num_step_returns"}
_WITH_CRITIC = {"entropy_coef_spec", "lam", "val_loss_coef", "normalize_v_targets", "normalize_advantages"}
_IMITATING = {"sil_policy_loss_coef", "sil_val_loss_coef", "training_iter", "training_batch_iter"}
_DQN = _EXPLORING | _REPLAYING | {"training_batch_iter"}
_ACTOR_CRITIC = _WITH_CRITIC | {"num_step_returns", "training_frequency", "policy_loss_coef"}
_PPO = _WITH_CRITIC | {"time_horizon", "minibatch_size", "training_epoch", "clip_eps_spec", "clip_vloss", "symlog"}
_SAC = _REPLAYING | {"policy_delay", "target_entropy", "fixed_alpha", "alpha_lr", "log_alpha_min", "log_alpha_max"}
_SAC |= {"symlog", "spectral_norm"}

# Which of SLM Lab's keys each algorithm takes, `name` and `gamma` aside.
KEYS: dict[str, set[str]] = {
    "Random": set(),
    "Reinforce": {
        "entropy_coef_spec",
        "training_frequency",
        "center_return",
        "policy_loss_coef",
        "normalize_advantages",
    },
    "SARSA": _EXPLORING | {"training_frequency"},
    "VanillaDQN": _DQN,
    "DQN": _DQN,
    "DoubleDQN": _DQN,
    "ActorCritic": _ACTOR_CRITIC,
    "SIL": _ACTOR_CRITIC | _IMITATING,
    "PPO": _PPO,
    "PPOSIL": _PPO | _IMITATING,
    "SoftActorCritic": _SAC,
    "CrossQ": _SAC,
}
_ALIASES = {"A2C": "ActorCritic", "SAC": "SoftActorCritic"}
_ALL_KEYS = {"alpha_anneal_frames", "entropy_anneal", "entropy_penalty_coef"}.union(*KEYS.values())
_DEFAULTS = {
    "entropy_coef_spec": None,
    "center_return": False,
    "policy_loss_coef": 1.0,
    "val_loss_coef": 1.0,
    "normalize_v_targets": False,
    "minibatch_size": 4,
    "clip_vloss": False,
    "symlog": False,
    "policy_delay": 1,
    "spectral_norm": False,
}
# The action space settles the distribution here, so naming the usual one for it asks for nothing.
_USUAL_DISTRIBUTIONS = {"default", "Categorical", "MultiCategorical", "GumbelSoftmax", "Bernoulli"}
_USUAL_DISTRIBUTIONS |= {"Normal", "MultivariateNormal"}
_REPLAY_KEYS = ("batch_size", "max_size", "use_cer", "alpha", "epsilon")
_SMALLEST_PRIORITY = 1e-6


def known_algorithm(name: Any) -> str | None:
    """The name of one of SLM Lab's algorithms, as it is spelled here; None for any other."""
    found = find_name(name, [*KEYS, *_ALIASES])
    return found and _ALIASES.get(found, found)


def upgrade_algorithm(algorithm: Block, context: Context, memory: Block, num_envs: Any) -> None:
    name = known_algorithm(algorithm.get("name"))
    distribution = algorithm.pop("action_pdtype", None) or "default"
    context.drop_dead(algorithm, _PATH, _DEAD)
    if name is None:
        context.drop_unused(algorithm, _PATH, [key for key in _EXPLORING if algorithm.get(key) in (None, "default")])
        return
    keys = KEYS[name]
    context.drop_unused(algorithm, _PATH, (_ALL_KEYS - keys) | _meant_for_another(name, algorithm))
    fill(algorithm, {key: value for key, value in _DEFAULTS.items() if key in keys})
    if keys >= _EXPLORING:
        _fill_exploration(algorithm, greedy=bool(find_name(distribution, ["Argmax"])))
    elif not find_name(distribution, _USUAL_DISTRIBUTIONS):
        context.ignored.append(f"{_PATH}.action_pdtype")
    fill(algorithm, _own_defaults(name, algorithm, context.version, memory, num_envs))
    for key in ("explore_var_spec", "entropy_coef_spec", "clip_eps_spec"):
        if isinstance(algorithm.get(key), dict) and "start_val" in algorithm[key]:
            _upgrade_schedule(algorithm[key])


def _meant_for_another(name: str, algorithm: Block) -> set[str]:
    """Keys that this algorithm takes only here, holding what SLM Lab's specs give to another."""
    keys = set()
    if KEYS[name] >= _REPLAYING and algorithm.get("num_step_returns") is None:
        keys.add("num_step_returns")
    if not KEYS[name] >= _PPO and isinstance(algorithm.get("normalize_advantages"), str):
        keys.add("normalize_advantages")
    return keys


def _upgrade_schedule(schedule: Block) -> None:
    """`no_decay` holds `end_val`, but SLM Lab takes an `end_val` of 0 for an absent one."""
    if "end_val" not in schedule or (schedule["end_val"] == 0 and find_name(schedule.get("name"), ["no_decay"])):
        schedule["end_val"] = None


def _fill_exploration(algorithm: Block, greedy: bool) -> None:
    """The `default` policy samples the distribution: the best action under Argmax, else the values' softmax."""
    if find_name(algorithm.get("action_policy") or "default", ["default"]):
        algorithm["action_policy"] = "epsilon_greedy" if greedy else "boltzmann"
        algorithm["explore_var_spec"] = None
    if algorithm.get("explore_var_spec") is None:
        algorithm["explore_var_spec"] = 1.0 if find_name(algorithm["action_policy"], ["boltzmann"]) else 0.0


def _own_defaults(name: str, algorithm: Block, version: int, memory: Block, num_envs: Any) -> Block:
    batch_size = memory.get("batch_size")
    defaults: Block = {}
    if "training_start_step" in KEYS[name] and isinstance(batch_size, int | float):
        defaults["training_start_step"] = max(1000, batch_size) if KEYS[name] is _SAC and version == 5 else batch_size
    if KEYS[name] is _SAC:
        defaults["training_iter"] = num_envs or 1
        defaults |= {"log_alpha_min": -5.0, "log_alpha_max": 2.0} if version == 5 else {}
    elif name in ("ActorCritic", "SIL"):
        defaults |= {"lam": None, "normalize_advantages": version == 5 or algorithm.get("lam") is not None}
    elif name == "Reinforce":
        defaults["normalize_advantages"] = version == 5
    return defaults


def upgrade_memory(memory: Block, context: Context, algorithm: str | None) -> None:
    on_policy = str(memory.get("name")).lower().startswith("onpolicy")
    if algorithm in ("SIL", "PPOSIL"):
        fill(memory, {"sil_replay_name": "Replay"})
    elif on_policy:
        context.drop_unused(memory, "agent.memory", [*_REPLAY_KEYS, "sil_replay_name"])
    if "name" in memory and not find_name(memory["name"], ["OnPolicyCrossEntropy"]):
        context.drop_unused(memory, "agent.memory", ["cross_entropy"])
    if memory.get("epsilon") == 0:
        memory["epsilon"] = _SMALLEST_PRIORITY  # At 0 a transition could never be drawn, nor weighted, again.
