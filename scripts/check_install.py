"""Install the lab into a new virtual environment, with no extras, and use it from an unrelated folder with no display.

python scripts/check_install.py wheel    # a wheel that is built from this checkout
python scripts/check_install.py git      # pip install git+file://..., which takes the last commit
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HIDDEN = ("DISPLAY", "WAYLAND_DISPLAY", "PYTHONPATH")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", choices=["wheel", "git"])
    source = parser.parse_args().source
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        programs = scratch / "venv" / "bin"
        run(scratch, sys.executable, "-m", "venv", "venv")
        if source == "wheel":
            run(scratch, programs / "pip", "wheel", "--no-deps", ROOT)
        package = next(scratch.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
        run(scratch, programs / "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)

        trained = json.loads(run(scratch, programs / "run-lab", "demo", "train", "-s", "meta.seed=0", "--json"))
        scores = [session["eval_mean"] for session in trained["sessions"]]
        run(scratch, programs / "python", "-m", "lab", "demo", "enjoy", "--episodes", "1")
        folder = scratch / trained["folder"]
        if missing := [each for each in ("report.html", "graph/*.png", "video/*.mp4") if not any(folder.glob(each))]:
            sys.exit(f"installed from {source}, the demo left no {', '.join(missing)}")
        if min(scores) < 475:
            sys.exit(f"installed from {source}, the demo scored only {scores}")
    print(f"Installed from {source}, the demo scores {scores}.")


def run(folder: Path, *words: object) -> str:
    variables = {key: value for key, value in os.environ.items() if key not in HIDDEN}
    ran = subprocess.run(list(map(str, words)), cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if ran.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{ran.stderr[-4000:]}")
    return ran.stdout


if __name__ == "__main__":
    main()
