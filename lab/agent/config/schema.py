"""The `agent` block of a spec. Its schema and its defaults follow from the algorithm and the network that it names."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    SerializeAsAny,
    create_model,
    model_validator,
)

from lab.agent.algorithms import OFFLINE_NAMES, algorithm_class, canonical_name
from lab.agent.algorithms.base import Algorithm, AlgorithmConfig
from lab.agent.algorithms.off_policy import OffPolicy
from lab.agent.config.base import BaseAgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.memory.config import MemoryConfig
from lab.agent.nets.config import LookaheadConfig, LossConfig, NetConfig, OptimiserConfig, net_kind
from lab.spec.config import Config


class _Agent(BaseAgentConfig):
    warm_start: str | None = None
    """Another run, or its policy file, whose weights this one starts from."""


class AgentConfig(_Agent):
    """An algorithm, with its networks and its memory."""

    algorithm: SerializeAsAny[AlgorithmConfig]
    """The algorithm's name and settings."""
    net: SerializeAsAny[NetConfig]
    """The networks and how they are optimised."""
    critic_net: SerializeAsAny[NetConfig] | None = None
    """What is different for the critics; absent keys are those of `net`."""
    memory: SerializeAsAny[MemoryConfig]
    """What is remembered, and how it is sampled."""

    @model_validator(mode="wrap")
    @classmethod
    def _resolve(cls, raw: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        return handler(dict(_resolve_blocks(raw)) if isinstance(raw, Mapping) else raw)

    @property
    def algorithm_class(self) -> type[Algorithm]:
        return algorithm_class(self.algorithm.name)

    @property
    def actor(self) -> NetConfig:
        return self.net.for_role("actor")

    @property
    def critic(self) -> NetConfig:
        return (self.critic_net or self.net).for_role("critic")

    @property
    def offline(self) -> bool:
        return self.algorithm_class.offline

    @property
    def learns_online(self) -> bool:
        return not self.offline and self.algorithm.name != "Random"

    @property
    def convolutional(self) -> bool:
        return self.actor.convolutional or self.critic.convolutional

    @property
    def prefills_replay(self) -> bool:
        return not self.offline

    @property
    def bootstraps(self) -> bool:
        return self.algorithm_class.bootstraps

    def check_dataset(self, dataset: DatasetConfig | None) -> None:
        kind = self.algorithm_class
        if kind.kept_info and dataset is not None:
            raise ValueError(f"{kind.__name__} keeps info[{kind.kept_info[0]!r}], which a dataset's steps lack")
        if kind.offline:
            if dataset is None or dataset.max_step is None:
                raise ValueError(f"{kind.__name__} needs dataset.path, and dataset.max_step gradient steps to take")
        elif dataset is not None:
            instead = f"to learn from a dataset alone, use {', '.join(OFFLINE_NAMES)}"
            if not issubclass(kind, OffPolicy):
                raise ValueError(f"{kind.__name__} has no replay to fill; {instead}")
            if unused := dataset.offline_keys():
                raise ValueError(f"{kind.__name__} learns online, so {', '.join(unused)} cannot apply; {instead}")

    def learning_ends(self) -> dict[str, int]:
        return {
            f"agent.{block}.lr_scheduler_spec": schedule.frame
            for block, net in (("net", self.net), ("critic_net", self.critic_net))
            if net and (schedule := net.lr_scheduler_spec) and schedule.frame and schedule.factor(schedule.frame) == 0
        }

    def without_defaults(self) -> dict[str, Any]:
        stated = self.model_dump(mode="json")
        bare = AgentConfig.model_validate({"algorithm": {"name": stated["algorithm"]["name"]}})
        return stated | {
            block: {key: value for key, value in stated[block].items() if (key, value) not in defaults.items()}
            for block, defaults in bare.model_dump(mode="json").items()
            if defaults
        }


class _UnknownAlgorithm(Config):
    """Stands in so that the name's fault is reported along with those of the other blocks."""

    model_config = ConfigDict(extra="allow")
    name: Annotated[Any, AfterValidator(algorithm_class)]


class _UnknownNet(Config):
    model_config = ConfigDict(extra="allow")
    type: Annotated[Any, AfterValidator(net_kind)]


def _resolve_blocks(raw: Mapping[str, Any]) -> Config:
    blocks = dict(raw)
    try:
        name = canonical_name(_block(raw, "algorithm").get("name"))
        kind = algorithm_class(name)
    except (ValueError, TypeError):
        schemas: dict[str, Any] = {"algorithm": _UnknownAlgorithm, "memory": Any}
        defaults: dict[str, dict[str, Any]] = {}
    else:
        schemas, defaults = {"algorithm": kind.Config, "memory": kind.Memory}, kind.defaults
        blocks["algorithm"] = _block(raw, "algorithm") | {"name": name}
    blocks["memory"] = _over(defaults.get("memory", {}), raw.get("memory"))
    schemas["net"], blocks["net"] = _net(raw.get("net"), {"type": "MLPNet"} | defaults.get("net", {}))
    blocks.pop("critic_net", None)
    if raw.get("critic_net") is not None or "critic_net" in defaults:
        inherited = _as_critic(_block(blocks, "net"), _block(raw, "critic_net"))
        schemas["critic_net"], blocks["critic_net"] = _net(
            raw.get("critic_net"), inherited | defaults.get("critic_net", {})
        )
    return _schema(**schemas).model_validate(blocks)


@cache
def _schema(**schemas: Any) -> type[Config]:
    fields: dict[str, Any] = {"critic_net": (None, None)} | {key: (schema, ...) for key, schema in schemas.items()}
    return create_model("agent", __base__=_Agent, **fields)


def _net(given: Any, defaults: dict[str, Any]) -> tuple[type[Config], Any]:
    """Return a network block's schema, and the block with the defaults that apply to its kind."""
    own = dict(given) if isinstance(given, Mapping | Config) else {}
    try:
        name, schema = net_kind(own.get("type", defaults["type"]))
    except ValueError:
        return _UnknownNet, defaults | own
    block = _over({key: value for key, value in defaults.items() if key in schema.model_fields}, given)
    if isinstance(block, dict):
        block["type"] = name
        for key in ("actor_optim_spec", "critic_optim_spec"):
            if isinstance(block.get(key), Mapping) and isinstance(block.get("optim_spec"), Mapping):
                block[key] = _over_named(block["optim_spec"], block[key], OptimiserConfig)
    return schema, block


def _as_critic(net: dict[str, Any], critic: dict[str, Any]) -> dict[str, Any]:
    """What `critic_net` sets itself wins over the `critic_` keys that it would inherit."""
    overridden = {f"{role}_{key}" for role in ("actor", "critic") for key in critic}
    if "optim_spec" in critic:
        overridden.add("use_same_optim")
    return {"type": "MLPNet"} | {key: value for key, value in net.items() if key not in overridden}


def _over(defaults: Mapping[str, Any], given: Any) -> Any:
    """Lay a block over its defaults. An optimiser or loss of another name inherits only the learning rate."""
    if given is None:
        return dict(defaults)
    if not isinstance(given, Mapping):
        return given
    merged = dict(defaults) | dict(given)
    for key, schema in (("optim_spec", OptimiserConfig), ("loss_spec", LossConfig)):
        if isinstance(defaults.get(key), Mapping) and isinstance(given.get(key), Mapping):
            merged[key] = _over_named(defaults[key], given[key], schema)
    return merged


def _over_named(defaults: Mapping[str, Any], given: Mapping[str, Any], schema: type[Config]) -> dict[str, Any]:
    if _is_resolved(given):
        return dict(given)
    default_name = defaults.get("name", schema.model_fields["name"].default)
    same = str(given.get("name", default_name)).strip().lower() == str(default_name).strip().lower()
    return {key: value for key, value in defaults.items() if same or key == "lr"} | dict(given)


def _is_resolved(optimiser: Mapping[str, Any]) -> bool:
    """A resolved optimiser states all its keys. Its name may have been `Lookahead`, so what it lacks was left out."""
    if not optimiser.keys() >= OptimiserConfig.model_fields.keys():
        return False
    lookahead = optimiser["lookahead"]
    return lookahead is None or (isinstance(lookahead, Mapping) and set(lookahead) == set(LookaheadConfig.model_fields))


def _block(raw: Mapping[str, Any], key: str) -> dict[str, Any]:
    return dict(raw[key]) if isinstance(raw.get(key), Mapping | Config) else {}
