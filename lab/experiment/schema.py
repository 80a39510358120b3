"""The whole spec, put together from the configs of its parts."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticSerializationError

from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.env.config import EnvConfig
from lab.env.evaluation.held_out import TRAINING_KEYS, merged_over
from lab.experience.recording.recorder import RecordConfig
from lab.experiment.auto import Written, names_auto, with_recipe
from lab.experiment.meta import Meta
from lab.runtime.options import Options
from lab.spec.config import Config
from lab.spec.kwargs import with_tagged_choices, with_tagged_kwargs
from lab.spec.overrides import with_values
from lab.spec.validation import validate
from lab.util.dicts import lookup
from lab.util.errors import InputError
from lab.util.imports import import_path
from lab.util.paths import check_name
from lab.util.trees import map_data
from lab.world_model.config import WorldModelConfig, names_world_model


class Spec(Config):
    """An agent, an environment and a budget."""

    name: str = "spec"
    """Starts the name of the experiment's folder and of each of its files."""
    agent: AgentConfig | WorldModelConfig
    """What learns."""
    dataset: DatasetConfig | None = Field(None, validate_default=True)
    """Recorded experience to learn from."""
    env: EnvConfig | None = Field(None, validate_default=True)
    """Where it learns, and for how long. An offline algorithm needs one only to be evaluated."""
    eval_env: dict[str, Any] | None = None
    """Keys of `env` that differ in every evaluation, such as `kwargs` that choose held-out data."""
    meta: Meta = Meta()
    """Sessions, seeds, logging and evaluation."""
    search: dict[str, Any] | None = None
    """The values that `search` mode varies."""
    record: RecordConfig | None = None
    """Keeps the training episodes as a dataset."""
    _written: Written = PrivateAttr(Written())

    @field_validator("name")
    @classmethod
    def _name_is_a_file_name(cls, name: str) -> str:
        return check_name(name)

    @field_validator("agent", mode="wrap")
    @classmethod
    def _read_as_its_algorithm_asks(cls, raw: Any, _: object) -> AgentConfig | WorldModelConfig:
        return (WorldModelConfig if names_world_model(raw) else AgentConfig).model_validate(raw)

    @field_validator("env")
    @classmethod
    def _has_a_budget(cls, env: EnvConfig | None, info: ValidationInfo) -> EnvConfig | None:
        # Where the agent's block has faults of its own, only a spec with a dataset can be meant as offline.
        has_dataset = "dataset" not in info.data or info.data["dataset"] is not None
        if info.data["agent"].offline if "agent" in info.data else has_dataset:
            return env
        if env is None:
            raise ValueError("is required")
        if env.max_frame is None:
            raise ValueError("env.max_frame, the number of frames to train for, is required")
        return env

    @field_validator("eval_env")
    @classmethod
    def _merges_over_env(cls, changes: dict[str, Any] | None, info: ValidationInfo) -> dict[str, Any] | None:
        """Only the given keys are kept, so that the others follow `env` when that is set or searched."""
        if changes and (env := info.data.get("env")):
            EnvConfig.model_validate(merged_over(env.model_dump(mode="json"), changes))
        kept = {key: value for key, value in (changes or {}).items() if key not in TRAINING_KEYS}
        kept = map_data(lambda value: import_path(value) if callable(value) else value, kept)
        return with_tagged_kwargs(kept) or None

    @field_validator("search")
    @classmethod
    def _keeps_its_choices_types(cls, block: dict[str, Any] | None) -> dict[str, Any] | None:
        return with_tagged_choices(block)

    @field_validator("dataset")
    @classmethod
    def _suits_the_algorithm(cls, dataset: DatasetConfig | None, info: ValidationInfo) -> DatasetConfig | None:
        if "agent" in info.data:
            info.data["agent"].check_dataset(dataset)
        return dataset

    @model_validator(mode="before")
    @classmethod
    def _drop_provenance(cls, data: Any) -> Any:
        """A saved spec says how it came about, which has no bearing on running it again."""
        return {key: value for key, value in data.items() if key != "provenance"} if isinstance(data, dict) else data

    @model_validator(mode="wrap")
    @classmethod
    def _replace_auto(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not names_auto(data):
            return handler(data)
        spec = handler(with_recipe(data))
        spec._written = Written(with_values({"agent": data["agent"], "env": data["env"]}, {}), (spec.agent, spec.env))
        return spec

    @model_validator(mode="before")
    @classmethod
    def _take_eval_env_alone(cls, data: Any) -> Any:
        """An offline run's `env` serves only to evaluate, so it may go by either name."""
        if isinstance(data, dict) and data.get("env") is None and lookup(data, "dataset.max_step") is not None:
            return data | {"env": data.get("eval_env"), "eval_env": None}
        return data

    @property
    def evaluation_env(self) -> EnvConfig | None:
        """`env`, with `eval_env` merged over it."""
        if self.env is None or self.eval_env is None:
            return self.env
        return validate(EnvConfig, merged_over(self.env.model_dump(), self.eval_env), "eval_env")

    @property
    def offline(self) -> bool:
        return self.agent.offline

    @property
    def budget_unit(self) -> str:
        return "steps" if self.offline else "frames"

    @property
    def budget_path(self) -> str:
        return "dataset.max_step" if self.offline else "env.max_frame"

    @property
    def budget(self) -> int:
        """The frames, or offline the gradient steps, that each session trains for."""
        return attrgetter(self.budget_path)(self)

    @property
    def sessions_per_trial(self) -> int:
        return 1 if self.meta.distributed else self.meta.max_session

    @property
    def processes_per_session(self) -> int:
        return self.meta.max_session if self.meta.distributed else 1

    @property
    def keys_over_auto(self) -> list[str] | None:
        """The paths that were set over the recipe, if the spec named `Auto`."""
        return self._written.own_keys()

    def executor(self, options: Options) -> str:
        return "ray" if options.ray_address else self.meta.executor

    def to_dict(self) -> dict[str, Any]:
        """Return the spec as JSON values, with every default stated."""
        unused = {block for block in ("env", "eval_env", "dataset", "search", "record") if getattr(self, block) is None}
        try:
            return self.model_dump(mode="json", exclude=unused)
        except PydanticSerializationError as error:
            raise InputError(
                f"{self.name}: a spec is saved as JSON, so it can hold only plain values ({error})"
            ) from None

    def as_written(self) -> dict[str, Any]:
        """Return `to_dict()`, but with `Auto` restored, so that it follows a change of environment or budget."""
        return self.to_dict() | (self._written.blocks if self._written.resolved == (self.agent, self.env) else {})

    def with_values(self, values: Mapping[str, Any]) -> "Spec":
        """Return a validated copy with the values at these dotted paths replaced."""
        return validate(Spec, with_values(self.as_written(), values), self.name)

    def with_meta(self, **values: Any) -> Self:
        """Return a copy with these `meta` keys, which are taken to be valid, replaced."""
        return self.model_copy(update={"meta": self.meta.model_copy(update=values)})

    def with_warm_start(self, file: str | None) -> Self:
        return self.model_copy(update={"agent": self.agent.model_copy(update={"warm_start": file})})

    def with_pinned_data(self) -> Self:
        return self.model_copy(update={"dataset": self.dataset and self.dataset.pinned(self.env is not None)})

    def as_resumed(self) -> Self:
        """Return a copy without what only a new session needs: checkpoints hold its first weights and replay."""
        dataset = None if self.agent.prefills_replay else self.dataset
        return self.with_warm_start(None).model_copy(update={"dataset": dataset})

    def resolved(self) -> Self:
        """Fix the defaults that follow from the budget, so that they stay as they are when a run is extended."""
        return self.with_meta(
            log_frequency=self.meta.log_frequency or max(self.budget // 100, 1),
            eval_frequency=self.meta.eval_frequency or max(self.budget // 10, 1),
        )
