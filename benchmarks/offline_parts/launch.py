"""Running d3rlpy, which pins another Gymnasium, in a virtual environment and a process of its own."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.speed_parts.launch import ROOT, THREAD_VARIABLES
from lab.util.errors import LabError
from lab.util.paths import cache_folder

D3RLPY = "d3rlpy==2.8.1"


class Peer:
    """Starts when it is first asked, and is idle between questions."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._process: Any = None

    def ask(self, job: str, spec: dict[str, Any]) -> dict[str, float]:
        self._process = self._process or self._start()
        print(json.dumps([job, spec]), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise LabError(f"d3rlpy ended with status {self._process.wait()}; see {self._log}")
        return json.loads(answer)

    def _start(self) -> subprocess.Popen[str]:
        command = [_python(), "-m", "benchmarks.offline_parts.peer"]
        variables = os.environ | dict.fromkeys(THREAD_VARIABLES, "1") | {"PYTHONPATH": str(ROOT)}
        with self._log.open("w") as log:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            return subprocess.Popen(command, cwd=self._log.parent, env=variables, text=True, **pipes)

    def close(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()


def _python() -> Path:
    folder = cache_folder() / "d3rlpy"
    python, receipt = folder / "bin" / "python", folder / "installed"
    if not receipt.exists():
        print(f"Installing {D3RLPY} into {folder}", file=sys.stderr)
        same_torch = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", same_torch, D3RLPY], check=True)
        receipt.touch()
    return python
