"""Train each algorithm briefly on both engines, and print a digest of its weights and tables.

A change that should alter no result prints the same before and after, on one machine.
"""

import argparse
import hashlib
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))  # last, so that PYTHONPATH can name another `lab`

import lab  # noqa: E402
from scripts.kill_and_resume import rows_without_clocks  # noqa: E402
from scripts.store_runs import RUNS  # noqa: E402

# Hogwild's workers race, and the stored world models differ only in where they were interrupted.
NAMES = [name for name in RUNS if name != "hogwild" and "world_model" not in name] + ["world_model_in_train"]


def digest(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted([*folder.glob("model/*_best.safetensors"), *folder.glob("model/*_latest.safetensors")]):
        for key, weights in sorted(load_file(path).items()):
            total.update(key.encode() + weights.tobytes())
    for path in sorted([*folder.glob("info/*_session_df_*.csv"), *folder.glob("info/*_episodes.csv")]):
        total.update(repr(rows_without_clocks(path)).encode())
    return total.hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="RUN", help=f"default: {', '.join(NAMES)}")
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copytree(ROOT / "tests/stored/runs_v1/datasets", "datasets")
        for name in names:
            for engine in ("torch", "auto"):
                spec = lab.load_spec({"name": name}, settings=RUNS[name] | {"meta.engine": engine})
                result = lab.train(spec, data_dir=engine, workers=1)
                print(name, engine, result.sessions[0].engine, digest(result.folder), flush=True)


if __name__ == "__main__":
    main()
