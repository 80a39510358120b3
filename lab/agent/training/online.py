"""Online reinforcement learning as a stage: act, step, remember, and update when the algorithm asks."""

from __future__ import annotations

import logging
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.memory.replay import Replay
from lab.agent.records import VECTOR, Features, Transition
from lab.agent.training.assembly import assemble
from lab.agent.training.learning import LearningStage
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.normalisers import LearnerView
from lab.env.spaces import text_paths
from lab.runtime.stage import StageContext
from lab.runtime.state import State
from lab.util.seeding import derive_seed

if TYPE_CHECKING:
    from lab.experience.recorder import RecordConfig, Recorder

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
        self.collector = collector = Collector(
            env, derive_seed(context.seed, "environment"), workers=context.workers, render=context.render
        )
        self._recorder: Recorder | None = None
        self._dataset = dataset  # until the replay holds it
        try:
            spaces, copies = (collector.observation_space, collector.action_space), collector.num_envs
            self._view = LearnerView(env, agent.algorithm.gamma, copies)
            self._assemble(agent, context)
            if record is not None and context.prepath is not None:
                from lab.experience.recorder import Recorder

                self._recorder = Recorder.for_session(record, context.prepath, *spaces, copies)
                collector.observers.append(self._recorder.observe)
        except BaseException:
            collector.close()
            raise
        if texts := text_paths(collector.observation_space):
            logger.warning(
                "Networks cannot read text, so these parts of the observation are left out: %s", ", ".join(texts)
            )
        self._starts = np.ones(copies, dtype=bool)
        self._none_ended = np.zeros(copies, dtype=bool)
        self._raw = self._observations.remember(None, self._observations.encode(collector.observation))

    def _assemble(self, agent: AgentConfig, context: StageContext) -> None:
        collector = self.collector
        spaces, masked = (collector.observation_space, collector.action_space), collector.mask is not None
        algorithm = assemble(agent, self._env_config, *spaces, context, copies=collector.num_envs, masked=masked)
        super().__init__(agent, algorithm, context)
        self._observations = algorithm.setup.observations

    def begin(self) -> None:
        super().begin()
        if self._dataset is not None:
            from lab.agent.training.prefill import fill_replay

            fill_replay(self.algorithm, self._dataset, self._view, self._env_config)
            self._dataset = None

    def advance(self, until: int, deadline: float) -> None:
        algorithm, collector, lap = self.algorithm, self.collector, self.context.stopwatch.lap
        observations, to_env, act = self._observations, algorithm.setup.actions.to_env, algorithm.act
        if not algorithm.frame:
            self.begin()
            self._see(observations.encode(collector.observation))
        raw = self._raw
        observation = observations.normalise(raw)
        while True:
            action, outputs = act(observation, collector.mask)
            lap("acting")
            step = collector.step(to_env(action))
            lap("environment")
            algorithm.frame = collector.frames
            reward, terminal = self._view(step)
            starts, before = self._starts, raw
            newest = observations.encode(step.next_observation)
            raw = after = observations.remember(before, newest)
            self._starts = ended = step.terminated | step.truncated if step.ended else self._none_ended
            if step.ended:
                newest = observations.encode(collector.observation)
                raw = observations.remember(before, newest, ended)
            self._see(newest)
            seen, following = observation, observations.normalise(after)
            observation = observations.normalise(raw) if step.ended else following
            due = algorithm.observe(
                Transition(
                    seen,
                    before,
                    step.mask,
                    starts,
                    action,
                    outputs,
                    reward,
                    terminal,
                    ended,
                    following,
                    after,
                    step.next_mask,
                )
            )
            if due:
                lap("acting")
                self.update()
                lap("updating")
            if collector.frames >= until or monotonic() >= deadline:
                break
        self._raw = raw
        self.check_weights()
        lap("acting")

    def _see(self, features: Features) -> None:
        """The normaliser learns from exactly the observations that are acted on."""
        if self._observations.normaliser is not None:
            self._observations.normaliser.update(features[VECTOR])

    def metrics(self) -> dict[str, float]:
        return {"t": int(self.collector.episode_steps[0])} | super().metrics()

    def take_episodes(self) -> list[dict[str, Any]]:
        return self.collector.take_episodes()

    def policy_state(self) -> State:
        preprocessing = {"image_crop": self._env_config.image_crop, "raw_shapes": self.collector.raw_shapes}
        return super().policy_state() | preprocessing

    def state_dict(self) -> State:
        return super().state_dict() | {
            "collector": self.collector.state_dict(),
            "view": self._view.state_dict(),
            "raw": self._raw,
            "starts": self._starts,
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
        self._dataset = None
        self._view.load_state_dict(state["view"])
        if self._recorder is not None:
            self._recorder.load_state_dict(state["recorder"])
        self._raw, self._starts = state["raw"], state["starts"]
        self.exact_resume &= self.collector.exact_resume
        if self.collector.restarted.any():
            self._restart(self.collector.restarted)

    def _restart(self, copies: np.ndarray) -> None:
        """Carry on from new episodes in the copies that could not be put back."""
        self._view.restart(copies)
        if self._recorder is not None:
            self._recorder.restart(copies)
        fresh = self._observations.remember(None, self._observations.encode(self.collector.observation))
        self._raw = {key: part.copy() for key, part in self._raw.items()}
        for key, part in self._raw.items():
            part[copies] = fresh[key][copies]
        self._starts = self._starts | copies

    def close(self) -> None:
        try:
            if self._recorder is not None:
                self._recorder.close()
        finally:
            self.collector.close()
