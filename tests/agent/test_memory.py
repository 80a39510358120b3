import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.agent.actions import describe_actions
from lab.agent.memory.config import ReplayConfig
from lab.agent.memory.priorities import Priorities
from lab.agent.memory.replay import Replay
from lab.agent.memory.rollout import Episodes, Rollout
from lab.agent.observations import Observations
from lab.agent.records import Transition
from lab.engine import Engine
from lab.runtime.checkpoint import Checkpoints, write_state
from lab.util.errors import InputError
from lab.util.paths import Prepath
from tests.agent.helpers import make_stage, quick_agent, through_disk, toy, trained

NUMBER = Observations(spaces.Box(-np.inf, np.inf, (1,)))
ATARI = Observations(spaces.Box(0, 255, (84, 84), np.uint8), history=4)


def make_replay(max_size, observations=NUMBER, num_envs=1, n_step=1, prioritised=False, **config):
    config, actions = ReplayConfig(max_size=max_size, **config), describe_actions(spaces.Discrete(2))
    return Replay(config, observations, actions, num_envs, gamma=0.9, n_step=n_step, prioritised=prioritised)


def transition(before, after, reward=0.0, starts=False, terminal=False, ended=False):
    num_envs = len(next(iter(before.values())))
    starts, terminal, ended = (np.broadcast_to(flag, num_envs).astype(bool) for flag in (starts, terminal, ended))
    action, reward = np.zeros((num_envs, 1), np.int64), np.broadcast_to(reward, num_envs).astype(np.float32)
    return Transition(
        before, before, None, starts, action, None, reward, terminal, ended | terminal, after, after, None
    )


def count(number, **fields):
    before = np.reshape(number, (-1, 1)).astype(np.float32)
    return transition({"vector": before}, {"vector": before + 1}, **fields)


def test_a_timed_out_episode_keeps_its_last_observation():
    replay = trained(quick_agent("DQN"), toy("Counter"), 9).algorithm.replay
    batch = replay.read(np.arange(9))
    assert batch.observation["vector"].ravel().tolist() == [0, 1, 2] * 3
    assert batch.next_observation["vector"].ravel().tolist() == [1, 2, 3] * 3
    assert batch.discount == pytest.approx(0.99)


def test_a_full_replay_resumes_with_its_cursor_priorities_and_next_batch(tmp_path):
    saved, loaded = (make_replay(100, prioritised=True) for _ in range(2))
    for number in range(130):
        saved.add(count(number))
    _, indices = saved.sample(np.random.default_rng(0), 0)
    saved.reprioritise(indices, torch.arange(64.0))
    loaded.load_state_dict(through_disk(saved.state_dict(), tmp_path))
    assert (len(loaded), loaded.ring.added % loaded.capacity) == (100, 30)
    np.testing.assert_array_equal(loaded.priorities.tree, saved.priorities.tree)
    np.testing.assert_equal(*(replay.sample(np.random.default_rng(1), 0) for replay in (loaded, saved)))


def test_a_replay_kept_on_the_device_gives_the_same_batches():
    observations = Observations(NUMBER.space, normalise=True, clip=1.0)
    observations.normaliser.update(np.array([[0], [30]]))
    plain, mirrored = (make_replay(10, observations) for _ in range(2))
    mirrored.keep_on(torch.device("cpu"))
    for first in (0, 7, 14):
        for replay in (plain, mirrored):
            replay.add(count(np.arange(first, first + 7)))
        expected, found = (replay.read(np.arange(7)).next_observation["vector"] for replay in (plain, mirrored))
        assert torch.from_numpy(expected).equal(found)


def test_a_checkpoint_writes_only_what_is_new(tmp_path):
    replay, checkpoints = make_replay(8000), Checkpoints(Prepath(tmp_path, "test", 0, 0))

    def add_and_save(steps):
        replay.add(count(np.arange(steps)))
        before = {(path, path.stat().st_ino) for path in tmp_path.rglob("*.safetensors")}
        checkpoints.save(replay.state_dict())
        old = {inode for _, inode in before}
        return sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors") if path.stat().st_ino not in old)

    assert add_and_save(8000) > 6 * add_and_save(1000)


@pytest.mark.parametrize(("terminal", "target"), [(False, 10.9), (True, 2.8)])
def test_a_shortened_n_step_return_gets_its_own_discount(terminal, target):
    replay = make_replay(10, n_step=3)
    for step in (
        count(0, reward=1),
        count(1, reward=2, ended=True, terminal=terminal),
        count(0, reward=9, starts=True),
    ):
        replay.add(step)
    batch = replay.read(np.array([0]))
    assert batch.reward + 10 * batch.discount == pytest.approx(target)
    assert batch.next_observation["vector"] == 2


def test_n_step_windows_stop_at_the_write_cursor():
    replay = make_replay(5, n_step=3)
    for number in range(7):
        replay.add(count(number, reward=number))
    batch = replay.read(np.arange(5))
    assert batch.observation["vector"].ravel().tolist() == [5, 6, 2, 3, 4]
    assert batch.next_observation["vector"].ravel().tolist() == [7, 7, 5, 6, 7]
    assert batch.reward[:2] == pytest.approx([5 + 0.9 * 6, 6])


def test_priorities_set_frequencies_and_weights():
    priorities = Priorities(4)
    priorities.assign(np.arange(4), np.array([1.0, 2, 3, 4]))
    assert np.bincount(priorities.find((np.arange(1000) + 0.5) / 1000)).tolist() == [100, 200, 300, 400]
    assert priorities.weights(np.arange(4), beta=1) == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4])


def test_the_sum_tree_never_returns_an_empty_row():
    priorities = Priorities(500)
    priorities.assign(np.arange(100), np.random.default_rng(0).lognormal(0, 3, 100))
    assert priorities.find(np.array([np.nextafter(1, 0), 1, 1 + 1e-9])).tolist() == [99, 99, 99]


def test_combined_replay_always_holds_the_newest_steps():
    replay = make_replay(100, num_envs=2, use_cer=True, batch_size=8)
    for number in range(0, 130, 2):
        replay.add(count([number, number + 1]))
    assert replay.sample(np.random.default_rng(0), 0)[0].observation["vector"][-2:].ravel().tolist() == [128, 129]


def test_100_000_atari_steps_take_under_0_8_gigabytes():
    replay = make_replay(100_000, ATARI, num_envs=8)
    rings = [replay.ring, *(store.ring for store in replay.frames.values())]
    assert 0.7e9 < sum(array.nbytes for ring in rings for array in ring.arrays.values()) < 0.72e9


def test_a_replay_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"max_size: 1,000,000,000 frames need 7\.0\d TB"):
        make_replay(10**9, ATARI)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    num_envs=st.integers(1, 3),
    history=st.integers(1, 4),
    rows=st.integers(1, 12),
    steps=st.integers(1, 40),
    seed=st.integers(0, 99),
)
def test_sampled_stacks_are_those_that_were_seen(num_envs, history, rows, steps, seed, tmp_path_factory):
    rng = np.random.default_rng(seed)
    observations = Observations(spaces.Box(0, 255, (8, 8, 2), np.uint8), history)
    replay, loaded = (make_replay(rows * num_envs, observations, num_envs) for _ in range(2))

    def look():
        return observations.encode(rng.integers(0, 256, (num_envs, 8, 8, 2), np.uint8))

    stack, starts, seen = observations.remember(None, look()), np.ones(num_envs, bool), []
    for _ in range(steps):
        ended, after = rng.random(num_envs) < 0.3, observations.remember(stack, look())
        replay.add(transition(stack, after, starts=starts, ended=ended))
        seen += zip(stack["image0"], after["image0"], strict=True)
        fresh = observations.remember(None, look())["image0"]
        stack, starts = {"image0": np.where(ended[:, None, None, None], fresh, after["image0"])}, ended
    loaded.load_state_dict(through_disk(replay.state_dict(), tmp_path_factory.mktemp("replay")))
    kept = np.arange(len(seen))[-len(replay) :]
    loaded.keep_on(torch.device("cpu"))
    for memory in (replay, loaded):
        batch = memory.read(kept % replay.capacity)
        np.testing.assert_array_equal(
            np.stack([batch.observation["image0"], batch.next_observation["image0"]], 1), np.array(seen)[kept]
        )


@pytest.mark.parametrize("whole_vectors", [False, True])
def test_stacked_vectors_are_those_that_were_seen(whole_vectors, tmp_path):
    """Whole stacks are how the first release saved them. The first episode is joined in its middle."""
    rng, observations = np.random.default_rng(0), Observations(spaces.Box(0, 1, (3,)), history=4)
    replay, loaded = (make_replay(40, observations, num_envs=2) for _ in range(2))
    if whole_vectors:
        replay._allocate(whole_vectors=True)
    stack, starts, seen = {"vector": rng.random((2, 12), np.float32)}, True, []
    for step in range(30):
        if step == 15:
            loaded.load_state_dict(through_disk(replay.state_dict(), tmp_path))
            replay = loaded
        newest, ended = {"vector": rng.random((2, 3), np.float32)}, rng.random(2) < 0.2
        after = observations.remember(stack, newest)
        replay.add(transition(stack, after, starts=starts, ended=ended))
        seen += zip(stack["vector"], after["vector"], strict=True)
        stack, starts = observations.remember(stack, newest, ended), ended
        kept = np.arange(len(seen))[-40:]
        batch = replay.read(kept % 40)
        found = np.stack([batch.observation["vector"], batch.next_observation["vector"]], 1)
        np.testing.assert_array_equal(found, np.array(seen)[kept])


def test_a_stacked_vector_is_stored_once():
    replay = make_replay(10_000, Observations(spaces.Box(0, 1, (100,)), history=4))
    rings = [replay.ring, *(store.ring for store in replay.frames.values())]
    assert sum(array.nbytes for ring in rings for array in ring.arrays.values()) < 1.05 * 10_000 * 400


def test_an_episodic_rollout_hands_over_each_whole_episode_once():
    rollout, taken, starts = Rollout(2, 2, "episodes"), [], [True, True]
    for time, ended in enumerate([[1, 0], [1, 0], [0, 1], [1, 0]]):
        if rollout.add(count([time, 10 + time], starts=starts, ended=ended)):
            batch = rollout.take()
            taken.append(sorted(batch.observation["vector"][batch.rows].ravel().tolist()))
        starts = ended
    assert taken == [[0, 1], [2, 3, 10, 11, 12]]


def test_the_cross_entropy_filter_keeps_the_best_episodes():
    rollout = Rollout(1, 4, "episodes", quantile=0.5)
    for number, reward in enumerate([3, 1, 4, 2]):
        rollout.add(count(number, reward=reward, starts=True, terminal=True))
    assert rollout.take().rows.tolist() == [0, 2]


def test_a_rollout_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"rollout: 2,000,000,000,000 frames need [\d.]+ TB"):
        make_stage(quick_agent("PPO", algorithm={"time_horizon": 10**12}), toy("Counter", num_envs=2))


def test_steps_in_progress_are_not_saved_with_every_stack_twice(tmp_path):
    rollout, episodes = Rollout(1, 200, "steps"), Episodes(ATARI, 1)
    stack = {"image0": np.zeros((1, 4, 84, 84), np.uint8)}
    for memory, frames_per_step in ((rollout, 4), (episodes, 2)):
        for _ in range(100):
            memory.add(transition(stack, stack))
        write_state(tmp_path / "state", memory.state_dict())
        assert (tmp_path / "state").stat().st_size / (100 * 84 * 84) == pytest.approx(frames_per_step, abs=0.1)


def test_replayed_priorities_have_numpys_bits():
    plain, replayed, engine = Priorities(300), Priorities(300), Engine("fused")
    replayed.capture(engine)
    rng = np.random.default_rng(0)
    for count in (300, 1, 64, 70, 64, 64, 64):
        indices, priorities, fractions = rng.integers(300, size=count), rng.random(count), rng.random(32)
        for each in (plain, replayed):
            each.assign(indices, priorities)
        np.testing.assert_equal((replayed.tree, replayed.find(fractions)), (plain.tree, plain.find(fractions)))
    assert [step.history.calls for step in engine.steps.values()] == [7, 7] and not engine.seconds
