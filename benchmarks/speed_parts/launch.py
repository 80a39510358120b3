"""Running one measurement in a process of its own, pinned to its cores."""

import importlib.metadata
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.speed_parts.workloads import Spec, one_by_one
from lab.util.errors import LabError
from lab.util.paths import cache_folder

ROOT = Path(__file__).resolve().parents[2]
# Kept out of the lab's environment.
OUTSIDERS = {
    "sbx": ["sbx-rl", "gymnasium[mujoco]"],
    "rltools": ["rltools", "mkl", "mkl-include"],
}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def measure(job: str, spec: Spec, release: str, cold: bool = False) -> dict[str, Any]:
    """Return what one of the worker's jobs reports for a spec, and the time that its whole process took.

    The job `release` runs that commit's `lab`, with a cache of its own. A `cold` job starts with an empty cache.
    """
    python = _python_with(OUTSIDERS[job]) if job in OUTSIDERS else sys.executable
    threads = spec["meta"].get("threads", 1)
    cores = sorted(os.sched_getaffinity(0))[-threads:]
    if len(cores) < threads:
        raise LabError(f"this workload needs {threads} cores, and {len(cores)} may be used")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"PYTHONPATH": path}
    if job == "release":
        home, spec = _unpacked(release), one_by_one(spec)
        variables |= {"PYTHONPATH": f"{home}{os.pathsep}{path}", "XDG_CACHE_HOME": str(home / "cache")}
    with tempfile.TemporaryDirectory(prefix="lab-speed-") as folder:
        if cold:
            variables["XDG_CACHE_HOME"] = str(Path(folder, "cache"))
        Path(folder, "spec.json").write_text(json.dumps(spec))
        start = time.perf_counter()
        process = subprocess.run(
            [python, "-m", "benchmarks.speed_parts.worker", job],
            cwd=folder,
            env=variables,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            capture_output=True,
            text=True,
        )
        whole = time.perf_counter() - start
        if process.returncode:
            raise LabError(f"{job} ended with status {process.returncode}:\n{process.stderr[-2000:]}")
        return json.loads(Path(folder, "result.json").read_text()) | {"process_seconds": whole}


def _unpacked(commit: str) -> Path:
    """Return a folder that holds a commit's `lab` package, first unpacking it."""
    name = _git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").decode().strip()
    folder = cache_folder() / "releases" / name
    if not (receipt := folder / "unpacked").exists():
        with tarfile.open(fileobj=io.BytesIO(_git("archive", name, "lab"))) as archive:
            archive.extractall(folder, filter="data")
        receipt.touch()
    return folder


def _git(*arguments: str) -> bytes:
    process = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if process.returncode:
        raise LabError(f"git {' '.join(arguments)} failed: {process.stderr.decode().strip()}")
    return process.stdout


def _python_with(packages: list[str]) -> str:
    """Return the interpreter of the peers' own virtual environment, first installing what it lacks."""
    folder = cache_folder() / "peers"
    python, receipt = str(folder / "bin" / "python"), folder / f"installed-{packages[0]}"
    if not receipt.exists():
        print(f"Installing {', '.join(packages)} into {folder}", file=sys.stderr)
        same = [f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in ("torch", "gymnasium")]
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *same, *packages], check=True)
        receipt.touch()
    return python
