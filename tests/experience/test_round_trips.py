"""Generated episodes come back from each format with all that the format claims to keep."""

import tempfile
import zlib
from dataclasses import replace

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.experience import Dataset, Episode, load, save
from lab.experience.formats.tfrecord import framing, wire
from lab.experience.schema import Field
from lab.experience.spaces import space_from_json, space_to_json
from lab.util.trees import map_tree, stack, take
from tests.experience.helpers import FIXTURES, assert_same, numbered_episodes

DTYPES = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16"]
SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
VECTORS = st.integers(1, 4).map(lambda size: Field((size,), "float32"))
ENDINGS = [(True, False), (False, True)]
quick = settings(max_examples=15, derandomize=True, deadline=None, database=None)


def trees(dtypes):
    return st.recursive(
        st.builds(Field, SHAPES, st.sampled_from(dtypes)),
        lambda part: st.dictionaries(st.sampled_from(["a", "b c", "é"]), part, min_size=1) | st.tuples(part, part),
        max_leaves=4,
    )


@st.composite
def datasets(draw, fields, endings, final, outcomes=(None,)):
    random = np.random.default_rng(draw(st.integers(0, 99)))
    observation, action = draw(fields), draw(fields)

    def values(tree, rows):
        def column(field):
            if "float" in field.dtype:
                return random.normal(size=(rows, *field.shape)).astype(field.dtype)
            return random.integers(-(2**63), 2**63, (rows, *field.shape)).astype(field.dtype)

        return map_tree(column, tree)

    return [
        Episode(
            values(observation, length + draw(st.sampled_from(final))),
            values(action, length),
            values(Field((), "float32"), length),
            *draw(st.sampled_from(endings)),
            outcome=draw(st.sampled_from(outcomes)),
            infos=values({"cost": Field((2,), "float32")}, length),
        )
        for length in draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    ]


def round_trip(episodes, to, kept, read=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        saved = save(episodes, folder, to, **options)
        found = list(load(folder, **(read or {})))
    for back, original in zip(found, episodes, strict=True):
        assert_same((back.observations, back.actions), (original.observations, original.actions))
        assert back.rewards.tolist() == original.rewards.tolist()
        for name in kept:
            assert_same(getattr(back, name), getattr(original, name))
    return saved.losses


@quick
@given(
    datasets(
        trees([*DTYPES, "bool", "uint64"]),
        [*ENDINGS, (True, True), (False, False), (None, None)],
        [True, False],
        [None, "success", "failure"],
    )
)
def test_minari(episodes):
    round_trip(episodes, "minari", ["terminated", "truncated", "outcome", "infos"])


@quick
@given(datasets(trees(DTYPES), [*ENDINGS, (False, False)], [False]), st.booleans())
def test_tfagents_without_boundaries(episodes, gzip):
    assert not round_trip(episodes, "tfagents", ["terminated", "truncated", "infos"], gzip=gzip)


@quick
@given(datasets(trees(DTYPES), ENDINGS, [True]), st.booleans())
def test_tfagents_driver(episodes, transitions):
    assert not round_trip(episodes, "tfagents", ["terminated", "truncated", "infos"], transitions=transitions)


@quick
@given(datasets(trees(DTYPES), ENDINGS, [False]), st.booleans())
def test_tfagents_converter(episodes, transitions):
    kept = ["terminated", "truncated", "infos"]
    assert not round_trip(episodes, "tfagents", kept, transitions=transitions, convention="converter")


@quick
@given(st.booleans().flatmap(lambda final: datasets(trees([*DTYPES, "bool"]), [*ENDINGS, (True, True)], [final])))
def test_d4rl(episodes):
    assert not round_trip(episodes, "d4rl", ["terminated", "truncated", "infos"])


@quick
@given(datasets(st.builds(Field, SHAPES, st.just("float32")), [(None, None)], [False]), st.booleans())
def test_plain_tfrecord(episodes, gzip):
    shapes = {"observation": episodes[0].observations.shape[1:], "action": episodes[0].actions.shape[1:]}
    round_trip(episodes, "tfrecord", ["terminated"], {"shapes": shapes}, gzip=gzip)


@quick
@given(datasets(VECTORS, [(True, False)], [False], ["success", "failure"]))
def test_runs_and_their_hdf5(episodes):
    assert not round_trip(episodes, "runs", ["terminated", "truncated", "outcome", "infos"])
    assert round_trip(episodes, "hdf5", ["terminated", "truncated", "outcome"]) == {"infos: dropped": len(episodes)}


@pytest.mark.parametrize(
    ("to", "options", "losses"),
    [
        ("minari", {"jpeg": True}, ["JPEG"]),
        ("tfagents", {"jpeg": True}, ["JPEG"]),
        ("tfagents", {"convention": "converter"}, ["final observation"]),
        ("tfrecord", {}, ["final observation", "kind of ending", "--shape observation=32,32,3", "uint8"]),
        ("runs", {}, ["JPEG", "final observation", "kind of ending"]),
        ("hdf5", {}, ["final observation", "kind of ending", "channels"]),
    ],
)
def test_a_conversion_says_what_it_loses(to, options, losses, tmp_path):
    source = load(FIXTURES / "minari_images")
    said = " ".join(save(source, tmp_path / "out", to, **options).losses)
    assert all(loss in said for loss in losses)
    if "JPEG" in losses:
        back = load(tmp_path / "out")[0].observations[0]
        assert np.abs(back.astype(int) - source[0].observations[0]).max() <= 8


@pytest.mark.parametrize("jpeg", [False, True])
def test_real_minari_opens_what_we_write(jpeg, tmp_path):
    parts = (spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 5]), spaces.Text(4))
    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (32, 32, 3), np.uint8), rest=spaces.Tuple(parts), seed=0)
    action_space = spaces.Box(-2, 2, (1,))
    episodes = []
    for episode in numbered_episodes([3, 1, 2]):
        observations = stack([observation_space.sample() for _ in episode.observations])
        observations["camera"][:] = 100 + len(episode)
        episodes.append(replace(episode, observations=observations))
    save(Dataset.from_episodes(episodes, observation_space, action_space), tmp_path / "mixed-v1", jpeg=jpeg)
    theirs = minari.MinariDataset(tmp_path / "mixed-v1" / "data")
    assert (theirs.id, theirs.total_episodes, theirs.total_steps) == ("mixed-v1", 3, 6)
    assert (theirs.observation_space, theirs.action_space) == (observation_space, action_space)
    for found, ours, episode in zip(theirs.iterate_episodes(), load(tmp_path), episodes, strict=True):
        assert_same((found.observations, found.actions), (episode.observations, episode.actions))
        assert_same(ours.observations, episode.observations)
        assert_same((found.terminations, found.truncations), (episode.terminations, episode.truncations))
        assert found.rewards.tolist() == episode.rewards.tolist()
    assert space_from_json(space_to_json(observation_space, compact=True)) == observation_space


def test_zlib_joined_gzip_and_unpacked_values_are_read(tmp_path):
    def feature(name, kind, values):
        return wire.field(1, wire.field(2, wire.field(kind, values)) + wire.field(1, name))

    floats = b"".join(b"\x0d" + np.float32(value).tobytes() for value in (1.5, -2))
    integers = wire.number_field(1, -7) + wire.field(1, wire.varint(300))
    record = framing.frame([wire.field(1, feature(b"observation", 2, floats) + feature(b"action", 3, integers))])
    (tmp_path / "zlib").write_bytes(zlib.compress(record * 2))
    (tmp_path / "joined").write_bytes(zlib.compress(record, wbits=31) * 2)
    assert [(e.observations.tolist(), e.actions.tolist()) for e in load(tmp_path)] == [
        ([[1.5, -2]] * 2, [[-7, 300]] * 2)
    ] * 2


def test_framing_has_the_published_checksums():
    assert framing.masked_crc(b"123456789") == (0xC78AB0E5).to_bytes(4, "little")
    assert framing.frame([b""]).hex() == "000000000000000029039807d8ea82a2"


def test_episodes_cross_the_readers_blocks(tmp_path):
    episodes = numbered_episodes([9000, 1, 8000, 30])
    save(episodes, tmp_path / "long.tfrecord", "tfagents")
    assert load(tmp_path).fingerprint == Dataset.from_episodes(episodes).fingerprint


def test_an_ambiguous_convention_is_said_and_an_option_settles_it(tmp_path):
    silent = [replace(e, rewards=0 * e.rewards, terminated=False, truncated=True) for e in numbered_episodes([3, 4])]
    save(silent, tmp_path, "tfagents")
    dataset = load(tmp_path)
    assert [len(episode) for episode in dataset] == [3, 4]
    assert "--convention" in dataset.notes[0]
    assert [len(episode) for episode in load(tmp_path, convention="converter")] == [4, 5]


def test_d4rl_without_timeouts_takes_a_step_limit(tmp_path):
    with h5py.File(tmp_path / "old.hdf5", "w") as file:
        file.update(observations=np.zeros((9, 2)), actions=np.zeros((9, 1)), rewards=np.ones(9))
        file["terminals"] = np.arange(9) == 5
    assert "--max-episode-steps" in load(tmp_path).notes[0]
    found = [(len(e), e.terminated, e.truncated) for e in load(tmp_path, max_episode_steps=4)]
    assert found == [(4, False, True), (2, True, False), (3, False, False)]


def test_spaces_are_stored_or_inferred_and_episodes_are_indexed():
    assert load(FIXTURES / "tfagents_cartpole").action_space == spaces.Discrete(2)
    assert load(FIXTURES / "d4rl_flat").action_space == spaces.Box(-1, 1, (2,))
    for case in ("tfagents_cartpole", "ilc_hdf5_vector", "minari_box"):
        dataset = load(FIXTURES / case)
        assert_same(dataset[-2].actions, list(dataset)[-2].actions)
    episodes = numbered_episodes([3, 4])
    changed = [episodes[0], replace(episodes[1], actions=take(episodes[1].actions, slice(None, None, -1)))]
    assert Dataset.from_episodes(episodes).fingerprint != Dataset.from_episodes(changed).fingerprint
