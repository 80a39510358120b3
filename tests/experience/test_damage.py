"""Damaged and hostile files get a clear error, and salvaging keeps what is sound."""

import json
import logging
import shutil
import struct
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest

from lab.experience import Recorder, load, save, validate
from lab.experience.formats.tfagents import sidecar
from lab.experience.formats.tfrecord import framing, wire
from lab.experience.schema import Field
from lab.util.errors import DamagedFileError, InputError, LabError
from tests.experience.helpers import FIXTURES, assert_same, numbered_episodes, run_json
from tests.experience.recording import SPACES, drive

RECORD_BYTES = 166  # in the CartPole fixture, whose episodes start at records 0, 39, 80, 96, 114 and 155


@pytest.fixture
def cartpole(tmp_path):
    return shutil.copytree(FIXTURES / "tfagents_cartpole", tmp_path / "data") / "cartpole.tfrecord"


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0x10
    path.write_bytes(content)


def header(length):
    return struct.pack("<Q", length) + framing.masked_crc(struct.pack("<Q", length))


@pytest.mark.parametrize("offset", [0, 5, 9, 60, RECORD_BYTES - 1])
def test_a_flipped_bit_costs_one_episode(cartpole, offset, capsys):
    for record in (50, 120):
        flip(cartpole, record * RECORD_BYTES + offset)
    with pytest.raises(DamagedFileError, match=r"cartpole\.tfrecord, record 50: .*checksum"):
        list(load(cartpole))
    status, report = run_json(capsys, "validate", cartpole)
    assert (status, [fault["record"] for fault in report["faults"]]) == (1, [50, 120])
    status, info = run_json(capsys, "info", cartpole, "--salvage")
    assert (status, info["episode_lengths"], info["lost_episodes"]) == (0, [38, 15, 17, 35], 2)


def test_a_cut_off_file(cartpole, tmp_path, capsys):
    cartpole.write_bytes(cartpole.read_bytes()[: 100 * RECORD_BYTES + 20])
    status, output = run_json(capsys, "convert", cartpole, tmp_path / "out")
    assert status == 1
    assert "record 100: the file is cut off" in output["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    assert run_json(capsys, "convert", cartpole, tmp_path / "out", "--salvage")[1]["episodes"] == 3


def test_a_missing_sidecar(cartpole):
    cartpole.with_name("cartpole.tfrecord.spec").unlink()
    with pytest.raises(DamagedFileError, match=r"cartpole\.tfrecord\.spec is missing"):
        load(cartpole)


def bomb(start, unit):
    packer = zlib.compressobj(1, wbits=31)
    piece = packer.compress(unit * (2**20 // len(unit))) + packer.flush()
    return zlib.compress(start, wbits=31) + piece * 4096  # 4 GiB


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda sound: header(2**62), "claims"),
        (lambda sound: sound + header(2**31) + bytes(100), "record 191: it claims 2147483648 bytes"),
        (lambda sound: bomb(b"", b"\0"), "checksum"),
        (lambda sound: bomb(header(2**32), b"\0"), "claims"),
        (lambda sound: bomb(b"", framing.frame([b""])), "lacks the feature"),
        (lambda sound: bomb(b"", sound[RECORD_BYTES : 2 * RECORD_BYTES]), "--max-episode-bytes"),
        (lambda sound: zlib.compress(sound, wbits=31)[:-30], "cut off"),
    ],
)
def test_absurd_lengths_and_bombs_stay_within_memory(cartpole, content, message):
    list(load(cartpole))  # so that compiling is not traced
    cartpole.write_bytes(content(cartpole.read_bytes()))
    tracemalloc.start()
    try:
        faults = validate(cartpole, max_record_bytes=2**22, max_episode_bytes=2**22).faults
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert message in str(faults[0])
    assert peak < 2**25


def test_hostile_sidecars(cartpole):
    nested = b"\xa2\x03\x00"
    for _ in range(2000):
        nested = wire.field(sidecar.TUPLE, wire.field(1, nested))
    huge = sidecar.encode(sidecar.TensorSpec(Field((2**40, 2**40), "float32")))
    for content, message in ((nested, "nested more than"), (huge, "over --max-record-bytes")):
        cartpole.with_name("cartpole.tfrecord.spec").write_bytes(framing.frame([content]))
        with pytest.raises(DamagedFileError, match=message):
            load(cartpole)


def mutate(content, random):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        start = random.integers(len(content) + 1)
        content[start : start + random.choice([0, 1, 1, 1, 8])] = random.bytes(random.choice([0, 1, 1, 1, 3]))
    return bytes(content)


def payloads(content):
    while content:
        length = int.from_bytes(content[:8], "little")
        yield content[12 : 12 + length]
        content = content[16 + length :]


@pytest.mark.parametrize(
    ("case", "pattern"),
    [
        ("tfagents_dict", "*.tfrecord"),
        ("tfagents_dict", "*.spec"),
        ("tfagents_images", "*.tfrecord"),
        ("worldmodels_latent_stats", "episode0.tfrecord"),
        ("ilc_raw_vector", "action.data"),
        ("minari_images", "metadata.json"),
    ],
)
def test_fuzzed_files_are_read_or_refused_on_purpose(case, pattern, tmp_path, caplog):
    """Records are mutated inside sound checksums, so that the parsers behind those are reached."""
    caplog.set_level(logging.ERROR)
    path = min(shutil.copytree(FIXTURES / case, tmp_path / case).rglob(pattern))
    target = path.parent if case == "ilc_raw_vector" else tmp_path
    original, random, refusals = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(100):
        if "tfrecord" in path.name:
            path.write_bytes(framing.frame(mutate(payload, random) for payload in payloads(original)))
        else:
            path.write_bytes(mutate(original, random))
        try:
            refusals += [fault.message for fault in validate(target).faults]
        except LabError as error:
            refusals.append(str(error))
    assert len(refusals) > 20
    assert not [message for message in refusals if "IndexError" in message or "MemoryError" in message]


def test_a_flipped_bit_in_a_chunk(tmp_path):
    with Recorder(tmp_path, *SPACES, 3) as recorder:
        drive(recorder, 0, 200)
    chunk = min(tmp_path.glob("*.npz"))
    flip(chunk, chunk.stat().st_size // 4)
    with pytest.raises(DamagedFileError, match="CRC"):
        list(load(tmp_path))


@pytest.mark.parametrize("kind", ["link", "virtual", "external", "huge", "cut"])
def test_hdf5_files_lead_nowhere_else(kind, tmp_path):
    path, secret = tmp_path / "data.hdf5", str(tmp_path / "secret.hdf5")
    save(numbered_episodes([4], final=False), path, "d4rl")
    with h5py.File(secret, "w") as file:
        file["values"] = np.ones((4, 2))
    with h5py.File(path, "a") as file:
        del file["observations"]
        if kind == "link":
            file["observations"] = h5py.ExternalLink(secret, "values")
        elif kind == "virtual":
            layout = h5py.VirtualLayout((4, 2), float)
            layout[:] = h5py.VirtualSource(secret, "values", (4, 2))
            file.create_virtual_dataset("observations", layout)
        elif kind == "external":
            file.create_dataset("observations", (4, 2), float, external=[(secret, 0, 64)])
        else:
            file.create_dataset("observations", (4, 2**40), float, chunks=(1, 8))
    if kind == "cut":
        path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(DamagedFileError, match={"huge": "max-episode-bytes", "cut": "truncated"}.get(kind, "followed")):
        list(load(path))


def test_minari_salvages_by_episode_and_refuses_newer_versions(tmp_path):
    save(numbered_episodes([2, 3, 4]), tmp_path)
    with h5py.File(tmp_path / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1/actions"]
    dataset = load(tmp_path, salvage=True)
    assert ([len(episode) for episode in dataset], len(dataset), len(dataset[1])) == ([2, 4], 2, 4)
    assert [fault.record for fault in dataset.faults] == [1]
    metadata = tmp_path / "data" / "metadata.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"lab_version": 99}))
    with pytest.raises(InputError, match="version 99"):
        load(tmp_path)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "ilc_raw_vector" / "raw_data" / "26-12-25_05-21-35", tmp_path / "läuf [1]")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\n" + text.replace(" ", "\t ").replace("\n", " \r\r")).encode("utf-8-sig"),
        lambda text: text.replace(" : ", ":").replace("0.91694", "+9.1694E-1").replace("-0.0", "\u22120.0").encode(),
    ],
)
def test_data_files_as_people_save_them(run, resave):
    expected = load(run)[0].actions
    (run / "Action.DATA").write_bytes(resave((run / "action.data").read_text()))
    (run / "action.data").unlink()
    assert_same(load(run)[0].actions, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.46530", "0,46530", "line 2 has '0,46530'.*point for decimals"),
        (" 0.46530", "", "line 2 has 2 numbers"),
        ("2 : 0.46530 -0.04422 -0.75056\n", "", "but action has 8"),
    ],
)
def test_faults_in_data_files_are_named(run, old, new, message):
    (run / "action.data").write_text((run / "action.data").read_text().replace(old, new))
    with pytest.raises(DamagedFileError, match=message):
        load(run)
