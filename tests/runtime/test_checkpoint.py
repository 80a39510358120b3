import logging
import os
import pickle
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from lab.runtime import checkpoint_file
from lab.runtime.checkpoint import Checkpoints, read_state, write_state
from lab.runtime.state import Segment
from lab.util.errors import DamagedFileError, InputError, LabError
from lab.util.paths import Prepath
from lab.util.processes import start_process


@pytest.fixture
def prepath(tmp_path):
    return Prepath(tmp_path, "run", 0, 0)


def segment(name, value, reads=None):
    def read():
        if reads is not None:
            reads.append(name)
        return {"x": np.full(100, value)}

    return Segment(name, read)


def segment_names(prepath):
    return sorted(path.stem for path in prepath.file("_resume_segments", "model").iterdir())


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=np.float32).reshape(3, 4).T,
        np.arange(10)[::-3],
        np.broadcast_to(np.uint8(7), (2, 3)),
        np.array(2.5),
        np.zeros((0, 4), dtype=np.float16),
        np.array([np.nan, -np.inf, -0.0]),
        np.array([True, False]),
        np.array([2**64 - 1], dtype=np.uint64),
        np.arange(3, dtype=">i4"),
    ],
)
def test_arrays_come_back_equal_and_writable(tmp_path, array):
    write_state(tmp_path / "s", {"parts": [{"x": array}]})
    loaded = read_state(tmp_path / "s")["parts"][0]["x"]
    assert (loaded.shape, loaded.dtype.name, loaded.flags.writeable) == (array.shape, array.dtype.name, True)
    np.testing.assert_array_equal(loaded, array)


def test_plain_values_keep_their_types_and_order(tmp_path):
    generator = np.random.default_rng(1)
    state = {"z": float("nan"), "rng": generator.bit_generator.state, "a": [None, True, "é", 0.1], "s": np.float32(0.1)}
    write_state(tmp_path / "s", state)
    loaded = read_state(tmp_path / "s")
    assert repr(loaded) == repr(state)


def test_arrays_lie_under_their_dotted_paths_even_when_two_are_spelt_alike(tmp_path):
    write_state(tmp_path / "s", {"a": {"b": np.array([1])}, "a.b": np.array([2])})
    assert safetensors.numpy.load_file(tmp_path / "s")["a.b"] == [1]
    assert read_state(tmp_path / "s") == {"a": {"b": [1]}, "a.b": [2]}


def test_equal_states_give_equal_bytes(tmp_path):
    matrix = np.arange(6.0).reshape(2, 3)
    write_state(tmp_path / "a", {"w": matrix, "n": (1, 2)})
    write_state(tmp_path / "b", {"w": np.asfortranarray(matrix), "n": [1, 2]})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("value", [object(), {1: 2}, np.array(["text"]), segment("a", 1)])
def test_what_cannot_be_saved_is_named(tmp_path, value):
    with pytest.raises(TypeError, match=r"memory\.0"):
        write_state(tmp_path / "s", {"memory": [value]})


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "marker",)

    (tmp_path / "s").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(DamagedFileError, match="not a checkpoint"):
        read_state(tmp_path / "s")
    assert not (tmp_path / "marker").exists()


def test_no_changed_byte_or_cut_goes_unnoticed(tmp_path):
    path = tmp_path / "s"
    write_state(path, {"step": 12, "w": np.arange(4, dtype=np.int32)})
    whole = path.read_bytes()
    for index in range(len(whole)):
        for content in (whole[:index], whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :]):
            path.write_bytes(content)
            with pytest.raises(DamagedFileError):
                read_state(path)


def test_a_newer_format_is_refused_rather_than_skipped(prepath, monkeypatch):
    checkpoints = Checkpoints(prepath)
    checkpoints.save({"step": 1})
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_file, "FORMAT", 2)
        checkpoints.save({"step": 2})
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        Checkpoints(prepath).load()


def test_segments_are_written_once_and_kept_while_either_checkpoint_needs_them(prepath):
    assert Checkpoints(prepath).load() is None
    checkpoints, reads = Checkpoints(prepath), []
    for names in ("ab", "bc", "cd"):
        checkpoints.save({"memory": [segment(name, ord(name), reads) for name in names]})
    assert reads == ["a", "b", "c", "d"]
    assert segment_names(prepath) == ["b", "c", "d"]

    resumed = Checkpoints(prepath)
    assert [part.read()["x"][0] for part in resumed.load()["memory"]] == [ord("c"), ord("d")]
    resumed.save({"memory": [segment("d", 0, reads), segment("b", 5, reads)]})
    assert reads[4:] == ["b"]  # the loaded state did not vouch for the file of that name
    assert Checkpoints(prepath).load()["memory"][1].read()["x"][0] == 5


@pytest.mark.parametrize("damage", [flip_last_byte, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("suffix", ["_resume.safetensors", "_resume_segments/b.safetensors"])
def test_damage_falls_back_to_the_checkpoint_before_and_says_so(prepath, caplog, damage, suffix):
    checkpoints = Checkpoints(prepath)
    checkpoints.save({"step": 1, "memory": [segment("a", 1)]})
    checkpoints.save({"step": 2, "memory": [segment("a", 1), segment("b", 2)]})
    damage(prepath.folder / "model" / f"run_t0_s0{suffix}")

    resumed = Checkpoints(prepath)
    with caplog.at_level(logging.WARNING):
        assert resumed.load()["step"] == 1
    assert "falling back" in caplog.text

    resumed.save({"step": 3})
    flip_last_byte(prepath.file("_resume.safetensors", "model"))
    assert Checkpoints(prepath).load()["step"] == 1  # the damaged one never took the good one's place


def test_losing_both_checkpoints_is_an_error_and_not_a_fresh_start(prepath):
    checkpoints = Checkpoints(prepath)
    for step in (1, 2):
        checkpoints.save({"step": step, "memory": segment("a", 1)})
    prepath.file("_resume_segments", "model").joinpath("a.safetensors").unlink()
    with pytest.raises(DamagedFileError, match=r"a\.safetensors.*missing"):
        Checkpoints(prepath).load()


def save_with_no_room(prepath):
    checkpoints = Checkpoints(prepath)
    checkpoints.load()
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    try:
        checkpoints.save({"step": 3, "memory": segment("c", 3), "w": np.zeros(10_000)})
    except LabError as error:
        os._exit(7 if "could not write" in str(error) else 1)


def save_and_die(prepath, renames_allowed):
    checkpoints = Checkpoints(prepath)
    checkpoints.load()
    replace, countdown = os.replace, iter(range(renames_allowed))

    def replace_or_die(*paths):
        if next(countdown, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(*paths)

    os.replace = replace_or_die
    checkpoints.save({"step": 3, "memory": segment("c", 3)})


@pytest.mark.parametrize(
    ("mishap", "arguments", "exit_code"),
    [(save_with_no_room, (), 7), *((save_and_die, (renames,), -signal.SIGKILL) for renames in range(4))],
)
def test_a_full_disk_or_a_kill_leaves_the_previous_checkpoint(prepath, mishap, arguments, exit_code):
    checkpoints = Checkpoints(prepath)
    checkpoints.save({"step": 1, "memory": segment("a", 1)})
    checkpoints.save({"step": 2, "memory": segment("b", 2)})
    process = start_process(mishap, prepath, *arguments)
    process.join()
    assert process.exitcode == exit_code
    state = Checkpoints(prepath).load()
    assert (state["step"], state["memory"].read()["x"][0]) == (2, 2)
