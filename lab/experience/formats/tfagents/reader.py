"""Reading TF-Agents' records: trajectories and transitions in either convention, and any other nested record."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from lab.experience.episode import Episode
from lab.experience.formats.source import AmbiguousError, Convention, Fault, Source
from lab.experience.formats.tfagents import sidecar
from lab.experience.formats.tfrecord import examples
from lab.experience.schema import Schema
from lab.experience.spaces import box, combine_spaces, discrete
from lab.util.errors import DamagedFileError
from lab.util.trees import Tree, concatenate, count_bytes, fill, leaves, map_tree, take

FIRST, MID, LAST = 0, 1, 2
DETECTION_BYTES = 2**28  # how far to look for signs of the convention


class StepRecords(NamedTuple):
    """Either kind of record under common names. All but `step_type` and `observation` follow from the action."""

    step_type: Any
    next_step_type: Any
    reward: Any
    discount: Any
    observation: Tree
    action: Tree
    info: Tree
    next_observation: Tree  # empty in a trajectory


def as_steps(record: Tree) -> StepRecords:
    if "time_step" in record:
        now, acted, then = record["time_step"], record["action_step"], record["next_time_step"]
        outcome = then["step_type"], then["reward"], then["discount"]
        return StepRecords(
            now["step_type"], *outcome, now["observation"], acted["action"], acted["info"], then["observation"]
        )
    names = ("step_type", "next_step_type", "reward", "discount", "observation", "action", "policy_info")
    return StepRecords._make([*(record[name] for name in names), ()])


class TFAgentsSource(Source):
    format = "tfagents"

    def open(self) -> None:
        specs = sidecar.read(self.files[1])
        self.record_fields = map_tree(lambda spec: spec.field, specs)
        if (size := sum(field.nbytes for field in leaves(self.record_fields).values())) > self.options.max_record_bytes:
            raise DamagedFileError(f"its sidecar describes records of {size} bytes, over --max-record-bytes")
        self._convention = self.options.convention
        if (steps := _step_specs(specs)) is None:
            self.holds_episodes = False
            self.schema = Schema(self.record_fields, {}, has_rewards=False)
            return
        self._bounded_discount = steps.discount.bounds is not None
        fields = as_steps(self.record_fields)
        self.schema = Schema(fields.observation, fields.action)
        self.observation_space = combine_spaces(map_tree(_space, steps.observation))
        if all(spec.bounds for spec in leaves(steps.action).values()):
            self.action_space = combine_spaces(map_tree(_space, steps.action))

    def blocks(self) -> Iterator[Tree | Fault]:
        """The records as they are, nested as the sidecar says, with the records on the first axis."""
        reader = examples.BlockReader(self.uri, leaves(self.record_fields), self.options.max_record_bytes)
        for item in reader:
            yield item if isinstance(item, Fault) else fill(self.record_fields, item)
        self.records = reader.position

    def read(self) -> Iterator[Episode | Fault]:
        if not self.holds_episodes:
            yield from (replace(item, lost_episodes=0) for item in self.blocks() if isinstance(item, Fault))
            return
        self._convention = self._convention or self._detect_convention()
        for item in self._cut():
            if isinstance(item, Fault):
                yield item
                continue
            self._note_oddities(item)
            if self._convention == "converter":
                yield _episode(item, item.observation, len(item.step_type), ended=item.step_type[-1] == LAST)
            elif item.step_type[0] != LAST:  # a shard can start with the boundary of the shard before it
                yield _driver_episode(item)
            else:
                _check_boundary(item)

    def _note_oddities(self, steps: StepRecords) -> None:
        """What an episode has no place for."""
        if steps.step_type[0] == MID:
            self.note("some episodes have no FIRST record, so their earlier steps are missing or in another file")
        if (steps.next_step_type[:-1] != steps.step_type[1:]).any():
            self.note(
                "some records do not follow from the one before, as when environments are interleaved, so the episodes "
                "may be wrong; loaders.records reads the records as they are"
            )
        if ((steps.discount != 0) & (steps.discount != 1)).any() or not steps.discount[:-2].all():
            self.note("discounts are dropped, but for the 0 that marks termination; loaders.records keeps them")

    def _cut(self) -> Iterator[StepRecords | Fault]:
        """Each episode's records. Damage costs the episode that it lies in, up to the next sure start."""
        pieces: list[tuple] = []
        size, damaged = 0, False
        for block in self.blocks():
            if isinstance(block, Fault):
                yield replace(block, lost_episodes=int(not damaged))
                pieces, size, damaged = [], 0, True
                continue
            steps = as_steps(block)
            kinds = steps.step_type.tolist()
            cuts = 1 + np.flatnonzero((steps.step_type[1:] == FIRST) | (steps.step_type[:-1] == LAST))
            for start, stop in itertools.pairwise([0, *cuts.tolist(), len(kinds)]):
                if kinds[start] == FIRST:
                    yield from _joined(pieces)
                    pieces, size, damaged = [], 0, False
                if not damaged:
                    pieces.append(take(steps, slice(start, stop)))
                if kinds[stop - 1] == LAST:
                    yield from _joined(pieces)
                    pieces, size, damaged = [], 0, False
            if pieces:
                self.options.check_episode_size(size := size + count_bytes(pieces[-1]))
        yield from _joined(pieces)

    def _detect_convention(self) -> Convention:
        """A boundary always has reward 0 and discount 1, and only a driver marks termination on the record before."""
        seen_last, budget = False, min(DETECTION_BYTES, self.options.max_episode_bytes)
        for block in self.blocks():
            if isinstance(block, Fault):
                continue
            steps = as_steps(block)
            last = steps.step_type == LAST
            closing = ~last & (steps.next_step_type == LAST)
            if np.any(last & ((steps.reward != 0) | (steps.discount != 1))):
                return "converter"
            # The converter follows a closing record with a LAST one, whose reward would hardly be the only 0.
            if np.any(closing & (steps.discount == 0)) or np.any(closing[:-1] & (~last[1:] | (steps.reward[:-1] != 0))):
                return "driver"
            if any(np.any(column[last]) for column in leaves(steps.next_observation).values()):
                return "driver"
            seen_last |= bool(last.any())
            if (budget := budget - count_bytes(block)) < 0:
                break
        guess: Convention = "driver" if self._bounded_discount or not seen_last else "converter"
        if seen_last:
            self.note(
                "no episode terminates or earns anything at its end, so a LAST record may be a boundary (driver) or a "
                f"real step (converter); going by the sidecar it is read as {guess}, and --convention settles it"
            )
        return guess


def _step_specs(specs: Tree) -> StepRecords | None:
    """The specs of a record that is one time step; None for any other record."""
    try:
        steps = as_steps(specs)
        return steps if all(spec.field.shape == () for spec in steps[:4]) and leaves(steps.action) else None
    except (AttributeError, KeyError, TypeError):
        return None


def _space(spec: sidecar.TensorSpec) -> Space:
    field = spec.field
    if spec.bounds is None:
        return box(field)
    low, high = spec.bounds
    if not field.shape and "int" in field.dtype and int(high) - int(low) < np.iinfo(field.dtype).max:
        return discrete(int(high) - int(low) + 1, int(low), field.dtype)
    return box(field, low, high)


def _joined(pieces: list[tuple]) -> list[StepRecords]:
    return [StepRecords._make(pieces[0] if len(pieces) == 1 else concatenate(pieces))] if pieces else []


def _check_boundary(steps: StepRecords) -> None:
    if steps.reward[-1] != 0 or steps.discount[-1] == 0:
        raise AmbiguousError(
            "a LAST record has a reward or a discount of 0, so it is a real step and not a driver's boundary; "
            "read the file with --convention converter"
        )


def _driver_episode(steps: StepRecords) -> Episode:
    observations, length = steps.observation, len(steps.step_type)
    if steps.step_type[-1] == LAST:
        _check_boundary(steps)
        length -= 1
    elif leaves(steps.next_observation):
        observations = concatenate([observations, take(steps.next_observation, slice(-1, None))])
    return _episode(steps, observations, length, ended=steps.next_step_type[length - 1] == LAST)


def _episode(steps: StepRecords, observations: Tree, length: int, ended: bool) -> Episode:
    rows, terminated = slice(length), bool(ended and steps.discount[length - 1] == 0)
    infos = steps.info if isinstance(steps.info, dict) else {"policy_info": steps.info} if leaves(steps.info) else {}
    ending = terminated, bool(ended) and not terminated
    return Episode(observations, take(steps.action, rows), steps.reward[rows], *ending, infos=take(infos, rows))
