"""Online reinforcement learning as a stage: act, step, observe, and update when the algorithm asks."""

from __future__ import annotations

import logging
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from lab.agent.algorithms.common.action_noise import CorrelatedNoise
from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.memory.config import HindsightConfig
from lab.agent.memory.hindsight import Hindsight
from lab.agent.memory.replay import Replay
from lab.agent.memory.rollout import Episodes, Rollout
from lab.agent.policy.units import stated_units
from lab.agent.records import ChoiceWithExtras, Transition
from lab.agent.training.assembly import assemble
from lab.agent.training.backlog import Backlog
from lab.agent.training.frame_stack import FrameStack
from lab.agent.training.learning import LearningStage
from lab.env.collector import BatchedCollector, Collector
from lab.env.config import EnvConfig
from lab.env.making import is_batched
from lab.env.normalisers import BatchedRewardTransform, RewardTransform
from lab.env.spaces import text_paths
from lab.runtime.stage import StageContext
from lab.runtime.state import State
from lab.util.errors import InputError
from lab.util.seeding import derive_seed

if TYPE_CHECKING:
    from lab.experience.recording.recorder import RecordConfig, Recorder

logger = logging.getLogger(__name__)


class OnlineStage(LearningStage):
    def __init__(
        self,
        agent: AgentConfig,
        env: EnvConfig,
        context: StageContext,
        record: RecordConfig | None = None,
        dataset: DatasetConfig | None = None,
    ) -> None:
        self.budget = env.max_frame or 0
        self._agent_config, self._env_config = agent, env
        seed, render = derive_seed(context.seed, "environment"), bool(context.options.render)
        kind, transform = (
            (BatchedCollector, BatchedRewardTransform) if is_batched(env) else (Collector, RewardTransform)
        )
        self.collector = collector = kind(env, seed, workers=context.workers, render=render)
        self._backlog = Backlog(collector.num_envs) if collector.may_idle else None
        self._recorder: Recorder | None = None
        self._dataset = dataset
        try:
            spaces, num_envs = (collector.observation_space, collector.action_space), collector.num_envs
            self._rewards = transform(env, agent.algorithm.gamma, num_envs)
            self._assemble(agent, context)
            if record is not None and context.prepath is not None:
                from lab.experience.recording.recorder import Recorder

                self._recorder = Recorder.for_session(record, context.prepath, *spaces, num_envs)
                collector.observers.append(self._recorder.observe)
        except BaseException:
            collector.close()
            raise
        if texts := text_paths(collector.observation_space):
            logger.warning(
                "Networks cannot read text, so these parts of the observation are left out: %s", ", ".join(texts)
            )

    def _assemble(self, agent: AgentConfig, context: StageContext) -> None:
        collector = self.collector
        spaces, masked = (collector.observation_space, collector.action_space), collector.mask is not None
        algorithm = assemble(agent, self._env_config, *spaces, context, num_envs=collector.num_envs, masked=masked)
        super().__init__(agent, algorithm, context)
        self._stack = FrameStack(algorithm.setup.observations, collector.observation, collector.num_envs)
        self._unproven: list[Hindsight] = []  # until the first gradient steps show whether they are used
        if (her := getattr(agent.memory, "her", None)) is not None:
            self._add_hindsight(her)

    def _add_hindsight(self, config: HindsightConfig) -> None:
        if not (replays := self.algorithm.parts(Replay).values()):
            raise InputError(f"agent.memory.her: {type(self.algorithm).__name__} keeps no Replay as an attribute")
        for replay in replays:
            hindsight = Hindsight(config, replay, self.collector.judge_goals, self._rewards.rescale)
            replay.relabel_with(hindsight)
            self._unproven.append(hindsight)
        self.collector.observers.append(hindsight.check)

    def _check_hindsight(self) -> None:
        if not any(hindsight.used for hindsight in self._unproven):
            logger.warning(
                "agent.memory.her has no effect: goals are changed in lab.agent.Replay.sample, but %s learns without "
                "it. A replay's own `sample` must call `super().sample`",
                type(self.algorithm).__name__,
            )
        self._unproven = []

    @property
    def position(self) -> int:
        return self.algorithm.frame + len(self._backlog or ())

    def begin(self) -> None:
        super().begin()
        if self._dataset is not None:
            from lab.agent.training.prefill import fill_replay

            fill_replay(self.algorithm, self._dataset, self._rewards, self._env_config)

    def advance(self, until: int, deadline: float) -> None:
        algorithm, collector, stack, lap = self.algorithm, self.collector, self._stack, self.context.stopwatch.lap
        act, to_env, carrier = algorithm.act, algorithm.setup.actions.to_env, self.carrier
        backlog, noises = self._backlog, algorithm.parts(CorrelatedNoise).values()
        opt_step = algorithm.opt_step
        if not algorithm.frame:  # not in `begin`: a checkpoint of frame 0 is from before this
            stack.start(collector.observation)
        while True:
            observation, raw, starts = stack.normalised, stack.raw, stack.starts
            for noise in noises:  # `observe` would learn of an ending too late, where steps wait in a backlog
                noise.starts = starts
            choice = act(carrier.prepare(observation, starts) if carrier.modules else observation, collector.mask)
            action, outputs = choice
            lap("acting")

            step = collector.step(to_env(action))
            lap("environment")

            algorithm.frame = collector.frames
            reward, terminal = self._rewards(step)
            next_observation, raw_next = stack.push(step, collector.observation, collector.idle)
            transition = Transition(
                observation, raw, step.mask, starts, action, outputs,
                reward, terminal, stack.starts, next_observation, raw_next, step.next_mask,
            )  # fmt: skip
            if carrier.has_work or type(choice) is ChoiceWithExtras:
                transition = carrier.attach(transition, getattr(choice, "extras", {}), step.infos)
            if backlog is not None:
                self._observe_in_turn(backlog, transition, step.idle)
            elif algorithm.observe(transition):
                lap("acting")
                self.update()
                lap("updating")
            if collector.frames >= until or monotonic() >= deadline:
                break
        self.check_weights()
        if self._unproven and algorithm.opt_step > opt_step:
            self._check_hindsight()
        lap("acting")

    def _observe_in_turn(self, backlog: Backlog, transition: Transition, idle: np.ndarray | None) -> None:
        """`algorithm.frame` leaves out the steps that wait, so it rises by `num_envs` with each one observed."""
        algorithm, lap = self.algorithm, self.context.stopwatch.lap
        oldest = backlog.exchange(transition, idle)
        algorithm.frame -= len(backlog)
        if oldest is not None and algorithm.observe(oldest):
            lap("acting")
            self.update()
            lap("updating")
            if self._may_skip_steps:
                backlog.clear()  # an older policy took these
                algorithm.frame = self.collector.frames

    @cached_property
    def _may_skip_steps(self) -> bool:
        """A rollout of so many steps may begin anywhere. Any other memory needs each episode unbroken."""
        algorithm = self.algorithm
        units = {rollout.unit for rollout in algorithm.parts(Rollout).values()}
        return units == {"steps"} and not algorithm.parts(Replay) and not algorithm.parts(Episodes)

    def metrics(self) -> dict[str, float]:
        return {"t": int(self.collector.episode_steps[0])} | super().metrics()

    def take_episodes(self) -> list[dict[str, Any]]:
        return self.collector.take_episodes()

    def policy_state(self) -> State:
        preprocessing = {"image_crop": self._env_config.image_crop, "raw_shapes": self.collector.raw_shapes}
        rewards = stated_units(dict(self._env_config), {}, self._rewards.return_std)
        return super().policy_state() | preprocessing | {"rewards": rewards}

    def state_dict(self) -> State:
        return super().state_dict() | {
            "collector": self.collector.state_dict(),
            "view": self._rewards.state_dict(),
            **self._stack.state_dict(),
            **self.carrier.state_dict(),
            **({} if self._backlog is None else {"backlog": self._backlog.state_dict()}),
            "recorder": None if self._recorder is None else self._recorder.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.collector.load_state_dict(state["collector"])
        if self.algorithm.setup.masked and self.collector.mask is None:
            logger.warning(
                "This run began without its environment's action masks, and goes on without them; a new run uses them"
            )
            if self.algorithm.parts(Replay):  # which sets room aside for masks
                self._assemble(self._agent_config, self.context)
        super().load_state_dict(state)
        self._rewards.load_state_dict(state["view"])
        if self._recorder is not None:
            self._recorder.load_state_dict(state["recorder"])
        self._stack.load_state_dict(state)
        self.carrier.load_state_dict(state)
        if self._backlog is not None:
            self._backlog.load_state_dict(state["backlog"])
        self.exact_resume &= self.collector.exact_resume
        if (restarted := self.collector.restarted).any():  # those that could not be restored are on new episodes
            self._rewards.restart(restarted)
            self._stack.restart(self.collector.observation, restarted)
            if self._recorder is not None:
                self._recorder.restart(restarted)

    def close(self) -> None:
        try:
            if self._recorder is not None:
                self._recorder.close()
        finally:
            self.collector.close()
