"""Every page's examples, run in order in an empty folder. Only training budgets are cut down.

A `text` block is not run, and the `bash` script has a test of its own. A YAML block that starts with a comment is saved
under the name that the comment gives.
"""

import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
import yaml

import lab
from lab.spec.jobs import read_jobs
from lab.spec.zoo.files import is_zoo_file
from tests.experiment.support import cli, spec_file, tiny

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```" in page.read_text("utf-8")]
PAGES.remove(ROOT / "docs/tutorial.md")  # which test_tutorial.py follows
RECORDINGS = ROOT / "tests/experience/fixtures"
SETTING_UP = ("make", "pip", ".")  # scripts/check_install.py covers installing

SHORT = ["env.max_frame=1100"]
EXTENSIONS = {"env.max_frame=2e5": "env.max_frame=1200", "dataset.max_step=2000": "dataset.max_step=110"}
BUDGETS = {
    "bc_pendulum": ["dataset.max_step=100"],
    "plant.yaml": ["dataset.max_step=10"],
    "rnd.yaml": [
        *("env.max_frame=70", "env.max_t=30", "agent.algorithm.time_horizon=64", "agent.algorithm.training_epoch=1"),
        *("meta.max_session=2", "meta.final_eval_episodes=1", "meta.engine=torch"),
    ],
    "tune.yaml": ["env.max_frame=20", "meta.max_trial=2", "meta.max_session=1", "meta.search_confirmation.trials=0"],
    "specs/world_model/cartpole_pixels.yaml": [
        *("agent.rollouts.episodes=6", "agent.vision.steps=5", "agent.memory.steps=5", "agent.memory.seq_len=4"),
        *("agent.controller.population=4", "env.max_frame=100", "meta.final_eval_episodes=1"),
    ],
}


def three_runs():
    for name in "ABC":
        folder = lab.train(tiny({"env.max_frame": 100}), workers=1).folder
        shutil.copytree(folder, name)


def datasets():
    lab.record("random", spec=tiny(), episodes=5, out="episodes")
    shutil.copytree(RECORDINGS / "tfagents_cartpole", "shards")
    shutil.copy(RECORDINGS / "d4rl_flat/dataset.hdf5", "hopper.hdf5")


def saved_model():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env("Pendulum-v1"))
    PPO("MlpPolicy", env, device="cpu").save("model.zip")
    env.save("vecnormalize.pkl")


def plant_log():
    rows = [f"{day},{hour},{50 + day},0,{('idle', 'pump')[hour]},{-hour}" for day in range(9) for hour in (0, 1)]
    Path("log.csv").write_text("\n".join(["day,hour,price,water,order,euros", *rows]))


# What a page takes for granted that its reader has.
GIVEN = {
    "analysis.md": three_runs,
    "datasets.md": datasets,
    "tables.md": plant_log,
    "stable-baselines3.md": saved_model,
    "own-algorithm.md": lambda: shutil.copy(ROOT / "docs/examples/munchausen.py", "."),
}


def figure_and_table():
    table = Path("rnd.tex").read_text("utf-8")
    assert Path("rnd.pdf").read_bytes().startswith(b"%PDF") and Path("data/rnd/rnd_comparison.html").is_file()
    assert all(word in table for word in ("PPO + RND", "CartPole-v1", "Acrobot-v1", "MountainCar-v0"))
    assert list(lab.compare("data/rnd").table().query("env != 'all'")["sessions"]) == [2] * 6


# What a page promises that its reader then has.
PROMISED = {"comparisons.md": figure_and_table}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    GIVEN.get(page.name, lambda: None)()
    names = {"__name__": "__main__"}
    runners = {"sh": run_commands, "python": lambda code: run_python(code, names), "yaml": load_spec, "json": load_jobs}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        assert language in (*runners, "text", "bash"), f"a block needs a language:\n{block}"
        if language == "python":
            block = filled_in(block)
        if language in runners:
            runners[language](block)
    PROMISED.get(page.name, lambda: None)()


def filled_in(text):
    if "NEW_PLACE" in text:
        shutil.copytree("data/datasets/pendulum", "NEW_PLACE")
    if "FOLDER" not in text:
        return text
    runs = [*Path().glob("data/*/best_spec.json")] or Path().glob("data/*/*_t0_spec.json")
    return text.replace("FOLDER", str(max(runs, key=lambda path: path.stat().st_mtime_ns).parent))


def run_python(code, names):
    train = lab.train

    def train_briefly(spec=None, *, settings=(), **options):
        budget = {"env.max_frame": 1200 if "resume" in options else 1100}
        workers = (
            None if isinstance(spec, dict) else 1
        )  # a dict may hold the page's classes, which the default must run
        return train(spec, settings=dict(settings) | budget, **{"workers": workers} | options)

    with mock.patch.object(lab, "train", train_briefly):
        exec(code, names)


def run_commands(block):
    for line in block.splitlines():
        program, *words = (EXTENSIONS.get(word, word) for word in shlex.split(filled_in(line), comments=True))
        if program in SETTING_UP:
            continue
        script, *words = words
        if script != "run_lab.py":  # benchmarks take minutes, so only their options are looked up
            source = (ROOT / script).read_text()
            assert [word for word in words if word.startswith("--") and f'"{word}"' not in source] == []
            continue
        if {"train", "search"} & set(words):
            cuts = next((cuts for word, cuts in BUDGETS.items() if word in words), SHORT)
            words += [f"--set={cut}" for cut in cuts]
        if any(re.match("(train|search|fork)(@|$)", word) for word in words):
            words.append("--workers=1")
        ran = cli(*words)
        assert ran.status == 0, f"{line}\n{ran.err}"


def load_spec(block):
    """Validate a whole spec, or a part of one in its place."""
    if named := re.match(r"# (\S+\.ya?ml)\n", block):
        Path(named[1]).write_text(block)
    data = yaml.safe_load(block)
    if is_zoo_file(data):
        return
    if "agent" in data:
        Path("example.yaml").write_text(block)
        lab.load_spec("example.yaml", settings={"env": "CartPole-v1"} if "${env}" in block else {})
    else:
        places = {"explore_var_spec": "agent.algorithm.explore_var_spec", "wrappers": "env.wrappers"}
        settings = {places.get(key, key): value for key, value in data.items()}
        lab.load_spec(spec_file(Path(), algorithm={"name": "DQN"}), settings=settings)


def load_jobs(block):
    Path("jobs.json").write_text(block)
    for file, name, _ in read_jobs("jobs.json"):
        lab.load_spec(file, name)
