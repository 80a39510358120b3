"""The `env` block of a spec."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from lab.env.tasks.registry import atari_settings, canonical_name
from lab.spec.config import Config, Count, Fraction, Importable, Number, Positive, PositiveCount
from lab.spec.kwargs import Kwargs
from lab.spec.scalars import as_value
from lab.util.imports import import_path

EPISODE_COLUMNS = ("frame", "copy", "total_reward", "length", "terminated")
_USUAL_HISTORY = 4
USUAL_CLIP = 10.0


class AtariConfig(Config):
    """How an Atari game is played. Scores are comparable only where these agree."""

    frameskip: PositiveCount = 4
    """Emulator frames in one step; the observation is the brighter of the last two."""
    repeat_action_probability: Fraction = 0.25
    """Chance that an emulator frame repeats the action before. Default: the id's own (v5 and v0 0.25, v4 0)."""
    full_action_space: bool = False
    """Offer all 18 actions, not only those that the game uses."""
    noop_max: Count = 30
    """A game starts with between 1 and this many idle emulator frames; 0 for none."""
    fire_on_reset: bool = True
    """Press FIRE when a game starts, if the game has that action."""
    fire_on_life_loss: bool = False
    """Press it after each lost life too, within that step, for a policy that never had to learn that."""


class WrapperConfig(Config):
    """A wrapper around the environment. Its import path alone may stand for this block."""

    name: Importable
    """`module:Class`, called with the environment and then `kwargs`."""
    kwargs: Kwargs = Field(default_factory=dict)
    """The wrapper's arguments."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_name(cls, raw: Any) -> Any:
        return {"name": raw} if isinstance(raw, str) or callable(raw) else raw


class EnvConfig(Config):
    """The environment, how many of it run, and the preprocessing of its observations and rewards."""

    name: Any
    """A Gymnasium id, `module:Id-v0` or `module:Class`; the class may be a `VectorEnv`."""
    max_frame: PositiveCount | None = None
    """A session's budget: steps summed over the environments."""
    max_t: PositiveCount | None = None
    """Steps after which an episode is truncated, in place of the id's own limit."""
    eval_max_t: PositiveCount = 30_000
    """Steps after which an evaluation episode is cut off, if the environment has no time limit."""
    num_envs: PositiveCount = 1
    """Environments that are stepped together."""
    vector: Literal["auto", "in_process", "subprocess", "native"] = "auto"
    """Where the environments run. `auto` shares slow ones among spare cores; `native` takes an id's own `VectorEnv`."""
    step_timeout: Positive | None = 600.0
    """Seconds after which a step or reset counts as hung; null waits for ever."""
    kwargs: Kwargs = Field(default_factory=dict)
    """Arguments of the environment's constructor."""
    action_repeat: PositiveCount = 1
    """Take each action this many times. That counts as one frame, but as so many steps towards `max_t`."""
    from_pixels: bool = False
    """Observe what `render()` draws, in place of the environment's own observation."""
    wrappers: list[WrapperConfig] = Field(default_factory=list)
    """Wrappers, innermost first."""
    info_metrics: list[str] = Field(default_factory=lambda: ["is_success"])
    """Keys of an episode's last `info` to log with it."""
    normalize_obs: bool | None = None
    """Standardise each feature by its running mean and standard deviation. Unless set, it is turned on for an
    environment of your own that has features far from 1."""
    clip_obs: Positive | None = None
    """Symmetric bound on features; 10 by default when they are normalised."""
    reward_scale: Number | Literal["sign"] | None = None
    """Multiply the learner's rewards by this, or take their sign."""
    normalize_reward: bool | None = None
    """Divide the learner's rewards by the running standard deviation of the discounted return. Unless this,
    `reward_scale` or `clip_reward` is set, it is turned on for an environment of your own with rewards far from 1."""
    clip_reward: Positive | tuple[Number, Number] | None = None
    """Symmetric bound or [min, max] for the learner's rewards; by default 10 when normalised, and 1 for Atari."""
    terminal_on_life_loss: bool = False
    """The learner sees a fall in `info["lives"]` as an end; scores stay whole games. True by default for Atari."""
    frame_op: Literal["concat", "stack"] | None = None
    """Show the network the last `frame_op_len` observations; `stack` by default for Atari."""
    frame_op_len: PositiveCount | None = None
    """How many observations the network sees; 4 by default with `frame_op`."""
    image_crop: tuple[Count, Count, Count, Count] | None = None
    """Cut this many pixels off the [top, bottom, left, right] of images, before they are resized."""
    image_downsize: tuple[PositiveCount, PositiveCount] | None = None
    """Resize images to [height, width]; [84, 84] by default for Atari."""
    grayscale: bool = False
    """Turn images grey; true by default with `image_downsize`."""
    atari: AtariConfig | None = None
    """Emulator settings; filled in for Atari games, and refused for others."""

    @property
    def history(self) -> int:
        """How many observations the learner stacks. Environments themselves give single frames."""
        return self.frame_op_len or 1

    @property
    def label(self) -> str:
        """The environment's name, for messages."""
        return self.name if isinstance(self.name, str) else getattr(self.name, "__name__", repr(self.name))

    def import_paths(self) -> list[str]:
        """List every import path that making this environment would follow."""
        names = [self.name, *(wrapper.name for wrapper in self.wrappers)]
        return [name for name in names if isinstance(name, str) and ":" in name]

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, raw: Any) -> Any:
        if not isinstance(raw, Mapping):
            return raw
        data = dict(raw)
        if isinstance(data.get("name"), str):
            data["name"] = canonical_name(data["name"])
        if as_value(data.get("normalize_obs")) is True:
            data.setdefault("clip_obs", USUAL_CLIP)
        if as_value(data.get("normalize_reward")) is True:
            data.setdefault("clip_reward", USUAL_CLIP)
        if isinstance(data.get("name"), str) and (settings := atari_settings(data["name"])):
            _fill_atari_defaults(data, settings)
        if data.get("image_downsize") is not None:
            data.setdefault("grayscale", True)
        if data.get("frame_op") is not None and data.get("frame_op_len") is None:
            data["frame_op_len"] = _USUAL_HISTORY
        return data

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: Any) -> Any:
        if not (callable(name) or (isinstance(name, str) and name)):
            raise ValueError("should be a Gymnasium id, module:Id-v0 or module:Class")
        return name

    @field_serializer("name", when_used="json")
    def _dump_name(self, name: Any) -> str:
        return name if isinstance(name, str) else import_path(name)

    @field_validator("clip_reward")
    @classmethod
    def _check_bounds(cls, bounds: Any) -> Any:
        if isinstance(bounds, tuple) and bounds[0] >= bounds[1]:
            raise ValueError("should be [min, max] with min below max")
        return bounds

    @field_validator("info_metrics")
    @classmethod
    def _check_metric_names(cls, keys: list[str]) -> list[str]:
        if taken := [key for key in keys if key in EPISODE_COLUMNS]:
            raise ValueError(f"{taken[0]!r} is already a column of the episode table; give that info key another name")
        return keys

    @model_validator(mode="after")
    def _check_atari(self) -> Self:
        if self.atari is not None and not (isinstance(self.name, str) and atari_settings(self.name)):
            raise ValueError(f"`atari` is set, but {self.label} is not an Atari game")
        return self


def _fill_atari_defaults(data: dict[str, Any], settings: dict[str, Any]) -> None:
    """State the standard preprocessing, and move constructor arguments that it replaces to where they take effect."""
    kwargs, atari = data.get("kwargs", {}), data.get("atari") or {}
    if not isinstance(kwargs, dict) or not isinstance(atari, dict):
        return
    data["kwargs"] = kwargs = dict(kwargs)
    moved = {key: kwargs.pop(key) for key in AtariConfig.model_fields if key in kwargs}
    data["atari"] = settings | atari | moved
    if "life_loss_info" in kwargs:
        data["terminal_on_life_loss"] = kwargs.pop("life_loss_info")
    data.setdefault("terminal_on_life_loss", True)
    data.setdefault("image_downsize", [84, 84])
    data.setdefault("frame_op", "stack")
    if data.get("reward_scale") is None:
        data.setdefault("clip_reward", 1.0)
