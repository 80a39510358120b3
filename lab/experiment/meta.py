"""The `meta` block of a spec."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from lab.analysis.trackers.config import TrackerConfig
from lab.spec.config import Config, Count, Importable, NonNegative, Positive, PositiveCount
from lab.spec.scalars import as_text


def _as_tags(value: Any) -> list[Any]:
    return [as_text(tag) for tag in (value if isinstance(value, list | tuple) else [value])]


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


class SchedulerConfig(Config):
    """Successive halving: trials pause at each rung, and only the best go on."""

    grace_period: PositiveCount | None = None
    """Frames before the first rung; a tenth of the budget unless set."""
    reduction_factor: Annotated[PositiveCount, Field(ge=2)] = 3
    """One trial in this many passes a rung, and each rung is this many times as far as the last."""


class ResourcesConfig(Config):
    """What each session reserves while it runs."""

    cpu: Positive = 1.0
    """Cores."""
    gpu: NonNegative = 0.0
    """A share of a GPU: 0.25 lets four sessions use one. Ignored where there is no GPU."""


class ObjectiveConfig(Config):
    """What a search optimises."""

    metric: str = "eval_mean"
    """A session's score: `eval_mean` (its final evaluation), `recent_return`, `total_reward_ma`, `best_score`, a
    session metric such as `strength`, one of `env.info_metrics`, or offline `val_loss` or `estimate`."""
    aggregate: Literal["iqm", "mean", "median", "min"] = "iqm"
    """How the scores of a trial's sessions become one; `iqm` is the interquartile mean."""
    direction: Literal["maximize", "minimize"] = "maximize"
    """Whether higher or lower is better."""


class ConfirmationConfig(Config):
    """Rerunning the best trials on new seeds, since the top score of a search is partly luck."""

    trials: Count | None = None
    """How many of the best trials are rerun; 0 for none. Unless set, 3 for a sampled search and 0 for a pure grid."""
    sessions: PositiveCount | None = None
    """Sessions in each rerun; the trial's own number, and at least 3, unless set."""


class Meta(Config):
    """How the experiment is run, apart from what is learnt."""

    tags: Annotated[list[str], BeforeValidator(_as_tags)] = []
    """Words to find the run by, with `list runs --where tag=WORD`."""
    max_trial: PositiveCount = 1
    """Trials in a search, for each point of its grid."""
    search_sampler: Literal["tpe", "random", "grid"] = "tpe"
    """What proposes values. `grid` tries every combination of the choices and whole numbers."""
    search_objective: ObjectiveConfig = ObjectiveConfig()
    """What a search optimises."""
    search_batch: PositiveCount | None = None
    """Trials proposed, and pruned, together. Unless set, 4; when pruning, the reduction factor squared."""
    search_scheduler: SchedulerConfig | None = None
    """Turns on pruning by successive halving."""
    search_confirmation: ConfirmationConfig = ConfirmationConfig()
    """Reruns of the best trials on new seeds."""
    search_resources: ResourcesConfig = ResourcesConfig()
    """What each session reserves while it runs."""
    max_session: PositiveCount = 1
    """Sessions in a trial, each with a seed of its own."""
    seed: Count | None = None
    """Fixes the whole experiment. Unless set, one is drawn and saved."""
    trial: Count = 0
    """Added to a trial's number when seeds are derived, so that a saved trial's spec repeats that trial."""
    session: Count = 0
    """Added to a session's number when its seed is derived, so that a saved session's spec repeats that session."""
    distributed: Literal[False, "shared", "synced"] = False
    """Hogwild: a trial is one session, with `max_session` workers that train the same weights."""
    engine: Literal["auto", "torch", "fused"] = "auto"
    """What computes the updates. `auto` replays them in compiled kernels wherever that is right and pays."""
    threads: PositiveCount = 1
    """Compute threads in each session. Results depend on it."""
    executor: Literal["local", "ray"] = "local"
    """Where sessions run."""
    log_frequency: PositiveCount | None = None
    """Frames between the rows of a session's table; a hundredth of the budget unless set."""
    rigorous_eval: Count = 0
    """Episodes in each periodic evaluation. With 0 there are none, and the eval table is the train table."""
    eval_frequency: PositiveCount | None = None
    """Frames between periodic evaluations; a tenth of the budget unless set."""
    final_eval_episodes: Count = 10
    """Episodes on which the final policy is scored; 0 for none."""
    eval_seed: Count | None = None
    """Fixes the evaluations' episodes, whatever the trial or `seed`. A search sets it, so its trials share them."""
    baselines: dict[str, Importable] = Field(default_factory=dict)
    """Rules by name, each a `module:function` from observation to action, played on the final evaluation's episodes."""
    snapshot_frequency: PositiveCount | None = None
    """Frames between policies that are kept, for `--checkpoint FRAME`."""
    checkpoint_seconds: Positive = 60.0
    """Time between resumable checkpoints. One is also written at the start, at the end, and on SIGINT or SIGTERM."""
    tensorboard: bool = False
    """Short for `tensorboard` among the `trackers`."""
    trackers: Annotated[list[TrackerConfig], BeforeValidator(_as_list)] = []
    """Where the spec, the rows and the result are also sent."""

    @property
    def all_trackers(self) -> list[TrackerConfig]:
        """Each once, since two alike would write to the same run."""
        named = [TrackerConfig(name="tensorboard")] * self.tensorboard + self.trackers
        return list({each.destination: each for each in named}.values())
