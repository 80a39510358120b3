"""Only what a spec names, and what that imports, comes from the current folder."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.util.files import write
from lab.util.imports import import_module, import_object
from lab.util.parallel import parallel_map
from lab.util.users_modules import users_modules
from tests.experiment.support import ROOT, spec_file

MARKS = "open(__file__ + '.ran', 'w').close()"
OPTIONAL_IMPORT = "def try_extra():\n    try:\n        import unasked\n    except ImportError:\n        return 'absent'"
MINE = """
import multiprocessing
import installed_library
from own_parts.first import ONE
def later():
    import own_later
    return ONE + own_later.TWO
def double(number):
    assert installed_library.try_extra() == "absent"
    return number * (later() - ONE)
def spawn():
    process = multiprocessing.get_context("spawn").Process(target=double, args=(1,))
    process.start()
    process.join()
    return process.exitcode
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "current"
    write(folder / "own_main.py", MINE)
    write(folder / "own_parts/first.py", "ONE = 1")
    write(folder / "own_later.py", "TWO = 2")
    write(folder / "unasked.py", MARKS)
    write(tmp_path / "site/installed_library.py", OPTIONAL_IMPORT)
    monkeypatch.setattr(sys, "path", [*filter(None, sys.path), str(tmp_path / "site"), str(ROOT)])
    monkeypatch.chdir(folder)
    yield folder
    for name in [name for name in sys.modules if name.startswith(("own_", "installed_library"))]:
        del sys.modules[name]
    users_modules.homes.clear()


def ran(folder):
    return sorted(path.name for path in folder.rglob("*.ran"))


def test_a_named_module_imports_its_neighbours_but_a_library_does_not(folder):
    write(folder / "installed_library.py", MARKS)
    assert import_object("own_main:later")() == 3
    assert import_object("installed_library:try_extra")() == "absent"
    assert find_spec("unasked") is None
    assert ran(folder) == []


def test_workers_import_the_same_and_start_without_the_folder(folder):
    for name in ("signal", "pickle", "threading", "org"):
        write(folder / f"{name}.py", MARKS)
    assert parallel_map(import_module("own_main").double, [1, 2], workers=2) == [2, 4]
    assert ran(folder) == []


def test_a_process_that_the_users_code_spawns_finds_that_code(folder):
    assert import_module("own_main").spawn() == 0


def test_an_entry_point_that_a_named_module_registers_is_found(folder, monkeypatch):
    import gymnasium

    monkeypatch.setitem(gymnasium.registry, "OwnMaze-v0", None)
    del gymnasium.registry["OwnMaze-v0"]
    write(folder / "own_ids.py", "import gymnasium\ngymnasium.register('OwnMaze-v0', 'own_maze:Maze')")
    write(folder / "own_maze.py", "from tests.toy_envs import Counter\nclass Maze(Counter): pass")
    assert type(make_env(EnvConfig(name="own_ids:OwnMaze-v0")).unwrapped).__module__ == "own_maze"


@pytest.mark.parametrize("start", ["-m lab", "run_lab.py"])
def test_a_command_and_its_worker_run_nothing_else_in_the_folder(tmp_path, start):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    unasked = ["coverage", "cupy", "optree", "ale_py"]
    if start == "run_lab.py":  # in a checkout, which Python puts on the path, and where alone workers find the lab
        shutil.copytree(ROOT / "lab", tmp_path / "lab")
        shutil.copy(ROOT / start, tmp_path)
    else:
        variables["PYTHONPATH"] = str(ROOT)
        unasked += ["typing", "argparse", "org"]
    for name in unasked:
        write(tmp_path / f"{name}.py", MARKS)
    write(
        tmp_path / "mine.py",
        "import sys, lab\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
        f"assert {str(tmp_path)!r} not in sys.path\n"
        f"assert lab.__file__.startswith({str(ROOT)!r}) == {start == '-m lab'}",
    )
    spec = spec_file(tmp_path, {"env.name": "mine:CartPoleEnv", "env.max_frame": 32, "env.max_t": 5})
    command = [sys.executable, *start.split(), str(spec), "train"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=300)
    assert (done.returncode, ran(tmp_path)) == (0, []), done.stderr
