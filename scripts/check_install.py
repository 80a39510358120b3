"""Install the lab into a new virtual environment, and use it from an unrelated folder with no display.

python scripts/check_install.py lowest    # a wheel of this checkout, with each lower bound in pyproject.toml
python scripts/check_install.py newest    # the same, with the newest releases that pip finds
python scripts/check_install.py wheel     # the same, with the versions in constraints.txt
python scripts/check_install.py git       # those versions and git+file://..., which takes the last commit

The demo runs with no extras. Then the extras are installed, and scripts/use_install.py tries the rest.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = [name for name in PROJECT["optional-dependencies"] if name not in ("dev", "benchmarks")]
HIDDEN = ("DISPLAY", "WAYLAND_DISPLAY", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["lowest", "newest", "wheel", "git"])
    parser.add_argument("--python", default=sys.executable, help="the interpreter that makes the environment")
    parser.add_argument("--venv", type=Path, help="keep the environment here; if it exists, install only what changed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        venv = (arguments.venv or scratch / "venv").resolve()
        python, pip = venv / "bin" / "python", venv / "bin" / "pip"
        if not venv.exists():
            run(scratch, arguments.python, "-m", "venv", venv)
        run(scratch, pip, "wheel", "--no-deps", f"git+{ROOT.as_uri()}" if arguments.mode == "git" else ROOT)
        wheel = next(scratch.glob("*.whl"))
        (scratch / "pins.txt").write_text(pins(arguments.mode), encoding="utf-8")
        install = pip, "install", "--no-compile", "--constraint", "pins.txt"

        run(scratch, *install, "--no-deps", "--force-reinstall", wheel)
        run(scratch, *install, wheel)
        check_demo(scratch, venv / "bin")
        run(scratch, *install, f"{wheel}[{','.join(EXTRAS)}]", "onnxruntime")
        print(run(scratch, python, ROOT / "scripts" / "use_install.py"), end="")


def pins(mode: str) -> str:
    if mode == "lowest":
        wanted = PROJECT["dependencies"] + [each for name in EXTRAS for each in PROJECT["optional-dependencies"][name]]
        return "\n".join(re.sub(r"(\[.*\])?>=", "==", requirement.partition(";")[0]) for requirement in wanted)
    return "" if mode == "newest" else (ROOT / "constraints.txt").read_text(encoding="utf-8")


def check_demo(scratch: Path, programs: Path) -> None:
    trained = json.loads(run(scratch, programs / "run-lab", "demo", "train", "-s", "meta.seed=0", "--json"))
    scores = [session["eval_mean"] for session in trained["sessions"]]
    run(scratch, programs / "python", "-m", "lab", "demo", "enjoy", "--episodes", "1")
    folder = scratch / trained["folder"]
    if missing := [each for each in ("report.html", "graph/*.png", "video/*.mp4") if not any(folder.glob(each))]:
        sys.exit(f"the demo left no {', '.join(missing)}")
    if min(scores) < 475:
        sys.exit(f"the demo scored only {scores}")
    print(f"With no extras, the demo scores {scores}.", flush=True)


def run(folder: Path, *words: object) -> str:
    variables = {key: value for key, value in os.environ.items() if key not in HIDDEN}
    ran = subprocess.run(list(map(str, words)), cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if ran.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{ran.stdout[-2000:]}{ran.stderr[-4000:]}")
    return ran.stdout


if __name__ == "__main__":
    main()
