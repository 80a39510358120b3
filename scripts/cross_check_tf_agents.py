"""Check the lab's TFRecords against TensorFlow and TF-Agents, in both directions.

    python scripts/cross_check_tf_agents.py [--venv FOLDER]

TF-Agents 0.19 needs Python 3.11 or older and an old NumPy, so it gets a virtual environment of its own, which is made
on first use. The other half of the check, `tf_agents_side.py`, runs in there.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.experience import Episode, load, save
from lab.util.paths import cache_folder
from lab.util.trees import concatenate, leaves

REQUIREMENTS = ["tensorflow-cpu==2.15.*", "tf-agents==0.19.0"]
OTHER_SIDE = Path(__file__).with_name("tf_agents_side.py")
DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16")
JPEG_TOLERANCE = 8


def peer_python(folder: Path | None = None, python: str = sys.executable) -> Path:
    """The Python of an environment that has TensorFlow and TF-Agents."""
    folder = folder or cache_folder() / "tf-agents-venv"
    executable, ready = folder / "bin" / "python", folder / "requirements.txt"
    if not ready.exists() or ready.read_text().split() != REQUIREMENTS:
        print(f"Installing {' '.join(REQUIREMENTS)} into {folder}", file=sys.stderr)
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([executable, "-m", "pip", "install", "-q", *REQUIREMENTS], check=True, stdout=sys.stderr)
        ready.write_text("\n".join(REQUIREMENTS))
    return executable


def run_peer(python: Path, *arguments: object) -> str:
    """Run a command of `tf_agents_side.py`, on one thread and with no cloud look-ups, and return its output."""
    settings = {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [python, OTHER_SIDE, *map(str, arguments)], env=os.environ | settings, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"TF-Agents failed:\n{done.stderr[-3000:]}")
    return done.stdout


def make_episodes() -> list[Episode]:
    random = np.random.default_rng(0)
    ramp = np.add.outer(np.arange(16), np.arange(24))[..., None] * np.array([1, 2, 3])

    def episode(length: int, terminated: bool) -> Episode:
        numbers = {name: random.uniform(-100, 100, (length + 1, 2, 3)).astype(int).astype(name) for name in DTYPES}
        camera = (ramp + random.integers(100, size=(length + 1, 1, 1, 1))).astype(np.uint8)
        observations = {"numbers": numbers, "pair": (camera, random.normal(size=length + 1).astype(np.float32))}
        rewards, infos = random.normal(size=length).astype(np.float32), {"log_probability": random.normal(size=length)}
        return Episode(observations, random.integers(5, size=length), rewards, terminated, not terminated, infos=infos)

    return [episode(5, True), episode(1, False), episode(1, True), episode(7, False)]


def compare(name: str, found: dict[str, np.ndarray], expected: dict[str, np.ndarray], jpeg: bool) -> None:
    for path, column in expected.items():
        if jpeg and path.endswith("pair/0"):
            np.testing.assert_allclose(found[path].astype(int), column, atol=JPEG_TOLERANCE, err_msg=f"{name}: {path}")
        else:
            np.testing.assert_array_equal(found[path], column, strict=True, err_msg=f"{name}: {path}")


def check_trajectories(name: str, seen: dict[str, np.ndarray], episodes: list[Episode]) -> None:
    """`seen` is what TF-Agents read, as trajectories, with its own verdict on each record."""
    steps = np.ones_like(seen["is_boundary"]) if "converter" in name else ~seen["is_boundary"]
    rows = slice(-1) if "converter" in name else slice(None)
    observed = [
        {path: column[rows] for path, column in leaves(e.observations, "observation").items()} for e in episodes
    ]
    compare(name, seen, concatenate(observed), "jpeg" in name)
    acted = [
        {"action": e.actions, "reward": e.rewards, "discount": 1 - e.terminations.astype(np.float32)}
        | leaves(e.infos, "policy_info")
        for e in episodes
    ]
    compare(name, {path: column[steps] for path, column in seen.items()}, concatenate(acted), jpeg=False)
    ends = seen["is_boundary"] if "converter" in name else seen["is_last"][steps]
    np.testing.assert_array_equal(np.flatnonzero(ends) + 1, np.cumsum([len(episode) for episode in episodes]))


def check_read_back(name: str, path: Path, episodes: list[Episode]) -> None:
    for found, expected in zip(load(path), episodes, strict=True):
        columns = [leaves((each.observations, each.actions, each.rewards, each.infos)) for each in (found, expected)]
        if "converter" in name:
            columns[1] = {key: column[: len(expected)] for key, column in columns[1].items()}
        compare(name, *columns, "jpeg" in name)
        assert (found.terminated, found.truncated) == (expected.terminated, expected.truncated), name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--venv", type=Path, help="where TF-Agents is, or is to be, installed")
    parser.add_argument("--python", default=sys.executable, help="a Python 3.11 to make that environment with")
    arguments = parser.parse_args()
    python, episodes = peer_python(arguments.venv, arguments.python), make_episodes()
    cases = {
        "trajectories": {},
        "transitions": {"transitions": True},
        "converter_trajectories": {"convention": "converter"},
        "converter_transitions": {"convention": "converter", "transitions": True},
        "jpeg": {"jpeg": True},
        "gzip": {"gzip": True},
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, options in cases.items():
            save(episodes, folder / f"{name}.tfrecord", "tfagents", **options)
        save(episodes[:1], folder / "plain", "tfrecord", gzip=True)
        print(run_peer(python, "cross-check", folder).strip())
        for name in cases:
            check_trajectories(name, dict(np.load(folder / f"{name}.npz")), episodes)
            check_read_back(name, folder / f"{name}.rewritten", episodes)
            print(f"ok  {name}: read by TF-Agents, written again by its observer, and read back")
        first = episodes[0]
        plain = leaves({"observation": first.observations, "action": first.actions, "reward": first.rewards})
        plain = {
            path: column[: len(first)].reshape(len(first), -1).astype(np.float32) for path, column in plain.items()
        }
        compare("plain", dict(np.load(folder / "plain.npz")), plain, jpeg=False)
        print("ok  plain TFRecord: read by TensorFlow")


if __name__ == "__main__":
    main()
