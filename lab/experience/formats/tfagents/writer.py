"""Writing TF-Agents' records and their sidecar."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from gymnasium import Space, spaces

from lab.experience.episode import Episode
from lab.experience.formats import jpeg
from lab.experience.formats.tfagents import sidecar
from lab.experience.formats.tfagents.reader import FIRST, LAST, MID, StepRecords
from lab.experience.formats.tfagents.sidecar import Named, TensorSpec
from lab.experience.formats.tfrecord import examples, framing
from lab.experience.formats.writing import WriteJob, info_fields, refuse_text
from lab.experience.schema import Field
from lab.experience.spaces import map_space, space_fields
from lab.util.trees import Tree, count_rows, leaves, map_tree, nest, take

_WIDER = {"bool": "uint8", "uint32": "int64", "uint64": "int64"}  # TF-Agents refuses these dtypes
_ROWS_AT_ONCE = 4096


def write(episodes: Iterable[Episode], path: Path, job: WriteJob) -> None:
    episodes = iter(episodes)
    first = list(itertools.islice(episodes, 1))
    infos = info_fields(first[0]) if first else {}
    path.with_name(f"{path.name}.spec").write_bytes(framing.frame([sidecar.encode(_record_spec(infos, job))]))
    with framing.create(path, job.options.gzip) as file:
        for episode in itertools.chain(first, episodes):
            steps = _steps(episode, nest(dict(job.info_columns(episode, infos))), job)
            before = np.append(np.float32(0), steps.reward[:-1]), np.append(np.float32(1), steps.discount[:-1])
            record = leaves(_record(steps, *before, job))
            columns = {name: _storable(name, column, job) for name, column in record.items()}
            for start in range(0, len(steps.step_type), _ROWS_AT_ONCE):
                file.write(
                    examples.encode({name: rows[start : start + _ROWS_AT_ONCE] for name, rows in columns.items()})
                )


def _record(steps: StepRecords, reward_before: Tree, discount_before: Tree, job: WriteJob) -> Named:
    """A Trajectory or a Transition, of columns or of their specs."""
    if not job.options.transitions:
        now = {"step_type": steps.step_type, "observation": steps.observation, "action": steps.action}
        then = {"next_step_type": steps.next_step_type, "reward": steps.reward, "discount": steps.discount}
        return Named("Trajectory", **now, policy_info=steps.info or (), **then)
    return Named(
        "Transition",
        time_step=_time_step(steps.step_type, reward_before, discount_before, steps.observation),
        action_step=Named("PolicyStep", action=steps.action, state=(), info=steps.info or ()),
        next_time_step=_time_step(steps.next_step_type, steps.reward, steps.discount, steps.next_observation),
    )


def _time_step(step_type: Tree, reward: Tree, discount: Tree, observation: Tree) -> Named:
    return Named("TimeStep", step_type=step_type, reward=reward, discount=discount, observation=observation)


def _record_spec(infos: dict[str, Field], job: WriteJob) -> Named:
    step_type, reward = TensorSpec(Field((), "int32")), TensorSpec(Field((), "float32"))
    # As in TF-Agents, a driver's discount is bounded and the converter's is not.
    discount = TensorSpec(reward.field, (np.zeros(()), np.ones(()))) if job.options.convention == "driver" else reward
    observation = map_space(_tensor_spec, job.dataset.observation_space)
    action = map_space(_tensor_spec, job.dataset.action_space)
    info = nest({path: TensorSpec(_widened(field)) for path, field in infos.items()})
    steps = StepRecords(step_type, step_type, reward, discount, observation, action, info, observation)
    return _record(steps, reward, discount, job)


def _tensor_spec(space: Space) -> TensorSpec:
    field = _widened(space_fields(space))
    refuse_text("a field", field)
    if isinstance(space, spaces.Box):
        is_bounded = space.dtype != np.uint64 and bool(np.isfinite(space.low).any() or np.isfinite(space.high).any())
        return TensorSpec(field, (space.low, space.high) if is_bounded else None)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return TensorSpec(field, (np.asarray(space.start), np.asarray(space.start + sizes - 1)))
    return TensorSpec(field, (np.zeros(()), np.ones(())))


def _widened(field: Field) -> Field:
    return Field(field.shape, _WIDER.get(field.dtype, field.dtype))


def _storable(name: str, column: np.ndarray, job: WriteJob) -> np.ndarray | list[bytes]:
    if wider := _WIDER.get(column.dtype.name):
        job.lose(f"{name}: {column.dtype} became {wider}")
        return column.astype(wider)
    if job.options.jpeg and column.ndim == 4 and jpeg.can_hold(Field.of(column)):
        job.lose(f"{name}: {jpeg.LOSS}")
        return [jpeg.encode(picture) for picture in column]
    return column


def _steps(episode: Episode, infos: Tree, job: WriteJob) -> StepRecords:
    """A driver's episode gains a boundary record if its final observation is known. The converter's never does."""
    length, ended = len(episode), not episode.unfinished
    is_driver = job.options.convention == "driver"
    records = length + (is_driver and ended and episode.has_final_observation)
    _count_losses(episode, job, keeps_final=records > length or (is_driver and job.options.transitions))
    kinds = np.full(records + 1, MID, np.int32)
    kinds[0] = FIRST
    if ended:
        last = length if is_driver else length - 1
        kinds[last], kinds[last + 1 :] = LAST, FIRST
    reward, discount = np.zeros(records, np.float32), np.ones(records, np.float32)
    reward[:length], discount[length - 1] = job.as_float32("reward", job.rewards(episode)), not episode.terminated
    observation = take(episode.observations, slice(records))
    next_observation: Tree = ()
    if job.options.transitions:
        next_rows = np.arange(1, records + 1).clip(max=count_rows(episode.observations) - 1)
        next_observation = take(episode.observations, next_rows)
        if not is_driver:
            map_tree(lambda column: column[-1:].fill(0), next_observation)
    action, infos = take((episode.actions, infos), np.arange(records).clip(max=length - 1))
    return StepRecords(kinds[:-1], kinds[1:], reward, discount, observation, action, infos, next_observation)


def _count_losses(episode: Episode, job: WriteJob, keeps_final: bool) -> None:
    job.drop(episode, "outcome", "time stamps", "seed")
    if not keeps_final:
        job.drop(episode, "final observation")
    elif not episode.has_final_observation:
        job.lose("final observation: unknown, written as the one before it")
    if episode.terminated is None:
        job.lose("kind of ending: unknown, written as truncated")
    elif episode.terminated and episode.truncated:
        job.lose("kind of ending: both terminated and truncated, written as terminated")
